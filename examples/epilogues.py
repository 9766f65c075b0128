"""The work around a Transformer's multiplies, written as epilogue programs, and checked against float64."""

import numpy as np

import tilemul as tm
from tilemul import ops

random = np.random.default_rng(0)
tokens, width, inner, head = 37, 256, 384, 64
x, residual, dy = random.standard_normal((3, tokens, width)).astype(np.float32)
w_out, w_query = (random.standard_normal((2, width, width)) / 16).astype(np.float32)
w_gate_up = (random.standard_normal((2 * inner, width)) / 16).astype(np.float32)
w_down = (random.standard_normal((width, inner)) / 16).astype(np.float32)
gain = random.uniform(0.5, 1.5, width).astype(np.float32)


def exact_linear(x, w):
    return x.astype(np.float64) @ w.astype(np.float64).T


def check(what, found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    print(f"{what}: every element matches float64")


# A residual and RMSNorm. A row's scale commutes with the next multiply, so the first epilogue only sums the
# squares, and the second divides by their root mean.
@tm.epilogue
def residual_and_norm(acc, residual, gain):
    h = acc + residual
    return h, h * gain, ops.sum(h * h, axis=-1)


@tm.epilogue
def normalise(acc, squares, width):
    return acc * ops.rsqrt(squares / width + 1e-5)


h, u, squares = tm.linear(x, w_out, epilogue=residual_and_norm(residual, gain))
query = tm.linear(u, w_query, epilogue=normalise(squares[:, None], width))
exact_h = exact_linear(x, w_out) + residual
check("The residual", h, exact_h)
check(
    "RMSNorm", query, exact_linear(exact_h * gain / np.sqrt((exact_h**2).mean(-1)[:, None] + 1e-5), w_query)
)


# RoPE. A table has the angles of one head, and take() repeats it across the heads.
@tm.epilogue
def rope(acc, cosines, sines, positions):
    even, odd = ops.split(acc, "interleaved")
    cos, sin = ops.take(cosines, positions), ops.take(sines, positions)
    return ops.join(even * cos - odd * sin, even * sin + odd * cos, "interleaved")


angles = np.arange(100)[:, None] * 10000.0 ** (-np.arange(0, head, 2) / head)
positions = random.integers(0, 100, tokens)
tables = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
turned = exact_linear(x, w_query).view(np.complex128) * np.tile(np.exp(1j * angles[positions]), width // head)
check("RoPE", tm.linear(x, w_query, epilogue=rope(*tables, positions)), turned.view(np.float64))


# SwiGLU that keeps its input, and its backward pass as the epilogue of dy @ w_down. The column sums of that
# gradient are the gradient of a bias.
@tm.epilogue
def swiglu(acc):
    gate, up = ops.split(acc, "halves")
    return ops.silu(gate) * up, acc


@tm.epilogue
def swiglu_backward(acc, kept):
    gate, up = ops.split(kept, "halves")
    s = ops.sigmoid(gate)
    gradient = ops.join(acc * up * s * (1 + gate * (1 - s)), acc * gate * s, "halves")
    return gradient, ops.sum(gradient, axis=-2)


def exact_swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


activation, kept = tm.linear(x, w_gate_up, epilogue=swiglu())
gate, up = np.split(exact_linear(x, w_gate_up), 2, axis=-1)
check("SwiGLU", activation, exact_swiglu(gate, up))

gradient, bias_gradient = tm.matmul(dy, w_down, epilogue=swiglu_backward(kept))
step = 1e-6
by_gate = (exact_swiglu(gate + step, up) - exact_swiglu(gate - step, up)) / (2 * step)
exact_gradient = np.tile(exact_linear(dy, w_down.T), 2) * np.hstack([by_gate, exact_swiglu(gate, 1)])
check("SwiGLU's backward pass", gradient, exact_gradient)
check("The bias's gradient", bias_gradient, exact_gradient.sum(0))


# Logits under a soft cap, with the normaliser of their softmax.
@tm.epilogue
def soft_cap(acc, cap):
    logits = cap * ops.tanh(acc / cap)
    return logits, ops.logsumexp(logits, axis=-1)


logits, normaliser = tm.linear(x, w_out, epilogue=soft_cap(2.0))
exact_logits = 2 * np.tanh(exact_linear(x, w_out) / 2)
check("The soft cap", logits, exact_logits)
check("Its normaliser", normaliser, np.log(np.exp(exact_logits).sum(-1)))


# SwiGLU straight to FP8 with block scales, which the next multiply takes as it is.
@tm.epilogue
def swiglu_to_fp8(acc):
    gate, up = ops.split(acc, "halves")
    return ops.quantize(ops.silu(gate) * up, "float8_e4m3fn", (1, 128))


rounded = tm.linear(x, w_gate_up, epilogue=swiglu_to_fp8())
check("SwiGLU in FP8", rounded.to_dense("float32"), exact_swiglu(gate, up), tolerance=2**-4)
down = tm.quantize(w_down, "float8_e4m3fn", (128, 128))
y = tm.linear(rounded, down, out_dtype="float32")
check("The multiply after it", y, exact_linear(rounded.to_dense("float32"), down.to_dense("float32")))
