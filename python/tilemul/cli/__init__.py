"""The `tilemul` command: one module for each subcommand.

None may import NumPy when it is loaded, since `bench` first puts the environment right for NumPy's BLAS.
"""

import io
import sys
import warnings
from pathlib import Path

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
_with_source = warnings.formatwarning


def _format_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
) -> str:
    """Ours speak of the user's input, so their source is noise. Another package's says whose it is."""
    if Path(filename).is_relative_to(Path(__file__).parent.parent):
        return f"tilemul: warning: {message}\n"
    return _with_source(message, category, filename, lineno, line)


@app.callback()
def main() -> None:
    """Matrix multiplies for neural networks."""
    warnings.formatwarning = _format_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A list's names may not fit the locale.


for command in (info, verify, bench, bench_model, tune, precompile, explain, cache):
    app.command()(command)
