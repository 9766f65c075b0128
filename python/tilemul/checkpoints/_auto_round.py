"""auto-round's own checkpoints of integer weights, which have GPTQ's or AWQ's tensors."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator

from tilemul.checkpoints import _layouts
from tilemul.checkpoints._gptq import refuse_transforms
from tilemul.checkpoints._settings import (
    Config,
    Dtypes,
    Weight,
    choice,
    layer_weight,
    layers_with,
    refuse_if_set,
    within,
)
from tilemul.checkpoints._targets import first_matches

_LAYOUT_OF_PACKING = {
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto_round": "gptq_v2",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round:auto_awq": "awq",
    "auto_round:awq": "awq",
}


def _overrides(extra_config: Config, layers: Collection[str], dtypes: Dtypes) -> dict[str, Config]:
    """A layer's own entry, else that of the first pattern with settings that is found in its name.

    A key is a pattern unless it names a layer, so that "mlp.gate" does not take in "mlp.gate_proj".
    """
    patterns = []
    for key, settings in extra_config.items():
        if settings and f"{key}.qweight" not in dtypes and f"{key}.weight" not in dtypes:
            with contextlib.suppress(re.error):  # auto-round passes over these too.
                patterns.append(re.compile(key))
    first = first_matches(patterns, layers, anywhere=True)
    return {layer: extra_config[patterns[index].pattern] for layer, index in first.items()} | {**extra_config}


def _refuse_other_schemes(settings: Config) -> None:
    refuse_transforms(settings)
    refuse_if_set(settings, "super_bits", "super_group_size", "dynamic")
    choice(settings, ["data_type"], ["int", "int_sym", "int_asym"])
    choice(settings, ["act_bits"], [16, 32])  # With fewer, the weights have a second scale.


def _weight(layer: str, dtypes: Dtypes, layout: str, settings: Config) -> Weight:
    _refuse_other_schemes(settings)
    bits = choice(settings, ["bits"], [4] if layout == "awq" else _layouts.GPTQ_BITS)
    if layout == "awq":
        convert = functools.partial(_layouts.from_awq, group_size=settings.get("group_size"))
        return layer_weight(layer, dtypes, convert, "qweight qzeros scales")
    convert = functools.partial(
        _layouts.from_gptq,
        bits=bits,
        v2=layout == "gptq_v2",
        group_size=settings.get("group_size"),
        sym=choice(settings, ["sym"], [False, True]),
        quantizer="auto-round",
    )
    return layer_weight(layer, dtypes, convert, "qweight qzeros scales g_idx?")


def find_weights(config: Config, dtypes: Dtypes) -> Iterator[Weight]:
    # Before there was a packing_format, the backend named the layout.
    key = (
        "backend"
        if not config.get("packing_format") and config.get("backend") != "auto"
        else "packing_format"
    )
    layout = _LAYOUT_OF_PACKING[choice(config, [key], list(_LAYOUT_OF_PACKING))]
    _refuse_other_schemes(config)
    layers = layers_with(dtypes, "qweight")
    overrides = _overrides(config.get("extra_config") or {}, layers, dtypes)
    for layer in layers:
        own = {key: value for key, value in overrides.get(layer, {}).items() if value is not None}
        with within(f"the settings of {layer}"):
            weight = _weight(layer, dtypes, layout, {**config, **own})
        yield weight
