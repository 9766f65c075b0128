"""The pass that Inductor runs on each forward and backward graph, before its own.

Such a graph is functional, but for a few writes to its inputs. In the graph's order, each multiply first gets
its best fold. Those that have none and share an input then form lists, and the rest become their twins. With
few rows the lists come first, because a multiply takes longer to start than a small kernel takes to run.
"""

import functools
import hashlib
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from tilemul import _dispatch, _native
from tilemul.torch import _conversions, _precision
from tilemul.torch._call import FLOATS
from tilemul.torch._compiler import launches, nodes
from tilemul.torch._compiler.choice import Fold, best_fold
from tilemul.torch._compiler.elementwise import reduction
from tilemul.torch._compiler.launches import Launch
from tilemul.torch._compiler.multiplies import Multiply, multiply_of
from tilemul.torch._compiler.nodes import Editor, arguments_for, aten, value
from tilemul.torch._compiler.quantization import inline_quantizations
from tilemul.torch._compiler.region import Region

_OPTION = "post_grad_custom_pre_pass"


def _sizes(multiplies: Sequence[Multiply]) -> str:
    depth = multiplies[0].depth
    columns = " + ".join(str(each.columns) for each in multiplies)
    return f"K = {depth if isinstance(depth, int) else 'any'}, N = {columns}"


def _finished(editor: Editor, result: Node, node: Node) -> Node:
    """What takes the place of `node`, from its result in the launch."""
    reduced = reduction(node)
    if reduced is not None and reduced.other_axes:
        partial = editor.reshape(result, arguments_for((*value(node.args[0]).shape[:-1], 1), node.graph))
        target = {"sum": aten.sum.dim_IntList, "mean": aten.mean.dim, "amax": aten.amax.default}[reduced.kind]
        result = editor.add(target, partial, reduced.other_axes, True)
    if value(result).dtype != value(node).dtype:
        result = editor.add(nodes.CONVERT, result, value(node).dtype)
    shape = value(node).shape
    if len(shape) == value(result).ndim and all(map(nodes.equal, shape, value(result).shape)):
        return result
    return editor.reshape(result, arguments_for(shape, node.graph))


def _launch(editor: Editor, launch: Launch, tensors: list[Node], replaced: Sequence[Node]) -> None:
    results = editor.add(launches.launch, launch.text(), tensors)
    for index, node in enumerate(replaced):
        node.replace_all_uses_with(_finished(editor, editor.add(operator.getitem, results, index), node))


def _fold(region: Region, fold: Fold) -> None:
    multiply, editor = region.multiply, Editor(region.anchor)
    editor.bring_forward(fold.arguments)
    entry, tensors = multiply.entry(editor, with_bias=False)
    tensors += map(editor.as_matrix, fold.arguments)
    what = f"{_sizes([multiply])}: {', '.join(dict.fromkeys(fold.names)) or 'a conversion'}"
    _launch(editor, Launch(what, [entry], multiply.follows_switches, fold.program.key), tensors, fold.stored)
    nodes.erase_unused(fold.replaced)


def _identity(argument: Any) -> Any:
    """Equal for nodes that repeat a view, a conversion or a quantisation of the same tensor."""
    if not isinstance(argument, Node):
        return argument
    repeats = (nodes.CONVERT, _conversions.quantize, operator.getitem)
    if nodes.is_view(argument) or argument.target in repeats:
        return argument.target, map_arg((argument.args, argument.kwargs), _identity)
    return value(argument).node.expr if isinstance(value(argument), torch.SymInt) else argument


def _input_of(multiply: Multiply) -> dict[str, Any]:
    return {name: each for name, each in multiply.fields.items() if name.partition("_")[0] == "a"}


def _can_join(multiply: Multiply, first: Multiply, limit: Node) -> bool:
    others = [each for name, each in multiply.fields.items() if name not in _input_of(multiply)]
    return (
        multiply.node < limit
        and multiply.follows_switches == first.follows_switches
        and multiply.call.input_dtype == first.call.input_dtype
        and map_arg(_input_of(multiply), _identity) == map_arg(_input_of(first), _identity)
        and nodes.late_ancestors([each for each in others if isinstance(each, Node)], first.node) is not None
    )


def _list(multiplies: Sequence[Multiply]) -> None:
    first, editor = multiplies[0], Editor(multiplies[0].node)
    entries, tensors = [], []
    for multiply in multiplies:
        multiply.fields |= _input_of(first)
        editor.bring_forward(each for each in multiply.fields.values() if isinstance(each, Node))
        entry, own = multiply.entry(editor, with_bias=True)
        entries.append(entry)
        tensors += own
    launch = Launch(_sizes(multiplies), entries, first.follows_switches)
    _launch(editor, launch, tensors, [each.node for each in multiplies])
    nodes.erase_unused(each.node for each in multiplies)


def _next_write(node: Node, writes: Sequence[Node]) -> Node:
    """`writes` ends with the graph's output."""
    return next(each for each in writes if node < each)


def _quantize_once(graph: Graph, writes: Sequence[Node]) -> None:
    """Converted layers that share an input each round it for themselves."""
    firsts: dict[Any, Node] = {}
    for node in graph.find_nodes(op="call_function", target=_conversions.quantize):
        if any(reader.op == "output" for part in node.users for reader in nodes.readers(part)):
            continue  # The caller is to get arrays of its own.
        first = firsts.setdefault((_identity(node), _next_write(node, writes)), node)
        if first is not node:
            node.replace_all_uses_with(first)
            nodes.erase_unused([node])


def _listable(node: Node | None) -> Multiply | None:
    multiply = multiply_of(node) if node else None
    bias = multiply.fields.get("bias") if multiply else None
    return multiply if bias is None or value(bias).ndim == 1 else None


def _runs(products: Sequence[Node | None], writes: Sequence[Node]) -> Iterator[list[Multiply]]:
    """Only neighbours share a list, since a result that is made early holds its memory for longer."""
    run: list[Multiply] = []
    for node in products:
        multiply = _listable(node)
        if multiply and run and _can_join(multiply, run[0], _next_write(run[0].node, writes)):
            run.append(multiply)
            continue
        yield run
        multiply = _listable(node)  # The list before it may have replaced its input.
        run = [multiply] if multiply else []
    yield run


def _form_lists(products: Sequence[Node | None], writes: Sequence[Node]) -> None:
    for run in _runs(products, writes):
        if len(run) > 1:
            _list(run)


def rewrite(graph: Graph) -> None:
    writes = [node for node in graph.nodes if nodes.is_mutation(node) or node.op == "output"]
    _quantize_once(graph, writes)
    multiplies = list(filter(None, map(multiply_of, graph.nodes)))
    _form_lists([each.node if each.has_few_rows else None for each in multiplies], writes)
    products: list[Node | None] = []  # None stands for one that was folded.
    for node in [each for each in graph.nodes if multiply_of(each)]:
        region = Region(multiply_of(node), _next_write(node, writes))
        # That setting asks for the roundings that a program skips.
        fold = None if inductor_config.emulate_precision_casts else best_fold(region)
        if fold is not None:
            _fold(region, fold)
        products.append(None if fold else node)
    _form_lists(products, writes)
    if not inductor_config.emulate_precision_casts:
        inline_quantizations(graph)
    for node in graph.nodes:
        if node.target in launches.TWINS and value(node).device.type in ("cpu", "cuda"):
            node.target = launches.TWINS[node.target]


@functools.cache
def _version() -> bytes:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join([_native.version.encode(), *map(Path.read_bytes, sources)])).digest()


def _settings() -> Iterator[str | None]:
    """Those that the pass reads."""
    yield torch.backends.cuda.matmul.fp32_precision
    yield _dispatch.demanded_reduction()
    yield from (_precision.reduction_setting(dtype, scope) for dtype in FLOATS for scope in ("cpu", "cuda"))


class _Pass(CustomGraphPass):
    """The caller's own passes run first."""

    def __init__(self, others: Sequence[Any]) -> None:
        self._others = others

    def __call__(self, graph: Graph) -> None:
        for other in self._others:
            other(graph)
        rewrite(graph)

    def uuid(self) -> Any:
        """For Inductor's cache, which None turns off."""
        others = [each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._others]
        return None if None in others else (_version(), *_settings(), *others)


def with_our_pass(options: dict[str, Any]) -> dict[str, Any]:
    given = options.get(_OPTION, getattr(inductor_config, _OPTION))
    return options | {_OPTION: _Pass(given if isinstance(given, (list, tuple)) else [given] if given else [])}
