"""`tilemul verify`."""

import platform
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

import tilemul as tm
from tilemul import _native

_FAILURES_SHOWN = 3


def _print_surroundings(device: str) -> None:
    print(f"tilemul {tm.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(f"{device}: {tm.devices()[device]}")
    driver = Path("/proc/driver/nvidia/version")
    if device.startswith("cuda") and driver.is_file():
        print(driver.read_text().partition("\n")[0])
    print(textwrap.indent(str(tm.config), "  "), end="\n\n", flush=True)


def _select(tests: list[str], patterns: list[str] | None) -> list[str]:
    # The small tier repeats the others' ground, on kernels that only Hopper has.
    tests = [test for test in tests if not test.startswith("small_")]
    for pattern in patterns or []:
        if not any(fnmatchcase(test, pattern) for test in tests):
            raise typer.BadParameter(f"no test matches {pattern!r}; see --list", param_hint="--only")
    return [test for test in tests if any(fnmatchcase(test, pattern) for pattern in patterns or ["*"])]


def _outcomes(verification: _native.Verification, tests: list[str]) -> Iterator[tuple[str, _native.Outcome]]:
    verification.start(tests)
    for test in tests:
        while (outcome := verification.poll(test)) is None:
            pass
        yield test, outcome


def _report(verification: _native.Verification, tests: list[str]) -> bool:
    """Prints each test as it ends, so that a crash leaves a report too. Returns whether none failed."""
    failed, passed, skipped = [], 0, 0
    for test, outcome in _outcomes(verification, tests):
        failures = outcome.failures
        verdict = "FAILED" if failures else "ok" if outcome.passed else "skipped"
        print(f"{verdict:8}{test}: {outcome.summary}")
        for failure in failures[:_FAILURES_SHOWN]:
            print(textwrap.indent(failure, " " * 10))
        sys.stdout.flush()
        failed += [test] if failures else []
        passed += outcome.passed
        skipped += outcome.skipped
    print(f"\n{len(failed)} of {len(tests)} tests failed; {passed} runs passed, {skipped} were skipped.")
    if failed:
        print(f"Paste all of the above into a bug report. To repeat one: tilemul verify --only {failed[0]}")
    return not failed


def verify(
    device: Annotated[str | None, typer.Option(help="cpu, cuda[:N] or xpu[:N]. Default: the first.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="A test's name, or a pattern such as 'packed_*'; may be repeated."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="Cases at once on a GPU. Default: one for each core.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Name the tests, and run none.")] = False,
) -> None:
    """Check tilemul's results on this machine, and print a report to paste into a bug."""
    devices = list(tm.devices())
    name = devices[0] if device is None else f"{device}:0" if device in ("cuda", "xpu") else device
    if name not in devices:
        raise typer.BadParameter(f"{device!r} is not one of {', '.join(devices)}", param_hint="--device")
    with tempfile.TemporaryDirectory() as cache, closing(_native.Verification(name, workers)) as verification:
        tests = _select(verification.tests(), only)
        if listing:
            print("\n".join(tests))
            return
        _print_surroundings(name)
        # The suite's kernels would crowd the user's out of the cache. A patch would miss its threads.
        settings = tm.config.xpu if name.startswith("xpu") else tm.config.cuda
        settings.cache_dir = cache
        try:
            succeeded = _report(verification, tests)
        finally:
            del settings.cache_dir
    if not succeeded:
        raise typer.Exit(1)
