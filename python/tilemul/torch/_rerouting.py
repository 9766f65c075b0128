"""enable() and disable(): tilemul's kernels in place of PyTorch's, in the whole process.

They are registered for a device's own dispatch key, below autograd, autocast, tracing and tensor subclasses,
all of which therefore work unchanged. Whatever they decline goes to the kernel that they replaced.
"""

import contextlib
import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilemul import _native
from tilemul._config import config
from tilemul._operands import Scaled
from tilemul.torch import _precision
from tilemul.torch._aten import TRANSLATIONS, Declined, Multiply

_DISPATCH_KEYS = {"cuda": "CUDA", "cpu": "CPU"}
# The extension raises these before it writes anything.
_REFUSALS = (Declined, NotImplementedError, TypeError, ValueError)
_MOST_REASONS = 256  # A reason may name shapes, which need not repeat.


@dataclass
class Report:
    """Counts of calls: those that tilemul ran by operator, and the others by (operator, reason)."""

    rerouted: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [f"{calls:8}  {operator} ran on tilemul" for operator, calls in self.rerouted.most_common()]
        lines += [
            f"{calls:8}  {operator} was left to PyTorch: {reason}"
            for (operator, reason), calls in self.fallbacks.most_common()
        ]
        return "\n".join(lines) or "No call has reached tilemul."


class _State(NamedTuple):
    devices: frozenset[str] = frozenset()
    reduction: str | None = None


_state = _State()
_libraries: dict[str, Any] = {}
_changing = threading.Lock()
_counts = Report()


@functools.cache
def _has_kernels(gpu_index: int) -> bool:
    return f"cuda:{gpu_index}" in _native.devices()


def _check_gpu(elements: Tensor, precision: _precision.Precision) -> None:
    if not _has_kernels(elements.get_device()):
        raise Declined("tilemul has no kernels for this GPU")
    dtype = elements.dtype
    if dtype == torch.float64 or (dtype == torch.float32 and not precision["tf32"]):
        reduction = precision.get("reduction") or _precision.from_settings(dtype, True)["reduction"]
        if reduction != "batch_invariant":
            raise Declined("on a GPU, float64 and float32 without tf32 are left to cuBLAS")


def _run(a: Any, b: Any, keywords: dict[str, Any]) -> Tensor:
    elements = a.data if type(a) is Scaled else a
    dtype, on_gpu = elements.dtype, elements.is_cuda
    demanded = _precision.from_switches(dtype, on_gpu)
    if _state.reduction is not None:
        demanded["reduction"] = _state.reduction
    precision = _precision.in_force("aten", demanded, dtype, on_gpu)
    if on_gpu:
        _check_gpu(elements, precision)
    verb: Any = _native.grouped_matmul if "offsets" in keywords else _native.matmul
    out = keywords.get("out")
    if out is not None and out.numel() == 0 and "offsets" not in keywords:  # It asks to be resized.
        result = _run(a, b, {**keywords, "out": None})
        if (out.dtype, out.device) != (result.dtype, result.device):
            raise Declined("out has another dtype or device")
        return out.resize_(result.shape).copy_(result)
    if not torch.is_grad_enabled():
        return verb(a, b, **precision | keywords)
    # Autograd has already recorded this call, but the extension would refuse the tensors that it tracks.
    torch._C._set_grad_enabled(False)
    try:
        return verb(a, b, **precision | keywords)
    finally:
        torch._C._set_grad_enabled(True)


def _make_kernel(operator: str, translate: Callable[..., Multiply], fallback: Any) -> Callable[..., Tensor]:
    def kernel(keyset: Any, *arguments: Any, **keywords: Any) -> Tensor:
        try:
            result = _run(*translate(*arguments, **keywords))
        except _REFUSALS as refusal:
            reason = str(refusal)
        else:
            _counts.rerouted[operator] += 1
            return result
        result = fallback(keyset, *arguments, **keywords)
        if len(_counts.fallbacks) >= _MOST_REASONS and (operator, reason) not in _counts.fallbacks:
            reason = "another reason"
        _counts.fallbacks[operator, reason] += 1
        if _state.reduction == "batch_invariant" and result.is_floating_point() and result.numel():
            warnings.warn(f"{operator} is not batch invariant: {reason}", RuntimeWarning, stacklevel=2)
        return result

    return kernel


def _with_shortcut(general: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An eager decoding step is bound by the host, and nearly all its products are plain 16-bit `mm`s."""

    def kernel(keyset: Any, a: Tensor, b: Tensor) -> Tensor:
        is_plain = _state.reduction is None and a.ndim == b.ndim == 2 and not torch.is_grad_enabled()
        if is_plain and _precision.is_up_to_settings("aten", a.dtype, a.is_cuda):
            try:
                result = _native.matmul(a, b)
            except _REFUSALS:
                return general(keyset, a, b)
            _counts.rerouted["aten::mm"] += 1
            return result
        return general(keyset, a, b)

    return kernel


def _register(key: str) -> Any:
    library = torch.library.Library("aten", "IMPL")
    for name, translate in TRANSLATIONS.items():
        operator = f"aten::{name}"
        # What PyTorch lacks on this device stays lacking, so that a program means the same without us.
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator, key):
            kernel = _make_kernel(operator, translate, torch.library.get_kernel(operator, key).call_boxed)
            kernel = _with_shortcut(kernel) if name == "mm" else kernel
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                library.impl(name, kernel, key, with_keyset=True, allow_override=True)
    return library


def _change_to(state: _State) -> _State:
    """Returns the state before."""
    global _state
    with _changing:
        for device in _libraries.keys() - state.devices:
            _libraries.pop(device)._destroy()
        for device in state.devices - _libraries.keys():
            _libraries[device] = _register(_DISPATCH_KEYS[device])
        previous, _state = _state, state
    return previous


def enable(
    devices: Iterable[str] = ("cuda",), *, reduction: Any = None
) -> contextlib.AbstractContextManager[object]:
    """Run PyTorch's mm, addmm, bmm and their kin on tilemul, from now on and on every thread.

    devices: "cuda", "cpu" or both.
    reduction: takes the place of PyTorch's reduced-precision switches, and of tm.config's setting.

    In a `with` statement, the end of the block brings back the state before.
    """
    chosen = frozenset([devices] if isinstance(devices, str) else devices)
    if not chosen <= _DISPATCH_KEYS.keys():
        raise ValueError(f'devices is {devices!r}; pass ["cuda"], ["cpu"] or both')
    if reduction is not None:
        with config.patch(reduction=reduction):  # Checks any of the spellings, and gives the mode's name.
            reduction = config.reduction
    undo = contextlib.ExitStack()
    undo.callback(_change_to, _change_to(_State(chosen, reduction)))
    return undo


def disable() -> contextlib.AbstractContextManager[object]:
    """Give PyTorch its own kernels back, for good or for a `with` block."""
    return enable(devices=())


def report(*, reset: bool = False) -> Report:
    """What has been rerouted, and what was left to PyTorch and why. `reset` starts the counts again."""
    counts = Report(_counts.rerouted.copy(), _counts.fallbacks.copy())
    if reset:
        _counts.rerouted.clear()
        _counts.fallbacks.clear()
    return counts


_external_mm = _make_kernel(
    "external_matmul", TRANSLATIONS["mm.out"], lambda keyset, a, b, out: torch.mm(a, b, out=out)
)


def tilemul_mm(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    """Inductor's generated code and its logs call it by this name."""
    return _external_mm(None, a, b, out=out)


def offer_to_inductor() -> None:
    """Have torch.compile time tilemul against its other choices for each `mm`. Nothing is rerouted."""
    from torch._inductor import config as inductor_config
    from torch._inductor.kernel.mm import lazy_register_extern_choice

    # Inductor would bind the name only when it lowers a graph, and not when it loads one from its cache.
    lazy_register_extern_choice(tilemul_mm)
    if tilemul_mm not in inductor_config.external_matmul:
        inductor_config.external_matmul = [*inductor_config.external_matmul, tilemul_mm]
