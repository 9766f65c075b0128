"""Conversions on a GPU: against PyTorch's own pruning, on side streams, and in graphs."""

import pytest

import tilemul as tm
from support import capture

pytestmark = pytest.mark.gpu


def without_ties(torch, rows, columns):
    """Each 4x4 tile has the magnitudes 1 to 16 in some order, with any signs."""
    tiles = torch.rand(rows // 4, columns // 4, 16, device="cuda").argsort() + 1
    magnitudes = tiles.reshape(rows // 4, columns // 4, 4, 4).transpose(1, 2).reshape(rows, columns)
    return (magnitudes * (torch.randint_like(magnitudes, 2) * 2 - 1)).to(torch.bfloat16)


@pytest.mark.parametrize("algorithm", ["largest_values_greedy", "largest_abs_values_greedy", "causal1122"])
def test_tiles_keep_the_cells_that_pytorch_keeps(torch, algorithm):
    x = without_ties(torch, 256, 384)
    masks = torch._sparse_semi_structured_tile(x, algorithm=algorithm)[-1]
    expected = torch._sparse_semi_structured_apply_dense(x, masks)
    sparse, transposed, mask = tm.prune_and_compress(x, algorithm)
    assert torch.equal(tm.prune(x, algorithm), expected)
    assert torch.equal(tm.apply_mask(x, mask), expected)
    assert torch.equal(sparse.to_dense("bfloat16"), expected)
    assert torch.equal(transposed.to_dense("bfloat16"), expected.T)


def test_compress_waits_for_its_own_stream(torch):
    w = torch.zeros(64, 64, device="cuda", dtype=torch.bfloat16)
    tm.compress(w)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        w[5, 8:11].fill_(1)
        with pytest.raises(ValueError, match=r"\(5, 8\)"):
            tm.compress(w)


def test_a_mask_is_checked_unless_the_stream_is_captured(torch):
    x = torch.randn(64, 128, device="cuda", dtype=torch.bfloat16)
    of_rows = tm.prune_and_compress(x, "magnitude")
    with pytest.raises(ValueError, match="down its column"):
        tm.prune_and_compress(x, mask=of_rows.mask)
    graph, sparse = capture(torch, lambda: tm.compress(x, of_rows.mask))
    graph.replay()
    assert torch.equal(sparse.to_dense(), of_rows.sparse.to_dense())


@pytest.mark.parametrize("block", [(-1, -1), (1, 128)])
def test_a_captured_quantize_follows_its_input(torch, block):
    x = torch.randn(200, 300, device="cuda", dtype=torch.bfloat16)
    tm.quantize(x, "float8_e4m3fn", block)
    graph, scaled = capture(torch, lambda: tm.quantize(x, "float8_e4m3fn", block))
    for factor in (8, 1 / 64):
        x *= factor
        graph.replay()
        assert torch.equal(scaled.to_dense().cpu(), tm.quantize(x.cpu(), "float8_e4m3fn", block).to_dense())


def test_offsets_pass_32_bits(torch):
    x = torch.zeros(33, 1 << 26, device="cuda", dtype=torch.bfloat16)
    x[-1, -4:] = torch.tensor([1, -448, 2, 3])
    scaled = tm.quantize(x, "float8_e4m3fn", (1, 128))
    assert scaled.data[-1, -4:].float().tolist() == [1, -448, 2, 3]
    assert tm.prune(x)[-1, -4:].tolist() == [0, -448, 0, 3]
