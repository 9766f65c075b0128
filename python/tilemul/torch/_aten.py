"""PyTorch's dense matmul operators, translated into multiplies.

A translation takes the operator's arguments and gives the operands and the keywords. It raises Declined for
whatever PyTorch would refuse or compute differently, so that PyTorch's kernel gives its own answer or error.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul.torch._call import FLOATS

Multiply = tuple[Any, Any, dict[str, Any]]

_DENSE = (*FLOATS, torch.float64)
_GROUPED_ROW_BYTES = 16


class Declined(Exception):
    """The reason that a call is left to PyTorch."""


def check_operands(ranks: tuple[int, int], a: Tensor, b: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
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
    check_operands(ranks, a, b, _DENSE)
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
    if use_gelu and a.is_xpu:
        raise Declined("tilemul does not know which GELU PyTorch has on xpu")
    gelu = "gelu_tanh" if a.is_cuda else "gelu"  # As PyTorch's own kernels differ.
    return a, b, {**keywords, "activation": gelu if use_gelu else "relu"}


def _int_mm(a: Tensor, b: Tensor, out: Tensor | None = None) -> Multiply:
    check_operands((2, 2), a, b, (torch.int8,))
    return a, b, {"out": out, "out_dtype": torch.int32}


def grouped_result(
    a: Tensor, b: Tensor, offs: Tensor | None, dtype: torch.dtype, out: Tensor | None
) -> Tensor:
    """`out`, or a new tensor with PyTorch's padding of the rows, which compiled code counts on."""
    if {a.ndim, b.ndim} - {2, 3} or (offs is not None and offs.ndim != 1):
        raise Declined("the operands' axes are not those that the operator takes")
    leading = a.shape[:-2] if offs is None else offs.shape if a.ndim == b.ndim else ()
    columns, multiple = b.shape[-1], _GROUPED_ROW_BYTES // dtype.itemsize
    rows, row_stride = a.shape[-2], -(-columns // multiple) * multiple
    shape, strides = (*leading, rows, columns), (rows * row_stride, row_stride, 1)[1 - len(leading) :]
    if out is None:
        return a.new_empty_strided(shape, strides, dtype=dtype)
    if out.dtype != dtype:
        raise Declined(f"out has dtype {out.dtype}")
    return out if out.numel() else out.resize_(shape)


def _grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Multiply:
    if a.dtype not in FLOATS or bias is not None or out_dtype not in (None, a.dtype):
        raise Declined(
            "PyTorch defines it only for 16-bit and 32-bit floats, with no bias or other out_dtype"
        )
    return a, b, {"offsets": offs, "out": grouped_result(a, b, offs, a.dtype, out)}


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.mv(a.unsqueeze(0), b).squeeze(0)


def _addbmm(addend: Tensor, a: Tensor, b: Tensor, **keywords: Any) -> Tensor:
    """The batches become one long K."""
    if a.ndim != 3 or b.ndim != 3 or a.shape[0] != b.shape[0]:
        raise Declined("the operands' axes are not those that the operator takes")
    return torch.addmm(addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **keywords)


TRANSLATIONS: dict[str, Callable[..., Multiply]] = {
    "_addmm_activation": _addmm_activation,
    "_addmm_activation.out": _addmm_activation,
    "_int_mm": _int_mm,
    "_int_mm.out": _int_mm,
    "_grouped_mm": _grouped_mm,
    "_grouped_mm.out": _grouped_mm,
}
for _plain, _adding, _ranks in (("mm", "addmm", (2, 2)), ("bmm", "baddbmm", (3, 3)), ("mv", "addmv", (2, 1))):
    for _overload in ("", ".out") if _plain == "mv" else ("", ".out", ".dtype", ".dtype_out"):
        TRANSLATIONS[_plain + _overload] = functools.partial(_product, _ranks)
        TRANSLATIONS[_adding + _overload] = functools.partial(_sum, _ranks)
    TRANSLATIONS[f"{_adding}_"] = functools.partial(_sum_in_place, _ranks)

# In terms of the operators above. That is no faster, and so is done only for batch invariance.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "dot": _dot,
    "vdot": lambda a, b: _dot(a.conj(), b),
    "addbmm": _addbmm,
    "addbmm.out": _addbmm,
    "addbmm_": lambda addend, a, b, **scalars: _addbmm(addend, a, b, out=addend, **scalars),
    "_foreach_mm": lambda lefts, rights: [torch.mm(a, b) for a, b in zip(lefts, rights, strict=True)],
}

# These are counted and never rerouted.
IN_OWN_FORMATS = (
    "_cslt_sparse_mm",
    "_dyn_quant_matmul_4bit",
    "_mixed_dtypes_linear",
    "_sparse_semi_structured_addmm",
    "_sparse_semi_structured_linear",
    "_sparse_semi_structured_mm",
    "_weight_int4pack_mm",
    "_weight_int4pack_mm_for_cpu",
    "_weight_int8pack_mm",
)
