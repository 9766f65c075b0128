"""Times many of tilemul's GPU kernels on one case, to show what the planner's choice loses.

The planner's choice is checked against float64, and each other kernel against that one's result.
"""

import json
import lzma
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import tilemul as tm
from tilemul import _native
from tilemul._recipes import FORMATS
from tilemul.bench import timing
from tilemul.bench.cases import Case, Variant
from tilemul.bench.check import fault_of, reset_out
from tilemul.bench.machines import Machine
from tilemul.bench.operands import verb_of
from tilemul.bench.race import FAILURES, Failure, compile_threads, filled_operands, watchdog_for
from tilemul.bench.watchdog import Watchdog
from tilemul.cli.shapes import Shape

_ROUNDS = 5
_LIKELY_FACTOR = 1.2  # A kernel whose estimate is further than this from the best is unlikely to win.
_AGREEMENT = 2**-5  # Between two kernels, as a share of the largest element.


@dataclass(frozen=True)
class Sweep:
    case: Case
    seconds: dict[str, float]  # Of each kernel. The planner's choice comes first.

    @property
    def loss(self) -> float:
        """The time of the planner's choice over the best time."""
        return next(iter(self.seconds.values())) / min(self.seconds.values())


@dataclass(frozen=True)
class Record:
    board: str
    suite: str
    sweep: Sweep


def read_records(folder: Path) -> list[Record]:
    """Each file is the output of `tilemul bench --sweep N --json`, compressed by xz."""
    records = []
    for path in sorted(folder.glob("*.jsonl.xz")):
        with lzma.open(path, "rt") as lines:
            for line in map(json.loads, lines):
                if line["kind"] == "machine":
                    board = line["model"]
                elif line["kind"] == "sweep":
                    case = Case(line["m"], line["n"], line["k"], Variant(**line["options"]), line["groups"])
                    records.append(Record(board, line["suite"], Sweep(case, line["seconds"])))
    return records


def layer_of(case: Case) -> _native.Layer:
    """The case with no memory behind it, for a GpuModel."""
    variant = case.variant
    return _native.Layer(
        Shape(
            case.m, case.n, case.k, case.groups, activation=variant.activation or "none", bias=variant.bias
        ),
        *FORMATS[variant.format],
        variant.dtype,
        "cuda",
        0,
        layout=variant.layout if variant.is_dense else f"{variant.layout[0]}t",
        c_dtype=variant.out_dtype if variant.c else None,
        gathered_from=case.x_rows if variant.rows else 0,
        gradient=variant.gradient,
        fast_accum=variant.fast_accum,
        tf32=variant.precision == "tf32",
        reduction=variant.reduction,
    )


def _choose(case: Case, model: _native.GpuModel, most: int) -> dict[str, float]:
    """Kernels and their estimates: half are the cost model's best, and half drawn from those that follow."""
    ranked = [each for each in layer_of(case).candidates(model) if each[0].startswith("sm")]
    best, others = ranked[: (most + 1) // 2], ranked[(most + 1) // 2 :]
    likely = sum(seconds < _LIKELY_FACTOR * best[0][1] for _, seconds in others)
    others = others[: max(likely, most)]
    return dict(best + random.Random(str(case)).sample(others, min(most // 2, len(others))))


def _check_and_time(
    machine: Machine, case: Case, estimates: dict[str, float], watchdog: Watchdog
) -> Sweep | Failure:
    operands = filled_operands(machine, case)
    watchdog.activity = chosen = next(iter(estimates))
    _, first = operands.ours(replace(case, variant=replace(case.variant, kernel=chosen)))
    if fault := fault_of(first, operands, machine.checked_rows // 8):
        return Failure(case, f"{chosen}: {fault}")
    expected = operands.out(case).clone()
    allowed = _AGREEMENT * float(expected.abs().max())
    verb, keywords, turns = verb_of(case), operands.keywords(case), count()

    def run(kernel: str) -> object:
        """Each call takes the next copy of the weights, whichever kernel had the last."""
        return verb(first.a, first.copies[next(turns) % len(first.copies)], **keywords | {"kernel": kernel})

    for kernel in estimates:
        watchdog.activity = kernel
        reset_out(case, operands)
        run(kernel)
        if not (difference := float(operands.out(case).sub_(expected).abs_().max())) <= allowed:
            return Failure(case, f"{kernel}: its result differs from that of {chosen} by {difference:.3g}")
    watchdog.activity = f"timing {', '.join(estimates)}"
    reset_out(case, operands)
    # With one order for all cases, the planner's choice would always meet the same part of the clock's cycle.
    calls, order = [partial(run, each) for each in estimates], random.Random(str(case))
    seconds = timing.time_many_on_gpu(calls, estimates[chosen], _ROUNDS, order)
    return Sweep(case, dict(zip(estimates, seconds, strict=True)))


def _sweep(machine: Machine, case: Case, estimates: dict[str, float]) -> Sweep | Failure:
    # With no disk cache, each kernel compiles here.
    with watchdog_for(machine, case, sampled_seconds=len(estimates)) as watchdog:
        try:
            return _check_and_time(machine, case, estimates, watchdog)
        except FAILURES as error:
            return Failure(case, f"{watchdog.activity}: {type(error).__name__}: {error}")


def sweeps(machine: Machine, cases: Sequence[Case], most: int) -> Iterator[Sweep | Failure]:
    """Later cases' kernels compile into the disk cache meanwhile, which takes nothing from the GPU."""
    model = _native.GpuModel.of(int(machine.device.partition(":")[2]))
    with ThreadPoolExecutor(max(compile_threads() - 1, 1)) as pool:
        try:
            choices = [_choose(case, model, most) for case in cases]
            compiles: dict[tuple[str, str], Future[str]] = {}
            for case, kernels in zip(cases, choices, strict=True):
                for kernel in kernels:
                    if tm.config.cuda.cache_dir and (key := (str(case.variant), kernel)) not in compiles:
                        compiles[key] = pool.submit(layer_of(case).precompile, model, kernel)
            for case, kernels in zip(cases, choices, strict=True):
                wait(
                    [compiles[key] for kernel in kernels if (key := (str(case.variant), kernel)) in compiles]
                )
                yield _sweep(machine, case, kernels)
        finally:
            pool.shutdown(cancel_futures=True)
