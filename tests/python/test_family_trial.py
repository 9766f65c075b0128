"""A family that is off until verified is tried in another process. The CPU's kernels stand in for one."""

import sys

import pytest
from typer.testing import CliRunner

import tilemul as tm
from tilemul import _native
from tilemul.cli import app, family_race, family_trial, layers
from tilemul.cli.shapes import Shape
from tilemul.cli.verify import _select


@pytest.fixture
def family():
    variant = layers.Variant("dense", "f32", "nt", None, False, "cpu")
    return variant.layer(Shape(64, 64, 64)).candidates()[0][0].partition("_")[0]


def stand_in(monkeypatch, source):
    monkeypatch.setattr(family_trial, "COMMAND", [sys.executable, "-c", f"import os, sys, time; {source}"])


def winning(*kinds):
    return f"import json; json.dump({list(kinds)}, open(sys.argv[2] + '/won.json', 'w'))"


def test_runs_the_tests_in_another_process(family, capfd):
    assert family_trial.run(family_trial.Trial("cpu", family, ["sparse_long_sums"], None, False), 600) == []
    assert "ok      sparse_long_sums" in capfd.readouterr().out


def test_fails_a_family_that_never_ran(capfd):
    assert family_trial.run(family_trial.Trial("cpu", "absent", [], None, True), 600) is None
    assert "None of the absent kernels ran" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("source", "seconds", "words"),
    [
        ("time.sleep(600)", 1, "--time-limit"),
        (f"{winning('x')}; os.kill(os.getpid(), 9)", 600, "signal 9"),
        ("pass", 600, "status 0"),
    ],
)
def test_fails_a_trial_that_does_not_finish(monkeypatch, capsys, source, seconds, words):
    stand_in(monkeypatch, source)
    assert family_trial.run(family_trial.Trial("cpu", "any", [], None, True), seconds) is None
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(("least_gain", "verdict"), [(0, "won"), (1e9, "lost")])
def test_races_each_kind(monkeypatch, capsys, family, least_gain, verdict):
    monkeypatch.setattr(family_race, "SHAPES", [Shape(16, 128, 128), Shape(256, 128, 128, 2)])
    monkeypatch.setattr(family_race, "FORMATS", ["fp8-row"])
    monkeypatch.setattr(family_race, "_LEAST_GAIN", least_gain)
    won = family_race.race("cpu", family)
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[0] for line in lines} == {verdict}
    assert len(won) == (len(lines) if verdict == "won" else 0)
    assert ("tf32 by tf32, grouped" in won) == (verdict == "won")


@pytest.mark.parametrize(
    ("source", "only", "verdicts", "status"),
    [
        (winning("int8 by int8"), [], [(True, ["int8 by int8"])], 0),
        (winning(), ["--only", "sparse_long_sums"], [], 0),
        ("sys.exit(1)", ["--only", "sparse_long_sums"], [(False, [])], 1),
    ],
)
def test_records_a_pass_only_for_the_whole_suite(monkeypatch, tmp_path, source, only, verdicts, status):
    recorded = []
    stand_in(monkeypatch, source)
    monkeypatch.setattr(_native, "family_statuses", lambda _: {"sm7": "its status"})
    monkeypatch.setattr(family_trial, "gpu_of", lambda _: 0)
    monkeypatch.setattr(_native, "record_verdict", lambda _gpu, _family, *rest: recorded.append(rest))
    monkeypatch.setattr(_native.Verification, "tests", lambda _: ["sparse_long_sums"])
    tm.config.cache_dir = str(tmp_path)
    result = CliRunner().invoke(app, ["verify", "--device", "cpu", *only], catch_exceptions=False)
    assert (recorded, result.exit_code) == (verdicts, status)
    assert "sm7 kernels: its status" in result.output
    assert "sm7 kernels: its status" in CliRunner().invoke(app, ["info"]).output


def test_a_verdict_changes_what_the_planner_chooses(tmp_path):
    def explained(board):
        arguments = ["explain", "--arch", board, "--shape", "4096x4096x4096", "--format", "nvfp4"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    tm.config.cache_dir = str(tmp_path)
    assert _native.family_statuses("h200") == {}
    assert "sm120_*: off until `tilemul verify`" in explained("gb10")
    kind = layers.Variant("nvfp4", "bf16", "nt", None, False, "cuda").layer(family_race.SHAPES[1]).kind()
    _native.record_verdict("gb10", "sm120", True, [kind])
    assert _native.family_statuses("gb10") == {"sm120": "verified, and on for packed nvfp4 by packed nvfp4"}
    assert "would run: sm120_" in explained("gb10")
    assert "would run: sm80_" in explained("rtx_5090")


@pytest.mark.parametrize(("device", "is_listed"), [("cuda:0", False), ("xpu:0", True)])
def test_on_xpu_a_verdict_needs_the_small_tier_too(device, is_listed):
    assert ("small_moe" in _select(["layouts", "small_moe"], None, device, ["dpnp"])) == is_listed
