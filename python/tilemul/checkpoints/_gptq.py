"""GPTQ's and AWQ's checkpoints, whichever tool wrote them."""

import functools
from collections.abc import Callable, Iterator

from tilemul._host import HostArray
from tilemul._operands import Packed
from tilemul.checkpoints import _layouts
from tilemul.checkpoints._dynamic import layouts_of
from tilemul.checkpoints._gptq_zeros import Writer
from tilemul.checkpoints._settings import (
    Config,
    Dtypes,
    Weight,
    choice,
    layer_weight,
    layers_with,
    refuse_if_set,
)

_EMBEDDINGS_OF_WORDS = ("embed_tokens", "embed_in", "word_embeddings", "tok_embeddings", "wte", "shared")
_LAYER_KEYS = ("bits", "group_size", "sym", "desc_act", "pack_dtype")


def _quantizer(config: Config) -> str:
    """GPTQModel has always signed its configs, alone or beside the tool that called it."""
    tools = (config.get("meta") or {}).get("quantizer") or []
    tools = [tools] if isinstance(tools, str) else tools
    other = "auto-round" if config.get("provider") == "auto-round" else ""
    return next((tool for tool in tools if tool.lower().startswith("gptqmodel")), other)


def refuse_transforms(config: Config) -> None:
    """GPTQModel and auto-round may write these beside any of their methods."""
    refuse_if_set(config, "rotation", "adapter", "rotation_config", "spinquant_config", "hadamard_config")


def _gptq_layout(model: Config, layer: Config) -> tuple[Callable[..., Packed], str]:
    refuse_if_set(layer, "is_marlin_format")
    choice(layer, ["pack_dtype"], ["int32"])
    model_bits, bits = (choice(each, ["bits", "wbits"], _layouts.GPTQ_BITS) for each in (model, layer))
    v2 = choice(layer, ["checkpoint_format", "format"], ["gptq", "gptq_v2"]) == "gptq_v2"
    quantizer = _quantizer(model)
    if not v2:
        Writer.of(quantizer, model_bits).width_of_offsets(bits)  # It may refuse, before any tensor is read.
    convert = functools.partial(
        _layouts.from_gptq,
        bits=bits,
        v2=v2,
        group_size=layer.get("group_size"),
        sym=choice(layer, ["sym"], [False, True]),
        quantizer=quantizer,
        model_bits=model_bits,
    )
    return convert, "qweight qzeros scales " + ("g_idx" if layer.get("desc_act") else "g_idx?")


def _transposed(layer: str, layout: tuple[Callable[..., Packed], str]) -> tuple[Callable[..., Packed], str]:
    convert, suffixes = layout

    def of_embedding(**tensors: HostArray) -> Packed:
        weight = convert(**tensors)
        if weight.shape[0] == weight.shape[1] and not layer.endswith(_EMBEDDINGS_OF_WORDS):
            raise NotImplementedError(
                "it is square, and its name does not tell whether it is an embedding, which is stored "
                "transposed; from_gptq() reads it as a linear layer"
            )
        return weight.mT

    return of_embedding, suffixes


def find_gptq_weights(config: Config, dtypes: Dtypes) -> Iterator[Weight]:
    refuse_transforms(config)
    read = functools.partial(_gptq_layout, config)
    layers = layers_with(dtypes, "qweight")
    for layer, (convert, suffixes) in layouts_of(layers, config, _LAYER_KEYS, read, _transposed):
        yield layer_weight(layer, dtypes, convert, suffixes)


def _awq_layout(config: Config) -> Callable[..., Packed]:
    choice(config, ["version", "format", "checkpoint_format"], ["gemm"])
    choice(config, ["bits", "w_bit"], [4])
    choice(config, ["pack_dtype"], ["int32"])
    # Without zero points GPTQModel and auto-round still store them, as 8. Others have no agreed meaning.
    choice(config, ["zero_point"], [True, False] if _quantizer(config) else [True])
    if str(config.get("backend")).lower().replace("_", "-") == "llm-awq":
        raise NotImplementedError("AWQ's backend 'llm-awq' is not read")
    return functools.partial(
        _layouts.from_awq, group_size=config.get("group_size", config.get("q_group_size"))
    )


def find_awq_weights(config: Config, dtypes: Dtypes) -> Iterator[Weight]:
    refuse_transforms(config)
    keys = (*_LAYER_KEYS, "format", "zero_point")
    for layer, convert in layouts_of(layers_with(dtypes, "qweight"), config, keys, _awq_layout):
        yield layer_weight(layer, dtypes, convert, "qweight qzeros scales")
