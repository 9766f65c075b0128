"""The product of a frozen layer, and what it shares with _float8.py."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul import _native
from tilemul._dispatch import linear, quantize
from tilemul._operands import Operand, Packed, Scaled, Sparse
from tilemul.torch import _precision, _verbs
from tilemul.torch._call import FLOATS, OPERAND_FIELDS, flatten, reshape_result, unflatten
from tilemul.torch._layer_operator import Operator
from tilemul.torch._library import may_bypass_dispatcher, refuse_tangents


def result_dtype(x: Tensor) -> torch.dtype:
    is_autocast = (
        torch._C._is_any_autocast_enabled() and not x.is_meta and torch.is_autocast_enabled(x.device.type)
    )
    return torch.get_autocast_dtype(x.device.type) if is_autocast else x.dtype


def as_matrix(x: Tensor) -> Tensor:
    return x.unsqueeze(0) if x.ndim == 1 else x.flatten(0, -2)


def with_rows_of(x: Tensor, matrix: Tensor) -> Tensor:
    """The inverse of as_matrix(x), for a matrix with any number of columns."""
    return matrix if x.ndim == 2 else reshape_result(matrix, (*x.shape[:-1], matrix.shape[-1]))


def training_linear(x: Any, w: Operand, bias: Tensor | None = None, **keywords: Any) -> Tensor:
    """linear(), with the forward pass's settings in a backward pass. The operator has that, at more cost."""
    if not may_bypass_dispatcher((x, w, bias)):
        return _verbs.linear(x, w, bias, **keywords)
    elements = x.data if isinstance(x, Scaled) else x
    return _native.linear(
        x, w, bias, **_precision.for_operator(elements.dtype, _precision.scope_of(elements)) | keywords
    )


def takes_rounded_input(weight: Operand) -> bool:
    """Whether quantize_input goes with it."""
    if not isinstance(weight, Packed):
        return isinstance(weight, Scaled)
    if weight.codes.is_cpu or weight.codes.is_meta:
        return weight.format in ("int4", "mxfp4")
    return weight.codes.is_cuda and weight.format in ("int4", "mxfp4", "nvfp4", "nf4")


# Whether x is rounded depends on its rows and on the settings, which a compiled graph does not know.
linear_by_packed = Operator(
    "eight_bit_linear",
    {"x": "Tensor", "w": "Weight", "bias": "Tensor?", "reduction": "str?"},
    "Tensor",
    _native.eight_bit_linear,
    lambda x, w, **_: x.new_empty(x.shape[0], w.shape[0]),
)


def _product(
    verb: Callable[..., Tensor],
    x: Tensor,
    weight: Any,
    bias: Tensor | None,
    quantize_input: bool,
    dtype: torch.dtype,
) -> Tensor:
    if not quantize_input:
        # Beside the error of a compact weight, that of tf32 is nothing, and a GPU is far faster with it.
        return verb(_as_input(x, weight, dtype), weight, bias, out_dtype=dtype, tf32=True)
    if isinstance(weight, Packed):
        result: Tensor = linear_by_packed(x=x.to(dtype), w=weight, bias=bias, reduction=None)
        return result
    return verb(quantize(x, weight.data.dtype, (1, weight.block[1])), weight, bias, out_dtype=dtype)


def _as_input(x: Tensor, weight: Operand, dtype: torch.dtype) -> Tensor:
    """A Sparse goes only with its own dtype, which stays as it is when the model is cast."""
    wanted = weight.values.dtype if isinstance(weight, Sparse) else dtype
    return x if x.dtype == wanted else x.to(wanted)


# Dynamo leaves the insides of this function to AOTAutograd, since it fails on the block sizes.
@torch.compiler.allow_in_graph
class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, quantize_input: bool, *flat: Any) -> Tensor:
        elements, format, layout, *arrays = flat
        ctx.encoding = format, layout
        ctx.save_for_backward(elements, *arrays)
        dtype = result_dtype(x)
        with torch._C._DisableAutocast():
            return _product(training_linear, x, unflatten(*flat), bias, quantize_input, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, needs_bias, *others = ctx.needs_input_grad
        of_x = of_bias = None
        if needs_x:
            elements, *arrays = ctx.saved_tensors
            weight = unflatten(elements, *ctx.encoding, *arrays)
            with torch._C._DisableAutocast():
                of_x = training_linear(_as_input(gradient, weight, gradient.dtype), weight.mT, tf32=True)
        if needs_bias:
            of_bias = gradient.unsqueeze(0).sum(tuple(range(gradient.ndim)), dtype=torch.float32)
        return of_x, of_bias, *[None] * len(others)


def _takes_own_backward(x: Tensor, weight: Operand, bias: Tensor | None, quantize_input: bool) -> bool:
    if quantize_input:  # Rounding has no derivative.
        return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, bias))
    # The operator's derivative gives the same, but takes the host several times as long.
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.dtype in FLOATS
        and (bias is None or bias.ndim == 1)
        and not any(array.requires_grad for array in weight.arrays.values())
    )


def frozen_linear(x: Tensor, weight: Operand, bias: Tensor | None, quantize_input: bool) -> Tensor:
    """A Packed rounds x only where that pays. Gradients are always those of the weight-only product."""
    rows = as_matrix(x) if quantize_input else x
    if _takes_own_backward(x, weight, bias, quantize_input):
        refuse_tangents({"input": x, "bias": bias})
        fields = flatten("", weight)
        flat = [fields.get(name) for name in OPERAND_FIELDS]
        y = _FrozenProduct.apply(rows, bias, quantize_input, *flat)
    else:
        y = _product(linear, rows, weight, bias, quantize_input, result_dtype(x))
    return with_rows_of(x, y) if quantize_input else y
