"""The layers that `--suite layers` times, and the record of one race."""

from typing import Literal, NamedTuple


class LayerCase(NamedTuple):
    layer: Literal["mlp", "loss"]
    model: str
    tokens: int
    hidden: int
    width: int  # Of the activation, or the vocabulary.

    def __str__(self) -> str:
        return f"{self.model}'s {self.layer}, {self.tokens} tokens"

    @property
    def operations(self) -> int:
        return (18 if self.layer == "mlp" else 6) * self.tokens * self.hidden * self.width


class LayerTime(NamedTuple):
    case: LayerCase
    entrant: str
    seconds: float
    roofline_seconds: float
    peer: str
    peer_seconds: float
    peak_bytes: int | None  # Beyond the arguments, on a GPU.
    peer_peak_bytes: int | None
    remarks: list[str]  # About peers that miss the error bound.


GPU_CASES = (
    LayerCase("mlp", "Llama-3-8B", 8192, 4096, 14336),
    LayerCase("mlp", "Qwen2.5-7B", 8192, 3584, 18944),
    LayerCase("loss", "Llama-3-8B", 8192, 4096, 128256),
)
CPU_CASES = (LayerCase("mlp", "small", 512, 512, 1536), LayerCase("loss", "small", 512, 512, 4000))


def layer_cases(on_gpu: bool) -> tuple[LayerCase, ...]:
    return GPU_CASES if on_gpu else CPU_CASES
