"""Times a chain of layers inside jax.jit against the same chain in a PyTorch graph. It needs a GPU."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import torch

import tilemul as tm
from tilemul.bench import timing

WIDTH, LAYERS, RUNS = 4096, 32, 10
FORMATS: dict[str, Callable[[Any], Any]] = {"bfloat16": lambda w: w, "int4": lambda w: tm.pack(w, "int4")}


def chain(x: Any, weights: list[Any]) -> Any:
    for w in weights:
        x = tm.linear(x, w)
    return x


def sample(run: Callable[[], object], wait: Callable[[object], object]) -> float:
    """The seconds of one layer by the wall clock, since the two frameworks share no stream."""
    start = time.perf_counter()
    wait([run() for _ in range(RUNS)])
    return (time.perf_counter() - start) / RUNS / LAYERS


def race(convert: Callable[[Any], Any], rows: int) -> list[float]:
    x = torch.randn(rows, WIDTH, device="cuda", dtype=torch.bfloat16)
    dense = [torch.randn(WIDTH, WIDTH, device="cuda", dtype=x.dtype) / WIDTH**0.5 for _ in range(LAYERS)]
    torch.cuda.synchronize()
    weights, jax_weights = [convert(w) for w in dense], [convert(jax.dlpack.from_dlpack(w)) for w in dense]
    jitted = partial(jax.jit(chain), jax.dlpack.from_dlpack(x), jax_weights)
    if not torch.equal(torch.from_dlpack(jitted().block_until_ready()), chain(x, weights)):
        raise SystemExit("the two results differ")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        chain(x, weights)
    return timing.interleave(
        [
            partial(sample, jitted, jax.block_until_ready),
            partial(sample, graph.replay, lambda _: torch.cuda.synchronize()),
        ]
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for name, convert in FORMATS.items():
        for rows in (16, 2048):
            in_jit, in_graph = race(convert, rows)
            print(f"{name}, M = {rows}: {in_jit * 1e6:.1f} us in jit, {in_graph * 1e6:.1f} us in a graph")


if __name__ == "__main__":
    main()
