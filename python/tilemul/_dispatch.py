"""The public verbs. Each calls the extension directly, unless PyTorch has to see the call.

They are Python functions because torch.compile cannot look into an extension's.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tilemul import _convert, _native
from tilemul._operands import Scaled

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _needs_dispatcher(values: list[Any]) -> bool:
    """Whether there is a gradient to record, a trace to join, an autocast, or a tensor with no memory."""
    tensors = []
    while values:
        value = values.pop()
        kind = type(value)
        # PyTorch may be absent, and torch.compile cannot trace a look into sys.modules.
        if hasattr(value, "__torch_function__"):
            tensors.append(value)
        elif kind is Scaled:
            values.append(value.data)
        elif kind is list or kind is tuple:
            values.extend(value)
        elif kind is dict:
            values.extend(value.values())
    if not tensors:
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    records_gradients = torch.is_grad_enabled()
    for tensor in tensors:
        kind = type(tensor)
        if kind is not torch.Tensor and kind is not torch.nn.Parameter:
            return isinstance(tensor, torch.Tensor)
        if tensor.is_meta or (records_gradients and tensor.requires_grad):
            return True
    return bool(torch._C._is_any_autocast_enabled() or torch._C._len_torch_dispatch_stack())


def _dispatching(direct: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    name = direct.__name__

    @functools.wraps(direct)
    def verb(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        if _needs_dispatcher([*arguments, *keywords.values()]):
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
