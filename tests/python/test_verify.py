"""`tilemul verify` runs the conformance suite from the package, and says when it fails."""

import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import tilemul as tm
from tilemul.cli import app


def verify(*arguments):
    return CliRunner().invoke(app, ["verify", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_passes_and_describes_the_machine(device):
    result = verify("--device", device, "--only", "sparse_long_sums", "--only", "list_re*")
    assert result.exit_code == 0, result.output
    assert f"tilemul {tm.__version__}" in result.output
    assert f"{device}: {tm.devices()[device]}" in result.output
    assert "ok      sparse_long_sums: 0 failed, 1 passed" in result.output
    assert "0 of 2 tests failed; 4 runs passed" in result.output


def test_reports_a_failure_with_its_case():
    tm.config.deny = "*"
    result = verify("--device", "cpu", "--only", "sparse_long_sums")
    assert result.exit_code == 1
    assert "FAILED  sparse_long_sums" in result.output
    assert "sparse float8_e5m2 b [32803, 21]" in result.output
    assert "deny = " in result.output


def test_lists_the_tests():
    tests = verify("--device", "cpu", "--list").output.split()
    assert {"layouts", "scaled_recipes", "grouped_forms", "random_cases"} <= set(tests)


@pytest.mark.parametrize("arguments", [("--only", "nothing"), ("--device", "cuda:99"), ("--workers", "0")])
def test_refuses_a_bad_option(arguments):
    result = verify(*arguments)
    assert result.exit_code == 2
    assert arguments[0] in result.output


def test_stops_when_interrupted():
    command = [sys.executable, "-m", "tilemul", "verify", "--device", "cpu"]
    # Started in the background, the tests ignore SIGINT, and the child would inherit that.
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("ok") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    assert process.returncode == 130
    assert "tests failed" not in rest
