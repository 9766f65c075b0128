"""What the user asks for, under the key "tilemul" of vLLM's --additional-config."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tilemul.torch._models import ENCODERS, ROUNDING_RECIPES

_RECIPES = [name for name in ENCODERS if name != "2:4"]


@dataclasses.dataclass(frozen=True)
class Options:
    recipe: str | None = None
    skip: Sequence[str] = ()
    quantize_input: bool | None = None


def read_options(additional_config: Any, is_quantised: bool) -> Options:
    given = additional_config.get("tilemul", {}) if isinstance(additional_config, Mapping) else {}
    known = [field.name for field in dataclasses.fields(Options)]
    if not isinstance(given, Mapping) or given.keys() - known:
        raise ValueError(f"tilemul's options are {given!r}; pass an object with any of the keys {known}")
    options = Options(**given)
    if options.recipe not in (None, *_RECIPES):
        raise ValueError(f"recipe is {options.recipe!r}; pass one of {', '.join(map(repr, _RECIPES))}")
    if options.recipe and is_quantised:
        raise ValueError(f"recipe is {options.recipe!r}, but the model is quantised already; leave it out")
    if not isinstance(options.skip, list | tuple) or (options.skip and not options.recipe):
        raise ValueError(f"skip is {options.skip!r}; pass a list of patterns, together with a recipe")
    if not isinstance(options.quantize_input, bool | None):
        raise ValueError(f"quantize_input is {options.quantize_input!r}; pass true or false")
    if options.quantize_input and not (is_quantised or options.recipe in ROUNDING_RECIPES):
        raise ValueError(
            f"quantize_input is true; it needs a quantised checkpoint, or a recipe of {ROUNDING_RECIPES}"
        )
    return options
