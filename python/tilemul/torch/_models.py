"""Whole models: converting their linear layers and experts, and building one from a quantised checkpoint."""

import fnmatch
import functools
import re
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tilemul import checkpoints
from tilemul._convert import compress, pack, quantize
from tilemul._joining import stack
from tilemul._operands import Operand, Scaled
from tilemul._tensor_file import PathLike
from tilemul.torch import _replacement
from tilemul.torch._activations import add_activation_scales
from tilemul.torch._call import FLOATS
from tilemul.torch._experts import Experts, activation_of, dense_weight, is_experts, weight_names
from tilemul.torch._modules import Float8Linear, QuantizedLinear, SavedTransposedLinear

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
_TRAINING_RECIPES = ("fp8_training", "fp8_training_fast")
# They serve to round activations or the attention cache, which these modules do not do.
UNUSED_TENSOR = re.compile(
    r"\.((input|output|prob_output)_(global_)?(scale|zero_point)|(activation|prob|q|k|v|kv)_scale"
    r"|k_proj\.k_bias|v_proj\.v_bias|inv_freq)$"
)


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
        try:
            compress(weight.detach())
        except ValueError as error:
            raise ValueError(
                f'{name} is not pruned, and "2:4" drops no weight; prune it with tilemul.prune(), or name '
                "it in skip. The recipe `lambda w: tilemul.compress(tilemul.prune(w))` does both steps. "
                f"({error})"
            ) from None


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


def _build_without_weights(build: Callable[[], nn.Module]) -> nn.Module:
    """Parameters move to the meta device as they are registered. Buffers keep the values they are given."""
    thread = threading.get_ident()

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        if parameter.is_meta or threading.get_ident() != thread:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return build()


def replace_by_quantized(
    model: nn.Module, name: str, weight: Any, bias: Tensor | None, quantize_input: bool
) -> nn.Module:
    """Returns the new layer. quantize_input counts only for a Scaled weight."""
    layer = model.get_submodule(name)
    if (shape := weight_of(layer).shape) != weight.shape:
        raise ValueError(f"{name}.weight has shape {list(weight.shape)}, but the model's has {list(shape)}")
    quantized = _quantized(layer, weight, bias, quantize_input and isinstance(weight, Scaled))
    _replacement.replace(model, name, quantized)
    return quantized


def warn_of_decoded(names: list[str]) -> None:
    if names:
        warnings.warn(
            f"{len(names)} of the quantised weights, such as {names[0]}, belong to modules that tilemul does "
            "not run; they are decoded, and take the memory of dense ones",
            stacklevel=3,
        )


def _install_operand(model: nn.Module, name: str, weight: Any, has_bias: bool, quantize_input: bool) -> None:
    layer_name = name.removesuffix(".weight")
    layer = model.get_submodule(layer_name)
    dense = weight_of(layer)
    # Some tools store a bias for every layer.
    bias = dense.new_empty(dense.shape[0]) if has_bias and layer.bias is None else layer.bias
    replace_by_quantized(model, layer_name, weight, bias, quantize_input)


def from_checkpoint(
    build: Callable[[], nn.Module], folder: PathLike, *, device: Any = "cpu", quantize_input: bool = False
) -> nn.Module:
    """Make a model with build(), and fill it from a checkpoint's folder.

    Quantised linear layers become QuantizedLinear, with no dense copy. Other tensors, such as embeddings, are
    decoded if they are quantised, and take the dtypes that build() gives them.
    quantize_input: multiplies FP8 and int8 layers in 8 bits, where they would otherwise be weight-only.
    """
    checkpoint = checkpoints.load(folder, framework="torch", device=device)
    model = _build_without_weights(build)
    add_activation_scales(model, checkpoint)
    modules = model.named_modules(remove_duplicate=False)
    linear = {f"{name}.weight" for name, module in modules if weight_of(module) is not None}
    dtypes = {name: each.dtype for name, each in model.named_parameters(remove_duplicate=False)}
    for name in sorted(set(checkpoint.operand_names) - linear - dtypes.keys()):
        raise NotImplementedError(
            f"{name} is quantised, but the model has no parameter of that name; "
            "tilemul.checkpoints.load() gives its operand"
        )
    tensors = {}
    for name, value in checkpoint.items():
        if not isinstance(value, Operand):
            tensors[name] = value
        elif name in linear:
            has_bias = name.removesuffix("weight") + "bias" in checkpoint
            _install_operand(model, name, value, has_bias, quantize_input)
        elif value.ndim == 2:
            tensors[name] = value.to_dense(dtypes[name])
        else:  # A model may keep a stack of matrices transposed, and a square one would not show it.
            raise NotImplementedError(f"{name} holds experts; use tilemul.transformers.from_pretrained()")
    warn_of_decoded([name for name in checkpoint.operand_names if name not in linear])
    _assign(model, tensors, folder)
    return model.to(device).eval()


def _assign(model: nn.Module, tensors: dict[str, Tensor], folder: PathLike) -> None:
    """Tied parameters are one object under several names, of which a checkpoint need have only one."""
    slots = dict(
        [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    )
    untied: dict[str, Tensor] = {}
    first_of_slot: dict[int, Tensor] = {}
    for name in list(tensors):
        tensor, slot = tensors.pop(name), slots.get(name)
        if slot is None:
            if UNUSED_TENSOR.search(name):
                continue
            raise ValueError(f"{folder} has the tensor {name}, but the model has no place for it")
        if tensor.shape != slot.shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but the model's has {list(slot.shape)}")
        tensor = tensor.to(slot.dtype)
        if isinstance(slot, nn.Parameter):
            tensor = nn.Parameter(tensor, slot.requires_grad)
        first = first_of_slot.setdefault(id(slot), tensor)
        if first is not tensor and not torch.equal(first, tensor):
            untied[name] = tensor
    for name, slot in slots.items():
        if id(slot) in first_of_slot:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, untied.get(name, first_of_slot[id(slot)]))
        elif slot.is_meta:
            raise ValueError(f"{folder} lacks the tensor {name}, which the model has")
