"""The quantisation config. save_pretrained writes its attributes into config.json."""

from collections.abc import Iterable

from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilemul.torch._models import ENCODERS, ROUNDING_RECIPES

METHOD = "tilemul"


@register_quantization_config(METHOD)
class TilemulConfig(QuantizationConfigMixin):
    """Pass one to from_pretrained as quantization_config, to quantise linear layers and experts as they load.

    recipe: "int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4" or "2:4", as for tilemul.torch.convert.
        None quantises nothing, and is for weights that are quantised already.
    skip: shell-style patterns for the names of layers to leave dense. The output layer always stays dense.
    quantize_input: multiplies FP8 and int8 Scaled weights in 8 bits, and int4 and mxfp4 where that is faster.
        By default only "fp8" does.
    """

    def __init__(
        self,
        recipe: str | None,
        *,
        skip: Iterable[str] = (),
        quantize_input: bool | None = None,
        quant_method: str = METHOD,
    ) -> None:
        if recipe is not None and not (isinstance(recipe, str) and recipe in ENCODERS):
            raise ValueError(
                f"recipe is {recipe!r}; pass one of {', '.join(map(repr, ENCODERS))}. For any other, load "
                "the dense model and call tilemul.torch.convert()"
            )
        if quantize_input is not None and not isinstance(quantize_input, bool):
            raise TypeError(f"quantize_input is {quantize_input!r}; pass True or False")
        if quantize_input and recipe not in (*ROUNDING_RECIPES, None):
            raise ValueError(
                f"quantize_input is True, but the recipe {recipe!r} is weight-only; "
                f"use one of {', '.join(map(repr, ROUNDING_RECIPES))}"
            )
        if quant_method != METHOD:
            raise ValueError(f"quant_method is {quant_method!r}; leave it out")
        self.quant_method = METHOD
        self.recipe = recipe
        self.skip = [skip] if isinstance(skip, str) else list(skip)
        self.quantize_input = recipe == "fp8" if quantize_input is None else quantize_input
