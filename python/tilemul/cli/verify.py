"""`tilemul verify`."""

import platform
import tempfile
import textwrap
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

import tilemul as tm
from tilemul import _native
from tilemul.bench.devices import usable_devices
from tilemul.cli import family_trial, suite
from tilemul.cli.errors import reporting_errors
from tilemul.cli.info import print_device
from tilemul.cli.options import DeviceOption


def _print_surroundings(device: str, statuses: dict[str, str]) -> None:
    print(f"tilemul {tm.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print_device(device, statuses)
    driver = Path("/proc/driver/nvidia/version")
    if device.startswith("cuda") and driver.is_file():
        print(driver.read_text().partition("\n")[0])
    print(textwrap.indent(str(tm.config), "  "), end="\n\n", flush=True)


def _is_repeat(test: str, device: str) -> bool:
    """The small tier repeats the others' ground, on kernels that it names. On xpu only it has the layers."""
    return test.startswith("small_") and not device.startswith("xpu:")


def _select(tests: list[str], patterns: list[str] | None, device: str, families: list[str]) -> list[str]:
    wanted = tuple(f"small_{family}_" for family in families)
    tests = [test for test in tests if not _is_repeat(test, device) or test.startswith(wanted)]
    for pattern in patterns or []:
        if not any(fnmatchcase(test, pattern) for test in tests):
            raise typer.BadParameter(f"no test matches {pattern!r}; see --list", param_hint="--only")
    return [test for test in tests if any(fnmatchcase(test, pattern) for pattern in patterns or ["*"])]


def _try_family(trial: family_trial.Trial, seconds: int) -> bool:
    """Records the verdict, and returns whether the family passed."""
    print(f"\nThe {trial.family} kernels, in a process of their own:")
    won = family_trial.run(trial, seconds)
    family_trial.record(trial, won)
    print(f"{trial.family} kernels: {family_trial.statuses(trial.device)[trial.family]}")
    print("We have no GPU like this one. Please send us this report, whatever its outcome.")
    return won is not None


@reporting_errors()
def verify(
    device: DeviceOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="A test's name, or a pattern such as 'packed_*'; may be repeated."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="Cases at once on a GPU. Default: one for each core.")
    ] = None,
    time_limit: Annotated[
        int,
        typer.Option(min=1, max=10**6, help="Seconds for each family of kernels that is off until verified."),
    ] = 7200,
    listing: Annotated[bool, typer.Option("--list", help="Name the tests, and run none.")] = False,
) -> None:
    """Check tilemul's results on this machine, and print a report to paste into a bug.

    On some GPUs this also turns on kernels that are off until they have passed it.
    """
    devices = list(usable_devices())
    name = devices[0] if device is None else f"{device}:0" if device in ("cuda", "xpu") else device
    if name not in devices:
        raise typer.BadParameter(f"{device!r} is not one of {', '.join(devices)}", param_hint="--device")
    statuses = family_trial.statuses(name)
    families = [family for family in statuses if not statuses[family].startswith(family_trial.UNAVAILABLE)]
    with tempfile.TemporaryDirectory() as cache, closing(_native.Verification(name, workers)) as verification:
        tests = _select(verification.tests(), only, name, families)
        if listing:
            print("\n".join(tests))
            return
        if families and not only:
            _native.check_cache()  # The verdicts will need it.
        _print_surroundings(name, statuses)
        # The suite's kernels would crowd the user's out of the cache. A patch would miss its threads.
        settings = tm.config.xpu if name.startswith("xpu") else tm.config.cuda
        settings.cache_dir = cache
        try:
            succeeded, _ = suite.report(verification, [test for test in tests if not _is_repeat(test, name)])
        finally:
            del settings.cache_dir
    for family in families if succeeded else []:
        own = [test for test in tests if not _is_repeat(test, name) or test.startswith(f"small_{family}_")]
        succeeded &= _try_family(family_trial.Trial(name, family, own, workers, not only), time_limit)
    if not succeeded:
        raise typer.Exit(1)
