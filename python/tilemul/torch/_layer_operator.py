"""Makes a PyTorch operator of one of the core's functions for layers, from a table of its parameters.

Every function that is given here takes the layer's arguments by name, with each weight as a tensor or an
operand. Only the dispatcher sees them flat.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from tilemul._config import config
from tilemul._operands import Operand, Sparse
from tilemul.torch import _precision
from tilemul.torch._call import FLOATS, OPERAND_FIELDS, flatten, unflatten
from tilemul.torch._library import (
    DEVICE_KEYS,
    implement,
    library,
    may_bypass_dispatcher,
    refuse_several_devices,
    refuse_tangents,
)
from tilemul.torch._sharding import is_dtensor

# By name, a type of PyTorch's schemas; "Weight" for one in any format; or "Rounded" for None or what
# round_weights() returns.
Parameters = Mapping[str, str]
Function = Callable[..., Any]

_ROUNDED_FIELDS = dict.fromkeys(("_data", "_transposed", "_scale"), "Tensor?")
_FIELDS = {"Weight": OPERAND_FIELDS, "Rounded": _ROUNDED_FIELDS}
# The dispatcher's own errors show a whole schema. It takes None for False, and a tensor for a number, which
# then gets no gradient.
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "Weight": ((Tensor, Operand), "a tensor, or an operand that holds tensors"),
    "Rounded": ((tuple, type(None)), "the three tensors that round_weights() returns"),
    "Tensor": ((Tensor,), "a dense tensor"),
    "Tensor?": ((Tensor, type(None)), "a dense tensor"),
    "str": ((str,), "a name, as a string"),
    "str?": ((str, type(None)), "a name, as a string"),
    "int": ((Integral, torch.SymInt), "an integer"),
    "float": ((Real, torch.SymFloat), "a number"),
    "float?": ((Real, torch.SymFloat, type(None)), "a number"),
    "bool": ((bool,), "True or False"),
}


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind == "Rounded" and isinstance(value, tuple):
        return len(value) == len(_ROUNDED_FIELDS) and all(isinstance(each, Tensor) for each in value)
    return isinstance(value, _TYPES[kind][0]) and not (kind == "int" and isinstance(value, bool))


@contextmanager
def _precision_of(arguments: dict[str, Any], first: Tensor) -> Iterator[None]:
    """Fills in `reduction`. In a backward pass it also restores the settings that no layer takes."""
    precision = _precision.for_operator(first.dtype, _precision.scope_of(first))
    arguments["reduction"] = arguments["reduction"] or precision.get("reduction")
    if "tf32" not in precision:
        yield
        return
    scope = getattr(config, _precision.scope_of(first))
    with scope.patch(tf32=precision["tf32"], fast_accum=precision["fast_accum"]):
        yield


class Operator:
    """tilemul::NAME. Call it with every argument by name; torch.compile traces that.

    run, fake: its real and its fake kernel.
    record: runs in its place if a gradient is needed. It applies an autograd.Function, which calls operators.
    autocast: the arguments that autocast converts, where they are dense.
    """

    def __init__(
        self,
        name: str,
        parameters: Parameters,
        returns: str,
        run: Function,
        fake: Function,
        *,
        record: Function | None = None,
        autocast: Sequence[str] = (),
    ) -> None:
        self._name, self._parameters, self._kernel = name, dict(parameters), run
        schema = {
            parameter + suffix: field
            for parameter, kind in parameters.items()
            for suffix, field in _FIELDS.get(kind, {"": kind}).items()
        }
        self.fields = tuple(schema)
        self._first = next(parameter for parameter, kind in parameters.items() if kind == "Tensor")
        listed = ", ".join(f"{kind} {field}" for field, kind in schema.items())
        library.define(f"{name}({listed}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
        self._operator = operator = getattr(torch.ops.tilemul, name).default
        implement(operator, self._run_flat, functools.partial(self._record, record))
        for key in DEVICE_KEYS if autocast else ():
            library.impl(name, functools.partial(self._autocast, autocast, key), f"Autocast{key}")
        torch.library.register_fake(operator, functools.partial(self._fake, fake), lib=library)

    def __call__(self, **arguments: Any) -> Any:
        if may_bypass_dispatcher(arguments.values()):
            return self._run(arguments)  # The extension checks their types.
        for name, kind in self._parameters.items():
            if kind in _TYPES and not _is_of_kind(arguments[name], kind):
                raise TypeError(f"{name} has type {type(arguments[name]).__name__}; pass {_TYPES[kind][1]}")
        refuse_tangents(arguments)
        flat = self.flat(arguments)
        for field, value in zip(self.fields, flat, strict=True):
            if is_dtensor(value):
                raise TypeError(
                    f"{field} holds a DTensor, which {self._name}() does not take; call it on local tensors, "
                    "from to_local() or full_tensor()"
                )
        return self._operator(*flat)

    def flat(self, arguments: Mapping[str, Any]) -> list[Any]:
        """In the schema's order."""
        fields: dict[str, Any] = {}
        for name, kind in self._parameters.items():
            if kind != "Rounded":
                fields.update(flatten(name, arguments[name]))
            elif arguments[name] is not None:
                fields.update(zip([name + each for each in _ROUNDED_FIELDS], arguments[name], strict=True))
        return [fields.get(field) for field in self.fields]

    def named(self, flat: Sequence[Any]) -> dict[str, Any]:
        """The inverse of flat()."""
        arguments, values = {}, iter(flat)
        for name, kind in self._parameters.items():
            if kind == "Weight":
                arguments[name] = unflatten(*islice(values, len(OPERAND_FIELDS)))
            elif kind == "Rounded":
                parts = tuple(islice(values, len(_ROUNDED_FIELDS)))
                arguments[name] = None if parts[0] is None else parts
            else:
                arguments[name] = next(values)
        return arguments

    def _run(self, arguments: dict[str, Any]) -> Any:
        if "reduction" not in arguments:
            return self._kernel(**arguments)
        with _precision_of(arguments, arguments[self._first]):
            return self._kernel(**arguments)

    def _run_flat(self, *flat: Any) -> Any:
        return self._run(self.named(flat))

    def _fake(self, fake: Function, *flat: Any) -> Any:
        refuse_several_devices(flat)
        return fake(**self.named(flat))

    def _autocast(self, names: Sequence[str], key: str, *flat: Any) -> Any:
        """Stored weights stay as they are, so a Sparse one sets the dtype."""
        arguments = self.named(flat)
        stored = [each.values.dtype for each in arguments.values() if isinstance(each, Sparse)]
        dtype = next((each for each in stored if each in FLOATS), torch.get_autocast_dtype(key.lower()))
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, f"Autocast{key}"))
        with torch._C._ExcludeDispatchKeyGuard(keys):
            for name in names:
                if isinstance(arguments[name], Tensor) and arguments[name].dtype in FLOATS:
                    arguments[name] = arguments[name].to(dtype)
            return self._operator(*self.flat(arguments))

    def _record(self, record: Function | None, *flat: Any) -> Any:
        if record is None:
            raise RuntimeError(f"tilemul::{self._name} has no gradient; a layer is differentiated only once")
        arguments = self.named(flat)
        for name, value in arguments.items():
            is_fp8 = isinstance(value, Tensor) and value.element_size() == 1
            arrays = value.arrays.values() if isinstance(value, Operand) else [value] if is_fp8 else []
            if any(array.requires_grad for array in arrays):
                raise RuntimeError(
                    f"{name} requires a gradient, but the arrays of FP8, Scaled, Packed and Sparse operands "
                    "get none; detach it"
                )
        return record(**arguments)
