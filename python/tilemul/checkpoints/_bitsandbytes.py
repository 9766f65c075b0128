"""bitsandbytes' NF4 checkpoints. Their blocks run through a flattened weight, and so may span its rows."""

import json
import math
from collections.abc import Iterator

import numpy as np

from tilemul._host import HostArray, to_column_major
from tilemul._operands import Packed
from tilemul.checkpoints._codes import ceil_div, expect, split_fields
from tilemul.checkpoints._settings import Config, Dtypes, Weight, layers_with, refuse_if_set, required

_STATE = "quant_state.bitsandbytes__nf4"


def _read_state(stored: HostArray, is_nested: bool) -> tuple[list[int], float]:
    """N, K and the sizes of the blocks, and then the offset of nested scales."""
    try:
        state = json.loads(stored.tobytes())
        sizes = [*state["shape"], state["blocksize"], state["nested_blocksize"] if is_nested else 1]
        offset = float(state["nested_offset"]) if is_nested else 0
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{_STATE} is malformed: {error!r}") from None
    if len(sizes) != 4 or not all(isinstance(each, int) and each > 0 for each in sizes):
        raise ValueError(f"{_STATE} is {state}, which is not that of a matrix in blocks")
    return sizes, offset


def _nf4_values() -> HostArray:
    row = Packed.from_codes(np.arange(16, dtype=np.uint8)[None], np.ones((1, 1), np.float32), "nf4", -1)
    return np.asarray(row.to_dense("float32")[0])


def _from_nf4(
    weight: HostArray,
    state: HostArray,
    absmax: HostArray,
    quant_map: HostArray,
    nested_absmax: HostArray | None = None,
    nested_quant_map: HostArray | None = None,
) -> Packed:
    (rows, columns, block, nested_block), offset = _read_state(state, nested_absmax is not None)
    if not np.array_equal(quant_map, _nf4_values()):
        raise NotImplementedError("a quant_map other than NF4's is not read")
    # A block that spans rows, or is longer than any group, is held as several groups that repeat its scale.
    group = math.gcd(block, columns, 256)
    if group < 32:
        raise NotImplementedError(
            f"blocks of {block} in rows of {columns} are not read; both must be multiples of 32"
        )
    blocks = ceil_div(rows * columns, block)
    pairs = np.ascontiguousarray(weight).reshape(-1).view(np.uint8)  # quant_storage may be any dtype.
    expect(pairs, "weight, in bytes,", ("uint8",), (rows * columns // 2,))
    expect(absmax, "absmax", ("float32" if nested_absmax is None else "uint8",), (blocks,))
    if nested_absmax is not None and nested_quant_map is not None:
        expect(nested_absmax, "nested_absmax", ("float32",), (ceil_div(blocks, nested_block),))
        expect(nested_quant_map, "nested_quant_map", ("float32",), (256,))
        outer = nested_absmax[np.arange(blocks) // nested_block]
        absmax = nested_quant_map[absmax] * outer + np.float32(offset)
    codes = split_fields((pairs << 4 | pairs >> 4).reshape(rows, -1), 4)  # The high half comes first.
    scale = absmax[np.arange(0, rows * columns, group) // block].reshape(rows, -1)
    return Packed.from_codes(codes, to_column_major(scale), "nf4", group)


def find_weights(config: Config, dtypes: Dtypes) -> Iterator[Weight]:
    refuse_if_set(config, "load_in_8bit")
    required(config, "bnb_4bit_quant_type", "nf4")
    for name in layers_with(dtypes, _STATE):
        nested = ["nested_absmax", "nested_quant_map"] if f"{name}.nested_absmax" in dtypes else []
        parts = {part: f"{name}.{part}" for part in ["absmax", "quant_map", *nested]}
        yield Weight(name, {"weight": name, "state": f"{name}.{_STATE}", **parts}, _from_nf4)
