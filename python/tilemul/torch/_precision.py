"""Which precision settings a multiply runs under.

They are read when it runs, so compiled code follows a change. A backward pass gets those of its forward pass,
though it runs later and, on a GPU, on a thread that does not see the caller's tm.config.patch(). Autograd
numbers its nodes in order, and makes each just before its forward pass runs, be that one operator or a whole
compiled graph. So the first multiply after a node was made files its settings under that node's number.
"""

import threading
from collections import OrderedDict
from typing import Any

import torch

from tilemul import _native

Precision = dict[str, Any]  # Keywords of a multiply.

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


def from_settings(dtype: torch.dtype, on_gpu: bool) -> Precision:
    """What tm.config says."""
    scope, own = "cuda." if on_gpu else "cpu.", _OWN_REDUCTIONS.get(dtype)
    return {
        "reduction": (own and _native.get_setting(scope + own)) or _native.get_setting(scope + "reduction"),
        "tf32": _native.get_setting(scope + "tf32"),
        "fast_accum": _native.get_setting(scope + "fast_accum"),
    }


def from_switches(dtype: torch.dtype, on_gpu: bool) -> Precision:
    """What PyTorch's switches demand. They only permit a reduction, so a stricter one in tm.config stands."""
    if dtype == torch.float32:
        # The older switches raise once this one has been set, but setting them shows here.
        return {"tf32": torch.backends.cuda.matmul.fp32_precision == "tf32"}
    if dtype in _SWITCH_PAIRS:
        allow_reduced_precision, allow_splitk = _SWITCH_PAIRS[dtype]()
        if not allow_splitk:
            return {"reduction": "batch_invariant"}
        if not allow_reduced_precision and from_settings(dtype, on_gpu)["reduction"] == "reduced_precision":
            return {"reduction": "deterministic"}
    return {}


def is_up_to_settings(kind: str, dtype: torch.dtype, on_gpu: bool) -> bool:
    """A quick test that from_switches() and in_force() would give nothing and file nothing."""
    switches = _SWITCH_PAIRS.get(dtype)
    return (
        switches is not None
        and switches() == (True, True)
        and _filed.newest.get((kind, dtype, on_gpu)) == _next_node_number() - 1
        and _running_node() is None
    )


def in_force(kind: str, demanded: Precision, dtype: torch.dtype, on_gpu: bool) -> Precision:
    """`demanded`, or in a backward pass all that held in the forward pass. The result is shared.

    What the result leaves out is up to tm.config. Inference makes no nodes, and so reads no setting here.
    """
    key = (kind, dtype, on_gpu)
    node = _running_node()
    precision = demanded if node is None else _records.get((node._sequence_nr(), key), demanded)
    newest = _next_node_number() - 1
    if _filed.newest.get(key) != newest:
        _filed.newest[key] = newest
        _records[newest, key] = from_settings(dtype, on_gpu) | precision
        if len(_records) > _MOST_RECORDS:
            _records.popitem(last=False)
    return precision
