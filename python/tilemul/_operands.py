"""The operands that carry a format. Each is an immutable record of one framework's arrays, never copied.

Making one reads no element and checks no shape, so that it can hold a tracer's arrays too. The call that
uses it does the checking. docs/reference/formats.md defines the layouts.
"""

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from tilemul import _native
from tilemul._frameworks import dtype_name, has_tracer, register_pytrees, to_float64

Array = Any
Block = tuple[int, int]
Index = int | slice
PackedFormat = Literal["int4", "int8", "float8_e4m3fn", "mxfp4", "nvfp4", "nf4"]


def _to_block(block: Any) -> Block:
    try:
        rows, columns = block
        return operator.index(rows), operator.index(columns)
    except (TypeError, ValueError):
        raise TypeError(
            f"block is {block!r}; pass the extent that one scale covers as two integers, "
            "such as (1, 128), with -1 for a whole axis"
        ) from None


def _index_like(array: Array, indices: tuple[Index, ...], leading: tuple[int, ...]) -> Array:
    """Index an array whose own leading axes broadcast against `leading`."""
    absent = len(leading) + 2 - array.ndim
    if array.ndim <= 2 or absent < 0:
        return array
    own: list[Index] = []
    for axis, index in enumerate(indices[absent:]):
        is_broadcast = array.shape[axis] != leading[absent + axis]
        own.append((slice(None) if isinstance(index, slice) else 0) if is_broadcast else index)
    return array[tuple(own)]


class Operand:
    """What Scaled, Packed and Sparse share."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _array_fields: ClassVar[tuple[str, ...]]  # The first holds the elements.
    __array_ufunc__ = None  # Or NumPy would try to read an operand as a sequence.

    def __post_init__(self) -> None:
        if not hasattr(getattr(self, self._array_fields[0]), "__torch_function__"):
            register_pytrees()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix, or stack of matrices, that this stands for."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays that this holds, by field name."""
        # On Python 3.11, torch.compile cannot trace an assignment expression inside a comprehension.
        return {name: getattr(self, name) for name in self._array_fields if getattr(self, name) is not None}

    @property
    def device(self) -> Any:
        return getattr(self, self._array_fields[0]).device

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays.values())

    def map(self, function: Callable[[Array], Array]) -> Self:
        """The same operand with function(array) in place of each array."""
        return dataclasses.replace(self, **{name: function(array) for name, array in self.arrays.items()})

    def to(self, device: Any) -> Self:
        """The same operand on another device of the same framework."""
        return self.map(
            lambda array: array.to(device=device) if hasattr(array, "to") else array.to_device(device)
        )

    def to_dense(self, dtype: object = "float32") -> Array:
        """The matrix that this stands for, computed in float32 and rounded once."""
        if hasattr(getattr(self, self._array_fields[0]), "__torch_function__"):
            import torch

            if torch.compiler.is_dynamo_compiling():
                from tilemul.torch._verbs import to_dense

                return to_dense(self, dtype)
        if dtype is not None and dtype_name(dtype) == "float64":
            return to_float64(self.to_dense("float32"))
        if has_tracer(self):
            from tilemul.jax import _verbs

            return _verbs.to_dense(operand=self, dtype=dtype)
        return _native.to_dense(self, dtype)[0]

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Self:
        """Select along the leading axes, with integers and slices: experts[3], or experts[8:16]."""
        leading = self.shape[:-2]
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(leading):
            raise IndexError(
                f"an operand of shape {self.shape} has {len(leading)} leading axes, but {len(keys)} were "
                "indexed; its last two axes cannot be, so slice the matrix before converting it"
            )
        indices = tuple(index if isinstance(index, slice) else operator.index(index) for index in keys)
        for index, extent in zip(indices, leading, strict=False):
            if isinstance(index, int) and not -extent <= index < extent:  # JAX would clamp it.
                raise IndexError(f"index {index} is out of range for an operand of shape {self.shape}")
        return self.map(lambda array: _index_like(array, indices, leading))

    def __repr__(self) -> str:
        arrays = self.arrays
        parts = [f"shape={self.shape}"]
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name in arrays:
                parts.append(f"{field.name}={dtype_name(value.dtype)}{list(value.shape)}")
            elif value is not None:
                parts.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Scaled(Operand):
    """FP8 or int8 values and their multipliers.

    Element [..., i, j] is data[..., i, j] * scale[..., i // block[0], j // block[1]], where -1 in `block`
    means the whole axis: (-1, -1) is one scale for the tensor, and (1, -1) one for each row. `scale` is
    float32, bfloat16, float16 or float8_e8m0fnu, with any strides, and its leading axes broadcast.
    """

    data: Array
    scale: Array
    block: Block

    _array_fields = ("data", "scale")

    def __post_init__(self) -> None:
        Operand.__post_init__(self)
        object.__setattr__(self, "block", _to_block(self.block))
        # NumPy's reductions give a scalar object, which unlike any array has no __len__.
        if not hasattr(self.scale, "__len__") and hasattr(self.scale, "__array__"):
            object.__setattr__(self, "scale", self.scale.__array__())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def mT(self) -> "Scaled":
        """The same memory with the last two axes exchanged."""
        scale = self.scale.swapaxes(-1, -2) if self.scale.ndim >= 2 else self.scale
        return Scaled(self.data.swapaxes(-1, -2), scale, (self.block[1], self.block[0]))


class _RowEncoded(Operand):
    """Weights [..., N, K] whose rows are encoded. Transposing one only sets a flag."""

    __slots__ = ()
    columns: int
    is_transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        *leading, rows, _ = getattr(self, self._array_fields[0]).shape
        return (*leading, self.columns, rows) if self.is_transposed else (*leading, rows, self.columns)

    @property
    def mT(self) -> Self:
        """The same memory with the last two axes exchanged."""
        return dataclasses.replace(self, is_transposed=not self.is_transposed)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Packed(_RowEncoded):
    """Low-bit weights [..., N, K], from pack(), Packed.from_codes() or tilemul.checkpoints.

    The element at stored column j of row n is (value(code) - zeros[n, g]) * scale[n, g] * row_scale[n, 0],
    where g = j // group_size. Stored column j is the matrix's column order[j].
    """

    format: PackedFormat
    columns: int  # K.
    group_size: int  # -1 is the whole row.
    codes: Array  # uint8 [..., N, a multiple of 16].
    scale: Array  # [..., N, groups].
    zeros: Array | None = None  # uint8, of scale's shape. Without it the zero is 8 or 128.
    row_scale: Array | None = None  # float32, broadcast to [..., N, 1]. Only for nvfp4.
    order: Array | None = None  # int32 [K], a permutation.
    is_transposed: bool = False

    _array_fields = ("codes", "scale", "zeros", "row_scale", "order")

    @staticmethod
    def from_codes(
        codes: Array,
        scale: Array,
        format: PackedFormat,
        group_size: int,
        *,
        zeros: Array | None = None,
        row_scale: Array | None = None,
        order: Array | None = None,
    ) -> "Packed":
        """Pack `codes`, uint8 [..., N, K] with one code in each element. The other arrays are not copied.

        `order` must hold each column once.
        """
        (packed,) = _native.pack_codes(codes, format)
        weights = Packed(format, codes.shape[-1], group_size, packed, scale, zeros, row_scale, order)
        _native.check(weights)
        return weights

    def to_codes(self) -> Array:
        """The `codes` that from_codes() takes: uint8 [..., N, K], in stored order."""
        return _native.unpack_codes(self)[0]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Sparse(_RowEncoded):
    """Weights [..., N, K] with at most two non-zeros in each four of a row, from compress().

    For float32 it is one in each two. The rows of `values` and `positions` are padded with zeros to a
    multiple of 16 bytes, so that a plain copy of either keeps the alignment that the kernels need.
    """

    columns: int  # K.
    values: Array  # [..., N, about K / 2]: the kept elements.
    positions: Array  # uint8 [..., N, about K / 8], or K / 4 for float32.
    scale: Array | None = None  # As for Scaled, where `values` is FP8 or int8.
    block: Block = (-1, -1)  # Of [N, K], also when transposed.
    is_transposed: bool = False

    _array_fields = ("values", "positions", "scale")

    def __post_init__(self) -> None:
        Operand.__post_init__(self)
        object.__setattr__(self, "block", _to_block(self.block))
