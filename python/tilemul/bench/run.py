"""One run of the benchmark, from the first compile to the summary."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from rich.progress import MofNCompleteColumn, Progress

from tilemul.bench import conversions, epilogues, latency
from tilemul.bench.cases import Group
from tilemul.bench.layer_cases import LayerCase, LayerTime
from tilemul.bench.machines import Machine
from tilemul.bench.moe_cases import MoeCase
from tilemul.bench.peers import peer_of
from tilemul.bench.race import FAILURES, Failure, Result, compile_ahead, race, watchdog_for
from tilemul.bench.report import Report
from tilemul.bench.sweep import sweeps

_T = TypeVar("_T")


def _recover(machine: Machine) -> None:
    """Comes after a failure, once its exception is gone."""
    if machine.is_lost():
        raise RuntimeError(f"{machine.device} cannot be used after that fault, so the run ends here")
    machine.release_memory()


def _attempt(
    machine: Machine, report: Report, suite: str, title: str, case: dict[str, Any], action: Callable[[], _T]
) -> _T | None:
    """A failure is reported, and costs only this case."""
    try:
        return action()
    except FAILURES as error:
        report.failed_case(suite, title, case, f"{type(error).__name__}: {error}")
    _recover(machine)
    return None


def run_multiplies(machine: Machine, groups: list[Group], rounds: int, report: Report) -> None:
    baselines = [
        f"tilemul's {group.variant.baseline} product"
        if group.variant.races_itself
        else peer_of(group.cases[0], machine.library(group.cases[0])).name
        for group in groups
    ]
    report.machine(machine)
    cases = [case for group in groups for case in group.cases]
    # The bar is redrawn only between cases: a thread that did so would disturb the timing.
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=report.console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not report.console.is_terminal,
    ) as progress:
        advance = partial(progress.update, advance=1, refresh=True)
        if machine.device != "cpu":
            compile_ahead(machine, cases, partial(advance, progress.add_task("Compiling", total=len(cases))))
        racing = progress.add_task("Racing", total=len(cases))
        for group, baseline in zip(groups, baselines, strict=True):
            report.start(group, baseline)
            outcomes: list[Result | Failure] = []
            for case in group.cases:
                outcomes.append(race(machine, case, rounds))
                report.outcome(group, outcomes[-1])
                advance(racing)
                if isinstance(outcomes[-1], Failure):
                    if machine.is_lost():
                        report.finish(group, outcomes)
                        report.summary()
                    _recover(machine)
            report.finish(group, outcomes)
    report.summary()


def run_sweeps(machine: Machine, groups: list[Group], kernels: int, report: Report) -> None:
    if machine.device == "cpu":
        raise ValueError("--sweep is for a GPU")
    report.machine(machine)
    pairs = [(group, case) for group in groups for case in group.cases]
    outcomes = sweeps(machine, [case for _, case in pairs], kernels)
    for (group, _), outcome in zip(pairs, outcomes, strict=True):
        report.sweep(group, outcome)
        if isinstance(outcome, Failure):
            _recover(machine)


def run_latency(machine: Machine, report: Report) -> None:
    def measure(figures: Iterator[latency.Latency]) -> None:
        for figure in figures:
            report.latency(figure)

    for what, figures in (("warm calls", latency.warm_calls), ("first calls", latency.first_calls)):
        _attempt(machine, report, "latency", what, {"what": what}, partial(measure, figures(machine.device)))


def run_conversions(machine: Machine, rounds: int, report: Report) -> None:
    def attempt(what: str | None, action: Callable[[], _T]) -> _T | None:
        return _attempt(machine, report, "conversions", what or "every conversion", {"what": what}, action)

    races = attempt(None, partial(conversions.races, machine, rounds))
    for what, its_race in (races or {}).items():
        if throughput := attempt(what, its_race):
            report.conversion(throughput)


def _run_epilogues_at(machine: Machine, m: int, n: int, k: int, rounds: int, report: Report) -> None:
    def attempt(what: str | None, action: Callable[[], _T]) -> _T | None:
        title, case = f"{what or 'every program'} at {m}x{n}x{k}", {"what": what, "m": m, "n": n, "k": k}
        return _attempt(machine, report, "epilogues", title, case, action)

    races = attempt(None, partial(epilogues.races, machine, rounds, m, n, k))
    for what, its_race in (races or {}).items():
        if time := attempt(what, its_race):
            report.epilogue(time)


def run_epilogues(machine: Machine, rounds: int, report: Report) -> None:
    for m, n, k in epilogues.CPU_SHAPES if machine.device == "cpu" else epilogues.GPU_SHAPES:
        _run_epilogues_at(machine, m, n, k, rounds, report)
    report.epilogue_summary()


def run_moe(
    machine: Machine, cases: Sequence[MoeCase], rounds: int, report: Report, with_peers: bool = True
) -> None:
    from tilemul.bench.moe import Races  # It needs PyTorch.

    races = Races(machine, rounds, with_peers)
    if machine.device != "cpu":
        races.compile_ahead(cases)
    for case in cases:
        fields = {"model": case.model.name, "tokens": case.tokens, "trains": case.trains}
        with watchdog_for(machine, case, 10 * rounds * machine.sample_seconds):
            times = _attempt(machine, report, "moe", str(case), fields, partial(races.race, case))
        for time in times or ():
            report.moe(time)
    report.moe_summary()


def run_layers(machine: Machine, cases: Sequence[LayerCase], rounds: int, report: Report) -> None:
    from tilemul.bench import fp8_layers, layers  # They need PyTorch.

    def times_of(case: LayerCase) -> list[LayerTime]:
        if not case.layer.startswith("fp8"):
            with watchdog_for(machine, case, 10 * rounds * machine.sample_seconds):
                return layers.race(machine, case, rounds)
        times, failures = fp8_layers.race(machine, case, rounds)  # Its workers have their own time limit.
        for name, reason in failures.items():
            report.failed_case("layers", str(case), case._asdict() | {"entrant": name}, f"{name} {reason}")
        return times

    for case in cases:
        for time in (
            _attempt(machine, report, "layers", str(case), case._asdict(), partial(times_of, case)) or ()
        ):
            report.layer(time)
