"""The SYCL queues of dpnp and torch.xpu as xpu devices, which are off until `tilemul verify` has passed.

A queue is the address of a sycl::queue. The extension reaches SYCL through the C interface in dpctl's wheel.
"""

import functools
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from tilemul import _native

KERNEL_PREFIXES = ("plain_", "xe_")


@functools.cache
def _dpctl_version(framework: str) -> str:
    """It is checked for each framework, since the later one may bring its own SYCL."""
    try:
        dpctl = importlib.import_module("dpctl")
    except ImportError as error:
        raise NotImplementedError(
            f"tilemul reaches SYCL through dpctl, which could not be imported ({error}); pip install dpctl"
        ) from None
    # One release of SYCL cannot read another's queue.
    copies = set(re.findall(r"/.*/libsycl(?:-preview)?\.so.*", Path("/proc/self/maps").read_text()))
    if len(copies) > 1:
        raise NotImplementedError(
            f"the process has loaded several copies of SYCL ({', '.join(sorted(copies))}); "
            f"install a dpctl for {framework}'s release of oneAPI"
        )
    return str(dpctl.__version__)


def attach(queue: int, framework: str) -> int:
    """The index of the xpu device for the queue's context and device."""
    _dpctl_version(framework)
    return _native.attach_sycl_queue(queue)


def versions(framework: str) -> str:
    return f"{framework} {sys.modules[framework].__version__}, dpctl {_dpctl_version(framework)}"


@functools.cache
def _why_off(index: int, framework: str, cache_dir: object) -> str:
    reason = _native.why_sycl_is_off(index, framework, versions(framework))
    device = f"{_native.xpu_model(index).strip()}, through {_native.xpu_interface(index)}"
    return reason and f"{framework} on {device}, is {reason}"


def why_off(index: int, framework: str) -> str:
    """Empty if it has been verified. A process reads each verdict once."""
    return _why_off(index, framework, _native.get_setting("xpu.cache_dir"))


def is_forced() -> bool:
    return any(pattern.startswith(KERNEL_PREFIXES) for pattern in _native.get_setting("xpu.allow"))


def usable_index(queue: int, framework: str) -> int:
    index = attach(queue, framework)
    if (reason := why_off(index, framework)) and not is_forced():
        raise NotImplementedError(f"{reason}; run `tilemul verify --device xpu`")
    return index


def torch_queue(tensor: Any) -> int:
    """That of the current stream on the tensor's device. It runs in order."""
    return int(sys.modules["torch"].xpu.current_stream(tensor.device).sycl_queue)


def torch_xpu_index(tensor: Any) -> int:
    xpu = sys.modules["torch"].xpu
    # A graph would outlive the memory in which a plan describes its arrays. Older releases have no graphs.
    with xpu.device(tensor.device):
        if hasattr(xpu, "is_current_stream_capturing") and xpu.is_current_stream_capturing():
            raise NotImplementedError(
                "tilemul cannot be captured in an XPU graph; call it outside the capture"
            )
    return usable_index(torch_queue(tensor), "torch")
