"""The public verbs. Each calls the extension directly, unless PyTorch or JAX has to see the call.

They are Python functions because torch.compile cannot look into an extension's.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from tilemul import _convert, _native
from tilemul._frameworks import has_tracer
from tilemul._operands import Packed, Scaled

_Verb = TypeVar("_Verb", bound=Callable[..., Any])  # A ParamSpec would keep only one of its overloads.

enabled_reduction: str | None = None  # What tilemul.torch.enable() was given.


def _has_tensor(values: Iterable[Any]) -> bool:
    """PyTorch may be absent, and torch.compile cannot trace a look into sys.modules."""
    for value in values:
        kind = type(value)
        elements = value.data if kind is Scaled else value.codes if kind is Packed else value
        if hasattr(elements, "__torch_function__"):
            return True
        if (kind is list or kind is tuple) and _has_tensor(value):
            return True
    return False


def demanded_reduction() -> str | None:
    """What a PyTorch program demands of all its multiplies, whoever calls them. None leaves it to tm.config.

    Either switch that forbids split-K speaks for every dtype: a bfloat16 model with a float32 router or an
    FP8 layer is batch invariant only if those are.
    """
    if enabled_reduction is not None:
        return enabled_reduction
    return "batch_invariant" if _native.forbids_split_k() else None


def _dispatching(direct: _Verb, *, has_reduction: bool = True) -> _Verb:
    name = direct.__name__

    @functools.wraps(direct)
    def verb(*arguments: Any, **keywords: Any) -> Any:
        if _has_tensor(arguments) or _has_tensor(keywords.values()):
            import torch

            if torch.compiler.is_dynamo_compiling() or _native.needs_dispatcher(arguments, keywords):
                from tilemul.torch import _verbs

                return getattr(_verbs, name)(*arguments, **keywords)
            if has_reduction and keywords.get("reduction") is None and (mode := demanded_reduction()):
                keywords["reduction"] = mode
        elif has_tracer((arguments, keywords)):
            from tilemul.jax import _verbs as traced_verbs

            return getattr(traced_verbs, name)(*arguments, **keywords)
        return direct(*arguments, **keywords)

    verb.__module__ = "tilemul"  # Where pickle finds it.
    return cast(_Verb, verb)


matmul = _dispatching(_native.matmul)
linear = _dispatching(_native.linear)
grouped_matmul = _dispatching(_native.grouped_matmul)
grouped_linear = _dispatching(_native.grouped_linear)
matmul_many = _dispatching(_native.matmul_many)
route = _dispatching(_native.route, has_reduction=False)
moe = _dispatching(_native.moe)
mlp = _dispatching(_native.mlp)
linear_cross_entropy = _dispatching(_native.linear_cross_entropy)
linear_logprobs = _dispatching(_native.linear_logprobs)
round_weights = _dispatching(_native.round_weights, has_reduction=False)
quantize = _dispatching(_convert.quantize, has_reduction=False)
