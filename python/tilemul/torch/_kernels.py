"""The kernels that enable() puts in place of PyTorch's: each runs a call on tilemul, or passes it on.

Every call is counted. None is passed on because of a bad setting, or where batch invariance is demanded.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilemul import _native, _sycl
from tilemul._operands import Scaled
from tilemul.torch import _aten, _aten_scaled, _gpus, _precision
from tilemul.torch._aten import Declined, Multiply

Kernel = Callable[..., Any]  # Takes the dispatcher's key set, and then the operator's arguments.

_MOST_REASONS = 256  # A reason may name shapes, which need not repeat.
_UNTIMED = "the product is large, and tilemul's kernels have not been timed on this kind of GPU"
_OWN_FORMAT = "its weights are in a format of PyTorch's own"
_UNKNOWN_SCALES = "tilemul does not know how PyTorch lays out its scales on xpu"


@dataclass
class Report:
    """Counts of calls: those that tilemul ran by operator, and the others by (operator, reason).

    The back end of torch.compile also counts the multiplies that it folded, and the lists that it made.
    """

    rerouted: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)
    folded: Counter[str] = field(default_factory=Counter)
    listed: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [f"{calls:8}  {operator} ran on tilemul" for operator, calls in self.rerouted.most_common()]
        lines += [f"{calls:8}  folded into {what}" for what, calls in self.folded.most_common()]
        lines += [f"{calls:8}  one list of {what}" for what, calls in self.listed.most_common()]
        lines += [
            f"{calls:8}  {operator} was left to PyTorch: {reason}"
            for (operator, reason), calls in self.fallbacks.most_common()
        ]
        return "\n".join(lines) or "No call has reached tilemul."


counts = Report()


def _count_fallback(operator: str, reason: str) -> None:
    if len(counts.fallbacks) >= _MOST_REASONS and (operator, reason) not in counts.fallbacks:
        reason = "another reason"
    counts.fallbacks[operator, reason] += 1


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _elements(operand: Any) -> Tensor:
    return operand.data if type(operand) is Scaled else operand


def _demands_invariance(tensor: Tensor) -> bool:
    dtype, scope = tensor.dtype, _precision.scope_of(tensor)
    reduction: str | None = _precision.for_aten(dtype, scope).get("reduction")
    return (reduction or _precision.reduction_setting(dtype, scope)) == "batch_invariant"


def _check_gpu(elements: Tensor, precision: _precision.Precision) -> None:
    if not _gpus.has_kernels(elements.get_device()):
        raise Declined("tilemul has no kernels for this GPU")
    dtype = elements.dtype
    is_wide = dtype == torch.float64 or (dtype == torch.float32 and not precision["tf32"])
    if is_wide and not _demands_invariance(elements):
        raise Declined("on a GPU, float64 and float32 without tf32 are left to cuBLAS")


def _check_xpu(elements: Tensor) -> None:
    """Only a verdict counts here, and not the setting that forces tilemul's own calls."""
    try:
        reason = _sycl.why_off(_sycl.torch_xpu_index(elements), "torch")
    except RuntimeError as error:
        reason = str(error)
    if reason:
        raise Declined(reason)
    if elements.dtype in (torch.float64, torch.float32) and not _demands_invariance(elements):
        raise Declined("on xpu, float64 and float32 are left to oneDNN")


def _is_served(a: Any, b: Any, keywords: dict[str, Any]) -> bool:
    try:
        return _native.explain(a, b, **keywords).kernel is not None
    except (NotImplementedError, TypeError, ValueError):
        return False


def _multiply(a: Any, b: Any, keywords: dict[str, Any]) -> Tensor:
    """Raises Declined where the extension refuses the arguments, which it does before it writes anything."""
    verb: Any = _native.grouped_matmul if "offsets" in keywords else _native.matmul
    try:
        return verb(a, b, **keywords)
    except (NotImplementedError, TypeError, ValueError) as error:
        # The same types report a bad setting, which a product that cannot be wrong then meets too.
        one = _elements(a).new_empty((1, 1), dtype=torch.bfloat16)
        try:
            _native.explain(one, one)
        except (NotImplementedError, TypeError, ValueError) as bad_setting:
            raise bad_setting from None
        if isinstance(error, ValueError) and _is_served(a, b, keywords):
            raise
        raise Declined(str(error)) from None


def _run(a: Any, b: Any, keywords: dict[str, Any]) -> Tensor:
    elements = _elements(a)
    precision = _precision.for_aten(elements.dtype, _precision.scope_of(elements))
    if elements.is_cuda:
        _check_gpu(elements, precision)
    elif elements.is_xpu:
        _check_xpu(elements)
    out = keywords.get("out")
    if out is not None and out.numel() == 0 and "offsets" not in keywords:  # It asks to be resized.
        result = _run(a, b, {**keywords, "out": None})
        if (out.dtype, out.device) != (result.dtype, result.device):
            raise Declined("out has another dtype or device")
        return out.resize_(result.shape).copy_(result)
    if not torch.is_grad_enabled() and forward_ad._current_level < 0:
        return _multiply(a, b, precision | keywords)
    # Autograd has already recorded this call, but the extension would refuse the tensors that it tracks.
    backward, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    torch._C._set_grad_enabled(False)
    torch._C._set_fwd_grad_enabled(False)
    try:
        return _multiply(a, b, precision | keywords)
    finally:
        torch._C._set_grad_enabled(backward)
        torch._C._set_fwd_grad_enabled(forward)


def _pass_on(
    operator: str, reason: str, fallback: Kernel, keyset: Any, *arguments: Any, **keywords: Any
) -> Any:
    tensors = list(_tensors(arguments))
    rounds_sums = (
        any(each.is_floating_point() or each.is_complex() for each in tensors)
        and all(each.numel() for each in tensors)
        and keywords.get("alpha") != 0
    )
    if rounds_sums and _demands_invariance(tensors[0]):
        raise RuntimeError(
            f"{operator} cannot be batch invariant: {reason}. To run it on PyTorch's kernel, call it "
            "inside `with tilemul.torch.disable():`"
        )
    result = fallback(keyset, *arguments, **keywords)
    _count_fallback(operator, reason)
    return result


def _is_faster_on_pytorch(a: Any, b: Any, keywords: dict[str, Any]) -> bool:
    elements, offsets = _elements(a), keywords.get("offsets")
    return (
        (elements.is_xpu or _gpus.is_untimed(elements.get_device()))
        and _gpus.is_large(a, b, offsets)
        and not _gpus.would_break_capture(offsets)
        and not _demands_invariance(elements)
    )


def _clear_uncovered(result: Tensor, a: Any, b: Any, offsets: Tensor | None) -> Tensor:
    """PyTorch leaves the lines after the last offset unwritten, where we promise zeros."""
    if offsets is None or a.ndim == b.ndim:
        return result
    lines = result if a.ndim == 2 else result.mT
    is_uncovered = torch.arange(lines.shape[0], device=lines.device) >= offsets[-1]
    lines.masked_fill_(is_uncovered.unsqueeze(-1), 0)
    return result


def translating(
    operator: str, translate: Callable[..., Multiply], fallback: Kernel, *, is_timed_by_caller: bool = False
) -> Kernel:
    def kernel(keyset: Any, *arguments: Any, **keywords: Any) -> Tensor:
        try:
            a, b, own = translate(*arguments, **keywords)
            if not is_timed_by_caller and _is_faster_on_pytorch(a, b, own):
                try:
                    result = fallback(keyset, *arguments, **keywords)
                except (RuntimeError, ValueError):
                    pass  # PyTorch has limits on shapes, layouts and GPUs that we do not have.
                else:
                    _count_fallback(operator, _UNTIMED)
                    return _clear_uncovered(result, a, b, own.get("offsets"))
            result = _run(a, b, own)
        except Declined as refusal:
            reason = str(refusal)
        else:
            counts.rerouted[operator] += 1
            return result
        return _pass_on(operator, reason, fallback, keyset, *arguments, **keywords)

    return kernel


def _translating_mm(operator: str, fallback: Kernel) -> Kernel:
    """An eager decoding step is bound by the host, and nearly all its products are plain 16-bit `mm`s."""
    general = translating(operator, _aten.TRANSLATIONS["mm"], fallback)

    def kernel(keyset: Any, a: Tensor, b: Tensor) -> Tensor:
        if (
            a.ndim == b.ndim == 2
            and not torch.is_grad_enabled()
            and _precision.is_up_to_settings(a.dtype, _precision.scope_of(a))
            and not (_gpus.is_untimed(a.get_device()) and _gpus.is_large(a, b))
            and forward_ad._current_level < 0
        ):
            try:
                result = _native.matmul(a, b)
            except (NotImplementedError, TypeError, ValueError) as error:
                if isinstance(error, ValueError) and _is_served(a, b, {}):
                    raise
            else:
                counts.rerouted[operator] += 1
                return result
        return general(keyset, a, b)

    return kernel


def _decomposing(operator: str, decompose: Callable[..., Any], fallback: Kernel) -> Kernel:
    def kernel(keyset: Any, *arguments: Any, **keywords: Any) -> Any:
        first = next(_tensors(arguments))
        reason = "it is rerouted only for batch invariance"
        if _demands_invariance(first):
            try:
                return decompose(*arguments, **keywords)  # The operators that this calls are counted.
            except Declined as refusal:
                reason = str(refusal)
        return _pass_on(operator, reason, fallback, keyset, *arguments, **keywords)

    return kernel


def _passing_on(reason: str, operator: str, fallback: Kernel) -> Kernel:
    return functools.partial(_pass_on, operator, reason, fallback)


# By operator, what makes its kernel from its qualified name and from the kernel that it replaces.
MAKERS: dict[str, Callable[..., Kernel]] = {
    **{
        name: functools.partial(translating, translate=translate)
        for name, translate in (_aten.TRANSLATIONS | _aten_scaled.TRANSLATIONS).items()
    },
    **{name: functools.partial(_decomposing, decompose=each) for name, each in _aten.DECOMPOSITIONS.items()},
    **dict.fromkeys(_aten.IN_OWN_FORMATS, functools.partial(_passing_on, _OWN_FORMAT)),
    "mm": _translating_mm,
}
XPU_MAKERS: dict[str, Callable[..., Kernel]] = {
    **MAKERS,
    **dict.fromkeys(_aten_scaled.TRANSLATIONS, functools.partial(_passing_on, _UNKNOWN_SCALES)),
    "mm": functools.partial(translating, translate=_aten.TRANSLATIONS["mm"]),
}
