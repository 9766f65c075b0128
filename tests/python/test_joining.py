"""stack() and concatenate(): the result stands for exactly the joined values, and multiplies."""

import dataclasses

import numpy as np
import pytest

import tilemul as tm
from support import FRAMEWORKS, integers, on, two_of_four

K = 160
MAKERS = {
    "tensor": lambda w: tm.quantize(w, "float8_e4m3fn", (-1, -1)),
    "row": lambda w: tm.quantize(w, "int8", (1, -1)),
    "block": lambda w: tm.quantize(w, "float8_e4m3fn", (16, 128)),
    "mxfp8": lambda w: tm.quantize(w, "float8_e4m3fn", (16, 32), scale_dtype="float8_e8m0fnu"),
    "int4": lambda w: tm.pack(w, "int4", 32, symmetric=False),
    "mxfp4": lambda w: tm.pack(w, "mxfp4"),
    "nvfp4": lambda w: tm.pack(w, "nvfp4"),
    "sparse": tm.compress,
}
NUMPY = FRAMEWORKS["numpy"]


def weights(xp, kind, *shapes):
    """Each has scales of another size."""
    return [MAKERS[kind](xp.array(two_of_four(*shape, K, seed=i) * 4**i)) for i, shape in enumerate(shapes)]


def check(xp, joined, parts, join):
    np.testing.assert_array_equal(
        xp.values(joined.to_dense()), join([xp.values(p.to_dense()) for p in parts])
    )


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize("kind", MAKERS)
def test_joined_operands_keep_their_values(xp, kind):
    parts = weights(xp, kind, [24], [24], [24])
    check(xp, tm.stack(parts), parts, np.stack)
    for shapes in ([[32], [24]], [[2, 24], [2, 40]]):
        parts = weights(xp, kind, *shapes)
        check(xp, tm.concatenate(parts), parts, lambda values: np.concatenate(values, -2))


def test_blocks_become_rows_only_where_one_would_span_two_operands():
    assert tm.concatenate(weights(NUMPY, "block", [32], [24])).block == (16, 128)
    assert tm.concatenate(weights(NUMPY, "block", [24], [32])).block == (1, 128)


@on("numpy", "torch-cpu")
def test_what_operands_leave_to_defaults_and_broadcasting(xp):
    w = xp.array(integers(8, K))
    data = tm.quantize(w, "float8_e4m3fn", (-1, -1)).data
    nvfp4 = tm.pack(w, "nvfp4")
    for parts in (
        [tm.pack(w, "int4", 32), tm.pack(w, "int4", 32, symmetric=False)],
        [tm.Scaled(data, xp.array([2], "float32").reshape(shape), (-1, -1)) for shape in ((), (1, 1, 1))],
        [dataclasses.replace(nvfp4, row_scale=xp.array([size], "float32").reshape(())) for size in (2, 3)],
    ):
        check(xp, tm.stack(parts), parts, np.stack)
        check(xp, tm.concatenate(parts), parts, np.concatenate)


def test_operands_that_cannot_be_joined():
    first, narrow = weights(NUMPY, "int4", [8], [4])
    reordered = dataclasses.replace(first, order=np.arange(K, dtype=np.int32)[::-1].copy())
    check(NUMPY, tm.concatenate([reordered, reordered]), [reordered, reordered], np.concatenate)
    with pytest.raises(ValueError, match="another column order"):
        tm.concatenate([first, reordered])
    for second, error, message in (
        (first.to_dense(), TypeError, r"operands\[1\] has type ndarray"),
        (tm.pack(first.to_dense("float16"), "int4", 64), ValueError, "group_size=64"),
        (narrow, ValueError, r"has shape \[4, 160\]"),
        (first.mT, ValueError, "is transposed"),
        (reordered, ValueError, "act-order"),
    ):
        with pytest.raises(error, match=message):
            tm.stack([first, second])
    with pytest.raises(ValueError, match="empty"):
        tm.concatenate([])
