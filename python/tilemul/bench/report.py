"""Prints each figure as soon as it is known, so that a crash loses nothing, and a summary at the end.

With JSON, standard output gets one record a line, and the text for people goes to standard error.
"""

import json
import math
import statistics
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import tilemul as tm
from tilemul.bench.cases import Case, Group
from tilemul.bench.conversions import Throughput
from tilemul.bench.epilogues import EpilogueTime
from tilemul.bench.latency import Latency
from tilemul.bench.layer_cases import LayerTime
from tilemul.bench.machines import Machine
from tilemul.bench.moe_cases import MOST_DECODED_TOKENS, MoeTime
from tilemul.bench.race import Failure, Result
from tilemul.bench.sweep import Sweep

RECORD_VERSION = 1
_STREAMING_ROWS = 128  # Up to here, the time is that of reading the weights.
_CAPTION = (
    "Speedup is the baseline's time over ours. Bandwidth is the share that the weights take, "
    "in the cases with the fewest rows: the geometric mean, then the least and the most."
)
_ROW = "{:>20} {:>10} {:>11} {:>7} {:>8} {:>8}  {}"


class Report:
    def __init__(self, as_json: bool) -> None:
        self.console = Console(stderr=as_json, highlight=False, markup=False)
        if not self.console.is_terminal:
            self.console.width = 130
        self.failures = 0
        self.records: list[dict[str, Any]] = []
        self._as_json = as_json
        self._bytes_per_second = math.nan
        self._summary = Table("suite", box=box.SIMPLE_HEAD, caption=_CAPTION)
        for title in ("cases", "geomean", "worst", "at", "roofline", "bandwidth"):
            self._summary.add_column(title, justify="right")

    def _say(self, text: str, style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)

    def _record(self, kind: str, **fields: Any) -> None:
        self.records.append({"version": RECORD_VERSION, "kind": kind, **fields})
        if self._as_json:
            print(json.dumps(self.records[-1]), flush=True)

    def _record_case(self, kind: str, group: Group, case: Case, **fields: Any) -> None:
        shape = {"m": case.m, "n": case.n, "k": case.k, "groups": case.groups}
        self._record(
            kind, group=str(group), suite=group.suite, **shape, options=asdict(case.variant), **fields
        )

    def _bandwidth_share(self, result: Result) -> float:
        return result.weight_bytes / result.seconds / self._bytes_per_second

    def machine(self, machine: Machine) -> None:
        bandwidth = self._bytes_per_second = machine.bytes_per_second
        self._say(
            f"tilemul {tm.__version__} on {machine.device}: {machine.model}, {bandwidth / 1e9:.0f} GB/s"
        )
        self._record(
            "machine",
            tilemul=tm.__version__,
            device=machine.device,
            model=machine.model,
            bytes_per_second=bandwidth,
        )

    def start(self, group: Group, baseline: str) -> None:
        self._say(f"\n{group}, against {baseline}", "bold")
        self._say(
            _ROW.format("MxNxK", "ours us", "baseline us", "speedup", "TOP/s", "roofline", "kernel"), "dim"
        )

    def outcome(self, group: Group, outcome: Result | Failure) -> None:
        case = outcome.case
        if isinstance(outcome, Failure):
            self.failure(f"{case!s:>20}", outcome.reason)
            self._record_case("failure", group, case, reason=outcome.reason)
            return
        self._say(
            _ROW.format(
                str(case),
                f"{outcome.seconds * 1e6:.1f}",
                f"{outcome.baseline_seconds * 1e6:.1f}",
                f"{outcome.speedup:.3f}",
                f"{case.operations / outcome.seconds / 1e12:#.4g}",
                f"{outcome.roofline_share:.0%}",
                outcome.kernel,
            )
        )
        if outcome.baseline_fault:
            self._say(f"{'':>20} the baseline misses the error bound: {outcome.baseline_fault}", "yellow")
        figures = {key: value for key, value in vars(outcome).items() if key != "case"}
        self._record_case(
            "result",
            group,
            case,
            **figures,
            speedup=outcome.speedup,
            bandwidth_share=self._bandwidth_share(outcome),
        )

    def sweep(self, group: Group, outcome: Sweep | Failure) -> None:
        if isinstance(outcome, Failure):
            self.outcome(group, outcome)
            return
        chosen, best = next(iter(outcome.seconds)), min(outcome.seconds, key=outcome.seconds.__getitem__)
        self._say(
            f"{outcome.case!s:>20} {outcome.case.variant}: {outcome.seconds[chosen] * 1e6:.1f} us with "
            f"{chosen}, {outcome.loss:.3f} times as long as {best}"
        )
        seconds = {kernel: float(f"{each:.4g}") for kernel, each in outcome.seconds.items()}
        self._record_case("sweep", group, outcome.case, seconds=seconds)

    def failure(self, what: str, reason: str) -> None:
        self.failures += 1
        self._say(f"{what} FAILED: {reason}", "red")

    def failed_case(self, suite: str, title: str, case: dict[str, Any], reason: str) -> None:
        """Of a suite that is not of multiplies. `case` has the fields that would name its result."""
        self.failure(title, reason)
        self._record("failure", suite=suite, **case, reason=reason)

    def finish(self, group: Group, outcomes: list[Result | Failure]) -> None:
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        count = f"{len(results)}/{len(group.shapes)}"
        if not results:
            self._summary.add_row(str(group), count)
            return
        speedup = statistics.geometric_mean(result.speedup for result in results)
        share = statistics.geometric_mean(result.roofline_share for result in results)
        worst = min(results, key=lambda result: result.speedup)
        self._say(_ROW.format("geometric mean", "", "", f"{speedup:.3f}", "", f"{share:.0%}", ""), "bold")
        fewest_rows = min(_STREAMING_ROWS, *(case.m for case in group.cases))
        streams = [self._bandwidth_share(result) for result in results if result.case.m <= fewest_rows]
        bandwidth = statistics.geometric_mean(streams) if streams else None
        self._summary.add_row(
            str(group),
            count,
            f"{speedup:.3f}",
            f"{worst.speedup:.3f}",
            str(worst.case),
            f"{share:.0%}",
            f"{bandwidth:.0%} ({min(streams):.0%}-{max(streams):.0%})" if streams else "",
        )
        self._record(
            "summary",
            group=str(group),
            suite=group.suite,
            options=asdict(group.variant),
            cases=len(group.shapes),
            failures=len(group.shapes) - len(results),
            speedup=speedup,
            worst_speedup=worst.speedup,
            worst_shape=str(worst.case),
            roofline_share=share,
            bandwidth_share=bandwidth,
        )

    def conversion(self, throughput: Throughput) -> None:
        what, side, seconds, bytes_per_second = throughput
        share = bytes_per_second / self._bytes_per_second
        self._say(
            f"{what:>46} {side}x{side}: {seconds * 1e6:8.1f} us, {bytes_per_second / 1e9:6.1f} GB/s, "
            f"{share:.0%} of bandwidth"
        )
        self._record("conversion", **throughput._asdict(), bandwidth_share=share)

    def epilogue(self, time: EpilogueTime) -> None:
        cost, speedup = time.seconds / time.bare_seconds, time.peer_seconds / time.seconds
        self._say(
            f"{time.what:>30} {f'{time.m}x{time.n}x{time.k}':>16}: {time.seconds * 1e6:7.1f} us, "
            f"{cost:.3f} of the bare product, speedup {speedup:.3f}, {time.kernel}"
        )
        self._record("epilogue", **time._asdict(), cost=cost, speedup=speedup)

    def epilogue_summary(self) -> None:
        records = [record for record in self.records if record["kind"] == "epilogue"]
        for what in dict.fromkeys(record["what"] for record in records):
            costs, speedups = ([r[key] for r in records if r["what"] == what] for key in ("cost", "speedup"))
            self._say(
                f"{what:>30}: {statistics.geometric_mean(costs):.3f} of the bare product (at worst "
                f"{max(costs):.3f}), speedup {statistics.geometric_mean(speedups):.3f} ({min(speedups):.3f})",
                "bold",
            )

    def _say_with_peaks(self, text: str, time: MoeTime | LayerTime) -> None:
        peaks = [f"{each / 2**20:.0f}" for each in (time.peak_bytes, time.peer_peak_bytes) if each]
        self._say(f"{text}, {' to '.join(peaks)} MiB" if peaks else text)
        for remark in time.remarks:
            self._say(f"{'':>14} {remark}", "yellow")

    def moe(self, time: MoeTime) -> None:
        passes = "both passes" if time.trains else "forward"
        text = (
            f"{time.model:>14} {time.tokens:5} tokens, {passes:>11}, {time.format:>9}: "
            f"{time.seconds * 1e6:8.1f} us, roofline {time.roofline_seconds / time.seconds:4.0%}"
        )
        speedup = time.peer_seconds and time.peer_seconds / time.seconds
        vllm_speedup = time.vllm_seconds and time.vllm_seconds / time.seconds
        text += f", speedup {speedup:.3f} ({time.peer})" if speedup else ""
        text += f", {vllm_speedup:.3f} (vLLM)" if vllm_speedup else ""
        self._say_with_peaks(text, time)
        self._record("moe", **time._asdict(), speedup=speedup, vllm_speedup=vllm_speedup)

    def moe_summary(self) -> None:
        speedups: dict[str, list[float]] = {}
        for record in (each for each in self.records if each["kind"] == "moe"):
            work = "a few tokens" if record["tokens"] <= MOST_DECODED_TOKENS else "more tokens"
            what = f"{record['format']}, {'both passes' if record['trains'] else work}"
            for key, peer in (("speedup", "compiled PyTorch in bf16"), ("vllm_speedup", "vLLM")):
                if record[key]:
                    speedups.setdefault(f"{what}, against {peer}", []).append(record[key])
        for what, each in sorted(speedups.items()):
            self._say(f"{what:>60}: {statistics.geometric_mean(each):.3f} ({min(each):.3f})", "bold")

    def layer(self, time: LayerTime) -> None:
        speedup = time.peer_seconds and time.peer_seconds / time.seconds
        text = (
            f"{time.case!s:>35}, {time.entrant:>23}: {time.seconds * 1e6:8.1f} us, "
            f"roofline {time.roofline_seconds / time.seconds:4.0%}"
        )
        text += f", speedup {speedup:.3f} ({time.peer})" if speedup else ""
        self._say_with_peaks(text, time)
        fields = {name: value for name, value in time._asdict().items() if name != "case"}
        self._record("layer", **time.case._asdict(), **fields, speedup=speedup)

    def latency(self, latency: Latency) -> None:
        if latency.peer_seconds is None:
            self._say(f"{latency.what}: {latency.seconds * 1e3:.1f} ms")
        else:
            self._say(
                f"{latency.what}: {latency.seconds * 1e6:.2f} us to {latency.peer_seconds * 1e6:.2f} us"
            )
        self._record("latency", **latency._asdict())

    def summary(self) -> None:
        if self._summary.row_count:
            self.console.print(self._summary)
