"""`tilemul explain`."""

import typer

from tilemul.cli import layers
from tilemul.cli.errors import reporting_errors


@layers.with_selection
@reporting_errors()
def explain(selection: layers.Selection, arch: layers.ArchOption = None) -> None:
    """Say which kernel each problem would run, and why others were passed over. Compiles nothing.

    A model is explained for 16 tokens unless --tokens is given.
    """
    problems = selection.read(default_tokens="16")
    all_served = True
    variant = selection.variant(arch)
    with variant.settings():
        for gpu in [None] if arch is None else layers.gpu_models(arch):
            for shape in problems:
                text, is_served = variant.layer(shape).explain(gpu)
                print(layers.title(shape) + (f" on {gpu.name}" if gpu else ""), text, "", sep="\n")
                all_served &= is_served
    if not all_served:
        raise typer.Exit(1)
