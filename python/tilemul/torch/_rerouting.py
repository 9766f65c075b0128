"""enable() and disable(): tilemul's kernels in place of PyTorch's, in the whole process.

They are registered for a device's own dispatch key, below autograd, autocast, tracing and tensor subclasses,
all of which therefore work unchanged. Whatever they decline goes to the kernel that they replaced.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilemul import _dispatch
from tilemul._config import config
from tilemul.torch import _aten
from tilemul.torch._kernels import MAKERS, XPU_MAKERS, Report, counts, translating

_DISPATCH_KEYS = {"cuda": "CUDA", "cpu": "CPU", "xpu": "XPU"}


class _State(NamedTuple):
    devices: frozenset[str]
    reduction: str | None


_libraries: dict[str, Any] = {}
_changing = threading.Lock()


def _register(key: str) -> Any:
    library = torch.library.Library("aten", "IMPL")
    for name, make_kernel in (XPU_MAKERS if key == "XPU" else MAKERS).items():
        operator = f"aten::{name}"
        # What PyTorch lacks in this release or on this device stays lacking, so that a program means the
        # same without us.
        if torch._C._dispatch_has_kernel(
            operator
        ) and torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator, key):
            kernel = make_kernel(operator, fallback=torch.library.get_kernel(operator, key).call_boxed)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                library.impl(name, kernel, key, with_keyset=True, allow_override=True)
    return library


def _change_to(state: _State) -> _State:
    """Returns the state before."""
    with _changing:
        previous = _State(frozenset(_libraries), _dispatch.enabled_reduction)
        for device in _libraries.keys() - state.devices:
            _libraries.pop(device)._destroy()
        for device in state.devices - _libraries.keys():
            _libraries[device] = _register(_DISPATCH_KEYS[device])
        _dispatch.enabled_reduction = state.reduction
    return previous


def enable(
    devices: Iterable[str] = ("cuda",), *, reduction: Any = None
) -> contextlib.AbstractContextManager[object]:
    """Run PyTorch's mm, addmm, bmm and their kin on tilemul, from now on and on every thread.

    devices: any of "cuda", "cpu" and "xpu". An xpu call is taken only after `tilemul verify` has passed.
    reduction: takes the place of PyTorch's reduced-precision switches, and of tm.config's setting, for
        these operators and for tilemul's own layers and multiplies of tensors.

    In a `with` statement, the end of the block brings back the state before.
    """
    chosen = frozenset([devices] if isinstance(devices, str) else devices)
    if not chosen <= _DISPATCH_KEYS.keys():
        raise ValueError(f'devices is {devices!r}; pass a list of "cuda", "cpu" or "xpu"')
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
    """What has been rerouted or folded, and what was left to PyTorch and why. `reset` clears the counts."""
    counters = vars(counts)
    copy = Report(**{name: each.copy() for name, each in counters.items()})
    for each in counters.values() if reset else ():
        each.clear()
    return copy


_external_mm = translating(
    "external_matmul",
    _aten.TRANSLATIONS["mm.out"],
    lambda keyset, a, b, out: torch.mm(a, b, out=out),
    is_timed_by_caller=True,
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
