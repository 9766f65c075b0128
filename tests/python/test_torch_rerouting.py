"""tm.torch.enable(): PyTorch's own operators, on our kernels, with PyTorch's meaning."""

import contextlib
import platform
import re
from functools import partial

import numpy as np
import pytest

import tilemul as tm
from support import capture, integers, on, run_python

torch = pytest.importorskip("torch")
F = torch.nn.functional
switches = torch.backends.cuda.matmul
OPINFO_NAMES = ["mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "matmul", "nn.functional.linear"]


@pytest.fixture(autouse=True)
def _restore():
    torch.manual_seed(0)
    tm.torch.report(reset=True)
    yield
    tm.torch.disable()
    switches.allow_bf16_reduced_precision_reduction = True
    switches.fp32_precision = "none"


@pytest.fixture
def precisions(monkeypatch):
    """The (reduction, tf32) of each multiply."""
    seen, direct = [], tm._native.matmul

    def watching(*arguments, **keywords):
        seen.append((keywords.get("reduction", tm.config.reduction), keywords.get("tf32", False)))
        return direct(*arguments, **keywords)

    monkeypatch.setattr(tm._native, "matmul", watching)
    return seen


def both_ways(function, device="cpu"):
    theirs = function()
    with tm.torch.enable([device]):
        return function(), theirs


@on("torch-cpu", "torch-cuda")
def test_every_overload_is_rerouted_and_exact(xp):
    def array(*shape, dtype="float16"):
        return xp.array(integers(*shape), dtype)

    def run_all():
        results = []
        for plain, adding, a, b in (
            ("mm", "addmm", array(24, 16), array(16, 8)),
            ("bmm", "baddbmm", array(2, 24, 16), array(2, 16, 8)),
            ("mv", "addmv", array(8, 16), array(16)),
        ):
            product, total = getattr(torch, plain), getattr(torch, adding)
            extras = [(), (torch.float32,)] if xp.device == "cuda" and plain != "mv" else [()]
            for extra in extras:
                result = product(a, b, *extra)
                addend = torch.ones_like(result)
                results += [result, product(a, b, *extra, out=torch.empty_like(result))]
                results += [total(addend, a, b, *extra, beta=2, alpha=3)]
                results += [total(addend, a, b, *extra, out=torch.empty_like(result))]
            results += [total(array(8), a, b), total(array(8) * torch.nan, a, b, beta=0)]
            results += [product(a, b, out=a.new_empty(0))]
            results += [getattr(product(a, b), f"{adding}_")(a, b, beta=-2)]
        fused = array(8), array(24, 16), array(16, 8)
        narrow = array(24, 16, dtype="int8"), array(8, 16, dtype="int8").T
        results += [torch._addmm_activation(*fused), torch._addmm_activation(*fused, out=array(24, 8))]
        return [*results, torch._int_mm(*narrow), torch._int_mm(*narrow, out=array(24, 8, dtype="int32"))]

    torch.testing.assert_close(*both_ways(run_all, xp.device), rtol=0, atol=0)
    report = tm.torch.report()
    assert not report.fallbacks
    assert len(report.rerouted) == (27 if xp.device == "cuda" else 19)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("name", OPINFO_NAMES)
def test_pytorchs_own_samples(xp, name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    dtypes = [torch.bfloat16, torch.float16] + [torch.float32, torch.float64] * (xp.device == "cpu")
    for info in [each for each in op_db if each.name == name]:
        for dtype in dtypes:
            for sample in info.sample_inputs(xp.device, dtype):
                wide = sample.transform(lambda each: each.double() if torch.is_tensor(each) else each)
                expected = info(wide.input, *wide.args, **wide.kwargs)
                with tm.torch.enable([xp.device]):
                    result = info(sample.input, *sample.args, **sample.kwargs)
                # A composite operator may round twice, and its elements are up to 9 in size.
                tolerance = 8 * torch.finfo(dtype).eps
                torch.testing.assert_close(result, expected.to(dtype), rtol=tolerance, atol=81 * tolerance)
    assert tm.torch.report().rerouted
    assert all("alpha is 0" in reason or op == "aten::dot" for op, reason in tm.torch.report().fallbacks)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    "blocks", [((-1, -1), (-1, -1)), ((1, -1), (1, -1)), ((1, 128), (128, 128)), ((128, 128), (1, 128))]
)
def test_scaled_mm(xp, blocks):
    (x, x_values), (w, w_values) = xp.scaled((256, 512), blocks[0]), xp.scaled((384, 512), blocks[1], seed=2)
    bias = integers(384)
    with tm.torch.enable([xp.device]):
        arguments = x.data, w.data.T, x.scale, w.scale.T
        result = torch._scaled_mm(*arguments, xp.array(bias, "bfloat16"), out_dtype=torch.bfloat16)
        assert torch._scaled_mm(*arguments).dtype == torch.float8_e4m3fn
    xp.check(result, x_values @ w_values.T + bias, "bfloat16")
    assert tm.torch.report().rerouted == {"aten::_scaled_mm": 2}


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    "shapes", [((32, 16), (3, 5, 16)), ((8, 32), (8, 32)), ((3, 8, 16), (32, 16)), ((3, 8, 16), (3, 5, 16))]
)
def test_grouped_mm(xp, shapes):
    a, b = (xp.array(integers(*shape), "bfloat16") for shape in shapes)
    offsets = None if a.ndim == b.ndim == 3 else xp.array([8, 16, 32], "int32")
    ours, theirs = both_ways(lambda: torch._grouped_mm(a, b.mT, offsets), xp.device)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
    assert tm.torch.report().rerouted == {"aten::_grouped_mm": 1}


def test_every_matmul_operator_of_pytorch_is_rerouted_or_reported():
    """Those with a kernel of their own for dense tensors. The others call these."""
    products = re.compile(r"mm|matmul|linear|mv|dot")
    others = re.compile(r"gamma|cumm|upsample|attention|linear_combination|sspaddmm|_search")
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    theirs = {
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::") and products.search(name) and not others.search(name)
        if has_kernel(name, "CPU") or has_kernel(name, "CUDA")
    }
    assert {"mm", "addmm.out", "_scaled_mm"} < theirs
    assert not theirs - tm.torch._kernels.MAKERS.keys()


def test_an_operator_on_pytorchs_own_format_is_reported():
    x, w, scale = torch.ones(2, 32), torch.ones(4, 32, dtype=torch.int8), torch.ones(4)
    torch.testing.assert_close(*both_ways(lambda: torch._weight_int8pack_mm(x, w, scale)))
    assert "aten::_weight_int8pack_mm was left to PyTorch" in str(tm.torch.report())


def rerouted(name, device, *arguments, **keywords):
    """Calls an operator under enable(). Where PyTorch lacks it on this device, calls our kernel for it."""
    operator, (packet, _, overload) = f"aten::{name}", name.partition(".")
    exists = torch._C._dispatch_has_kernel(operator)
    with tm.torch.enable([device]):
        if exists and torch._C._dispatch_has_kernel_for_dispatch_key(operator, device.upper()):
            result = getattr(getattr(torch.ops.aten, packet), overload or "default")(*arguments, **keywords)
        else:
            result = tm.torch._kernels.MAKERS[name](operator, fallback=None)(None, *arguments, **keywords)
    assert tm.torch.report(reset=True).rerouted == {operator: 1}
    return result


def scaling(operand, *, is_b):
    """The scales of an operand [rows, K] as the _v2 operators take them, and their recipe."""
    recipes = F.ScalingType
    if operand.block == (-1, -1):
        return operand.scale, recipes.TensorWise
    if operand.block == (1, -1):
        return operand.scale.T if is_b else operand.scale, recipes.RowWise
    if operand.block == (1, 128):
        return operand.scale.T.contiguous().T, recipes.BlockWise1x128
    return F.pad(operand.scale, (0, -operand.scale.shape[1] % 4)).T, recipes.BlockWise128x128


def as_lists(scale, recipe):
    return [scale], [recipe.value], []


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("depth", [384, 512])
@pytest.mark.parametrize(
    "blocks",
    [[(-1, -1)] * 2, [(1, -1)] * 2, [(1, 128)] * 2, [(1, 128), (128, 128)], [(128, 128), (1, 128)]],
)
def test_scaled_mm_v2_and_scaled_addmm(xp, blocks, depth):
    (x, x_values), (w, w_values) = (xp.scaled((512, depth), blocks[i], seed=2 * i) for i in range(2))
    scalings, product = (scaling(x, is_b=False), scaling(w, is_b=True)), x_values @ w_values.T
    arguments = x.data, w.data.T, *as_lists(*scalings[0]), *as_lists(*scalings[1])
    bias, addend = integers(512), integers(512, 512)
    result = rerouted("_scaled_mm_v2", xp.device, *arguments, xp.array(bias, "bfloat16"), torch.bfloat16)
    xp.check(result, product + bias, "bfloat16")
    rerouted("_scaled_mm_v2.out", xp.device, *arguments, None, torch.bfloat16, out=result)
    xp.check(result, product, "bfloat16")
    total = xp.array(addend, "float32")
    xp.check(rerouted("_scaled_addmm", xp.device, total, *arguments, beta=2), product + 2 * addend, "float32")
    rerouted("_scaled_addmm_", xp.device, total, *arguments, alpha=2)
    xp.check(total, 2 * product + addend, "float32")

    # PyTorch's own kernel says whether that is what the scales mean.
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm_v2", xp.device.upper())
    is_hopper = xp.device == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    if has_kernel and (is_hopper or blocks[0][1] == -1):
        ours, theirs = both_ways(lambda: F.scaled_mm(x.data, w.data.T, *scalings[0], *scalings[1]), xp.device)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
        assert tm.torch.report().rerouted == {"aten::_scaled_mm_v2": 1}


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    "shapes",
    [((64, 32), (3, 16, 32)), ((16, 64), (32, 64)), ((3, 16, 32), (64, 32)), ((3, 16, 32), (3, 48, 32))],
)
def test_scaled_grouped_mm(xp, shapes):
    x, w = (integers(*shape, seed=seed) for seed, shape in enumerate(shapes))
    is_ragged_k, is_batched = x.ndim == w.ndim == 2, x.ndim == w.ndim == 3
    scales = [2 ** integers(*(3,) * is_ragged_k, *each.shape[:-1], seed=2) for each in (x, w)]
    pieces = []
    for group, lines in enumerate((slice(0, 16), slice(16, 32), slice(32, 64))):
        left, right = (
            data[:, lines] * scale[group, :, None]
            if is_ragged_k
            else (data * scale[..., None])[group if data.ndim == 3 else lines]
            for data, scale in zip((x, w), scales, strict=True)
        )
        pieces.append(left @ right.T)
    expected = np.stack(pieces) if x.ndim == w.ndim else np.concatenate(pieces, axis=x.ndim - 2)

    a, b = xp.array(x, "float8_e4m3fn"), xp.array(w, "float8_e4m3fn").mT
    scale_a, scale_b = (xp.array(each.ravel() if is_ragged_k else each, "float32") for each in scales)
    ends, by_row = None if is_batched else xp.array([16, 32, 64], "int32"), F.ScalingType.RowWise
    xp.check(rerouted("_scaled_grouped_mm", xp.device, a, b, scale_a, scale_b, ends), expected, "bfloat16")
    lists = *as_lists(scale_a, by_row), *as_lists(scale_b, by_row)
    xp.check(rerouted("_scaled_grouped_mm_v2", xp.device, a, b, *lists, ends), expected, "bfloat16")
    if xp.device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        results = both_ways(
            lambda: F.scaled_grouped_mm(a, b, scale_a, by_row, scale_b, by_row, offs=ends), "cuda"
        )
        torch.testing.assert_close(*results, rtol=0, atol=0, check_stride=True)
        assert tm.torch.report().rerouted == {"aten::_scaled_grouped_mm_v2": 1}


@on("torch-cpu", "torch-cuda")
def test_groups_with_a_scale_for_each_tensor_and_an_out(xp):
    x, w, ends = integers(32, 16), integers(2, 16, 16), xp.array([8, 32], "int32")
    product = np.concatenate([x[:8] @ w[0], x[8:] @ w[1]])
    out = xp.array(np.zeros((32, 16)), "bfloat16")
    rerouted("_grouped_mm.out", xp.device, xp.array(x, "bfloat16"), xp.array(w, "bfloat16"), ends, out=out)
    xp.check(out, product, "bfloat16")
    lists = [
        each
        for scale in ([2], [1, 4])
        for each in as_lists(xp.array(scale, "float32"), F.ScalingType.TensorWise)
    ]
    operands = xp.array(x, "float8_e4m3fn"), xp.array(w, "float8_e4m3fn")
    rerouted("_scaled_grouped_mm_v2.out", xp.device, *operands, *lists, ends, out=out)
    xp.check(out, product * np.repeat([2, 8], [8, 24])[:, None], "bfloat16")


@on("torch-cpu", "torch-cuda")
def test_training_a_module(xp):
    layer, x = torch.nn.Linear(16, 8, device=xp.device), xp.array(integers(2, 5, 16), "float32")
    layer.weight.data, layer.bias.data = (
        xp.array(integers(8, 16), "float32"),
        xp.array(integers(8), "float32"),
    )

    def gradients():
        with torch.autocast(xp.device, torch.bfloat16):
            y = layer(x.requires_grad_())
        return y, torch.autograd.grad(y.sum(), [x, *layer.parameters()])

    torch.testing.assert_close(*both_ways(gradients, xp.device), rtol=0, atol=0)
    assert tm.torch.report().rerouted == {"aten::addmm": 1, "aten::mm": 2}


def test_what_we_do_not_handle_is_pytorchs_and_is_reported():
    narrow = torch.full((2, 2), 100, dtype=torch.int8)
    torch.testing.assert_close(*both_ways(lambda: [narrow @ narrow, (narrow * 1j) @ (narrow * 1j)]))
    assert not tm.torch.report().rerouted
    assert "aten::mm was left to PyTorch: tilemul has no such product of torch.int8" in str(tm.torch.report())


@pytest.mark.parametrize(
    "call",
    [
        lambda a: torch.mm(a[None], a),
        lambda a: torch.mm(a, a[:1]),
        lambda a: torch.mm(a, a.half()),
        lambda a: torch.mm(a, a, out=a.half()),
        lambda a: torch.bmm(a[None], a.expand(3, 2, 2)),
        lambda a: torch.addmm(a.half(), a, a),
        lambda a: torch.addmm(a[None], a, a),
        lambda a: a[0].clone().addmm_(a, a),
    ],
)
def test_a_mistake_gets_pytorchs_own_error(call):
    messages = []
    for devices in ([], ["cpu"]):
        with tm.torch.enable(devices), pytest.raises((RuntimeError, IndexError)) as raised:
            call(torch.ones(2, 2))
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_states_nest():
    def is_rerouted():
        torch.ones(2, 2) @ torch.ones(2, 2)
        return bool(tm.torch.report(reset=True).rerouted)

    tm.torch.enable(devices=["cpu"])
    with tm.torch.disable():
        assert not is_rerouted()
        with contextlib.suppress(KeyError), tm.torch.enable(["cpu", "cuda"]):
            assert is_rerouted()
            raise KeyError
        assert not is_rerouted()
    with tm.torch.enable(["xpu"]):
        assert not is_rerouted()
    for wrong in ({"devices": ["cuda:0"]}, {"reduction": "exact"}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            tm.torch.enable(**wrong)
    assert is_rerouted()


def test_the_switches_are_obeyed(precisions):
    narrow, wide = torch.ones(2, 2, dtype=torch.bfloat16), torch.ones(2, 2)
    tm.torch.enable(["cpu"])
    tm.config.reduction = "reduced_precision"
    for pair in (True, False, (False, False)):
        switches.allow_bf16_reduced_precision_reduction = pair
        narrow @ narrow
    switches.allow_bf16_reduced_precision_reduction = False
    narrow.half() @ narrow.half()
    switches.fp32_precision = "tf32"
    wide @ wide
    tm.torch.enable(["cpu"], reduction=(False, True))
    narrow @ narrow
    assert precisions == [
        ("reduced_precision", False),
        ("deterministic", False),
        ("batch_invariant", False),
        ("reduced_precision", False),
        ("reduced_precision", True),
        ("deterministic", False),
    ]


@torch.no_grad()
def test_a_switch_acts_in_the_midst_of_inference(precisions):
    x = torch.ones(2, 2, dtype=torch.bfloat16)
    with tm.torch.enable(["cpu"]):
        for pair in (True, True, (False, False), True):
            switches.allow_bf16_reduced_precision_reduction = pair
            assert (x @ x == 2).all()
        with pytest.raises(RuntimeError, match="same dtype"):
            x @ x.half()
    assert [mode == "batch_invariant" for mode, _ in precisions[:4]] == [False, False, True, False]
    assert tm.torch.report().rerouted["aten::mm"] == 4


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_changed_switch_acts_at_once_but_backward_follows_forward(precisions, is_compiled):
    x, w = torch.ones(2, 2, dtype=torch.bfloat16, requires_grad=True), torch.ones(2, 2, dtype=torch.bfloat16)
    function = torch.compile(lambda x: (x @ w).sum(), backend="aot_eager", disable=not is_compiled)
    tm.torch.enable(["cpu"])
    losses = []
    for pair in (False, (False, False)):
        switches.allow_bf16_reduced_precision_reduction = pair
        losses.append(function(x))
    switches.allow_bf16_reduced_precision_reduction = True
    for loss in reversed(losses):
        loss.backward()
    reductions = [reduction for reduction, _ in precisions]
    assert reductions == ["deterministic", "batch_invariant", "batch_invariant", "deterministic"]


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("is_training", [False, True])
def test_a_bad_setting_is_an_error(xp, is_training, tmp_path):
    a = xp.array(integers(32, 32))
    tm.torch.enable([xp.device])
    for setting, error in (
        ({"tuning_table": tmp_path / "missing"}, ValueError),
        ({"backends": "xpu"}, NotImplementedError),
        *(
            [({"cpu.isa": "avx2" if platform.machine() == "aarch64" else "neon"}, NotImplementedError)]
            * (xp.device == "cpu")
        ),
    ):
        for call in (torch.mm, lambda a, b: torch.addmm(a, a, b)):
            call(a, a)
            with (
                torch.set_grad_enabled(is_training),
                tm.config.patch(setting),
                pytest.raises(error, match=next(iter(setting))),
            ):
                call(a, a)
    assert not tm.torch.report().fallbacks
    with tm.config.patch(deny="*"):  # This one is not bad: it asks for PyTorch's kernels.
        xp.check(a @ a, integers(32, 32) @ integers(32, 32))
    assert len(tm.torch.report().fallbacks) == 1


def test_a_bad_variable_is_an_error():
    code = """
        import torch, tilemul as tm
        tm.torch.enable(["cpu"])
        try:
            torch.ones(2, 2) @ torch.ones(2, 2)
        except ValueError as error:
            print(error)
    """
    assert "TILEMUL_REDUCTON is not a setting" in run_python(code, TILEMUL_REDUCTON="batch_invariant")


@on("torch-cpu", "torch-cuda")
def test_forward_mode_works_on_rerouted_operators(xp):
    forward_ad, (x, tangent, w) = torch.autograd.forward_ad, (integers(8, 8, seed=seed) for seed in range(3))
    with tm.torch.enable([xp.device]):
        for mode in (torch.enable_grad, torch.no_grad):
            with mode(), forward_ad.dual_level():
                y = forward_ad.make_dual(xp.array(x), xp.array(tangent)) @ xp.array(w)
                xp.check(forward_ad.unpack_dual(y).tangent, tangent @ w)
        xp.check(
            torch.func.jvp(lambda x: x @ xp.array(w), (xp.array(x),), (xp.array(tangent),))[1], tangent @ w
        )
    assert not tm.torch.report().fallbacks


@pytest.fixture
def _untimed(monkeypatch):
    monkeypatch.setattr(tm.torch._gpus, "is_untimed", lambda index: True)


@on("torch-cpu", "torch-cuda")
@pytest.mark.usefixtures("_untimed")
@torch.no_grad()
def test_an_untimed_gpu_keeps_its_large_products(xp):
    w = integers(64, 64)
    for rows, reduction, is_ours in ((16, None, True), (17, None, False), (17, "batch_invariant", True)):
        x = integers(rows, 64)
        with tm.torch.enable([xp.device], reduction=reduction):
            for _ in range(2):  # The second `mm` takes a shorter path.
                xp.check(xp.array(x) @ xp.array(w), x @ w)
            xp.check(torch.addmm(xp.array(x), xp.array(x), xp.array(w), alpha=2), x + 2 * x @ w)
        report = tm.torch.report(reset=True)
        assert (report.rerouted.total(), report.fallbacks.total()) == ((3, 0) if is_ours else (0, 3))
        assert is_ours or "have not been timed" in str(report)


@on("torch-cpu", "torch-cuda")
@pytest.mark.usefixtures("_untimed")
def test_an_untimed_gpu_keeps_our_promises_for_groups(xp):
    ends = xp.array([24, 48], "int32")
    for depth, is_ours in ((32, False), (33, True)):  # PyTorch refuses rows that are not aligned.
        x, w = integers(64, depth), integers(2, depth, 32)
        with tm.torch.enable([xp.device]):
            y = torch._grouped_mm(xp.array(x, "bfloat16"), xp.array(w, "bfloat16"), ends)
        xp.check(y, [*x[:24] @ w[0], *x[24:48] @ w[1], *0 * x[48:] @ w[1]], "bfloat16")
        assert tm.torch.report(reset=True).rerouted["aten::_grouped_mm"] == is_ours


@pytest.mark.gpu
def test_hopper_is_the_gpu_that_has_been_timed():
    assert tm.torch._gpus.is_untimed(0) == (torch.cuda.get_device_capability(0) != (9, 0))


@on("torch-cuda")
def test_cuda_graphs(xp):
    x, w, packed = xp.array(integers(4, 64)), xp.array(integers(64, 64)), xp.int4(8, 64)
    layer = tm.torch.QuantizedLinear(packed[0])
    with tm.torch.enable():
        graph, y = capture(torch, lambda: layer(x @ w))
    x.copy_(xp.array(integers(4, 64, seed=1)))
    graph.replay()
    xp.check(y, integers(4, 64, seed=1) @ integers(64, 64) @ packed[1].T)


@on("torch-cpu", "torch-cuda")
def test_inductor(xp):
    """The functions have no pointwise operator, so that Inductor needs no C++ compiler."""
    x, w, (packed, values) = xp.array(integers(5, 32)), xp.array(integers(32, 32)), xp.int4(8, 32)
    expected = integers(5, 32) @ integers(32, 32)
    options = {"fx_graph_cache": False, "compile_threads": 1}
    with tm.torch.enable([xp.device]):
        y = torch.compile(lambda x: tm.linear(x @ w, packed), fullgraph=True, dynamic=True, options=options)(
            x
        )
    xp.check(y, expected @ values.T)
    assert tm.torch.report(reset=True).rerouted == {"aten::mm.out": 1}


@on("torch-cpu", "torch-cuda")
def test_inductor_times_our_matmul_when_it_is_offered(xp, request):
    from torch._inductor import config, select_algorithm

    # monkeypatch would undo itself by deleting the setting.
    request.addfinalizer(partial(setattr, config, "external_matmul", config.external_matmul))
    tm.torch.offer_to_inductor()
    tm.torch.offer_to_inductor()
    (offered,) = config.external_matmul
    # A graph from Inductor's cache calls it by this name, with no lowering beforehand.
    assert select_algorithm.extern_kernels.tilemul_mm is offered

    x, w = xp.array(integers(5, 32)), xp.array(integers(32, 32))
    with config.patch(force_disable_caches=True, compile_threads=1):
        xp.check(torch.compile(lambda x: x @ w)(x), integers(5, 32) @ integers(32, 32))
    assert tm.torch.report().rerouted["external_matmul"] > 0
