"""Profiles the multiplies that gain least, one call each, with Nsight Compute. It needs a Hopper GPU."""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilemul.bench.cases import Case, Variant

_PEAK = "pct_of_peak_sustained_elapsed"
# By column: the metric, and what it is divided by.
METRICS = {
    "Tensor cores, %": (f"sm__pipe_tensor_cycles_active.avg.{_PEAK}", 1),
    "L2, %": (f"lts__throughput.avg.{_PEAK}", 1),
    "Memory, %": (f"dram__throughput.avg.{_PEAK}", 1),
    "Clock, MHz": ("sm__cycles_elapsed.avg.per_second", 1e6),
}
_BLOCK, _INT4 = Variant(format="fp8-block"), Variant(format="int4-weights")
CASES = [
    Case(279, 4096, 14336, _BLOCK),
    Case(8192, 8192, 8192, _BLOCK),
    Case(512, 2112, 7168, Variant()),
    Case(16, 7168, 2048, _INT4),
    Case(512, 7168, 2048, _INT4),
    Case(512, 28672, 4096, Variant(format="mxfp4-fp8")),
    Case(8192, 6144, 4096, Variant(format="sparse")),
    Case(2048, 4096, 14336, Variant(format="sparse-fp8")),
    Case(2048, 4096, 7168, Variant(gradient=True), 32),
    Case(65536, 2048, 768, Variant(rows=True, activation="swiglu"), 128),
    Case(32768, 2048, 768, _BLOCK, 128),
    Case(8192, 7168, 2048, Variant()),
]
# Of the `epilogues` suite, on the last case's shape.
PROGRAMS = ["SwiGLU's backward", "SwiGLU to block FP8"]


def run_each_once() -> None:
    import torch

    import tilemul as tm
    from tilemul.bench.libraries import TorchLibrary
    from tilemul.bench.operands import Operands
    from tilemul.bench.programs import programs
    from tilemul.bench.race import compile_threads

    operands = [Operands(TorchLibrary("cuda"), case).fill() for case in CASES]
    with ThreadPoolExecutor(compile_threads()) as pool:
        calls: list[Callable[[int], Any]] = list(pool.map(lambda each: each.ours(each.case)[1], operands))
    last = operands[-1]
    by_name = {each.what: each for each in programs(tm.ops, "cuda")}
    for program in map(by_name.__getitem__, PROGRAMS):
        epilogue = tm.epilogue(program.function)(*program.arguments(last.case.m, last.case.n))
        calls.append(lambda _, epilogue=epilogue: tm.matmul(last.a, last.b, epilogue=epilogue))
    with torch.cuda.profiler.profile():
        for call in calls:
            call(0)
        torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", action="store_true", help="make the calls, without starting the profiler")
    if parser.parse_args().run:
        run_each_once()
        return
    metrics = ",".join(metric for metric, _ in METRICS.values())
    with tempfile.NamedTemporaryFile("r") as log:
        options = ["--profile-from-start=off", "--kernel-name=regex:tilemul_sm90", "--clock-control=none"]
        output = ["--csv", f"--metrics={metrics}", f"--log-file={log.name}"]
        status = subprocess.run(["ncu", *options, *output, sys.executable, __file__, "--run"]).returncode
        lines = log.readlines()
    if status != 0:
        raise SystemExit(f"ncu failed:\n{''.join(lines)}")
    launches: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        value = float(row["Metric Value"].replace(",", ""))
        launches[row["ID"], row["Kernel Name"]][row["Metric Name"]] = value
    print("Case", *METRICS, "Kernel", sep=" | ")
    titles = [*(f"{case} {case.variant}" for case in CASES), *PROGRAMS]
    for title, ((_, kernel), found) in zip(titles, launches.items(), strict=True):
        values = (round(found[metric] / unit) for metric, unit in METRICS.values())
        print(title, *values, kernel.removeprefix("tilemul_"), sep=" | ")


if __name__ == "__main__":
    main()
