"""What the pass asks about the nodes of a graph, and how it edits one.

No question here adds a guard, so what holds of a symbolic size only for some values counts as false.
"""

import math
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch._inductor.lowering import fallbacks
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from tilemul.torch import _conversions
from tilemul.torch._call import FLOATS
from tilemul.torch._compiler.launches import TWINS

aten = torch.ops.aten
CONVERT = torch.ops.prims.convert_element_type.default
# These keep the order of the elements.
RESHAPES = {
    *(aten.reshape.default, aten.view.default, aten._unsafe_view.default, aten.alias.default),
    *(aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims),
}


def value(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(value(node), Tensor) and value(node).layout == torch.strided


def equal(x: Any, y: Any) -> bool:
    return bool(statically_known_true(x == y))


class Form(NamedTuple):
    """How a tensor lines up with a product, once its leading axes are merged."""

    has_rows: bool  # Otherwise it has one.
    width: int


def form_of(node: Node, rows: Any) -> Form | None:
    if not is_tensor(node):
        return None
    *leading, width = value(node).shape or (1,)
    count = math.prod(leading)
    if not isinstance(width, int) or not (equal(count, rows) or equal(count, 1)):
        return None
    return Form(equal(count, rows), width)


def is_row_major(node: Node, *, is_dense: bool = False) -> bool:
    """Whether it is a matrix with contiguous rows, without a copy. Only dense rows have no padding."""
    tensor = value(node)
    axes = list(zip(tensor.shape, tensor.stride(), strict=True))
    width, step = axes.pop() if axes else (1, 1)
    leading = [axis for axis in reversed(axes) if not equal(axis[0], 1)]
    expected = leading[0][1] if leading and not is_dense else width
    for size, stride in leading:
        if not equal(stride, expected):
            return False
        expected = stride * size
    return equal(width, 1) or equal(step, 1)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in RESHAPES or getattr(node.target, "is_view", False)


def is_widening(node: Node) -> bool:
    """Whether it only converts a tensor to a type that holds all its values."""
    if node.target is not CONVERT or not is_tensor(node.args[0]):
        return False
    source, target = value(node.args[0]).dtype, value(node).dtype
    return (source == torch.bool and target in FLOATS) or (source in FLOATS and target in (source, FLOATS[0]))


def is_opaque(node: Node) -> bool:
    """Whether Inductor fuses nothing with it, so that its inputs and its results are in memory."""
    if node.target is operator.getitem:
        return is_opaque(node.args[0])
    if node.op != "call_function" or isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    if not isinstance(node.target, torch._ops.OpOverload) or is_view(node):
        return False
    return (
        node.target.namespace not in ("aten", "prims")
        or node.target in TWINS
        or node.target in fallbacks
        or "convolution" in node.target.name()
    )


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def readers(node: Node, gone: Collection[Node] = ()) -> Iterator[Node]:
    """The nodes that read its elements, themselves or through views."""
    for user in node.users:
        if user in gone or isinstance(value(user), torch.SymInt):
            continue
        yield from readers(user, gone) if is_view(user) else [user]


def is_in_memory(node: Node) -> bool:
    """Whether Inductor would store it in any case: for an opaque node, or to carry it past one."""
    base = base_of(node)
    users = sorted(readers(base))
    if is_opaque(base) or any(map(is_opaque, users)):
        return True
    if not users or len(base.all_input_nodes) < 2:  # To compute that again takes no more reading.
        return False
    between = users[0]
    while between is not users[-1] and not is_opaque(between):
        between = between.next
    return between is not users[-1]


def _can_move(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    quantizes = source.target in (_conversions.quantize, _conversions.quantize_with_transpose)
    if node.op == "get_attr" or quantizes:
        return True
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return not (is_random or is_opaque(node) or is_mutation(node))


def late_ancestors(nodes: Iterable[Node], place: Node) -> list[Node] | None:
    """What must move before `place` for these nodes to be ready there. None if some of it cannot."""
    found: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node < place or node in found:
            continue
        if node is place or not _can_move(node):
            return None
        found.add(node)
        waiting += node.all_input_nodes
    return sorted(found)


def erase_unused(nodes: Iterable[Node]) -> None:
    """With the views and conversions that only they used."""
    waiting = sorted(set(nodes))
    while waiting:
        node = waiting.pop()
        if not node.users and not node._erased:
            waiting += [each for each in node.all_input_nodes if is_view(each) or each.target is CONVERT]
            node.graph.erase_node(node)


class Editor:
    """Adds nodes, with their fake values, before one place."""

    def __init__(self, place: Node) -> None:
        self._place = place

    def bring_forward(self, nodes: Iterable[Node]) -> None:
        for node in late_ancestors(nodes, self._place):
            self._place.prepend(node)

    def add(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        with self._place.graph.inserting_before(self._place):
            node = self._place.graph.call_function(target, arguments, keywords)
        with detect_fake_mode(value(self._place)):
            node.meta["val"] = target(*map_arg(arguments, value), **keywords)
        return node

    def reshape(self, node: Node, shape: Sequence[Any]) -> Node:
        """`shape` is a result of arguments_for()."""
        return self.add(aten.reshape.default, node, list(shape))

    def as_matrix(self, node: Node) -> Node:
        shape = value(node).shape
        return node if len(shape) == 2 else self.reshape(node, [-1, shape[-1] if shape else 1])


def arguments_for(shape: Sequence[Any], graph: torch.fx.Graph) -> list[Any] | None:
    """A shape in terms of the graph's inputs, with at most one -1. None if it takes more."""
    if all(isinstance(size, int) for size in shape):
        return list(shape)
    inputs = graph.find_nodes(op="placeholder")
    sizes = {value(each).node.expr: each for each in inputs if isinstance(value(each), torch.SymInt)}
    found = [size if isinstance(size, int) else sizes.get(size.node.expr, -1) for size in shape]
    return found if found.count(-1) <= 1 else None
