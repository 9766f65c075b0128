"""Weights that a folder holds in quantised form, by the key of each layer's `weight` in its files."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import torch
from safetensors import safe_open
from torch import Tensor

from tilemul.torch._state_dict import PLACEHOLDER_SHAPE, read_operand

# Each function reads one layer's operand onto the CPU.
StoredOperands = dict[str, Callable[[], Any]]
_LABELS = (".weight_format", "up_proj_format", ".down_proj_format")


class PublishedWeight:
    """Another tool's weight, as both its reader and its entry in the state dict.

    The loader indexes that entry late, when the quantizer has said whether the weight is to be decoded.
    """

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read
        self.decoded_dtype: torch.dtype | None = None

    def __call__(self) -> Any:
        return self._read()

    def __getitem__(self, index: Any) -> Tensor:
        if self.decoded_dtype is None:
            return torch.zeros(PLACEHOLDER_SHAPE)[index]
        return self._read().to_dense(self.decoded_dtype)[index]

    def __deepcopy__(self, memo: Any) -> Self:
        """It travels in a config, which Transformers may copy."""
        return self


def _is_another_tools(key: str, dtype: str) -> bool:
    is_narrow = dtype not in ("BF16", "F16", "F32", "F64")
    return key.endswith((".qweight", ".weight_packed", "_proj_blocks")) or (
        is_narrow and key.endswith(".weight")
    )


def keys_of(files: Iterable[str]) -> Iterator[str]:
    for path in (path for path in files if path.endswith(".safetensors")):
        with safe_open(path, "pt") as file:
            yield from file.keys()


def saved_operands(files: Iterable[str]) -> StoredOperands:
    """Those that tilemul saved. Another tool's are refused, since they would be taken for values."""
    homes: dict[str, str] = {}
    foreign: list[str] = []
    for path in (path for path in files if path.endswith(".safetensors")):
        with safe_open(path, "pt") as file:
            keys = file.keys()
            homes |= dict.fromkeys(keys, path)
            foreign += (key for key in keys if _is_another_tools(key, file.get_slice(key).get_dtype()))

    def read(key: str) -> Tensor:
        with safe_open(homes[key], "pt") as file:
            return file.get_tensor(key)

    weights = [key.removesuffix("_format") for key in homes if key.endswith(_LABELS)]
    for key in sorted(set(foreign).difference(weights)):
        raise ValueError(
            f"{key} in {homes[key]} is quantised, but has no weight_format; if another tool quantised this "
            "model, load it with tilemul.transformers.from_pretrained()"
        )
    return {key: functools.partial(read_operand, read, key) for key in weights}
