"""How fast quantising, packing and pruning move a bfloat16 matrix. A GPU's results must be the CPU's."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, get_args

import tilemul as tm
from tilemul._convert import Algorithm
from tilemul.bench import timing
from tilemul.bench.machines import Machine

_GPU_SIDE, _CPU_SIDE = 8192, 2048
_CHECKED_ROWS = 128  # Whole blocks of every recipe. The largest element is put among them.


class Conversion(NamedTuple):
    what: str
    convert: Callable[[Any], Any]
    moved_bytes: float  # For each element: read and written, without scales.
    transposed: bool = False


class Throughput(NamedTuple):
    what: str
    side: int
    seconds: float
    bytes_per_second: float


def _conversions() -> Iterator[Conversion]:
    blocks = {"tensor": (-1, -1), "row": (1, -1), "1x128": (1, 128), "128x128": (128, 128)}
    for name, block in blocks.items():
        quantize = partial(tm.quantize, dtype="float8_e4m3fn", block=block)
        reads, note = (2, ", read twice") if name == "tensor" else (1, "")
        yield Conversion(f"quantize {name}{note}", quantize, 2 * reads + 1)
        yield Conversion(f"quantize {name}, transposed{note}", quantize, 2 * reads + 1, transposed=True)
    yield Conversion("pack int4", partial(tm.pack, format="int4"), 2 + 1 / 2)
    for algorithm in get_args(Algorithm):
        results = 1 if algorithm == "magnitude" else 2
        prune = partial(tm.prune_and_compress, algorithm=algorithm)
        yield Conversion(f"prune and compress, {algorithm}", prune, 2 + results * (1 + 1 / 8) + 1 / 8)


def _matrices(result: Any) -> list[Any]:
    """The first rows of all that a result stands for."""
    operands = [result]
    if isinstance(result, tuple):
        operands = [result[0]] if result[1] is None else [result[0], result[1].mT]
    return [operand.to_dense()[:_CHECKED_ROWS].cpu() for operand in operands]


def _check(conversion: Conversion, x: Any) -> None:
    found, expected = (_matrices(conversion.convert(each)) for each in (x, x[:_CHECKED_ROWS].cpu()))
    if not all(ours.equal(theirs) for ours, theirs in zip(found, expected, strict=True)):
        raise RuntimeError("the first rows are not what the CPU makes of them alone")


def races(machine: Machine, rounds: int) -> dict[str, Callable[[], Throughput]]:
    """By name, what times each conversion, or raises the fault of its result."""
    import torch

    on_gpu = machine.device != "cpu"
    side = _GPU_SIDE if on_gpu else _CPU_SIDE
    x = torch.randn(side, side, device=machine.device, dtype=torch.bfloat16)
    x[0, 0] = 10
    copies = [x.clone() for _ in range(timing.copies_for(x.nbytes, side, on_gpu))]

    def source(conversion: Conversion, copy: int) -> Any:
        return copies[copy].T if conversion.transposed else copies[copy]

    def contender(conversion: Conversion, copy: int) -> object:
        return conversion.convert(source(conversion, copy))

    conversions = list(_conversions())
    with ThreadPoolExecutor() as pool:  # The first calls compile.
        checks = {each: pool.submit(_check, each, source(each, 0)) for each in conversions}

    def race(conversion: Conversion) -> Throughput:
        checks.pop(conversion).result()
        (seconds,) = machine.time([partial(contender, conversion)], len(copies), rounds)
        return Throughput(conversion.what, side, seconds, conversion.moved_bytes * side * side / seconds)

    return {each.what: partial(race, each) for each in conversions}
