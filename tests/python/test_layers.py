"""mlp(), linear_cross_entropy() and linear_logprobs() in every framework, against plain NumPy.

The conformance suite covers the kernels.
"""

import numpy as np
import pytest

import tilemul as tm
from support import KINDS, on
from test_moe import check, normal, swiglu

COLUMNS, WIDTH, CLASSES = 128, 64, 203


def dense_weights():
    return normal(2 * WIDTH, COLUMNS) / 8, normal(COLUMNS, WIDTH) / 8


def some_labels(*shape):
    labels = np.random.default_rng(0).integers(-CLASSES // 4, CLASSES, shape)
    return np.where(labels < 0, -100, labels)


def plain_logprobs(logits, labels):
    logprobs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    return np.where(labels < 0, 0, np.take_along_axis(logprobs, labels.clip(0)[..., None], -1)[..., 0])


@on()
@pytest.mark.parametrize("tokens", [(21,), (3, 7), (), (2, 0)])
def test_an_mlp_takes_any_leading_axes(xp, tokens):
    x, (gate_up, down) = normal(*tokens, COLUMNS), dense_weights()
    check(xp, tm.mlp(xp.array(x), xp.array(gate_up), xp.array(down)), swiglu(x @ gate_up.T) @ down.T)


@on("numpy", "torch-cuda")
def test_the_keywords_of_an_mlp(xp):
    x, (gate_up, down), first, second = normal(21, COLUMNS), dense_weights(), normal(128), normal(128, seed=1)
    biases = {"gate_up_bias": xp.array(first), "down_bias": xp.array(second)}
    z = x @ gate_up.T + first
    out = tm.mlp(xp.array(x), xp.array(gate_up), xp.array(down), gate_layout="interleaved", **biases)
    check(xp, out, swiglu(np.hstack([z[:, ::2], z[:, 1::2]])) @ down.T + second)
    out = tm.mlp(xp.array(x), xp.array(gate_up[:WIDTH]), xp.array(down), activation="relu")
    check(xp, out, (x @ gate_up[:WIDTH].T).clip(0) @ down.T)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("kind", KINDS)
def test_stored_weights(xp, kind):
    x, labels = normal(21, COLUMNS) / 128, some_labels(21).clip(max=2 * WIDTH - 1)
    (gate_up, first), (down, second) = xp.weight(kind, 2 * WIDTH, COLUMNS), xp.weight(kind, COLUMNS, WIDTH)
    check(xp, tm.mlp(xp.array(x), gate_up, down), swiglu(x @ first.T) @ second.T)
    found = tm.linear_logprobs(xp.array(x), gate_up, xp.array(labels, "int32"))
    check(xp, found, plain_logprobs(x @ first.T, labels), 1e-5, "float32")


@on("numpy", "torch-cuda")
def test_quantize_input_is_two_multiplies_in_fp8(xp):
    x = xp.array(normal(300, COLUMNS))
    gate_up, down = (
        tm.quantize(xp.array(normal(*shape) / 8), "float8_e4m3fn", (128, 128))
        for shape in [(512, COLUMNS), (COLUMNS, 256)]
    )
    found = tm.mlp(x, gate_up, down, quantize_input=True, reduction="batch_invariant")
    expected = x
    for w, activation in ((gate_up, "swiglu"), (down, None)):
        rounded = tm.quantize(expected, "float8_e4m3fn", (1, 128))
        expected = tm.linear(
            rounded, w, activation=activation, out_dtype="float16", reduction="batch_invariant"
        )
    xp.check(found, xp.values(expected))
    check(xp, tm.mlp(x, gate_up, down, quantize_input=True), xp.values(expected), 2**-5)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("format", ["int4", "mxfp4", "nvfp4"])
def test_quantize_input_with_four_bits_is_int8_on_the_cpu(xp, format):
    x = xp.array(normal(40, COLUMNS), "float32")
    gate_up, down = (tm.pack(xp.array(each), format) for each in dense_weights())
    if xp.device != "cpu":  # So few rows are left as they are.
        assert np.array_equal(
            *(xp.values(tm.mlp(x, gate_up, down, quantize_input=flag)) for flag in (True, False))
        )
        return
    if format == "nvfp4":
        with pytest.raises(TypeError, match="quantize_input is set, but gate_up is Packed"):
            tm.mlp(x, gate_up, down, quantize_input=True)
        return
    expected = x
    for w, activation in ((gate_up, "swiglu"), (down, None)):
        rounded = tm.quantize(expected, "int8", (1, 128))
        expected = tm.linear(
            rounded, w, activation=activation, out_dtype="float32", reduction="batch_invariant"
        )
    for rows in (1, 3, 40):
        found = tm.mlp(x[:rows], gate_up, down, quantize_input=True, reduction="batch_invariant")
        assert np.array_equal(found, expected[:rows])


@on()
def test_the_loss_and_the_log_probabilities(xp):
    x, w, labels = normal(3, 7, COLUMNS), normal(CLASSES, COLUMNS) / 4, some_labels(3, 7)
    arguments = xp.array(x), xp.array(w), xp.array(labels, "int32")
    expected = plain_logprobs(x @ w.T, labels)
    check(xp, tm.linear_logprobs(*arguments), expected, 1e-5, "float32")
    loss = tm.linear_cross_entropy(*arguments)
    assert loss.shape == ()
    check(xp, loss, -expected[labels >= 0].mean(), 1e-5, "float32")


@on("numpy", "torch-cuda")
def test_the_keywords_of_the_loss(xp):
    x, w, bias = normal(21, COLUMNS), normal(CLASSES, COLUMNS) / 4, normal(CLASSES)
    labels = some_labels(21)
    arguments = xp.array(x), xp.array(w), xp.array(np.where(labels < 0, -7, labels), "int64")
    keywords = {"bias": xp.array(bias), "ignore_index": -7, "soft_cap": 3, "max_scratch_bytes": 500}
    expected = plain_logprobs(3 * np.tanh((x @ w.T + bias) / 3), labels)
    check(xp, tm.linear_logprobs(*arguments, **keywords), expected, 1e-5, "float32")
    check(xp, tm.linear_cross_entropy(*arguments, **keywords), -expected[labels >= 0].mean(), 1e-5, "float32")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": [1.0]}, TypeError, "x "),
        ({"x": np.ones((), np.float16)}, ValueError, "x has shape"),
        ({"gate_up": np.ones((2, 8, 4), np.float16)}, ValueError, "gate_up has shape"),
        ({"down": np.ones((4, 8), np.float16)}, ValueError, r"down has shape \(4, 8\), but must be \(4, 4\)"),
        ({"down_bias": np.ones(3, np.float16)}, ValueError, "down_bias has shape"),
        ({"quantize_input": True}, TypeError, "quantize_input is set, but gate_up has dtype float16"),
        ({"activation": "relu", "gate_layout": "interleaved"}, ValueError, "is not gated"),
    ],
)
def test_an_mlp_refuses(changes, error, message):
    shapes = {"x": (3, 4), "gate_up": (8, 4), "down": (4, 4)}
    with pytest.raises(error, match=message):
        tm.mlp(**{name: np.ones(shape, np.float16) for name, shape in shapes.items()} | changes)


@pytest.mark.parametrize("function", [tm.linear_cross_entropy, tm.linear_logprobs])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"labels": np.array([0, 5, 0])}, ValueError, r"labels\[1\] is 5, but must be from 0 to 4"),
        ({"labels": np.array([0, 1, -100]), "ignore_index": 0}, ValueError, r"labels\[2\] is -100"),
        ({"labels": np.zeros(3, np.float32)}, TypeError, "labels has dtype float32"),
        ({"labels": np.zeros(4, int)}, ValueError, "labels has shape"),
        (
            {"x": np.ones((3, 2, 4), np.float16), "labels": np.zeros((2, 3), int)},
            ValueError,
            "labels has shape",
        ),
        ({"w": np.ones((4, 5), np.float16)}, ValueError, "w has shape"),
        ({"w": np.ones((0, 4), np.float16)}, ValueError, "w has shape"),
        ({"bias": np.ones(4, np.float16)}, ValueError, "bias has shape"),
        ({"soft_cap": 0}, ValueError, "soft_cap is 0"),
        ({"max_scratch_bytes": 0}, ValueError, "max_scratch_bytes is 0"),
        ({"reduction": "sum"}, ValueError, "sum"),
    ],
)
def test_the_loss_refuses(function, changes, error, message):
    arguments = {"x": np.ones((3, 4), np.float16), "w": np.ones((5, 4), np.float16), "labels": np.arange(3)}
    with pytest.raises(error, match=message):
        function(**arguments | changes)
