"""`tilemul precompile`."""

import typer

from tilemul import _native
from tilemul.cli import layers
from tilemul.cli.cache import summary
from tilemul.cli.errors import reporting_errors
from tilemul.cli.problems import Layers
from tilemul.cli.progress import compile_on_every_core
from tilemul.cli.shapes import Shape


@layers.with_selection
@reporting_errors()
def precompile(selection: layers.Selection, arch: layers.ArchOption = None) -> None:
    """Put in the cache every GPU kernel that the problems need, those that quantise and pack included.

    With --arch it needs no GPU. A model is covered for 1 to 8192 tokens unless --tokens is given.
    """
    problems = selection.read(default_tokens="1-8192", default_layers=Layers.BOTH)
    variant = selection.variant(arch)
    if variant.device_kind != "cuda":
        raise typer.BadParameter("only NVIDIA GPUs' kernels are compiled ahead; name one, as in --arch sm_90")
    gpus = [_native.GpuModel.of(variant.device_index)] if arch is None else layers.gpu_models(arch)

    def compile_all(some: list[Shape]) -> set[str]:
        with variant.settings(autotune=False):
            return {layer.precompile(gpu) for layer in map(variant.layer, some) for gpu in gpus}

    _native.check_cache()
    choices = set().union(*compile_on_every_core(compile_all, problems))
    print(f"{len(problems)} problems need {len(choices)} configurations. {summary()}")
