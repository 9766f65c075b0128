"""Races tilemul against a baseline on one case: check both results, then time them in turn."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tilemul.bench.cases import Case
from tilemul.bench.check import fault_of
from tilemul.bench.layer_cases import LayerCase
from tilemul.bench.machines import Machine
from tilemul.bench.moe_cases import MoeCase
from tilemul.bench.operands import Entrant, Operands
from tilemul.bench.peers import peer_of
from tilemul.bench.timing import Contender, copies_for
from tilemul.bench.watchdog import Watchdog, patience_seconds

# What tilemul and the peers raise when they refuse a case or fail on it.
FAILURES = (RuntimeError, ValueError, TypeError, MemoryError)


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


def compile_threads() -> int:
    return min(16, len(os.sched_getaffinity(0)))


def compile_ahead(machine: Machine, cases: Iterable[Case], advance: Callable[[], None]) -> None:
    """Compile on every core at once. Whatever fails here fails again in race(), which reports it."""

    def compile_one(case: Case) -> None:
        with suppress(*FAILURES):
            operands = Operands(machine.library(case), case)
            operands.ours(case)
            if case.variant.races_itself:
                operands.ours(case.own_baseline())
        advance()

    with ThreadPoolExecutor(compile_threads()) as pool:
        list(pool.map(compile_one, cases))


def filled_operands(machine: Machine, case: Case) -> Operands:
    library = machine.library(case)

    def count_copies(weight_bytes: int) -> int:
        # A gradient's b is no weight. It is the result that sweeps the caches.
        swept_bytes = max(weight_bytes, case.out_bytes) if case.variant.gradient else weight_bytes
        return copies_for(swept_bytes, case.m, on_gpu=library.on_gpu)

    return Operands(library, case, count_copies).fill()


def _after_kernel(entrant: Entrant, operands: Operands) -> Contender:
    """An elementwise kernel of x's size comes first. It cannot start early, nor let the multiply do so."""

    def contender(copy: int) -> object:
        operands.a *= -1
        return entrant(copy)

    return contender


def watchdog_for(machine: Machine, case: Case | MoeCase | LayerCase, sampled_seconds: float) -> Watchdog:
    """A CPU may take any time over a case, and can be interrupted."""
    return Watchdog(case, None if machine.device == "cpu" else patience_seconds(case, sampled_seconds))


def race(machine: Machine, case: Case, rounds: int) -> Result | Failure:
    with watchdog_for(machine, case, 2 * rounds * machine.sample_seconds) as watchdog:
        try:
            return _race(machine, case, rounds, watchdog)
        except FAILURES as error:
            return Failure(case, f"{watchdog.activity}: {type(error).__name__}: {error}")


def _race(machine: Machine, case: Case, rounds: int, watchdog: Watchdog) -> Result | Failure:
    variant, library = case.variant, machine.library(case)
    operands = filled_operands(machine, case)
    kernel, ours = operands.ours(case)
    watchdog.activity = kernel
    if fault := fault_of(ours, operands, machine.checked_rows):
        return Failure(case, f"{kernel}: {fault}")

    watchdog.activity = "the baseline"
    with library.matching(variant):
        if variant.races_itself:
            name, baseline = operands.ours(case.own_baseline())
        else:
            name, enter = peer_of(case, library)
            baseline = enter(operands)
        fault = fault_of(baseline, operands, machine.checked_rows)
        if fault and variant.races_itself:
            return Failure(case, f"{name}: {fault}")
        watchdog.activity = f"timing {kernel}"
        copies = max(len(ours.copies), len(baseline.copies))
        contenders = [_after_kernel(each, operands) if variant.between else each for each in (ours, baseline)]
        seconds, baseline_seconds = machine.time(contenders, copies, rounds)

    b_bytes = ours.b.nbytes * (1 if variant.gradient else case.live_share)
    out_bytes = case.out_bytes * (2 if variant.c else 1)
    roofline_seconds = machine.roofline_seconds(case, ours.a.nbytes + b_bytes + out_bytes)
    weight_bytes = case.out_bytes if variant.gradient else b_bytes
    return Result(case, kernel, name, seconds, baseline_seconds, roofline_seconds, weight_bytes, fault)
