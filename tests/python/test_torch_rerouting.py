"""tm.torch.enable(): PyTorch's own operators, on our kernels, with PyTorch's meaning."""

import contextlib

import pytest

import tilemul as tm
from support import capture, integers, on

torch = pytest.importorskip("torch")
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
    assert all("alpha is 0" in reason for _, reason in tm.torch.report().fallbacks)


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
def test_a_row_has_the_same_bits_in_any_batch(xp):
    width = 2048 if xp.device == "cuda" else 192
    layers = [torch.nn.Linear(width, 3 * width), torch.nn.ReLU(), torch.nn.Linear(3 * width, width)] * 2
    dtype = torch.bfloat16 if xp.device == "cuda" else torch.float32
    stack, x = (
        torch.nn.Sequential(*layers).to(xp.device, dtype),
        torch.randn(4096, width).to(xp.device, dtype),
    )
    with tm.torch.enable([xp.device], reduction="batch_invariant"), torch.no_grad():
        rows = [stack(x[-batch:])[-1] for batch in (1, 7, 4096)]
    assert torch.equal(rows[0], rows[1])
    assert torch.equal(rows[0], rows[2])


def test_a_fallback_warns_that_it_is_not_batch_invariant():
    a = torch.ones(2, 2)
    tm.torch.enable(["cpu"], reduction="batch_invariant")
    with tm.config.patch(deny="*"), pytest.warns(RuntimeWarning, match="aten::mm is not batch invariant"):
        assert (a @ a == 2).all()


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
def test_inductor_times_our_matmul_when_it_is_offered(xp, monkeypatch):
    from torch._inductor import config, select_algorithm

    monkeypatch.setattr(config, "external_matmul", [])
    tm.torch.offer_to_inductor()
    tm.torch.offer_to_inductor()
    (offered,) = config.external_matmul
    # A graph from Inductor's cache calls it by this name, with no lowering beforehand.
    assert select_algorithm.extern_kernels.tilemul_mm is offered

    x, w = xp.array(integers(5, 32)), xp.array(integers(32, 32))
    with config.patch(force_disable_caches=True, compile_threads=1):
        xp.check(torch.compile(lambda x: x @ w)(x), integers(5, 32) @ integers(32, 32))
    assert tm.torch.report().rerouted["external_matmul"] > 0
