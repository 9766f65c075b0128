"""The conversions through each framework. Their rounding rules have their own tests, in C++."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import tilemul as tm
from support import FRAMEWORKS, integers, on, spread, two_of_four

NUMPY = FRAMEWORKS["numpy"]
TILE_ALGORITHMS = ["largest_values_greedy", "largest_abs_values_greedy", "causal1122"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float16").astype("float64")


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("source", ["bfloat16", "float16"])
@pytest.mark.parametrize("target", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_agrees_with_ml_dtypes_on_every_value_in_range(xp, source, target):
    every = np.arange(2**16, dtype="uint16").view(source)
    with np.errstate(invalid="ignore"):
        x = every[abs(every.astype("float32")) <= float(ml_dtypes.finfo(target).max)][None]
    quantized = tm.quantize(xp.array(x, source), target, (-1, -1))
    assert xp.values(quantized.scale).item() == 1  # The largest FP8 number is among them.
    found, expected = xp.values(quantized.data), x.astype(target).astype("float64")
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@on()
@pytest.mark.parametrize("block", [(-1, -1), (1, -1), (1, 128), (128, 128)])
def test_quantize_fills_each_block_and_is_within_half_a_step(xp, block):
    x = normal(2, 150, 300)
    quantized = tm.quantize(xp.array(x), xp.dtype("int8"), block)
    step = spread(xp.values(quantized.scale), block, x.shape)
    assert (quantized.block, quantized.shape) == (block, x.shape)
    assert (abs(xp.values(quantized.data)) == 127).sum() >= np.prod(quantized.scale.shape)
    assert (abs(xp.values(quantized.to_dense()) - x) <= 0.5001 * step).all()


@on("numpy", "torch-cpu", "torch-cuda")
def test_a_transposed_input_comes_out_with_k_contiguous(xp):
    x = normal(300, 40)
    found, expected = (
        tm.quantize(each, "float8_e4m3fn", (1, 128)) for each in (xp.array(x).T, xp.array(x.T.copy()))
    )
    assert xp.values(found.data).flags.c_contiguous
    np.testing.assert_array_equal(xp.values(found.to_dense()), xp.values(expected.to_dense()))


@on("numpy", "torch-cpu", "torch-cuda")
def test_powers_of_two(xp):
    x = xp.array(normal(5, 100))
    exact = xp.values(tm.quantize(x, "float8_e4m3fn", (1, 32)).scale)
    expected = 2 ** np.ceil(np.log2(exact))
    xp.check(tm.quantize(x, "float8_e4m3fn", (1, 32), power_of_two=True).scale, expected, "float32")
    xp.check(
        tm.quantize(x, "float8_e4m3fn", (1, 32), scale_dtype="float8_e8m0fnu").scale,
        expected,
        "float8_e8m0fnu",
    )


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize(
    ("format", "options", "group_size", "error"),
    [
        ("int4", {}, 128, 0.13),
        ("int4", {"group_size": 32, "symmetric": False}, 32, 0.09),
        ("int8", {"group_size": -1}, -1, 0.01),
        ("float8_e4m3fn", {}, 128, 0.03),
        ("mxfp4", {}, 32, 0.15),
        ("nvfp4", {}, 16, 0.11),
    ],
)
def test_pack_and_the_way_back(xp, format, options, group_size, error):
    w = normal(2, 24, 300)
    packed = tm.pack(xp.array(w), format, **options)
    values = xp.values(packed.to_dense())
    assert (packed.format, packed.group_size, packed.shape) == (format, group_size, w.shape)
    assert 0 < (values - w).std() < error
    others = {"zeros": packed.zeros, "row_scale": packed.row_scale}
    rebuilt = tm.Packed.from_codes(packed.to_codes(), packed.scale, format, group_size, **others)
    xp.check(rebuilt.to_dense(), values, "float32")


def test_an_order_moves_the_stored_columns():
    codes, order = integers(4, 40) + 8, np.random.default_rng(0).permutation(40).astype("int32")
    w = tm.Packed.from_codes(codes.astype("uint8"), np.ones((4, 1), "float32"), "int4", -1, order=order)
    NUMPY.check(w.to_dense()[:, order], codes - 8, "float32")
    NUMPY.check(w.to_codes(), codes, "uint8")


NO_PERMUTATIONS = pytest.mark.parametrize(
    ("order", "message"),
    [
        (np.arange(64) // 32, r"order\[1\] is 0, as is entry 0"),
        (np.arange(64) + 1, r"order\[63\] is 64"),
        (np.arange(64) - 1, r"order\[0\] is -1"),
    ],
)


@on()
@NO_PERMUTATIONS
@pytest.mark.parametrize("format", ["int4", "int8"])
def test_from_codes_takes_only_a_permutation(xp, format, order, message):
    codes, scale = xp.array(np.ones((4, 64)), "uint8"), xp.array(np.ones((4, 2)), "float32")
    with pytest.raises(ValueError, match=message):
        tm.Packed.from_codes(codes, scale, format, 32, order=xp.array(order, "int32"))


@NO_PERMUTATIONS
def test_an_order_that_was_never_checked_is_refused_where_it_is_used(order, message):
    x, out = np.ones((4, 64), "float32"), np.zeros((4, 4), "float32")
    w = dataclasses.replace(tm.pack(x, "int4", 32), order=order.astype("int32"))
    for use in (
        w.to_dense,
        lambda: tm.linear(x, w),
        lambda: tm.matmul_many([(x, x.T, {"out": out}), (x, w.mT)]),
    ):
        with pytest.raises(ValueError, match=message):
            use()
    assert not out.any()


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
@pytest.mark.parametrize("block", [(-1, -1), (1, -1), (128, 128)])
def test_packing_a_scaled_weight_is_exact(xp, dtype, block):
    w, values = xp.scaled((2, 150, 300), block, dtype)
    xp.check(tm.pack(w, dtype).to_dense(), values, "float32")


@on("numpy", "torch-cpu", "torch-cuda")
def test_memory(xp):
    rows, columns = 100, 4096
    w = xp.array(normal(rows, columns))
    bits_scales_and_zeros = rows * columns // 2 + rows * columns // 128 * (2 + 0.5)
    assert tm.pack(w, "int4", symmetric=False).nbytes <= 1.02 * bits_scales_and_zeros
    assert tm.compress(tm.prune(w)).nbytes <= 0.57 * w.nbytes


@on()
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int8"])
@pytest.mark.parametrize("columns", [7, 128])
def test_compress_and_the_way_back(xp, dtype, columns):
    w = two_of_four(5, columns, group=2 if dtype == "float32" else 4)  # Some of its zeros are -0.0.
    xp.check(tm.compress(xp.array(w, dtype)).to_dense(dtype), w, dtype)


@on("numpy", "torch-cpu", "torch-cuda")
def test_the_padding_of_a_sparse_row_is_zero(xp):
    sparse = tm.compress(xp.array(two_of_four(5, 8)))
    assert not xp.values(sparse.values)[:, 4:].any()
    assert not xp.values(sparse.positions)[:, 1:].any()


@on("numpy", "torch-cuda")
def test_three_in_a_group_are_refused_by_position(xp):
    w = np.zeros((50, 64))
    w[41, 36:39] = 1
    with pytest.raises(ValueError, match=r"41.*36"):
        tm.compress(xp.array(w))


@on()
def test_magnitude_keeps_the_larger_two(xp):
    xp.check(tm.prune(xp.array([[1, -4, 3, 2, 5, 6, -7]])), [[0, -4, 3, 0, 0, 6, -7]])


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize("algorithm", TILE_ALGORITHMS)
def test_sparse_training_has_one_mask_for_everything(xp, algorithm):
    w, gradient = normal(22, 35), integers(22, 35) + 3
    sparse, transposed, mask = tm.prune_and_compress(xp.array(w), algorithm)
    kept = np.unpackbits(xp.values(mask).astype("uint8"), axis=-1, count=35, bitorder="little")
    again = tm.prune_and_compress(xp.array(gradient), mask=mask)
    xp.check(tm.prune(xp.array(w), algorithm), w * kept)
    xp.check(tm.apply_mask(xp.array(gradient), mask), gradient * kept)
    for operand in (sparse, transposed.mT):
        xp.check(operand.to_dense("float16"), w * kept)
    for operand in (again.sparse, again.transposed.mT, tm.compress(xp.array(gradient), mask)):
        xp.check(operand.to_dense("float16"), gradient * kept)


def test_magnitude_has_no_transpose():
    w = NUMPY.array(normal(6, 20))
    pruned = tm.prune_and_compress(w, "magnitude")
    assert pruned.transposed is None
    NUMPY.check(pruned.sparse.to_dense("float16"), tm.prune(w))


@on("numpy", "torch-cpu", "jax-cpu", "torch-cuda")
@pytest.mark.parametrize("shape", [(0, 64), (5, 0), (0, 5, 64)])
def test_empty_weights(xp, shape):
    w, x = xp.array(np.ones(shape)), np.ones((3, shape[-1]))
    for operand in (tm.quantize(w, "int8", (1, 128)), tm.pack(w, "int4"), tm.compress(tm.prune(w))):
        xp.check(operand.to_dense(), np.ones(shape), "float32")
        xp.check(tm.linear(xp.array(x), operand), x @ np.ones(shape).mT)


W = np.ones((8, 64), "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tm.quantize(W.tolist(), "int8", (1, -1)), TypeError, "x has type list"),
        (lambda: tm.quantize(W[0], "int8", (1, -1)), ValueError, r"x has shape \(64,\)"),
        (lambda: tm.quantize(W, "float16", (1, -1)), TypeError, "float16"),
        (lambda: tm.quantize(W, "int4", (1, 32)), ValueError, "pass 'mxfp4' or 'nvfp4', or call pack"),
        (lambda: tm.quantize(W.astype("f8"), "mxfp4", (1, 32)), TypeError, "^x has dtype float64"),
        (lambda: tm.quantize([1.0], "mxfp4", (1, 32)), TypeError, "^x has type list"),
        (lambda: tm.quantize(W[0], "nvfp4", (1, 16)), ValueError, r"x has shape \(64,\)"),
        (lambda: tm.quantize(W, "nvfp4", (1, 32)), ValueError, r"nvfp4 has a block of \(1, 16\)"),
        (lambda: tm.quantize(W, "mxfp4", (1, 32), scale_dtype="float32"), ValueError, "without keywords"),
        (lambda: tm.quantize(W, "int8", 128), TypeError, "block is 128"),
        (lambda: tm.quantize(W, "int8", (0, 1)), ValueError, "block"),
        (lambda: tm.quantize(W, "int8", (1, -1), ragged_axis=-2), ValueError, "offsets"),
        (lambda: tm.pack(W, "int3"), ValueError, "int3"),
        (lambda: tm.pack(W, "mxfp4", group_size=128), ValueError, "128"),
        (lambda: tm.pack(W, "nvfp4", symmetric=False), ValueError, "symmetric"),
        (lambda: tm.pack(tm.pack(W, "int8"), "int4"), TypeError, "to_dense"),
        (lambda: tm.pack(tm.quantize(W, "int8", (1, -1)), "int4"), ValueError, "to_dense"),
        (lambda: tm.Packed.from_codes(16 * W.astype("uint8"), W[:, :1], "int4", -1), ValueError, "above 15"),
        (lambda: tm.Packed.from_codes(W.astype("uint8"), W[:, :1], "int4", 32), ValueError, r"\(8, 2\)"),
        (lambda: tm.compress(tm.quantize(0 * W, "int8", (1, 32))), ValueError, "block"),
        (lambda: tm.prune(W, "magnitud"), ValueError, "magnitude"),
        (lambda: tm.apply_mask(W, None), TypeError, "mask is None"),
        (lambda: tm.apply_mask(W, W.astype("uint8")), ValueError, r"\(8, 8\)"),
        (lambda: tm.prune_and_compress(W, "causal1122", mask=W), ValueError, "only one"),
    ],
)
def test_wrong_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_nf4_takes_the_nearest_of_its_values():
    ones = np.ones((1, 1), np.float32)
    values = tm.Packed.from_codes(np.arange(16, dtype=np.uint8)[None], ones, "nf4", -1).to_dense("float32")[0]
    w = np.random.default_rng(0).standard_normal((9, 3, 64), np.float32)
    w[0, 1] = w[:, 2, -5:] = 0
    scale = np.abs(w).max(-1, keepdims=True)
    scale[0, 1] = 1
    codes = np.abs((w / scale)[..., None] - values.astype(np.float64)).argmin(-1)
    packed = tm.pack(w.reshape(9, -1)[:, :-5], "nf4", 64)
    assert np.array_equal(packed.scale, scale[..., 0])
    assert np.array_equal(packed.to_codes(), codes.reshape(9, -1)[:, :-5])
    with pytest.raises(ValueError, match="symmetric"):
        tm.pack(w[0], "nf4", symmetric=False)
