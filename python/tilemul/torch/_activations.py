"""AWQ's `act.scales`. Where AWQ scaled a layer's columns up, the activation before it is divided to match."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_NAMES = ("act", "gelu_impl")  # Of the activations that AWQ's tools wrap.


class ScaledActivation(nn.Module):
    def __init__(self, act: nn.Module, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.act = act
        self.scales = nn.Parameter(torch.empty(width, dtype=dtype, device="meta"), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(x) / self.scales


def is_activation_scale(key: str) -> bool:
    return key.endswith(tuple(f".{name}.scales" for name in _NAMES))


def add_activation_scales(model: nn.Module, keys: Iterable[str]) -> None:
    """Gives those of a checkpoint's tensors a place in a model that has not been filled yet."""
    modules = dict(model.named_modules())
    for key in filter(is_activation_scale, keys):
        name = key.removesuffix(".scales")
        parent_name, _, attribute = name.rpartition(".")
        if name not in modules or hasattr(modules[name], "scales"):
            continue
        # The activation lies between the two widest sides of its parent's matrices.
        matrices = [each for each in modules[parent_name].parameters() if each.ndim == 2]
        if matrices:
            width = max(max(each.shape) for each in matrices)
            setattr(
                modules[parent_name], attribute, ScaledActivation(modules[name], width, matrices[0].dtype)
            )
