"""Races tilemul against a baseline on one case: check both results, then time them in turn."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tilemul.bench.cases import Case
from tilemul.bench.check import Checker
from tilemul.bench.machines import Gpu, Machine
from tilemul.bench.operands import Operands
from tilemul.bench.timing import copies_for

# What tilemul and the peers raise when they refuse a case or fail on it.
_FAILURES = (RuntimeError, ValueError, TypeError, MemoryError)


@dataclass(frozen=True)
class Result:
    case: Case
    kernel: str
    baseline: str
    seconds: float
    baseline_seconds: float
    roofline_seconds: float
    baseline_fault: str | None  # A peer that misses our error bound is still timed, with this remark.

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds

    @property
    def roofline_share(self) -> float:
        return self.roofline_seconds / self.seconds


@dataclass(frozen=True)
class Failure:
    case: Case
    reason: str


def compile_ahead(machine: Machine, cases: Iterable[Case], advance: Callable[[], None]) -> None:
    """Compile on every core at once. Whatever fails here fails again in race(), which reports it."""

    def compile_one(case: Case) -> None:
        with suppress(*_FAILURES):
            operands = Operands(machine.library(case.variant), case, copies=1)
            operands.prepare(case)
            if case.variant.baseline == "plain":
                operands.prepare(case.plain())
        advance()

    with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(compile_one, cases))


def race(machine: Machine, case: Case, rounds: int) -> Result | Failure:
    try:
        return _race(machine, case, rounds)
    except _FAILURES as error:
        return Failure(case, f"{type(error).__name__}: {error}")


def _race(machine: Machine, case: Case, rounds: int) -> Result | Failure:
    library = machine.library(case.variant)
    copies = copies_for(case.weight_bytes, case.m, on_gpu=isinstance(machine, Gpu))
    operands = Operands(library, case, copies).fill()
    checker = Checker(operands, machine.checked_rows)
    kernel, ours = operands.prepare(case), operands.ours(case)
    if fault := checker.fault(ours, case):
        return Failure(case, f"{kernel}: {fault}")

    with library.matching(case.variant):
        if case.variant.baseline == "plain":
            name, baseline = operands.prepare(case.plain()), operands.ours(case.plain())
            if fault := checker.fault(baseline, case.plain()):
                return Failure(case, f"{name}: {fault}")
        else:
            name, baseline = library.peer_name(case.variant), operands.peer()
            fault = checker.fault(baseline, case, fused=False)
        seconds, baseline_seconds = machine.time([ours, baseline], len(operands.weights), rounds)
    return Result(case, kernel, name, seconds, baseline_seconds, machine.roofline_seconds(case), fault)
