"""`tilemul explain`."""

import typer

from tilemul.cli import layers
from tilemul.cli.problems import (
    Layers,
    LayersOption,
    ListOption,
    ModelOption,
    ShapeOption,
    TokensOption,
    read_problems,
)


def explain(
    shapes: ShapeOption = None,
    listing: ListOption = None,
    model: ModelOption = None,
    tokens: TokensOption = None,
    fusion: LayersOption = Layers.FUSED,
    format_name: layers.FormatOption = "dense",
    dtype: layers.DTypeOption = "bf16",
    reduction: layers.ReductionOption = None,
    fast_accum: layers.FastAccumOption = False,
    device: layers.DeviceOption = None,
    arch: layers.ArchOption = None,
) -> None:
    """Say which kernel each problem would run, and why others were passed over. Compiles nothing.

    A model is explained for 16 tokens unless --tokens is given.
    """
    problems = layers.require(read_problems(shapes, listing, model, tokens, fusion, default_tokens="16"))
    all_served = True
    with layers.reporting_errors():
        variant = layers.Variant(format_name, dtype, reduction, fast_accum, layers.gpu_index(device, arch))
        with variant.settings():
            for gpu in [None] if arch is None else layers.gpu_models(arch):
                for shape in problems:
                    text, is_served = variant.layer(shape).explain(gpu)
                    print(layers.title(shape) + (f" on {gpu.name}" if gpu else ""), text, "", sep="\n")
                    all_served &= is_served
    if not all_served:
        raise typer.Exit(1)
