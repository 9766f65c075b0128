"""`tilemul tune`."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import typer

from tilemul import _native
from tilemul.cli import layers
from tilemul.cli.errors import reporting_errors
from tilemul.cli.progress import compile_on_every_core, progress_bar
from tilemul.cli.shapes import Shape

DEFAULT_TABLE = "tilemul.tuning"


def _largest_of_each_bucket(problems: list[Shape]) -> list[Shape]:
    largest: dict[Shape, Shape] = {}
    for shape in problems:
        bucket = replace(shape, m=_native.tuning_bucket(shape.m), name="")
        if bucket not in largest or shape.m > largest[bucket].m:
            largest[bucket] = shape
    return list(largest.values())


def _compile_candidates(variant: layers.Variant, shapes: list[Shape]) -> None:
    """All at once, since otherwise the GPU would wait for the compiler at each problem."""

    def compile_some(some: list[tuple[_native.Layer, str]]) -> None:
        with variant.settings():
            for layer, kernel in some:
                with suppress(RuntimeError):  # The tuner meets the failure again, and reports it.
                    layer.compile(kernel)

    most = variant.setting("tune_candidates") or None
    with variant.settings(tuning_table=""):  # The table may not exist yet.
        pairs = [
            (each, kernel) for each in map(variant.layer, shapes) for kernel, _ in each.candidates()[:most]
        ]
    compile_on_every_core(compile_some, pairs)


def _tune_one(variant: layers.Variant, shape: Shape) -> tuple[float | None, bool]:
    """The speedup, if there is one to give, and whether all went well."""
    title = layers.title(shape)
    try:
        tuning = variant.layer(shape).tune()
    except (NotImplementedError, MemoryError) as error:
        print(f"{title}: {error}", file=sys.stderr)
        return None, False
    for rejection in tuning.rejected:
        print(f"{title}: {rejection.kernel} is rejected: {rejection.reason}", file=sys.stderr)
    seconds = tuning.chosen.seconds
    speedup = tuning.untuned.seconds / seconds
    print(f"{title:40} {seconds * 1e6:10.1f} us  {speedup:4.2f}x  {tuning.chosen.kernel}", flush=True)
    return speedup, not tuning.rejected


@layers.with_selection
@reporting_errors()
def tune(
    selection: layers.Selection,
    table: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help=f"Default: the setting tuning_table, else {DEFAULT_TABLE}."),
    ] = None,
) -> None:
    """Time the likeliest kernels for each problem, and add the fastest to a tuning table.

    A model is tuned for 1 to 8192 tokens unless --tokens is given.
    """
    problems = selection.read(default_tokens="1-8192")
    variant = selection.variant()
    path = str(table or variant.setting("tuning_table") or DEFAULT_TABLE)
    buckets = _largest_of_each_bucket(problems)
    if variant.device_kind != "cpu":
        _compile_candidates(variant, buckets)
    with variant.settings(tuning_table=path), progress_bar() as bar:
        outcomes = [_tune_one(variant, shape) for shape in bar.track(buckets, description="Tuning")]
    if speedups := [speedup for speedup, _ in outcomes if speedup is not None]:
        print(f"Tuned {len(speedups)}: {geometric_mean(speedups):.3f}x as fast as untuned (geometric mean).")
        print(f"To use them, set TILEMUL_TUNING_TABLE to {Path(path).absolute()}")
    if not all(went_well for _, went_well in outcomes):
        raise typer.Exit(1)
