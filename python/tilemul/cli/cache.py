"""`tilemul cache`."""

import os
import sys
from typing import Annotated

import typer

import tilemul as tm
from tilemul import _native
from tilemul.cli.errors import reporting_errors


def summary() -> str:
    folder = tm.config.cuda.cache_dir
    if not folder:
        return "The setting cache_dir is empty, so compiled kernels are kept in memory only."
    kernels, size_bytes = _native.prune_cache(sys.maxsize)
    return f"{folder} holds {kernels} compiled kernels in {size_bytes / 2**20:.1f} MiB."


@reporting_errors()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every compiled kernel.")] = False,
    keep_mib: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**31 - 1, help="Delete those used least recently, until the rest fit in this."
        ),
    ] = None,
) -> None:
    """Show, prune or empty the cache of compiled kernels. Other files in its folder are left alone."""
    if clear and keep_mib is not None:
        raise typer.BadParameter("give it or --keep-mib, not both", param_hint="--clear")
    if os.path.exists(tm.config.cuda.cache_dir):
        if clear or keep_mib is not None:
            _native.check_cache()
            _native.prune_cache((keep_mib or 0) << 20)
        else:
            try:
                _native.check_cache()
            except ValueError as error:
                print(f"tilemul: {error}", file=sys.stderr)
    print(summary())
