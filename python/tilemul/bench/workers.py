"""Races entrants that each take long to compile.

Dynamo holds the GIL, so on a GPU each entrant has a process of its own, and they all compile at once. The
processes then stay, and take turns to replay their CUDA graphs. A crash or a fault costs only one of them.
"""

import contextlib
import functools
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilemul.bench import timing
from tilemul.bench.race import compile_threads

_SAMPLE_SECONDS = 0.1  # On a GPU, which is idle between turns and takes a while to reach its power limit.
MOST_REPEATS = 100
_PATIENCE_SECONDS = 600


class Step(NamedTuple):
    """What an entrant does. It has run once, so it is compiled."""

    run: Callable[[], object]
    fault: str | None  # What was wrong with that result.
    reset: Callable[[], object] = lambda: None  # Comes before at most MOST_REPEATS + 1 runs.


Entrant = Callable[[str], Step]  # Takes the device. It must pickle.


class Outcome(NamedTuple):
    seconds: float | None = None  # None if it failed, or is ours and wrong.
    resident_bytes: int | None = None  # On a GPU, between steps.
    peak_bytes: int | None = None  # Those included.
    remark: str | None = None


def fault_of(found: Mapping[str, Tensor], exact: Mapping[str, Tensor], bound: float) -> str | None:
    """By each whole array's norm, since rounding differently in several layers moves single values far."""
    for name, wanted in exact.items():
        error = float((found[name].float() - wanted.float()).norm() / wanted.float().norm())
        if not error <= bound:
            return f"{name} differs from eager PyTorch's by {error:.1%}"
    return None


def _text_of(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:300]}"


class _Sampler:
    def __init__(self, entrant: Entrant, device: str) -> None:
        self._on_gpu, self._repeats = device != "cpu", 1
        if self._on_gpu:
            torch.cuda.set_device(torch.device(device).index or 0)
            torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
        self._step = entrant(device)
        self._run, self.is_wrong = self._step.run, self._step.fault is not None
        self.outcome = Outcome(remark=self._step.fault and f"misses the error bound: {self._step.fault}")
        if self._on_gpu:
            self._capture()

    def _capture(self) -> None:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        resident = torch.cuda.memory_allocated()
        self._run()
        self.outcome = self.outcome._replace(
            resident_bytes=resident, peak_bytes=torch.cuda.max_memory_allocated()
        )
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        try:
            self._run = timing.capture([self._run]).replay
        except RuntimeError as error:
            remark = f"is timed without a CUDA graph: {_text_of(error)}"
            self.outcome = self.outcome._replace(remark=self.outcome.remark or remark)

    def sample(self) -> float:
        """The seconds of one step. Each sample sizes the next."""
        self._step.reset()
        if not self._on_gpu:
            start = time.perf_counter()
            self._run()
            return time.perf_counter() - start
        seconds = timing.time_in_turn([self._run, lambda: [self._run() for _ in range(self._repeats)]])[1]
        seconds /= self._repeats
        self._repeats = min(max(round(_SAMPLE_SECONDS / seconds), 1), MOST_REPEATS)
        return seconds


class _Worker:
    """A _Sampler in another process."""

    def __init__(self, entrant: Entrant, device: str, threads: int) -> None:
        self._connection, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as workers; workers._serve({theirs.fileno()})"],
            pass_fds=[theirs.fileno()],
            env={"TORCHINDUCTOR_COMPILE_THREADS": str(threads), **os.environ},
            stdout=sys.__stderr__,
        )
        theirs.close()
        self._connection.send((entrant, device))

    def _receive(self) -> Any:
        if not self._connection.poll(_PATIENCE_SECONDS):
            raise RuntimeError(f"its process has not answered in {_PATIENCE_SECONDS} s")
        try:
            answer = self._connection.recv()
        except EOFError:
            raise RuntimeError(f"its process ended with status {self._process.wait()}") from None
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def ready(self) -> "_Worker":
        self.outcome, self.is_wrong = self._receive()
        return self

    def sample(self) -> float:
        self._connection.send(None)
        return float(self._receive())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def _serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    try:
        sampler = _Sampler(*connection.recv())
        connection.send((sampler.outcome, sampler.is_wrong))
        while connection.recv() is None:
            connection.send(sampler.sample())
    except EOFError:
        pass
    except Exception as error:
        connection.send(_text_of(error))
        raise


def race(
    ours: Mapping[str, Entrant], peers: Mapping[str, Entrant], device: str, rounds: int, in_processes: bool
) -> dict[str, Outcome]:
    """A wrong result of ours is not timed, and a peer's is timed with a remark."""
    entrants, samplers, outcomes = {**ours, **peers}, {}, {}

    def attempt(name: str, action: Callable[[], Any]) -> Any:
        try:
            return None if name in outcomes else action()
        except Exception as error:  # A peer may raise anything.
            outcomes[name] = Outcome(remark=f"failed: {_text_of(error)}")
            return None

    with contextlib.ExitStack() as stack:
        threads = max(2 * compile_threads() // len(entrants), 1)
        workers = {
            name: stack.enter_context(contextlib.closing(_Worker(entrant, device, threads)))
            for name, entrant in (entrants.items() if in_processes else ())
        }
        for name, entrant in entrants.items():
            start = workers[name].ready if in_processes else functools.partial(_Sampler, entrant, device)
            if (sampler := attempt(name, start)) and sampler.is_wrong and name in ours:
                outcomes[name] = sampler.outcome
            elif sampler:
                samplers[name] = sampler
        turns = [
            functools.partial(lambda name: attempt(name, samplers[name].sample) or 0, each)
            for each in samplers
        ]
        timing.interleave(turns, 2)  # Uploads the graphs, and sizes the samples.
        seconds = dict(zip(samplers, timing.interleave(turns, rounds), strict=True))
    return {name: each.outcome._replace(seconds=seconds[name]) for name, each in samplers.items()} | outcomes
