"""@tm.epilogue and tilemul.ops: tracing, arguments, results and errors."""

import math
import re

import numpy as np
import pytest

import tilemul as tm
from support import KINDS, integers, on, run_python
from tilemul import ops


@tm.epilogue
def residual_and_norm(acc, residual, gain=2.0):
    h = acc + residual
    return h, h * gain, ops.sum(h * h, axis=-1)


X, W, RESIDUAL, GAIN = integers(5, 16), integers(8, 16), integers(5, 8), integers(8)
H = X @ W.T + RESIDUAL


def check_residual_and_norm(xp, results, h=H, gain=GAIN, dtype="float16"):
    assert type(results) is tuple
    for result, expected, own in zip(
        results, (h, h * gain, (h * h).sum(-1)), (dtype, dtype, "float32"), strict=True
    ):
        xp.check(result, expected, own)


@on()
def test_every_verb_takes_a_program(xp):
    x, w, residual, gain = map(xp.array, (X, W, RESIDUAL, GAIN))
    call, ends = residual_and_norm(residual, gain), xp.array([5], "int32")
    for results in (
        tm.linear(x, w, epilogue=call),
        tm.matmul(x, w.T, epilogue=call),
        tm.grouped_linear(x, w[None], ends, epilogue=call),
        tm.grouped_matmul(x, w.T[None], ends, epilogue=call),
        tm.matmul_many([(x, w.T)], epilogue=call)[0],
        tm.matmul_many([(x, w.T), (x, w.T, {"epilogue": call})])[1],
    ):
        check_residual_and_norm(xp, results)
    explanation = tm.explain(x, w.T, epilogue=call)
    assert "add(acc, residual)" in str(explanation)
    assert tm._native.prepare(x, w.T, epilogue=call) == explanation.kernel
    with tm.prepare():
        check_residual_and_norm(xp, tm.linear(x, w, epilogue=call, out_dtype="float32"), dtype="float32")


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("kind", KINDS)
def test_compact_weights(xp, kind):
    (w, values), x = xp.weight(kind, 8, 64), integers(5, 64, limit=1)
    results = tm.linear(xp.array(x), w, epilogue=residual_and_norm(1, -1), out_dtype="float32")
    check_residual_and_norm(xp, results, x @ values.T + 1, -1, "float32")


@on("numpy", "torch-cpu", "torch-cuda")
def test_groups_have_their_own_arguments_and_reductions(xp):
    program = tm.epilogue(lambda acc, bias: (acc + bias, ops.sum(acc, -2), ops.max(acc, -1)))
    experts, bias = integers(3, 8, 16), integers(3, 1, 8)
    parts = [X[:2] @ experts[0].T, X[2:4] @ experts[2].T]
    y, sums, largest = tm.grouped_linear(
        xp.array(X), xp.array(experts), xp.array([2, 2, 4], "int32"), epilogue=program(xp.array(bias))
    )
    xp.check(y, [*(parts[0] + bias[0]), *(parts[1] + bias[2]), [0] * 8])
    xp.check(sums, [parts[0].sum(0), [0] * 8, parts[1].sum(0)], "float32")
    xp.check(largest, [*np.concatenate(parts).max(1), 0], "float32")


@on()
@pytest.mark.parametrize(
    ("block", "scale_dtype"), [((1, 32), "float32"), ((32, 32), "bfloat16"), ((1, -1), "float32")]
)
def test_a_quantised_result_is_what_quantize_gives(xp, block, scale_dtype):
    program = tm.epilogue(
        lambda acc: (
            ops.quantize(acc * 0.3, "int8", block, scale_dtype=scale_dtype),
            ops.cast(acc * 0.3, "float32"),
        )
    )
    scaled, values = tm.linear(xp.array(integers(2, 37, 16)), xp.array(integers(70, 16)), epilogue=program)
    expected = tm.quantize(values, "int8", block, scale_dtype=scale_dtype)
    assert (type(scaled), scaled.block) == (tm.Scaled, block)
    xp.check(scaled.data, xp.values(expected.data), "int8")
    xp.check(scaled.scale, xp.values(expected.scale), scale_dtype)
    if xp.name == "torch":
        assert scaled.scale.stride() == expected.scale.stride()


@on("numpy", "torch-cpu", "torch-cuda")
def test_out_may_hold_an_argument(xp):
    x, w, residual, gain = map(xp.array, (X, W, RESIDUAL, GAIN))
    out = residual, xp.array(0 * H), xp.array([0] * 5, "float32")
    assert tm.linear(x, w, epilogue=residual_and_norm(residual, gain), out=out) is out
    check_residual_and_norm(xp, out)
    scaled = tm.quantize(xp.array(H), "int8", (1, -1))
    assert (
        tm.linear(x, w, epilogue=tm.epilogue(lambda acc: ops.quantize(acc, "int8", (1, -1))), out=scaled)
        is scaled
    )
    xp.check(scaled.data, xp.values(tm.quantize(xp.array(X @ W.T), "int8", (1, -1)).data), "int8")


def test_what_is_returned_decides_the_results():
    assert type(tm.linear(X, W, epilogue=tm.epilogue(lambda acc: acc))) is np.ndarray
    (sums,) = tm.linear(X, W, epilogue=tm.epilogue(lambda acc: (ops.sum(acc, -2),)))
    assert (sums.dtype, sums.shape) == (np.float64, (8,))
    halved = tm.linear(X.astype("int8"), W.astype("int8"), epilogue=tm.epilogue(lambda acc: acc / 2))
    np.testing.assert_array_equal(halved, (X @ W.T / 2).astype("float32"), strict=True)


def test_arguments_bind_as_pythons_do():
    calls = []

    @tm.epilogue
    def affine(acc, slope, shift=1, *, sign=-1):
        calls.append(None)
        return (acc * slope + shift) * sign

    for call, (slope, shift, sign) in [
        (affine(2), (2, 1, -1)),
        (affine(shift=GAIN, slope=np.float32(3)), (3, GAIN, -1)),
        (affine(np.array(2.0), 0, sign=True), (2, 0, 1)),
    ]:
        np.testing.assert_array_equal(tm.linear(X, W, epilogue=call), (X @ W.T * slope + shift) * sign)
    assert len(calls) == 1
    assert repr(affine).startswith("epilogue affine(slope, shift, sign):\n  t0 = multiply(acc, slope)")
    for arguments, keywords, message in [
        ((), {}, "lacks its argument slope"),
        ((1, 2, 3), {}, "3 positional arguments, but takes 2"),
        ((1,), {"slope": 2}, "got slope twice"),
        ((1,), {"acc": 2}, "no argument acc"),
    ]:
        with pytest.raises(TypeError, match=message):
            affine(*arguments, **keywords)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 - x + (3 / (x * x + 1) - x / 4) + np.float32(2) * -x + +x,
        lambda x: abs(x) + x**0 + x**1 + x**2 + x**7 + (x * x + 1) ** -3,
        lambda x: (x * x + 1) ** 0.5 + (x * x + 1) ** -0.5,
        lambda x: 1.0 * (x < 1) + 2 * (x <= 1) + 4 * (x > 1) + 8 * (x >= 1) + 16 * (x == 1) + 32 * (x != 1),
        lambda x: 1.0 * ((x > 0) & (x < 3)) + 2 * ((x < -2) | (x > 4)) + 4 * ~(x > 1) + 8 * (True & (x > 2)),
    ],
)
def test_operators_mean_what_numpys_do(function):
    np.testing.assert_allclose(tm.linear(X, W, epilogue=tm.epilogue(function)), function(X @ W.T), rtol=1e-13)


def test_functions_mean_what_their_names_say():
    x, erf = abs(X @ W.T) / 4 + 0.5, np.vectorize(math.erf)
    rows, columns = np.indices(x.shape)
    for function, expected in [
        (ops.exp, np.exp(x)),
        (ops.log, np.log(x)),
        (ops.tanh, np.tanh(x)),
        (ops.erf, erf(x)),
        (ops.sigmoid, 1 / (1 + np.exp(-x))),
        (ops.sqrt, np.sqrt(x)),
        (ops.rsqrt, 1 / np.sqrt(x)),
        (ops.gelu, x * (1 + erf(x / 2**0.5)) / 2),
        (ops.gelu_tanh, x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
        (lambda v: ops.silu(v, 2), x / (1 + np.exp(-2 * x))),
        (
            lambda v: ops.relu(v - 1) + ops.minimum(v, 2) * ops.maximum(3, v),
            (x - 1).clip(0) + x.clip(max=2) * x.clip(3),
        ),
        (
            lambda v: ops.where(v > 1, ops.row(), ops.fma(v, 2, ops.column())),
            np.where(x > 1, rows, 2 * x + columns),
        ),
        (lambda v: ops.join(*ops.split(v, "halves")[::-1], "interleaved"), x[:, [4, 0, 5, 1, 6, 2, 7, 3]]),
        (lambda v: ops.logsumexp(v, -1), np.log(np.exp(x).sum(-1))),
    ]:
        program = tm.epilogue(lambda acc: function(ops.abs(acc) / 4 + 0.5))  # noqa: B023  It is traced at once.
        np.testing.assert_allclose(tm.linear(X, W, epilogue=program), expected, rtol=1e-12)
    taken = tm.epilogue(lambda acc, table, index: acc + ops.take(table, index))
    table, index = integers(3, 4), np.array([2, 0, 0, 1, 2])
    np.testing.assert_array_equal(
        tm.linear(X, W, epilogue=taken(table, index)), X @ W.T + np.tile(table[index], 2)
    )


def branches(acc):
    if acc > 0:
        return acc
    return -acc


def too_deep(acc):
    for step in range(300):
        acc = acc + step
    return acc


def too_long(acc):
    for step in range(100):
        acc = acc + ops.exp(step)
    return acc


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (branches, TypeError, r"`if acc > 0:`: a traced value has no truth"),
        (lambda acc: max(acc, 0), TypeError, r"max\(acc, 0\).*ops.maximum"),
        (lambda acc: math.exp(acc), TypeError, r"math.exp\(acc\).*no number"),
        (lambda acc: acc.tanh(), AttributeError, r"no \.tanh; use ops\.tanh\(\)"),
        (lambda acc: acc.clamp(0, 1), AttributeError, r"no \.clamp; tilemul\.ops has .*maximum, minimum"),
        (lambda acc: np.tanh(acc), TypeError, r"the functions of tilemul\.ops"),
        (lambda acc: np.where(acc > 0, acc, 0), TypeError, r"use ops\.where"),
        (lambda acc: acc % 2, TypeError, r"the functions of tilemul\.ops"),
        (lambda acc: ops.quantize(acc, "mxfp4", (1, 32)), ValueError, r"for 4 bits.*tilemul\.quantize"),
        (lambda acc: acc[0], TypeError, "cannot be indexed"),
        (lambda acc: acc - ops.max(acc, -1), TypeError, r"acc - ops.max.*can only be returned"),
        (lambda acc: ops.sum(acc, -1) * 2, TypeError, "can only be returned"),
        (lambda acc: ops.exp(ops.cast(acc, "float16")), TypeError, "can only be returned"),
        (lambda acc: GAIN * acc, TypeError, r"GAIN \* acc.*pass it as an argument"),
        (lambda acc: acc**2.5, ValueError, "whole number"),
        (lambda acc: ops.sum(acc, 0), ValueError, "axis is 0"),
        (lambda acc: ops.split(acc, "thirds"), ValueError, "thirds"),
        (lambda acc: ops.split(acc, "halves")[0] + acc, ValueError, "twice the columns"),
        (lambda acc: ops.quantize(acc, "float16", (1, 32)), TypeError, "float16"),
        (lambda acc: None, TypeError, "returns nothing"),
        (lambda acc: (acc,) * 9, ValueError, "9 results"),
        (lambda acc, unused: acc, ValueError, "depends on unused"),
        (lambda acc, *others: acc, TypeError, "a name of its own"),
        (too_deep, ValueError, r"`acc = acc \+ step`: .*more than 256 operations"),
        (too_long, ValueError, "more than 256 operations"),
    ],
)
def test_a_mistake_in_the_function_names_its_line(function, error, message):
    with pytest.raises(error, match=rf"^{re.escape(__file__)}, line \d+.*{message}"):
        tm.epilogue(function)


def test_pytorchs_functions_are_refused_with_the_remedy(torch):
    with pytest.raises(TypeError, match=r"the functions of tilemul\.ops"):
        tm.epilogue(lambda acc: torch.nn.functional.gelu(acc))
    with pytest.raises(ValueError, match="for 4 bits"):
        tm.epilogue(lambda acc: ops.quantize(acc, torch.float4_e2m1fn_x2, (1, 32)))
    x = torch.ones(8, 8, requires_grad=True)
    with pytest.raises(TypeError, match="gain has type ndarray; pass a tensor"):
        tm.linear(x, x, epilogue=tm.epilogue(lambda acc, gain: acc * gain)(np.ones(8)))


def test_a_tensor_or_another_programs_value_is_not_captured(torch):
    gain, leaked = torch.ones(8), []
    with pytest.raises(TypeError, match="pass it as an argument"):
        tm.epilogue(lambda acc: gain * acc)
    tm.epilogue(lambda acc, x: leaked.append(x) or acc + x)
    with pytest.raises(ValueError, match="another epilogue"):
        tm.epilogue(lambda acc, y: acc * y + leaked[0])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"epilogue": residual_and_norm(RESIDUAL, np.ones(5))}, ValueError, r"gain has shape \(5,\)"),
        ({"epilogue": residual_and_norm("1")}, TypeError, "residual has type str"),
        ({"epilogue": residual_and_norm}, TypeError, "lacks its argument residual"),
        ({"epilogue": branches}, TypeError, "decorate a function"),
        ({"bias": GAIN}, ValueError, "both epilogue and bias"),
        ({"out": H}, TypeError, "a tuple of 3"),
        ({"out": (H.copy(), H.copy(), np.ones(8))}, ValueError, r"has shape \(8,\)"),
        ({"out": (H.copy(), H.copy(), np.ones(5)), "out_dtype": "float32"}, TypeError, "make them agree"),
        (
            {"epilogue": tm.epilogue(lambda acc: ops.quantize(acc, "int8", (1, 4))), "out": H},
            TypeError,
            "a Scaled",
        ),
    ],
)
def test_a_mistake_in_the_call_names_its_argument(keywords, error, message):
    with pytest.raises(error, match=message):
        tm.linear(X, W, **{"epilogue": residual_and_norm(1)} | keywords)


def test_a_programs_code_is_read_back_or_refused():
    programs = tm._native.programs

    @tm.epilogue
    def everything(acc, table, index, secret):
        gate, up = ops.split(acc * secret, "interleaved")
        value = ops.silu(gate, 1.5) * ops.take(table, index) - up * -0.0
        return (
            ops.quantize(value, "int8", (1, -1), power_of_two=True),
            ops.max(acc, -2),
            ops.cast(up, "float16"),
        )

    program = everything._program
    code = programs.serialize(program.handle)
    assert "secret" not in program.key
    assert programs.fields(programs.deserialize(code, program.names)) == programs.fields(program.handle)
    numbers, refused = code.split("."), 0
    for place in range(len(numbers)):
        for other in ([], ["0"], ["1"], ["2"], ["9"], ["255"], ["-1"]):
            try:
                programs.text(
                    programs.deserialize(".".join(numbers[:place] + other + numbers[place + 1 :]), [])
                )
            except (TypeError, ValueError):
                refused += 1
    assert refused > 3 * len(numbers)


def test_tracing_imports_no_array_library():
    code = """
        import sys, tilemul as tm
        program = tm.epilogue(lambda acc: tm.ops.cast(acc, "float16"))
        print({"numpy", "torch"} & set(sys.modules))
    """
    assert run_python(code) == "set()"
