"""The public verbs. Each calls the extension directly, unless PyTorch has to see the call.

They are Python functions because torch.compile cannot look into an extension's.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tilemul import _convert, _native
from tilemul._operands import Scaled

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _needs_dispatcher(torch: Any, values: list[Any]) -> bool:
    """Whether there is a gradient to record, a trace to join, an autocast, or a tensor with no memory."""
    has_tensor = False
    while values:
        value = values.pop()
        kind = type(value)
        if isinstance(value, torch.Tensor):
            if torch.compiler.is_dynamo_compiling() or (value.requires_grad and torch.is_grad_enabled()):
                return True
            if (kind is not torch.Tensor and kind is not torch.nn.Parameter) or value.is_meta:
                return True
            has_tensor = True
        elif kind is Scaled:
            values.append(value.data)
        elif kind is list or kind is tuple:
            values.extend(value)
        elif kind is dict:
            values.extend(value.values())
    return has_tensor and bool(torch._C._is_any_autocast_enabled() or torch._C._len_torch_dispatch_stack())


def _dispatching(direct: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    name = direct.__name__

    @functools.wraps(direct)
    def verb(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        torch = sys.modules.get("torch")
        if torch is not None and _needs_dispatcher(torch, [*arguments, *keywords.values()]):
            from tilemul.torch import _verbs

            through_torch: Callable[_Parameters, _Result] = getattr(_verbs, name)
            return through_torch(*arguments, **keywords)
        return direct(*arguments, **keywords)

    verb.__module__ = "tilemul"  # Where pickle finds it.
    return verb


matmul = _dispatching(_native.matmul)
linear = _dispatching(_native.linear)
grouped_matmul = _dispatching(_native.grouped_matmul)
grouped_linear = _dispatching(_native.grouped_linear)
matmul_many = _dispatching(_native.matmul_many)
quantize = _dispatching(_convert.quantize)
