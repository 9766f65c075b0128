"""The plug-in behind `vllm serve NAME --quantization tilemul`. docs/guides/vllm.md is the manual.

vLLM calls register() in each of its processes, whatever the model. So that only registers a name, and the
layers and tilemul.torch are imported once the name is chosen.
"""

__all__ = ["register"]


def register() -> None:
    """The entry point. It may be called again."""
    from vllm.model_executor.layers.quantization import register_quantization_config

    from tilemul.vllm._config import METHOD, TilemulConfig

    register_quantization_config(METHOD)(TilemulConfig)
