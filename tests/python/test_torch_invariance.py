"""Batch invariance, however it is asked for, governs every multiply of a PyTorch program."""

import contextlib
import functools
import threading

import pytest

import tilemul as tm
from support import integers, on

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")
switches = torch.backends.cuda.matmul
RECIPES = ["int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4", "2:4", "fp8_training"]


@contextlib.contextmanager
def switch(name, device):
    setattr(switches, name, (False, False))
    try:
        with tm.torch.enable([device] if device else []):
            yield
    finally:
        setattr(switches, name, True)


@contextlib.contextmanager
def setting(device):
    with tm.config.patch(reduction="batch_invariant"), tm.torch.enable([device]):
        yield


WAYS = {
    "enable": lambda device: tm.torch.enable([device], reduction="batch_invariant"),
    "bfloat16 switch": lambda device: switch("allow_bf16_reduced_precision_reduction", device),
    "float16 switch": lambda device: switch("allow_fp16_reduced_precision_reduction", device),
    "setting": setting,
}
each_way = pytest.mark.parametrize("invariance", WAYS.values(), ids=WAYS)


@pytest.fixture
def reductions(monkeypatch):
    """Of each multiply that may have a backward pass."""
    seen = []

    def watching(direct, *arguments, **keywords):
        seen.append(keywords.get("reduction", tm.config.reduction))
        return direct(*arguments, **keywords)

    for verb in ("matmul", "linear"):
        monkeypatch.setattr(tm._native, verb, functools.partial(watching, getattr(tm._native, verb)))
    return seen


def check_rows(function, x):
    alone = function(x[:1])[0]
    for batch in (7, len(x)):
        assert torch.equal(function(x[:batch])[0], alone)


def converted(recipe, device="cpu", dtype=torch.float32):
    layer = torch.nn.Linear(1024, 64, device=device, dtype=dtype)
    layer.weight.data = tm.prune(layer.weight.data)
    return tm.torch.convert(layer, recipe)


@on("torch-cpu", "torch-cuda")
@each_way
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_row_has_the_same_bits_in_any_batch(xp, invariance, dtype):
    x, w = (torch.randn(rows, 1024, device=xp.device, dtype=dtype) for rows in (300, 64))
    functions = [
        *(converted(recipe, xp.device, dtype) for recipe in RECIPES),
        torch.nn.Linear(1024, 64, device=xp.device, dtype=dtype),
        lambda x: x @ w.T,
        lambda x: tm.linear(x, w),
        lambda x: tm.matmul_many([(x, w.T)])[0],
        lambda x: tm.grouped_linear(x[None], w[None])[0],
    ]
    with invariance(xp.device):
        for mode in (torch.no_grad, torch.enable_grad):
            for function in functions:
                with mode():
                    check_rows(function, x)
    assert not tm.torch.report().fallbacks


@on("torch-cpu", "torch-cuda")
@torch.no_grad()
def test_a_converted_layer_needs_no_rerouting_to_follow_the_mode(xp):
    layer, x = converted("int4", xp.device), torch.randn(300, 1024, device=xp.device)
    with switch("allow_bf16_reduced_precision_reduction", device=None):
        check_rows(layer, x)
    with tm.torch.enable([], reduction="batch_invariant"):
        check_rows(layer, x)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("recipe", ["int4", "fp8", "fp8_training"])
def test_a_layers_backward_pass_has_the_mode_of_its_forward_pass(reductions, recipe, is_compiled):
    layer, x = converted(recipe), torch.randn(2, 1024, requires_grad=True)
    function = torch.compile(layer, backend="aot_eager", fullgraph=True) if is_compiled else layer
    function(x)
    assert set(reductions) == {"deterministic"}
    reductions.clear()
    with WAYS["enable"]("cpu"):
        loss = function(x).sum()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
    assert reductions == ["batch_invariant"] * (3 if recipe == "fp8_training" else 2)


def test_a_calls_own_reduction_stands(reductions):
    x = torch.ones(2, 2, requires_grad=True)
    with WAYS["enable"]("cpu"):
        tm.linear(x, x, reduction="deterministic")
    assert reductions == ["deterministic"]


@on("torch-cpu", "torch-cuda")
@each_way
def test_what_cannot_be_invariant_is_an_error_and_writes_nothing(xp, invariance):
    a = torch.ones(32, 32, device=xp.device)
    out = torch.zeros_like(a)
    with invariance(xp.device):
        with (
            tm.config.patch(deny="*"),
            pytest.raises(RuntimeError, match=r"mm\.out cannot be batch invariant"),
        ):
            torch.mm(a, a, out=out)
        with pytest.raises(RuntimeError, match=r"cannot be batch invariant.*complex64"):
            a.cfloat() @ a.cfloat()
        with pytest.raises(RuntimeError, match="_weight_int8pack_mm cannot be batch invariant"):
            torch._weight_int8pack_mm(a, a.char(), a[0])
    assert not out.any()


def test_what_rounds_no_sum_is_still_pytorchs():
    a = torch.ones(2, 2)
    with WAYS["enable"]("cpu"):
        assert (a.long() @ a.long() == 2).all()
        assert (torch.addmm(a, a, a, alpha=0) == 1).all()
        assert (a[:0].cfloat() @ a.cfloat()).shape == (0, 2)


@on("torch-cpu", "torch-cuda")
def test_the_operators_that_are_rerouted_only_for_invariance(xp):
    a, b, c = (xp.array(integers(*shape), "float32") for shape in ((3, 4, 5), (3, 5, 6), (4, 6)))

    def run_all():
        results = [a[0, 0] @ a[0, 1], torch.vdot(a[0, 0], a[0, 1]), torch.addbmm(c, a, b, beta=2, alpha=3)]
        results += [c.clone().addbmm_(a, b), torch.addbmm(c[0], a, b, out=torch.empty_like(c))]
        return results + list(torch._foreach_mm(list(a), list(b)) if hasattr(torch, "_foreach_mm") else ())

    expected = run_all()
    with WAYS["enable"](xp.device):
        torch.testing.assert_close(run_all(), expected, rtol=0, atol=0)
        assert not tm.torch.report().fallbacks
        x, v = torch.randn(300, 1024, device=xp.device), torch.randn(1024, device=xp.device)
        assert x[0] @ v == (x @ v)[0]
    with tm.torch.enable([xp.device]):
        torch.testing.assert_close(run_all(), expected, rtol=0, atol=0)
    assert "aten::addbmm was left to PyTorch" in str(tm.torch.report())
