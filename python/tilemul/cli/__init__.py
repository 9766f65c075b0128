"""The `tilemul` command: one module for each subcommand.

None may import NumPy when it is loaded, since `bench` first puts the environment right for NumPy's BLAS.
"""

import io
import sys
import warnings

import typer

from tilemul.cli.bench import bench
from tilemul.cli.bench_model import bench_model
from tilemul.cli.cache import cache
from tilemul.cli.explain import explain
from tilemul.cli.info import info
from tilemul.cli.precompile import precompile
from tilemul.cli.tune import tune
from tilemul.cli.verify import verify

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _without_source(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    return f"tilemul: warning: {message}\n"


@app.callback()
def main() -> None:
    """Matrix multiplies for neural networks."""
    warnings.formatwarning = _without_source
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A list's names may not fit the locale.


for command in (info, verify, bench, bench_model, tune, precompile, explain, cache):
    app.command()(command)
