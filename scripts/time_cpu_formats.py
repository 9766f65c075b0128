"""Times a QuantizedLinear of each format against the dense bfloat16 product, on one core of the CPU."""

import argparse
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import torch

import tilemul as tm
import tilemul.torch

WIDTH = 4096  # N and K.
ROWS = (1, 2, 4, 8, 16, 32, 128, 512)
COPIES = 5  # With the formats taking turns, that keeps the weights out of the caches.
ERROR_BOUND = 0.06  # Of the result's norm. Rounding the input to FP8 comes to about half of it.

Convert = Callable[[Any], Any]
_int4: Convert = functools.partial(tm.pack, format="int4", symmetric=False)
_mxfp4: Convert = functools.partial(tm.pack, format="mxfp4")
_fp8: Convert = functools.partial(tm.quantize, dtype="float8_e4m3fn", block=(128, 128))
# By name: the conversion, and quantize_input.
FORMATS: dict[str, tuple[Convert, bool]] = {
    "int4 with zero points, groups of 128": (_int4, False),
    "int4, groups of 32": (lambda w: tm.pack(w, "int4", group_size=32), False),
    "int8": (lambda w: tm.pack(w, "int8", group_size=-1), False),
    "FP8, blocks of 128 x 128": (_fp8, False),
    "MXFP4": (_mxfp4, False),
    "NVFP4": (lambda w: tm.pack(w, "nvfp4"), False),
    "NF4": (lambda w: tm.pack(w, "nf4"), False),
    "2:4 bfloat16": (lambda w: tm.compress(tm.prune(w)), False),
    "int4, quantize_input": (_int4, True),
    "MXFP4, quantize_input": (_mxfp4, True),
    "int8, quantize_input": (lambda w: tm.quantize(w, "int8", (1, -1)), True),
    "FP8, quantize_input": (_fp8, True),
}


def least_times(layers: dict[str, list[Any]], rows: int) -> dict[str, float]:
    """In the thread's own time, which other programs disturb least."""
    x, best = torch.randn(rows, WIDTH).bfloat16(), dict.fromkeys(layers, math.inf)
    for turn in range(20 if rows <= 16 else 5):
        for name, copies in layers.items():
            start = time.thread_time()
            copies[turn % COPIES](x)
            best[name] = min(best[name], time.thread_time() - start)
    return best


@torch.no_grad()
def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tm.config.num_threads = 1
    w, x = (torch.randn(WIDTH, WIDTH) / WIDTH**0.5).bfloat16(), torch.randn(4, WIDTH).bfloat16()
    layers: dict[str, list[Any]] = {
        "dense": [functools.partial(tm.linear, w=w.clone()) for _ in range(COPIES)]
    }
    for name, (convert, quantize_input) in FORMATS.items():
        operand = convert(w)
        layers[name] = [
            tm.torch.QuantizedLinear(operand.map(torch.clone), quantize_input=quantize_input)
            for _ in range(COPIES)
        ]
        exact = x.float() @ operand.to_dense().T
        if not (layers[name][0](x) - exact).norm() <= ERROR_BOUND * exact.norm():
            raise SystemExit(f"{name}: the result is wrong")
    times = [least_times(layers, rows) for rows in ROWS]
    print("M", *ROWS, sep=" | ")
    for name in FORMATS:
        print(name, *(f"{each['dense'] / each[name]:.2f}" for each in times), sep=" | ")


if __name__ == "__main__":
    main()
