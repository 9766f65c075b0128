"""Matrix multiplies for neural networks, on NumPy, PyTorch, CuPy and JAX arrays.

Importing this package imports no array library and starts no GPU driver.
"""

from tilemul import _native
from tilemul._config import config
from tilemul._convert import Pruned, apply_mask, compress, pack, prune, prune_and_compress, quantize
from tilemul._explanation import Candidate, Explanation, Refusal
from tilemul._native import devices, explain, grouped_linear, grouped_matmul, linear, matmul, matmul_many
from tilemul._operands import Packed, Scaled, Sparse

__all__ = [
    "Candidate",
    "Explanation",
    "Packed",
    "Pruned",
    "Refusal",
    "Scaled",
    "Sparse",
    "apply_mask",
    "compress",
    "config",
    "devices",
    "explain",
    "grouped_linear",
    "grouped_matmul",
    "linear",
    "matmul",
    "matmul_many",
    "pack",
    "prune",
    "prune_and_compress",
    "quantize",
]
__version__: str = _native.version
