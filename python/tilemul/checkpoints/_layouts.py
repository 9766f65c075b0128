"""One function for each way that other tools lay a quantised weight out. Each gives an operand [N, K].

They are written for host arrays, and a decorator carries any framework's arrays there and back.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import numpy as np

from tilemul import _host, _native
from tilemul._frameworks import identify
from tilemul._host import HostArray, to_column_major
from tilemul._operands import Array, Operand, Packed, Scaled
from tilemul.checkpoints._codes import FLOATS, ceil_div, expect, integer_weights, split_fields
from tilemul.checkpoints._gptq_zeros import Writer, zero_points

_Parameters = ParamSpec("_Parameters")
_OperandT = TypeVar("_OperandT", bound=Operand)

GPTQ_BITS = (4, 2, 3, 8)  # A config that gives none has the first.
_WORD_BITS = 32
_AWQ_FIELD_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


def _on_host(convert: Callable[_Parameters, _OperandT]) -> Callable[_Parameters, _OperandT]:
    """The result is of the first argument's framework, and on its device."""
    signature = inspect.signature(convert)

    @functools.wraps(convert)
    def converting(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _OperandT:
        bound = signature.bind(*arguments, **keywords)
        first_name, first = next(iter(bound.arguments.items()))
        place = _host.placer(_host.framework_of(first, first_name), first.device)
        for name, value in bound.arguments.items():
            if signature.parameters[name].annotation is Array or identify(value, name):
                bound.arguments[name] = _host.to_host(value, name)
        return convert(*bound.args, **bound.kwargs).map(place)

    return converting


def _expect_bits(bits: int, widths: tuple[int, ...]) -> None:
    if bits not in widths:
        raise NotImplementedError(f"{bits!r}-bit weights are not read in this format, only {sorted(widths)}")


def _infer_group_size(columns: int, groups: int, group_index: HostArray | None = None) -> int:
    if groups <= 1:
        return -1
    if group_index is not None:
        return max(int((group_index == 0).sum()), 1)
    sizes = {1 << power for power in range(columns.bit_length()) if ceil_div(columns, 1 << power) == groups}
    if columns % (32 * groups) == 0:
        sizes.add(columns // groups)
    if len(sizes) != 1:
        raise ValueError(f"{groups} groups over {columns} columns do not settle their size; pass group_size")
    return sizes.pop()


@_on_host
def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    bits: int = 4,
    v2: bool = False,
    *,
    group_size: int | None = None,
    sym: bool = False,
    quantizer: str | None = None,
    model_bits: int | None = None,
) -> Packed:
    """A GPTQ layer of 2, 3, 4 or 8 bits, with or without act-order. 2 and 3 bits are held as int4.

    `v2` says that the checkpoint's format is "gptq_v2". The older "gptq" stores each zero point less one.
    `sym` is the config's. `quantizer` names the layer's writer, as in "gptqmodel:7.7.0" or "autogptq".
    `model_bits` is the config's `bits`, where its `dynamic` gives this layer others.
    """
    _expect_bits(bits, GPTQ_BITS)
    _expect_bits(bits if model_bits is None else model_bits, GPTQ_BITS)
    expect(qweight, "qweight", ("int32",), (f"K * {bits} / 32", "N"))
    rows = qweight.shape[1]
    expect(scales, "scales", FLOATS, ("groups", rows))
    expect(qzeros, "qzeros", ("int32",), (len(scales), ceil_div(rows * bits, _WORD_BITS)))
    codes = split_fields(qweight.T, bits)
    if g_idx is not None and ceil_div(g_idx.size * bits, _WORD_BITS) == len(qweight):
        codes = codes[:, : g_idx.size]
    zeros = zero_points(codes, qzeros, bits, v2, sym, Writer.of(quantizer, model_bits))
    if group_size is None:
        group_size = _infer_group_size(codes.shape[1], len(scales), g_idx)
    return integer_weights(codes, bits, scales.T, zeros.T, group_size, g_idx)


def _split_awq(words: HostArray) -> HostArray:
    fields = split_fields(words, 4).reshape(*words.shape, 8)
    return np.take(fields, _AWQ_FIELD_OF_COLUMN, axis=2).reshape(len(words), 8 * words.shape[1])


@_on_host
def from_awq(qweight: Array, qzeros: Array, scales: Array, *, group_size: int | None = None) -> Packed:
    """A 4-bit AWQ layer in the "gemm" layout."""
    expect(qweight, "qweight", ("int32",), ("K", "N / 8"))
    expect(scales, "scales", FLOATS, ("groups", 8 * qweight.shape[1]))
    expect(qzeros, "qzeros", ("int32",), (len(scales), qweight.shape[1]))
    if group_size is None:
        group_size = _infer_group_size(len(qweight), len(scales))
    return integer_weights(_split_awq(qweight).T, 4, scales.T, _split_awq(qzeros).T, group_size)


@_on_host
def from_pack_quantized(
    weight_packed: Array,
    weight_scale: Array,
    weight_shape: Sequence[int],
    weight_zero_point: Array | None = None,
    weight_g_idx: Array | None = None,
    bits: int = 4,
    *,
    group_size: int | None = None,
) -> Packed:
    """A compressed-tensors "pack-quantized" layer of 2, 4 or 8 bits."""
    _expect_bits(bits, (2, 4, 8))  # Other widths have two layouts, and a file does not say which it has.
    expect(np.asarray(weight_shape), "weight_shape", ("int32", "int64"), (2,))
    rows, columns = map(int, weight_shape)
    expect(weight_packed, "weight_packed", ("int32",), (rows, ceil_div(columns * bits, _WORD_BITS)))
    if weight_scale.size == 1:
        weight_scale = weight_scale.reshape(1, 1).repeat(rows, axis=0)
    expect(weight_scale, "weight_scale", FLOATS, (rows, "groups"))
    groups = weight_scale.shape[1]
    zeros = np.full((rows, groups), 1 << (bits - 1), np.uint8)
    if weight_zero_point is not None and weight_zero_point.dtype == np.int8:
        if weight_zero_point.size != 1:
            expect(weight_zero_point, "weight_zero_point", ("int8",), (rows, groups))
        zeros += weight_zero_point.view(np.uint8)
    elif weight_zero_point is not None:
        word_rows = ceil_div(rows * bits, _WORD_BITS)
        expect(weight_zero_point, "weight_zero_point", ("int32",), (word_rows, groups))
        zeros = split_fields(weight_zero_point.T, bits)[:, :rows].T
    if weight_g_idx is not None and (weight_g_idx == -1).all():  # The package's mark for no order.
        weight_g_idx = None
    if group_size is None:
        group_size = _infer_group_size(columns, groups, weight_g_idx)
    codes = split_fields(weight_packed, bits)[:, :columns]
    return integer_weights(codes, bits, weight_scale, zeros, group_size, weight_g_idx)


@_on_host
def from_block_fp8(weight: Array, weight_scale_inv: Array, block: Sequence[int] = (128, 128)) -> Scaled:
    """FP8 or int8 values, and a multiplier for each block, as in DeepSeek-V3. -1 is a whole axis."""
    expect(weight, "weight", ("float8_e4m3fn", "float8_e5m2", "int8"), ("N", "K"))
    rows, columns = block
    scale = weight_scale_inv
    if scale.ndim < 2 and columns == -1:
        scale = scale.reshape(-1, 1)
    weights = Scaled(weight, scale, (rows, columns))
    _native.check(weights)
    return weights


@_on_host
def from_mxfp4(blocks: Array, scales: Array) -> Packed:
    """MXFP4 weights or experts: uint8 blocks [..., N, K / 32, 16] as in gpt-oss, or [..., N, K / 2]."""
    expect(scales, "scales", ("uint8", "float8_e8m0fnu"), (*scales.shape[:-2], "N", "K / 32"))
    flat_shape = (*scales.shape[:-1], 16 * scales.shape[-1])
    expect(blocks, "blocks", ("uint8",), flat_shape if blocks.ndim == scales.ndim else (*scales.shape, 16))
    codes = split_fields(blocks.reshape(flat_shape), 4)
    return Packed.from_codes(codes, to_column_major(scales).view("float8_e8m0fnu"), "mxfp4", 32)


@_on_host
def from_nvfp4(
    weight: Array,
    weight_scale: Array,
    *,
    weight_scale_2: Array | None = None,
    weight_global_scale: Array | None = None,
) -> Packed:
    """An NVFP4 layer, with ModelOpt's multiplier `weight_scale_2` or compressed-tensors' divisor."""
    if (weight_scale_2 is None) == (weight_global_scale is None):
        raise TypeError("pass either weight_scale_2 or weight_global_scale, whichever the checkpoint has")
    expect(weight, "weight", ("uint8",), ("N", "K / 2"))
    expect(weight_scale, "weight_scale", ("float8_e4m3fn",), (len(weight), ceil_div(weight.shape[1], 8)))
    outer = np.asarray(weight_global_scale if weight_scale_2 is None else weight_scale_2, np.float32)
    if outer.size != 1:
        raise NotImplementedError(
            f"a layer with {outer.size} global scales, as in a fused projection, is not read; "
            "pass each part with its own"
        )
    row_scale = (1 / outer if weight_scale_2 is None else outer).reshape(1, 1)
    codes = split_fields(weight, 4)
    return Packed.from_codes(codes, to_column_major(weight_scale), "nvfp4", 16, row_scale=row_scale)
