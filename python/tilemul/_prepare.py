"""Compiling and loading, ahead of need, all the kernels that a model's layers choose among."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilemul import _native


@contextmanager
def prepare() -> Iterator[None]:
    """Get ready for the multiplies and layers that run in this block, and for the same with fewer rows.

    Run the model once inside, on its largest batch. As the block ends, the GPU kernels for every smaller
    batch are compiled on all cores and loaded, so that no later call waits for either.
    """
    record = _native.CallRecord()
    try:
        yield
    finally:
        record.close()
    record.prepare()
