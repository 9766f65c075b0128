"""What a call costs the host: the first one in a process, and a warm one against PyTorch's.

Run as a module, this is the fresh process whose first call is timed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import tilemul as tm
from tilemul.bench.timing import interleave

_CALLS_IN_A_SAMPLE = 200  # Few enough that the GPU's queue never fills and blocks the host.
_ROUNDS = 30

_Call = tuple[Any, ...]  # A function and its arguments.


class Latency(NamedTuple):
    what: str
    seconds: float
    peer_seconds: float | None = None


def _random(device: str, *shape: int) -> Any:
    import torch

    return torch.randn(shape, device=device, dtype=torch.float32 if device == "cpu" else torch.bfloat16)


def _await_device(device: str) -> None:
    import torch

    if device != "cpu":
        torch.cuda.synchronize(device)


def _time_first_call_when_told(device: str) -> None:
    size = 64 if device == "cpu" else 2048
    x, w = _random(device, size, size), _random(device, size, size)
    _await_device(device)
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.perf_counter()
    tm.linear(x, w)
    _await_device(device)
    print(time.perf_counter() - start, flush=True)


def first_calls(device: str) -> Iterator[Latency]:
    """Two processes share an empty cache folder. They start together, since importing PyTorch is slow."""

    def reply(child: "subprocess.Popen[str]") -> str:
        if child.stdout is None or not (line := child.stdout.readline()):
            raise RuntimeError(f"the process that times a first call ended with status {child.wait()}")
        return str(line)

    with ExitStack() as stack:
        # The driver has a cache of its own, which NVRTC also uses.
        caches = {"TILEMUL_CUDA_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
        environment = {**os.environ, **caches, "CUDA_CACHE_DISABLE": "1"}
        command = [sys.executable, "-m", "tilemul.bench.latency", device]
        children = {
            state: stack.enter_context(
                subprocess.Popen(
                    command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            )
            for state in ("cold", "warm")
        }
        for child in children.values():
            reply(child)
        for state, child in children.items():
            print(file=child.stdin, flush=True)
            yield Latency(f"first call, {state} disk cache", float(reply(child)))


def warm_calls(device: str) -> Iterator[Latency]:
    """The products are so small that the time is the host's."""
    import torch

    def sample(function: Callable[..., Any], *arguments: Any) -> float:
        _await_device(device)
        start = time.perf_counter()
        for _ in range(_CALLS_IN_A_SAMPLE):
            function(*arguments)
        return (time.perf_counter() - start) / _CALLS_IN_A_SAMPLE

    rows, width = (2, 2) if device == "cpu" else (16, 256)
    x, w, bias = _random(device, rows, width), _random(device, width, width), _random(device, width)
    experts, offsets = _random(device, 1, width, width), torch.tensor([rows], device=device)
    x8, w8 = (tm.quantize(each, "float8_e4m3fn", (1, -1)) for each in (x, w))
    dense = (tm.linear, x, w)
    races: dict[str, tuple[_Call, _Call]] = {
        "warm matmul, against torch.mm": ((tm.matmul, x, w.T), (torch.mm, x, w.T)),
        "warm linear with bias, against F.linear": ((*dense, bias), (torch.nn.functional.linear, x, w, bias)),
        "warm Scaled linear, against our dense one": ((tm.linear, x8, w8), dense),
        "warm Packed linear, against our dense one": ((tm.linear, x, tm.pack(w, "int4")), dense),
        "warm grouped_linear, against our dense linear": ((tm.grouped_linear, x, experts, offsets), dense),
        "warm quantize, against our dense linear": ((tm.quantize, x, "float8_e4m3fn", (1, -1)), dense),
    }
    for what, calls in races.items():
        yield Latency(what, *interleave([partial(sample, *call) for call in calls], _ROUNDS))


if __name__ == "__main__":
    _time_first_call_when_told(sys.argv[1])
