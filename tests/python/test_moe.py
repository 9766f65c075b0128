"""route() and moe() in every framework, against plain NumPy. The conformance suite covers the kernels."""

import numpy as np
import pytest

import tilemul as tm
from support import KINDS, on, rounded

TOKENS, COLUMNS, WIDTH, EXPERTS, TOP_K = 21, 128, 64, 6, 2


def normal(*shape, seed=0):
    """Values that float16 and bfloat16 both hold."""
    return rounded(np.random.default_rng([seed, *shape]).normal(size=shape), "bfloat16")


def choices(tokens=TOKENS):
    random = np.random.default_rng(tokens)
    return random.integers(0, EXPERTS, (tokens, TOP_K)), random.integers(1, 9, (tokens, TOP_K)) / 8


def dense_experts():
    return normal(EXPERTS, 2 * WIDTH, COLUMNS) / 8, normal(EXPERTS, COLUMNS, WIDTH) / 8


def swiglu(z):
    gate, up = np.split(z, 2, axis=-1)
    return gate / (1 + np.exp(-gate)) * up


def plain_moe(x, gate_up, down, ids, weights, activation=swiglu, biases=None):
    out = np.zeros_like(x)
    for (token, j), expert in np.ndenumerate(ids):
        if expert >= 0:
            first, second = (each[expert] for each in biases) if biases else (0, 0)
            out[token] += weights[token, j] * (
                down[expert] @ activation(gate_up[expert] @ x[token] + first) + second
            )
    return out


def check(xp, found, expected, error=2**-9, dtype="float16"):
    model = xp.array([0], dtype)
    assert (type(found), found.device, found.dtype) == (type(model), model.device, model.dtype)
    np.testing.assert_allclose(xp.values(found), expected, rtol=0, atol=error * abs(expected).max(initial=0))


def run(xp, x, gate_up, down, ids, weights, **keywords):
    gate_up, down = (xp.array(each) if isinstance(each, np.ndarray) else each for each in (gate_up, down))
    return tm.moe(
        xp.array(x), gate_up, down, xp.array(ids, "int32"), xp.array(weights, "float32"), **keywords
    )


@on()
def test_a_layer_from_its_logits(xp):
    x, logits = normal(TOKENS, COLUMNS), np.random.default_rng(0).normal(size=(TOKENS, EXPERTS))
    ids, weights = tm.route(xp.array(logits, "float32"), TOP_K)
    best = np.argsort(-logits)[:, :TOP_K]
    shares = np.exp(np.take_along_axis(logits, best, 1))
    shares /= shares.sum(1, keepdims=True)
    xp.check(ids, best, "int32")
    check(xp, weights, shares, 1e-6, "float32")
    out = tm.moe(xp.array(x), *map(xp.array, dense_experts()), ids, weights)
    check(xp, out, plain_moe(x, *dense_experts(), best, shares))


@on("numpy", "torch-cuda")
def test_ties_go_to_the_lower_index(xp):
    ids, _ = tm.route(xp.array([[1, 3, 3, 0, 3, np.nan]], "float32"), 5, scoring="sigmoid")
    xp.check(ids, [[1, 2, 4, 0, 3]], "int32")


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_weights(xp, kind):
    (gate_up, first), (down, second) = (xp.weight(kind, *each.shape) for each in dense_experts())
    x = normal(TOKENS, COLUMNS) / 128
    check(xp, run(xp, x, gate_up, down, *choices()), plain_moe(x, first, second, *choices()))


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("format", ["int8", "float8_e4m3fn", "mxfp4", "nvfp4"])
def test_each_other_packed_format(xp, format):
    packed = [tm.pack(xp.array(each), format) for each in dense_experts()]
    x, values = normal(TOKENS, COLUMNS), [xp.values(each.to_dense()) for each in packed]
    check(xp, run(xp, x, *packed, *choices()), plain_moe(x, *values, *choices()), 2**-8)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize(("dtype", "error"), [("float8_e4m3fn", 2**-3), ("int8", 2**-5)])
def test_quantize_input_rounds_the_activations(xp, dtype, error):
    stored = [tm.quantize(xp.array(each), dtype, (128, 128)) for each in dense_experts()]
    x, values = normal(TOKENS, COLUMNS), [xp.values(each.to_dense()) for each in stored]
    out, expected = run(xp, x, *stored, *choices(), quantize_input=True), plain_moe(x, *values, *choices())
    check(xp, out, expected, error)
    with pytest.raises(AssertionError):
        check(xp, out, expected)


@on("numpy", "jax-cpu", "torch-cuda")
def test_fp8_training_reads_the_rounded_weights_where_it_has_them(xp):
    x, (gate_up, down) = normal(TOKENS, COLUMNS), dense_experts()
    rounded_down = data, transposed, scale = tm.round_weights(xp.array(down))
    stored = tm.quantize(xp.array(down), "float8_e4m3fn", (128, 128))
    for found, expected in (
        (data, stored.data),
        (transposed.swapaxes(1, 2), stored.data),
        (scale, stored.scale),
    ):
        np.testing.assert_array_equal(xp.values(found), xp.values(expected))
    out = run(xp, x, gate_up, 0 * down, *choices(), fp8_training=True, rounded_down=rounded_down)
    check(xp, out, plain_moe(x, gate_up, down, *choices()), 2**-3)


@on("numpy", "torch-cuda")
def test_gpt_oss_has_biases_and_transposed_interleaved_weights(xp):
    def clamped(z):
        gate, up = np.minimum(z[::2], 7), np.clip(z[1::2], -7, 7)
        return gate / (1 + np.exp(-1.702 * gate)) * (up + 1)

    x, biases = (
        4 * normal(TOKENS, COLUMNS),
        (normal(EXPERTS, 2 * WIDTH), 8 * normal(EXPERTS, COLUMNS, seed=1)),
    )
    stored = [xp.array(each.swapaxes(1, 2).copy()).swapaxes(1, 2) for each in dense_experts()]
    keywords = {"gate_up_bias": xp.array(biases[0]), "down_bias": xp.array(biases[1], "float32")}
    out = tm.moe(
        xp.array(x),
        *stored,
        xp.array(choices()[0], "int64"),
        xp.array(choices()[1]),
        activation="swiglu_clamped",
        gate_layout="interleaved",
        **keywords,
    )
    check(xp, out, plain_moe(x, *dense_experts(), *choices(), clamped, biases))


@on("numpy")
@pytest.mark.parametrize(("name", "function"), [("relu", lambda z: np.maximum(z, 0)), (None, lambda z: z)])
def test_an_activation_without_a_gate(xp, name, function):
    x, (gate_up, down) = normal(TOKENS, COLUMNS), dense_experts()
    arguments = x, gate_up[:, :WIDTH], down, *choices()
    check(xp, run(xp, *arguments, activation=name), plain_moe(*arguments, function))


@on("numpy", "torch-cuda")
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda ids: np.where(ids % 2, ids, -1), id="some skipped"),
        pytest.param(lambda ids: np.full_like(ids, -1), id="all skipped"),
        pytest.param(lambda ids: ids[:, [0, 0]], id="repeated"),
        pytest.param(lambda ids: np.full_like(ids, 3), id="one expert"),
    ],
)
def test_uneven_routing(xp, change):
    x, (ids, weights) = normal(TOKENS, COLUMNS), choices()
    ids = change(ids)
    gate_up, down = dense_experts()
    gate_up[np.setdiff1d(range(EXPERTS), ids)] = np.nan  # An expert without tokens leaves no trace,
    arguments = x, gate_up, down, ids, np.where(ids < 0, np.nan, weights)  # nor does a skipped weight.
    check(xp, run(xp, *arguments), plain_moe(*arguments))


@on("numpy")
def test_prepare_leaves_a_layers_result_alone(xp):
    arguments = normal(TOKENS, COLUMNS), *dense_experts(), *choices()
    with tm.prepare():
        out = run(xp, *arguments)
        check(xp, out, plain_moe(*arguments))
        out[:] = 0
    assert not out.any()


@on()
def test_no_tokens(xp):
    ids, weights = tm.route(xp.array(np.zeros((0, EXPERTS))), TOP_K)
    out = tm.moe(xp.array(np.zeros((0, COLUMNS))), *map(xp.array, dense_experts()), ids, weights)
    assert (tuple(ids.shape), tuple(out.shape)) == ((0, TOP_K), (0, COLUMNS))


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("quantize_input", [False, True])
def test_batch_invariance(xp, quantize_input):
    arrays = normal(300, COLUMNS), *choices(300)
    stored = [xp.array(each) for each in dense_experts()]
    if quantize_input:
        stored = [tm.quantize(each, "float8_e4m3fn", (128, 128)) for each in stored]

    def of(tokens):
        x, ids, weights = (each[tokens] for each in arrays)
        keywords = {"reduction": "batch_invariant", "quantize_input": quantize_input}
        return xp.values(run(xp, x, *stored, ids, weights, **keywords))

    for tokens in (slice(7, 8), slice(None, None, -15)):
        np.testing.assert_array_equal(of(tokens), of(slice(None))[tokens])


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("bad", [-2, EXPERTS])
def test_an_id_outside_the_experts_is_an_error(xp, bad):
    ids, weights = choices()
    ids[5, 1] = bad
    with tm.config.patch(check_indices=True), pytest.raises(ValueError, match=rf"ids\[5, 1\] is {bad}"):
        run(xp, normal(TOKENS, COLUMNS), *dense_experts(), ids, weights)


@on("numpy")
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": normal(1, TOKENS, COLUMNS)}, ValueError, "x has shape .* must have 2 axes"),
        ({"x": None}, TypeError, "x has type NoneType"),
        ({"down": normal(EXPERTS, WIDTH, COLUMNS).astype("float16")}, ValueError, "down has shape"),
        ({"ids": np.zeros((TOKENS, TOP_K), "float32")}, TypeError, "ids has dtype float32"),
        ({"weights": [0.5]}, TypeError, "weights has type list"),
        ({"activation": "swish"}, ValueError, "swish"),
        ({"quantize_input": 1}, TypeError, "quantize_input has type int"),
        ({"quantize_input": True}, TypeError, "quantize_input is set, but gate_up has dtype float16"),
        ({"fp8_training": True, "rounded_down": (1, 2)}, TypeError, "rounded_down has type tuple"),
        ({"down_bias": np.zeros(COLUMNS, "float16")}, ValueError, "down_bias has shape"),
    ],
)
def test_bad_arguments_of_moe(xp, changes, error, message):
    gate_up, down = map(xp.array, dense_experts())
    given = {"x": normal(TOKENS, COLUMNS), "gate_up": gate_up, "down": down, "ids": choices()[0]}
    given |= {"weights": xp.array(choices()[1])} | changes
    given["x"] = given["x"] if given["x"] is None else xp.array(given["x"])
    with pytest.raises(error, match=message):
        tm.moe(**given)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"logits": np.zeros((), "float32")}, ValueError, "logits has shape .* must have 2 axes"),
        ({"top_k": 9}, ValueError, "top_k is 9"),
        ({"top_k": -1}, ValueError, "top_k is -1"),
        ({"top_k": 2.0}, TypeError, "top_k has type float"),
        ({"scoring": "tanh"}, ValueError, "scoring"),
        ({"groups": 3}, ValueError, "groups is 3"),
    ],
)
def test_bad_arguments_of_route(changes, error, message):
    with pytest.raises(error, match=message):
        tm.route(**{"logits": np.zeros((3, 8), "float32"), "top_k": 2} | changes)
