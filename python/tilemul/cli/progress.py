"""Long work behind a progress bar."""

import os
import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_IN_A_TASK = 64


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
