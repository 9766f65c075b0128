"""One run of the benchmark, from the first compile to the summary."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from rich.progress import MofNCompleteColumn, Progress

from tilemul.bench import latency
from tilemul.bench.cases import Group
from tilemul.bench.layer_cases import LayerCase
from tilemul.bench.machines import Machine
from tilemul.bench.moe_cases import MoeCase
from tilemul.bench.peers import peer_of
from tilemul.bench.race import FAILURES, Failure, Result, compile_ahead, race, watchdog_for
from tilemul.bench.report import Report
from tilemul.bench.sweep import sweeps


def run(machine: Machine, groups: list[Group], with_latency: bool, rounds: int, report: Report) -> None:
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
                if isinstance(outcomes[-1], Failure) and machine.is_lost():
                    report.finish(group, outcomes)
                    report.summary()
                    raise RuntimeError(
                        f"{machine.device} cannot be used after that fault, so the run ends here"
                    )
            report.finish(group, outcomes)
    report.summary()
    if with_latency:
        for figure in chain(latency.warm_calls(machine.device), latency.first_calls(machine.device)):
            report.latency(figure)


def run_sweeps(machine: Machine, groups: list[Group], kernels: int, report: Report) -> None:
    if machine.device == "cpu":
        raise ValueError("--sweep is for a GPU")
    report.machine(machine)
    pairs = [(group, case) for group in groups for case in group.cases]
    outcomes = sweeps(machine, [case for _, case in pairs], kernels)
    for (group, _), outcome in zip(pairs, outcomes, strict=True):
        report.sweep(group, outcome)
        if isinstance(outcome, Failure) and machine.is_lost():
            raise RuntimeError(f"{machine.device} cannot be used after that fault, so the run ends here")


def run_moe(
    machine: Machine, cases: Sequence[MoeCase], rounds: int, report: Report, with_peers: bool = True
) -> None:
    from tilemul.bench.moe import Races  # It needs PyTorch.

    races = Races(machine, rounds, with_peers)
    if machine.device != "cpu":
        races.compile_ahead(cases)
    for case in cases:
        with watchdog_for(machine, case, 10 * rounds * machine.sample_seconds):
            try:
                for time in races.race(case):
                    report.moe(time)
            except FAILURES as error:
                report.failure(str(case), f"{type(error).__name__}: {error}")
                if machine.is_lost():
                    break
    report.moe_summary()


def run_layers(machine: Machine, cases: Sequence[LayerCase], rounds: int, report: Report) -> None:
    from tilemul.bench import fp8_layers, layers  # They need PyTorch.

    for case in cases:
        if case.layer.startswith("fp8"):  # Its workers have a time limit of their own.
            times, failures = fp8_layers.race(machine, case, rounds)
            for time in times:
                report.layer(time)
            for name, reason in failures.items():
                report.failure(str(case), f"{name} {reason}")
            continue
        with watchdog_for(machine, case, 10 * rounds * machine.sample_seconds):
            try:
                for time in layers.race(machine, case, rounds):
                    report.layer(time)
            except FAILURES as error:
                report.failure(str(case), f"{type(error).__name__}: {error}")
                if machine.is_lost():
                    break
