"""PyTorch's matmul operators, translated into multiplies.

A translation takes the operator's arguments and gives the operands and the keywords. It raises Declined for
whatever PyTorch would refuse or compute differently, so that PyTorch's kernel gives its own answer or error.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul._operands import Scaled
from tilemul.torch._call import FLOATS

Multiply = tuple[Any, Any, dict[str, Any]]

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_DENSE = (*FLOATS, torch.float64)
_SCALE_BLOCK = 128
_GROUPED_ROW_BYTES = 16


class Declined(Exception):
    """The reason that a call is left to PyTorch."""


def _check(ranks: tuple[int, int], a: Tensor, b: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    if a.dtype not in dtypes or b.dtype not in dtypes:
        raise Declined(f"tilemul has no such product of {a.dtype} and {b.dtype}")
    if (a.ndim, b.ndim) != ranks or (ranks[0] == 3 and a.shape[0] != b.shape[0]):
        raise Declined("the operands' axes are not those that the operator takes")


def _product(
    ranks: tuple[int, int],
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Multiply:
    _check(ranks, a, b, _DENSE)
    if out_dtype is None:
        # Naming the dtype has the extension refuse an `out` of another.
        return a, b, {} if out is None else {"out": out, "out_dtype": a.dtype}
    if out_dtype != a.dtype and (out_dtype != torch.float32 or a.element_size() != 2):
        raise Declined(f"out_dtype is {out_dtype}")
    return a, b, {"out": out, "out_dtype": out_dtype}


def _sum(
    ranks: tuple[int, int],
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Multiply:
    _, _, keywords = _product(ranks, a, b, out_dtype, out)
    if addend.dtype not in (a.dtype, out_dtype):
        raise Declined(f"the addend has dtype {addend.dtype}")
    if alpha == 0:
        raise Declined("alpha is 0, with which PyTorch may not read the operands")
    if beta == 1 and addend.ndim == 1 and ranks[1] > 1:
        keywords["bias"] = addend
    else:
        keywords.update(c=addend, beta=beta)
    keywords["alpha"] = alpha
    return a, b, keywords


def _sum_in_place(ranks: tuple[int, int], addend: Tensor, a: Tensor, b: Tensor, **scalars: Any) -> Multiply:
    if addend.numel() == 0:  # Unlike an `out`, it may not be resized.
        raise Declined("the tensor is empty")
    return _sum(ranks, addend, a, b, out=addend, **scalars)


def _addmm_activation(
    addend: Tensor, a: Tensor, b: Tensor, *, use_gelu: bool = False, **rest: Any
) -> Multiply:
    _, _, keywords = _sum((2, 2), addend, a, b, **rest)
    gelu = "gelu_tanh" if a.is_cuda else "gelu"  # As PyTorch's own kernels differ.
    return a, b, {**keywords, "activation": gelu if use_gelu else "relu"}


def _int_mm(a: Tensor, b: Tensor, out: Tensor | None = None) -> Multiply:
    _check((2, 2), a, b, (torch.int8,))
    return a, b, {"out": out, "out_dtype": torch.int32}


def _scaled(data: Tensor, scale: Tensor) -> Scaled:
    """For [rows, K]. Where two of PyTorch's recipes give a scale the same shape, they mean the same."""
    if scale.dtype == torch.float32 and scale.numel() == 1:
        return Scaled(data, scale, (-1, -1))
    if scale.dtype == torch.float32 and scale.ndim == 2:
        rows, depth = data.shape
        row_blocks, depth_blocks = -(-rows // _SCALE_BLOCK), -(-depth // _SCALE_BLOCK)
        for shape, block in (
            ((rows, 1), (1, -1)),
            ((rows, depth_blocks), (1, _SCALE_BLOCK)),
            ((row_blocks, depth_blocks), (_SCALE_BLOCK, _SCALE_BLOCK)),
        ):
            if scale.shape == shape:
                return Scaled(data, scale, block)
    raise Declined("the scales are not float32 for a tensor, for rows, or for blocks of 128")


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Multiply:
    _check((2, 2), a, b, _FLOAT8)
    if scale_result is not None:
        raise Declined("scale_result means different things on PyTorch's devices and releases")
    if bias is not None and (a.shape[1] == 0 or bias.numel() != b.shape[1]):
        raise Declined("the bias does not have N elements, or K is 0")
    keywords = {
        "bias": None if bias is None else bias.reshape(-1),
        "out": out,
        "out_dtype": out_dtype or (a.dtype if out is None else out.dtype),
        "fast_accum": use_fast_accum,
    }
    return _scaled(a, scale_a), _scaled(b.mT, scale_b.mT if scale_b.ndim == 2 else scale_b).mT, keywords


def _grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Multiply:
    if a.dtype not in FLOATS or bias is not None or out_dtype not in (None, a.dtype):
        raise Declined(
            "PyTorch defines it only for 16-bit and 32-bit floats, with no bias or other out_dtype"
        )
    if {a.ndim, b.ndim} - {2, 3} or (offs is not None and offs.ndim != 1):
        raise Declined("the operands' axes are not those that the operator takes")
    leading = a.shape[:-2] if offs is None else offs.shape if a.ndim == b.ndim else ()
    # Compiled code counts on PyTorch's padding of the result's rows.
    columns, multiple = b.shape[-1], _GROUPED_ROW_BYTES // a.element_size()
    rows, row_stride = a.shape[-2], -(-columns // multiple) * multiple
    strides = (rows * row_stride, row_stride, 1)[1 - len(leading) :]
    out = a.new_empty_strided((*leading, rows, columns), strides)
    return a, b, {"offsets": offs, "out": out}


TRANSLATIONS: dict[str, Callable[..., Multiply]] = {
    "_addmm_activation": _addmm_activation,
    "_addmm_activation.out": _addmm_activation,
    "_int_mm": _int_mm,
    "_int_mm.out": _int_mm,
    "_scaled_mm": _scaled_mm,
    "_scaled_mm.out": _scaled_mm,
    "_grouped_mm": _grouped_mm,
}
for _plain, _adding, _ranks in (("mm", "addmm", (2, 2)), ("bmm", "baddbmm", (3, 3)), ("mv", "addmv", (2, 1))):
    for _overload in ("", ".out") if _plain == "mv" else ("", ".out", ".dtype", ".dtype_out"):
        TRANSLATIONS[_plain + _overload] = functools.partial(_product, _ranks)
        TRANSLATIONS[_adding + _overload] = functools.partial(_sum, _ranks)
    TRANSLATIONS[f"{_adding}_"] = functools.partial(_sum_in_place, _ranks)
