"""Races a family of kernels against the planner's default, in each kind of problem that it serves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from tilemul import _native
from tilemul._recipes import FORMATS
from tilemul.cli import layers
from tilemul.cli.progress import compile_on_every_core
from tilemul.cli.shapes import Shape

SHAPES = [
    Shape(16, 8192, 8192),
    Shape(4096, 4096, 4096),
    Shape(128, 4096, 4096, 8),
    Shape(8192, 4096, 4096, 8),
]
_LEAST_GAIN = 1.02


@dataclass(frozen=True)
class _Heat:
    variant: layers.Variant
    shape: Shape
    kind: str

    def settings(self, allow: list[str]) -> Any:
        """The planner's first choice among `allow`, whatever the environment says."""
        return self.variant.settings(allow=allow, fast_accum=False, tune_candidates=1, tune_tile_orders=0)


def _heats(device: str, allow: list[str]) -> Iterator[_Heat]:
    """Each format and kind of problem for which one of these kernels is a candidate."""
    device_kind, _, index = device.partition(":")
    formats = [*product(FORMATS, ("bf16", "fp16")), ("dense", "tf32"), ("dense", "int8")]
    seen = set()
    for (format_, dtype), shape in product(formats, SHAPES):
        variant = layers.Variant(format_, dtype, "nt", "deterministic", False, device_kind, int(index or 0))
        # Not every format has every type, or groups.
        with variant.settings(allow=allow), suppress(NotImplementedError, TypeError, ValueError):
            layer = variant.layer(shape)
            if layer.candidates() and (format_, layer.kind()) not in seen:
                seen.add((format_, layer.kind()))
                yield _Heat(variant, shape, layer.kind())


def race(device: str, family: str) -> list[str]:
    """Returns the kinds of problem in which the family won every time. A wrong result raises an error."""
    sides: list[list[str]] = [[], [f"{family}_*"]]
    heats = list(_heats(device, sides[1]))

    def compile_some(some: list[tuple[_Heat, list[str]]]) -> None:
        for heat, allow in some:
            with heat.settings(allow):
                heat.variant.layer(heat.shape).compile("")

    def time(heat: _Heat, allow: list[str]) -> _native.Timing:
        with heat.settings(allow):
            return heat.variant.layer(heat.shape).tune().untuned

    compile_on_every_core(compile_some, list(product(heats, sides)))
    has_won: dict[str, bool] = {}
    for heat in heats:
        title = f"{heat.variant.format} {heat.variant.dtype} {heat.shape}"
        try:
            default, own = (time(heat, allow) for allow in sides)
        except MemoryError:
            print(f"skipped {title}: out of memory")
            has_won[heat.kind] = False
            continue
        wins = own.seconds * _LEAST_GAIN < default.seconds
        has_won[heat.kind] = wins and has_won.get(heat.kind, True)
        times = (f"{each.seconds * 1e6:.1f} us by {each.kernel}" for each in (own, default))
        print(f"{'won' if wins else 'lost':8}{title}: {' against '.join(times)}", flush=True)
    return [kind for kind, wins in has_won.items() if wins]
