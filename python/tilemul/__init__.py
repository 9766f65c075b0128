"""Matrix multiplies for neural networks, on NumPy, PyTorch, CuPy and JAX arrays.

Importing this package imports no array library and starts no GPU driver.
"""

from tilemul import _native
from tilemul._config import config
from tilemul._explanation import Candidate, Explanation, Refusal
from tilemul._native import devices, explain, linear, matmul
from tilemul._operands import Packed, Scaled, Sparse

__all__ = [
    "Candidate",
    "Explanation",
    "Packed",
    "Refusal",
    "Scaled",
    "Sparse",
    "config",
    "devices",
    "explain",
    "linear",
    "matmul",
]
__version__: str = _native.version
