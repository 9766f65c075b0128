"""What a function that has the decorator tilemul.epilogue may call, besides Python's operators.

Arithmetic is in float32, or in float64 for float64 operands. docs/reference/epilogues.md is the manual.
"""

from typing import Any, Literal

from tilemul._convert import has_four_bits as _has_four_bits
from tilemul._expression import Expression, Result, Value
from tilemul._expression import apply as _apply
from tilemul._expression import unwrap as _unwrap
from tilemul._native import programs as _programs

__all__ = [
    "Expression",
    "Result",
    "abs",
    "cast",
    "column",
    "erf",
    "exp",
    "fma",
    "gelu",
    "gelu_tanh",
    "join",
    "log",
    "logsumexp",
    "max",
    "maximum",
    "minimum",
    "quantize",
    "relu",
    "row",
    "rsqrt",
    "sigmoid",
    "silu",
    "split",
    "sqrt",
    "sum",
    "take",
    "tanh",
    "where",
]

_Layout = Literal["halves", "interleaved"]
_Axis = Literal[-1, -2]


def abs(x: Value) -> Expression:
    return _apply("abs", x)


def exp(x: Value) -> Expression:
    return _apply("exp", x)


def log(x: Value) -> Expression:
    return _apply("log", x)


def tanh(x: Value) -> Expression:
    return _apply("tanh", x)


def erf(x: Value) -> Expression:
    return _apply("erf", x)


def sigmoid(x: Value) -> Expression:
    return _apply("sigmoid", x)


def sqrt(x: Value) -> Expression:
    return _apply("sqrt", x)


def rsqrt(x: Value) -> Expression:
    return _apply("rsqrt", x)


def relu(x: Value) -> Expression:
    return maximum(x, 0)


def gelu(x: Value) -> Expression:
    return _apply("gelu", x)


def gelu_tanh(x: Value) -> Expression:
    return _apply("gelu_tanh", x)


def silu(x: Value, beta: float = 1) -> Expression:
    """x * sigmoid(beta * x), where beta is a constant."""
    return _apply("silu", x, constant=float(beta))


def maximum(x: Value, y: Value) -> Expression:
    """NaN if either is."""
    return _apply("maximum", x, y)


def minimum(x: Value, y: Value) -> Expression:
    """NaN if either is."""
    return _apply("minimum", x, y)


def fma(x: Value, y: Value, z: Value) -> Expression:
    """x * y + z, rounded once."""
    return _apply("fma", x, y, z)


def where(condition: Value, x: Value, y: Value) -> Expression:
    """x where the condition is not 0, and y elsewhere."""
    return _apply("where", condition, x, y)


def row() -> Expression:
    """Each element's row within its matrix."""
    return _apply("row")


def column() -> Expression:
    """Each element's column, among those of the values that this is combined with."""
    return _apply("column")


def take(table: Expression, index: Expression) -> Expression:
    """For row m, table[index[m]]. Both are arguments. A narrower table repeats across the columns."""
    handles, trace = _unwrap(table, index)
    return Expression(_programs.take(*handles), trace)


def split(x: Value, layout: _Layout) -> tuple[Expression, Expression]:
    """The first and second halves of the columns, or the even and odd ones."""
    (handle,), trace = _unwrap(x)
    first, second = _programs.split(handle, layout)
    return Expression(first, trace), Expression(second, trace)


def join(first: Value, second: Value, layout: _Layout) -> Expression:
    """The inverse of split()."""
    handles, trace = _unwrap(first, second)
    return Expression(_programs.join(handles[0], handles[1], layout), trace)


def _result(make: Any, x: Value, *options: object) -> Result:
    (handle,), trace = _unwrap(x)
    return Result(make(handle, *options), trace)


def sum(x: Value, axis: _Axis) -> Result:
    """A sum for each row (axis -1) or each column (-2), in the type of the arithmetic."""
    return _result(_programs.sum, x, axis)


def max(x: Value, axis: _Axis) -> Result:
    """The largest value of each row (axis -1) or each column (-2)."""
    return _result(_programs.max, x, axis)


def logsumexp(x: Value, axis: _Axis) -> Result:
    """log(sum(exp(x))) of each row (axis -1) or each column (-2), without overflow."""
    return _result(_programs.logsumexp, x, axis)


def cast(x: Value, dtype: object) -> Result:
    """x, stored in this floating-point type in place of the call's usual one."""
    return _result(_programs.cast, x, dtype)


def quantize(
    x: Value,
    dtype: object,
    block: tuple[int, int],
    *,
    scale_dtype: object = "float32",
    power_of_two: bool = False,
) -> Result:
    """The Scaled that tilemul.quantize() would make of x in float32."""
    if _has_four_bits(dtype):
        raise ValueError(
            f"dtype is {dtype!r}, but an epilogue quantises only to FP8 or int8; for 4 bits, return the "
            "values and call tilemul.quantize() on the result"
        )
    return _result(_programs.quantize_result, x, dtype, block, scale_dtype, power_of_two)
