"""The multiplies of a graph that can take an epilogue program or join a list."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import map_arg

from tilemul import _dispatch
from tilemul.torch import _gpus, _operators, _precision
from tilemul.torch._call import FLOATS, Call
from tilemul.torch._compiler.launches import KEYWORDS, Entry
from tilemul.torch._compiler.nodes import Editor, arguments_for, aten, is_row_major, is_tensor, value

_LEAST_COLUMNS = 8
# A launch lasts as long as a GPU takes to move some 5 MB, and a fold saves a few bytes for each element.
_MOST_FEW_ROWS = 64


@dataclass
class Multiply:
    """A product of two matrices, with any bias. The leading axes of a dense `a` count as its rows."""

    node: Node
    fields: dict[str, Any]  # Those of its Call that are set. A tensor is its node.
    follows_switches: bool

    @property
    def call(self) -> Call:
        """With fake tensors."""
        return Call(**map_arg(self.fields, value))

    @property
    def columns(self) -> int:
        return int(value(self.node).shape[-1])

    @property
    def depth(self) -> Any:
        return self.call.operand("a").shape[-1]

    @property
    def has_few_rows(self) -> bool:
        """Whether launches cost more than trips through memory. Batch invariance has one way for all rows."""
        call = self.call
        reduction = (
            call.reduction
            or _dispatch.demanded_reduction()
            or _precision.reduction_setting(call.input_dtype, _precision.scope_of(call.a))
        )
        rows = math.prod(value(self.node).shape[:-1])
        return reduction != "batch_invariant" and bool(statically_known_true(rows <= _MOST_FEW_ROWS))

    def entry(self, editor: Editor, *, with_bias: bool) -> tuple[Entry, list[Node]]:
        fields = {name: each for name, each in self.fields.items() if with_bias or name != "bias"}
        fields["a"] = editor.as_matrix(fields["a"])
        if "out_dtype" in fields:
            fields["out_dtype"] = str(fields["out_dtype"]).removeprefix("torch.")
        tensors = {name: each for name, each in fields.items() if isinstance(each, Node)}
        plain = {name: each for name, each in fields.items() if name not in tensors}
        return Entry(list(tensors), plain), list(tensors.values())


def _fields_of(node: Node) -> dict[str, Any] | None:
    if node.target is aten.mm.default:
        return dict(zip(("a", "b"), node.args, strict=True))
    if node.target is aten.addmm.default and all(each == 1 for each in node.kwargs.values()):
        return dict(zip(("bias", "a", "b"), node.args, strict=True))
    if node.target is not _operators.matmul:
        return None
    fields = {
        name: each for name, each in Call(*node.args, **node.kwargs)._asdict().items() if each is not None
    }
    is_plain = all(name in KEYWORDS or name.partition("_")[0] in ("a", "b") for name in fields)
    layouts = [*fields.get("a_layout", ()), *fields.get("b_layout", ())]
    return fields if is_plain and all(isinstance(each, int) for each in layouts) else None


def _runs_well(multiply: Multiply) -> bool:
    """The costs of programs and lists are known on Hopper, and float32 without tf32 is left to cuBLAS."""
    call = multiply.call
    if call.a.is_cpu:
        return True
    if (
        not call.a.is_cuda
        or not _gpus.has_kernels(call.a.device.index)
        or _gpus.is_untimed(call.a.device.index)
    ):
        return False
    is_wide = multiply.follows_switches and call.input_dtype == torch.float32
    return not is_wide or torch.backends.cuda.matmul.fp32_precision == "tf32"


def multiply_of(node: Node) -> Multiply | None:
    if (fields := _fields_of(node)) is None:
        return None
    if not all(map(is_tensor, (node, *node.all_input_nodes))):
        return None
    multiply = Multiply(node, fields, node.target is not _operators.matmul)
    call, result = multiply.call, value(node)
    sizes = (*result.shape, multiply.depth)
    if free_unbacked_symbols(sizes) or any(isinstance(size, int) and size == 0 for size in sizes):
        return None
    if result.dtype not in FLOATS or call.b.ndim != 2 or call.input_dtype == torch.float64:
        return None
    if not isinstance(result.shape[-1], int) or multiply.columns < _LEAST_COLUMNS:
        return None
    if call.a.ndim > 2 and not (
        call.a_format is None
        and isinstance(multiply.depth, int)
        and is_row_major(fields["a"])
        and arguments_for(result.shape, node.graph) is not None
    ):
        return None
    return multiply if _runs_well(multiply) else None
