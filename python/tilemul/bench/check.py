"""Checks a contender's result, element by element, against float64 on the same device.

Rows are sampled where there are many: both edges, where tiles are ragged, and a spread between them. Every
column of those rows is compared, and every element of the result must have been written.
"""

from typing import Any

import numpy as np

from tilemul.bench.cases import GATED_ACTIVATIONS, Case
from tilemul.bench.operands import Operands, activate
from tilemul.bench.timing import Contender

_ROUNDING = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-24, "float64": 2**-53, "int32": 0}
_FLOAT16_SUBNORMAL_ROUNDING = 2**-25
# The error allowed in a sum, as a share of the sum of its terms' magnitudes.
_SUM_ERROR = {"bf16": 2**-15, "fp16": 2**-15, "f32": 2**-16, "tf32": 2**-9, "f64": 2**-44, "int8": 0}
_ACTIVATION_ERROR = 2**-20
_STEEPEST_SLOPE = 1.2  # Of any activation.
_UNWRITTEN_INTEGER = -(2**31)  # Beyond any sum of the benchmark's values.


def _sample_rows(rows: int, most: int) -> list[int]:
    if rows <= most:
        return list(range(rows))
    edge = most // 4
    between = np.random.default_rng(0).choice(np.arange(edge, rows - edge), most - 2 * edge, replace=False)
    return [*range(edge), *sorted(between.tolist()), *range(rows - edge, rows)]


class Checker:
    def __init__(self, operands: Operands, most_rows: int) -> None:
        self._operands = operands
        self._rows = _sample_rows(operands.case.m, most_rows)
        to_float64 = operands.library.to_float64
        a, b = to_float64(operands.a[self._rows]), to_float64(operands.weights[0])
        self._product = a @ b
        self._magnitude = abs(a) @ abs(b)

    def _expected(self, case: Case, fused: bool) -> tuple[Any, Any]:
        """The exact values of the sampled rows, and the error allowed in each."""
        variant = case.variant
        rounding = _ROUNDING[variant.out_dtype]
        sum_error = _SUM_ERROR[variant.precision]
        if variant.reduction == "reduced_precision" and sum_error:
            sum_error += rounding
        values, error = self._product, sum_error * self._magnitude
        if variant.bias:
            values = values + self._operands.library.to_float64(self._operands.bias)
        if variant.has_epilogue and rounding:
            # Separate operators round what passes between them.
            step_error = _ACTIVATION_ERROR + (0 if fused else 4 * rounding)
            error = error + step_error * (abs(values) + abs(self._product))
        if variant.activation in GATED_ACTIVATIONS:
            (gate, up), (gate_error, up_error) = abs(values).chunk(2, dim=-1), error.chunk(2, dim=-1)
            error = _STEEPEST_SLOPE * gate_error * (up + up_error + 1) + gate * up_error
        elif variant.activation is not None:
            error = _STEEPEST_SLOPE * error
        values = activate(values, variant.activation)
        error = error + rounding * (abs(values) + error)
        return values, error + (_FLOAT16_SUBNORMAL_ROUNDING if variant.out_dtype == "float16" else 0)

    def fault(self, contender: Contender, case: Case, fused: bool = True) -> str | None:
        """Run the contender, which computes `case`, and say what is wrong with its result, if anything."""
        is_integer = case.variant.out_dtype == "int32"
        self._operands.out(case.plain())[...] = _UNWRITTEN_INTEGER if is_integer else float("nan")
        result: Any = contender(0)
        unwritten = result == _UNWRITTEN_INTEGER if is_integer else result != result
        if unwritten.any():
            return f"{int(unwritten.sum())} elements are NaN or were not written"
        expected, allowed = self._expected(case, fused)
        found = self._operands.library.to_float64(result[self._rows])
        excess = abs(found - expected) - allowed
        if (excess <= 0).all():
            return None
        row, column = divmod(int(excess.argmax()), case.out_columns)
        return (
            f"{int((excess > 0).sum())} of the checked elements are wrong; [{self._rows[row]}, {column}] is "
            f"{float(found[row, column]):.6g}, not {float(expected[row, column]):.6g}"
        )
