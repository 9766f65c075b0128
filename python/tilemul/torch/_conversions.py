"""The operators that quantise or decode: their schemas, and their real and fake kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul import _convert, _native
from tilemul.torch._call import unflatten
from tilemul.torch._library import DEVICE_KEYS, implement, library

library.define(
    "quantize(Tensor x, ScalarType dtype, int[2] block, ScalarType scale_dtype, bool power_of_two, "
    "Tensor? offsets, int? ragged_axis, bool compact_scales=False) -> (Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
library.define("quantize_float4(Tensor x, str format) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
# The blocks are not lists, because DTensor's cache of shardings would not tell those apart.
library.define(
    "quantize_with_transpose(Tensor x, int rows, int columns, int transposed_rows, int transposed_columns) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
library.define(
    "to_dense(Tensor b, ScalarType dtype, str b_format, SymInt[] b_layout, Tensor? b_scale=None, "
    "Tensor? b_zeros=None, Tensor? b_row_scale=None, Tensor? b_order=None, Tensor? b_positions=None) "
    "-> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
quantize = torch.ops.tilemul.quantize.default
quantize_float4 = torch.ops.tilemul.quantize_float4.default
quantize_with_transpose = torch.ops.tilemul.quantize_with_transpose.default
to_dense = torch.ops.tilemul.to_dense.default


def _run_quantize(x: Tensor, dtype: torch.dtype, block: Any, *options: Any) -> tuple[Tensor, Tensor]:
    names = ("scale_dtype", "power_of_two", "offsets", "ragged_axis", "compact_scales")
    scaled = _convert.quantize(x, dtype, block, **dict(zip(names, options, strict=False)))
    return scaled.data, scaled.scale


def fake_quantize(
    x: Tensor,
    dtype: torch.dtype,
    block: Sequence[int],
    scale_dtype: torch.dtype,
    power_of_two: bool,
    offsets: Tensor | None,
    ragged_axis: int | None,
    compact_scales: bool = False,
) -> tuple[Tensor, Tensor]:
    """Compiled code counts on the strides, which are those that the extension gives its arrays."""
    groups = None if offsets is None else offsets.shape
    strides, *scale = _native.quantized_layout(
        x.shape, block, scale_dtype, groups, ragged_axis or -1, compact_scales
    )
    return x.new_empty_strided(x.shape, strides, dtype=dtype), x.new_empty_strided(*scale, dtype=scale_dtype)


def _run_float4(x: Tensor, format: _convert.Float4Format) -> list[Tensor]:
    """The codes, the scale and any row_scale."""
    return list(_convert.quantize_float4(x, format).arrays.values())


def _fake_float4(x: Tensor, format: str) -> list[Tensor]:
    *batch, rows, columns = x.shape
    codes = x.new_empty((*batch, rows, (columns + 31) // 32 * 16), dtype=torch.uint8)
    group_size = _convert.FLOAT4_GROUP_SIZES[format]
    scale_dtype = torch.float8_e8m0fnu if format == "mxfp4" else torch.float8_e4m3fn
    scale = x.new_empty((*batch, (columns + group_size - 1) // group_size, rows), dtype=scale_dtype).mT
    row_scale = [x.new_empty((*batch, rows, 1), dtype=torch.float32)] if format == "nvfp4" else []
    return [codes, scale, *row_scale]


def _run_with_transpose(x: Tensor, *blocks: int) -> tuple[Tensor, ...]:
    """The data and the scale of a matrix in float8_e4m3fn, and then those of its transpose."""
    return tuple(_native.quantize_with_transpose(x, blocks[:2], blocks[2:]))


def _fake_with_transpose(x: Tensor, *blocks: int) -> tuple[Tensor, ...]:
    return tuple(
        array
        for matrix, block in ((x, blocks[:2]), (x.mT, blocks[2:]))
        for array in fake_quantize(matrix, torch.float8_e4m3fn, block, torch.float32, False, None, None)
    )


def _run_to_dense(elements: Tensor, dtype: torch.dtype, *others: Any) -> Tensor:
    return unflatten(elements, *others).to_dense(dtype)


def _fake_to_dense(elements: Tensor, dtype: torch.dtype, *others: Any) -> Tensor:
    return elements.new_empty(unflatten(elements, *others).shape, dtype=dtype)


def _refuse_quantize(*arguments: Any) -> None:
    raise RuntimeError(
        "x requires a gradient, and quantize() has none; pass x.detach(). "
        "To train in FP8, use tilemul.torch.Float8Linear"
    )


implement(quantize, _run_quantize, _refuse_quantize)
implement(quantize_float4, _run_float4, _refuse_quantize)
implement(quantize_with_transpose, _run_with_transpose, _refuse_quantize)
for _key in DEVICE_KEYS:
    library.impl("to_dense", _run_to_dense, _key)
torch.library.register_fake(quantize, fake_quantize, lib=library)
torch.library.register_fake(quantize_float4, _fake_float4, lib=library)
torch.library.register_fake(quantize_with_transpose, _fake_with_transpose, lib=library)
torch.library.register_fake(to_dense, _fake_to_dense, lib=library)
