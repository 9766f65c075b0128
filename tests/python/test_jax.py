"""The verbs under jit, grad and vmap. Eager calls give the values, and PyTorch's autograd the gradients."""

import functools

import numpy as np
import pytest

import tilemul as tm
from support import FRAMEWORKS, KINDS, integers, on, run_python
from test_moe import normal
from tilemul import ops

jax = pytest.importorskip("jax")
jnp = jax.numpy
on_jax = on("jax-cpu", "jax-cuda")

M, N, K, G = 12, 16, 32, 3
OFFSETS, COUNTS = np.int32([4, 4, 10]), np.int32([5, 0, 12])
ROWS = np.int32([3, 3, 0, 11, 7, 1, 3, 2, 9, 9, 99, -5])  # No group covers the last two.
IDS = np.int32([[t % G, -1 if t == 5 else (t + 1) % G] for t in range(M)])
LABELS = np.int32([-100 if t == 2 else 5 * t % N for t in range(M)])


@tm.epilogue
def reductions(acc, residual, gain):
    h = ops.tanh(acc) * gain + residual
    return h, ops.sum(h * h, -1), ops.sum(h, -2), ops.max(h, -1), ops.logsumexp(h, -1)


@tm.epilogue
def rotation(acc, table, positions):
    even, odd = ops.split(acc, "interleaved")
    angle = ops.take(table, positions) + ops.row() / 8 - ops.column() / 4
    return ops.cast(ops.join(even * angle, ops.where(odd > 0, odd, ops.erf(even)), "interleaved"), "float32")


def call(verb, *positional, **keywords):
    """A tuple stands for the shape of an array that has a gradient."""
    return verb, positional, keywords


def with_program(verb, program, count):
    """Its arguments follow the verb's first `count`."""
    return lambda *given, **keywords: verb(*given[:count], epilogue=program(*given[count:]), **keywords)


def many(a, b, c, bias):
    return tm.matmul_many([(a, b), (a, c, {"bias": bias})], activation="relu")


def routed(x, logits, gate_up, down, **keywords):
    return tm.moe(x, gate_up, down, *tm.route(logits, 2, **keywords))


EXPERTS = (G, 2 * N, K), (G, K, N)
CALLS = {
    "matmul": call(tm.matmul, (M, K), (K, N)),
    "linear": call(tm.linear, (2, M, K), (N, K), (N,), c=(2, M, N), alpha=0.5, beta=2),
    "broadcast": call(tm.matmul, (2, 1, M, K), (3, K, N)),
    "shared a": call(tm.matmul, (M, K), (3, K, N), out_dtype="float32"),
    "vector a": call(tm.linear, (K,), (N, K), (N,), activation="geglu"),
    "vector b": call(tm.matmul, (M, K), (K,), bias=(M,)),
    "scales": call(tm.linear, (M, K), (N, K), alpha=(1,), out_scale=(), activation="swiglu_clamped"),
    "interleaved": call(tm.linear, (M, K), (N, K), activation="swiglu", gate_layout="interleaved"),
    "no rows": call(tm.linear, (0, K), (N, K), (N,)),
    "ragged M": call(tm.grouped_linear, (M, K), (G, N, K), OFFSETS, bias=(G, N), activation="gelu_tanh"),
    "rows": call(tm.grouped_matmul, (M, K), (G, K, N), OFFSETS, rows=ROWS, row_weights=(M,)),
    "ragged N": call(tm.grouped_matmul, (G, N, K), (K, M), OFFSETS, bias=(G, N)),
    "ragged K": call(tm.grouped_matmul, (K, M), (M, N), OFFSETS, bias=(G, N)),
    "rows along K": call(tm.grouped_matmul, (K, M), (M, N), OFFSETS, rows=ROWS),
    "masked": call(tm.grouped_linear, (G, M, K), (G, N, K), counts=COUNTS),
    "masked with a bias": call(tm.grouped_linear, (G, M, K), (G, N, K), counts=COUNTS, bias=(G, N)),
    "batched": call(tm.grouped_matmul, (G, M, K), (G, K, N), bias=(G, N)),
    "reductions": call(with_program(tm.linear, reductions, 2), (M, K), (N, K), (M, N), (N,)),
    "groups' reductions": call(
        with_program(tm.grouped_linear, reductions, 3), (M, K), (G, N, K), OFFSETS, (M, N), (G, 1, N)
    ),
    "take": call(with_program(tm.linear, rotation, 2), (M, K), (N, K), (G, N // 4), IDS[:, 0]),
    "many": call(many, (M, K), (K, N), (K, 8), (8,)),
    "mlp": call(tm.mlp, (2, M, K), (2 * N, K), (K, N), gate_up_bias=(2 * N,), down_bias=(K,)),
    "moe": call(tm.moe, (M, K), *EXPERTS, IDS, (M, 2), down_bias=(G, K)),
    "softmax": call(routed, (M, K), (M, G), *EXPERTS, normalize=False),
    "sigmoid": call(routed, (M, K), (M, G), *EXPERTS, scoring="sigmoid", scale=2.5),
    "logprobs": call(tm.linear_logprobs, (M, K), (N, K), LABELS, bias=(N,)),
    "loss": call(tm.linear_cross_entropy, (M, K), (N, K), LABELS, bias=(N,), soft_cap=3.0),
}
each_call = pytest.mark.parametrize("name", CALLS)


def bound(name, xp, seed=0, dtype="float32"):
    """A function of the arrays that have gradients, which returns a list, and those arrays."""
    verb, positional, keywords = CALLS[name]
    given = [*positional, *keywords.values()]
    shapes = {place: each for place, each in enumerate(given) if isinstance(each, tuple)}
    given = [xp.array(each, "int32") if isinstance(each, np.ndarray) else each for each in given]

    def function(*arrays):
        values = [*(dict(enumerate(given)) | dict(zip(shapes, arrays, strict=True))).values()]
        count = len(positional)
        return jax.tree.leaves(verb(*values[:count], **dict(zip(keywords, values[count:], strict=True))))

    return function, [xp.array(normal(*each, seed=place + seed) / 2, dtype) for place, each in shapes.items()]


def weighted_sum(xp, function):
    def total(*arrays):
        results = function(*arrays)
        return sum((each * xp.array(normal(*each.shape, seed=9), "float32")).sum() for each in results)

    return total


def gradients(xp, function, arrays):
    return jax.jit(jax.grad(weighted_sum(xp, function), range(len(arrays))))(*arrays)


def assert_close(found, expected, error=1e-5):
    for ours, wanted in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        ours, wanted = (np.asarray(each).astype(np.float64) for each in (ours, wanted))
        np.testing.assert_allclose(
            ours, wanted, rtol=0, atol=error * np.abs(wanted).max(initial=0), equal_nan=False
        )


def custom_calls(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    assert " while(" not in text
    return text.count('custom_call_target="tilemul"')


@on_jax
@each_call
def test_jit_gives_the_bits_of_an_eager_call(xp, name):
    function, arrays = bound(name, xp, dtype="bfloat16")
    assert_close(jax.jit(function)(*arrays), function(*arrays), 0)


@on_jax
@each_call
def test_gradients_are_those_under_pytorch(xp, torch, name):
    function, leaves = bound(name, FRAMEWORKS["torch-cpu"])
    total = weighted_sum(FRAMEWORKS["torch-cpu"], function)(*(each.requires_grad_() for each in leaves))
    expected = [each.numpy() for each in torch.autograd.grad(total, leaves)]
    assert_close(gradients(xp, *bound(name, xp)), expected)


@on_jax
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["linear", "interleaved", "mlp", "logprobs", "loss"])
def test_gradients_have_their_arguments_dtypes(xp, name, dtype):
    function, arrays = bound(name, xp, dtype=dtype)
    exact = gradients(xp, function, [each.astype("float32") for each in arrays])
    assert_close(gradients(xp, function, arrays), [each.astype(dtype) for each in exact], 2**-5)


@on_jax
@pytest.mark.parametrize(
    "name",
    ["linear", "broadcast", "vector a", "vector b", "rows", "reductions", "take", "many", "sigmoid", "loss"],
)
@pytest.mark.parametrize("batched", [slice(1), slice(1, 2), slice(None)], ids=["first", "second", "all"])
def test_vmap_gives_each_examples_results(xp, name, batched):
    function, shared = bound(name, xp)
    examples = [list(shared) for _ in range(2)]
    examples[1][batched] = bound(name, xp, seed=20)[1][batched]
    axes = [None if first is second else -1 for first, second in zip(*examples, strict=True)]
    arrays = [
        each[0] if axis is None else jnp.stack(each, -1) for axis, *each in zip(axes, *examples, strict=True)
    ]
    expected = [np.stack(each) for each in zip(*(function(*each) for each in examples), strict=True)]
    assert_close(jax.jit(jax.vmap(function, axes))(*arrays), expected)


@on_jax
@pytest.mark.parametrize(("name", "calls"), [("vector a", 3), ("mlp", 2), ("loss", 2)])
def test_the_examples_share_their_calls_and_their_weights_gradient(xp, name, calls):
    function, (x, *weights) = bound(name, xp)
    xs = jnp.stack([x, -x, 2 * x])

    def total(x, weights):
        return (function(x, *weights)[0] ** 2).sum()

    of_sum = jax.grad(lambda xs, weights: jax.vmap(total, (0, None))(xs, weights).sum(), (0, 1))
    of_each = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(xs, weights)
    assert_close(of_sum(xs, weights), (of_each[0], [each.sum(0) for each in of_each[1]]))
    assert custom_calls(of_sum, xs, weights) == calls


@on_jax
@pytest.mark.parametrize("name", ["matmul", "linear", "interleaved", "ragged M"])
def test_no_multiply_is_repeated(xp, name):
    function, arrays = bound(name, xp)
    assert custom_calls(jax.value_and_grad(weighted_sum(xp, function), (0, 1)), *arrays) == 3


@on_jax
def test_a_multiply_has_every_derivative(xp):
    x, w = (xp.array(integers(*shape) / 4, "float32") for shape in [(5, 8), (6, 8)])
    assert not (x @ w.T).all()  # The kink is among the values.
    found = jax.hessian(lambda w: (tm.linear(x, w, activation="relu") ** 2).sum())(w)
    assert_close(found, jax.hessian(lambda w: (jax.nn.relu(x @ w.T) ** 2).sum())(w), 0)


@on_jax
def test_scan_and_checkpointing(xp):
    function, (x, *weights) = bound("mlp", xp)

    def layer(x, own):
        return function(x, *own)[0] / 4, None

    stacked = [jnp.stack([each, each]) for each in weights]
    found = gradients(xp, lambda x, *all: jax.lax.scan(jax.checkpoint(layer), x, all)[:1], [x, *stacked])
    expected = gradients(xp, lambda x, *own: layer(layer(x, own)[0], own)[:1], [x, *weights])
    assert_close([found[0], *(each.sum(0) for each in found[1:])], expected)


@on_jax
@pytest.mark.parametrize("kind", KINDS)
def test_operands_are_pytrees_and_pass_gradients_on(xp, kind):
    (w, values), x = xp.weight(kind, 16, 64), integers(5, 64)
    xp.check(jax.jit(tm.linear)(xp.array(x), w), x @ values.T)
    xp.check(jax.jit(lambda w: w.mT)(w).to_dense("float16"), values.T)
    xp.check(jax.jit(lambda w: w.to_dense("float16"))(w), values)
    found = jax.jit(jax.grad(lambda x, w: tm.linear(x, w).sum()))(xp.array(x), w)
    xp.check(found, np.ones((5, 16)) @ values)
    both = jax.tree.map(lambda each: jnp.stack([each, each]), w)
    xp.check(jax.vmap(tm.linear, (None, 0))(xp.array(x), both), np.stack([x @ values.T] * 2))
    with pytest.raises(TypeError, match="b is being differentiated"):
        jax.grad(lambda w: tm.linear(xp.array(x), w).sum(), allow_int=True)(w)


@on_jax
def test_fp8(xp):
    @tm.epilogue
    def to_fp8(acc):
        return ops.quantize(acc, "float8_e4m3fn", (1, 128))

    def function(x, w):
        rounded = tm.quantize(x, "float8_e4m3fn", (1, 128))
        return rounded, tm.linear(rounded, tm.quantize(w, "float8_e4m3fn", (128, 128)), epilogue=to_fp8)

    x, w = xp.array(normal(M, 256)), xp.array(normal(256, 256))
    assert_close(jax.jit(function)(x, w), function(x, w), 0)
    with pytest.raises(TypeError, match=r"quantize\(\) has no gradient"):
        jax.grad(lambda x: function(x, w)[1].scale.sum())(x)
    with pytest.raises(TypeError, match="of 8 bits has no gradient"):
        jax.grad(lambda x: tm.linear(x, w, epilogue=to_fp8).scale.sum())(x)


@on_jax
@pytest.mark.parametrize(("format", "block"), [("mxfp4", (1, 32)), ("nvfp4", (1, 16))])
def test_activations_are_rounded_to_fp4_under_jit_and_vmap(xp, format, block):
    x, w = xp.array(normal(3, M, 70)), tm.pack(xp.array(normal(24, 70)), format)

    def function(x):
        return tm.linear(tm.quantize(x, format, block), w)

    for traced in (jax.jit(function), jax.vmap(function)):
        assert_close(traced(x), tm.linear(tm.pack(x, format), w), 0)


@on_jax
def test_subnormals_are_not_flushed(xp):
    a, b = xp.array(np.full((M, K), 2.0**-140), "float32"), xp.array(np.full((K, N), 2.0**30), "float32")
    xp.check(jax.jit(tm.matmul)(a, b), np.full((M, N), K * 2.0**-110), "float32")


@on_jax
def test_what_no_group_covers_may_hold_nan(xp):
    for name in ("ragged M", "groups' reductions"):
        function, arrays = bound(name, xp)
        spoilt = [each.at[-1].set(np.nan) if len(each) == M else each for each in arrays]
        assert_close(gradients(xp, function, spoilt), gradients(xp, function, arrays), 0)


@on_jax
def test_experts_train_in_fp8(xp):
    def experts(x, gate_up, down, *, rounds=False, **keywords):
        rounded = {"rounded_down": tm.round_weights(down)} if rounds else {}
        return [tm.moe(x, gate_up, down, IDS, jnp.ones((M, 2)), **rounded, **keywords)]

    arrays = [xp.array(normal(*shape) / 8, "bfloat16") for shape in [(M, 128), (G, 256, 128), (G, 128, 128)]]
    found = gradients(xp, functools.partial(experts, fp8_training=True), arrays)
    assert_close(found, gradients(xp, experts, arrays), 0.15)
    assert_close(gradients(xp, functools.partial(experts, fp8_training=True, rounds=True), arrays), found, 0)


@on("jax-cpu")
def test_constants_are_worked_on_as_the_function_is_traced(xp):
    x, w = xp.array(integers(M, K)), xp.array(integers(N, K))
    assert_close(jax.jit(lambda x: tm.linear(x, tm.pack(w, "int8")))(x), tm.linear(x, tm.pack(w, "int8")), 0)
    with pytest.raises(TypeError, match="w is being traced by JAX"):
        jax.jit(lambda w: tm.pack(w, "int8"))(w)


@on("jax-cpu")
@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_errors_are_those_of_an_eager_call(xp, transform):
    x, w = xp.array(integers(2, M, K)), xp.array(integers(N, K))
    for bad, error, words in [
        (lambda x: tm.linear(x, w.T), ValueError, "both must end in K"),
        (lambda x: tm.linear(x, w, activation="rleu"), ValueError, "rleu"),
        (lambda x: tm.linear(x, w, w[0, 0], epilogue=reductions(1, 1)), ValueError, "bias"),
        (lambda x: tm.linear(x, w, kernel="nothing"), ValueError, "nothing"),
        (lambda x: tm.linear(x > 0, w + x.max()), (TypeError, ValueError), "bool"),
        (lambda x: tm.mlp(x, w, w), ValueError, "down"),
    ]:
        with pytest.raises(error, match=words):
            transform(lambda x, bad=bad: bad(x).sum())(x)


@on("jax-cpu")
def test_a_bad_index_fails_when_the_program_runs(xp):
    x, w = xp.array(integers(M, K)), xp.array(integers(N, K))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"labels\[0\] is 16"):
        jax.jit(tm.linear_logprobs)(x, w, np.full(M, N)).block_until_ready()


@on("jax-cpu")
def test_settings_are_those_in_force_when_the_call_was_traced(xp):
    def function(x):
        with tm.config.patch(deny=["*"]):
            return tm.matmul(x, x).sum()

    x = xp.array(integers(K, K))
    for transformed in (jax.jit(function), jax.jit(jax.grad(jax.jit(function)))):
        with pytest.raises(NotImplementedError, match="deny"):
            transformed(x)
    compiled = jax.jit(tm.matmul).lower(x, x).compile()
    tm.config.deny = ["*"]
    xp.check(compiled(x, x), integers(K, K) @ integers(K, K))


def test_two_devices_and_an_import_of_jax_after_tilemul():
    code = """
        import numpy as np, tilemul as tm
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        assert jax.device_put(tm.pack(np.ones((8, 32), np.float16), "int4")).shape == (8, 32)
        mesh = Mesh(jax.devices("cpu"), "tokens")
        x, w = np.arange(32.0).reshape(4, 8) / 32, np.arange(64.0).reshape(8, 8) % 3
        x = jax.device_put(x, NamedSharding(mesh, P("tokens")))
        ours = lambda x, w: tm.mlp(tm.linear(x, w, activation="relu"), w, w, activation=None)
        mapped = jax.shard_map(ours, mesh=mesh, in_specs=(P("tokens"), P()), out_specs=P("tokens"))
        plain = lambda x, w: jax.nn.relu(x @ w.T) @ w.T @ w.T
        for function in (plain, ours, mapped):
            print(jax.jit(jax.grad(lambda w, x: function(x, w).sum()))(w, x).tolist())
    """
    plain, *ours = run_python(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").splitlines()
    assert ours == [plain, plain]
