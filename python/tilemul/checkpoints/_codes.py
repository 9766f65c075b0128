"""What the layouts share: checking a tensor, splitting words into codes, and grouping integer codes.

Everything here works on host arrays, and never on a dense copy of a weight.
"""

import math
from collections.abc import Sequence

import numpy as np

from tilemul._host import HostArray, to_column_major
from tilemul._operands import Packed

FLOATS = ("float32", "float16", "bfloat16")
_LARGEST_GROUP, _SMALLEST_GROUP = 256, 32


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def expect(array: HostArray, name: str, dtypes: Sequence[str], shape: Sequence[int | str]) -> None:
    """A string in `shape` names an extent that may be anything."""
    if array.dtype.name not in dtypes:
        raise TypeError(f"{name} has dtype {array.dtype}, where this format has {' or '.join(dtypes)}")
    if array.ndim != len(shape) or any(
        not isinstance(wanted, str) and extent != wanted
        for extent, wanted in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {list(array.shape)}, where the format and the other tensors call for "
            f"[{', '.join(map(str, shape))}]"
        )


def split_fields(words: HostArray, bits: int) -> HostArray:
    """Read each row as a little-endian stream of fields, and give each field a byte."""
    stream = np.ascontiguousarray(words).view(np.uint8)
    rows, count = stream.shape[:-1], stream.shape[-1] * 8 // bits
    if 8 % bits:
        digits = np.unpackbits(stream, axis=-1, count=count * bits, bitorder="little")
        return np.packbits(digits.reshape(*rows, count, bits), axis=-1, bitorder="little")[..., 0]
    fields = np.empty((*rows, count), np.uint8)
    for field in range(8 // bits):
        fields[..., field :: 8 // bits] = (stream >> (field * bits)) & ((1 << bits) - 1)
    return fields


def _group_order(group_index: HostArray, group_size: int) -> HostArray | None:
    """The permutation that brings each group's columns together, or None where they already are."""
    columns = np.arange(len(group_index))
    order = np.argsort(group_index, kind="stable")
    if not np.array_equal(group_index[order], columns // group_size):
        raise NotImplementedError(
            f"g_idx does not give each group {group_size} columns. Uneven groups, as in one tensor-parallel "
            "shard of an act-order layer, are not read; pass the whole layer"
        )
    return None if np.array_equal(order, columns) else order.astype(np.int32)


def integer_weights(
    codes: HostArray,
    bits: int,
    scale: HostArray,
    zeros: HostArray,
    group_size: int,
    group_index: HostArray | None = None,
) -> Packed:
    """(codes - zeros) * scale, for unsigned codes [N, K], and [N, groups] of the other two."""
    columns = codes.shape[1]
    if group_size != -1 and group_size <= 0:
        raise ValueError(f"group_size is {group_size}; pass a positive number, or -1 for whole rows")
    span = max(columns, 1) if group_size == -1 else group_size
    expect(scale, "the scale", FLOATS, (len(codes), max(ceil_div(columns, span), 1)))
    order = None
    if group_index is not None:
        expect(group_index, "g_idx", ("int32", "int64"), (columns,))
        order = _group_order(group_index, span)
    stored_size = -1
    if span < columns:
        # A group of another size is held as several that repeat its scale.
        stored_size = math.gcd(span, _LARGEST_GROUP)
        if stored_size < _SMALLEST_GROUP:
            raise NotImplementedError(
                f"group_size {span} is not read; it must be a multiple of {_SMALLEST_GROUP}, or -1"
            )
        owners = np.arange(0, columns, stored_size) // span
        scale, zeros = scale[:, owners], zeros[:, owners]
    implied_zero = 8 if bits <= 4 else 128
    return Packed.from_codes(
        codes if order is None else np.take(codes, order, axis=1),
        to_column_major(scale),
        "int4" if bits <= 4 else "int8",
        stored_size,
        zeros=None if (zeros == implied_zero).all() else to_column_major(zeros),
        order=order,
    )
