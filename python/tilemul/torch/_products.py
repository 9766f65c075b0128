"""The product of a frozen layer that rounds its input to 8 bits, and what it shares with _float8.py."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul import _native
from tilemul._dispatch import linear, quantize
from tilemul._operands import Operand, Packed, Scaled
from tilemul.torch import _precision, _verbs
from tilemul.torch._call import reshape_result
from tilemul.torch._layer_operator import Operator
from tilemul.torch._library import refuse_tangents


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


def training_linear(x: Any, w: Scaled | Packed, bias: Tensor | None = None, **keywords: Any) -> Tensor:
    """linear(), with the forward pass's settings in a backward pass. The operator has that, at more cost."""
    if _native.needs_dispatcher((x, w, bias), keywords):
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


def _eight_bit_linear(
    verb: Callable[..., Tensor], x: Tensor, weight: Scaled | Packed, bias: Tensor | None
) -> Tensor:
    if isinstance(weight, Packed):
        result: Tensor = linear_by_packed(x=x.to(result_dtype(x)), w=weight, bias=bias, reduction=None)
        return result
    return verb(quantize(x, weight.data.dtype, (1, weight.block[1])), weight, bias, out_dtype=result_dtype(x))


# Dynamo leaves the insides of this function to AOTAutograd, since it fails on the block sizes.
@torch.compiler.allow_in_graph
class _EightBitProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, is_packed: bool, *fields: Any) -> Tensor:
        ctx.weight = weight = Packed(*fields) if is_packed else Scaled(fields[0], fields[1], fields[2:])
        return _eight_bit_linear(training_linear, x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, needs_bias, *others = ctx.needs_input_grad
        x_gradient = training_linear(gradient, ctx.weight.mT, tf32=True) if needs_x else None
        return x_gradient, gradient.sum(0) if needs_bias else None, *[None] * len(others)


def eight_bit_linear(x: Tensor, weight: Scaled | Packed, bias: Tensor | None) -> Tensor:
    """Rounds x to 8 bits, for a Packed only where that pays. Gradients are the weight-only product's."""
    matrix = as_matrix(x)
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, bias)):
        refuse_tangents({"input": x, "bias": bias})
        fields: tuple[Any, ...]
        if isinstance(weight, Scaled):
            fields = (weight.data, weight.scale, *weight.block)
        else:
            fields = (
                weight.format,
                weight.columns,
                weight.group_size,
                weight.codes,
                weight.scale,
                weight.zeros,
                weight.row_scale,
                weight.order,
            )
        return with_rows_of(x, _EightBitProduct.apply(matrix, bias, isinstance(weight, Packed), *fields))
    return with_rows_of(x, _eight_bit_linear(linear, matrix, weight, bias))
