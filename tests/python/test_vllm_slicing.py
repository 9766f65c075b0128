"""How the plug-in for vLLM divides a weight among ranks. tests/vllm has the tests that need vLLM."""

import dataclasses

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")

from tilemul.vllm._slicing import cut  # noqa: E402

FP8 = "float8_e4m3fn"
ENCODERS = {
    "fp8_tensor": lambda w: tm.quantize(w, FP8, (-1, -1)),
    "fp8_block": lambda w: tm.quantize(w, FP8, (128, 128)),
    "mxfp8": lambda w: tm.quantize(w, FP8, (1, 32), scale_dtype="float8_e8m0fnu"),
    "int8_row": lambda w: tm.pack(w, "int8", -1),
    "int4": lambda w: tm.pack(w, "int4", 128, symmetric=False),
    "mxfp4": lambda w: tm.pack(w, "mxfp4"),
    "nvfp4": lambda w: tm.pack(w, "nvfp4"),
}


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_a_part_keeps_its_values(name, ranks):
    torch.manual_seed(0)
    weight, width = ENCODERS[name](torch.randn(384, 384)), 384 // ranks
    for part in (slice(first, first + width) for first in range(0, 384, width)):
        for rows, columns in ((part, slice(0, 384)), (slice(0, 384), part)):
            found = tm.concatenate([cut(weight, rows, columns)])
            assert torch.equal(found.to_dense(), weight.to_dense()[rows, columns])


def test_what_cannot_be_divided_is_refused():
    weight = tm.pack(torch.ones(8, 256), "int4")
    with pytest.raises(NotImplementedError, match="48 columns would divide its groups of 128"):
        cut(weight, slice(0, 8), slice(48, 96))
    reordered = dataclasses.replace(weight, order=torch.arange(256, dtype=torch.int32).flip(0))
    assert cut(reordered, slice(0, 4), slice(0, 256)).shape == (4, 256)
    with pytest.raises(NotImplementedError, match="act-order"):
        cut(reordered, slice(0, 8), slice(0, 128))
