"""Ends a run whose GPU has stopped, and names the kernel. Nothing can interrupt a wait for a GPU."""

import os
import sys
import threading
from typing import Self

from tilemul.bench.cases import Case
from tilemul.bench.layer_cases import LayerCase
from tilemul.bench.moe_cases import MoeCase

_LEAST_SECONDS = 120  # Enough for a compile, or cuSPARSELt's search.
_CALLS_AT_MOST = 200  # Of the case's size, beside the samples.
_SLOWEST_OPERATIONS_PER_SECOND = 1e12


def patience_seconds(case: Case | MoeCase | LayerCase, sampled_seconds: float) -> float:
    return (
        _LEAST_SECONDS
        + 10 * sampled_seconds
        + _CALLS_AT_MOST * case.operations / _SLOWEST_OPERATIONS_PER_SECOND
    )


class Watchdog:
    """A context for one case. Keep `activity` up to date. With no `seconds` it waits for ever."""

    def __init__(self, case: Case | MoeCase | LayerCase, seconds: float | None) -> None:
        self.activity = "setting up"
        self._case = case
        self._seconds = seconds
        self._over = threading.Event()

    def __enter__(self) -> Self:
        if self._seconds is not None:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def _watch(self) -> None:
        if self._over.wait(self._seconds):
            return
        reason = f"{self.activity}: not finished after {self._seconds:.0f} s"
        what = f"{self._case} {self._case.variant}" if isinstance(self._case, Case) else self._case
        print(f"{what} FAILED: {reason}", file=sys.stderr, flush=True)
        os._exit(1)
