"""Chooses each layer's method, from the checkpoint's headers and the options, before any weight is read."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader.weight_utils import download_weights_from_hf

from tilemul import checkpoints
from tilemul.torch._activations import is_activation_scale
from tilemul.torch._models import ENCODERS
from tilemul.vllm._config import TilemulConfig
from tilemul.vllm._experts import ExpertsMethod, GptOssExpertsMethod, QuantizedExpertsMethod, refusal_of
from tilemul.vllm._linear import DecodedEmbeddingMethod, DenseLinearMethod, QuantizedLinearMethod
from tilemul.vllm._loading import Source, stored_sources
from tilemul.vllm._options import read_options
from tilemul.vllm._runtime import Runtime, logger

# For models that do not say what they fuse.
_FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
# Routers decide between near ties, and a convolution's weight is not multiplied as a matrix.
_ALWAYS_DENSE = re.compile(r"(^|\.)(gate|router|shared_expert_gate|\w*conv1d)(\.|$)")


def _folder(config: TilemulConfig, load_config: Any) -> str:
    folder = config.model_name
    for pattern in () if Path(folder).is_dir() else ("*.json", "*.safetensors"):
        folder = download_weights_from_hf(
            config.model_name,
            load_config.download_dir,
            [pattern],
            config.revision,
            ignore_patterns=load_config.ignore_patterns,
        )
    return folder


def _expects_rounded_input(settings: Mapping[str, Any]) -> bool:
    if groups := settings.get("config_groups"):
        return all(group.get("input_activations") for group in groups.values())
    algorithm = settings.get("quantization", settings).get("quant_algo")
    return "activation_scheme" in settings or algorithm in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN")


class Methods:
    def __init__(self, config: TilemulConfig) -> None:
        vllm = get_current_vllm_config()
        self._config = config
        self._options = read_options(vllm.additional_config, config.is_quantised)
        self._stored: dict[str, Source] = {}
        self._settings: Mapping[str, Any] = {}
        if config.is_quantised:
            checkpoint = checkpoints.load(_folder(config, vllm.load_config))
            for key in filter(is_activation_scale, checkpoint):
                if (checkpoint[key] != 1).any():
                    raise NotImplementedError(f"{key} divides an activation, which vLLM's models do not do")
            self._stored, self._settings = stored_sources(checkpoint, config.mappers), checkpoint.config
        self._runtime = Runtime(
            reduction="batch_invariant" if envs.VLLM_BATCH_INVARIANT else None,
            is_quantised=config.is_quantised,
            quantize_input=self._options.quantize_input,
            expects_rounded_input=not config.is_quantised or _expects_rounded_input(self._settings),
            most_tokens=vllm.scheduler_config.max_num_batched_tokens,
            unmatched=set(self._options.skip),
        )

    def of(self, layer: Any, prefix: str) -> Any:
        """None leaves the layer to vLLM."""
        if isinstance(layer, LinearBase):
            return self._of_linear(prefix)
        if isinstance(layer, RoutedExperts):
            return self._of_experts(layer, prefix)
        if isinstance(layer, VocabParallelEmbedding) and (source := self._stored.get(f"{prefix}.weight")):
            return DecodedEmbeddingMethod(source)
        if isinstance(layer, Attention | MLAAttention) and self._config.is_quantised:
            return BaseKVCacheMethod(self._config)  # It takes the scales of an FP8 cache.
        return None

    def _encoder(self, *names: str) -> Any:
        recipe = self._options.recipe
        matched = {pattern for pattern in self._options.skip if fnmatch.filter(names, pattern)}
        self._runtime.unmatched -= matched
        return None if recipe is None or matched or _ALWAYS_DENSE.search(names[0]) else ENCODERS[recipe]

    def _of_linear(self, prefix: str) -> Any:
        parent, dot, name = prefix.rpartition(".")
        parts = (_FUSED | self._config.packed_modules_mapping).get(name, [name])
        # A checkpoint may have the layer fused already.
        names = [prefix] if f"{prefix}.weight" in self._stored else [parent + dot + part for part in parts]
        sources = [
            self._stored.get(f"{each}.weight") or Source(f"{each}.weight", encode=self._encoder(prefix, each))
            for each in names
        ]
        if all(source.is_dense for source in sources):
            return DenseLinearMethod(self._runtime)
        return QuantizedLinearMethod(self._runtime, sources)

    def _stored_experts(self, layer: Any, prefix: str) -> dict[tuple[int, str], Source | None]:
        names = {
            "w1": layer.ckpt_gate_proj_name,
            "w3": layer.ckpt_up_proj_name,
            "w2": layer.ckpt_down_proj_name,
        }
        return {
            (expert, shard): self._stored.get(f"{prefix}.{expert}.{name}.weight")
            for expert in range(layer.global_num_experts)
            for shard, name in names.items()
            if name is not None
        }

    def _of_experts(self, layer: Any, prefix: str) -> Any:
        encode, stored = self._encoder(prefix), self._stored_experts(layer, prefix)
        sources = {key: source for key, source in stored.items() if source is not None}
        is_stored = bool(sources) or any(name.startswith(f"{prefix}.") for name in self._stored)
        if refusal := refusal_of(layer):
            if is_stored or encode:
                raise NotImplementedError(f"{prefix} has {refusal}, which tilemul.moe does not support")
            logger.warning_once("tilemul leaves the experts to vLLM, because they have %s", refusal)
            return None
        if is_stored and self._settings["quant_method"] == "mxfp4":
            return GptOssExpertsMethod(self._runtime, layer)
        if is_stored and len(sources) != len(stored):
            raise NotImplementedError(
                f"{prefix} is quantised, but not with a weight of its own for each projection of each expert"
            )
        if not is_stored and (encode is None or layer.activation.value == "swigluoai"):
            return ExpertsMethod(self._runtime, layer, encode)  # gpt-oss writes to its weights directly.
        return QuantizedExpertsMethod(
            self._runtime, layer, sources or dict.fromkeys(stored, Source(prefix, encode=encode))
        )
