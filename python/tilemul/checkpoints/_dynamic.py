"""GPTQModel's `dynamic`, which maps patterns to the settings in which some layers differ from the model.

A pattern must match from the start of a layer's name. Those after "-:" exclude layers, and are tried first.
Of the rest, whose "+:" is optional, only the first that matches counts, even if it has no settings.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from tilemul.checkpoints._settings import Config, within
from tilemul.checkpoints._targets import first_matches

_Layout = TypeVar("_Layout")

# These steer the search for the codes, and leave what the codes mean alone.
_TUNING_KEYS = (
    "act_group_aware",
    "calibration",
    "damp_auto_increment",
    "damp_percent",
    "failsafe",
    "fallback",
    "foem",
    "gptaq",
    "hessian",
    "mse",
    "smooth",
    "smoother",
    "static_groups",
    "true_sequential",
)
# A file does not record a layer's class. GPT-NeoX's embed_out is a linear layer.
_EMBEDDING = re.compile(r"emb(?!ed_out|.*proj)[^.]*$|(^|\.)(wte|shared)$")


def _compile(rule: str) -> re.Pattern[str]:
    """GPTQModel uses PCRE. Python would take its classes, such as [[:digit:]], for lists of letters."""
    if re.search(r"\[:\^?[a-z]+:\]", rule):
        raise NotImplementedError("a POSIX character class is not read")
    try:
        return re.compile(rule[2:] if rule.startswith(("+:", "-:")) else rule)
    except re.error as error:
        raise NotImplementedError(f"the pattern is not one that Python reads: {error}") from None


def layouts_of(
    layers: Collection[str],
    config: Config,
    keys: Collection[str],
    read: Callable[[Config], _Layout],
    of_embedding: Callable[[str, _Layout], _Layout] | None = None,
) -> Iterator[tuple[str, _Layout]]:
    """Each layer, with what read() makes of its settings. `keys` are those that a rule may change.

    An embedding always has a rule, and is stored as a layer whose inputs are the words.
    """
    default = read(config)
    dynamic = config.get("dynamic") or {}
    rules = sorted(dynamic, key=lambda rule: not rule.startswith("-"))
    patterns, layouts = [], {}
    for rule in rules:
        with within(f"dynamic's {rule!r}"):
            patterns.append(_compile(rule))
            if not rule.startswith("-:"):
                for key, value in dynamic[rule].items():
                    if key not in keys and key not in _TUNING_KEYS and value is not None:
                        raise NotImplementedError(f"{key} is not read")
                layouts[rule] = read({**config, **dynamic[rule]})
    first = first_matches(patterns, layers)
    for layer in layers:
        if layer not in first:
            yield layer, default
        elif (rule := rules[first[layer]]) not in layouts:
            raise ValueError(f"{layer} is quantised, but dynamic's {rule!r} excludes it")
        elif not _EMBEDDING.search(layer):
            yield layer, layouts[rule]
        elif of_embedding is not None:
            yield layer, of_embedding(layer, layouts[rule])
        else:
            raise NotImplementedError(
                f"dynamic's {rule!r} quantises {layer}, and quantised embeddings are read only for GPTQ"
            )
