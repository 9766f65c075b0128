"""The namespace torch.ops.tilemul, and what all its operators share."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilemul import _native

library = torch.library.Library("tilemul", "DEF")
DEVICE_KEYS = ("CPU", "CUDA", "XPU")
_DEVICES = {getattr(torch._C.DispatchKey, key) for key in DEVICE_KEYS}
_BATCHED_GRADIENTS = torch._C._parse_dispatch_key("VmapMode")  # As under is_grads_batched.


def implement(operator: Any, run: Callable[..., Any], record: Callable[..., Any]) -> None:
    """Registers its real kernel, and `record`, which runs in its place if a gradient is needed.

    register_autograd() would not let the forward pass store more than the operator returns.
    """
    # PyTorch does not look into a list of optional tensors.
    kinds = [str(argument.type) for argument in operator._schema.arguments]
    lists = [place for place, kind in enumerate(kinds) if kind == "List[Optional[Tensor]]"]

    def autograd(keyset: Any, *arguments: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(
            *arguments, *(each for place in lists for each in arguments[place])
        ):
            return record(*arguments)
        below = keyset & torch._C._after_autograd_keyset
        with torch._C._AutoDispatchBelowAutograd():
            if below.highestPriorityTypeId() in _DEVICES:  # This saves a trip to C++ and back.
                return run(*arguments)
            return operator.redispatch(below, *arguments)

    for key in DEVICE_KEYS:
        library.impl(operator, run, key)
    library.impl(operator, autograd, "Autograd", with_keyset=True)


def may_bypass_dispatcher(values: Collection[Any]) -> bool:
    """Whether an operator's real kernel may be called on these, as it often may inside an autograd.Function.

    A trip through the dispatcher takes the host longer than the multiply's launch does.
    """
    return not (
        torch.compiler.is_dynamo_compiling()
        or _native.needs_dispatcher(tuple(values), {})
        or torch._C._dispatch_tls_is_dispatch_key_included(_BATCHED_GRADIENTS)
    )


def refuse_tangents(arguments: dict[str, Any]) -> None:
    """The extension refuses them too, but torch.func takes a tangent off before an operator's kernel runs."""
    if forward_ad._current_level < 0 or not torch._C._is_fwd_grad_enabled():
        return
    for name, value in arguments.items():
        if isinstance(value, Tensor) and (
            torch._C._functorch.is_functorch_wrapped_tensor(value)
            or forward_ad.unpack_dual(value).tangent is not None
        ):
            raise NotImplementedError(
                f"{name} has a tangent, and tilemul has no forward-mode AD; use backward(), or PyTorch's own "
                "operators under tilemul.torch.enable()"
            )


def refuse_several_devices(arguments: Iterable[Any]) -> None:
    """For a fake kernel, to which one meta tensor is enough to bring a call."""
    devices = {each.device for each in arguments if isinstance(each, Tensor)}
    if len(devices) > 1:
        raise ValueError(f"the tensors are on {sorted(map(str, devices))}; move them all to one device")
