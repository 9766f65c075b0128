"""PyTorch's elementwise operators and reductions, in the terms of an epilogue program.

A program skips the roundings between operators, as Inductor's kernels do. So nothing is here whose result
would then be further off than rounding explains: no comparison of two tensors, and no test for equality.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from tilemul import ops
from tilemul._expression import Expression, to_expression
from tilemul.torch._call import FLOATS
from tilemul.torch._compiler.nodes import CONVERT, RESHAPES, aten, is_tensor, value


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


def _overloads(packet: Any) -> tuple[Any, Any]:
    return packet.Tensor, packet.Scalar


_POWERS = (-2, -1, -0.5, 0.5, 1, 2, 3, 4)
_ORDERINGS: dict[Any, Callable[..., Any]] = {
    aten.lt.Scalar: lambda x, y: x < y,
    aten.le.Scalar: lambda x, y: x <= y,
    aten.gt.Scalar: lambda x, y: x > y,
    aten.ge.Scalar: lambda x, y: x >= y,
}
_CONDITIONS: dict[Any, Callable[..., Any]] = {
    **_ORDERINGS,
    **dict.fromkeys((aten.bitwise_and.Tensor, aten.logical_and.default), lambda x, y: x & y),
    **dict.fromkeys((aten.bitwise_or.Tensor, aten.logical_or.default), lambda x, y: x | y),
    **dict.fromkeys((aten.bitwise_not.default, aten.logical_not.default), lambda x: ~x),
}
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(_overloads(aten.add), lambda x, y, alpha=1: x + _scaled(y, alpha)),
    **dict.fromkeys(_overloads(aten.sub), lambda x, y, alpha=1: x - _scaled(y, alpha)),
    **dict.fromkeys(_overloads(aten.mul), lambda x, y: x * y if isinstance(y, Expression) else _scaled(x, y)),
    **dict.fromkeys(_overloads(aten.div), lambda x, y: x / y),
    **{
        getattr(aten, name).default: getattr(ops, name)
        for name in (
            "abs",
            "erf",
            "exp",
            "log",
            "maximum",
            "minimum",
            "relu",
            "rsqrt",
            "sigmoid",
            "sqrt",
            "tanh",
        )
    },
    aten.neg.default: lambda x: -x,
    aten.reciprocal.default: lambda x: 1 / x,
    aten.pow.Tensor_Scalar: lambda x, power: x**power,
    aten.where.self: ops.where,
    aten.clamp.default: _clamp,
    aten.clamp_min.default: ops.maximum,
    aten.clamp_max.default: ops.minimum,
    aten.clone.default: lambda x, memory_format=None: x,
}


class Elementwise(NamedTuple):
    name: str  # For report(). Empty if it only converts or copies.
    operands: list[Node]
    function: Callable[..., Expression]  # Of the operands' values.


def _rounded(number: float, dtype: torch.dtype) -> float:
    with unset_fake_temporarily():
        return float(torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype))


def _next(number: float, towards: float, dtype: torch.dtype) -> float:
    with unset_fake_temporarily():
        return float(torch.nextafter(*torch.tensor([number, towards], dtype=dtype, device="cpu")))


def _threshold(ordering: Any, number: float, dtype: torch.dtype) -> float:
    """What a value that is not yet rounded to `dtype` compares with, as the rounded one does with `number`.

    That is the last float32, on the side that the ordering parts, which rounds as the number does.
    """
    rounded = _rounded(number, dtype)
    side = math.inf if ordering in (aten.gt.Scalar, aten.le.Scalar) else -math.inf
    middle = (rounded + _next(rounded, side, dtype)) / 2
    if dtype == torch.float32 or rounded == 0 or not math.isfinite(middle):
        return rounded
    return middle if _rounded(middle, dtype) == rounded else _next(middle, -side, torch.float32)


def _argument_of(node: Any, target: Any, *others: Any) -> Any:
    """The first argument, if `node` calls `target` with these after it."""
    is_match = (
        isinstance(node, Node) and node.target is target and not node.kwargs and node.args[1:] == others
    )
    return node.args[0] if is_match else None


def _as_sigmoid(node: Node) -> Elementwise | None:
    """Inductor spells SiLU and its slope with exp(-x) + 1. As one sigmoid, that is cheaper and is shared."""
    if node.target not in (aten.div.Tensor, aten.reciprocal.default) or not all(map(is_tensor, node.args)):
        return None
    *numerator, denominator = node.args
    power = _argument_of(_argument_of(denominator, aten.add.Tensor, 1), aten.exp.default)
    if not is_tensor(negated := _argument_of(power, aten.neg.default)) or value(negated).dtype not in FLOATS:
        return None
    if not numerator:
        return Elementwise("sigmoid", [negated], ops.sigmoid)
    return Elementwise("sigmoid", [*numerator, negated], lambda x, y: x * ops.sigmoid(y))


def _unconverted(node: Any) -> Any:
    while isinstance(node, Node) and (node.target is CONVERT or node.target in RESHAPES):
        node = node.args[0]
    return node


def _is_supported(node: Node) -> bool:
    dtype = value(node).dtype
    if node.target not in (_CONDITIONS if dtype == torch.bool else _ARITHMETIC if dtype in FLOATS else ()):
        return False
    if not all(is_tensor(each) or isinstance(each, (int, float, type(None))) for each in node.args):
        return False
    if not all(isinstance(each, (int, float, torch.memory_format)) for each in node.kwargs.values()):
        return False
    if node.target is aten.pow.Tensor_Scalar:
        return node.args[1] in _POWERS
    # A value less its own conversion measures the very rounding that would be skipped.
    return node.target is not aten.sub.Tensor or _unconverted(node.args[0]) is not _unconverted(node.args[1])


def elementwise(node: Node) -> Elementwise | None:
    if node.op != "call_function" or not is_tensor(node):
        return None
    if node.target is CONVERT:
        return Elementwise("", [node.args[0]], lambda x: x) if value(node).dtype in FLOATS else None
    if not _is_supported(node):
        return None
    function = _CONDITIONS.get(node.target) or _ARITHMETIC[node.target]
    try:
        inspect.signature(function).bind(*node.args, **node.kwargs)
    except TypeError:
        return None

    def apply(*values: Expression) -> Expression:
        rest = iter(values)
        arguments = [next(rest) if isinstance(each, Node) else each for each in node.args]
        if node.target in _ORDERINGS and value(node.args[0]).dtype in FLOATS:
            arguments[1] = _threshold(node.target, node.args[1], value(node.args[0]).dtype)
        return to_expression(function(*arguments, **node.kwargs))

    name = "" if node.target is aten.clone.default else node.target.overloadpacket.__name__
    return _as_sigmoid(node) or Elementwise(
        name, [each for each in node.args if isinstance(each, Node)], apply
    )


def constant_of(node: Node) -> float | None:
    """The number that fills a tensor, as its dtype holds it."""
    place = {aten.full.default: 1, aten.scalar_tensor.default: 0}.get(node.target)
    if place is None or not isinstance(node.args[place], (int, float)) or value(node).dtype not in FLOATS:
        return None
    return _rounded(node.args[place], value(node).dtype)


class Reduction(NamedTuple):
    kind: str  # "sum", "mean" or "amax".
    axis: int  # Of the product: -1 or -2.
    other_axes: list[int]  # Of the tensor, which are left for Inductor to reduce after the rows.


_REDUCTIONS = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), "sum"),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), "mean"),
    aten.amax.default: "amax",
}


def reduction(node: Node) -> Reduction | None:
    """One of whole rows or of whole columns."""
    kind = _REDUCTIONS.get(node.target)
    if kind is None or node.kwargs.keys() - {"dtype"} or value(node).dtype not in FLOATS:
        return None
    shape = value(node.args[0]).shape
    given = node.args[1] if len(node.args) > 1 else None
    axes = {axis % len(shape) for axis in given or range(len(shape))}
    last = len(shape) - 1
    if last in axes:
        return Reduction(kind, -1, sorted(axes - {last}))
    is_whole = all(
        axis in axes or (isinstance(size, int) and size == 1) for axis, size in enumerate(shape[:-1])
    )
    has_count = kind != "mean" or all(isinstance(size, int) for size in shape)
    return Reduction(kind, -2, []) if is_whole and has_count else None
