"""Tests a family of kernels that no hardware has run, and races it against the default.

Such a kernel may hang, or leave the GPU's context unusable. So this module runs as a process of its own.
On an xpu device, each framework counts as a family, and there is no race.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import tilemul as tm
from tilemul import _native
from tilemul._recipes import FORMATS
from tilemul.cli import layers, suite, sycl_trial
from tilemul.cli.shapes import Shape

COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
SHAPES = [
    Shape(16, 8192, 8192),
    Shape(4096, 4096, 4096),
    Shape(128, 4096, 4096, 8),
    Shape(8192, 4096, 4096, 8),
]
UNAVAILABLE = "unavailable"  # Begins the status of a family that cannot be tried.
_LEAST_GAIN = 1.02


@dataclass(frozen=True)
class Trial:
    device: str
    family: str
    tests: list[str]
    workers: int | None
    is_whole: bool  # Only the whole suite is followed by a race, and can turn the family on.


@dataclass(frozen=True)
class _Heat:
    variant: layers.Variant
    shape: Shape
    kind: str

    def settings(self, allow: list[str]) -> Any:
        """The planner's first choice among `allow`, whatever the environment says."""
        return self.variant.settings(allow=allow, fast_accum=False, tune_candidates=1, tune_tile_orders=0)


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


def _heats(device: str, allow: list[str]) -> Iterator[_Heat]:
    """Each format and kind of problem for which one of these kernels is a candidate."""
    device_kind, _, index = device.partition(":")
    formats = [*product(FORMATS, ("bf16", "fp16")), ("dense", "tf32"), ("dense", "int8")]
    seen = set()
    for (format_, dtype), shape in product(formats, SHAPES):
        variant = layers.Variant(format_, dtype, "nt", "deterministic", False, device_kind, int(index or 0))
        # Not every format has every type, or groups.
        with variant.settings(allow=allow), suppress(NotImplementedError, TypeError, ValueError):
            layer = variant.layer(shape)
            if layer.candidates() and (format_, layer.kind()) not in seen:
                seen.add((format_, layer.kind()))
                yield _Heat(variant, shape, layer.kind())


def race(device: str, family: str) -> list[str]:
    """Returns the kinds of problem in which the family won every time. A wrong result raises an error."""
    sides: list[list[str]] = [[], [f"{family}_*"]]
    heats = list(_heats(device, sides[1]))

    def compile_some(some: list[tuple[_Heat, list[str]]]) -> None:
        for heat, allow in some:
            with heat.settings(allow):
                heat.variant.layer(heat.shape).compile("")

    def time(heat: _Heat, allow: list[str]) -> _native.Timing:
        with heat.settings(allow):
            return heat.variant.layer(heat.shape).tune().untuned

    layers.compile_on_every_core(compile_some, list(product(heats, sides)))
    has_won: dict[str, bool] = {}
    for heat in heats:
        title = f"{heat.variant.format} {heat.variant.dtype} {heat.shape}"
        try:
            default, own = (time(heat, allow) for allow in sides)
        except MemoryError:
            print(f"skipped {title}: out of memory")
            has_won[heat.kind] = False
            continue
        wins = own.seconds * _LEAST_GAIN < default.seconds
        has_won[heat.kind] = wins and has_won.get(heat.kind, True)
        times = (f"{each.seconds * 1e6:.1f} us by {each.kernel}" for each in (own, default))
        print(f"{'won' if wins else 'lost':8}{title}: {' against '.join(times)}", flush=True)
    return [kind for kind, wins in has_won.items() if wins]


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
