"""Races tilemul against a baseline on one case: check both results, then time them in turn."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tilemul.bench.cases import Case
from tilemul.bench.check import fault_of
from tilemul.bench.machines import Machine
from tilemul.bench.operands import Operands
from tilemul.bench.peers import peer_of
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
    weight_bytes: float  # Of the weights that had to be read, or of their gradient.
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
            operands = Operands(machine.library(case), case)
            operands.ours(case)
            if case.variant.baseline == "plain":
                operands.ours(case.plain())
        advance()

    with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(compile_one, cases))


def race(machine: Machine, case: Case, rounds: int) -> Result | Failure:
    variant, library = case.variant, machine.library(case)

    def count_copies(weight_bytes: int) -> int:
        # A gradient's b is no weight. It is the result that sweeps the caches.
        swept_bytes = max(weight_bytes, case.out_bytes) if variant.gradient else weight_bytes
        return copies_for(swept_bytes, case.m, on_gpu=library.on_gpu)

    culprit = "setting up"
    try:
        operands = Operands(library, case, count_copies).fill()
        kernel, ours = operands.ours(case)
        culprit = kernel
        if fault := fault_of(ours, operands, machine.checked_rows):
            return Failure(case, f"{kernel}: {fault}")

        culprit = "the baseline"
        with library.matching(variant):
            if variant.baseline == "plain":
                name, baseline = operands.ours(case.plain())
            else:
                name, enter = peer_of(case, library)
                baseline = enter(operands)
            fault = fault_of(baseline, operands, machine.checked_rows)
            if fault and variant.baseline == "plain":
                return Failure(case, f"{name}: {fault}")
            culprit = f"timing {kernel}"
            copies = max(len(ours.copies), len(baseline.copies))
            seconds, baseline_seconds = machine.time([ours, baseline], copies, rounds)
    except _FAILURES as error:
        return Failure(case, f"{culprit}: {type(error).__name__}: {error}")

    b_bytes = ours.b.nbytes * (1 if variant.gradient else case.live_share)
    roofline_seconds = machine.roofline_seconds(case, ours.a.nbytes + b_bytes + case.out_bytes)
    weight_bytes = case.out_bytes if variant.gradient else b_bytes
    return Result(case, kernel, name, seconds, baseline_seconds, roofline_seconds, weight_bytes, fault)
