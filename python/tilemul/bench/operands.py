"""The arrays of one case, in NumPy or in PyTorch, and the peer that multiplies them.

x and the bias are standard normal, and w is scaled as a layer's weights are, so that the product is standard
normal too and an activation sees realistic values. int8 values are normal ones, scaled to fill the type.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

import tilemul as tm
from tilemul.bench.cases import Case, Variant
from tilemul.bench.timing import Contender

_INT8_DEVIATION = 40
_COPY_ALIGNMENT = 256  # In elements. Every copy of the weights is as aligned as the first.


class Library(ABC):
    """An array library on one device."""

    @abstractmethod
    def peer_name(self, variant: Variant) -> str: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    @abstractmethod
    def fill_normal(self, array: Any, deviation: float, seed: int) -> None: ...

    @abstractmethod
    def to_float64(self, array: Any) -> Any: ...

    @abstractmethod
    def multiply(self, a: Any, b: Any, bias: Any, out: Any) -> Any:
        """The peer's product, with the bias if it is not None, in `out`."""

    def matching(self, variant: Variant) -> AbstractContextManager[None]:
        """Have the peer accumulate as the variant does."""
        return nullcontext()


class NumPyLibrary(Library):
    def peer_name(self, variant: Variant) -> str:
        from threadpoolctl import threadpool_info

        for pool in threadpool_info():
            if pool["user_api"] == "blas":
                return f"NumPy's {pool['internal_api']} {pool['version']} ({pool.get('architecture', 'any')})"
        return "NumPy"

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, dtype)

    def fill_normal(self, array: Any, deviation: float, seed: int) -> None:
        array[...] = np.random.default_rng(seed).standard_normal(array.shape, array.dtype) * deviation

    def to_float64(self, array: Any) -> Any:
        return array.astype(np.float64)

    def multiply(self, a: Any, b: Any, bias: Any, out: Any) -> Any:
        return np.matmul(a, b, out=out)


class TorchLibrary(Library):
    def __init__(self, device: str) -> None:
        try:
            import torch
        except ImportError:
            raise RuntimeError("this case is raced against PyTorch; pip install torch") from None
        self._torch = torch
        self._device = torch.device(device)

    def peer_name(self, variant: Variant) -> str:
        torch = self._torch
        if self._device.type == "cuda":
            return f"cuBLAS through PyTorch {torch.__version__}"
        if variant.dtype in ("float32", "float64"):
            return f"the BLAS in PyTorch {torch.__version__}"
        reaches_onednn = {
            "bfloat16": torch.ops.mkldnn._is_mkldnn_bf16_supported,
            "float16": torch.ops.mkldnn._is_mkldnn_fp16_supported,
            "int8": lambda: torch.cpu.get_capabilities().get("avx512_vnni"),
        }
        if reaches_onednn[variant.dtype]():
            return f"oneDNN through PyTorch {torch.__version__}"
        return (
            f"the fallback loops of PyTorch {torch.__version__}, which does not use oneDNN on this processor"
        )

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)

    def fill_normal(self, array: Any, deviation: float, seed: int) -> None:
        generator = self._torch.Generator(self._device).manual_seed(seed)
        values = self._torch.randn(array.shape, generator=generator, device=self._device)
        if array.is_floating_point():
            array.copy_(values.mul_(deviation))
        else:
            array.copy_(values.mul_(_INT8_DEVIATION).round_().clamp_(-127, 127))

    def to_float64(self, array: Any) -> Any:
        return array.double()

    def multiply(self, a: Any, b: Any, bias: Any, out: Any) -> Any:
        torch = self._torch
        if a.dtype == torch.int8:
            product = torch._int_mm(a, b, out=out)
            return product if bias is None else product.add_(bias)
        return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)

    @contextmanager
    def matching(self, variant: Variant) -> Iterator[None]:
        if self._device.type != "cuda" or variant.baseline != "peer":
            yield
            return
        self._set_cublas(variant.reduction, tf32=variant.precision == "tf32")
        try:
            yield
        finally:
            self._set_cublas("reduced_precision", tf32=False)  # PyTorch's defaults.

    def _set_cublas(self, reduction: str, tf32: bool) -> None:
        cuda = self._torch.backends.cuda
        allow_splitk = reduction != "batch_invariant"
        pair = (reduction == "reduced_precision", allow_splitk)
        cuda.matmul.allow_bf16_reduced_precision_reduction = pair
        cuda.matmul.allow_fp16_reduced_precision_reduction = pair
        cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
        # Only cuBLASLt can be told not to split K.
        cuda.preferred_blas_library("default" if allow_splitk else "cublaslt")


def activate(values: Any, activation: str | None) -> Any:
    """Apply an activation as a PyTorch model would, one operator at a time."""
    if activation is None:
        return values
    from torch.nn import functional

    if activation == "gelu_tanh":
        return functional.gelu(values, approximate="tanh")
    if activation in ("relu", "gelu", "silu"):
        return getattr(functional, activation)(values)
    gate, up = values.chunk(2, dim=-1)
    if activation == "swiglu_clamped":
        gate = gate.clamp(max=7)
        return gate * (1.702 * gate).sigmoid() * (up.clamp(-7, 7) + 1)
    return (functional.silu(gate) if activation == "swiglu" else functional.gelu(gate)) * up


class Operands:
    """`a` is [M, K] and each of `weights` is [K, N], whatever the order of their storage."""

    def __init__(self, library: Library, case: Case, copies: int) -> None:
        """Allocate the arrays, with nothing in them."""
        variant = case.variant
        self.library = library
        self.case = case
        self.a = self._matrix(library.empty((case.m * case.k,), variant.dtype), case.m, variant.layout[0])
        size = case.n * case.k
        padded_size = math.ceil(size / _COPY_ALIGNMENT) * _COPY_ALIGNMENT
        self._pool = library.empty((copies, padded_size), variant.dtype)[:, :size]
        self.weights = [self._matrix(copy, case.k, variant.layout[1]) for copy in self._pool]
        self.bias = library.empty((case.n,), variant.out_dtype)
        self._out = library.empty((case.m * case.n,), variant.out_dtype)

    @staticmethod
    def _matrix(flat: Any, rows: int, letter: str) -> Any:
        return flat.reshape(rows, -1) if letter == "n" else flat.reshape(-1, rows).T

    def fill(self) -> "Operands":
        self.library.fill_normal(self.a, 1, seed=1)
        self.library.fill_normal(self.bias, 1, seed=2)
        self.library.fill_normal(self._pool[0], self.case.k**-0.5, seed=3)
        self._pool[1:] = self._pool[0]
        return self

    def out(self, case: Case) -> Any:
        """Where contenders write. They share the memory, so that neither has the luckier addresses."""
        return self._out[: case.m * case.out_columns].reshape(case.m, case.out_columns)

    def prepare(self, case: Case) -> str:
        """Compile tilemul's kernel for `case`, which has these operands, and return its name."""
        keywords = case.variant.keywords(self.bias)
        return tm._native.prepare(self.a, self.weights[0], out=self.out(case), **keywords)

    def ours(self, case: Case) -> Contender:
        keywords = {"out": self.out(case), **case.variant.keywords(self.bias)}
        return lambda copy: tm.matmul(self.a, self.weights[copy], **keywords)

    def peer(self) -> Contender:
        variant = self.case.variant
        bias = self.bias if variant.bias else None
        product = self.out(self.case.plain())
        multiply = self.library.multiply
        return lambda copy: activate(multiply(self.a, self.weights[copy], bias, product), variant.activation)
