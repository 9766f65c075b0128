"""Tests a family of kernels that no hardware has run, and races it against the default.

Such a kernel may hang, or leave the GPU's context unusable. So this module runs as a process of its own.
On an xpu device, each framework counts as a family, and there is no race.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import tilemul as tm
from tilemul import _native
from tilemul.cli import suite, sycl_trial
from tilemul.cli.family_race import race

COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
UNAVAILABLE = "unavailable"  # Begins the status of a family that cannot be tried.


@dataclass(frozen=True)
class Trial:
    device: str
    family: str
    tests: list[str]
    workers: int | None
    is_whole: bool  # Only the whole suite is followed by a race, and can turn the family on.


def gpu_of(device: str) -> int | str | None:
    return int(device.removeprefix("cuda:")) if device.startswith("cuda:") else None


def _client(device: str, family: str) -> sycl_trial.Client | None:
    return sycl_trial.find(family, tm.devices()[device]) if device.startswith("xpu:") else None


def statuses(device: str) -> dict[str, str]:
    """Of the device's families that are off until verified."""
    if (gpu := gpu_of(device)) is not None:
        return _native.family_statuses(gpu)
    found = {}
    for framework in sycl_trial.FRAMEWORKS:
        try:
            if client := _client(device, framework):
                found[framework] = client.status()
        except RuntimeError as error:
            found[framework] = f"{UNAVAILABLE}: {error}"
    return found


def record(trial: Trial, won: list[str] | None) -> None:
    """A part of the suite can turn a family off, but not on."""
    if won is not None and not trial.is_whole:
        return
    if (gpu := gpu_of(trial.device)) is not None:
        _native.record_verdict(gpu, trial.family, won is not None, won or [])
    elif client := _client(trial.device, trial.family):
        client.record(won is not None)


def _run_suite(device: str, trial: Trial) -> set[str]:
    """Exits if a test fails. Returns the kernels that ran."""
    with closing(_native.Verification(device, trial.workers)) as verification:
        succeeded, kernels = suite.report(verification, trial.tests)
    if not succeeded:
        sys.exit(1)
    return kernels


def _try_kernels(trial: Trial, folder: Path) -> list[str]:
    settings = getattr(tm.config, trial.device.partition(":")[0])
    settings.allow, settings.deny, settings.tuning_table = [f"{trial.family}_*", "sm*"], [], ""
    tm.config.cuda.cache_dir, tm.config.cuda.max_sms = str(folder), 0
    kernels = _run_suite(trial.device, trial)
    if trial.is_whole and not any(kernel.startswith(f"{trial.family}_") for kernel in kernels):
        sys.exit(f"None of the {trial.family} kernels ran.")
    return race(trial.device, trial.family) if trial.is_whole else []


def _try_framework(trial: Trial, folder: Path) -> list[str]:
    settings = tm.config.xpu
    settings.allow, settings.deny, settings.tuning_table = [], [], ""
    settings.cache_dir, settings.max_sms = str(folder), 0
    if (client := _client(trial.device, trial.family)) is None:
        sys.exit(f"{trial.family} has no such device.")
    _run_suite(f"xpu:{client.xpu_index}", trial)
    sycl_trial.check(client)
    return []


def main() -> None:
    """Writes the kinds that were won, if all goes well. Its cache has no verdict to change the default."""
    trial, folder = Trial(**json.loads(sys.argv[1])), Path(sys.argv[2])
    won = (_try_framework if trial.device.startswith("xpu:") else _try_kernels)(trial, folder)
    (folder / "won.json").write_text(json.dumps(won))


def run(trial: Trial, seconds: int) -> list[str] | None:
    """The kinds of problem that the family won, or None if it failed, crashed or ran out of time."""
    sys.stdout.flush()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # So that it tries this very build.
    with tempfile.TemporaryDirectory() as folder:
        try:
            command = [*COMMAND, json.dumps(asdict(trial)), folder]
            status = subprocess.run(command, env=environment, timeout=seconds, check=False).returncode
        except subprocess.TimeoutExpired:
            print(f"The trial was stopped after {seconds} seconds. If it was only slow, raise --time-limit.")
            return None
        result = Path(folder, "won.json")
        if status != 0 or not result.exists():
            print(f"The trial ended with {f'signal {-status}' if status < 0 else f'status {status}'}.")
            return None
        return list(json.loads(result.read_text()))
