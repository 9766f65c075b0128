"""The product of Float8Linear, whose three multiplies run in FP8.

FP8 tensor cores need the axis that is summed to be contiguous. Each of x, w and dy is summed along both of
its axes, so each is rounded in both orientations at once, and the forward pass saves the transposes:

    y = x @ w.T        dx = dy @ w        dw = dy.T @ x
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilemul import _native
from tilemul._dispatch import quantize
from tilemul._operands import Block, Scaled
from tilemul.torch import _conversions, _reuse
from tilemul.torch._library import refuse_tangents
from tilemul.torch._products import as_matrix, result_dtype, training_linear, with_rows_of
from tilemul.torch._reuse import Arrays

_E4M3 = torch.float8_e4m3fn
_LINE, _SQUARE, _ROW = (1, 128), (128, 128), (1, -1)


class _Recipe(NamedTuple):
    """The blocks of each matrix, and of its transpose."""

    x: tuple[Block, Block]
    weight: tuple[Block, Block]
    gradient: tuple[Block, Block]
    keywords: dict[str, Any]


# A multiply with lines in both operands would need a product of scales for every accumulator.
_SAFE = _Recipe((_LINE, _SQUARE), (_SQUARE, _SQUARE), (_LINE, _LINE), {})
_FAST = _Recipe((_ROW, _ROW), (_ROW, _ROW), (_ROW, _ROW), {"fast_accum": True})


def _with_transpose(x: Tensor, blocks: Sequence[Block]) -> Arrays:
    if _native.needs_dispatcher((x,), {}):
        return tuple(_conversions.quantize_with_transpose(x, *blocks[0], *blocks[1]))
    return tuple(_native.quantize_with_transpose(x, *blocks))


def _one_way(x: Tensor, block: Block) -> Arrays:
    rounded = quantize(x, _E4M3, block)
    return rounded.data, rounded.scale


def _rounded(x: Tensor, blocks: Sequence[Block], straight: bool, transposed: bool) -> Arrays:
    """The data and the scale of x and then of its transpose, for those that are wanted."""
    if straight and transposed:
        return _with_transpose(x.detach(), blocks)
    if straight or transposed:
        return _one_way(x.detach(), blocks[0]) if straight else _one_way(x.detach().mT, blocks[1])
    return ()


def _operand(arrays: Arrays, block: Block) -> Scaled:
    data, scale = arrays
    return Scaled(data, scale, block)


def _reused(ctx: Any, weight: Tensor) -> Arrays:
    """Both orientations, or nothing outside reuse_rounded_weights()."""
    blocks = ctx.recipe.weight
    if not ctx.may_reuse:
        return ()
    return _reuse.of_weight(weight, blocks, lambda: _with_transpose(weight.detach(), blocks)) or ()


@torch.compiler.allow_in_graph  # Dynamo fails on the block sizes, and so leaves the insides to AOTAutograd.
class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        is_fast: bool,
        is_gathered: bool,
        is_recorded: bool,
        source: "weakref.ref[Any] | None",
    ) -> Tensor:
        """source: x before its leading axes were merged, or None in a trace."""
        ctx.recipe = recipe = _FAST if is_fast else _SAFE
        needs_x, needs_weight = (is_recorded and each for each in ctx.needs_input_grad[:2])

        def round_x() -> Arrays:
            return _rounded(x, recipe.x, True, needs_weight)

        # nn.Linear saves x for its weight's gradient, so only then is a hidden write to x already an error.
        shares = source is not None and needs_weight
        of_x = _reuse.of_input(source(), is_fast, id(weight), round_x) if shares else round_x()
        ctx.may_reuse, ctx.dtypes = source is not None and not is_gathered, (x.dtype, weight.dtype)
        # The transpose takes the room that the weight's gradient will need later. A frozen or sharded weight
        # has no such room, and so is saved as it is.
        saves_transpose = needs_x and needs_weight and not is_gathered
        of_weight = _reused(ctx, weight) or _rounded(weight, recipe.weight, True, saves_transpose)
        for_x = of_weight[2:] if saves_transpose else [weight] if needs_x else []
        ctx.save_for_backward(*(of_x[2:] or (None, None)), *for_x)
        operands = _operand(of_x[:2], recipe.x[0]), _operand(of_weight[:2], recipe.weight[0])
        return training_linear(*operands, bias, out_dtype=dtype, **recipe.keywords)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        recipe, saved = ctx.recipe, ctx.saved_tensors
        needs_x, needs_weight, needs_bias, *others = ctx.needs_input_grad
        rounded = _rounded(gradient, recipe.gradient, needs_x, needs_weight)
        of_x = of_weight = None
        if needs_x:
            weight = saved[2:]
            if len(weight) == 1:
                weight = _reused(ctx, weight[0])[2:] or _rounded(weight[0], recipe.weight, False, True)
            operands = _operand(rounded[:2], recipe.gradient[0]), _operand(weight, recipe.weight[1])
            of_x = training_linear(*operands, out_dtype=ctx.dtypes[0], **recipe.keywords)
        if needs_weight:
            operands = _operand(rounded[-2:], recipe.gradient[1]), _operand(saved[:2], recipe.x[1])
            of_weight = training_linear(*operands, out_dtype=ctx.dtypes[1], **recipe.keywords)
        return of_x, of_weight, gradient.sum(0) if needs_bias else None, *[None] * len(others)


def float8_linear(x: Tensor, weight: Tensor, bias: Tensor | None, is_fast: bool, is_gathered: bool) -> Tensor:
    """is_gathered: as _reuse.is_gathered_for_each_pass() has it."""
    refuse_tangents({"input": x, "weight": weight, "bias": bias})
    arguments = as_matrix(x), weight, bias, result_dtype(x), is_fast, is_gathered, torch.is_grad_enabled()
    if torch.compiler.is_compiling():
        return with_rows_of(x, _Product.apply(*arguments, None))
    with torch._C._DisableAutocast():  # It would change nothing, but would send each call to the dispatcher.
        return with_rows_of(x, _Product.apply(*arguments, weakref.ref(x)))
