"""`tilemul precompile`."""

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
    """Put in the cache every GPU kernel that the problems need, those that quantise and pack included.

    With --arch it needs no GPU. A model is covered for 1 to 8192 tokens unless --tokens is given.
    """
    problems = layers.require(read_problems(shapes, listing, model, tokens, fusion, default_tokens="1-8192"))
    with layers.reporting_errors():
        variant = layers.Variant(format_name, dtype, reduction, fast_accum, layers.gpu_index(device, arch))
        if variant.gpu < 0:
            raise typer.BadParameter("the CPU's kernels need no compiling; name a GPU, as in --arch sm_90")
        gpus = [_native.GpuModel.of(variant.gpu)] if arch is None else layers.gpu_models(arch)

    def compile_all(some: list[Shape]) -> set[str]:
        with variant.settings(autotune=False):
            return {layer.precompile(gpu) for layer in map(variant.layer, some) for gpu in gpus}

    with layers.reporting_errors():
        _native.check_cache()
        choices = set().union(*layers.compile_on_every_core(compile_all, problems))
    print(f"{len(problems)} problems need {len(choices)} configurations. {summary()}")
