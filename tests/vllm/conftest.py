"""Lets vLLM discover the plug-in, by the entry point in pyproject.toml, and the tests' platform.

The settings are in the environment, so that vLLM's workers inherit them.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
GROUP = "vllm.general_plugins"
PLUGIN = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]

scratch = tempfile.TemporaryDirectory()
metadata = Path(scratch.name, "tilemul_tests-0.dist-info")
metadata.mkdir()
(metadata / "METADATA").write_text("Name: tilemul_tests\nVersion: 0\n")
(metadata / "entry_points.txt").write_text(
    f"[{GROUP}]\ntilemul = {PLUGIN['tilemul']}\n[vllm.platform_plugins]\ntests = platform_entry:name\n"
)
Path(scratch.name, "platform_entry.py").write_text("def name():\n    return 'cpu_platform.CpuPlatform'\n")
paths = [scratch.name, str(HERE), str(HERE.parent / "python")]
sys.path[:0] = paths
os.environ |= {
    "PYTHONPATH": os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")]),
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_CACHE_ROOT": str(HERE.parents[1] / "build/vllm/cache"),
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_DISABLE_SHARED_EXPERTS_STREAM": "1",
    # Nothing leaves this machine.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
}
