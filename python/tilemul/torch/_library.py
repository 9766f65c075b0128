"""The namespace torch.ops.tilemul, and the checks that all its operators share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

library = torch.library.Library("tilemul", "DEF")
DEVICE_KEYS = ("CPU", "CUDA", "XPU")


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
