"""From the tensors that vLLM's loader delivers to operands.

A layer has an empty parameter under each name that the checkpoint uses, so a model's own loader finds it.
Once all the tensors of one weight have come, a reader of tilemul.checkpoints or a recipe makes the operand,
and only this rank's part is kept. So no dense copy of the model ever exists.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tilemul import _host, _storage
from tilemul._operands import Operand
from tilemul.checkpoints import Checkpoint
from tilemul.torch._call import FLOATS
from tilemul.vllm._config import FLATTENED
from tilemul.vllm._slicing import cut

_ALONG_COLUMNS = ("qweight", "qzeros", "scales")  # GPTQ's and AWQ's have N as their last axis.


@dataclasses.dataclass(frozen=True)
class Source:
    """One weight of the checkpoint. Its tensors go by the last parts of their names."""

    name: str
    arguments: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"weight": "weight"})
    convert: Callable[..., Operand] | None = None  # None if it is stored dense.
    unused: tuple[str, ...] = ()  # Such as static scales of the input.
    encode: Callable[[Tensor], Operand] | None = None  # The recipe.

    @property
    def is_dense(self) -> bool:
        return self.convert is None and self.encode is None

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        try:
            yield
        except (NotImplementedError, TypeError, ValueError) as error:
            raise type(error)(f"{self.name}: {error}") from None

    def read(self, tensors: Mapping[str, Tensor]) -> Any:
        """The whole weight, on the CPU unless it is dense."""
        if self.convert is None:
            if (dtype := tensors["weight"].dtype) not in FLOATS:
                raise ValueError(f"its dtype is {dtype}, but the config does not say that it is quantised")
            return tensors["weight"]
        arrays = {self.arguments[suffix]: _host.to_host(each, suffix) for suffix, each in tensors.items()}
        return self.convert(**arrays).map(_host.placer("torch", None))

    def part(self, whole: Any, rows: slice, columns: slice, like: Tensor) -> Any:
        """On the device of `like`, whose dtype is the model's."""
        part = cut(whole, rows, columns)
        if isinstance(part, Operand):
            return part.to(like.device)
        return self.encode(part.to(like)) if self.encode else part.to(like, copy=True)


def _suffix_of(name: str) -> str:
    for old, new in FLATTENED.items():
        name = name.replace(old, new)
    return name.rpartition(".")[2]


def stored_sources(checkpoint: Checkpoint, mappers: Iterable[Any]) -> dict[str, Source]:
    """The quantised weights, by vLLM's name for what would be the dense weight."""
    others: dict[str, list[str]] = {}
    for name in checkpoint:
        layer, _, suffix = name.rpartition(".")
        if suffix.endswith(("_scale", "_zero_point")) and suffix[:2] not in ("q_", "k_", "v_"):
            others.setdefault(layer, []).append(suffix)
    sources = {
        name: Source(
            name,
            {_suffix_of(part): argument for argument, part in weight.parts.items()},
            weight.convert,
            tuple(others.get(name.rpartition(".")[0], ())),
        )
        for name, weight in checkpoint._weights.items()
    }
    for mapper in mappers:
        sources = mapper.apply_dict(sources)
    return sources


class Inbox:
    """Holds the tensors of each weight until it has them all."""

    def __init__(self) -> None:
        self._waiting: dict[Any, dict[str, Tensor]] = {}

    def put(self, key: Any, source: Source, suffix: str, tensor: Tensor) -> Any:
        """Returns the whole weight if this was its last tensor, and otherwise None."""
        if suffix not in source.arguments:
            return None
        tensors = self._waiting.setdefault(key, {})
        # Some of vLLM's loaders deliver views of a buffer on the GPU, which they then reuse.
        tensors[suffix] = tensor if source.convert is None else tensor.cpu()
        return source.read(self._waiting.pop(key)) if len(tensors) == len(source.arguments) else None


def refusing_codes(loader: Callable[..., Any], name: str) -> Callable[..., Any]:
    """For a dense layer. vLLM would cast FP8 or int8 codes to its dtype, and some models skip the scales."""

    @functools.wraps(loader)
    def load(param: Tensor, loaded_weight: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if loaded_weight.dtype not in FLOATS:
            raise NotImplementedError(
                f"{name} got a weight of {loaded_weight.dtype}, but tilemul finds no quantised weight of "
                "that name in the checkpoint; serve this model without --quantization tilemul"
            )
        return loader(param, loaded_weight, *arguments, **keywords)

    return load


def suffixes_of(sources: Iterable[Source]) -> set[str]:
    return {"weight", *(suffix for source in sources for suffix in (*source.arguments, *source.unused))}


def add_placeholder(layer: nn.Module, name: str, loader: Any, dtype: torch.dtype) -> None:
    parameter = nn.Parameter(torch.empty(0, dtype=dtype), requires_grad=False)
    parameter.weight_loader = loader
    parameter.output_dim = int(name.endswith(_ALONG_COLUMNS))  # For models that reorder a weight's rows.
    layer.register_parameter(name, parameter)


class Held:
    """A weight whose arrays are parameters of a layer, so that vLLM moves and counts them."""

    def __init__(self, layer: nn.Module, name: str, weight: Any) -> None:
        is_operand = isinstance(weight, Operand)
        self.kind: Any = type(weight) if is_operand else None
        self.fields = _storage.describe(weight)["fields"] if is_operand else {}
        arrays = weight.arrays if is_operand else {"dense": weight}
        self.names = {field: f"{name}_{field}" for field in arrays}
        for field, array in arrays.items():
            layer.register_parameter(self.names[field], nn.Parameter(array, requires_grad=False))

    def of(self, layer: nn.Module) -> Any:
        arrays = {field: getattr(layer, name) for field, name in self.names.items()}
        return arrays["dense"] if self.kind is None else self.kind(**self.fields, **arrays)
