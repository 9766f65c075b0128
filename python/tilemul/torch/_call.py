"""The arguments of tilemul::matmul, which are flat because an operator takes only tensors and plain values.

A compact operand crosses as its elements, its other arrays, a format's name and a layout. The layout is
[block rows, block columns, padding, is_transposed]. It has the padding and not K, so that it is also true of
each shard of a weight that is split along K.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args, get_type_hints

import torch
from torch import Tensor

from tilemul import _native
from tilemul._operands import Operand, Packed, PackedFormat, Scaled, Sparse
from tilemul._program import Program

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# The fields of a Call that a program takes the place of.
KEYWORD_FIELDS = (
    *("bias", "activation", "gate_layout", "c", "beta", "alpha", "out_scale"),
    *("alpha_array", "out_scale_array", "row_weights"),
)
# By what follows the operand's name, the types of its flat arguments.
OPERAND_FIELDS = {
    "": "Tensor",
    "_format": "str?",
    "_layout": "SymInt[]?",
    **dict.fromkeys(("_scale", "_zeros", "_row_scale", "_order", "_positions"), "Tensor?"),
}
# A table, because torch.compile cannot trace a call to the extension.
_CODE_BITS = {format: _native.code_bits(format) for format in get_args(PackedFormat)}
# Axes with the same role must agree or broadcast. That of a batch axis is its place, where -3 is the groups'.
_ROLES: dict[str, dict[int, str | int]] = {
    "a": {-2: "M", -1: "K"},
    "b": {-2: "K", -1: "N"},
    "offsets": {-1: -3},
    "counts": {-1: -3},
    "rows": {-1: "rows"},
}


class Call(NamedTuple):
    """In the schema's order. a and b have two axes or more."""

    a: Tensor
    b: Tensor
    # DTensor keys its cache on the plain values from the first integer on, and a dtype counts as one.
    out_dtype: torch.dtype | None = None
    bias: Tensor | None = None
    activation: str | None = None
    gate_layout: str | None = None
    c: Tensor | None = None
    beta: float | None = None
    alpha: float | None = None
    out_scale: float | None = None
    alpha_array: Tensor | None = None
    out_scale_array: Tensor | None = None
    reduction: str | None = None
    tf32: bool | None = None
    fast_accum: bool | None = None
    kernel_name: str | None = None  # Inductor passes these by name, beside a `kernel` of its own.
    offsets: Tensor | None = None
    counts: Tensor | None = None
    rows: Tensor | None = None
    row_weights: Tensor | None = None
    a_format: str | None = None
    a_layout: list[int] | None = None
    a_scale: Tensor | None = None
    a_zeros: Tensor | None = None
    a_row_scale: Tensor | None = None
    a_order: Tensor | None = None
    a_positions: Tensor | None = None
    b_format: str | None = None
    b_layout: list[int] | None = None
    b_scale: Tensor | None = None
    b_zeros: Tensor | None = None
    b_row_scale: Tensor | None = None
    b_order: Tensor | None = None
    b_positions: Tensor | None = None

    def operand(self, side: str) -> Any:
        """The tensor, Scaled, Packed or Sparse that is "a" or "b"."""
        return unflatten(*_OPERAND_GETTERS[side](self))

    def scalar(self, name: str) -> Any:
        """The number, tensor or None that is "alpha" or "out_scale"."""
        array = getattr(self, f"{name}_array")
        return getattr(self, name) if array is None else array

    @property
    def form(self) -> str:
        """How the operands are grouped: "ragged M", "ragged N", "ragged K", "masked" or "plain"."""
        if self.offsets is None:
            return "plain" if self.counts is None else "masked"
        return "ragged N" if self.a.ndim > 2 else "ragged M" if self.b.ndim > 2 else "ragged K"

    @property
    def ragged_axis(self) -> int:
        """The axis of the result that the offsets cut, or 0."""
        return {"ragged M": -2, "ragged N": -1}.get(self.form, 0)

    @property
    def input_dtype(self) -> torch.dtype:
        """The dense operand's, if there is one."""
        return self.b.dtype if self.b_format is None and self.a_format is not None else self.a.dtype

    @property
    def result_dtype(self) -> torch.dtype:
        if self.out_dtype is not None:
            return self.out_dtype
        a = self.a.dtype, self.a_format, self.a_scale is not None
        b = self.b.dtype, self.b_format, self.b_scale is not None
        return getattr(torch, _native.result_dtype(a, b))

    @property
    def wide_dtype(self) -> torch.dtype:
        """Of the epilogue's arithmetic."""
        return torch.float64 if self.input_dtype == torch.float64 else torch.float32

    @property
    def usual_dtype(self) -> torch.dtype:
        """Of the results that an epilogue program does not cast."""
        dtype = self.result_dtype
        return torch.float32 if self.out_dtype is None and not dtype.is_floating_point else dtype

    @property
    def kept_dtype(self) -> torch.dtype:
        """Of what a forward pass keeps. An `out_dtype` may widen it, but does not narrow it."""
        natural = self._replace(out_dtype=None).usual_dtype
        return self.usual_dtype if self.usual_dtype.itemsize > natural.itemsize else natural

    def as_program(self) -> tuple[Program, list[Any]]:
        """The keywords' preset, and its arguments."""
        given = {"bias": self.bias, "c": None if self.beta == 0 else self.c}
        if self.bias is not None and self.bias.ndim == 2 and self.form != "plain":
            given["bias"] = self.bias.unsqueeze(-1 if self.form == "ragged N" else -2)
        if self.row_weights is not None:
            given["row_weights"] = self.row_weights.unsqueeze(-1)
        for name in ("alpha", "out_scale"):
            value = self.scalar(name)
            if isinstance(value, Tensor) or value != 1:
                given[name] = value
        names = tuple(name for name, value in given.items() if value is not None)
        program = _preset(self.a.is_cuda, self.activation or "none", self.gate_layout or "halves", names)
        given["beta"] = 1.0 if self.beta is None else self.beta
        # An array of one element may have any number of axes.
        for name in {"alpha", "out_scale"} & given.keys():
            if isinstance(given[name], Tensor) and given[name].ndim > 0 and given[name].numel() == 1:
                given[name] = given[name].reshape(())
        return program, [given[name] for name in program.names]

    @property
    def result_shape(self) -> list[Any]:
        return self.result_shapes(self.activation or "none")[0]

    def result_shapes(self, epilogue: object) -> list[list[Any]]:
        """For the name of an activation, or a program's handle. Those of scales may be wrong."""
        shapes = {side: self.operand(side).shape for side in "ab"}
        indices = {"offsets": self.offsets, "counts": self.counts, "rows": self.rows}
        shapes |= {name: array.shape for name, array in indices.items() if array is not None}
        return _result_shapes(shapes, epilogue)


_OPERAND_GETTERS = {side: operator.attrgetter(*(side + each for each in OPERAND_FIELDS)) for side in "ab"}


@functools.cache
def _preset(on_gpu: bool, activation: str, gate_layout: str, given: tuple[str, ...]) -> Program:
    return Program(_native.programs.preset(on_gpu, activation, gate_layout, given))


def _result_shapes(shapes: dict[str, Sequence[Any]], epilogue: object) -> list[list[Any]]:
    """The core takes numbers, and a symbolic size that gives its number is specialised.

    So where one is among the sizes that must agree, the core gets a stand-in for them all, by which it shows
    where each extent of the result comes from.
    """
    if all(type(size) is int for shape in shapes.values() for size in shape):
        return list(map(list, _native.result_shapes(epilogue, **shapes)))
    roles = {
        name: [_ROLES[name].get(axis, axis) for axis in range(-len(shape), 0)]
        for name, shape in shapes.items()
    }
    if "rows" in shapes and len(shapes["b"]) == 2:  # Along a ragged K, they pick from any number of b's.
        roles["b"][0], roles["rows"] = "rows", ["K"] * len(shapes["rows"])
    sizes = defaultdict(list)
    for name, shape in shapes.items():
        for role, size in zip(roles[name], shape, strict=True):
            sizes[role].append(size)
    symbolic = [role for role in sizes if not all(isinstance(size, int) for size in sizes[role])]
    # Odd multiples of a large power of two, so that each is still recognised once it is halved or doubled.
    stand_ins = {role: (2 * index + 1) << 40 for index, role in enumerate(symbolic)}
    numbers = {name: list(map(stand_ins.get, roles[name], shape)) for name, shape in shapes.items()}

    def restore(extent: int) -> Any:
        for role, stand_in in stand_ins.items():
            if stand_in in (extent, 2 * extent, extent / 2):
                first, *others = sizes[role][:2]  # The indices' length is for the real kernel to compare.
                size = torch.broadcast_shapes([first], others)[0] if others else first
                return size * 2 if extent > stand_in else size // (stand_in // extent)
        return extent

    return [list(map(restore, shape)) for shape in _native.result_shapes(epilogue, **numbers)]


def _capacity(elements: Tensor, format: str) -> int:
    """How many columns a row of codes or of kept values has room for."""
    extent: int = elements.shape[-1]
    return extent * 8 // _CODE_BITS[format] if format in _CODE_BITS else 2 * extent


def is_column_major(tensor: Tensor) -> bool:
    return bool(tensor.ndim >= 2 and tensor.stride(-2) == 1 and tensor.stride(-1) != 1)


def copy_in_layout(tensor: Tensor, column_major: bool) -> Tensor:
    if column_major:
        return copy_in_layout(tensor.mT, False).mT
    return tensor.clone(memory_format=torch.contiguous_format)


def reshape_result(result: Tensor, shape: Sequence[int]) -> Tensor:
    """result.view(shape), for a result that nothing else holds, without autograd taking it for a view.

    A view that is changed in place loses its hooks, and FSDP relies on one.
    """
    reshaped: Tensor = torch.ops.aten._unsafe_view.default(result, shape)
    return reshaped


def field_name(side: str, field: str) -> str:
    """What Call calls an array of an operand."""
    return side if field in ("data", "codes", "values") else f"{side}_{field}"


def flatten(side: str, operand: Any) -> dict[str, Any]:
    """By name, those of its flat arguments that are set."""
    if not isinstance(operand, Operand):
        return {side: operand}
    fields = {field_name(side, field): array for field, array in operand.arrays.items()}
    if isinstance(operand, Scaled):
        return {**fields, f"{side}_format": "scaled", f"{side}_layout": [*operand.block, 0, 0]}
    assert isinstance(operand, (Packed, Sparse))
    format = operand.format if isinstance(operand, Packed) else "sparse"
    block = (1, operand.group_size) if isinstance(operand, Packed) else operand.block
    padding = _capacity(fields[side], format) - operand.columns
    layout = [*block, padding, int(operand.is_transposed)]
    return {**fields, f"{side}_format": format, f"{side}_layout": layout}


def unflatten(
    elements: Tensor,
    format: Any = None,
    layout: Any = None,
    scale: Tensor | None = None,
    zeros: Tensor | None = None,
    row_scale: Tensor | None = None,
    order: Tensor | None = None,
    positions: Tensor | None = None,
) -> Any:
    """The operand with these flat arguments, which are in the order of OPERAND_FIELDS."""
    if format is None:
        return elements
    block_rows, block_columns, padding, is_transposed = layout
    if format == "scaled":
        return Scaled(elements, scale, (block_rows, block_columns))
    columns = _capacity(elements, format) - padding
    if format == "sparse":
        return Sparse(columns, elements, positions, scale, (block_rows, block_columns), bool(is_transposed))
    return Packed(
        format, columns, block_columns, elements, scale, zeros, row_scale, order, bool(is_transposed)
    )


def parameters() -> str:
    """Those of an operator's schema that make a Call."""
    words = {
        Tensor | None: "Tensor",
        torch.dtype | None: "ScalarType",
        str | None: "str",
        float | None: "float",
        bool | None: "bool",
        list[int] | None: "SymInt[]",
    }
    optional = [f"{words[kind]}? {name}=None" for name, kind in list(get_type_hints(Call).items())[2:]]
    return f"Tensor a, Tensor b, {', '.join(optional)}"
