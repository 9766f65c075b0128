"""From a checkpoint's quantisation config to the tensors that make up each weight, and their layout.

A method first refuses every setting that would change what the tensors mean, and then lists the weights.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilemul._host import HostArray
from tilemul._operands import Operand
from tilemul.checkpoints import _layouts
from tilemul.checkpoints._codes import ceil_div, expect, integer_weights

Config = Mapping[str, Any]


class Weight(NamedTuple):
    name: str
    parts: dict[str, str]  # The tensor that each of convert's arguments is read from.
    convert: Callable[..., Operand]


def _choice(config: Config, keys: Sequence[str], accepted: Sequence[Any]) -> Any:
    """The value under synonymous keys, which must agree. The first accepted value is the default."""
    given = {key: config[key] for key in keys if config.get(key) is not None}
    values = {key: value.lower() if isinstance(value, str) else value for key, value in given.items()}
    for key, value in values.items():
        if value not in accepted:
            raise NotImplementedError(
                f"{key} {given[key]!r} is not read; tilemul reads {', '.join(map(repr, accepted))}"
            )
    if len(set(values.values())) > 1:
        raise ValueError(f"the config contradicts itself: {given}")
    return next(iter(values.values()), accepted[0])


def _refuse_if_set(config: Config, *keys: str) -> None:
    for key in keys:
        if config.get(key):
            raise NotImplementedError(f"a checkpoint with {key} set is not read")


def _layers(names: Collection[str], marker: str) -> list[str]:
    return [name.removesuffix(f".{marker}") for name in names if name.endswith(f".{marker}")]


def _weight(
    layer: str,
    names: Collection[str],
    convert: Callable[..., Operand],
    suffixes: str,
    **renamed: str,
) -> Weight:
    """Each suffix is also the name of convert's argument, unless `renamed` gives that. "?" marks optional."""
    parts = {suffix: f"{layer}.{suffix}" for suffix in suffixes.replace("?", "").split()}
    parts = {suffix: name for suffix, name in parts.items() if name in names or f"{suffix}?" not in suffixes}
    return Weight(f"{layer}.weight", {renamed.get(key, key): name for key, name in parts.items()}, convert)


def _gptq(config: Config, names: Collection[str]) -> Iterator[Weight]:
    _refuse_if_set(config, "is_marlin_format", "rotation", "adapter")
    if any(not pattern.startswith("-:") for pattern in config.get("dynamic") or ()):
        raise NotImplementedError("GPTQ's dynamic, with settings for single layers, is not read")
    _choice(config, ["pack_dtype"], ["int32"])
    convert = functools.partial(
        _layouts.from_gptq,
        bits=_choice(config, ["bits", "wbits"], [4, 2, 3, 8]),
        v2=_choice(config, ["checkpoint_format", "format"], ["gptq", "gptq_v2"]) == "gptq_v2",
        group_size=config.get("group_size"),
    )
    suffixes = "qweight qzeros scales " + ("g_idx" if config.get("desc_act") else "g_idx?")
    return (_weight(layer, names, convert, suffixes) for layer in _layers(names, "qweight"))


def _awq(config: Config, names: Collection[str]) -> Iterator[Weight]:
    _refuse_if_set(config, "dynamic", "rotation", "adapter")
    _choice(config, ["version", "format", "checkpoint_format"], ["gemm"])
    _choice(config, ["bits", "w_bit"], [4])
    _choice(config, ["zero_point"], [True])
    if str(config.get("backend")).lower().replace("_", "-") == "llm-awq":
        raise NotImplementedError("AWQ's backend 'llm-awq' is not read")
    convert = functools.partial(
        _layouts.from_awq, group_size=config.get("group_size", config.get("q_group_size"))
    )
    return (_weight(layer, names, convert, "qweight qzeros scales") for layer in _layers(names, "qweight"))


def _fp8(config: Config, names: Collection[str]) -> Iterator[Weight]:
    _choice(config, ["fmt"], ["e4m3"])
    convert = functools.partial(_layouts.from_block_fp8, block=config.get("weight_block_size") or (-1, -1))
    for scale in ("weight_scale_inv", "weight_scale"):  # Both multiply.
        for layer in _layers(names, scale):
            yield _weight(layer, names, convert, f"weight {scale}", weight_scale="weight_scale_inv")


def _mxfp4(config: Config, names: Collection[str]) -> Iterator[Weight]:
    for name in names:
        if found := re.fullmatch(r"(.+)([._])blocks", name):
            scales = found.expand(r"\1\2scales")
            yield Weight(found[1], {"blocks": name, "scales": scales}, _layouts.from_mxfp4)


def _modelopt(config: Config, names: Collection[str]) -> Iterator[Weight]:
    settings = config.get("quantization", config)
    _choice({"quant_algo": settings.get("quant_algo") or "none"}, ["quant_algo"], ["nvfp4"])
    _choice(settings, ["group_size"], [16])
    for layer in _layers(names, "weight_scale"):
        yield _weight(layer, names, _layouts.from_nvfp4, "weight weight_scale weight_scale_2")


def _scheme_of(layer: str, schemes: Sequence[Config]) -> Config:
    """A target is a layer's name, else a pattern for it, else its class, which a file does not record."""
    tests: list[Callable[[str], object]] = [
        lambda target: target == layer,
        lambda target: target.startswith("re:") and re.match(target.removeprefix("re:"), layer),
        lambda target: target.isidentifier() and target[0].isupper(),
    ]
    for matches in tests:
        found = [scheme for scheme in schemes if any(map(matches, scheme["targets"]))]
        meanings = [(scheme["weights"], scheme.get("format")) for scheme in found]
        if any(meaning != meanings[0] for meaning in meanings):
            raise NotImplementedError(f"several config_groups may target {layer}, and they differ")
        if found:
            return found[0]
    raise ValueError(f"{layer} is quantised, but none of the config_groups targets it")


def _from_eight_bits(
    weight: HostArray,
    weight_scale: HostArray,
    weight_zero_point: HostArray | None = None,
    *,
    block: Sequence[int],
) -> Operand:
    scaled = _layouts.from_block_fp8(weight, weight_scale, block)
    if weight_zero_point is None or not weight_zero_point.any():
        return scaled
    if weight.dtype != np.int8 or block[0] not in (1, -1):
        raise NotImplementedError(f"zero points are not read for {weight.dtype} in blocks of {block}")
    expect(weight_zero_point, "weight_zero_point", ("int8",), weight_scale.shape)
    shape = (len(weight), 1 if block[1] == -1 else ceil_div(weight.shape[1], block[1]))
    scale, zeros = (
        np.broadcast_to(each.reshape(scaled.scale.shape), shape) for each in (weight_scale, weight_zero_point)
    )
    return integer_weights(weight.view(np.uint8) ^ 128, 8, scale, zeros.view(np.uint8) ^ 128, block[1])


def _compressed_weight(layer: str, names: Collection[str], format: str, weights: Config) -> Weight:
    if format == "nvfp4-pack-quantized":
        suffixes = "weight_packed weight_scale weight_global_scale"
        return _weight(layer, names, _layouts.from_nvfp4, suffixes, weight_packed="weight")
    if format == "mxfp4-pack-quantized":
        renamed = {"weight_packed": "blocks", "weight_scale": "scales"}
        return _weight(layer, names, _layouts.from_mxfp4, "weight_packed weight_scale", **renamed)
    group_size = weights.get("group_size") or -1
    blocks = {"tensor": (-1, -1), "channel": (1, -1), "group": (1, group_size)}
    zero_point = "weight_zero_point?" if weights.get("symmetric", True) else "weight_zero_point"
    convert: Callable[..., Operand]
    if format == "pack-quantized":
        _choice(weights, ["type"], ["int"])
        _choice(weights, ["strategy"], list(blocks))
        bits = _choice(weights, ["num_bits"], [8, 4, 2])
        convert = functools.partial(_layouts.from_pack_quantized, bits=bits, group_size=group_size)
        order = "weight_g_idx" if weights.get("actorder") in ("group", "dynamic", True) else "weight_g_idx?"
        return _weight(layer, names, convert, f"weight_packed weight_scale weight_shape {zero_point} {order}")
    blocks["block"] = weights.get("block_structure") or (128, 128)
    convert = functools.partial(_from_eight_bits, block=blocks[_choice(weights, ["strategy"], list(blocks))])
    return _weight(layer, names, convert, f"weight weight_scale {zero_point}")


def _compressed_tensors(config: Config, names: Collection[str]) -> Iterator[Weight]:
    _refuse_if_set(config, "transform_config")
    sparsity = config.get("sparsity_config") or {}
    _choice({"sparsity_config's format": sparsity.get("format")}, ["sparsity_config's format"], ["dense"])
    kinds = ("pack", "float", "int", "naive", "nvfp4-pack", "mxfp4-pack")
    schemes = [
        {**scheme, "format": scheme.get("format") or config.get("format") or "none"}
        for scheme in (config.get("config_groups") or {}).values()
        if scheme["weights"]
    ]
    for scheme in schemes:
        scheme["format"] = _choice(scheme, ["format"], [f"{kind}-quantized" for kind in kinds])
    for layer in _layers(names, "weight_scale"):
        chosen = _scheme_of(layer, schemes)
        yield _compressed_weight(layer, names, chosen["format"], chosen["weights"])


_METHODS = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "mxfp4": _mxfp4,
    "modelopt": _modelopt,
}


def find_weights(config: Config, names: Collection[str]) -> list[Weight]:
    return list(_METHODS[_choice(config, ["quant_method", "method"], list(_METHODS))](config, names))
