"""The experts implementation "tilemul", and the joining of experts that a checkpoint stores one by one."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter, dot_natural_key
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from tilemul._joining import concatenate, stack
from tilemul.torch._experts import activation_of, dense_weight, run_experts, weight_names
from tilemul.transformers._config import METHOD
from tilemul.transformers._stored import StoredOperands

_STACKING = [(MergeModulelist, 0)]


def dense_experts_forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    weights = [dense_weight(module, name) for name in weight_names(module)]
    return run_experts(module, weights, hidden_states, top_k_index, top_k_weights, **activation_of(module))


ALL_EXPERTS_FUNCTIONS.register(METHOD, dense_experts_forward)


def joining_reader(
    key: str,
    experts: nn.Module,
    converter: WeightConverter,
    sources: dict[str, list[str]],
    stored: StoredOperands,
) -> Callable[[], Any]:
    """Does to operands what the converter does to dense weights. `sources` has their keys, by pattern."""
    operations = [(type(each), getattr(each, "dim", None)) for each in converter.operations]
    if operations not in (_STACKING, [*_STACKING, (Concatenate, 1)]) or experts.is_transposed:
        raise NotImplementedError(
            f"{key} is made of quantised weights, but by {converter.operations}, which tilemul cannot do to "
            "them; tilemul.checkpoints.load() gives their operands"
        )
    count = len(experts.get_parameter(key.rpartition(".")[2]))
    parts = [sorted(sources.get(each, ()), key=dot_natural_key) for each in converter.source_patterns]
    for pattern, part in zip(converter.source_patterns, parts, strict=True):
        if len(part) != count:
            raise ValueError(
                f"{key} needs {count} quantised weights like {pattern}, but the files have {len(part)}; "
                "a layer's experts must all be there, in one format"
            )

    def read() -> Any:
        try:
            stacks = [stack([stored[source]() for source in part]) for part in parts]
            return concatenate(stacks) if len(stacks) > 1 else stacks[0]
        except ValueError as error:
            raise ValueError(f"the experts of {key} cannot be joined: {error}") from None

    return read
