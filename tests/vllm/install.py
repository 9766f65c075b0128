"""Makes the environment in which vLLM's own wheel runs on a CPU. Run it with the Python that has PyTorch.

The environment sees that Python's packages, so PyTorch is not installed twice.
"""

import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

# Pinned, because the platform beside this file stands in for private operators.
VERSION = "0.36.0"
# These serve only GPUs, audio or video, or would bring another PyTorch.
LEFT_OUT = re.compile(
    r"torch|nvidia|PyNv|nvtx|flashinfer|tilelang|quack|tokenspeed|humming|fastsafetensors|instanttensor"
    r"|compressed-tensors"
)


def main(folder: Path) -> None:
    done = folder / f"vllm-{VERSION}.installed"
    if done.exists():
        return
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    inherited = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    (packages / "inherited.pth").write_text("\n".join(inherited) + "\n")
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*pip, "--no-compile", "--no-deps", f"vllm=={VERSION}"], check=True)
    (vllm,) = metadata.distributions(name="vllm", path=[str(packages)])
    wanted = [each for each in vllm.requires or () if "extra ==" not in each and not LEFT_OUT.match(each)]
    subprocess.run([*pip, "--no-compile", *wanted], check=True)
    done.touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
