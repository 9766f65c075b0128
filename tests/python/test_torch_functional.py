"""The functions with PyTorch's signatures."""

import numpy as np
import pytest

import tilemul as tm
from support import integers, on, two_of_four

torch = pytest.importorskip("torch")


@on("torch-cpu", "torch-cuda")
def test_mixed_dtypes_linear(xp):
    x, codes, scale, bias = integers(2, 3, 40), integers(6, 40), 2 ** integers(6), integers(6, seed=1)
    arguments = xp.array(x), xp.array(codes, "int8"), xp.array(scale)
    result = tm.torch.mixed_dtypes_linear(*arguments, bias=xp.array(bias), activation="relu")
    xp.check(result, np.maximum(x @ codes.T * scale + bias, 0))
    packed, values = xp.int4(6, 40)
    xp.check(tm.torch.mixed_dtypes_linear(xp.array(x), packed, None, activation="none"), x @ values.T)
    with pytest.raises(TypeError, match="before PyTorch reordered"):
        tm.torch.mixed_dtypes_linear(xp.array(x), packed.codes, xp.array(scale))


@on("torch-cpu", "torch-cuda")
def test_semi_structured_products(xp):
    w, b, line = two_of_four(6, 40), integers(40, 6), integers(6)
    sparse, dense, addend = tm.compress(xp.array(w)), xp.array(b), xp.array(line)
    xp.check(tm.torch.sparse_semi_structured_mm(sparse.values, sparse.positions, dense), w @ b)
    result = tm.torch.sparse_semi_structured_addmm(addend, sparse, None, dense, alpha=2, beta=3)
    xp.check(result, 2 * w @ b + 3 * line[:, None])
    result = tm.torch.sparse_semi_structured_linear(dense.T, sparse, None, bias=addend, activation="relu")
    xp.check(result, np.maximum(b.T @ w.T + line, 0))

    sparse, dense = tm.compress(xp.array(20 * w, "int8")), xp.array(b, "int8")
    xp.check(tm.torch.sparse_semi_structured_mm(sparse, None, dense), np.clip(20 * w @ b, -128, 127), "int8")
    xp.check(
        tm.torch.sparse_semi_structured_mm(sparse, None, dense, out_dtype=torch.int32), 20 * w @ b, "int32"
    )
    with pytest.raises(TypeError, match="another layout"):
        tm.torch.sparse_semi_structured_mm(sparse.values, sparse.positions.view(torch.int16), dense)
