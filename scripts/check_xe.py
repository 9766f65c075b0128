"""Compiles each xpu kernel for Intel's GPUs with ocloc, and checks the code. It needs no GPU.

A matrix-engine kernel must contain dpas and 2D block loads, and no kernel may spill. Debian stable's ocloc
is too old, so unless $OCLOC names one, unstable's is unpacked in the build folder, with its own C library.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DEVICES = ("pvc", "bmg")
PACKAGES = ("intel-ocloc", "libigc2", "libigdfcl2")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def output_of(*command: str | Path, folder: Path | None = None) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


def unpack_ocloc(root: Path) -> None:
    """From the machine's own Debian mirror, through a private apt state. Nothing is installed."""
    mirrors = []
    if Path(KEYRING).exists():
        mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        sys.exit("apt knows no Debian mirror. Run apt-get update, or set OCLOC to an ocloc that knows bmg.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        state = Path(name).resolve()
        for folder in ("lists/partial", "archives/partial", "none"):
            (state / folder).mkdir(parents=True)
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirrors[0]} unstable main\n")
        (state / "status").touch()
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "none",
            "Dir::State": state,
            "Dir::State::Status": state / "status",
            "Dir::Cache": state,
        }
        apt = ["apt-get", "-qq", *(f"-o{setting}={value}" for setting, value in settings.items())]
        output_of(*apt, "update")
        output_of(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *PACKAGES)
        for package in state.glob("archives/*.deb"):
            output_of("dpkg-deb", "--extract", package, state / "root")
        (state / "root").rename(root)


def ocloc_command(root: Path) -> list[str]:
    if own := os.environ.get("OCLOC"):
        return [own]
    if not root.exists():
        print(f"Unpacking ocloc into {root}", flush=True)
        unpack_ocloc(root)
    libraries = root.resolve() / "usr/lib/x86_64-linux-gnu"
    program = min(root.resolve().glob("usr/bin/ocloc-*"))
    return [str(libraries / "ld-linux-x86-64.so.2"), "--library-path", str(libraries), str(program)]


def inspect(ocloc: list[str], source: Path, device: str) -> tuple[str, list[str]]:
    """A line about the kernel's code, and what is wrong with it."""
    options = source.with_suffix(".options").read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = output_of(
            *ocloc, "compile", "-file", source, "-device", device, "-options", options, folder=folder
        )
        (binary,) = folder.glob("*.bin")
        output_of(*ocloc, "disasm", "-file", binary, "-device", device, "-dump", "dump", folder=folder)
        assembly = "".join(each.read_text() for each in folder.glob("dump/.text.*.asm"))
        facts = (folder / "dump/.ze_info").read_text()
    counts = {word: len(re.findall(rf"\b{word}\b", assembly)) for word in ("dpas", "load_block2d")}
    needs_engine = source.stem.startswith("xe_")
    faults = [f"no {word}" for word, count in counts.items() if needs_engine and count == 0]
    if "spill" in log or re.search(r"spill_size|spill_fill_space", facts):
        faults.append("spills")
    if needs_engine and re.search(r"private_size|private_space", facts):
        faults.append("keeps an array in memory")
    return ", ".join(f"{count} {word}" for word, count in counts.items()), faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("printer", type=Path, help="the program that writes the kernels' source to a folder")
    parser.add_argument("--only", default="*", help="a pattern for the kernels' names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--ocloc-folder", type=Path, default=Path("build/ocloc"))
    arguments = parser.parse_args()
    ocloc = ocloc_command(arguments.ocloc_folder)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(arguments.jobs) as pool:
        output_of(arguments.printer.resolve(), name)
        jobs = [
            (source, device)
            for source in sorted(Path(name).glob(f"{arguments.only}.cl"))
            for device in DEVICES
        ]
        failed = 0
        for (source, device), (summary, faults) in zip(
            jobs, pool.map(lambda job: inspect(ocloc, *job), jobs), strict=True
        ):
            print(
                f"{'FAILED' if faults else 'ok':8}{device} {source.stem}: {', '.join([summary, *faults])}",
                flush=True,
            )
            failed += bool(faults)
    print(f"{failed} of {len(jobs)} builds failed.")
    sys.exit(1 if failed or not jobs else 0)


if __name__ == "__main__":
    main()
