"""Converts the linear layers and experts of a whole model."""

import fnmatch
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from tilemul._convert import compress, pack, quantize
from tilemul._joining import stack
from tilemul.torch import _replacement
from tilemul.torch._call import FLOATS
from tilemul.torch._experts import Experts, activation_of, dense_weight, is_experts, weight_names
from tilemul.torch._modules import Float8Linear, QuantizedLinear, SavedTransposedLinear
from tilemul.torch._products import takes_rounded_input

Encoder = Callable[[Tensor], Any]

ENCODERS: dict[str, Encoder] = {
    "int4": functools.partial(pack, format="int4", group_size=128, symmetric=False),
    "int8": functools.partial(pack, format="int8", group_size=-1),
    "fp8": functools.partial(quantize, dtype="float8_e4m3fn", block=(128, 128)),
    "fp8_weights": functools.partial(pack, format="float8_e4m3fn", group_size=-1),
    "mxfp4": functools.partial(pack, format="mxfp4"),
    "nvfp4": functools.partial(pack, format="nvfp4"),
    "2:4": compress,
}
ROUNDING_RECIPES = ("fp8", "int4", "mxfp4")  # Those that go with quantize_input on every device.
_TRAINING_RECIPES = ("fp8_training", "fp8_training_fast")


def encoded(name: str, weight: Tensor, recipe: str) -> Any:
    """What a recipe makes of the weight of the layer with that name."""
    try:
        return ENCODERS[recipe](weight)
    except ValueError as error:
        if recipe != "2:4":
            raise
        raise ValueError(
            f'{name} is not pruned, and "2:4" drops no weight; prune it with tilemul.prune(), or name it in '
            "skip. In convert(), the recipe `lambda w: tilemul.compress(tilemul.prune(w))` does both steps. "
            f"({error})"
        ) from None


def weight_of(module: nn.Module) -> Tensor | None:
    """[N, K], if the module is a plain linear layer. A subclass may mean something else by its weight."""
    kind = type(module)
    if kind in (nn.Linear, SavedTransposedLinear):
        return module.weight
    is_transposed_linear = (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")
    return module.weight.mT if is_transposed_linear else None


def _refusal_of(experts: nn.Module) -> str | None:
    if not hasattr(type(experts).forward, "__wrapped__"):  # It is not the one that Transformers dispatches.
        return f"{type(experts).__name__} has a forward() of its own"
    try:
        activation_of(experts)
    except NotImplementedError as error:
        return str(error)
    return None


def is_convertible_experts(module: nn.Module) -> bool:
    return is_experts(module) and not isinstance(module, Experts) and _refusal_of(module) is None


def _converted_experts(module: nn.Module, recipe: str | Encoder) -> nn.Module:
    experts = Experts._adopt(module)
    if recipe in _TRAINING_RECIPES:
        experts._keywords["fp8_training"] = True
        return experts
    for name in weight_names(experts):
        dense = dense_weight(experts, name).detach()
        operand = ENCODERS[recipe](dense) if isinstance(recipe, str) else stack(list(map(recipe, dense)))
        experts._store(name, operand, recipe == "fp8")
    return experts


def _quantized(layer: nn.Module, weight: Any, bias: Tensor | None, quantize_input: bool) -> nn.Module:
    dtype = layer.weight.dtype if layer.weight.dtype in FLOATS else None
    quantized = QuantizedLinear(weight, bias, quantize_input=quantize_input, dtype=dtype)
    if type(layer) is not nn.Linear:
        quantized._dense_class = SavedTransposedLinear
    _replacement.carry_over(layer, quantized)
    return quantized


def _converted(layer: nn.Module, recipe: str | Encoder) -> nn.Module:
    if is_experts(layer):
        return _converted_experts(layer, recipe)
    if recipe in _TRAINING_RECIPES:
        trainable = Float8Linear.__new__(Float8Linear)
        nn.Module.__init__(trainable)
        _replacement.carry_over(layer, trainable)
        trainable.fast = recipe == "fp8_training_fast"
        return trainable
    _replacement.remove_reparametrizations(layer)
    encode = ENCODERS[recipe] if isinstance(recipe, str) else recipe
    return _quantized(layer, encode(weight_of(layer).detach()), layer.bias, recipe == "fp8")


def _check_layer(name: str, layer: nn.Module, weight: Tensor, recipe: str | Encoder) -> None:
    if weight.dtype not in FLOATS or (weight.is_meta and recipe not in _TRAINING_RECIPES):
        raise TypeError(
            f"{name} has a weight of {weight.dtype} on {weight.device}; give it values in "
            "float32, float16 or bfloat16, or name it in skip"
        )
    if _replacement.has_own_forward(layer):
        raise TypeError(
            f"{name} has had its forward() replaced, which a new layer would lose; replace it after "
            "converting, or name the layer in skip"
        )
    if recipe == "2:4":
        encoded(name, weight.detach(), "2:4")


def _layers_to_convert(model: nn.Module, recipe: str | Encoder, skip: list[str]) -> dict[int, list[str]]:
    """The names of each. All are checked before the first is converted."""
    names_of_layer: dict[int, list[str]] = {}
    adapters = _replacement.adapter_ids(model)
    for name, module in model.named_modules(remove_duplicate=False):
        is_linear = (
            type(module) is nn.Linear if recipe in _TRAINING_RECIPES else weight_of(module) is not None
        )
        names = name, _replacement.name_before_wrapping(name)
        is_skipped = any(fnmatch.fnmatchcase(each, pattern) for each in names for pattern in skip)
        if (is_linear or is_convertible_experts(module)) and not is_skipped and id(module) not in adapters:
            weights = (
                [weight_of(module)]
                if is_linear
                else [dense_weight(module, each) for each in weight_names(module)]
            )
            for weight in weights:
                _check_layer(name or "the layer", module, weight, recipe)
            names_of_layer.setdefault(id(module), []).append(name)
    return names_of_layer


def warn_of_dense_experts(model: nn.Module) -> None:
    """Most of such a model's bytes are in parameters that each hold one projection of all the experts."""
    parameters = dict(model.named_parameters())
    owners = {
        name: model.get_submodule(name.rpartition(".")[0])
        for name, each in parameters.items()
        if "expert" in name and each.ndim == 3
    }
    dense = [name for name, owner in owners.items() if not isinstance(owner, Experts)]
    if not dense:
        return
    owner = owners[dense[0]]
    reason = _refusal_of(owner) if is_experts(owner) else f"tilemul does not know {type(owner).__name__}"
    total = sum(each.nbytes for each in (*parameters.values(), *model.buffers()))
    share = sum(parameters[name].nbytes for name in dense) / total
    warnings.warn(
        f"the experts' weights, such as {dense[0]}, stay dense; they are {share:.0%} of the model's bytes"
        + (f". The reason is that {reason}" if reason else ""),
        stacklevel=3,
    )


def keep_names_when_saving(model: nn.Module) -> None:
    """Transformers would undo the conversions that it made in loading, and so split or transpose codes."""
    for module in model.modules():
        if hasattr(type(module), "save_pretrained"):
            module._weight_conversions = []


def convert(model: nn.Module, recipe: str | Encoder, *, skip: Iterable[str] = ("*lm_head",)) -> nn.Module:
    """Replace the model's linear layers, in place, and return it. A lone layer's replacement is returned.

    The experts of a Transformers model are converted too. A warning names any that stay dense.

    recipe: "int4", "int8", "fp8", "fp8_weights", "mxfp4" or "nvfp4" for inference; "2:4" for layers that are
        pruned already; "fp8_training" or "fp8_training_fast"; or a function from a weight [N, K] to a
        Scaled, Packed or Sparse.
    skip: shell-style patterns for the names of layers to leave alone, as peft's adapters always are.

    Each new layer has the old one's hooks. Each dense weight is released as soon as its layer is replaced.
    """
    if not callable(recipe) and recipe not in (*ENCODERS, *_TRAINING_RECIPES):
        known = ", ".join(map(repr, (*ENCODERS, *_TRAINING_RECIPES)))
        raise ValueError(f"recipe is {recipe!r}; pass one of {known}, or a function")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    names_of_layer = _layers_to_convert(model, recipe, patterns)
    if not names_of_layer:
        raise ValueError(f"the model has no nn.Linear to convert, outside skip={patterns}")
    for names in names_of_layer.values():
        layer = _converted(model.get_submodule(names[0]), recipe)
        if names == [""]:
            return layer
        for name in () if is_experts(layer) else names:  # Experts change in place.
            _replacement.replace(model, name, layer)
    if any(isinstance(module, Experts) and module._stored for module in model.modules()):
        keep_names_when_saving(model)
    warn_of_dense_experts(model)
    return model


def replace_by_quantized(
    model: nn.Module, name: str, weight: Any, bias: Tensor | None, quantize_input: bool
) -> nn.Module:
    """Returns the new layer. quantize_input counts only for a weight that it goes with."""
    layer = model.get_submodule(name)
    if (shape := weight_of(layer).shape) != weight.shape:
        raise ValueError(f"{name}.weight has shape {list(weight.shape)}, but the model's has {list(shape)}")
    quantized = _quantized(layer, weight, bias, quantize_input and takes_rounded_input(weight))
    _replacement.replace(model, name, quantized)
    return quantized
