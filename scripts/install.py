"""Installs what a Makefile target needs and the machine lacks. With nothing lacking it touches no network.

Python packages go into .venv, never into the interpreter that started this script. That environment is made
only when something is missing, and sees the interpreter's packages too, so PyTorch is not installed twice.
"""

import argparse
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from ctypes.util import find_library
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

if sys.hexversion < 0x030B0000:
    sys.exit(f"tilemul needs Python 3.11 or later, and {sys.executable} is older; name another with PYTHON=")

import tomllib

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
POCL = ROOT / "build" / "opencl"  # Where tests/xpu looks for it.
ACTIONLINT = ROOT / "build" / "actionlint"  # Where lint.sh looks for it.
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PROJECT["dependency-groups"]
COMPILER = os.environ.get("CXX", "c++").split()


def numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def is_installed(requirement: str) -> bool:
    name = re.split("[<>=]", requirement)[0]
    try:
        have = numbers(metadata.version(name))
    except metadata.PackageNotFoundError:
        return False
    return all(
        {">=": have >= numbers(bound), "==": have == numbers(bound), "<": have < numbers(bound)}[relation]
        for relation, bound in re.findall(r"(>=|==|<)([\d.]+)", requirement)
    )


def output_of(*command: str, given: str = "") -> str:
    """Empty if the command is missing or fails."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not (program := shutil.which(command[0], path=path)):
        return ""
    result = subprocess.run([program, *command[1:]], input=given, capture_output=True, text=True)
    return result.stdout if result.returncode == 0 else ""


def has_header(header: str) -> bool:
    return bool(output_of(*COMPILER, "-std=c++20", "-x", "c++", "-M", "-", given=f"#include <{header}>"))


def has_nvrtc_toolkit() -> bool:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    return any(home and any(Path(home).glob("lib*/libnvrtc.so.*")) for home in homes) or bool(
        find_library("nvrtc")
    )


def missing_system_packages(purposes: set[str]) -> list[str]:
    present = {
        "g++": shutil.which(COMPILER[0]),
        "python3-dev": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if "test" in purposes:
        present["libgtest-dev"] = has_header("gtest/gtest.h")
    if purposes & {"test", "distributions"}:
        present["pkgconf"] = shutil.which("pkg-config")
    if "distributions" in purposes:
        present |= {
            "git": shutil.which("git"),
            "ccache": shutil.which("ccache"),
            "python3-venv": find_spec("ensurepip"),
        }
    if "dpnp" in purposes:
        present["intel-opencl-icd"] = find_library("ocloc")
    if "blas-testers" in purposes:
        present["libblas-test"] = any(Path("/usr/lib").glob("*/blas/xblat3s"))
    return [package for package, found in present.items() if not found]


def missing_python_packages(purposes: set[str]) -> list[str]:
    has_gpu = bool(output_of("nvidia-smi", "--list-gpus"))
    wanted = [*PROJECT["build-system"]["requires"], *PROJECT["project"]["dependencies"]]
    wanted += [requirement for purpose in purposes for requirement in GROUPS.get(purpose, [])]
    if has_gpu:  # The benchmark's peer.
        wanted += [requirement for requirement in GROUPS["frameworks"] if requirement.startswith("torch")]
    if (has_gpu or "test" in purposes) and not has_nvrtc_toolkit():
        wanted += PROJECT["project"]["optional-dependencies"]["cuda"]
    if numbers(output_of("cmake", "--version")) < (3, 25):
        wanted.append("cmake>=3.25")
    if not output_of("ninja", "--version"):
        wanted.append("ninja")
    return sorted({requirement for requirement in wanted if not is_installed(requirement)})


def install_system_packages(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        sys.exit(f"Install your system's equivalent of these Debian packages: {' '.join(packages)}")
    apt = [
        *([] if os.geteuid() == 0 else ["sudo"]),
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qq",
    ]
    run(*apt, "update")
    run(*apt, "install", "--yes", "--no-install-recommends", *packages)


def install_from_conda_forge(package: str, prefix: Path, file: str) -> str:
    """Unless `file` is there already. Returns what went wrong, if anything."""
    if (prefix / file).exists():
        return ""
    if not (conda := next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)):
        return f"there is no micromamba, mamba or conda to install {package} with"
    command = [conda, "create", "--yes", "--quiet", "--prefix", str(prefix)]
    command += ["--override-channels", "--channel", "conda-forge", package]
    print("+", *command, flush=True)
    return f"{package} could not be installed" if subprocess.run(command).returncode else ""


def install_pocl(required: bool) -> None:
    """The OpenCL runtime of the xpu tests. Debian 12's lacks sub-groups, so it comes from conda-forge."""
    if not (problem := install_from_conda_forge("pocl-cpu>=7.1,<8", POCL, "etc/OpenCL/vendors/pocl.icd")):
        return
    if required:
        sys.exit(f"The xpu tests cannot run: {problem}")
    print(f"The xpu tests that this machine's own OpenCL cannot run will be skipped: {problem}")


def install_actionlint(required: bool) -> None:
    problem = install_from_conda_forge("actionlint>=1.7,<2", ACTIONLINT, "bin/actionlint")
    if problem and required:
        sys.exit(f"The workflow files cannot be checked: {problem}")


def run(*command: str | Path) -> None:
    print("+", *command, flush=True)
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def make_venv() -> None:
    if find_spec("ensurepip") is None:
        install_system_packages(["python3-venv"])
    run(sys.executable, "-m", "venv", VENV)
    # --system-site-packages would miss the packages of an interpreter that is itself in an environment.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(VENV)}))
    (packages / "inherited.pth").write_text("\n".join(site.getsitepackages()) + "\n")


def continue_in_venv() -> None:
    python = VENV / "bin" / "python"
    if python.exists() and Path(sys.prefix).resolve() != VENV.resolve():
        os.execv(python, [python, *sys.argv])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "purposes",
        nargs="+",
        choices=["run", "actionlint", "blas-testers", "distributions", "opencl", *GROUPS],
    )
    purposes = set(parser.parse_args().purposes)
    continue_in_venv()
    if packages := missing_system_packages(purposes):
        install_system_packages(packages)
    if purposes != {"distributions"} and (requirements := missing_python_packages(purposes)):
        if not (VENV / "bin" / "python").exists():
            make_venv()
            continue_in_venv()
        run(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *requirements)
    if purposes & {"test", "opencl"}:
        install_pocl(required="opencl" in purposes)
    if purposes & {"lint", "actionlint"}:
        install_actionlint(required="actionlint" in purposes)


if __name__ == "__main__":
    main()
