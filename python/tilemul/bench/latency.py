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

    def sample(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
        _await_device(device)
        start = time.perf_counter()
        for _ in range(_CALLS_IN_A_SAMPLE):
            function(*arguments)
        return (time.perf_counter() - start) / _CALLS_IN_A_SAMPLE

    rows, width = (2, 2) if device == "cpu" else (16, 256)
    x, w, bias = _random(device, rows, width), _random(device, width, width), _random(device, width)
    pairs: list[tuple[str, Callable[..., Any], Callable[..., Any], tuple[Any, ...]]] = [
        ("warm matmul, against torch.mm", tm.matmul, torch.mm, (x, w.T)),
        ("warm linear with bias, against F.linear", tm.linear, torch.nn.functional.linear, (x, w, bias)),
    ]
    for what, ours, peer, arguments in pairs:
        samplers = [partial(sample, function, arguments) for function in (ours, peer)]
        yield Latency(what, *interleave(samplers, _ROUNDS))


if __name__ == "__main__":
    _time_first_call_when_told(sys.argv[1])
