"""Each argument reaches the library, from every framework. The arithmetic has its own suite in C++."""

import math

import numpy as np
import pytest

import tilemul as tm
from support import integers, on

M, N, K = 24, 40, 64
A, B, BIAS, C = integers(M, K), integers(K, N), integers(N), integers(M, N)
MUTABLE = ("numpy", "torch-cpu", "torch-cuda", "cupy")


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


@on()
@pytest.mark.parametrize(
    ("dtype", "result"), [("float16", "float16"), ("bfloat16", "bfloat16"), ("int8", "int32")]
)
def test_result_is_of_the_operands_kind(xp, dtype, result):
    xp.check(tm.linear(xp.array(A, dtype), xp.array(B.T.copy(), dtype)), A @ B, result)


@on()
def test_float32(xp):
    a, b = xp.array(A, "float32"), xp.array(B.T.copy(), "float32")
    xp.check(tm.linear(a, b, tf32=xp.device == "cuda"), A @ B, "float32")


@on("numpy", "torch-cpu")
def test_float64_keeps_its_precision(xp):
    a = A + 2.0**-40
    xp.check(tm.matmul(xp.array(a, "float64"), xp.array(B, "float64")), a @ B, "float64")


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((M, K), (K, N)),
        ((K,), (K, N)),
        ((K,), (K,)),
        ((2, 1, M, K), (3, K, N)),
        ((0, K), (K, N)),
        ((M, 0), (0, N)),
    ],
)
def test_shapes_follow_numpy(xp, a_shape, b_shape):
    a, b = integers(*a_shape), integers(*b_shape, seed=1)
    xp.check(tm.matmul(xp.array(a), xp.array(b)), a @ b)


@on()
def test_linear_takes_leading_axes_and_a_positional_bias(xp):
    x = integers(2, 3, 4, K)
    xp.check(tm.linear(xp.array(x), xp.array(B.T.copy()), xp.array(BIAS)), x @ B + BIAS)


@on()
@pytest.mark.parametrize("scalars_are_arrays", [False, True])
def test_whole_epilogue(xp, scalars_are_arrays):
    alpha, out_scale = (
        (xp.array(0.5, "float32"), xp.array([4], "float32")) if scalars_are_arrays else (0.5, 4)
    )
    y = tm.matmul(
        xp.array(A),
        xp.array(B),
        bias=xp.array(BIAS),
        c=xp.array(C),
        alpha=alpha,
        beta=-3,
        activation="relu",
        out_scale=out_scale,
        out_dtype=xp.dtype("float32"),
    )
    xp.check(y, np.maximum(0.5 * A @ B - 3 * C + BIAS, 0) * 4, "float32")


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("gelu", gelu),
        ("gelu_tanh", lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
        ("silu", silu),
    ],
)
def test_activations(activation, function):
    np.testing.assert_allclose(tm.matmul(A / 8, B, activation=activation), function(A @ B / 8), atol=1e-12)


@pytest.mark.parametrize(
    ("gate_layout", "gates", "ups"),
    [("halves", slice(N // 2), slice(N // 2, N)), ("interleaved", slice(0, N, 2), slice(1, N, 2))],
)
@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("swiglu", lambda gate, up: silu(gate) * up),
        ("geglu", lambda gate, up: gelu(gate) * up),
        ("swiglu_clamped", lambda gate, up: silu(1.702 * gate.clip(max=7)) / 1.702 * (up.clip(-7, 7) + 1)),
    ],
)
def test_gated_activations_halve_n(activation, function, gate_layout, gates, ups):
    product = A @ B + BIAS
    y = tm.matmul(A, B, bias=BIAS, activation=activation, gate_layout=gate_layout)
    np.testing.assert_allclose(y, function(product[:, gates], product[:, ups]), atol=1e-11)


@on(*MUTABLE)
def test_out_is_written_in_place_and_nothing_around_it(xp):
    buffer = xp.array(np.full((M, N + 16), 7))
    out = buffer[:, 8 : 8 + N]
    assert tm.matmul(xp.array(A), xp.array(B), out=out) is out
    xp.check(buffer, np.pad(A @ B, [(0, 0), (8, 8)], constant_values=7))


@on(*MUTABLE)
def test_out_may_be_c(xp):
    c = xp.array(C)
    tm.matmul(xp.array(A), xp.array(B), c=c, out=c)
    xp.check(c, A @ B + C)


@on("numpy", "torch-cuda")
def test_c_is_not_read_when_beta_is_zero(xp):
    xp.check(tm.matmul(xp.array(A), xp.array(B), c=xp.array(C * np.nan), beta=0), A @ B)


@on("numpy", "cupy")
def test_negative_strides(xp):
    xp.check(tm.matmul(xp.array(A)[::-1, ::-2], xp.array(B)[::2]), A[::-1, ::-2] @ B[::2])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_read_only_and_broadcast_numpy_inputs(dtype):
    a = np.broadcast_to(A[0].astype(dtype), (M, K))
    assert not a.flags.writeable
    np.testing.assert_array_equal(tm.matmul(a, B.astype(dtype)), np.tile(A[0] @ B, (M, 1)).astype(dtype))


@pytest.mark.parametrize("alpha", [2, 2.0, np.float32(2), np.int64(2), np.array(2.0)])
def test_alpha_may_be_any_real_number(alpha):
    np.testing.assert_array_equal(tm.matmul(A, B, alpha=alpha), 2 * A @ B)


@pytest.mark.parametrize("out_dtype", ["float32", np.float32, np.dtype("float32")])
def test_out_dtype_is_an_object_or_a_name(out_dtype):
    assert tm.matmul(A, B, out_dtype=out_dtype).dtype == np.float32


@pytest.mark.parametrize(
    ("reduction", "mode"),
    [
        ("batch_invariant", "batch_invariant"),
        (True, "reduced_precision"),
        (False, "deterministic"),
        ((True, True), "reduced_precision"),
        ((False,), "deterministic"),
        ([False, False], "batch_invariant"),
    ],
)
def test_reduction_is_a_name_or_pytorchs_switches(reduction, mode):
    assert mode in tm.explain(A, B, reduction=reduction).problem


@on("numpy", "torch-cuda")
def test_explain_names_kernels_that_can_be_forced(xp, capfd):
    a, b = xp.array(A), xp.array(B)
    explanation = tm.explain(a, b)
    assert explanation.kernel == explanation.candidates[0].name
    assert explanation.kernel in str(explanation)
    last = explanation.candidates[-1]
    assert last.estimated_seconds > 0
    with tm.config.patch(log=True):
        xp.check(tm.matmul(a, b, kernel=last.name), A @ B)
    assert f"tilemul: {last.name} for" in capfd.readouterr().err


def test_explain_says_why_no_kernel_would_run_and_writes_nothing():
    out = np.full((M, N), 7.0)
    with tm.config.patch(deny="*"):
        explanation = tm.explain(A, B, out=out)
    assert explanation.kernel is None
    assert any("deny" in refusal.reason for refusal in explanation.refusals)
    assert (out == 7).all()


@on("jax-cpu", "jax-cuda")
def test_jax_results_share_no_memory(xp):
    vector = xp.array(A[0])
    results = [tm.matmul(vector, vector, alpha=alpha) for alpha in (1, 2)]
    assert [float(result) for result in results] == [A[0] @ A[0], 2 * A[0] @ A[0]]
    assert float(xp.module.numpy.zeros((), "float16")) == 0
