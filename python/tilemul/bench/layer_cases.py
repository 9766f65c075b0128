"""The layers that `--suite layers` times, and the record of one race."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

LayerName = Literal["mlp", "loss", "fp8-mlp", "fp8-block"]


class LayerCase(NamedTuple):
    layer: LayerName
    model: str
    tokens: int
    hidden: int
    width: int  # Of the activation, or the vocabulary.

    def __str__(self) -> str:
        return f"{self.model}'s {self.layer}, {self.tokens} tokens"

    @property
    def operations(self) -> int:
        """Of the linear layers. A block has a quarter as many keys and values as queries."""
        columns = self.width if self.layer == "loss" else 3 * self.width
        columns += 5 * self.hidden // 2 if self.layer == "fp8-block" else 0
        return 6 * self.tokens * self.hidden * columns


class LayerTime(NamedTuple):
    case: LayerCase
    entrant: str
    seconds: float
    roofline_seconds: float
    peer: str | None  # None if every one failed.
    peer_seconds: float | None
    peak_bytes: int | None  # Beyond the arguments, on a GPU.
    peer_peak_bytes: int | None
    remarks: list[str]  # About peers that fail, or miss the error bound.


GPU_CASES = (
    LayerCase("mlp", "Llama-3-8B", 8192, 4096, 14336),
    LayerCase("mlp", "Qwen2.5-7B", 8192, 3584, 18944),
    LayerCase("loss", "Llama-3-8B", 8192, 4096, 128256),
    LayerCase("fp8-mlp", "Llama-3-8B", 8192, 4096, 14336),
    LayerCase("fp8-block", "Llama-3-8B", 8192, 4096, 14336),
)
CPU_CASES = (
    LayerCase("mlp", "small", 512, 512, 1536),
    LayerCase("loss", "small", 512, 512, 4000),
    LayerCase("fp8-mlp", "small", 128, 256, 512),
    LayerCase("fp8-block", "small", 128, 256, 512),
)


def layer_cases(on_gpu: bool, names: Sequence[str] | None = None) -> list[LayerCase]:
    return [case for case in (GPU_CASES if on_gpu else CPU_CASES) if not names or case.layer in names]
