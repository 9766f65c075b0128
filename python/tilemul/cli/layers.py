"""What `tune`, `precompile` and `explain` share: from shapes and options to the library's problems."""

import os
import random
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import tilemul as tm
from tilemul import _native
from tilemul._recipes import DTYPES, FORMATS, REDUCTIONS
from tilemul.cli.options import choice
from tilemul.cli.shapes import Shape

FormatOption = Annotated[str, choice("--format", FORMATS, "How the operands are stored. Default: dense.")]
DTypeOption = Annotated[str, choice("--dtype", DTYPES, "Of what is not quantised. Default: bf16.")]
ReductionOption = Annotated[str | None, choice("--reduction", REDUCTIONS, "Default: the setting.")]
FastAccumOption = Annotated[bool, typer.Option("--fast-accum", help="Permit short FP8 sums.")]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the fastest.")]
ArchOption = Annotated[
    str | None,
    typer.Option(
        help="A GPU that need not be here: a board such as h200 or a100, or sm_90 for all its boards."
    ),
]

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_IN_A_TASK = 64


@dataclass(frozen=True)
class Variant:
    """All of a problem but its shape."""

    format: str
    dtype: str
    reduction: str | None
    fast_accum: bool
    gpu: int  # Negative for the CPU.

    def layer(self, shape: Shape) -> _native.Layer:
        return _native.Layer(shape, *FORMATS[self.format], DTYPES[self.dtype], self.gpu)

    def settings(self, **others: Any) -> Any:
        """A context for this thread, in which the options beat the environment."""
        values = {"fast_accum": self.fast_accum or None, "tf32": self.dtype == "tf32" or None, **others}
        values |= dict.fromkeys(("reduction", "reduction_float16", "reduction_bfloat16"), self.reduction)
        scope = "cpu" if self.gpu < 0 else "cuda"
        return tm.config.patch(
            **{f"{scope}.{key}": value for key, value in values.items() if value is not None}
        )


def gpu_index(device: str | None, arch: str | None = None) -> int:
    if arch is not None:
        if device is not None:
            raise typer.BadParameter("give it or --device, not both", param_hint="--arch")
        return 0
    found = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", device or next(iter(tm.devices()), "cpu"))
    if not found:
        raise typer.BadParameter(f"{device!r} is not cpu, cuda or cuda:N", param_hint="--device")
    return -1 if found[0] == "cpu" else int(found[1] or 0)


def gpu_models(arch: str) -> list[_native.GpuModel]:
    try:
        return _native.GpuModel.find(arch)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--arch") from None


def require(problems: list[Shape]) -> list[Shape]:
    if not problems:
        raise typer.BadParameter("name some problems with --shape, --list or --model")
    return problems


def title(shape: Shape) -> str:
    """Names come from users' files, and must not drive the terminal."""
    words = (shape.name, str(shape), "" if shape.activation == "none" else shape.activation)
    return "".join(filter(str.isprintable, " ".join(filter(None, words))))


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )


def compile_on_every_core(compile_some: Callable[[list[Item]], Result], items: list[Item]) -> list[Result]:
    """Calls the function for runs of the items, behind a progress bar."""
    threads = len(os.sched_getaffinity(0))
    size = min(max(len(items) // (8 * threads), 1), _MOST_IN_A_TASK)
    tasks = [items[first : first + size] for first in range(0, len(items), size)]
    # Neighbours need the same kernels, and would only wait for each other.
    random.Random(0).shuffle(tasks)
    with progress_bar() as bar, ThreadPoolExecutor(threads) as pool:
        try:
            return list(bar.track(pool.map(compile_some, tasks), len(tasks), description="Compiling"))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends the command with the library's message, and the status for a mistake of usage or for a failure."""
    try:
        yield
    except (ValueError, TypeError, RuntimeError, MemoryError) as error:
        if isinstance(error, typer.Exit):
            raise
        print(f"tilemul: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, ValueError | TypeError) else 1) from None
