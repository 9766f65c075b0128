"""`tilemul precompile`."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import typer

from tilemul import _native
from tilemul.cli import layers
from tilemul.cli.cache import summary
from tilemul.cli.problems import (
    Layers,
    LayersOption,
    ListOption,
    ModelOption,
    ShapeOption,
    TokensOption,
    read_problems,
)
from tilemul.cli.shapes import Shape

_MOST_IN_A_TASK = 64


def precompile(
    shapes: ShapeOption = None,
    listing: ListOption = None,
    model: ModelOption = None,
    tokens: TokensOption = None,
    fusion: LayersOption = Layers.BOTH,
    format_name: layers.FormatOption = "dense",
    dtype: layers.DTypeOption = "bf16",
    reduction: layers.ReductionOption = None,
    fast_accum: layers.FastAccumOption = False,
    device: layers.DeviceOption = None,
    arch: layers.ArchOption = None,
) -> None:
    """Put in the cache every GPU kernel that the problems need. With --arch it needs no GPU.

    A model is covered for 1 to 8192 tokens unless --tokens is given.
    """
    problems = layers.require(read_problems(shapes, listing, model, tokens, fusion, default_tokens="1-8192"))
    with layers.reporting_errors():
        variant = layers.Variant(format_name, dtype, reduction, fast_accum, layers.gpu_index(device, arch))
    if variant.gpu < 0:
        raise typer.BadParameter("the CPU's kernels need no compiling; name a GPU, as in --arch sm_90")
    gpus = layers.gpu_models(arch)

    def compile_all(some: list[Shape]) -> set[str]:
        with variant.settings(autotune=False):
            return {layer.precompile(gpu) for layer in map(variant.layer, some) for gpu in gpus}

    # Neighbours need the same kernels, and would only wait for each other.
    threads = len(os.sched_getaffinity(0))
    size = min(max(len(problems) // (8 * threads), 1), _MOST_IN_A_TASK)
    tasks = [problems[first : first + size] for first in range(0, len(problems), size)]
    random.Random(0).shuffle(tasks)
    with layers.reporting_errors(), layers.progress_bar() as bar, ThreadPoolExecutor(threads) as pool:
        _native.check_cache()
        try:
            done = bar.track(pool.map(compile_all, tasks), len(tasks), description="Compiling")
            choices = set().union(*done)
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"{len(problems)} problems need {len(choices)} configurations. {summary()}")
