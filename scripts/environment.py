"""Runs a command with this Python's tools, the built package and NVRTC in reach."""

import argparse
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def nvrtc_wheel_folders() -> list[Path]:
    """An installed extension finds the wheel beside itself, but the build tree's programs do not."""
    spec = find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    return [library.parent for root in roots for library in Path(root).glob("*/lib/libnvrtc.so.*")]


def extend(variable: str, first: list[Path], last: list[Path]) -> None:
    entries = [*first, os.environ.get(variable), *last]
    if any(entries):
        os.environ[variable] = os.pathsep.join(str(entry) for entry in entries if entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", type=Path, required=True, help="the folder that holds the built package")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    extend("PATH", [Path(sys.executable).parent], [])
    extend("PYTHONPATH", [arguments.package.resolve()], [])
    extend("LD_LIBRARY_PATH", [], nvrtc_wheel_folders())
    program, *rest = arguments.command
    program = sys.executable if program == "python" else program
    os.execvp(program, [program, *rest])


if __name__ == "__main__":
    main()
