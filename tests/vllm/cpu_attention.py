"""The attention back end of cpu_platform.py. It cannot be imported until vLLM has its platform."""

from vllm.v1.attention.backends import cpu_attn

# vLLM would refuse an FP8 cache without AVX-512, but plain PyTorch reads one on any processor.
cpu_attn._get_attn_isa = lambda *_, **__: "vec"


class Backend(cpu_attn.CPUAttentionBackend):
    @classmethod
    def supports_batch_invariance(cls):
        return True  # Each request is computed alone.
