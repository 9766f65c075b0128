"""Where an operand can be cut, for shard() and for the operators' DTensor rules.

Axes count from the end, so that one number names the same axis of all the arrays that broadcast together.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from tilemul._native import gated_activations
from tilemul._operands import Operand, Packed, Scaled, Sparse
from tilemul.torch import _conversions, _operators
from tilemul.torch._call import FLOATS, Call, copy_in_layout, field_name, is_column_major

_OperandT = TypeVar("_OperandT", Scaled, Packed, Sparse)
Cut = dict[str, int]  # The axis of each array that is divided. The others are whole on every rank.

# The columns in 16 bytes of codes or of positions, which is what their rows are aligned to.
_PACKED_UNIT_COLUMNS, _SPARSE_UNIT_COLUMNS = 32, 128


def _varies(array: Any, axis: int) -> bool:
    return bool(array is not None and array.ndim >= -axis and array.shape[axis] != 1)


def _cut(operand: Any, axis: int, pieces: int) -> Cut:
    """Raises ValueError, with the reason, where a cut would fall inside a block or a unit of storage."""
    if axis >= -2 and getattr(operand, "is_transposed", False):
        return _cut(operand.mT, -3 - axis, pieces)
    multiple = 1
    if axis >= -2:
        block = (1, operand.group_size) if isinstance(operand, Packed) else operand.block
        multiple = max(block[axis], 1)
    if axis == -1 and not isinstance(operand, Scaled):
        if getattr(operand, "order", None) is not None:
            raise ValueError("its groups are scattered along K by act-order; shard it along N")
        multiple = math.lcm(
            multiple, _SPARSE_UNIT_COLUMNS if isinstance(operand, Sparse) else _PACKED_UNIT_COLUMNS
        )
    if multiple > 1 and operand.shape[axis] % (multiple * pieces):
        raise ValueError(f"each piece of its {operand.shape[axis]} would have to be a multiple of {multiple}")
    return {field: axis for field, array in operand.arrays.items() if _varies(array, axis)}


def shard(weight: _OperandT, dim: int, rank: int, world_size: int) -> _OperandT:
    """One of `world_size` equal pieces of a Scaled, Packed or Sparse along N, K or a leading axis.

    The piece has exactly the values of that slice of the weight, in memory of its own.
    """
    if not -weight.ndim <= dim < weight.ndim or not 0 <= rank < world_size:
        raise ValueError(f"there is no piece {rank} of {world_size} along dim {dim} of {list(weight.shape)}")
    axis = dim % weight.ndim - weight.ndim
    try:
        if weight.shape[axis] % world_size:
            raise ValueError("they would not be equal")
        cut = _cut(weight, axis, world_size)
    except ValueError as error:
        raise ValueError(
            f"a weight {list(weight.shape)} cannot be cut into {world_size} pieces along dim {dim}: {error}"
        ) from None

    def piece(field: str, array: Tensor) -> Tensor:
        part = array.tensor_split(world_size, cut[field])[rank] if field in cut else array
        return copy_in_layout(part, is_column_major(array))

    changes: dict[str, Any] = {field: piece(field, array) for field, array in weight.arrays.items()}
    if not isinstance(weight, Scaled) and axis == (-2 if weight.is_transposed else -1):
        changes["columns"] = weight.columns // world_size
    return dataclasses.replace(weight, **changes)


def is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def _as_bits(array: Tensor) -> Tensor:
    """Gloo cannot send FP8."""
    return array.view(torch.uint8) if array.element_size() == 1 else array


def gathered(array: Tensor) -> Tensor:
    """All of an operand's array, as a plain tensor."""
    return _as_bits(array.detach()).full_tensor().view(array.dtype) if is_dtensor(array) else array.detach()


def from_first_rank(array: Tensor, mesh: Any) -> Tensor:
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(_as_bits(array), mesh).to_local().view(array.dtype)


def _cut_call(call: Call, axes: dict[str, int], pieces: int) -> Cut | None:
    """The cut of every array of the call, given those of the operands and the addends."""
    cut: Cut = {}
    for name, axis in axes.items():
        value = call.operand(name) if name in ("a", "b") else getattr(call, name)
        if not _varies(value, axis):
            continue
        if not isinstance(value, Operand):
            cut[name] = axis
            continue
        try:
            cut |= {field_name(name, field): own for field, own in _cut(value, axis, pieces).items()}
        except ValueError:
            return None
    return cut if "a" in cut or "b" in cut else None


def _divisions(call: Call, pieces: int) -> Iterator[tuple[int | None, dict[str, int]]]:
    """Each way to divide the work: the result's axis, or None for partial sums, and the inputs' axes."""
    form = call.form
    if form == "plain":
        for axis in range(-max(call.a.ndim, call.b.ndim), -2):
            yield axis, dict.fromkeys(("a", "b", "bias", "c"), axis)
    if form in ("plain", "ragged K"):
        yield -2, {"a": -2, "c": -2} | ({"bias": -2} if form == "plain" else {})
    if form == "ragged N":
        has_lines = call.bias is not None and call.bias.ndim == 2
        yield -2, {"a": -2, "c": -2} | ({"bias": -1} if has_lines else {})
    if form == "masked":
        yield -3, {"a": -3, "b": -3, "c": -3, "bias": -2, "counts": -1, "row_weights": -2}
    pairs_stay_together = (
        call.gate_layout == "interleaved" and call.operand("b").shape[-1] % (2 * pieces) == 0
    )
    if form != "ragged N" and (call.activation not in gated_activations or pairs_stay_together):
        yield -1, dict.fromkeys(("b", "bias", "c"), -1)
    if form != "ragged K" and call.activation is None and call.result_dtype in (*FLOATS, torch.float64):
        yield None, {"a": -1, "b": -2}


class _Described:
    """Gives a DTensor's spec the attributes of a tensor that the rules read."""

    def __init__(self, spec: Any) -> None:
        self.shape, self.ndim, self.dtype = spec.shape, spec.ndim, spec.tensor_meta.dtype


def _keeps_blocks_whole(spec: Any, dim: int, extent: int) -> bool:
    return bool(extent == 1 or (extent > 1 and spec.shape[dim] % (extent * spec.mesh.size()) == 0))


def _register_rules() -> None:
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.distributed.tensor.experimental import register_sharding

    def matmul_rule(*arguments: Any) -> list[tuple[list[Any], list[Any]]]:
        call = Call(*arguments)
        call = Call._make(_Described(each) if hasattr(each, "placements") else each for each in call)
        tensors = {name: each for name, each in call._asdict().items() if isinstance(each, _Described)}
        result_ndim = len(call.result_shape)
        pieces = arguments[0].mesh.size()
        rules = [([Replicate()], [Replicate()] * len(tensors))]
        for result_axis, axes in _divisions(call, pieces):
            if (cut := _cut_call(call, axes, pieces)) is None:
                continue
            placements = {name: Shard(tensors[name].ndim + axis) for name, axis in cut.items()}
            if result_axis is None:  # The addends must count once in the sum over ranks.
                placements |= {"bias": Partial(), "c": Partial()}
            result = Partial() if result_axis is None else Shard(result_ndim + result_axis)
            rules.append(([result], [placements.get(name, Replicate()) for name in tensors]))
        return rules

    def keeping_rule(*arguments: Any) -> list[tuple[list[Any], list[Any]]]:
        """What is kept has the result's axes, and must be the whole sum."""
        return [
            (result * 2, inputs)
            for result, inputs in matmul_rule(*arguments[:-1])
            if not result[0].is_partial()
        ]

    def quantize_rule(
        x: Any, dtype: Any, block: list[int], *others: Any
    ) -> list[tuple[list[Any], list[Any]]]:
        has_offsets = any(hasattr(each, "placements") for each in others)
        rules = [([Replicate()] * 2, [Replicate()] * (1 + has_offsets))]
        for dim, extent in enumerate(() if has_offsets else [1] * (x.ndim - 2) + list(block)):
            if _keeps_blocks_whole(x, dim, extent):
                rules.append(([Shard(dim)] * 2, [Shard(dim)]))
        return rules

    def with_transpose_rule(x: Any, *blocks: int) -> list[tuple[list[Any], list[Any]]]:
        rules = [([Replicate()] * 4, [Replicate()])]
        for dim in range(2):
            if all(_keeps_blocks_whole(x, dim, extent) for extent in (blocks[dim], blocks[3 - dim])):
                rules.append(([Shard(dim)] * 2 + [Shard(1 - dim)] * 2, [Shard(dim)]))
        return rules

    def to_dense_rule(*arguments: Any) -> list[tuple[list[Any], list[Any]]]:
        return [([Replicate()], [Replicate() for each in arguments if hasattr(each, "placements")])]

    register_sharding(_conversions.to_dense)(to_dense_rule)
    register_sharding(_operators.matmul)(matmul_rule)
    register_sharding(_operators.matmul_keeping)(keeping_rule)
    register_sharding(_conversions.quantize)(quantize_rule)
    register_sharding(_conversions.quantize_with_transpose)(with_transpose_rule)


if torch.distributed.is_available():
    _register_rules()
