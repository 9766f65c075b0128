"""A stand-in for PyTorch's xpu build, which runs only on Intel's GPUs.

Its tensors have the real device type and dispatch key, and its streams are real SYCL queues on a CPU, which
can read any memory. PyTorch's own operators wait for the current stream, and then run on the CPU.
"""

import contextlib
import functools
import subprocess
from pathlib import Path
from typing import Any
from unittest import mock

import dpctl
import torch
from torch.utils._pytree import tree_map_only


class Stream:
    def __init__(self, device: Any = None) -> None:
        self.queue = dpctl.SyclQueue("cpu", property="in_order")
        self.sycl_queue = self.queue.addressof_ref()


streams: list[Stream] = []  # The last is the current one.


@contextlib.contextmanager
def _stream(stream: Stream) -> Any:
    streams.append(stream)
    try:
        yield
    finally:
        streams.pop()


def _run_on_cpu(operator: Any, *arguments: Any, **keywords: Any) -> Any:
    streams[-1].queue.wait()
    relabel, originals = torch.ops.xpu_stand_in.relabel, {}

    def to_cpu(tensor: torch.Tensor) -> torch.Tensor:
        twin = relabel(tensor) if tensor.is_xpu else tensor
        originals[id(twin)] = twin, tensor
        return twin

    def back(tensor: torch.Tensor) -> torch.Tensor:
        return originals[id(tensor)][1] if id(tensor) in originals else relabel(tensor)

    arguments, keywords = tree_map_only(torch.Tensor, to_cpu, (arguments, keywords))
    if "device" in keywords:
        keywords["device"] = "cpu"
    return tree_map_only(torch.Tensor, back, operator(*arguments, **keywords))


@contextlib.contextmanager
def installed(folder: Path) -> Any:
    root, library = Path(torch.__file__).parent, folder / "xpu_stand_in.so"
    command = ["c++", "-std=c++20", "-w", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib"]
    subprocess.run(
        [*command, Path(__file__).with_suffix(".cpp"), "-lc10", "-ltorch_cpu", "-o", library], check=True
    )
    torch.ops.load_library(library)
    streams.append(Stream())
    fallback, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_run_on_cpu, "XPU")
    aten.impl("copy_", functools.partial(_run_on_cpu, torch.ops.aten.copy_.default), "XPU")
    replacements = {
        "_lazy_init": lambda: None,
        "device_count": lambda: 1,
        "get_device_name": lambda index: streams[0].queue.sycl_device.name,
        "device": lambda device: contextlib.nullcontext(),
        "Stream": Stream,
        "stream": _stream,
        "current_stream": lambda device=None: streams[-1],
        "is_current_stream_capturing": lambda: False,
    }
    torch.ops.xpu_stand_in.toggle()
    with (
        mock.patch.multiple(torch.xpu, create=True, **replacements),
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield
    torch.ops.xpu_stand_in.toggle()
    fallback._destroy()
    aten._destroy()
