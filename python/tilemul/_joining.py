"""Joins operands of one format into a larger one. Every element keeps its code and its scale."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from tilemul import _native
from tilemul._frameworks import dtype_name, identify
from tilemul._operands import Array, Operand, Packed

_OperandT = TypeVar("_OperandT", bound=Operand)
_MIDDLE_CODES = {"int4": 8, "int8": 128}


def _namespace(array: Array) -> Any:
    library = str(identify(array, "an operand's array"))
    return sys.modules["jax.numpy" if library == "jax" else library]


def _bits(array: Array) -> Array:
    """PyTorch can neither index nor join every type of FP8."""
    return array.view(_namespace(array).uint8) if array.itemsize == 1 else array


def _joined(arrays: Sequence[Array], axis: int, by_columns: bool) -> Array:
    """Contiguous, so that the kernels find it aligned."""
    if by_columns:
        swapped = [array.swapaxes(-1, -2) for array in arrays]
        return _joined(swapped, -1 if axis == -2 else axis, False).swapaxes(-1, -2)
    joined = _namespace(arrays[0]).concatenate([_bits(array) for array in arrays], axis)
    return joined.reshape(-1).reshape(joined.shape).view(arrays[0].dtype)


def _format(operand: Any) -> str:
    """All that two operands must share."""
    fields = [
        f"{name}={getattr(operand, name)}"
        for name in ("format", "group_size", "block")
        if hasattr(operand, name)
    ]
    fields += [
        f"{name}={dtype_name(array.dtype)}"
        for name, array in operand.arrays.items()
        if name not in ("zeros", "order")
    ]
    return f"{type(operand).__name__}({', '.join(fields)})"


def _check(operands: Sequence[Any], joins_rows: bool) -> None:
    if not operands:
        raise ValueError("operands is empty; pass at least one")
    first = operands[0]
    for index, operand in enumerate(operands):
        name = f"operands[{index}]"
        if not isinstance(operand, Operand):
            raise TypeError(f"{name} has type {type(operand).__name__}; pass a Scaled, Packed or Sparse")
        if getattr(operand, "is_transposed", False):
            raise ValueError(f"{name} is transposed; join the weights [..., N, K], and transpose the result")
        _native.check(operand)
        if _format(operand) != _format(first):
            raise ValueError(f"{name} is a {_format(operand)}, but the first is a {_format(first)}")
        rows = operand.shape[-2] if joins_rows else first.shape[-2]
        if operand.shape != (*first.shape[:-2], rows, first.shape[-1]):
            raise ValueError(f"{name} has shape {list(operand.shape)}, but the first has {list(first.shape)}")
        order, firsts = (getattr(each, "order", None) for each in (operand, first))
        if order is not None and not joins_rows:
            raise ValueError(
                f"{name} has a column order, which a stack of matrices cannot have; quantise the weights "
                "without act-order"
            )
        if (order is None) != (firsts is None) or (order is not None and not (order == firsts).all()):
            raise ValueError(
                f"{name} has another column order than the first, and an operand has only one; "
                "quantise the weights without act-order"
            )


def _spelled_out(operand: Any, has_zeros: bool, by_rows: bool) -> dict[str, Array]:
    """Its arrays, with nothing left to broadcasting or to a default. `by_rows` gives each row its scales."""
    arrays = {name: array for name, array in operand.arrays.items() if name != "order"}
    *leading, rows, _ = operand.shape
    xp = _namespace(next(iter(arrays.values())))
    if has_zeros and "zeros" not in arrays:
        arrays["zeros"] = xp.full_like(operand.scale, _MIDDLE_CODES[operand.format], dtype=xp.uint8)
    if "row_scale" in arrays:
        arrays["row_scale"] = xp.broadcast_to(operand.row_scale, (*leading, rows, 1))
    if "scale" in arrays and not isinstance(operand, Packed):
        scale = operand.scale.reshape(1, 1) if operand.scale.ndim < 2 else operand.scale
        scale = scale.reshape(1, 1) if scale.ndim > operand.ndim else scale
        height = rows if operand.block[0] == -1 else operand.block[0]
        if by_rows:
            scale = _bits(scale)[..., [row // height for row in range(rows)], :].view(scale.dtype)
        arrays["scale"] = scale
    return {name: xp.broadcast_to(array, (*leading, *array.shape[-2:])) for name, array in arrays.items()}


def _join(operands: Sequence[Any], joins_rows: bool) -> Any:
    _check(operands, joins_rows)
    first = operands[0]
    height = getattr(first, "block", (1,))[0] if "scale" in first.arrays else 1
    # A block of scales cannot span two of the operands.
    by_rows = joins_rows and (height == -1 or any(each.shape[-2] % height for each in operands[:-1]))
    has_zeros = any("zeros" in each.arrays for each in operands)
    parts = [_spelled_out(each, has_zeros, by_rows) for each in operands]
    changes: dict[str, Any] = {"block": (1, first.block[1])} if by_rows else {}
    for name in parts[0]:
        # A GPU wants the scales of one group of columns contiguous.
        by_columns = name in ("scale", "zeros") and (by_rows or height == 1)
        arrays = [part[name] if joins_rows else part[name][None] for part in parts]
        changes[name] = _joined(arrays, -2 if joins_rows else 0, by_columns)
    return dataclasses.replace(first, **changes)


def stack(operands: Sequence[_OperandT]) -> _OperandT:
    """Copy operands of one format and shape into one with a new first axis, as experts' weights have."""
    joined: _OperandT = _join(list(operands), joins_rows=False)
    return joined


def concatenate(operands: Sequence[_OperandT]) -> _OperandT:
    """Copy weights [..., N, K] of one format into one, along N: a gate and its up projection, say.

    Where a block of scales would span two of them, the result has scales for each row.
    """
    joined: _OperandT = _join(list(operands), joins_rows=True)
    return joined
