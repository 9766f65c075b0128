"""The names by which every command is told how a multiply's operands are stored and summed."""

from typing import Any, Literal, NamedTuple

from tilemul._convert import compress, pack, prune, quantize
from tilemul._operands import PackedFormat


class Recipe(NamedTuple):
    """How one operand is stored. The default is dense."""

    scaled: str = ""  # The dtype of its elements.
    block: tuple[int, int] = (-1, -1)
    scale_dtype: str = "float32"
    packed: PackedFormat | Literal[""] = ""
    symmetric: bool = True
    sparse: bool = False

    def convert(self, dense: Any) -> Any:
        """The operand that is made from an array [..., rows, K]."""
        if self.packed:
            return pack(dense, self.packed, group_size=self.block[1], symmetric=self.symmetric)
        operand = prune(dense) if self.sparse else dense
        if self.scaled:
            operand = quantize(operand, self.scaled, self.block, scale_dtype=self.scale_dtype)
        return compress(operand) if self.sparse else operand


_FP8: PackedFormat = "float8_e4m3fn"
_MXFP8 = Recipe(_FP8, (1, 32), "float8_e8m0fnu")
_MXFP4 = Recipe(packed="mxfp4", block=(1, 32))
_NVFP4 = Recipe(packed="nvfp4", block=(1, 16))

# Of x and of w.
FORMATS = {
    "dense": (Recipe(), Recipe()),
    "fp8-tensor": (Recipe(_FP8), Recipe(_FP8)),
    "fp8-row": (Recipe(_FP8, (1, -1)), Recipe(_FP8, (1, -1))),
    "fp8-block": (Recipe(_FP8, (1, 128)), Recipe(_FP8, (128, 128))),
    "mxfp8": (_MXFP8, _MXFP8),
    "mxfp4": (_MXFP4, _MXFP4),
    "nvfp4": (_NVFP4, _NVFP4),
    "int8-row": (Recipe("int8", (1, -1)), Recipe("int8", (1, -1))),
    "int4-weights": (Recipe(), Recipe(packed="int4", block=(1, 128))),
    "int4-asymmetric": (Recipe(), Recipe(packed="int4", block=(1, 128), symmetric=False)),
    "int8-weights": (Recipe(), Recipe(packed="int8", block=(1, -1))),
    "fp8-weights": (Recipe(), Recipe(packed=_FP8, block=(1, -1))),
    "mxfp4-weights": (Recipe(), _MXFP4),
    "nvfp4-weights": (Recipe(), _NVFP4),
    "nf4-weights": (Recipe(), Recipe(packed="nf4", block=(1, 64))),
    "int4-fp8": (Recipe(_FP8, (1, -1)), Recipe(packed="int4", block=(1, 128))),
    "mxfp4-fp8": (Recipe(_FP8, (1, -1)), _MXFP4),
    "sparse": (Recipe(), Recipe(sparse=True)),
    "sparse-fp8": (Recipe(_FP8), Recipe(_FP8, sparse=True)),
}

Precision = Literal["bf16", "fp16", "tf32", "int8", "f32", "f64"]
DTYPES: dict[str, str] = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "tf32": "float32",
    "int8": "int8",
    "f32": "float32",
    "f64": "float64",
}
REDUCTIONS = ("deterministic", "batch_invariant", "reduced_precision")
