"""Times the calls with 4-bit weights that `tilemul bench` has no suite for, by its method. It needs a GPU."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

import tilemul as tm
import tilemul.torch
from tilemul.bench import timing
from tilemul.bench.moe_cases import GPU_MODELS
from tilemul.bench.race import compile_threads
from tilemul.bench.suites import SUITES

LAYERS = [(n, k) for m, n, k in SUITES["decode"] if m == 1]
SAMPLE_SECONDS = 5e-3
ERROR_BOUND = 0.08  # Of the result's norm. Rounding both operands to FP8 comes to about half of it.


class Race(NamedTuple):
    title: str
    copies: int
    ours: timing.Contender
    exact: Callable[[], Any]  # What ours(0) should give.
    peer: timing.Contender | None = None


def normal(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def layer_races(n: int, k: int) -> Iterator[Race]:
    copies = timing.copies_for(n * k // 2, rows=8192, on_gpu=True)
    dense = [normal(n, k) for _ in range(copies)]

    def forward(name: str, packed: list[Any], m: int) -> Race:
        x, layers = normal(m, k), [tm.torch.QuantizedLinear(w, quantize_input=True) for w in packed]
        return Race(
            f"quantize_input, {name}, M = {m}",
            copies,
            lambda copy: layers[copy](x),
            lambda: x.float() @ packed[0].to_dense().T,
            lambda copy: x @ dense[copy].T,
        )

    def backward(name: str, packed: list[Any], m: int) -> Race:
        dy = normal(m, n)
        return Race(
            f"dy @ w, {name}, M = {m}",
            copies,
            lambda copy: tm.matmul(dy, packed[copy]),
            lambda: dy.float() @ packed[0].to_dense(),
            lambda copy: dy @ dense[copy],
        )

    int4, mxfp4, nf4 = ([tm.pack(w, *form) for w in dense] for form in (["int4"], ["mxfp4"], ["nf4", 64]))
    yield from (forward("int4", int4, m) for m in (64, 128, 256, 512, 2048, 8192))
    yield from (forward("MXFP4", mxfp4, m) for m in (2048, 8192))
    yield from (backward(*form, m) for form in (("int4", int4), ("NF4", nf4)) for m in (256, 4096))


def moe_races() -> Iterator[Race]:
    """Every expert is as likely as any other."""
    _, experts, hidden, width, top_k, _ = GPU_MODELS[0]
    shapes = (experts, 2 * width, hidden), (experts, hidden, width)
    weights = [[tm.pack(normal(*shape) / shape[2] ** 0.5, "mxfp4") for shape in shapes] for _ in range(2)]

    def race(tokens: int) -> Race:
        x, copies = normal(tokens, hidden), 16 if tokens <= 128 else 2
        routes = [tm.route(normal(tokens, experts).float(), top_k) for _ in range(copies)]
        return Race(
            f"tm.moe, MXFP4, {tokens} tokens",
            copies,
            lambda copy: tm.moe(x, *weights[copy % 2], *routes[copy], quantize_input=True),
            lambda: tm.moe(x, *(w.to_dense("bfloat16") for w in weights[0]), *routes[0]).float(),
        )

    return map(race, (1, 16, 128, 2048, 8192))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    races = [*(race for layer in LAYERS for race in layer_races(*layer)), *moe_races()]
    with ThreadPoolExecutor(compile_threads()) as pool:
        list(pool.map(lambda race: race.ours(0), races))  # Compiles.
    speedups = defaultdict(list)
    for race in races:
        exact = race.exact()
        if not (race.ours(0) - exact).norm() <= ERROR_BOUND * exact.norm():
            raise SystemExit(f"{race.title}: the result is wrong")
        contenders = [race.ours, race.peer] if race.peer else [race.ours]
        seconds = timing.time_on_gpu(contenders, race.copies, timing.ROUNDS, SAMPLE_SECONDS)
        if race.peer:
            speedups[race.title].append(seconds[1] / seconds[0])
        else:
            print(f"{race.title}: {seconds[0] * 1e6:.1f} us")
    for title, each in speedups.items():
        print(f"{title}: speedup {geometric_mean(each):.2f} ({min(each):.2f})")


if __name__ == "__main__":
    main()
