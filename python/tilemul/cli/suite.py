"""Runs the conformance suite, and prints its outcomes."""

import sys
import textwrap
from collections.abc import Iterator

from tilemul import _native

_FAILURES_SHOWN = 3


def _outcomes(verification: _native.Verification, tests: list[str]) -> Iterator[tuple[str, _native.Outcome]]:
    verification.start(tests)
    for test in tests:
        while (outcome := verification.poll(test)) is None:
            pass
        yield test, outcome


def report(verification: _native.Verification, tests: list[str]) -> tuple[bool, set[str]]:
    """Prints each test as it ends, so that a crash leaves a report too.

    Returns whether none failed, and the kernels that ran.
    """
    failed, passed, skipped = [], 0, 0
    kernels: set[str] = set()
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
        kernels |= outcome.kernels
    print(f"\n{len(failed)} of {len(tests)} tests failed; {passed} runs passed, {skipped} were skipped.")
    if failed:
        print(f"Paste all of the above into a bug report. To repeat one: tilemul verify --only {failed[0]}")
    return not failed, kernels
