"""The epilogue programs that the benchmark times, and the same operations in PyTorch, for their peer."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

_HEAD_PAIRS = 32
_SOFT_CAP = 30
_BLOCK = 128


class TorchOps:
    """As much of tilemul.ops as the programs use."""

    sigmoid, tanh, rsqrt = map(staticmethod, (torch.sigmoid, torch.tanh, torch.rsqrt))
    silu = staticmethod(torch.nn.functional.silu)

    def __init__(self, pairs: int) -> None:
        self._pairs = pairs

    def take(self, table: Any, index: Any) -> Any:
        return table[index].repeat(1, self._pairs // table.shape[1])

    @staticmethod
    def sum(x: Any, axis: int) -> Any:
        return x.sum(axis)

    @staticmethod
    def split(x: Any, layout: str) -> Any:
        return x.chunk(2, -1) if layout == "halves" else (x[:, ::2], x[:, 1::2])

    @staticmethod
    def join(first: Any, second: Any, layout: str) -> Any:
        return (
            torch.cat([first, second], -1)
            if layout == "halves"
            else torch.stack([first, second], -1).flatten(1)
        )

    @staticmethod
    def quantize(x: Any, dtype: Any, block: tuple[int, int]) -> Any:
        """The data and the scales."""
        blocks = torch.nn.functional.pad(x, (0, -x.shape[1] % block[1])).unflatten(1, (-1, block[1]))
        scale = blocks.abs().amax(-1, keepdim=True) / torch.finfo(dtype).max
        return (blocks / scale).flatten(1)[:, : x.shape[1]].to(dtype), scale[..., 0]


class Program(NamedTuple):
    what: str
    function: Callable[..., tuple[Any, ...]]
    arguments: Callable[[int, int], tuple[Any, ...]]  # For a product of M x N.


def programs(ops: Any, device: str) -> Iterator[Program]:
    """`ops` is tilemul.ops, or a TorchOps. Each function's values are float32 until they are stored."""

    def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=device)

    def residual_and_norm(acc: Any, residual: Any, gain: Any) -> tuple[Any, ...]:
        h = acc + residual
        return h, h * gain, ops.sum(h * h, axis=-1)

    yield Program("residual and RMSNorm, first", residual_and_norm, lambda m, n: (normal(m, n), normal(n)))

    def normalise(acc: Any, squares: Any) -> tuple[Any, ...]:
        return (acc * ops.rsqrt(squares * (1 / 4096) + 1e-5),)

    yield Program(
        "residual and RMSNorm, second", normalise, lambda m, _: (4096 + normal(m, 1, dtype=torch.float32),)
    )

    def rope(acc: Any, cosines: Any, sines: Any, positions: Any) -> tuple[Any, ...]:
        x, y = ops.split(acc, "interleaved")
        cos, sin = ops.take(cosines, positions), ops.take(sines, positions)
        return (ops.join(x * cos - y * sin, x * sin + y * cos, "interleaved"),)

    def rope_arguments(m: int, _: int) -> tuple[Any, ...]:
        angles = normal(m, _HEAD_PAIRS, dtype=torch.float32)
        return angles.cos(), angles.sin(), torch.arange(m, device=device)

    yield Program("RoPE", rope, rope_arguments)

    def swiglu_and_input(acc: Any) -> tuple[Any, ...]:
        gate, up = ops.split(acc, "halves")
        return ops.silu(gate) * up, acc

    yield Program("SwiGLU that keeps its input", swiglu_and_input, lambda *_: ())

    def swiglu_backward(acc: Any, kept: Any) -> tuple[Any, ...]:
        gate, up = ops.split(kept, "halves")
        s = ops.sigmoid(gate)
        return (ops.join(acc * up * s * (1 + gate * (1 - s)), acc * gate * s, "halves"),)

    yield Program("SwiGLU's backward", swiglu_backward, lambda m, n: (normal(m, 2 * n),))

    def soft_cap(acc: Any) -> tuple[Any, ...]:
        return (_SOFT_CAP * ops.tanh(acc * (1 / _SOFT_CAP)),)

    yield Program("soft cap", soft_cap, lambda *_: ())

    def bias_gradient(acc: Any) -> tuple[Any, ...]:
        return acc, ops.sum(acc, axis=-2)

    yield Program("bias gradient", bias_gradient, lambda *_: ())

    def swiglu_to_fp8(acc: Any) -> tuple[Any, ...]:
        gate, up = ops.split(acc, "halves")
        return (ops.quantize(ops.silu(gate) * up, torch.float8_e4m3fn, (1, _BLOCK)),)

    yield Program("SwiGLU to block FP8", swiglu_to_fp8, lambda *_: ())
