"""What `tune`, `precompile` and `explain` share: from shapes and options to the library's problems."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import typer

import tilemul as tm
from tilemul import _native
from tilemul._recipes import DTYPES, FORMATS, REDUCTIONS
from tilemul.bench.cases import Layout
from tilemul.cli import problems
from tilemul.cli.options import DeviceOption, choice
from tilemul.cli.shapes import Shape

ArchOption = Annotated[
    str | None,
    typer.Option(
        help="A GPU that need not be here: a board such as h200 or a100, or sm_90 for all its boards."
    ),
]

Command = Callable[..., None]


@dataclass(frozen=True)
class Variant:
    """All of a problem but its shape."""

    format: str
    dtype: str
    layout: str
    reduction: str | None
    fast_accum: bool
    device_kind: str
    device_index: int = 0

    def layer(self, shape: Shape) -> _native.Layer:
        types = (*FORMATS[self.format], DTYPES[self.dtype])
        return _native.Layer(shape, *types, self.device_kind, self.device_index, layout=self.layout)

    def setting(self, name: str) -> Any:
        return getattr(getattr(tm.config, self.device_kind), name)

    def settings(self, **others: Any) -> Any:
        """A context for this thread, in which the options beat the environment."""
        values = {"fast_accum": self.fast_accum or None, "tf32": self.dtype == "tf32" or None, **others}
        values |= dict.fromkeys(("reduction", "reduction_float16", "reduction_bfloat16"), self.reduction)
        scope = getattr(tm.config, self.device_kind)
        return scope.patch({key: value for key, value in values.items() if value is not None})


@dataclass(frozen=True)
class Selection:
    """The options that the three commands have in common."""

    shapes: problems.ShapeOption = None
    listing: problems.ListOption = None
    model: problems.ModelOption = None
    tokens: problems.TokensOption = None
    fusion: problems.LayersOption = None
    format: Annotated[str, choice("--format", FORMATS, "How the operands are stored. Default: dense.")] = (
        "dense"
    )
    dtype: Annotated[str, choice("--dtype", DTYPES, "Of what is not quantised. Default: bf16.")] = "bf16"
    layout: Annotated[str, choice("--layout", get_args(Layout), "Default: nt, which is x @ w.T.")] = "nt"
    reduction: Annotated[str | None, choice("--reduction", REDUCTIONS, "Default: the setting.")] = None
    fast_accum: Annotated[bool, typer.Option("--fast-accum", help="Permit short FP8 sums.")] = False
    device: DeviceOption = None

    def read(
        self, default_tokens: str, default_layers: problems.Layers = problems.Layers.FUSED
    ) -> list[Shape]:
        sources = (self.shapes, self.listing, self.model, self.tokens, self.fusion)
        if shapes := problems.read_problems(
            *sources, default_tokens=default_tokens, default_layers=default_layers
        ):
            return shapes
        raise typer.BadParameter("name some problems with --shape, --list or --model")

    def variant(self, arch: str | None = None) -> Variant:
        if arch is not None and self.device is not None:
            raise typer.BadParameter("give it or --device, not both", param_hint="--arch")
        device = "cuda" if arch is not None else self.device or next(iter(tm.devices()), "cpu")
        if not re.fullmatch(r"cpu|(cuda|xpu)(:[0-9]{1,4})?", device):
            raise typer.BadParameter(f"{device!r} is not cpu, cuda[:N] or xpu[:N]", param_hint="--device")
        kind, _, index = device.partition(":")
        return Variant(
            self.format, self.dtype, self.layout, self.reduction, self.fast_accum, kind, int(index or 0)
        )


def with_selection(command: Command) -> Command:
    """Shows Typer the fields of a Selection in place of a command's first parameter."""
    fields = inspect.signature(Selection).parameters

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(Selection(**{name: values.pop(name) for name in fields}), **values)

    parameters = [*fields.values(), *list(inspect.signature(command).parameters.values())[1:]]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def gpu_models(arch: str) -> list[_native.GpuModel]:
    try:
        return _native.GpuModel.find(arch)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--arch") from None


def title(shape: Shape) -> str:
    """Names come from users' files, and must not drive the terminal."""
    words = (shape.name, str(shape), "" if shape.activation == "none" else shape.activation)
    return "".join(filter(str.isprintable, " ".join(filter(None, words))))
