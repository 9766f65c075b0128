"""Which precision settings a multiply runs under.

They are read when it runs, so compiled code follows a change. A backward pass gets those of its forward pass,
though it runs later and, on a GPU, on a thread that does not see the caller's tm.config.patch(). Autograd
numbers its nodes in order, and makes each just before its forward pass runs, be that one operator or a whole
compiled graph. So the first multiply after a node was made files its settings under that node's number.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from tilemul import _native

Precision = dict[str, Any]  # Keywords of a multiply.
Reader = Callable[[torch.dtype, bool], Precision]

_MOST_RECORDS = 1 << 16  # Of multiplies between a forward pass and its backward pass.
_next_node_number = torch._C._autograd._get_sequence_nr
_running_node = torch._C._current_autograd_node
_SWITCH_PAIRS = {
    torch.float16: torch._C._get_cublas_allow_fp16_reduced_precision_reduction,
    torch.bfloat16: torch._C._get_cublas_allow_bf16_reduced_precision_reduction,
}
_OWN_REDUCTIONS = {torch.float16: "reduction_float16", torch.bfloat16: "reduction_bfloat16"}


class _Filed(threading.local):
    """The newest node that this thread has filed for, by kind of multiply."""

    def __init__(self) -> None:
        self.newest: dict[object, int] = {}


_filed = _Filed()
_records: OrderedDict[tuple[int, object], Precision] = OrderedDict()


def _reduction_setting(dtype: torch.dtype, scope: str) -> Any:
    own = _OWN_REDUCTIONS.get(dtype)
    return (own and _native.get_setting(scope + own)) or _native.get_setting(scope + "reduction")


def from_settings(dtype: torch.dtype, on_gpu: bool) -> Precision:
    """What tm.config says."""
    scope = "cuda." if on_gpu else "cpu."
    return {
        "reduction": _reduction_setting(dtype, scope),
        "tf32": _native.get_setting(scope + "tf32"),
        "fast_accum": _native.get_setting(scope + "fast_accum"),
    }


def from_switches(dtype: torch.dtype, on_gpu: bool) -> Precision:
    """What PyTorch's switches say. They only permit, so a stricter reduction in tm.config stands."""
    reduction = _reduction_setting(dtype, "cuda." if on_gpu else "cpu.")
    if dtype in _SWITCH_PAIRS:
        allow_reduced_precision, allow_splitk = _SWITCH_PAIRS[dtype]()
        if not allow_splitk:
            reduction = "batch_invariant"
        elif not allow_reduced_precision and reduction == "reduced_precision":
            reduction = "deterministic"
    # The older switches raise once this one has been set, but setting them shows here.
    tf32 = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return {"reduction": reduction, "tf32": tf32}


def in_force(kind: str, read: Reader, dtype: torch.dtype, on_gpu: bool) -> Precision:
    """What `read` gives now, or in a backward pass what it gave the forward pass. The result is shared."""
    key = (kind, dtype, on_gpu)
    node = _running_node()
    precision = None if node is None else _records.get((node._sequence_nr(), key))
    if precision is None:
        precision = read(dtype, on_gpu)
    newest = _next_node_number() - 1
    if _filed.newest.get(key) != newest:
        _filed.newest[key] = newest
        _records[newest, key] = precision
        if len(_records) > _MOST_RECORDS:
            _records.popitem(last=False)
    return precision
