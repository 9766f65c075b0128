"""The products that PyTorch refuses on Hopper, with its signatures and meaning, on tilemul's formats."""

from typing import Any

import torch
from torch import Tensor

from tilemul._dispatch import linear, matmul
from tilemul._operands import Packed, Scaled, Sparse


def _activation(activation: str | None) -> Any:
    if activation not in (None, "none", "relu", "silu"):
        raise ValueError(f'activation is {activation!r}; pass "none", "relu" or "silu"')
    return None if activation == "none" else activation


def mixed_dtypes_linear(
    input: Tensor,
    weight: Packed | Scaled | Tensor,
    scale: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """activation(input @ (weight * scale).T + bias), as torch._mixed_dtypes_linear.

    `weight` is [N, K]: a Packed or Scaled, which holds its own scales, or int8 with a `scale` of shape [N].
    """
    if isinstance(weight, Tensor):
        if weight.dtype != torch.int8 or scale is None:
            raise TypeError(
                f"weight is a tensor of {weight.dtype}; pass int8 [N, K] and its scale as they were before "
                "PyTorch reordered them, or the result of tilemul.pack()"
            )
        weight = Scaled(weight, scale.unsqueeze(-1), (1, -1))
    elif scale is not None:
        raise ValueError(f"weight is a {type(weight).__name__}, which holds its own scales; pass scale=None")
    return linear(input, weight, bias, activation=_activation(activation))


def _sparse(weight: Sparse | Tensor, meta: Tensor | None, columns: int) -> Sparse:
    if isinstance(weight, Sparse) and meta is None:
        return weight
    if isinstance(weight, Sparse) or meta is None or meta.dtype != torch.uint8:
        raise TypeError(
            "pass the result of tilemul.compress() and None for the metadata, or its values and positions; "
            "PyTorch's own metadata has another layout"
        )
    return Sparse(columns, weight, meta)


def _result_dtype(weight: Sparse, out_dtype: torch.dtype | None) -> torch.dtype | None:
    """PyTorch narrows a product of int8 to int8, unless it is told otherwise."""
    is_plain_int8 = weight.values.dtype == torch.int8 and weight.scale is None
    return torch.int8 if out_dtype is None and is_plain_int8 else out_dtype


def sparse_semi_structured_mm(
    mat1: Sparse | Tensor, mat1_meta: Tensor | None, mat2: Tensor, *, out_dtype: torch.dtype | None = None
) -> Tensor:
    """mat1 @ mat2, as torch._sparse_semi_structured_mm.

    Pass a Sparse and None, or its values and positions. float32 is multiplied as tf32 on a GPU.
    """
    sparse = _sparse(mat1, mat1_meta, mat2.shape[0])
    return matmul(sparse, mat2, out_dtype=_result_dtype(sparse, out_dtype), tf32=True)


def sparse_semi_structured_addmm(
    input: Tensor,
    mat1: Sparse | Tensor,
    mat1_meta: Tensor | None,
    mat2: Tensor,
    *,
    alpha: float = 1,
    beta: float = 1,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """alpha * mat1 @ mat2 + beta * input, where `input` has one value for each row of the result."""
    sparse = _sparse(mat1, mat1_meta, mat2.shape[0])
    if input.shape != sparse.shape[:1]:
        raise ValueError(f"input has shape {list(input.shape)}; pass one value for each row of mat1")
    out_dtype = _result_dtype(sparse, out_dtype)
    return matmul(sparse, mat2, c=input.unsqueeze(-1), alpha=alpha, beta=beta, out_dtype=out_dtype, tf32=True)


def sparse_semi_structured_linear(
    input: Tensor,
    weight: Sparse | Tensor,
    meta: Tensor | None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(input @ weight.T + bias), as torch._sparse_semi_structured_linear."""
    sparse = _sparse(weight, meta, input.shape[-1])
    out_dtype = _result_dtype(sparse, out_dtype)
    return linear(input, sparse, bias, activation=_activation(activation), out_dtype=out_dtype, tf32=True)
