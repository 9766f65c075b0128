"""The quantizer that from_pretrained drives.

Transformers builds the model dense, on the meta device. As a chosen layer's `weight` arrives, the layer
becomes a QuantizedLinear, and a module of experts likewise becomes Experts. The recipe makes the operand from
that tensor, or else the files hold the operand and the tensor is only a placeholder. Either way, no more than
one dense weight exists at a time.
"""

import copy
import fnmatch
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps, WeightConverter, rename_source_key
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer, get_keys_to_not_convert

from tilemul.torch import Experts, QuantizedLinear, _loading, _models
from tilemul.torch._activations import add_activation_scales
from tilemul.torch._experts import is_experts, weight_names
from tilemul.torch._sharding import is_dtensor
from tilemul.torch._state_dict import PLACEHOLDER_SHAPE
from tilemul.transformers._config import METHOD, TilemulConfig
from tilemul.transformers._experts import Joiner, add_input_orders
from tilemul.transformers._stored import PublishedWeight, StoredOperands, keys_of, saved_operands

# The quantizer reads these itself.
_ARRAYS_OF_A_LAYER = (
    r"\.(weight|(gate_up|up|down)_proj)_(format|codes|data|values|positions|scale|zeros|row_scale|order)$"
)


class _Install(ConversionOps):
    def __init__(self, quantizer: "TilemulQuantizer") -> None:
        self._quantizer = quantizer

    def convert(
        self, tensors: dict[str, Any], *, model: nn.Module, missing_keys: set[str], **_: Any
    ) -> dict[str, Tensor]:
        """A model's own converter may have split one tensor into several, which need not all be chosen.

        An error that left here would only be logged, and Transformers would raise one that gives no reason.
        So it is kept, and the weight gets a wrong shape, about which the loader then asks the quantizer.
        """
        quantizer = self._quantizer
        loaded: dict[str, Tensor] = {}
        for key, value in tensors.items():
            tensor = value[0] if isinstance(value, list) else value
            if key not in quantizer.chosen:
                loaded[key] = tensor
                continue
            try:
                loaded |= quantizer.install(model, key, tensor)
            except Exception as error:
                quantizer.failure = quantizer.failure or error
                loaded[key] = tensor.new_zeros(PLACEHOLDER_SHAPE)
            missing_keys.discard(key)
        return loaded


@register_quantizer(METHOD)
class TilemulQuantizer(HfQuantizer):
    is_trainable = True  # Through adapters.
    is_compileable = True

    def __init__(self, quantization_config: TilemulConfig, **keywords: Any) -> None:
        super().__init__(quantization_config, **keywords)
        self._was_saved_by_us: bool = keywords.get("pre_quantized", True)
        self.pre_quantized = False  # Only then does the loader hand each weight to get_quantize_ops().
        # Our from_pretrained() sends them along. They must not stay in the config, which is copied and saved.
        self._stored: StoredOperands = quantization_config.__dict__.pop("stored_operands", {})
        self._stored_keys: list[str] = quantization_config.__dict__.pop("stored_keys", [])
        self.failure: Exception | None = None  # The first that install() raised.
        self._decoded: list[str] = []
        # By the model's own key of each chosen layer's weight: what reads its operand, if it is stored.
        self.chosen: dict[str, Callable[[], Any] | None] = {}
        self._joiners: dict[str, Joiner] = {}  # By the name of each module of experts.
        self._installed: list[str] = []
        self._element_bytes: float | None = None

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        unused = _loading.UNUSED_TENSOR.pattern if self._stored else _ARRAYS_OF_A_LAYER
        self._stored = self._stored or saved_operands(checkpoint_files or ())
        if self._stored:
            keys = self._stored_keys or list(keys_of(checkpoint_files or ()))
            add_activation_scales(model, keys)
            add_input_orders(model, keys)
            model._keys_to_ignore_on_load_unexpected = {
                *(model._keys_to_ignore_on_load_unexpected or ()),
                unused,
            }

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any) -> list[Any]:
        """This is the first point at which a key of the files can be traced to its layer."""
        renamings = [each for each in weight_conversions if not isinstance(each, WeightConverter)]
        conversions = renamings if self._was_saved_by_us else weight_conversions
        if self._stored or self._was_saved_by_us:  # What was saved dense, such as a merged layer, stays so.
            self._choose_stored(model, copy.deepcopy(conversions))
        else:
            self._choose_by_recipe(model)
        return conversions

    def _choose_stored(self, model: Any, conversions: list[Any]) -> None:
        renamings = [each for each in conversions if not isinstance(each, WeightConverter)]
        converters = [each for each in conversions if isinstance(each, WeightConverter)]
        state = model.state_dict()
        # By module, attribute and pattern: the weights of single experts, which the model keeps together.
        pieces: dict[str, dict[str, dict[str, list[str]]]] = defaultdict(dict)
        for source, stored in sorted(self._stored.items()):
            key, pattern = rename_source_key(source, renamings, converters, model.base_model_prefix, state)
            if key not in state and source in state:
                key, pattern = source, None
            if key not in state:
                continue  # Transformers reports it, unless the model is known not to build that part.
            name, _, attribute = key.rpartition(".")
            layer = model.get_submodule(name)
            is_of_experts = _models.is_convertible_experts(layer) and attribute in weight_names(layer)
            is_matrix = attribute == "weight" and _models.weight_of(layer) is not None
            if is_of_experts and pattern:
                pieces[name].setdefault(attribute, {}).setdefault(pattern, []).append(source)
            elif (is_of_experts or is_matrix) and not pattern:
                self.chosen[key] = stored
            elif isinstance(stored, PublishedWeight) and source.endswith(".weight") and state[key].ndim == 2:
                stored.decoded_dtype = state[key].dtype
                # A router is small, and the model's own code multiplies by it.
                self._decoded += [] if type(layer).__name__.endswith("Router") else [source]
            else:
                raise NotImplementedError(
                    f"{source} is quantised, but {type(model).__name__} does not keep it as a matrix, or in "
                    "experts that tilemul runs; tilemul.checkpoints.load() gives its operand"
                )
        for name, weights in pieces.items():
            joiner = Joiner(name, model.get_submodule(name), converters, weights, self._stored)
            self._joiners[name] = joiner
            self.chosen |= {f"{name}.{each}": functools.partial(joiner.take, each) for each in weights}

    def _choose_by_recipe(self, model: Any) -> None:
        config = self.quantization_config
        if config.recipe is None:
            raise ValueError("recipe is None, but the weights are dense; pass a recipe, such as 'int4'")
        kept = set(get_keys_to_not_convert(model))
        layers = {
            name: weight_names(each) if is_experts(each) else ("weight",)
            for name, each in model.named_modules()
            if _models.weight_of(each) is not None or _models.is_convertible_experts(each)
        }
        for pattern in config.skip:
            if not (skipped := fnmatch.filter(layers, pattern)):
                raise ValueError(
                    f"skip has {pattern!r}, which matches no linear layer; their names are like "
                    f"{next(iter(layers), None)!r}, and * stands for any text"
                )
            kept.update(skipped)
        # The model may ask for some of its weights in float32.
        precise = [f"*{each}*" for each in model._get_dtype_plan(model.dtype)]
        kept.update(name for pattern in precise for name in fnmatch.filter(layers, pattern))
        self.chosen = {f"{name}.{each}": None for name in layers if name not in kept for each in layers[name]}
        if not self.chosen:
            raise ValueError(f"the model has no linear layer to quantise, outside skip={config.skip}")

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        if self.failure is not None:
            raise self.failure
        return param_name in self.chosen

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        """For device_map="auto". One sample stands for all the layers."""
        if param_name not in self.chosen:
            return float(param.element_size())
        if self._element_bytes is None:
            sample = self._operand(param_name, torch.zeros(128, 1024, dtype=param.dtype, device="cpu"))
            self._element_bytes = sample.nbytes / math.prod(sample.shape)
        return self._element_bytes

    def get_quantize_ops(self) -> ConversionOps:
        return _Install(self)

    def _operand(self, key: str, dense: Tensor) -> Any:
        if (read := self.chosen[key]) is not None:
            return read().to(dense.device)
        return _models.encoded(key.rpartition(".")[0], dense, self.quantization_config.recipe)

    def install(self, model: Any, key: str, tensor: Tensor) -> dict[str, Tensor]:
        """Returns the bulk of the operand, for the loader to put in the layer or to offload."""
        name, _, attribute = key.rpartition(".")
        dense = model.get_submodule(name)
        if is_dtensor(getattr(dense, attribute)):
            raise NotImplementedError(
                "a sharded model cannot be quantised as it loads; use tilemul.torch.shard()"
            )
        is_transposed = dense.is_transposed if is_experts(dense) else type(dense) is not nn.Linear
        operand = self._operand(key, tensor.mT if is_transposed else tensor)
        quantize_input = self.quantization_config.quantize_input
        if is_experts(dense):
            layer = Experts._adopt(dense)
            layer._store(attribute, operand, quantize_input)
            if name in self._joiners and (order := self._joiners[name].input_order) is not None:
                layer.register_buffer("input_order", order.to(tensor.device))
        else:
            layer = _models.replace_by_quantized(model, name, operand, dense.bias, quantize_input)
        self._installed.append(key)
        field, elements = next(iter(operand.arrays.items()))
        setattr(layer, f"{attribute}_{field}", nn.Parameter(elements.to("meta"), requires_grad=False))
        return {f"{key}_{field}": nn.Parameter(elements, requires_grad=False)}

    def _process_model_after_weight_loading(self, model: Any, **keywords: Any) -> Any:
        if self.failure is not None:  # The loader does not ask about a weight that it offloads to disk.
            raise self.failure
        stored = [key for key, read in self.chosen.items() if read is not None]
        for key in (*self._installed, *stored):
            name, _, attribute = key.rpartition(".")
            layer = model.get_submodule(name)
            is_quantized = isinstance(layer, QuantizedLinear) or attribute in getattr(layer, "_stored", ())
            if not is_quantized:
                raise RuntimeError(f"the quantised weight of {name} is missing, or the model overwrote it")
        # So that the model can be copied and pickled.
        self._stored, self._joiners, self.chosen = {}, {}, dict.fromkeys(self.chosen)
        _models.keep_names_when_saving(model)
        _models.warn_of_dense_experts(model)
        _loading.warn_of_decoded(self._decoded)
        return model

    def _dequantize(self, model: Any, dtype: torch.dtype | str | None = None) -> Any:
        if isinstance(dtype, str):  # save_pretrained() leaves the config's dtype as its name.
            dtype = getattr(torch, dtype)
        for layer in model.modules():
            if isinstance(layer, QuantizedLinear):
                layer.weight = nn.Parameter(layer.weight.clone().to(dtype))
            elif isinstance(layer, Experts):
                layer._become_dense(dtype or model.dtype)
        return model
