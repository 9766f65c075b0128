"""The operators behind tm.linear and its siblings: gradients, fake kernels, autocast and torch.compile."""

import contextlib
import threading

import pytest

import tilemul as tm
from support import FRAMEWORKS, KINDS, integers, on, run_python

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytest.importorskip("tilemul.torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")

CPU = FRAMEWORKS["torch-cpu"]
ACTIVATIONS = [None, "relu", "gelu", "gelu_tanh", "silu", "swiglu", "geglu", "swiglu_clamped"]
# An empty group, and two lines that no group covers.
OFFSETS = torch.tensor([2, 2, 5], dtype=torch.int32)
GROUPED = {
    "ragged M": ((7, 3), (3, 3, 4), (3, 4), {"offsets": OFFSETS}),
    "gathered": ((4, 3), (3, 3, 4), (4,), {"offsets": OFFSETS, "rows": torch.tensor([3, 0, 3, 3, 1, -1, 9])}),
    "ragged N": ((3, 4, 3), (3, 7), (3, 4), {"offsets": OFFSETS}),
    "ragged N, one bias": ((3, 4, 3), (3, 7), (1, 4), {"offsets": OFFSETS}),
    "ragged N, a bias by column": ((3, 4, 3), (3, 7), (7,), {"offsets": OFFSETS}),
    "ragged K": ((2, 7), (7, 4), (3, 4), {"offsets": OFFSETS}),
    "gathered along K": (
        (2, 7),
        (4, 4),
        (3, 4),
        {"offsets": OFFSETS, "rows": torch.tensor([3, 0, 3, 3, 1, -1, 9])},
    ),
    "masked": ((3, 2, 3), (3, 3, 4), (3, 4), {"counts": torch.tensor([2, 0, 1])}),
    "batched": ((3, 3, 2), (3, 2, 4), (3, 4), {}),
}


def leaf(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def check_gradients(function, *inputs):
    """Against finite differences. The results must also be those of the direct call, bit for bit."""
    with torch.no_grad():
        direct = function(*inputs)
    assert torch.equal(function(*inputs), direct)
    torch.autograd.gradcheck(function, inputs)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_through_the_epilogue(activation):
    layouts = ["halves", "interleaved"] if activation and "glu" in activation else [None]
    for gate_layout in layouts:

        def function(x, w, bias, c, alpha, out_scale, gate_layout=gate_layout):
            keywords = {"activation": activation, "gate_layout": gate_layout, "out_scale": out_scale}
            return tm.linear(x, w, bias, c=c, alpha=alpha, beta=6.0, **keywords)

        check_gradients(function, leaf(2, 2, 3), leaf(4, 3), leaf(4), leaf(2, 4), leaf(1), leaf())


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,), ()),
        ((3,), (2, 3, 4), (2, 4)),
        ((2, 4, 3), (3,), (4,)),
        ((4, 3), (2, 3, 2), (4, 1)),
        ((2, 1, 2, 3), (2, 3, 2), (2,)),
        ((0, 3), (3, 2), (2,)),
    ],
)
def test_gradients_of_vectors_and_broadcasts(shapes):
    check_gradients(lambda a, b, bias: tm.matmul(a, b, bias=bias, alpha=3), *(leaf(*each) for each in shapes))


def test_second_derivatives():
    inputs = leaf(2, 3), leaf(4, 3), leaf(4)
    torch.autograd.gradgradcheck(lambda x, w, bias: tm.linear(x, w, bias, activation="geglu"), inputs)


@pytest.mark.parametrize("form", GROUPED)
def test_grouped_gradients(form):
    *shapes, groups = GROUPED[form]

    def function(a, b, bias):
        return tm.grouped_matmul(a, b, bias=bias, activation="silu", alpha=0.5, **groups)

    check_gradients(function, *(leaf(*shape) for shape in shapes))


@on("torch-cpu", "torch-cuda")
def test_experts_against_a_loop_with_nan_where_no_group_reaches(xp):
    tokens, experts, weights = (
        xp.array(integers(*shape, limit=1), "bfloat16").requires_grad_()
        for shape in ((7, 8), (3, 4, 8), (7,))
    )
    tokens.data[5:] = weights.data[5:] = float("nan")
    result = tm.grouped_linear(tokens, experts, OFFSETS.to(xp.device), row_weights=weights, activation="relu")
    expected = torch.cat([tokens[:2] @ experts[0].T, tokens[2:5] @ experts[2].T]).relu() * weights[:5, None]
    inputs = tokens, experts, weights
    ours, theirs = (torch.autograd.grad(each.sum(), inputs) for each in (result, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert ours[1].is_contiguous()


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("kind", KINDS)
def test_the_input_has_a_gradient_through_compact_weights(xp, kind):
    w, values = xp.weight(kind, 24, 72)
    x, gradient = xp.array(integers(2, 3, 72)).requires_grad_(), integers(2, 3, 24)
    tm.linear(x, w).backward(xp.array(gradient))
    xp.check(x.grad, gradient @ values)
    x.grad = None
    tm.matmul(w, x.mT).backward(xp.array(gradient).mT)
    xp.check(x.grad, gradient @ values)


def test_a_gradient_that_cannot_be_given_is_refused():
    x = leaf(4, 32, dtype=torch.float32)
    w = tm.quantize(x.detach(), "int8", (1, -1))
    w.scale.requires_grad_()
    with pytest.raises(RuntimeError, match="b_scale requires a gradient"):
        tm.linear(x, w)
    with pytest.raises(RuntimeError, match=r"quantize\(\) has none"):
        tm.quantize(x, "int8", (1, -1))


def calls_with_a_tangent():
    w = torch.ones(32, 32)
    trained, ends = w.clone().requires_grad_(), torch.tensor([32])
    layers = {
        name: tm.torch.convert(torch.nn.Linear(32, 32), name) for name in ("int4", "fp8", "fp8_training")
    }
    return layers | {
        "a": lambda x: tm.matmul(x, w),
        "w": lambda x: tm.linear(w, x),
        "beside a gradient": lambda x: tm.linear(x, trained),
        "c": lambda x: tm.matmul(w, w, c=x),
        "out": lambda x: tm.matmul(w, w, out=x.clone()),
        "grouped": lambda x: tm.grouped_linear(x, w[None], ends),
        "many": lambda x: tm.matmul_many([(w, w, {"bias": x})])[0],
        "scale": lambda x: tm.linear(w, tm.Scaled(w.char(), x[:, :1], (1, -1))),
        "quantize": lambda x: tm.quantize(x, "int8", (1, -1)).scale,
        "prune": tm.prune,
    }


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, lambda: torch.autocast("cpu")])
def test_forward_mode_is_refused_and_never_gives_a_zero(mode):
    forward_ad, x = torch.autograd.forward_ad, torch.ones(32, 32)
    for name, function in calls_with_a_tangent().items():
        with mode(), forward_ad.dual_level():
            assert forward_ad.unpack_dual(function(x)).tangent is None
            try:
                result = function(forward_ad.make_dual(x, x))
            except NotImplementedError as error:
                result = str(error)
            # Through the operator, `out` is written by copy_(), which rightly gives it a tangent of zero.
            assert "forward-mode AD" in result if isinstance(result, str) else name == "out", name
        if name != "out":
            with (
                mode(),
                pytest.raises((TypeError, RuntimeError), match=r"forward-mode AD|torch\.func|functorch"),
            ):
                torch.func.jvp(function, (x,), (x,))


def test_inputs_that_no_gradient_needs_are_not_kept():
    source, w = leaf(2, 3), torch.ones(4, 3, dtype=torch.float64)
    x, residual = source.clone(), leaf(2, 4).clone()
    y = tm.linear(x, w, c=residual, out=residual)
    x.zero_()  # Autograd would object to this, as to the write to c, if it had kept them.
    y.sum().backward()
    assert (source.grad == 4).all()


def test_keywords_mean_the_same_with_a_gradient():
    x, out = leaf(2, 2, dtype=torch.bfloat16), torch.empty(2, 2)
    assert tm.linear(x, x, out=out, reduction=(False, False)) is out
    assert out.requires_grad
    assert torch.equal(out, tm.matmul_many([(x, x.T, {"out_dtype": "float32"})])[0])
    for keywords, error in [
        ({"offsets": OFFSETS}, TypeError),
        ({"reduction": (True, False)}, ValueError),
        ({"activation": "tanh"}, ValueError),
        ({"out": torch.empty(3, 2, 2)}, ValueError),
    ]:
        with pytest.raises(error, match=next(iter(keywords))):
            tm.linear(x, x, **keywords)


def test_backward_uses_the_settings_of_its_forward_on_any_thread(monkeypatch):
    seen, direct = [], tm._native.matmul

    def watching(*arguments, **keywords):
        seen.append(keywords.get("reduction", tm.config.reduction))
        return direct(*arguments, **keywords)

    monkeypatch.setattr(tm._native, "matmul", watching)
    x, w = leaf(2, 2), torch.ones(2, 2, dtype=torch.float64)
    with tm.config.patch(reduction="batch_invariant"):
        hidden = tm.linear(x, w)
    thread = threading.Thread(target=tm.linear(hidden, w).sum().backward)
    thread.start()
    thread.join()
    assert seen == ["batch_invariant", "deterministic", "deterministic", "batch_invariant"]


@on("torch-cpu", "torch-cuda")
def test_autocast(xp):
    x, w = (xp.array(integers(*shape), "float32").requires_grad_() for shape in ((3, 32), (8, 32)))
    packed, values = xp.int4(8, 32)
    with torch.autocast(xp.device, torch.bfloat16):
        y = tm.linear(x, w)
        with torch.no_grad():
            xp.check(tm.linear(x, packed), integers(3, 32) @ values.T, "bfloat16")
    xp.check(y, integers(3, 32) @ integers(8, 32).T, "bfloat16")
    y.sum().backward()
    xp.check(x.grad, [integers(8, 32).sum(0)] * 3, "float32")


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(("dtype", "block"), [("mxfp4", (1, 32)), ("float8_e4m3fn", (1, -1))])
def test_autocast_sets_the_dtype_of_quantised_activations_times_a_packed(xp, dtype, block):
    x = tm.quantize(xp.array(integers(3, 32), "float32"), dtype, block)
    w = tm.pack(xp.array(integers(8, 32), "float32"), "mxfp4")
    expected = tm.linear(x, w, out_dtype="float16")
    with torch.autocast(xp.device, torch.float16):
        for linear in (tm.linear, torch.compile(lambda x, w: tm.linear(x, w), backend="aot_eager")):
            torch.testing.assert_close(linear(x, w), expected, rtol=0, atol=0)
        assert tm.linear(x, w, epilogue=tm.epilogue(lambda acc: -acc)).dtype == torch.float16
        assert tm.linear(x, w, out_dtype="float32").dtype == torch.float32


def operator_calls(xp):
    def dense(*shape):
        return xp.array(integers(*shape)).requires_grad_()

    offsets, scaled = OFFSETS.to(xp.device), xp.scaled((8, 64), (1, 32), "int8")[0]
    calls = [
        (dense(2, 3, 8), dense(6, 8).T, {"bias": dense(6), "activation": "swiglu"}),
        (dense(7, 8), dense(3, 8, 4), {"offsets": offsets, "bias": dense(3, 4), "row_weights": dense(7)}),
        (dense(3, 4, 8), dense(8, 7), {"offsets": offsets}),
        (dense(4, 7), dense(7, 8), {"offsets": offsets, "out_dtype": torch.float32}),
        (dense(3, 64), xp.int4(8, 64)[0].mT, {}),
        (xp.weight("sparse", 8, 64)[0], dense(64, 3), {}),
        (scaled, scaled.mT, {}),
    ]
    flatten = tm.torch._call.flatten
    return [flatten("a", a) | flatten("b", b) | keywords for a, b, keywords in calls]


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("index", range(7))
def test_opcheck(xp, index):
    torch.library.opcheck(torch.ops.tilemul.matmul.default, (), operator_calls(xp)[index])


@pytest.mark.parametrize("block", [(1, 32), (32, 1), (32, 32), (1, -1), (-1, -1)])
def test_opcheck_of_quantize(block):
    operator, x = torch.ops.tilemul.quantize.default, torch.randn(2, 37, 70)
    options = torch.int8, block, torch.float32, False
    calls = [(x, *options, None, None)]
    if 32 in block and 1 in block:
        calls.append((x[0], *options, OFFSETS, block.index(32) - 2))
    for arguments in calls:
        torch.library.opcheck(operator, arguments)
        # Older releases of opcheck overlook strides.
        on_meta = [each.to("meta") if torch.is_tensor(each) else each for each in arguments]
        for real, fake in zip(operator(*arguments), operator(*on_meta), strict=True):
            assert real.squeeze().stride() == fake.squeeze().stride()


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(("format", "block"), [("mxfp4", (1, 32)), ("nvfp4", (1, 16))])
def test_a_compiled_graph_rounds_activations_to_fp4(xp, format, block):
    w = tm.pack(torch.randn(24, 70, device=xp.device), format)

    def model(x):
        return tm.linear(tm.quantize(x, format, block), w)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((7, "default"), (130, "fail_on_recompile")):
        x = torch.randn(2, rows, 70, device=xp.device)
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(x), tm.linear(tm.pack(x, format), w))
    assert torch.equal(model(x), tm.linear(tm.pack(x, format), w))
    operator = torch.ops.tilemul.quantize_float4.default
    for real, fake in zip(operator(x, format), operator(x.to("meta"), format), strict=True):
        assert (real.shape, real.stride(), real.dtype) == (fake.shape, fake.stride(), fake.dtype)
    with pytest.raises(RuntimeError, match=r"quantize\(\) has none"):
        model(x.requires_grad_())


@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_graph_expands_an_operand(kind):
    w, values = CPU.weight(kind, 24, 64)
    compiled = torch.compile(
        lambda: (w.to_dense(), w.mT.to_dense("float64")), fullgraph=True, backend="aot_eager"
    )
    straight, transposed = compiled()
    CPU.check(straight, values, "float32")
    CPU.check(transposed, values.T, "float64")


@on("torch-cpu", "torch-cuda")
def test_one_graph_serves_every_m(xp):
    w, packed = xp.array(integers(128, 32)).requires_grad_(), xp.int4(64, 64)[0]
    sparse, scaled = xp.weight("sparse", 32, 64)[0], xp.scaled((16, 32), (16, 32))[0]

    def model(x):
        hidden = tm.linear(tm.linear(x, w, activation="swiglu", alpha=2**-4), packed, out_scale=2**-6)
        hidden = tm.linear(hidden, sparse)
        return hidden, tm.linear(tm.quantize(hidden.detach(), "float8_e4m3fn", (1, 32)), scaled)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (9, "fail_on_recompile"), (130, "fail_on_recompile")):
        x = xp.array(integers(rows, 32))
        with torch.compiler.set_stance(stance):
            results = compiled(x), model(x)
        gradients = [torch.autograd.grad(each[0].sum(), w) for each in results]
        torch.testing.assert_close(*results, rtol=0, atol=0)
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_compiling_may_be_the_first_use():
    code = """
        import torch, tilemul as tm
        print(torch.compile(lambda x: tm.linear(x, x), fullgraph=True, backend="eager")(torch.ones(3)))
    """
    assert run_python(code) == "tensor(3.)"


def test_a_list_with_a_bad_entry_writes_nothing():
    x, out = torch.ones(2, 2, requires_grad=True), torch.zeros(2, 2)
    with pytest.raises(ValueError, match="out is"):
        tm.matmul_many([(x, x, {"out": out}), (x, x, {"out": torch.zeros(3, 3)})])
    assert not out.any()
    assert tm.matmul_many([(x, x, {"out": out})])[0] is out
    assert (out == 2).all()


def test_meta_tensors_give_shapes():
    y = tm.linear(torch.empty(2, 5, 8, device="meta"), torch.empty(6, 8, device="meta"), activation="geglu")
    assert (y.shape, y.is_meta) == ((2, 5, 3), True)
    with pytest.raises(ValueError, match="one device"):
        tm.linear(torch.ones(3), y[0])


def test_a_size_that_depends_on_data_stays_symbolic():
    """Such a size has no value, so any guard on it is an error."""
    sizes = torch.fx.experimental.symbolic_shapes.ShapeEnv()
    with torch._subclasses.FakeTensorMode(shape_env=sizes):
        x, experts, ends = torch.ones(9, 64), torch.ones(3, 6, 64), torch.ones(3, dtype=torch.int32)
        m = x.nonzero().shape[0]
        x = x.new_empty(m, 64)
        assert tm.linear(x, experts, activation="swiglu").shape == (3, m, 3)
        assert tm.grouped_linear(x, experts, ends).shape == (m, 6)
        assert tm.quantize(x, "int8", (1, 32)).scale.shape == (m, 2)
    assert not sizes.guards


@pytest.mark.parametrize(
    ("b", "keywords", "error", "message"),
    [
        (torch.ones(8, 5), {"activation": "swiglu"}, ValueError, "N must be even, but it is 5"),
        (torch.ones(8), {"activation": "swiglu"}, ValueError, "N must be even, but it is 1"),
        (torch.ones(3, 8, 4), {}, ValueError, r"\(2, 4, 8\).*\(3, 8, 4\).*do not broadcast"),
        (torch.ones(8, 4).half(), {}, TypeError, "a has dtype float32 and b has dtype float16"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_meta_tensors_are_refused_as_real_ones_are(device, b, keywords, error, message):
    with pytest.raises(error, match=message):
        tm.matmul(torch.ones(2, 4, 8, device=device), b.to(device), **keywords)


def test_every_activation_has_a_derivative():
    for activation in ("none", *tm._native.activations):
        check_gradients(lambda a, activation=activation: tm.matmul(a, a, activation=activation), leaf(2, 2))
