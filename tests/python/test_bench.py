"""The benchmark reports what it measured, and times nothing that is wrong. No test depends on a speed."""

import json
import statistics
from typing import get_args

import pytest
from typer.testing import CliRunner

import tilemul as tm
from tilemul._cli import app
from tilemul.bench import cases, machines, timing
from tilemul.bench.check import Checker
from tilemul.bench.operands import NumPyLibrary, Operands


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(timing, "ROTATION_BYTES", 1 << 20)
    monkeypatch.setattr(machines.Cpu, "peak_shape", (96, 96, 96))
    monkeypatch.setattr(timing, "_await_idle_threads", lambda: None)


def bench(options, status=0):
    result = CliRunner().invoke(app, ["bench", "--json", *options.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    records = [json.loads(line) for line in result.stdout.splitlines()]
    return {kind: [r for r in records if r["kind"] == kind] for kind in ("result", "summary", "failure")}


def test_summary_follows_from_the_results():
    records = bench("--device cpu --shape 3x40x64 --shape 70x33x65")
    speedups = [result["baseline_seconds"] / result["seconds"] for result in records["result"]]
    (summary,) = records["summary"]
    assert [(r["m"], r["n"], r["k"]) for r in records["result"]] == [(3, 40, 64), (70, 33, 65)]
    assert all(result["kernel"].startswith("cpu_") for result in records["result"])
    assert summary["speedup"] == pytest.approx(statistics.geometric_mean(speedups))
    assert summary["worst_speedup"] == min(speedups)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "options",
    [
        "--dtype int8",
        "--dtype bf16 --layout tn --activation swiglu --bias",
        "--dtype bf16 --reduction batch_invariant --baseline plain",
    ],
)
def test_variants(device, options):
    (result,) = bench(f"--device {device} --shape 24x40x64 {options}")["result"]
    assert result["baseline_fault"] is None


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = tm.matmul
    monkeypatch.setattr(tm, "matmul", lambda a, b, **keywords: right(a, b, alpha=1.01, **keywords))
    records = bench("--device cpu --shape 3x40x64", status=1)
    assert not records["result"]
    assert "wrong" in records["failure"][0]["reason"]


@pytest.mark.parametrize("layout", get_args(cases.Layout))
@pytest.mark.parametrize(("damage", "message"), [(0.01, "[99, 39]"), (float("nan"), "not written")])
def test_the_check_finds_one_bad_element(layout, damage, message):
    case = cases.Case(100, 40, 256, cases.Variant("f32", layout))
    operands = Operands(NumPyLibrary(), case, copies=1).fill()
    assert (operands.a.flags.c_contiguous, operands.weights[0].flags.c_contiguous) == tuple(
        letter == "n" for letter in layout
    )

    def damaged(copy):
        result = operands.ours(case)(copy)
        result[-1, -1] += damage
        return result

    checker = Checker(operands, most_rows=16)
    assert checker.fault(operands.ours(case), case) is None
    assert message in checker.fault(damaged, case)


def test_contenders_alternate_and_get_their_medians():
    order = []

    def sampler(name, samples):
        return lambda: order.append(name) or samples.pop()

    assert timing.interleave([sampler("a", [1, 9, 2]), sampler("b", [5, 4, 70])], rounds=3) == [2, 5]
    assert "".join(order) == "abbaab"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shape 3x4", "MxNxK"),
        ("--suite decod", "decode"),
        ("--suite all --dtype fp16", "their own options"),
        ("--rounds 2", "--rounds"),
        ("--device cuda:99", "choose from"),
    ],
)
def test_wrong_options(options, message):
    result = CliRunner().invoke(app, ["bench", *options.split()], catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output


def test_info():
    output = CliRunner().invoke(app, ["info"], catch_exceptions=False).output
    assert f"cpu: {tm.devices()['cpu']}" in output
    assert "reduction = 'deterministic'" in output
