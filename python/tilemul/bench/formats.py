"""The compact formats that can be raced: how each turns dense x [M, K] and w [..., N, K] into operands."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tilemul as tm

Conversion = Callable[[Any], Any]


class Format(NamedTuple):
    of_x: Conversion | None  # None leaves x dense.
    of_w: Conversion
    peak_ratio: int  # The tensor cores' rate, over that for bf16.


def _fp8(block: tuple[int, int], scale_dtype: str = "float32") -> Conversion:
    return partial(tm.quantize, dtype="float8_e4m3fn", block=block, scale_dtype=scale_dtype)


fp8_per_tensor = _fp8((-1, -1))
_int8_per_row = partial(tm.quantize, dtype="int8", block=(1, -1))
_mxfp8 = _fp8((1, 32), "float8_e8m0fnu")

FORMATS = {
    "fp8-tensor": Format(fp8_per_tensor, fp8_per_tensor, 2),
    "fp8-row": Format(_fp8((1, -1)), _fp8((1, -1)), 2),
    "fp8-block": Format(_fp8((1, 128)), _fp8((128, 128)), 2),
    "mxfp8": Format(_mxfp8, _mxfp8, 2),
    "int8-row": Format(_int8_per_row, _int8_per_row, 2),
    "int4-weights": Format(None, lambda w: tm.pack(w, "int4", group_size=128), 1),
    "int8-weights": Format(None, lambda w: tm.pack(w, "int8", group_size=-1), 1),
    "fp8-weights": Format(None, lambda w: tm.pack(w, "float8_e4m3fn", group_size=-1), 1),
    "mxfp4-weights": Format(None, lambda w: tm.pack(w, "mxfp4"), 1),
    "nvfp4-weights": Format(None, lambda w: tm.pack(w, "nvfp4"), 1),
    "sparse": Format(None, lambda w: tm.compress(tm.prune(w)), 2),
    "sparse-fp8": Format(fp8_per_tensor, lambda w: tm.compress(fp8_per_tensor(tm.prune(w))), 4),
}
