"""Grouped multiplies and lists of them, against plain loops and against PyTorch. Results are exact."""

from itertools import pairwise

import numpy as np
import pytest

import tilemul as tm
from support import KINDS, capture, integers, on

ENDS = [0, 70, 70, 71, 200, 200]  # Empty groups first, in the middle and last. One has a single row.
G, T, N, K = len(ENDS), 211, 40, 100  # The last rows are in no group.


def spans(ends):
    return [slice(*pair) for pair in pairwise([0, *ends])]


def by_loop(x, experts, ends=ENDS, bias=None):
    y = np.zeros((len(x), experts.shape[1]))
    for group, span in enumerate(spans(ends)):
        y[span] = x[span] @ experts[group].T + (0 if bias is None else bias[group])
    return y


@on()
@pytest.mark.parametrize("kind", ["dense", *KINDS])
def test_experts_in_each_format(xp, kind):
    x, (w, values), bias = integers(T, K), xp.weight(kind, G, N, K), integers(G, N)
    y = tm.grouped_linear(xp.array(x), w, xp.array(ENDS, "int32"), bias=xp.array(bias))
    xp.check(y, by_loop(x, values, bias=bias))


@on("numpy", "torch-cpu", "torch-cuda")
def test_rows_are_gathered_and_weighted(xp):
    (x, left), (w, right) = xp.scaled((30, 300), (1, 128)), xp.scaled((G, N, 300), (128, 128))
    rows, weights = np.random.default_rng(0).integers(0, 30, T), integers(T)
    keywords = {"rows": xp.array(rows, "int64"), "row_weights": xp.array(weights, "float32")}
    offsets = xp.array(ENDS, "int64")
    expected = by_loop(left[rows], right) * weights[:, None]
    xp.check(tm.grouped_linear(x, w, offsets, **keywords), expected, "bfloat16")
    assert tm.explain(x, w.mT, offsets, **keywords).kernel


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("rows", [T, N])
def test_a_bias_of_one_axis_broadcasts_against_a_ragged_n(xp, rows):
    a, b, offsets = integers(G, rows, K), integers(K, T), xp.array(ENDS, "int32")
    by_column, by_row = integers(T), integers(1, rows)
    for bias, addend in (by_column, by_column), (by_row, by_row.T):
        expected = np.zeros((rows, T))
        for group, span in enumerate(spans(ENDS)):
            expected[:, span] = (a[group] @ b + addend)[:, span]
        xp.check(tm.grouped_matmul(xp.array(a), xp.array(b), offsets, bias=xp.array(bias)), expected)


@on("numpy", "torch-cuda")
def test_counts_mask_the_rows(xp):
    x, w, counts = integers(3, 9, K), integers(3, N, K), np.array([9, 0, 4])
    y = tm.grouped_linear(xp.array(x), xp.array(w), counts=xp.array(counts, "int32"))
    xp.check(y, (x @ w.mT) * (np.arange(9) < counts[:, None])[..., None])


@on("numpy", "torch-cpu", "torch-cuda")
@pytest.mark.parametrize("scales", [None, "by group", "compact"])
def test_the_weight_gradient_accumulates(xp, scales):
    dy, x, before = integers(T, N), integers(T, K), integers(G, N, K)
    a, b, offsets, total = xp.array(dy).T, xp.array(x), xp.array(ENDS, "int32"), xp.array(before, "float32")
    if scales:
        keywords = {"power_of_two": True, "offsets": offsets, "compact_scales": scales == "compact"}
        a = tm.quantize(a, "float8_e4m3fn", (1, 128), **keywords)
        b = tm.quantize(b, "float8_e4m3fn", (128, 1), ragged_axis=-2, **keywords)
        assert tuple(a.scale.shape) == ((N, T // 128 + G) if scales == "compact" else (G, N, 2))
    assert tm.grouped_matmul(a, b, offsets, c=total, out=total) is total
    xp.check(total, before + [dy[span].T @ x[span] for span in spans(ENDS)], "float32")


@on("numpy", "torch-cuda")
def test_rows_are_gathered_along_a_ragged_k(xp):
    dy, x, rows = integers(T, N), integers(30, 96), np.random.default_rng(0).integers(0, 30, T)
    total = tm.grouped_matmul(
        xp.array(dy).T, xp.array(x), xp.array(ENDS, "int32"), rows=xp.array(rows, "int64")
    )
    xp.check(total, np.stack([dy[span].T @ x[rows[span]] for span in spans(ENDS)]))


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((96, 64), (3, 64, 40)), ((3, 24, 64), (64, 96)), ((24, 96), (96, 40)), ((3, 24, 64), (3, 64, 40))],
)
def test_each_form_means_what_it_does_in_pytorch(xp, a_shape, b_shape):
    a, b = xp.array(integers(*a_shape), "bfloat16"), xp.array(integers(*b_shape), "bfloat16")
    offsets = xp.array([16, 72, 96], "int32") if a.ndim + b.ndim < 6 else None
    xp.check(tm.grouped_matmul(a, b, offsets), xp.values(xp.module._grouped_mm(a, b, offsets)), "bfloat16")


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("ends", [[0, 70, 60, 71, 200, 200], [0, 0, 0, 0, 0, T + 1], [-1, 0, 0, 0, 0, 0]])
def test_bad_offsets_are_refused_before_anything_is_written(xp, ends):
    x, w, out = xp.array(integers(T, K)), xp.array(integers(G, N, K)), xp.array(np.full((T, N), 7))
    with tm.config.patch(check_indices=xp.device != "cpu"), pytest.raises(ValueError, match="offsets"):
        tm.grouped_linear(x, w, xp.array(ends, "int32"), out=out)
    xp.check(out, np.full((T, N), 7))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"offsets": ENDS}, TypeError, "offsets has type list"),
        ({"offsets": np.array(ENDS, "float32")}, TypeError, "offsets has dtype float32"),
        ({"offsets": np.array(ENDS[1:])}, ValueError, "6 groups, but offsets has 5"),
        ({"offsets": np.array(ENDS), "counts": np.array(ENDS)}, ValueError, "counts"),
        ({}, ValueError, "offsets"),
    ],
)
def test_wrong_groups(keywords, error, message):
    with pytest.raises(error, match=message):
        tm.grouped_linear(integers(T, K), integers(G, N, K), **keywords)


def test_grouped_linear_needs_a_weight_for_each_group():
    with pytest.raises(ValueError, match=r"w has shape \(\d+, \d+\), but must be \[G, N, K\]"):
        tm.grouped_linear(integers(K, T), integers(N, T), np.array(ENDS))


@on()
def test_many_of_different_sizes_and_formats(xp):
    values = [(integers(m, k), integers(k, n)) for m, n, k in [(1, 8, 64), (130, 7, 33), (0, 5, 9)]]
    pairs = [(xp.array(a), xp.array(b)) for a, b in values]
    (w, dense), x, bias = xp.int4(N, K), integers(3, K), integers(N)
    *results, last = tm.matmul_many(
        [*pairs, (xp.array(x), w.mT, {"bias": xp.array(bias), "alpha": 3})], alpha=2
    )
    for result, (a, b) in zip(results, values, strict=True):
        xp.check(result, 2 * a @ b)
    xp.check(last, 3 * x @ dense.T + bias)


def test_many_of_none():
    assert tm.matmul_many([]) == []


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (integers(2, 4, 4), TypeError, r"pairs\[1\]: it has type numpy.ndarray"),
        ((integers(4, 4),), ValueError, r"pairs\[1\]: it has 1 items"),
        ((integers(4, 4),) * 3, TypeError, "a dict of keywords"),
        ((integers(4, 4), integers(4, 4), {"alhpa": 2}), ValueError, "alhpa.*alpha"),
        ((integers(4, 4), integers(5, 4)), ValueError, r"pairs\[1\]: .*\(5, 4\)"),
        ((integers(4, 4), integers(4, 4), {"bias": integers(3)}), ValueError, "bias"),
    ],
)
def test_one_wrong_pair_stops_them_all(second, error, message):
    out = np.full((4, 4), 7.0)
    with pytest.raises(error, match=message):
        tm.matmul_many([(integers(4, 4), integers(4, 4), {"out": out}), second])
    assert (out == 7).all()


@pytest.mark.parametrize("kind", ["dense", "scaled", "packed"])
@on("torch-cuda")
def test_a_graph_replays_with_new_offsets(xp, kind):
    x, (w, values), offsets = integers(T, K), xp.weight(kind, G, N, K), xp.array(ENDS, "int32")
    tokens = xp.array(x)
    graph, y = capture(xp.module, lambda: tm.grouped_linear(tokens, w, offsets))
    for ends in ([T] * G, [0] * G, [1, 2, 3, 130, 131, 140], ENDS):
        offsets.copy_(xp.array(ends, "int32"))
        graph.replay()
        xp.check(y, by_loop(x, values, ends))
