"""The benchmark reports what it measured, and times nothing that is wrong. No test depends on a speed."""

import csv
import errno
import functools
import gc
import json
import os
import random
import re
import statistics
import subprocess
import sys
import weakref
from dataclasses import replace
from typing import get_args

import pytest
from typer.testing import CliRunner

import tilemul as tm
from tilemul._recipes import FORMATS
from tilemul.bench import (
    cases,
    conversions,
    epilogues,
    export,
    layer_cases,
    machines,
    moe_cases,
    suites,
    timing,
)
from tilemul.bench.check import fault_of
from tilemul.bench.libraries import NumPyLibrary, TorchLibrary
from tilemul.bench.operands import Operands
from tilemul.cli import app


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(timing, "ROTATION_BYTES", 1 << 20)
    monkeypatch.setattr(machines.Cpu, "peak_shape", (96, 96, 96))
    monkeypatch.setattr(timing, "_await_idle_threads", lambda: None)


def bench(options, status=0):
    result = CliRunner().invoke(app, ["bench", "--json", *options.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    records = [json.loads(line) for line in result.stdout.splitlines()]
    kinds = ("result", "summary", "failure", "conversion", "epilogue", "layer", "moe", "sweep")
    return {kind: [r for r in records if r["kind"] == kind] for kind in kinds}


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
        "--format fp8-row --fast-accum --bias --activation gelu",
        "--format int4-weights --baseline plain",
        "--dtype bf16 --c residual --between",
        "--dtype bf16 --layout tn --c accumulator",
        *(f"--format {name}" for name in FORMATS),
    ],
)
def test_variants(device, options):
    (result,) = bench(f"--device {device} --sample-ms 0.1 --shape 24x48x64 {options}")["result"]
    assert result["baseline_fault"] is None


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--gradient",
        "--format fp8-block --activation swiglu",
        "--rows",
        "--rows --baseline gathered --activation swiglu",
    ],
)
def test_experts(device, options):
    (result,) = bench(f"--device {device} --sample-ms 0.1 --shape 24x48x64x5 {options}")["result"]
    assert (result["groups"], result["baseline_fault"]) == (5, None)


def test_problems_from_a_list_and_a_model(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "vocab_size": 50}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **sizes}))
    (listing := tmp_path / "list.csv").write_text("M;N;K\r\n5;6;7\r\n")
    records = bench(f"--device cpu --sample-ms 0.1 --list {listing} --model {tmp_path} --tokens 2")
    shapes = [(result["m"], result["n"], result["k"]) for result in records["result"]]
    assert sorted(shapes) == [(2, 32, 32), (2, 32, 48), (2, 50, 32), (2, 96, 32), (5, 6, 7)]


@pytest.mark.gpu
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("name", ["sparse", "sparse-fp8 --fast-accum"])
def test_cusparselt_computes_the_same_product(name):
    (result,) = bench(f"--shape 128x256x512 --baseline cusparselt --format {name}")["result"]
    assert result["baseline_fault"] is None


@pytest.mark.usefixtures("torch")
def test_only_live_experts_count_as_traffic():
    (result,) = bench("--device cpu --sample-ms 0.1 --shape 1x16x32x7")["result"]
    assert result["weight_bytes"] == pytest.approx(16 * 32 * 2)


@pytest.mark.parametrize("count", [2, 3, 8, 9])
def test_copies_are_equal_and_apart(torch, count):
    array = torch.randn(5, 8)[:, :7].T
    copies = TorchLibrary("cpu").copies(array, count)
    assert all(torch.equal(copy, array) and copy.stride() == array.stride() for copy in copies)
    assert len({copy.data_ptr() for copy in copies}) == count


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = tm.matmul
    monkeypatch.setattr(tm, "matmul", lambda a, b, **keywords: right(a, b, alpha=1.01, **keywords))
    records = bench("--device cpu --shape 3x40x64", status=1)
    assert not records["result"]
    assert "wrong" in records["failure"][0]["reason"]


def test_a_kernel_that_never_ends_is_named():
    program = """
import threading, tilemul as tm
from tilemul.bench import cases, machines, race, watchdog
race.watchdog_for = lambda machine, case, seconds: watchdog.Watchdog(case, 1)
tm.matmul = lambda *arguments, **keywords: threading.Event().wait()
race.race(machines.open_machine("cpu"), cases.Case(3, 40, 64, cases.Variant("f32")), 5)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert re.search(r"3x40x64 f32 FAILED: cpu_\w+: not finished", result.stderr)


def test_drawn_rows_follow_the_seed():
    shapes = suites.shapes_of("drawn", seed=1)
    assert shapes == suites.shapes_of("drawn", seed=1) != suites.shapes_of("drawn", seed=2)
    rows = sorted(m for m, _, _ in shapes)
    assert 17 <= rows[0] < 64 < rows[len(rows) // 2] < 2048 < rows[-1] <= 8192
    assert suites.claimed_groups(["serving"], on_gpu=True, seed=1)[0].shapes == shapes


@pytest.mark.gpu
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "options", ["300x512x256 --layout nn --c float32-accumulator", "300x512x256x4 --rows"]
)
def test_a_sweep_times_the_planners_choice_first(options):
    (result,) = bench(f"--sample-ms 0.1 --shape {options}")["result"]
    (sweep,) = bench(f"--sweep 4 --shape {options}")["sweep"]
    assert len(sweep["seconds"]) == 4
    assert next(iter(sweep["seconds"])) == result["kernel"]


def fault_after_damage(operands, damage):
    """The undamaged result must pass. Then its last element is damaged."""
    _, ours = operands.fill().ours(operands.case)
    assert fault_of(ours, operands, most_rows=16) is None

    def damaged(weights):
        result = ours.multiply(weights)
        result[(-1,) * result.ndim] += damage
        return result

    return fault_of(replace(ours, multiply=damaged), operands, most_rows=16)


@pytest.mark.parametrize("layout", get_args(cases.Layout))
@pytest.mark.parametrize(("damage", "message"), [(0.01, "[99, 39]"), (float("nan"), "not written")])
def test_the_check_finds_one_bad_element(layout, damage, message):
    operands = Operands(NumPyLibrary(), cases.Case(100, 40, 256, cases.Variant("f32", layout)))
    assert [operands.a.flags.c_contiguous, operands.b.flags.c_contiguous] == [each == "n" for each in layout]
    assert message in fault_after_damage(operands, damage)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    ("options", "groups", "place"),
    [
        ({"format": "fp8-row", "fast_accum": True}, 0, "[99, 39]"),
        ({"format": "int4-weights"}, 0, "[99, 39]"),
        ({"format": "fp8-block"}, 3, "[99, 39]"),
        ({"gradient": True}, 3, "[2, 39, 255]"),
    ],
)
def test_the_looser_bounds_still_find_one(options, groups, place):
    operands = Operands(TorchLibrary("cpu"), cases.Case(100, 40, 256, cases.Variant(**options), groups))
    assert place in fault_after_damage(operands, 0.1)


def test_the_csv_and_the_plot_hold_the_results(tmp_path):
    pytest.importorskip("matplotlib")
    table, plot = tmp_path / "a.csv", tmp_path / "a.svg"
    records = bench(
        f"--device cpu --sample-ms 0.1 --shape 3x40x64 --layout nt,nn --csv {table} --plot {plot}"
    )
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [float(row["speedup"]) for row in rows] == [result["speedup"] for result in records["result"]]
    assert [row["option_layout"] for row in rows] == ["nt", "nn"]
    assert [row["kernel"] for row in rows] == [result["kernel"] for result in records["result"]]
    assert "shapes f32 nn" in plot.read_text()
    assert sorted(tmp_path.iterdir()) == [table, plot]


def test_a_pipe_is_not_replaced_by_the_csv(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ValueError, match="not an ordinary file"):
        export.check_destinations(pipe, None)


def test_a_csv_that_cannot_be_written_is_a_failure_with_its_cause(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    (table := tmp_path / "a.csv").write_text("earlier")
    options = f"bench --device cpu --sample-ms 0.1 --shape 3x40x64 --csv {table}"
    result = CliRunner().invoke(app, options.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert "No space left on device" in " ".join(result.output.split())
    assert table.read_text() == "earlier"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r\n =1", "a;=1", "a\n=1"])
def test_no_text_becomes_a_formula(tmp_path, text):
    export.write_table(
        [{"kind": "failure", "options": {"kernel": text}, "m": -1}], path := tmp_path / "a.csv"
    )
    lines = path.read_text().splitlines()
    (row,) = csv.DictReader(lines)
    assert row["m"] == "-1"
    for cell in (row["option_kernel"], *lines[1].split(";")):
        assert cell[0].isalpha() or cell[0] == "'"


def test_a_sweep_compares_kernels_rightly_though_the_clock_drops_midway():
    generator = random.Random(0)
    turns = [turn for _ in range(5) for turn in generator.sample(range(16), 16)]
    seconds = [(1 + turn / 100) * (1 if index < 37 else 1.15) for index, turn in enumerate(turns)]
    medians = timing.steady_medians(seconds, turns)
    assert [each / medians[0] for each in medians] == pytest.approx(
        [1 + turn / 100 for turn in range(16)], 1e-3
    )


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
        ("--shape 8x8x8 --gradient", "MxNxKxG"),
        ("--shape 8x8x8 --fast-accum", "fp8-row"),
        ("--shape 8x8x8 --baseline cusparselt", "--format sparse"),
        ("--suite scaled --device cpu", "for a GPU"),
        ("--csv no/such/folder.csv", "cannot be written"),
        ("--plot speed.bmp", ".svg"),
        ("--shape 8x8x8 --rows", "MxNxKxG"),
        ("--shape 8x8x8x2 --c residual", "no peer"),
        ("--shape 8x8x8x2 --baseline gathered", "needs --rows"),
        ("--suite decode --seed 1", "draws"),
        ("--shape 8x8x8 --sweep 4 --kernel x", "takes no"),
        ("--shape 8x8x8 --sweep 4 --device cpu", "for a GPU"),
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


@pytest.fixture
def small_epilogues(torch, monkeypatch):
    """With an N that leaves a partial block of scales, and a peer that needs no compiler."""
    monkeypatch.setattr(epilogues, "CPU_SHAPES", ((24, 320, 64),))
    monkeypatch.setattr(timing, "ROTATION_BYTES", 1 << 20)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.usefixtures("small_epilogues")
def test_each_epilogue_program_is_timed_against_two_baselines():
    records = bench("--device cpu --suite epilogues --sample-ms 0.1")["epilogue"]
    assert len({record["what"] for record in records}) == 8
    for record in records:
        assert record["cost"] == pytest.approx(record["seconds"] / record["bare_seconds"])
        assert record["speedup"] == pytest.approx(record["peer_seconds"] / record["seconds"])


@pytest.mark.usefixtures("small_epilogues")
def test_a_wrong_epilogue_is_not_timed_and_the_others_are(monkeypatch):
    monkeypatch.setattr(tm.ops, "tanh", lambda x: x * 1.05)
    records = bench("--device cpu --suite epilogues --sample-ms 0.1", status=1)
    (failure,) = records["failure"]
    assert (failure["suite"], failure["what"], failure["n"]) == ("epilogues", "soft cap", 320)
    assert re.search(r"cpu.* elements of result 0 are wrong", failure["reason"])
    assert len({record["what"] for record in records["epilogue"]} - {"soft cap"}) == 7


@pytest.mark.usefixtures("small_epilogues")
def test_a_shape_too_large_for_memory_costs_only_its_own_epilogues(monkeypatch):
    monkeypatch.setattr(epilogues, "CPU_SHAPES", ((1 << 30, 320, 1 << 30), (24, 320, 64)))
    records = bench("--device cpu --suite epilogues --sample-ms 0.1", status=1)
    (failure,) = records["failure"]
    assert (failure["what"], failure["m"]) == (None, 1 << 30)
    assert "memory" in failure["reason"]
    assert len(records["epilogue"]) == 8


@pytest.fixture
def small_experts(torch, monkeypatch):
    """Inductor would take a minute to compile the peers."""
    models = [moe_cases.Model(name, 6, 128, 128, 2, name == "biased") for name in ("plain", "biased")]
    monkeypatch.setattr(moe_cases, "CPU_MODELS", models)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.usefixtures("small_experts")
def test_a_mixture_of_experts_is_timed_against_the_faster_of_its_peers():
    records = bench("--device cpu --suite moe --sample-ms 0.1")["moe"]
    assert {(r["tokens"], r["trains"]) for r in records} == {(1, False), (128, False), (128, True)}
    assert {(r["model"], r["format"]) for r in records} >= {
        ("plain", "dense"),
        ("biased", "fp8-block"),
        ("plain", "fp8-kept"),
    }
    for record in records:
        assert record["remarks"] == []
        assert record["peer"] == "sorting" or (record["peer"], record["tokens"]) == ("gathering", 1)
        assert record["speedup"] == pytest.approx(record["peer_seconds"] / record["seconds"])


@pytest.mark.usefixtures("small_experts")
def test_a_wrong_mixture_of_experts_is_not_timed(monkeypatch):
    moe = tm.moe
    monkeypatch.setattr(tm, "moe", lambda ids, **others: moe(ids=ids.flip(1), **others))
    records = bench("--device cpu --suite moe --sample-ms 0.1", status=1)
    assert records["moe"] == []
    assert [(r["suite"], r["model"], r["tokens"], r["trains"]) for r in records["failure"]] == [
        ("moe", case.model.name, case.tokens, case.trains) for case in moe_cases.moe_cases(on_gpu=False)
    ]
    assert all("rows of the result are wrong" in record["reason"] for record in records["failure"])


@pytest.fixture
def small_layers(torch, monkeypatch):
    layers = [layer_cases.LayerCase(layer, "tiny", 40, 64, 96) for layer in ("mlp", "loss")]
    monkeypatch.setattr(layer_cases, "CPU_CASES", layers)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.usefixtures("small_layers")
def test_the_mlp_and_the_loss_are_timed_against_their_plain_forms():
    records = {
        each["entrant"]: each for each in bench("--device cpu --suite layers --sample-ms 0.1")["layer"]
    }
    assert records["tm.mlp"]["peer"] in ("one weight", "two weights")
    assert records['backend="tilemul"']["peer"] == "two weights"
    assert records["tm.linear_cross_entropy"]["peer"] == "whole logits"
    for record in records.values():
        assert record["remarks"] == []
        assert record["speedup"] == pytest.approx(record["peer_seconds"] / record["seconds"])


@pytest.mark.usefixtures("small_layers")
def test_a_wrong_mlp_or_loss_is_not_timed(monkeypatch):
    monkeypatch.setattr(tm, "mlp", functools.partial(tm.mlp, activation="geglu"))
    monkeypatch.setattr(tm, "linear_cross_entropy", functools.partial(tm.linear_cross_entropy, soft_cap=5))
    assert bench("--device cpu --suite layers --sample-ms 0.1", status=1)["layer"] == []


@pytest.mark.usefixtures("small_layers")
def test_a_layer_that_runs_out_of_memory_is_recorded_and_released(torch, monkeypatch, tmp_path):
    inputs, loss = [], tm.linear_cross_entropy

    def mlp(x, **_):
        inputs.append(weakref.ref(x))
        error = torch.OutOfMemoryError("no room")  # This frame and its traceback now hold each other.
        raise error

    def next_case(**arguments):
        assert [each() is None for each in inputs] == [True]
        return loss(**arguments)

    monkeypatch.setattr(tm, "mlp", mlp)
    monkeypatch.setattr(tm, "linear_cross_entropy", next_case)
    gc.disable()
    try:
        records = bench(f"--device cpu --suite layers --sample-ms 0.1 --csv {tmp_path / 'a.csv'}", status=1)
    finally:
        gc.enable()
    (failure,) = records["failure"]
    assert (failure["suite"], failure["layer"], failure["tokens"]) == ("layers", "mlp", 40)
    assert failure["reason"] == "OutOfMemoryError: no room"
    assert [record["layer"] for record in records["layer"]] == ["loss"]
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert row["reason"] == failure["reason"]


@pytest.mark.usefixtures("small_layers", "small_experts")
def test_a_fault_that_loses_the_device_is_recorded_and_ends_the_run(monkeypatch):
    monkeypatch.setattr(tm, "mlp", functools.partial(tm.mlp, activation="geglu"))
    monkeypatch.setattr(machines.Cpu, "is_lost", lambda _: True)
    records = bench("--device cpu --suite layers,moe", status=1)
    assert [record["layer"] for record in records["failure"]] == ["mlp"]
    assert records["layer"] == records["moe"] == []


@pytest.fixture
def small_fp8_layers(small_layers, monkeypatch):
    layers = [layer_cases.LayerCase(layer, "tiny", 32, 128, 96) for layer in ("fp8-mlp", "fp8-block")]
    monkeypatch.setattr(layer_cases, "CPU_CASES", layers)


@pytest.mark.usefixtures("small_fp8_layers")
def test_each_fp8_recipe_is_timed_against_each_peer(torch, monkeypatch):
    def scaled_mm(a, b, a_scale, b_scale, out_dtype, use_fast_accum):
        """Some releases have no row scales on the CPU."""
        assert all(each.is_contiguous() for each in (a, b.T, a_scale, b_scale))
        return (a.float() @ b.float() * a_scale * b_scale).to(out_dtype)

    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    records = bench("--device cpu --suite layers --layer fp8-block")["layer"]
    assert [(each["layer"], each["entrant"], each["peer"], each["remarks"]) for each in records] == [
        ("fp8-block", recipe, peer, [])
        for recipe in ("fp8_training", "fp8_training_fast")
        for peer in ("bfloat16", "row scales", "row scales, all fast_accum")
    ]


@pytest.mark.usefixtures("small_fp8_layers")
def test_a_failing_peer_is_a_remark_and_a_wrong_recipe_is_not_timed(torch, monkeypatch):
    def forward(layer, x):
        return torch.nn.functional.linear(x, layer.weight) * (2 if layer.fast else 1)

    monkeypatch.setattr(torch, "_scaled_mm", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(tm.torch.Float8Linear, "forward", forward)
    records = bench("--device cpu --suite layers --layer fp8-mlp", status=1)
    (record,), (failure,) = records["layer"], records["failure"]
    assert (failure["layer"], failure["entrant"]) == ("fp8-mlp", "fp8_training_fast")
    assert "misses the error bound" in failure["reason"]
    assert (record["entrant"], record["peer"]) == ("fp8_training", "bfloat16")
    assert record["remarks"][0].startswith("row scales failed: ZeroDivisionError")


@pytest.mark.usefixtures("torch")
def test_an_entrant_whose_process_ends_costs_only_itself():
    from tilemul.bench import workers

    faulty = functools.partial(workers.Step, int, reset=int)  # Its fault is the device's name.
    outcomes = workers.race({}, {"faulty": faulty, "peer": sys.exit}, "cpu", 2, in_processes=True)
    assert outcomes["faulty"].seconds > 0
    assert outcomes["faulty"].remark == "misses the error bound: cpu"
    assert outcomes["peer"] == workers.Outcome(remark="failed: RuntimeError: its process ended with status 1")


@pytest.mark.usefixtures("torch")
def test_conversions_count_the_bytes_that_they_move(monkeypatch):
    monkeypatch.setattr(conversions, "_CPU_SIDE", 256)
    records = bench("--device cpu --suite conversions --sample-ms 0.1")["conversion"]
    moved = {record["what"]: record["bytes_per_second"] * record["seconds"] / 256**2 for record in records}
    assert moved["quantize 1x128, transposed"] == pytest.approx(3)
    assert moved["prune and compress, causal1122"] == pytest.approx(2 + 2 * 9 / 8 + 1 / 8)


@pytest.mark.usefixtures("torch")
def test_a_failed_conversion_costs_only_itself(monkeypatch):
    monkeypatch.setattr(conversions, "_CPU_SIDE", 256)
    monkeypatch.setattr(tm, "pack", functools.partial(tm.pack, group_size=-7))
    records = bench("--device cpu --suite conversions --sample-ms 0.1", status=1)
    (failure,) = records["failure"]
    assert (failure["suite"], failure["what"]) == ("conversions", "pack int4")
    assert "-7" in failure["reason"]
    assert records["conversion"][-1]["what"].startswith("prune")
