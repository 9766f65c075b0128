"""A lowered epilogue program: the core's handle on it, and its fields for Python to read.

src/core/epilogue_program.hpp defines them.
"""

import functools
import weakref
import zlib
from typing import NamedTuple

from tilemul._native import programs


class Instruction(NamedTuple):
    operation: str
    operands: list[int]
    input: int
    half: int
    constant: float


class Input(NamedTuple):
    argument: int
    kind: str  # "values", "table" or "index".
    pairing: str | None
    index_input: int


class Result(NamedTuple):
    kind: str  # "matrix", "sum", "max", "logsumexp" or "quantized".
    axis: int  # 0 unless it is a reduction.
    pairing: str | None
    values: list[int]
    dtype: str | None
    block: tuple[int, int]
    scale_dtype: str


class Program:
    """Immutable."""

    def __init__(self, handle: object) -> None:
        names, product, instructions, inputs, results = programs.fields(handle)
        self.handle = handle
        self.names: tuple[str, ...] = tuple(names)
        self.product: str | None = product
        self.instructions = tuple(map(Instruction._make, instructions))
        self.inputs = tuple(map(Input._make, inputs))
        self.results = tuple(map(Result._make, results))
        # The whole program, so that a graph which holds it means the same in any process. Of the names it has
        # only a checksum, by which this process finds them again for its messages.
        self.key = f"{programs.serialize(handle)}/{zlib.crc32(' '.join(names).encode())}"
        _names[self.key] = self


_names: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=256)
def from_key(key: str) -> Program:
    known = _names.get(key)
    return Program(programs.deserialize(key.partition("/")[0], known.names if known else ()))
