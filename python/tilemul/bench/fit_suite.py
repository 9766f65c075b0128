"""The cases that the cost model is fitted to: random layers, in every kind of multiply that it prices.

None is one of the benchmark's own, so the benchmark shows how the model does on shapes that it has not seen.
"""

import random

from tilemul.bench.cases import Group, Shape, Variant
from tilemul.bench.suites import draw

_MOST_WEIGHTS = 1 << 28
_MOST_PRODUCTS = 1 << 40

# Each variant, how many cases it gets, and the range of its tokens.
_LAYERS = [
    (Variant(), 48, 1, 64),
    (Variant(), 130, 48, 8192),
    (Variant(c="residual"), 16, 256, 16384),
    (Variant(layout="nn"), 40, 1024, 16384),
    (Variant(layout="tn"), 36, 1024, 16384),
    (Variant(layout="tn", c="float32-accumulator"), 16, 1024, 16384),
    *((Variant(format=name), 24, 1, 128) for name in ("fp8-row", "fp8-block")),
    *((Variant(format=name), 50, 100, 8192) for name in ("fp8-row", "fp8-block")),
    (Variant(format="fp8-tensor", fast_accum=True), 16, 1, 8192),
    (Variant(format="int4-weights"), 40, 1, 128),
    (Variant(format="int4-weights"), 50, 100, 8192),
    *((Variant(format=name), 10, 1, 1024) for name in ("mxfp4-weights", "fp8-weights")),
    (Variant(format="sparse"), 30, 1, 8192),
    (Variant(format="sparse"), 30, 400, 8192),
    (Variant(format="sparse-fp8"), 10, 16, 8192),
]
_EXPERTS = [
    (Variant(), 44),
    (Variant(activation="swiglu"), 10),
    (Variant(activation="swiglu", rows=True), 18),
    (Variant(format="fp8-row"), 10),
    (Variant(format="fp8-block"), 16),
    (Variant(format="int4-weights"), 12),
    (Variant(gradient=True), 14),
    (Variant(format="int4-weights", activation="swiglu", rows=True), 14),
    (Variant(format="mxfp4-weights"), 18),
    (Variant(format="mxfp4-weights", activation="swiglu", rows=True), 22),
]


def _width(generator: random.Random, least: int, most: int) -> int:
    """Layers are mostly multiples of 512, and all of 64."""
    step = generator.choice([64, 128, 256, 512, 512, 1024])
    return step * max(1, round(draw(generator, least, most) / step))


def _layer(generator: random.Random, layout: str, fewest: int, most: int) -> Shape:
    while True:
        tokens, n, k = (
            draw(generator, fewest, most),
            _width(generator, 1024, 65536),
            _width(generator, 1024, 32768),
        )
        if n * k <= _MOST_WEIGHTS and tokens * n * k <= _MOST_PRODUCTS and tokens * n <= _MOST_WEIGHTS:
            return {"nt": (tokens, n, k), "nn": (tokens, k, n), "tn": (n, k, tokens)}[layout]


def _experts(generator: random.Random) -> Shape:
    while True:
        rows, groups = draw(generator, 64, 65536), 2 ** generator.randint(3, 7)
        n, k = _width(generator, 1024, 16384), _width(generator, 768, 8192)
        if 1 << 27 <= groups * n * k <= 1 << 30 and rows * n * k <= _MOST_PRODUCTS:
            return rows, n, k, groups


def fit_groups(seed: int) -> list[Group]:
    generator = random.Random(seed)
    groups = [
        Group("fit", variant, tuple(_layer(generator, variant.layout, fewest, most) for _ in range(count)))
        for variant, count, fewest, most in _LAYERS
    ]
    return groups + [
        Group("fit", variant, tuple(_experts(generator) for _ in range(count))) for variant, count in _EXPERTS
    ]
