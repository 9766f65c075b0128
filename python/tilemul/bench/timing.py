"""Timing contenders against each other, on a GPU or a CPU.

A contender is a function that takes the number of a copy of the weights and makes one call with it. Going
through the copies in turn keeps the caches cold, as they are in a model. Contenders take turns within each
round, in the opposite order every other round, so that drift in clocks and power falls on all alike.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import cycle, pairwise
from typing import Any

Contender = Callable[[int], object]

ROUNDS = 6  # Even, so that each contender goes first as often as last.
ROTATION_BYTES = 320 << 20
_GPU_DECODE_ROTATION_BYTES = 4 << 30
_MOST_COPIES = 2048  # Even then, only weights under 160 KiB rotate through less than ROTATION_BYTES.
_SHORT_SAMPLE_SECONDS = 5e-4
_NEIGHBOURS = 3  # On each side of a sample.
_STEADYING_PASSES = 10
_GRAPH_CALLS = 48  # Enough that the gap between two replays is a small share of a replay.


def copies_for(weight_bytes: int, rows: int, on_gpu: bool) -> int:
    """How many copies of the weights it takes to keep them out of the caches.

    With few rows, tilemul's GPU kernels read weights without displacing what is in L2. They would go on
    finding the copies that the peer left there, unless those are too small a share to matter.
    """
    total_bytes = _GPU_DECODE_ROTATION_BYTES if on_gpu and rows <= 512 else ROTATION_BYTES
    return min(_MOST_COPIES, math.ceil(total_bytes / weight_bytes))


def _turns(contenders: int, rounds: int) -> Iterator[int]:
    for round_number in range(rounds):
        yield from range(contenders)[:: -1 if round_number % 2 else 1]


def interleave(samplers: Sequence[Callable[[], float]], rounds: int = ROUNDS) -> list[float]:
    """The median of each sampler's results."""
    samples: list[list[float]] = [[] for _ in samplers]
    for index in _turns(len(samplers), rounds):
        samples[index].append(samplers[index]())
    return [statistics.median(each) for each in samples]


@cache
def _side_stream(gpu_index: int) -> Any:
    """The default stream cannot be captured. cuBLAS keeps a workspace for each stream, so one is reused."""
    import torch

    return torch.cuda.Stream(gpu_index)


def capture(calls: Sequence[Callable[[], object]]) -> Any:
    """Unlike torch.cuda.graph(), this leaves the allocator's cache alone, which is slow to refill."""
    import torch

    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for call in calls:
            call()
    finally:
        graph.capture_end()
    return graph


def time_in_turn(steps: Sequence[Callable[[], object]]) -> list[float]:
    """Queue all the steps with no pause between them, and return the GPU's seconds for each."""
    import torch

    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(steps) + 1)]
    marks[0].record()
    for step, mark in zip(steps, marks[1:], strict=True):
        step()
        mark.record()
    marks[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(marks)]


def _medians(seconds: Sequence[float], turns: Sequence[int]) -> list[float]:
    """Of each contender's samples, where `turns` says whose each one is."""
    return [
        statistics.median(each for each, turn in zip(seconds, turns, strict=True) if turn == index)
        for index in range(max(turns) + 1)
    ]


def time_on_gpu(
    contenders: Sequence[Contender], copies: int, rounds: int, sample_seconds: float
) -> list[float]:
    """The median seconds of one call of each contender, from CUDA-graph replays on the current GPU."""
    import torch

    def repeated(action: Callable[[], object], times: int) -> Callable[[], object]:
        return lambda: [action() for _ in range(times)]

    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        for contender in contenders:
            contender(0)  # Compiles, and lets cuBLAS set itself up outside the capture.
        rough_seconds = min(time_in_turn([partial(contender, 0) for contender in contenders]))
        calls = copies * math.ceil(min(_GRAPH_CALLS, sample_seconds / rough_seconds) / copies)
        graphs = [capture([partial(each, call % copies) for call in range(calls)]) for each in contenders]

        # A graph's first replay also uploads it, so the second one sizes the samples.
        replay_seconds = time_in_turn([graph.replay for graph in graphs] * 2)[len(graphs) :]
        replays = [max(1, round(sample_seconds / seconds)) for seconds in replay_seconds]
        samples = [repeated(graph.replay, times) for graph, times in zip(graphs, replays, strict=True)]

        # One unrecorded round brings the clocks to where they settle, and lets the host get ahead.
        turns = list(_turns(len(contenders), rounds))
        seconds = time_in_turn(samples + [samples[index] for index in turns])[len(samples) :]
    return [median / (times * calls) for median, times in zip(_medians(seconds, turns), replays, strict=True)]


def steady_medians(seconds: Sequence[float], turns: Sequence[int]) -> list[float]:
    """Each contender's median, once every sample is divided by how slow its neighbours in time were.

    The power limit moves the clock by a tenth within a sweep, which is more than most kernels differ by.
    """
    medians = _medians(seconds, turns)
    for _ in range(_STEADYING_PASSES):
        slowness = [each / medians[turn] for each, turn in zip(seconds, turns, strict=True)]
        steady = [
            each / statistics.median(slowness[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1])
            for index, each in enumerate(seconds)
        ]
        medians = _medians(steady, turns)
    return medians


def time_many_on_gpu(
    calls: Sequence[Callable[[], object]], rough_seconds: float, rounds: int, generator: random.Random
) -> list[float]:
    """The median seconds of each of dozens of calls that rotate their own weights.

    Samples are short, and come in a new order in each round, so that all the calls see the same clocks.
    """
    import torch

    repeats = min(_GRAPH_CALLS // 2, math.ceil(_SHORT_SAMPLE_SECONDS / rough_seconds))
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        graphs = [capture([call] * repeats) for call in calls]
        # The first round uploads the graphs, and is not recorded.
        turns = [turn for _ in range(rounds) for turn in generator.sample(range(len(calls)), len(calls))]
        steps = [graph.replay for graph in graphs] + [graphs[turn].replay for turn in turns]
        seconds = time_in_turn(steps)[len(calls) :]
    return [median / repeats for median in steady_medians(seconds, turns)]


def _await_idle_threads() -> None:
    """BLAS and OpenMP threads spin for a while after a call, which would slow whoever goes next."""
    nap_seconds = 0.01
    for _ in range(50):
        busy_before = time.process_time()
        time.sleep(nap_seconds)
        if time.process_time() - busy_before < 0.1 * nap_seconds:
            return


def time_on_cpu(
    contenders: Sequence[Contender], copies: int, rounds: int, sample_seconds: float
) -> list[float]:
    """The median seconds of one call of each contender, by the wall clock."""
    rotation = cycle(range(copies))

    def sample(contender: Contender) -> float:
        _await_idle_threads()
        start = time.perf_counter()
        contender(next(rotation))
        waking_seconds = time.perf_counter() - start
        if waking_seconds > 5 * sample_seconds:  # So long a call hides the waking of its threads.
            return waking_seconds
        calls, start = 0, time.perf_counter()
        while calls == 0 or time.perf_counter() - start < sample_seconds:
            contender(next(rotation))
            calls += 1
        return (time.perf_counter() - start) / calls

    return interleave([partial(sample, contender) for contender in contenders], rounds)
