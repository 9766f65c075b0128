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

from tilemul import _dispatch, _native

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
_records: OrderedDict[tuple[int, str], dict[object, Precision]] = (
    OrderedDict()
)  # By node and kind of multiply.


def scope_of(tensor: torch.Tensor) -> str:
    """The scope of tm.config that holds for it."""
    return "cuda" if tensor.is_cuda else "xpu" if tensor.is_xpu else "cpu"


def reduction_setting(dtype: torch.dtype, scope: str) -> str:
    own = _OWN_REDUCTIONS.get(dtype)
    return str((own and _native.get_setting(f"{scope}.{own}")) or _native.get_setting(f"{scope}.reduction"))


def _from_settings(dtype: torch.dtype, scope: str) -> Precision:
    """What tm.config says."""
    return {
        "reduction": reduction_setting(dtype, scope),
        "tf32": _native.get_setting(f"{scope}.tf32"),
        "fast_accum": _native.get_setting(f"{scope}.fast_accum"),
    }


def _from_mode() -> Precision:
    reduction = _dispatch.demanded_reduction()
    return {} if reduction is None else {"reduction": reduction}


def for_operator(dtype: torch.dtype, scope: str) -> Precision:
    """For tilemul::matmul, and for the layers that have a backward pass of their own."""
    return _in_force("operator", _from_mode(), dtype, scope)


def for_aten(dtype: torch.dtype, scope: str) -> Precision:
    """For PyTorch's operators. A switch only permits a reduction, so a stricter one in tm.config stands."""
    demanded = _from_mode()
    if dtype == torch.float32:
        # The older switches raise once this one has been set, but setting them shows here.
        demanded["tf32"] = torch.backends.cuda.matmul.fp32_precision == "tf32"
    elif not demanded and dtype in _SWITCH_PAIRS:
        allow_reduced_precision, _ = _SWITCH_PAIRS[dtype]()
        if not allow_reduced_precision and reduction_setting(dtype, scope) == "reduced_precision":
            demanded["reduction"] = "deterministic"
    return _in_force("aten", demanded, dtype, scope)


def is_up_to_settings(dtype: torch.dtype, scope: str) -> bool:
    """A quick test that for_aten() would give nothing and file nothing."""
    switches = _SWITCH_PAIRS.get(dtype)
    return (
        switches is not None
        and switches()[0]
        and _dispatch.demanded_reduction() is None
        and _filed.newest.get(("aten", dtype, scope)) == _next_node_number() - 1
        and _running_node() is None
    )


def _in_force(kind: str, demanded: Precision, dtype: torch.dtype, scope: str) -> Precision:
    """`demanded`, or in a backward pass all that held in the forward pass. The result is shared.

    What the result leaves out is up to tm.config. Inference makes no nodes, and so reads no setting here.
    """
    node, precision = _running_node(), demanded
    if node is not None and (record := _records.get((node._sequence_nr(), kind))):
        # A layer that multiplied in FP8 may pass its gradient on in another dtype.
        other = next(iter(record.values()))
        precision = record.get((dtype, scope)) or demanded | {"reduction": other["reduction"]}
    key, newest = (kind, dtype, scope), _next_node_number() - 1
    if _filed.newest.get(key) != newest:
        filed = _from_settings(dtype, scope) | precision
        _filed.newest[key] = newest
        _records[newest, kind] = _records.get((newest, kind), {}) | {(dtype, scope): filed}
        if len(_records) > _MOST_RECORDS:
            _records.popitem(last=False)
    return precision
