"""The layers that convert() makes."""

import copy
import dataclasses
import gc
import json
import weakref
from pathlib import Path

import pytest

import tilemul as tm
from support import on

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")
nn = torch.nn

# The relative error that each recipe may add to a layer with uniform weights.
RECIPES = {
    "int4": 0.08,
    "int8": 0.01,
    "fp8": 0.05,
    "fp8_weights": 0.04,
    "mxfp4": 0.2,
    "nvfp4": 0.12,
    "2:4": 0.004,
}


def network(seed=0, dtype=torch.bfloat16):
    """Pruned, so that every recipe takes it."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(160, 256), nn.Linear(256, 24, bias=False)).to(dtype)
    for layer in model:
        layer.weight.data = tm.prune(layer.weight.data)
    return model


def inputs(device="cpu"):
    return torch.randn(2, 70, 160, generator=torch.Generator().manual_seed(0)).to(device, torch.bfloat16)


def relative_error(values, expected):
    return float((values.detach().float() - expected.detach()).norm() / expected.detach().float().norm())


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_is_close_and_passes_gradients(xp, recipe):
    dense, x = network()[0].to(xp.device), inputs(xp.device).requires_grad_()
    layer = tm.torch.convert(dense, recipe)
    assert layer.operand.nbytes < 0.7 * dense.weight.nbytes
    y, expected = layer(x), dense(x)
    assert relative_error(y, expected) < RECIPES[recipe]
    assert torch.equal(layer.weight, dense.weight) == (recipe == "2:4")
    x_gradient, bias_gradient = torch.autograd.grad(y, [x, layer.bias], expected)
    assert relative_error(x_gradient, expected.float() @ layer.operand.to_dense()) < 0.01
    assert relative_error(bias_gradient, expected.float().sum((0, 1))) < 0.01


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("recipe", ["int4", "int8", "nvfp4", "2:4"])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_frozen_layer_has_the_derivatives_of_the_operator(xp, recipe, autocast):
    layer = tm.torch.convert(network()[0], recipe).to(xp.device)
    layer = layer.float() if autocast else layer

    def derivatives(call, x):
        x = x.to(layer.bias.dtype).requires_grad_()
        with torch.autocast(xp.device, torch.bfloat16, enabled=autocast):
            y = call(x)
        batched = torch.autograd.grad(y, x, torch.stack([y, -y]), is_grads_batched=True, retain_graph=True)
        first = torch.autograd.grad(y.square().sum(), [x, layer.bias], create_graph=True)
        return y, *batched, *first, *torch.autograd.grad(first[0].sum(), x)

    for x in (inputs(xp.device)[:, :5], inputs(xp.device)[0, 0]):
        expected = derivatives(lambda x: tm.linear(x, layer.operand, layer.bias), x)
        for found, wanted in zip(derivatives(layer, x), expected, strict=True):
            torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("recipe", ["int4", "fp8"])
def test_a_backward_pass_refuses_weights_that_have_changed(recipe):
    model = tm.torch.convert(network(), recipe)
    y = model(inputs().requires_grad_())
    model.load_state_dict(tm.torch.convert(network(seed=1), recipe).state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("recipe", ["int4", "fp8", "fp8_training"])
def test_a_gradient_of_zero_may_have_no_memory(xp, recipe):
    layer, x = tm.torch.convert(network()[1], recipe).to(xp.device), torch.ones(8, 256, device=xp.device)
    x, w = x.bfloat16().requires_grad_(), torch.ones_like(x, dtype=torch.bfloat16)
    for y in (layer(x), tm.linear(x, w, activation="gelu"), tm.mlp(x, w, w.T[:, :4])):
        assert not torch.autograd.grad(y.sgn().sum(), x)[0].any()


@pytest.mark.parametrize("recipe", ["int4", "fp8", "fp8_training"])
def test_a_dispatch_mode_sees_the_multiplies_of_both_passes(recipe):
    seen = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    layer = tm.torch.convert(network()[0], recipe).requires_grad_(False)
    with Recorder():
        layer(inputs().requires_grad_()).sum().backward()
    assert seen.count(torch.ops.tilemul.matmul.default) == 2


def scaled_layer(dtype, block):
    dense = network()[0]
    weight = tm.quantize(dense.weight.detach(), dtype, block)
    return tm.torch.QuantizedLinear(weight, dense.bias, quantize_input=True)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("kind", [*RECIPES, ("float8_e5m2", (1, -1)), ("int8", (1, 32))], ids=str)
def test_a_call_without_gradients_gives_the_same_bits(xp, kind, monkeypatch):
    layer = tm.torch.convert(network()[0], kind) if kind in RECIPES else scaled_layer(*kind)
    layer, x = layer.to(xp.device), inputs(xp.device)[:, :4]
    tm.config.reduction = "batch_invariant"
    direct = [x.contiguous(), x[0, 0], x[:1, :1], x[:, 3:], x[0, ::2], x[0, :0], x[0, :1].expand(2, 3, -1)]
    cases = [(each, layer(each).detach()) for each in (*direct, x, x.transpose(0, 1))]
    with torch.no_grad():
        for each, expected in cases:
            assert torch.equal(layer(each), expected)
        monkeypatch.setattr(tm._native, "linear", None)
        monkeypatch.setattr(tm._dispatch, "linear", None)
        monkeypatch.setattr(tm._native, "quantize", None)
        assert all(layer(each)._base is None for each in direct)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    ("format", "group", "block"), [("int4", 64, 64), ("int4", -1, 128), ("mxfp4", 32, 32)]
)
def test_few_rows_are_rounded_for_four_bits_on_the_cpu_only(xp, format, group, block):
    dense, x = network()[0], inputs(xp.device)[0].requires_grad_()
    weight = tm.pack(dense.weight.detach(), format, group_size=group)
    layer = tm.torch.QuantizedLinear(weight, dense.bias, quantize_input=True).to(xp.device)
    given = tm.quantize(x.detach(), "int8", (1, block)) if x.is_cpu else x
    expected = tm.linear(given, layer.operand, layer.bias).detach()
    for call in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        y = call(x)
        assert torch.equal(y, expected)
        assert (
            relative_error(*torch.autograd.grad(y, x, expected), expected.float() @ layer.operand.to_dense())
            < 0.01
        )
    with torch.no_grad():
        assert torch.equal(layer(x), expected)


def skip_unless_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only Hopper rounds the input of 4-bit weights")


@on("torch-cuda")
@torch.no_grad()
def test_hopper_rounds_many_rows_for_int4(xp):
    skip_unless_hopper()
    x, w = (torch.randn(rows, 1024, device=xp.device, dtype=torch.bfloat16) for rows in (473, 8192))
    weight = tm.pack(w, "int4", symmetric=False)
    layer = tm.torch.QuantizedLinear(weight, quantize_input=True)
    for call in (layer, torch.compile(layer, backend="tilemul", fullgraph=True, dynamic=True)):
        assert torch.equal(call(x), tm.linear(tm.quantize(x, "float8_e4m3fn", (1, -1)), weight))
        assert torch.equal(call(x[:-1]), tm.linear(x[:-1], weight))
        with tm.config.patch(reduction="batch_invariant"):
            assert torch.equal(call(x)[:5], tm.linear(x[:5], weight))


@on("torch-cuda")
@pytest.mark.parametrize(
    ("format", "options", "is_exact"),
    [
        ("int4", {"group_size": -1, "symmetric": False}, True),
        ("mxfp4", {}, True),
        ("int4", {"group_size": 32, "symmetric": False}, False),
        ("nvfp4", {}, False),
        ("nf4", {}, False),
    ],
)
@torch.no_grad()
def test_hopper_rounds_weights_to_fp8_for_more_rows(xp, format, options, is_exact):
    skip_unless_hopper()
    rows, columns = 4099, 4203
    w = (
        torch.randn(rows, columns, device=xp.device)
        * torch.logspace(-12, 12, rows, device=xp.device)[:, None]
    )
    w[:, 128:256] /= 50
    w[7] = 0
    weight = tm.pack(w, format, **options)
    layer, exact = tm.torch.QuantizedLinear(weight, quantize_input=True), weight.to_dense()
    found = layer(448 * torch.eye(columns, device=xp.device)).T / 448
    largest = exact.abs().amax(1, keepdim=True)
    tolerance = exact.abs() * (2**-20 if is_exact else 2**-4 + 2**-9) + largest * 2**-14
    assert ((found - exact).abs() <= tolerance).all()
    assert is_exact or (found - exact)[-1].norm() > 0.01 * exact[-1].norm()


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("format", ["int4", "nf4", "nvfp4"])
def test_the_backward_pass_makes_no_dense_copy_on_hopper(xp, format):
    x, w, dy = (
        torch.randn(shape, device=xp.device, dtype=torch.bfloat16)
        for shape in [(37, 2080), (4099, 2080), (37, 4099)]
    )
    layer = tm.torch.QuantizedLinear(tm.pack(w, format))
    y = layer(x.requires_grad_())
    is_hopper = x.is_cuda and torch.cuda.get_device_capability() == (9, 0)
    if is_hopper:
        torch.cuda.reset_peak_memory_stats()
    (dx,) = torch.autograd.grad(y, x, dy)
    if is_hopper:
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < w.nbytes / 2
    assert relative_error(dx, dy.float() @ layer.operand.to_dense()) < 0.01


@torch.no_grad()
def test_quantize_input_with_other_packed_weights():
    dense, x = network()[0], inputs()
    with pytest.raises(ValueError, match=r"on an NVIDIA GPU nvfp4 or nf4, but it is .*nvfp4"):
        tm.torch.QuantizedLinear(tm.pack(dense.weight, "nvfp4"), quantize_input=True)
    ordered = dataclasses.replace(tm.pack(dense.weight, "int4"), order=torch.randperm(160, dtype=torch.int32))
    assert torch.equal(tm.torch.QuantizedLinear(ordered, quantize_input=True)(x), tm.linear(x, ordered))


@pytest.mark.parametrize("recipe", ["fp8", "int4"])
@torch.no_grad()
def test_a_call_without_gradients_checks_its_input(recipe):
    layer = tm.torch.convert(network()[0], recipe)
    for wrong in (torch.ones(3, 128), torch.ones(())):
        with pytest.raises(ValueError, match=r"x has shape .* both must end in K"):
            layer(wrong)
    for dtype in (torch.int32, torch.float64):
        with pytest.raises(TypeError, match=str(dtype).removeprefix("torch.")):
            layer(torch.ones(3, 160, dtype=dtype))
    layer.weight_scale = layer.weight_scale[:, :1].repeat(1, 3)
    with pytest.raises(ValueError, match="scale has shape"):
        layer(inputs())


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("recipe", RECIPES)
def test_round_trips(xp, recipe, tmp_path):
    model, x = tm.torch.convert(network(), recipe).to(xp.device), inputs(xp.device)
    safetensors_torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    torch.save(model, tmp_path / "model.pt")
    copies = [copy.deepcopy(model), torch.load(tmp_path / "model.pt", weights_only=False)]
    for assign in (False, True):
        copies.append(tm.torch.convert(network(seed=1).to(xp.device), recipe))
        state = safetensors_torch.load_file(tmp_path / "model.safetensors", xp.device)
        copies[-1].load_state_dict(state, assign=assign)
    for each in copies:
        assert torch.equal(each(x), model(x))
        assert [buffer.stride(0) for buffer in each.buffers()] == [
            buffer.stride(0) for buffer in model.buffers()
        ]


@pytest.mark.parametrize("recipe", RECIPES)
def test_casting_a_model_keeps_its_weights(recipe):
    model = tm.torch.convert(network(), recipe)
    weight, expected = model[0].operand.to_dense(), model(inputs())
    for dtype in (torch.float16, torch.float32):
        assert torch.equal(model.to(dtype)[0].operand.to_dense(), weight)
        result = model(inputs().to(dtype))
        assert result.dtype == dtype
        assert relative_error(result, expected) < 0.03


@torch.no_grad()
def test_a_layer_follows_its_arrays_however_they_are_replaced():
    layer, other = (tm.torch.convert(torch.nn.Linear(64, 8, bias=False), "int4") for _ in range(2))
    x = torch.randn(3, 64)
    first, second = layer(x), other(x)
    arrays = dict([*other.named_parameters(), *other.named_buffers()])
    assert torch.equal(torch.func.functional_call(layer, arrays, x), second)
    assert torch.equal(copy.deepcopy(layer)(x), first)
    assert torch.equal(layer(x), first)
    layer.weight_scale = 2 * layer.weight_scale
    assert torch.equal(layer(x), 2 * first)
    layer.load_state_dict(other.state_dict(), assign=True)
    assert torch.equal(layer(x), second)
    scale = weakref.ref(layer.weight_scale)
    layer.to("meta")
    gc.collect()
    assert scale() is None


def test_a_state_dict_of_another_format_is_refused():
    model, other = (tm.torch.convert(network(), recipe) for recipe in ("int8", "fp8_weights"))
    before = model(inputs())
    with pytest.raises(
        RuntimeError, match=r'0\.weight is .*"int8".* but the state dict has .*"float8_e4m3fn"'
    ):
        model.load_state_dict(other.state_dict())
    with pytest.raises(RuntimeError, match="has no quantised weight"):
        model.load_state_dict(network().state_dict())
    assert torch.equal(model(inputs()), before)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_state_dict_of_version_1_loads_whole(recipe, assign):
    """Release 0.1.0 wrote the file, with what each weight decoded to there."""
    saved = safetensors_torch.load_file(Path(__file__).parent / "data" / "state_dicts_version1.safetensors")
    state = {key.partition("/")[2]: value for key, value in saved.items() if key.startswith(f"{recipe}/")}
    model = nn.Sequential(nn.Linear(160, 3, dtype=torch.bfloat16))
    nn.init.zeros_(model[0].weight)
    tm.torch.convert(model, recipe).load_state_dict(state, assign=assign)
    assert torch.equal(model[0].operand.to_dense(), saved[f"dense {recipe}"])
    assert torch.equal(model[0].bias, state["0.bias"])
    assert json.loads(bytes(model.state_dict()["0.weight_format"].tolist()))["version"] == 2


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_dense_model_refuses_a_converted_ones_state_dict(recipe):
    state = tm.torch.convert(network(), recipe).state_dict()
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight"):
        network().load_state_dict(state, strict=False)


def test_a_state_dict_loads_one_shard_at_a_time():
    model, saved = (tm.torch.convert(network(seed), "int4") for seed in range(2))
    for key, value in saved.state_dict().items():
        assert not model.load_state_dict({key: value}, strict=False).unexpected_keys
    assert torch.equal(model(inputs()), saved(inputs()))


@on("torch-cpu", "torch-cuda")
def test_the_sparse_recipe_refuses_a_layer_that_is_not_pruned(xp):
    model = network().to(xp.device)
    model[1].weight.data[-1, -4:] = 1
    with pytest.raises(ValueError, match=r"^1 is not pruned.*tilemul\.prune\(\)"):
        tm.torch.convert(model, "2:4")
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    expected = tm.prune(model[1].weight.data)
    tm.torch.convert(model, lambda w: tm.compress(tm.prune(w)))
    assert torch.equal(model[1].weight, expected)


@pytest.mark.parametrize("recipe", ["int8", "fp8", "fp8_training"])
def test_hooks_and_their_handles_outlive_a_conversion(recipe):
    model, seen = network(), []
    layer = model[1]
    layer.register_buffer("gain", torch.tensor(2.0), persistent=False)
    layer.label = "last"
    handles = [
        layer.register_forward_pre_hook(lambda module, args, kwargs: seen.append("pre"), with_kwargs=True),
        layer.register_forward_hook(lambda module, args, y: module.gain * y),
        layer.register_full_backward_hook(lambda module, *gradients: seen.append(module.label)),
        layer.register_load_state_dict_pre_hook(lambda module, *others: seen.append(type(module))),
    ]
    del layer
    tm.torch.convert(model, recipe)
    hooked = model(inputs().requires_grad_())
    hooked.sum().backward()
    model.load_state_dict(model.state_dict())
    assert "1.gain" not in model.state_dict()
    for handle in handles:
        handle.remove()
    assert torch.equal(hooked, 2 * model(inputs()))
    assert seen == ["pre", "last", type(model[1])]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("recipe", ["int8", "fp8_training"])
@pytest.mark.parametrize("kind", ["prune", "weight_norm", "spectral_norm"])
def test_a_weight_that_a_hook_computes_is_converted_as_it_is_now(kind, recipe):
    from torch.nn.utils import prune

    model, x = network(dtype=torch.float32).eval(), inputs().float()
    if kind == "prune":
        prune.l1_unstructured(model[0], "weight", 0.8)
    else:
        getattr(nn.utils, kind)(model[0])
    stale = copy.deepcopy(model.state_dict())
    model.load_state_dict({key: value.flip(0) for key, value in stale.items()})
    weight = model[0].weight
    expected = model(x)
    model[0].weight = weight
    assert relative_error(tm.torch.convert(model, recipe)(x), expected) < 0.07


def test_a_replaced_forward_is_refused():
    model = network()
    model[1].forward = lambda x: x
    with pytest.raises(TypeError, match=r"^1 has had its forward\(\) replaced"):
        tm.torch.convert(model, "int8")


def test_which_layers_are_converted():
    shared = nn.Linear(32, 32)
    encoder = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True).eval()
    model = nn.ModuleDict({"first": shared, "again": shared, "encoder": encoder, "lm_head": nn.Linear(32, 4)})
    x = torch.randn(1, 3, 32)
    with torch.no_grad():
        expected = encoder(x)
        tm.torch.convert(model, lambda weight: tm.pack(weight, "int8", group_size=32))
        assert 0 < relative_error(encoder(x), expected) < 0.01
    converted = [name for name, each in model.named_modules() if type(each) is tm.torch.QuantizedLinear]
    assert converted == ["first", "encoder.linear1", "encoder.linear2"]
    assert model["first"] is model["again"]
    with pytest.raises(TypeError, match=r"^1 has a weight of torch\.float64"):
        tm.torch.convert(mixed := nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4).double()), "int8")
    assert type(mixed[0]) is nn.Linear
    for recipe, message in (("int3", "recipe is 'int3'"), ("int4", "no nn.Linear")):
        with pytest.raises(ValueError, match=message):
            tm.torch.convert(model, recipe)


@on("torch-cpu", "torch-cuda")
def test_training_in_fp8(xp):
    dense, x = network(dtype=torch.float32)[0].to(xp.device), inputs(xp.device).float().requires_grad_()
    layer = tm.torch.convert(dense, "fp8_training")
    assert layer.weight is dense.weight
    outer = torch.randn(2, 70, 256, device=xp.device)
    results = []
    for module in (layer, dense):
        with torch.autocast(xp.device, torch.bfloat16):
            y = module(x)
        results.append([y, *torch.autograd.grad((y * outer).sum(), [x, dense.weight, dense.bias])])
    for ours, theirs, least in zip(*results, (0.01, 0.01, 0.01, 0), strict=True):
        assert ours.dtype == theirs.dtype
        assert least <= relative_error(ours, theirs) < 0.05


@pytest.mark.parametrize("recipe", [*RECIPES, "fp8_training"])
@pytest.mark.parametrize("rows", [(), (3,), (2, 3)])
def test_a_result_is_no_view(recipe, rows):
    """Changing a view in place drops the hooks that were put on it."""
    x = torch.ones(*rows, 160, dtype=torch.bfloat16, requires_grad=True)
    y, seen = tm.torch.convert(network(), recipe)(x), []
    y.register_hook(seen.append)
    y.mul_(2).sum().backward()
    assert [gradient.unique().tolist() for gradient in seen] == [[2]]


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("recipe", ["fp8", "int4"])
@pytest.mark.parametrize("leading", [(), (0,), (3,), (2, 1), (2, 3)])
def test_a_layer_gives_the_same_bits_without_gradients(xp, recipe, leading):
    torch.manual_seed(0)
    layer = tm.torch.convert(nn.Linear(256, 16, device=xp.device, dtype=torch.bfloat16), recipe)
    x = torch.randn(256, *leading, device=xp.device, dtype=torch.bfloat16).movedim(0, -1)
    with torch.no_grad():
        y = layer(x)
    assert layer(x).requires_grad
    assert torch.equal(y, layer(x))
    y += layer(x)  # PyTorch would refuse this for a view.
