"""Putting one layer in the place of another, with all that the program has attached to the first."""

import functools
from typing import Any

from torch import nn
from torch.nn.utils import prune, remove_spectral_norm, remove_weight_norm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# The children of peft's modules that belong to the model. The others are adapters.
_WRAPPED_LAYERS = ("base_layer", "original_module")
_WRAPPED_MODELS = ("base_model", "model")
_TABLES = ("_parameters", "_buffers", "_modules")
_BOUND_TO_THE_LAYER = ("forward", "_old_forward", "_compiled_call_impl")


def _is_pefts(module: nn.Module) -> bool:
    return any(kind.__module__.startswith("peft.") for kind in type(module).__mro__)


def adapter_ids(model: nn.Module) -> set[int]:
    """Of the modules that peft has added to the model, and trains."""
    return {
        id(module)
        for wrapper in filter(_is_pefts, model.modules())
        for name, child in wrapper.named_children()
        if name not in (*_WRAPPED_LAYERS, *_WRAPPED_MODELS)
        for module in child.modules()
    }


def name_before_wrapping(name: str) -> str:
    """What a layer was called before peft wrapped it or its model."""
    parts = name.removeprefix("base_model.model.").split(".")
    return ".".join(part for part in parts if part not in _WRAPPED_LAYERS)


def has_own_forward(layer: nn.Module) -> bool:
    """Whether the program has replaced this one layer's forward(), other than through Accelerate's hooks."""
    own = vars(layer).get("_old_forward" if "_hf_hook" in vars(layer) else "forward")
    return own is not None and getattr(own, "__func__", None) is not type(layer).forward


def is_offloaded(layer: nn.Module) -> bool:
    """Whether Accelerate brings in its weights for each call."""
    return "_hf_hook" in layer.__dict__ and getattr(layer._hf_hook, "offload", False)


def remove_reparametrizations(layer: nn.Module) -> None:
    """Make permanent what PyTorch's pruning and norm hooks compute before each call."""
    for hook in list(layer._forward_pre_hooks.values()):
        if isinstance(hook, prune.BasePruningMethod):
            prune.remove(layer, hook._tensor_name)
        elif isinstance(hook, WeightNorm):
            remove_weight_norm(layer, hook.name)
        elif isinstance(hook, SpectralNorm):
            remove_spectral_norm(layer, hook.name)


def rebind_forward(source: nn.Module, layer: nn.Module) -> None:
    """Accelerate's hooks replace a layer's forward(). Have those of `source` wrap that of `layer`'s class."""
    if "_hf_hook" in vars(source):
        hooked = functools.partial(source.forward.func, layer)
        layer._old_forward = type(layer).forward.__get__(layer)
        layer.forward = functools.update_wrapper(hooked, layer._old_forward)
    else:
        vars(layer).pop("forward", None)


def carry_over(old: nn.Module, new: nn.Module) -> None:
    """Hooks, the training flag, attributes, and whatever parameters, buffers and children `new` lacks."""
    hooks: dict[str, Any] = {name: getattr(old, name) for name in vars(nn.Module()) if "hook" in name}
    if any(hooks.values()):  # The tables themselves, so that the hooks' handles can still remove them.
        vars(new).update(hooks)
    for key, hook in new._load_state_dict_pre_hooks.items():
        if getattr(hook, "with_module", False):
            new._load_state_dict_pre_hooks[key] = type(hook)(hook.hook, new)
    for table in _TABLES:
        for name, value in getattr(old, table).items():
            if not hasattr(new, name):
                getattr(new, table)[name] = value
    new._non_persistent_buffers_set |= old._non_persistent_buffers_set
    for name, value in vars(old).items():
        if not hasattr(new, name) and name not in _BOUND_TO_THE_LAYER:
            vars(new)[name] = value
    new.training = old.training
    rebind_forward(old, new)


def replace(model: nn.Module, name: str, layer: nn.Module) -> None:
    parent_name, _, attribute = name.rpartition(".")
    parent = model.get_submodule(parent_name)
    old = getattr(parent, attribute)
    for bound in _BOUND_TO_THE_LAYER:  # Cycles, which would keep its weight until the garbage collector ran.
        vars(old).pop(bound, None)
    if _is_pefts(parent) and not isinstance(old, nn.Linear):
        for module in parent.modules():  # A Conv1D's weight was [K, N], and the new layer's is [N, K].
            if getattr(module, "fan_in_fan_out", False):
                module.fan_in_fan_out = False
    setattr(parent, attribute, layer)
    if isinstance(parent, nn.TransformerEncoderLayer):
        parent.activation_relu_or_gelu = 0  # Turns off the fused path, which would read the weight itself.
