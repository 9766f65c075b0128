"""The attention back end of cpu_platform.py. It cannot be imported until vLLM has its platform."""

from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend


class Backend(CPUAttentionBackend):
    @classmethod
    def supports_batch_invariance(cls):
        return True  # Each request is computed alone.
