"""What the layers of one model share when they multiply."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import torch
from vllm.logger import init_logger

from tilemul._convert import pack
from tilemul._operands import Operand, Scaled
from tilemul._prepare import prepare
from tilemul.torch._products import takes_rounded_input

logger = init_logger("vllm.tilemul")  # vLLM prints only the loggers below its own.
_PACKED_FORMATS: dict[Any, Any] = {torch.float8_e4m3fn: "float8_e4m3fn", torch.int8: "int8"}


def for_dense_input(weight: Any) -> Any:
    """The same values and scales, as a Packed if that can hold them. It multiplies faster than a Scaled."""
    is_packable = (
        isinstance(weight, Scaled)
        and weight.data.dtype in _PACKED_FORMATS
        and weight.block[1] in (-1, 32, 64, 128, 256)
        and weight.scale.itemsize > 1
    )
    return pack(weight, _PACKED_FORMATS[weight.data.dtype]) if is_packable else weight


@dataclasses.dataclass
class Runtime:
    reduction: Literal["batch_invariant"] | None
    is_quantised: bool  # Whether the checkpoint is.
    quantize_input: bool | None  # None follows the checkpoint and the GPU.
    expects_rounded_input: bool  # Whether the checkpoint or the recipe is meant for that.
    most_tokens: int
    unmatched: set[str]  # The patterns of `skip` that no layer has matched yet.
    prepared: set[str] = dataclasses.field(default_factory=set)

    def rounds_input(self, weight: Any) -> bool:
        if self.quantize_input is not None:
            return self.quantize_input and takes_rounded_input(weight)
        if not isinstance(weight, Scaled):
            return False
        is_fast = (
            weight.data.is_cuda
            and torch.cuda.get_device_capability(weight.device)[0] == 9
            and weight.block[1] in (-1, 128)
        )
        return is_fast and self.expects_rounded_input and weight.data.dtype == torch.float8_e4m3fn

    def prepare(self, run: Callable[[int], object], weights: list[Any], *others: Any) -> None:
        """Loads the kernels for every batch, once for each kind of layer. run() takes a number of tokens."""
        key = repr(
            [*(each if isinstance(each, Operand) else (each.shape, each.dtype) for each in weights), others]
        )
        while self.unmatched:  # All layers have been built. Another stage of a pipeline may have a match.
            logger.warning("tilemul's skip has %r, which matches no layer of this rank", self.unmatched.pop())
        if key not in self.prepared:
            self.prepared.add(key)
            with torch.no_grad(), prepare():
                # A CPU has nothing to compile. One token still shows at once whether the layer can run.
                run(1 if weights[0].device.type == "cpu" else self.most_tokens)
