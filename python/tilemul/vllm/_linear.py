"""vLLM's linear layers on tm.linear, and its embeddings where a checkpoint quantised them."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import (
    ColumnParallelLinear,
    LinearMethodBase,
    UnquantizedLinearMethod,
)
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from tilemul._dispatch import linear, quantize
from tilemul._joining import concatenate
from tilemul._operands import Operand, Packed
from tilemul.torch._products import as_matrix, linear_by_packed
from tilemul.vllm._loading import Held, Inbox, Source, add_placeholder, refusing_codes, suffixes_of
from tilemul.vllm._runtime import Runtime, for_dense_input


def _prepare(method: Any, layer: Any, weights: list[Any]) -> None:
    # Of the ranks that share a sum, only the first adds the bias.
    is_added = not layer.skip_bias_add and (layer.tp_rank == 0 or isinstance(layer, ColumnParallelLinear))
    bias = getattr(layer, "bias", None) if is_added else None

    def run(tokens: int) -> Tensor:
        return method.apply(layer, layer.weight.new_zeros(tokens, weights[0].shape[1]), bias)

    method.runtime.prepare(run, weights, layer.weight.dtype, bias is None)


class DenseLinearMethod(UnquantizedLinearMethod):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.runtime = runtime

    def create_weights(self, layer: Any, *sizes: Any, weight_loader: Any, **keywords: Any) -> None:
        if self.runtime.is_quantised:
            weight_loader = refusing_codes(weight_loader, layer.prefix)
        super().create_weights(layer, *sizes, weight_loader=weight_loader, **keywords)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if layer.weight.ndim == 2:  # Mamba keeps a convolution's weight in such a layer.
            _prepare(self, layer, [layer.weight])

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(x, layer.weight, bias, reduction=self.runtime.reduction)


def _runs(sources: Tensor) -> Iterator[tuple[int, slice]]:
    """Each run of consecutive entries other than -1: its position, and its entries."""
    pairs = (pair for pair in enumerate(sources.tolist()) if pair[1] >= 0)
    for _, group in itertools.groupby(pairs, lambda pair: pair[1] - pair[0]):
        run = list(group)
        yield run[0][0], slice(run[0][1], run[-1][1] + 1)


def _joined(parts: list[Any]) -> list[Any]:
    """Parts that differ in format or in column order stay apart, and take a multiply each."""
    if all(isinstance(part, Operand) for part in parts):
        try:
            return [concatenate(parts)]
        except ValueError:
            pass
    return [concatenate([part]) if isinstance(part, Operand) else part for part in parts]


class QuantizedLinearMethod(LinearMethodBase):
    """sources: the checkpoint's weights that make up the layer, such as q_proj, k_proj and v_proj."""

    def __init__(self, runtime: Runtime, sources: list[Source]) -> None:
        self.runtime = runtime
        self._sources = sources
        self._inbox = Inbox()
        self._parts: dict[int, Any] = {}  # By their first rows.
        self._held: list[tuple[Held, bool]] = []  # Each with whether its input is rounded.

    def create_weights(
        self,
        layer: nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        self._rows = sum(output_partition_sizes)
        first = 0 if input_size_per_partition == input_size else layer.tp_rank * input_size_per_partition
        self._columns = slice(first, first + input_size_per_partition)
        for suffix in suffixes_of(self._sources):
            add_placeholder(layer, suffix, functools.partial(self._load, layer, suffix), params_dtype)

    def _source_rows(self, layer: Any, rows: int, shard: Any) -> Tensor:
        """For each row of this rank, which of the weight's it is, or -1. vLLM's own loader works that out."""
        numbers = torch.arange(rows, device="cpu")
        if not isinstance(layer, ColumnParallelLinear):
            return numbers
        found = nn.Parameter(torch.full((self._rows,), -1, device="cpu"), requires_grad=False)
        found.output_dim = 0
        layer.weight_loader(found, numbers, *([] if shard is None else [shard]))
        return found

    def _load(self, layer: Any, suffix: str, _: Tensor, tensor: Tensor, shard: Any = None) -> None:
        if self._held:
            raise NotImplementedError(f"{layer.prefix} is quantised, so its weight cannot be loaded again")
        first = shard[0] if isinstance(shard, tuple) else shard or 0
        index = layer.shard_ids.index(first) if isinstance(first, str) else first
        source = self._sources[min(index, len(self._sources) - 1)]
        with source.naming():
            if (whole := self._inbox.put(shard, source, suffix, tensor)) is None:
                return
            if whole.ndim != 2 or whole.shape[1] != layer.input_size:
                raise ValueError(
                    f"its shape is {list(whole.shape)}, but the layer has {layer.input_size} inputs"
                )
            for position, rows in _runs(self._source_rows(layer, whole.shape[0], shard)):
                self._parts[position] = source.part(whole, rows, self._columns, layer.weight)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if self._held:
            return
        parts = [self._parts.pop(position) for position in sorted(self._parts)]
        if (rows := sum(part.shape[0] for part in parts)) != self._rows:
            names = ", ".join(source.name for source in self._sources)
            raise ValueError(
                f"{layer.prefix} has {self._rows} rows, but got {rows} from the tensors of {names}"
            )
        for suffix in suffixes_of(self._sources) - {"weight"}:  # vLLM asks `weight` for its device.
            delattr(layer, suffix)
        weights = [each.to(layer.weight.device) for each in _joined(parts)]
        weights = [each if self.runtime.rounds_input(each) else for_dense_input(each) for each in weights]
        self._held = [
            (Held(layer, f"weight{index}", each), self.runtime.rounds_input(each))
            for index, each in enumerate(weights)
        ]
        _prepare(self, layer, weights)

    def _multiply(self, x: Tensor, weight: Any, rounds_input: bool, bias: Tensor | None) -> Tensor:
        if rounds_input and isinstance(weight, Packed):
            y: Tensor = linear_by_packed(
                x=as_matrix(x), w=weight, bias=bias, reduction=self.runtime.reduction
            )
            return y.unflatten(0, x.shape[:-1])
        given = quantize(x, weight.data.dtype, (1, weight.block[1])) if rounds_input else x
        return linear(given, weight, bias, out_dtype=x.dtype, tf32=True, reduction=self.runtime.reduction)

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if len(self._held) == 1:
            held, rounds_input = self._held[0]
            return self._multiply(x, held.of(layer), rounds_input, bias)
        y = torch.cat([self._multiply(x, held.of(layer), rounds, None) for held, rounds in self._held], -1)
        return y if bias is None else y + bias


class DecodedEmbeddingMethod(UnquantizedEmbeddingMethod):
    """For an embedding or an output layer, which vLLM pads and ties as a dense matrix."""

    def __init__(self, source: Source) -> None:
        self._source, self._inbox, self._is_loaded = source, Inbox(), False

    def create_weights(self, layer: Any, *sizes: Any, weight_loader: Any, **keywords: Any) -> None:
        load = functools.partial(self._load, layer, weight_loader)
        super().create_weights(layer, *sizes, weight_loader=functools.partial(load, "weight"), **keywords)
        for suffix in suffixes_of([self._source]) - {"weight"}:
            add_placeholder(layer, suffix, functools.partial(load, suffix), layer.weight.dtype)

    def _load(
        self, layer: Any, load_dense: Callable[..., None], suffix: str, _: Tensor, tensor: Tensor
    ) -> None:
        with self._source.naming():
            if (whole := self._inbox.put(None, self._source, suffix, tensor)) is not None:
                load_dense(layer.weight, whole.to_dense(layer.weight.dtype))
                self._is_loaded = True

    def tie_weights(self, layer: nn.Module, embed_tokens: nn.Module) -> nn.Module:
        self._is_loaded = True
        return super().tie_weights(layer, embed_tokens)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        if not self._is_loaded:
            raise ValueError(f"the model did not load all the tensors of {self._source.name}")
        super().process_weights_after_loading(layer)
