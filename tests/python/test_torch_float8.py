"""Training dense layers in FP8: the values, what is rounded how often, and what is saved."""

import collections
import copy
import functools
import runpy
from pathlib import Path

import pytest

import tilemul as tm
from support import on
from torch_support import without_code_generation

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")
nn = torch.nn
LINE, SQUARE, ROW = (1, 128), (128, 128), (1, -1)
each_recipe = pytest.mark.parametrize("recipe", ["fp8_training", "fp8_training_fast"])


@pytest.fixture
def roundings(monkeypatch):
    """How often a matrix of each shape was rounded, one way or both."""
    seen = collections.Counter()

    def watching(direct, way, x, *arguments):
        seen[*x.shape, way] += 1
        return direct(x, *arguments)

    for name, way in (("quantize", "one"), ("quantize_with_transpose", "both")):
        monkeypatch.setattr(tm._native, name, functools.partial(watching, getattr(tm._native, name), way))
    return seen


class Gated(nn.Module):
    """Its three widths differ, so that a matrix is known by its shape."""

    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(128, 256, bias=False), nn.Linear(128, 256, bias=False)
        self.down = nn.Linear(256, 64)

    def forward(self, x):
        x = x * 2
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


def gated(device, recipe="fp8_training"):
    x = torch.randn(2, 72, 128, device=device, dtype=torch.bfloat16, requires_grad=True)
    return tm.torch.convert(Gated().to(device, torch.bfloat16), recipe), x


def both_passes(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.square().sum(), [x, *(p for p in model.parameters() if p.requires_grad)])


@on("torch-cpu", "torch-cuda")
@each_recipe
@pytest.mark.parametrize("tokens", [0, 131, 136])
def test_each_product_is_that_of_the_quantised_operands(xp, recipe, tokens):
    layer = tm.torch.convert(nn.Linear(264, 136, bias=False, device=xp.device), recipe)
    x, dy = (torch.randn(tokens, width, device=xp.device) for width in (264, 136))
    x[:, 5] *= 50
    y = layer(x.requires_grad_())
    dx, dw = torch.autograd.grad(y, [x, layer.weight], dy)
    x, w, is_fast = x.detach(), layer.weight.detach(), recipe.endswith("fast")
    for found, a, b in ((y, x, w), (dx, dy, w.T), (dw, dy.T, x.T)):
        operands = (
            tm.quantize(each, "float8_e4m3fn", ROW if is_fast else block)
            for each, block in ((a, LINE), (b, SQUARE))
        )
        assert torch.equal(found, tm.linear(*operands, out_dtype="float32", fast_accum=is_fast))


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("backend", [None, "aot_eager", "tilemul"])
def test_each_matrix_is_rounded_once_and_saved_in_fp8(xp, roundings, backend):
    model, x = gated(xp.device)
    expected = both_passes(model, x)
    backend = without_code_generation if (backend, xp.device) == ("tilemul", "cpu") else backend
    run = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    both_passes(run, x)
    roundings.clear()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        found = both_passes(run, x)
    # x; the activation, and the gradients of gate and up; dy; and the weights.
    shapes = {(144, 128): 1, (144, 256): 3, (144, 64): 1, (256, 128): 2, (64, 256): 1}
    assert roundings == {(*shape, "both"): count for shape, count in shapes.items()}
    assert {each.dtype for each in saved if each.numel() == x.numel()} == {torch.float8_e4m3fn}
    for ours, eager in zip(found, expected, strict=True):
        assert (ours - eager).norm() <= 0.06 * eager.norm()


def test_what_no_gradient_needs_is_not_rounded(roundings):
    layer = tm.torch.Float8Linear(128, 256)
    with torch.no_grad():
        layer(torch.ones(8, 128, requires_grad=True))
    assert roundings == {(8, 128, "one"): 1, (256, 128, "one"): 1}
    roundings.clear()
    layer(torch.ones(8, 128)).sum().backward()
    assert roundings == {(8, 128, "both"): 1, (256, 128, "one"): 1, (256, 8, "one"): 1}
    roundings.clear()
    layer.requires_grad_(False)(torch.ones(8, 128, requires_grad=True)).sum().backward()
    assert roundings == {(*shape, "one"): 1 for shape in ((8, 128), (256, 128), (8, 256), (128, 256))}


def test_an_input_that_has_changed_is_rounded_again():
    first, second = (tm.torch.Float8Linear(128, 8, bias=False) for _ in range(2))
    x = torch.randn(8, 128, requires_grad=True) + 0
    before = second(x.clone())
    first(x)
    assert torch.equal(second(x.mul_(2)), 2 * before)
    x.data.mul_(2)
    assert torch.equal(second(x), 4 * before)


def test_a_frozen_layer_lets_its_input_be_overwritten_in_any_way():
    first, second = (tm.torch.Float8Linear(128, 8, bias=False).requires_grad_(False) for _ in range(2))
    x = torch.randn(8, 128, requires_grad=True) + 0
    first(x)
    x.data.zero_()
    assert not second(x).any()


class ThroughData(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self, closure):
        for _ in range(2):
            closure()
            for parameter in self.param_groups[0]["params"]:
                parameter.data.add_(0.1)


def _assign_data(model, _):
    for _ in range(2):  # The second may well get the address of the original.
        model.down.weight.data = model.down.weight.data + 0.1


CHANGES = {
    "fused": lambda model, _: torch.optim.AdamW(model.parameters(), 0.1, fused=True).step(),
    "foreach": lambda model, _: torch.optim.SGD(model.parameters(), 0.1, foreach=True).step(),
    "through data": lambda model, x: ThroughData(model.parameters()).step(lambda: model(x)),
    "in place": lambda model, _: nn.init.normal_(model.up.weight),
    "loading": lambda model, _: model.load_state_dict(Gated().state_dict()),
    "assigning": lambda model, x: model.load_state_dict(Gated().to(x).state_dict(), assign=True),
    "new data": _assign_data,
}


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_weight_is_rounded_once_for_each_change(xp, roundings, change):
    model, x = gated(xp.device)
    with tm.torch.reuse_rounded_weights():
        for _ in range(3):
            before = model(x)
            before.square().sum().backward()
        assert (roundings[256, 128, "both"], roundings[64, 256, "both"]) == (2, 1)
        change(model, x)
        found = both_passes(model, x)
    assert not torch.equal(found[0], before)
    torch.testing.assert_close(found, both_passes(copy.deepcopy(model), x), rtol=0, atol=0)


def test_a_frozen_weight_is_rounded_once_for_both_passes_and_all_steps(roundings):
    model, x = gated("cpu")
    expected = both_passes(model.requires_grad_(False), x)
    roundings.clear()
    with tm.torch.reuse_rounded_weights():
        for _ in range(2):
            torch.testing.assert_close(both_passes(model, x), expected, rtol=0, atol=0)
    assert {key: count for key, count in roundings.items() if 144 not in key} == {
        (256, 128, "both"): 2,
        (64, 256, "both"): 1,
    }


@pytest.mark.parametrize("is_compiled", [False, True])
def test_outside_the_block_or_compiled_any_write_is_seen(is_compiled):
    layer, x = tm.torch.Float8Linear(128, 8, bias=False), torch.randn(8, 128)
    run = torch.compile(layer, backend="aot_eager", fullgraph=True)
    with tm.torch.reuse_rounded_weights():
        before = (run if is_compiled else layer)(x)
        layer.weight.data.mul_(2)
        assert not is_compiled or torch.equal(run(x), 2 * before)
    assert torch.equal(layer(x), 2 * before)


@on("torch-cuda")
def test_a_cuda_graph_rounds_the_weight_at_each_replay(xp):
    layer, x = (
        tm.torch.Float8Linear(128, 8, bias=False, device=xp.device),
        torch.randn(8, 128, device=xp.device),
    )
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad(), torch.cuda.stream(stream):
        before = layer(x)
        with tm.torch.reuse_rounded_weights():
            layer(x)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                y = layer(x)
        layer.weight.data.mul_(2)
        graph.replay()
        assert torch.equal(y, 2 * before)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_changes_no_bit(xp, use_reentrant):
    from torch.utils.checkpoint import checkpoint

    model, x = gated(xp.device)
    model.up.requires_grad_(False)
    expected = both_passes(model, x)[1:]
    with tm.torch.reuse_rounded_weights():
        y = checkpoint(model, x, use_reentrant=use_reentrant)
    y.square().sum().backward()
    found = [each.grad for each in (x, *model.parameters()) if each.requires_grad]
    torch.testing.assert_close(found, list(expected), rtol=0, atol=0)


@on("torch-cpu", "torch-cuda")
def test_a_llamas_loss_follows_that_of_bfloat16(xp):
    pytest.importorskip("transformers")
    train = runpy.run_path(Path(__file__).parents[2] / "examples" / "fp8_training.py")["train"]
    exact, *others = (
        torch.tensor(train(recipe, 20, xp.device)) for recipe in (None, "fp8_training", "fp8_training_fast")
    )
    assert exact[-5:].mean() < 0.7 * exact[0]
    for losses in others:
        assert not torch.equal(losses, exact)
        torch.testing.assert_close(losses, exact, rtol=0.02, atol=0)
