"""The nodes after a multiply that its epilogue could compute, and the program for a part of them.

A member has a value for each element of the product, or of its halves, or is a reduction of such a value.
Its other operands broadcast as a program's arguments do, and can be ready before the multiply.
"""

import heapq
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node

from tilemul import ops
from tilemul._expression import Expression, Result, apply, to_expression
from tilemul._native import programs
from tilemul._program import Program
from tilemul.torch._call import FLOATS
from tilemul.torch._compiler import nodes
from tilemul.torch._compiler.elementwise import Elementwise, constant_of, elementwise, reduction
from tilemul.torch._compiler.multiplies import Multiply
from tilemul.torch._compiler.nodes import Form, aten, value

_MOST_MEMBERS = 96
_MOST_RECOMPUTED_DEPTH = 16
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


def _last_axis(tensor: Node, axis: Any) -> bool:
    return isinstance(axis, int) and axis % value(tensor).ndim == value(tensor).ndim - 1


def _half(node: Node) -> Elementwise | None:
    """One half of a tensor's columns, or its even or odd ones."""
    is_part = node.target is operator.getitem and node.args[0].target in _SPLITS
    view = node.args[0] if is_part else node
    if not (is_part or node.target is aten.slice.Tensor) or view.kwargs or len(view.args) < 3:
        return None
    source, *others = view.args
    width = value(source).shape[-1]
    if not _last_axis(source, others[1] if is_part else others[0]) or not isinstance(width, int) or width % 2:
        return None
    if is_part:
        if others[0] not in (width // 2, [width // 2] * 2):
            return None
        columns = range(width)[node.args[1] * width // 2 :][: width // 2]
    elif all(each is None or isinstance(each, int) for each in others):
        columns = range(width)[slice(*[*others[1:], None, None][:3])]
    else:
        return None
    layouts: dict[range, tuple[Any, int]] = {
        range(width // 2): ("halves", 0),
        range(width // 2, width): ("halves", 1),
        range(0, width, 2): ("interleaved", 0),
        range(1, width, 2): ("interleaved", 1),
    }
    if columns not in layouts:
        return None
    layout, which = layouts[columns]
    return Elementwise("split", [source], lambda x: ops.split(x, layout)[which])


def _joined(node: Node) -> Elementwise | None:
    if node.target is not aten.cat.default or len(node.args) != 2 or not _last_axis(node, node.args[1]):
        return None
    parts = list(node.args[0])
    if len(parts) != 2 or value(node).dtype not in FLOATS or any(value(each).ndim == 1 for each in parts):
        return None
    is_even = nodes.equal(*(value(each).shape[-1] for each in parts))
    return Elementwise("cat", parts, lambda x, y: ops.join(x, y, "halves")) if is_even else None


class Region:
    """`members` is in the graph's order, and starts with the multiply."""

    def __init__(self, multiply: Multiply, limit: Node) -> None:
        """`limit` is the first node that no reading may be moved across."""
        self.multiply, self.anchor = multiply, multiply.node
        self.rows = math.prod(value(self.anchor).shape[:-1])
        self.steps: dict[Node, Elementwise] = {}  # For members, and for what is computed again for them.
        self._usable: dict[Node, bool] = {}
        self.members: list[Node] = []
        if (bias := multiply.fields.get("bias")) is not None and not self._is_usable(bias):
            return
        self.members.append(self.anchor)
        waiting, seen = sorted(self.anchor.users), set(self.anchor.users)
        while waiting and waiting[0] < limit and len(self.members) < _MOST_MEMBERS:
            node = heapq.heappop(waiting)
            if node.target not in _SPLITS and not self._admits(node):
                continue
            self.members.append(node)
            for user in node.users.keys() - seen if reduction(node) is None else ():
                heapq.heappush(waiting, user)
                seen.add(user)

    def form(self, node: Node) -> Form | None:
        return nodes.form_of(node, self.rows)

    def is_matrix(self, node: Node) -> bool:
        form = self.form(node)
        return form is not None and form.has_rows and form.width > 1

    def _is_value(self, node: Node) -> bool:
        return node in self.members and (node is self.anchor or node in self.steps)

    def _reshaped(self, node: Node) -> Elementwise | None:
        is_same = node.target in nodes.RESHAPES and self.form(node) == self.form(node.args[0])
        return Elementwise("", [node.args[0]], lambda x: x) if is_same else None

    def _admits(self, node: Node) -> bool:
        if not nodes.is_tensor(node) or nodes.arguments_for(value(node).shape, node.graph) is None:
            return False
        if (reduced := reduction(node)) is not None:
            source = node.args[0]
            partial_shape = (*value(source).shape[:-1], 1)
            if not self._is_value(source) or nodes.arguments_for(partial_shape, node.graph) is None:
                return False
            # A backward pass finds the largest value by equality, and only the product's own bits are sure.
            is_product = nodes.base_of(source) is self.anchor
            return reduced.kind != "amax" or (is_product and nodes.is_row_major(node, is_dense=True))
        step = self._reshaped(node) or _half(node) or _joined(node) or elementwise(node)
        if step is None or not self.is_matrix(node):
            return False
        if not nodes.is_view(node) and not nodes.is_row_major(node, is_dense=True):
            return False
        inside = [each for each in step.operands if self._is_value(each)]
        if not inside or not all(self._is_usable(each) for each in step.operands if each not in inside):
            return False
        self.steps[node] = step
        return True

    def _recomputed(self, node: Node) -> Elementwise | None:
        """Inductor would have computed it within the same kernel, and never stored it."""
        if node.target is aten.expand.default:
            return Elementwise("", [node.args[0]], lambda x: x)
        if nodes.is_widening(node) or (self.is_matrix(node) and not nodes.is_in_memory(node)):
            return self._reshaped(node) or elementwise(node)
        return self._reshaped(node) if not nodes.is_in_memory(node) else None

    def _is_usable(self, node: Node, depth: int = 0) -> bool:
        """As an operand that does not come from the product."""
        if node not in self._usable:
            self._usable[node] = self._find_usable(node, depth)
        return self._usable[node]

    def _find_usable(self, node: Node, depth: int) -> bool:
        if self.form(node) is None or nodes.late_ancestors([node], self.anchor) is None:
            return False
        if constant_of(node) is not None:
            return True
        step = self._recomputed(node) if depth < _MOST_RECOMPUTED_DEPTH else None
        if step is not None and all(self._is_usable(each, depth + 1) for each in step.operands):
            self.steps[node] = step
            return True
        tensor = value(node)
        is_readable = tensor.dtype in (*FLOATS, torch.bool) and tensor.device == value(self.anchor).device
        return is_readable and nodes.is_row_major(node)


class Trace:
    """The program that stores these members of a region."""

    def __init__(self, region: Region, stored: Sequence[Node]) -> None:
        self._region = region
        self.arguments: list[Node] = []
        self.names: list[str] = []
        self._values: dict[Node, Expression] = {}  # Of every node that it computes or reads.
        self.program: Program | None = None  # It stays so where it would pass a limit of programs.
        with suppress(ValueError):
            results = [self._result(each).handle for each in stored]
            names = [f"argument {index}" for index in range(len(self.arguments))]
            self.program = Program(programs.lower(results, names))

    def _result(self, node: Node) -> Result:
        if (reduced := reduction(node)) is None:
            return ops.cast(self._value(node), value(node).dtype)
        source: Any = node.args[0]
        x, axis = self._value(source), reduced.axis
        self.names.append(reduced.kind)
        if reduced.kind == "mean":
            shape = value(source).shape
            x = x * (1 / (shape[-1] if axis == -1 else math.prod(shape[:-1])))
        return (ops.max if reduced.kind == "amax" else ops.sum)(x, -1 if axis == -1 else -2)

    def _value(self, node: Node) -> Expression:
        if node not in self._values:
            self._values[node] = self._compute(node)
        return self._values[node]

    def _compute(self, node: Node) -> Expression:
        region = self._region
        if node is region.anchor:
            bias = region.multiply.fields.get("bias")
            self.names += [] if bias is None else ["bias"]
            return apply("accumulator") if bias is None else apply("accumulator") + self._value(bias)
        if (step := region.steps.get(node)) is not None:
            computed = step.function(*map(self._value, step.operands))
            self.names += [step.name] if step.name else []
            return computed
        if (constant := constant_of(node)) is not None:
            return to_expression(constant)
        self.arguments.append(node)
        return Expression(programs.argument(len(self.arguments) - 1), None)
