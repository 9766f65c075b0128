"""Rounds a few rows to FP8 in the kernel of Inductor's that makes them, which saves a launch.

The arithmetic is that of quantize(). Inductor may skip the rounding of its input, as it does any other.
Only tilemul::matmul may read the results. Inductor gives its operands the strides that they were traced with,
so the scales keep the aligned columns that TMA needs.
"""

import math
import operator

import torch
from torch._inductor import inductor_prims
from torch.fx import Graph, Node

from tilemul.torch import _conversions, _operators
from tilemul.torch._compiler import nodes
from tilemul.torch._compiler.multiplies import multiply_of
from tilemul.torch._compiler.nodes import CONVERT, Editor, aten, value

_E4M3 = torch.float8_e4m3fn


def _is_made_elementwise(node: Node) -> bool:
    """After a reduction, such as a norm's, the blocks' maxima would take a second kernel in any case."""
    base = nodes.base_of(node)
    seen, waiting = {base}, [base]
    while waiting:
        each = waiting.pop()
        if nodes.is_opaque(each) or not nodes.is_tensor(each):
            continue
        if not nodes.is_view(each) and torch.Tag.pointwise not in getattr(each.target, "tags", ()):
            return False
        sources = {nodes.base_of(source) for source in each.all_input_nodes}
        waiting += sources - seen
        seen |= sources
    return not nodes.is_opaque(base)


def _can_inline(node: Node) -> bool:
    x, dtype, block, *options = node.args
    if node.kwargs or dtype != _E4M3 or options[:3] != [torch.float32, False, None] or value(x).ndim != 2:
        return False
    columns = value(x).shape[-1]
    if not isinstance(columns, int) or block[0] != 1 or columns % block[1] != 0:
        return False
    if any(part.target is not operator.getitem for part in node.users):
        return False
    readers = [reader for part in node.users for reader in nodes.readers(part)]
    multiplies = [multiply_of(each) if each.target is _operators.matmul else None for each in readers]
    return all(each is not None and each.has_few_rows for each in multiplies) and _is_made_elementwise(x)


def _inline(node: Node) -> None:
    x, editor = node.args[0], Editor(node)
    columns = value(x).shape[-1]
    width = columns if node.args[2][1] == -1 else node.args[2][1]
    blocks = editor.add(CONVERT, editor.reshape(x, [-1, columns // width, width]), torch.float32)
    largest = editor.add(aten.amax.default, editor.add(aten.abs.default, blocks), [-1], True)
    scale = editor.add(aten.div.Tensor, largest, torch.finfo(_E4M3).max)
    scale = editor.add(aten.clamp_min.default, scale, torch.finfo(torch.float32).tiny)
    for special, replacement in ((0.0, 1.0), (math.inf, math.nan)):
        filled = editor.add(aten.full.default, [], replacement, dtype=torch.float32, device=value(x).device)
        scale = editor.add(aten.where.self, editor.add(aten.eq.Scalar, largest, special), filled, scale)
    data = editor.add(CONVERT, editor.add(aten.div.Tensor, blocks, scale), _E4M3)
    # Stored in the blocks' shape, it shares the loops of their maxima, and so their kernel.
    data = editor.add(inductor_prims.force_stride_order, data, [columns, width, 1])
    results = editor.reshape(data, [-1, columns]), editor.reshape(scale, [-1, columns // width])
    parts = list(node.users)
    for part in parts:
        part.replace_all_uses_with(results[part.args[1]])
    nodes.erase_unused([node, *parts])


def inline_quantizations(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=_conversions.quantize):
        if _can_inline(node):
            _inline(node)
