"""How an error of the library ends a command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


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
