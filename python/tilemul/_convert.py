"""Makes Scaled, Packed and Sparse operands from dense arrays, in the same framework and on the same device.

The results have the same bits on every device. docs/reference/formats.md has the rounding rules.
"""

import math
from typing import Literal, NamedTuple, cast, overload

from tilemul import _native
from tilemul._frameworks import dtype_name, view_as_bytes
from tilemul._operands import Array, Block, Packed, PackedFormat, Scaled, Sparse

Algorithm = Literal["magnitude", "largest_values_greedy", "largest_abs_values_greedy", "causal1122"]
Float4Format = Literal["mxfp4", "nvfp4"]
FLOAT4_GROUP_SIZES = {"mxfp4": 32, "nvfp4": 16}


@overload
def quantize(x: Array, dtype: Float4Format, block: Block) -> Packed: ...
@overload
def quantize(
    x: Array,
    dtype: object,
    block: Block,
    *,
    scale_dtype: object = ...,
    power_of_two: bool = ...,
    offsets: Array | None = ...,
    ragged_axis: Literal[-1, -2] | None = ...,
    compact_scales: bool = ...,
) -> Scaled: ...
def quantize(
    x: Array,
    dtype: object,
    block: Block,
    *,
    scale_dtype: object = None,
    power_of_two: bool = False,
    offsets: Array | None = None,
    ragged_axis: Literal[-1, -2] | None = None,
    compact_scales: bool = False,
) -> Scaled | Packed:
    """Round x to "float8_e4m3fn", "float8_e5m2" or "int8", with one scale for each block.

    dtype: may also be "mxfp4" with a block of (1, 32), or "nvfp4" with (1, 16). Those take no keyword,
        and give a Packed.
    block: the extent that one scale covers along the last two axes, where -1 is the whole axis.
    scale_dtype: float32 by default.
    power_of_two: rounds each scale up to one. A scale_dtype of "float8_e8m0fnu" implies it.
    offsets, ragged_axis: for a grouped multiply along a ragged K, which is axis -1 of a (the default) and
        axis -2 of b. Blocks then restart with each group, and the scale has a leading axis of groups.
    compact_scales: with offsets, the groups share one axis of blocks instead, so that the scale's size is in
        proportion to x.
    """
    if format := float4_format(
        x, dtype, block, scale_dtype, power_of_two, offsets, ragged_axis, compact_scales
    ):
        return quantize_float4(x, format)
    if ragged_axis is not None and (offsets is None or ragged_axis not in (-1, -2)):
        raise ValueError(f"ragged_axis is {ragged_axis!r}; pass -1 or -2 together with offsets, or neither")
    scale_dtype = "float32" if scale_dtype is None else scale_dtype
    data, scale = _native.quantize(
        x, dtype, block, scale_dtype, power_of_two, offsets, ragged_axis or -1, compact_scales
    )
    return Scaled(data, scale, block)


def quantize_float4(x: Array, format: Float4Format) -> Packed:
    used, arrays = _native.pack(x, format, None, True, "x")
    return Packed(format, x.shape[-1], used, *arrays)


def has_four_bits(dtype: object) -> bool:
    """Whether it is any spelling of such a type, by us or by a framework."""
    name = str(dtype).lower()
    return "fp4" in name or "int4" in name or "nf4" in name or "e2m1" in name


def float4_format(x: Array, dtype: object, block: Block, *keywords: object) -> Float4Format | None:
    """The FP4 format that the arguments of quantize() ask for, if they do."""
    if not has_four_bits(dtype):
        return None
    if not isinstance(dtype, str) or dtype not in FLOAT4_GROUP_SIZES:
        raise ValueError(f"dtype is {dtype!r}; for 4 bits pass 'mxfp4' or 'nvfp4', or call pack() on weights")
    if getattr(x, "ndim", 2) < 2:
        raise ValueError(f"x has shape {tuple(x.shape)}; give it at least two axes")
    fixed = (1, FLOAT4_GROUP_SIZES[dtype])
    if not isinstance(block, (tuple, list)) or tuple(block) != fixed:
        raise ValueError(f"block is {block!r}, but {dtype} has a block of {fixed}; pass that")
    if any(each is not None and each is not False for each in keywords):
        raise ValueError(f"{dtype} fixes its scales; call quantize(x, {dtype!r}, {fixed}) without keywords")
    return cast(Float4Format, dtype)


def pack(
    w: Array | Scaled, format: PackedFormat, group_size: int | None = None, symmetric: bool = True
) -> Packed:
    """Round weights [..., N, K] to the nearest "int4", "int8", "float8_e4m3fn", "mxfp4", "nvfp4" or "nf4".

    group_size: how many columns share a scale: 32, 64, 128 (the default), 256, or -1 for a whole row.
        It is always 32 for mxfp4, and 16 for nvfp4.
    symmetric: without it, int4 and int8 also get zero points.

    A Scaled weight keeps its values and its scales exactly, in the layout that multiplies faster.
    """
    if isinstance(w, Scaled):
        return _repack(w, format, group_size, symmetric)
    used, arrays = _native.pack(w, format, group_size, symmetric, "w")
    return Packed(format, w.shape[-1], used, *arrays)


def _repack(w: Scaled, format: PackedFormat, group_size: int | None, symmetric: bool) -> Packed:
    _native.check(w)
    block_rows, block_columns = w.block
    stored = dtype_name(w.data.dtype)
    if format != stored or group_size not in (None, block_columns) or not symmetric:
        raise ValueError(
            f"w is already {stored} in symmetric groups of {block_columns}, and cannot become {format} with "
            f"{group_size=} and {symmetric=} exactly; to round it again, pack w.to_dense()"
        )
    codes = view_as_bytes(w.data)
    scale = w.scale.reshape(1, 1) if math.prod(w.scale.shape) == 1 else w.scale
    blocks = [0 if block_rows == -1 else row // block_rows for row in range(w.shape[-2])]
    scale_of_rows = scale.swapaxes(-1, -2)[..., blocks].swapaxes(-1, -2)
    return Packed.from_codes(codes ^ 128 if format == "int8" else codes, scale_of_rows, format, block_columns)


def compress(w: Array | Scaled, mask: Array | None = None) -> Sparse:
    """Store weights [..., N, K] that have at most two non-zeros in each four of a row (float32: one in two).

    A group with more is an error, so this waits for the GPU. With a mask from prune_and_compress() it keeps
    the cells that the mask keeps. A Scaled w has one scale for the tensor or for each row.
    """
    data = w.data if isinstance(w, Scaled) else w
    arrays = _native.compress(data) if mask is None else _native.prune(data, None, mask, compressed=True)
    values, positions = arrays
    if not isinstance(w, Scaled):
        return Sparse(w.shape[-1], values, positions)
    sparse = Sparse(w.shape[-1], values, positions, w.scale, w.block)
    _native.check(sparse)
    return sparse


def prune(w: Array, algorithm: Algorithm = "magnitude") -> Array:
    """Return a copy of w [..., N, K] with zeros in the cells that `algorithm` drops.

    "magnitude" keeps the largest two of each four in a row (float32: one of each two). The others decide each
    4x4 tile so that its rows and its columns all keep at most two.
    """
    return _native.prune(w, algorithm, None, dense=True)[0]


def apply_mask(w: Array, mask: Array) -> Array:
    """Return a copy of w with zeros in the cells that a mask from prune_and_compress() drops."""
    if mask is None:
        raise TypeError("mask is None; pass the mask that prune_and_compress() returned")
    return _native.prune(w, None, mask, dense=True)[0]


class Pruned(NamedTuple):
    """What prune_and_compress() returns."""

    sparse: Sparse
    transposed: Sparse | None  # Of w.mT, with the same cells. "magnitude" has none.
    mask: Array  # uint8 [..., N, ceil(K / 8)]: bit j % 8 of byte j // 8 is set where column j is kept.


def prune_and_compress(w: Array, algorithm: Algorithm | None = None, *, mask: Array | None = None) -> Pruned:
    """Prune w and compress it and its transpose in one pass, for a sparse forward and backward.

    algorithm: as for prune(), but "largest_abs_values_greedy" by default.
    mask: in place of an algorithm, the mask that a tile algorithm gave earlier.
    """
    if mask is not None and algorithm is not None:
        raise ValueError(
            f"algorithm is {algorithm!r}, but mask already says which cells to keep; pass only one"
        )
    chosen = "largest_abs_values_greedy" if algorithm is None else algorithm
    both = chosen != "magnitude"
    values, positions, *others = _native.prune(
        w, chosen, mask, compressed=True, transposed=both, new_mask=mask is None
    )
    transposed = Sparse(w.shape[-2], others[0], others[1]) if both else None
    return Pruned(Sparse(w.shape[-1], values, positions), transposed, others[-1] if mask is None else mask)
