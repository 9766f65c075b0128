"""The layers that `--suite moe` times, and the record of one race."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Model(NamedTuple):
    name: str
    experts: int
    hidden: int
    width: int  # Of an expert's activation.
    top_k: int
    is_gpt_oss: bool = False  # With biases, and a clamped gate in the even columns.


class MoeCase(NamedTuple):
    model: Model
    tokens: int
    trains: bool = False

    def __str__(self) -> str:
        return f"{self.model.name}, {self.tokens} tokens, {'both passes' if self.trains else 'forward'}"

    @property
    def operations(self) -> int:
        _, _, hidden, width, top_k, _ = self.model
        return (18 if self.trains else 6) * self.tokens * top_k * hidden * width


class MoeTime(NamedTuple):
    model: str
    tokens: int
    trains: bool
    format: str
    seconds: float
    roofline_seconds: float
    peer: str | None  # The fastest form of the layer in PyTorch.
    peer_seconds: float | None
    vllm_seconds: float | None
    peak_bytes: int | None  # Beyond the arguments, for both passes on a GPU.
    peer_peak_bytes: int | None
    remarks: list[str]  # About peers that failed, or that miss the error bound.


GPU_MODELS = (
    Model("Qwen3-30B-A3B", 128, 2048, 768, 8),
    Model("Mixtral", 8, 4096, 14336, 2),
    Model("gpt-oss-20b", 32, 2880, 2880, 4, is_gpt_oss=True),
    Model("DeepSeek-V3/8", 32, 7168, 2048, 8),  # An eighth of its experts.
)
CPU_MODELS = (Model("small", 16, 512, 256, 4),)
MOST_DECODED_TOKENS = 4


def _cases(models: Iterable[Model], forward: Iterable[int], trained: int) -> Iterator[MoeCase]:
    for model in models:
        yield from (MoeCase(model, tokens) for tokens in forward)
        yield MoeCase(model, trained, trains=True)
        if model is GPU_MODELS[0]:
            yield MoeCase(model, 4 * trained, trains=True)


def moe_cases(on_gpu: bool) -> list[MoeCase]:
    if on_gpu:
        return list(_cases(GPU_MODELS, (1, 4, 16, 128, 2048, 8192), 8192))
    return list(_cases(CPU_MODELS, (1, 128), 128))
