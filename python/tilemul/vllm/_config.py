"""The quantisation config, from which vLLM gets each layer's method. It is pickled for every worker."""

import functools
from typing import Any, Self

import torch
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

METHOD = "tilemul"
# bitsandbytes names its tensors as if they lay inside the weight, where vLLM looks for none.
FLATTENED = {".weight.": ".weight_", "_quant_state.": "_quant_state_"}


class TilemulConfig(QuantizationConfig):
    def __init__(self, is_quantised: bool = False) -> None:
        super().__init__()
        self.is_quantised = is_quantised
        self.model_name = ""
        self.revision: str | None = None
        self.mappers: list[Any] = []  # From the checkpoint's names to vLLM's.

    def get_name(self) -> str:
        return METHOD

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The settings are read from the folder instead, since vLLM rewrites some in its copy."""
        return cls(is_quantised=True)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return METHOD if user_quant == METHOD else None

    def maybe_update_config(
        self, model_name: str, hf_config: Any = None, revision: str | None = None
    ) -> None:
        self.model_name, self.revision = model_name, revision

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self.mappers.append(hf_to_vllm_mapper)
        self.__dict__.pop("methods", None)

    @staticmethod
    def get_checkpoint_weight_mapper() -> Any:
        """vLLM's own drops g_idx, which act-order weights need. No cache of vLLM's has ModelOpt's offsets."""
        from vllm.model_executor.models.utils import WeightsMapper

        return WeightsMapper(
            orig_to_new_substr=FLATTENED, orig_to_new_suffix={".k_proj.k_bias": None, ".v_proj.v_bias": None}
        )

    @functools.cached_property
    def methods(self) -> Any:
        from tilemul.vllm._methods import Methods

        return Methods(self)

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        return self.methods.of(layer, prefix)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "methods"}
