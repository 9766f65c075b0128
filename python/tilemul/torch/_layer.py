"""Makes PyTorch operators of the core's layers, from a table of their parameters. _moe.py is the model.

Every function that is given here takes the layer's arguments by name, with each weight as a tensor or an
operand. Only the dispatcher sees them flat.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tilemul import _native
from tilemul._config import config
from tilemul._operands import Operand, Sparse
from tilemul.torch import _precision
from tilemul.torch._call import FLOATS, flatten, is_column_major, unflatten
from tilemul.torch._operators import autograd_kernel, library, refuse_tangents
from tilemul.torch._sharding import is_dtensor

# By name, a type of PyTorch's schemas; "Weight" for one in any format; or "Rounded" for None or what
# round_weights() returns.
Parameters = Mapping[str, str]
Function = Callable[..., Any]

_WEIGHT_FIELDS = {
    "": "Tensor",
    "_format": "str?",
    "_layout": "SymInt[]?",
    **dict.fromkeys(("_scale", "_zeros", "_row_scale", "_order", "_positions"), "Tensor?"),
}
_ROUNDED_FIELDS = dict.fromkeys(("_data", "_transposed", "_scale"), "Tensor?")
_FIELDS = {"Weight": _WEIGHT_FIELDS, "Rounded": _ROUNDED_FIELDS}
# The dispatcher's own errors show a whole schema, and it takes None for False.
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "Weight": ((Tensor, Operand), "a tensor, or an operand that holds tensors"),
    "Rounded": ((tuple, type(None)), "the three tensors that round_weights() returns"),
    "Tensor": ((Tensor,), "a tensor"),
    "Tensor?": ((Tensor, type(None)), "a tensor"),
    "str": ((str,), "a name, as a string"),
    "str?": ((str, type(None)), "a name, as a string"),
    "float?": ((int, float, type(None)), "a number"),
    "bool": ((bool,), "True or False"),
}


@contextmanager
def _precision_of(arguments: dict[str, Any], first: Tensor) -> Iterator[None]:
    """Fills in `reduction`. In a backward pass it also restores the settings that no layer takes."""
    precision = _precision.for_operator(first.dtype, first.is_cuda)
    arguments["reduction"] = arguments["reduction"] or precision.get("reduction")
    if "tf32" not in precision:
        yield
        return
    scope = config.cuda if first.is_cuda else config.cpu
    with scope.patch(tf32=precision["tf32"], fast_accum=precision["fast_accum"]):
        yield


def _argument(name: str, kind: str, fields: SimpleNamespace) -> Any:
    if kind == "Rounded":
        parts = tuple(getattr(fields, name + suffix) for suffix in _ROUNDED_FIELDS)
        return None if parts[0] is None else parts
    return unflatten(name, fields) if kind == "Weight" else getattr(fields, name)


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
        self._name, self._parameters = name, dict(parameters)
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
        for key in ("CPU", "CUDA"):
            library.impl(name, functools.partial(self._run, run), key)
            if autocast:
                library.impl(name, functools.partial(self._autocast, autocast, key), f"Autocast{key}")
        torch.library.register_fake(operator, functools.partial(self._fake, fake), lib=library)
        recorder = functools.partial(self._record, record)
        library.impl(
            name, functools.partial(autograd_kernel, operator, recorder), "Autograd", with_keyset=True
        )

    def __call__(self, **arguments: Any) -> Any:
        for name, kind in self._parameters.items():
            if kind in _TYPES and not isinstance(arguments[name], _TYPES[kind][0]):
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
        fields = SimpleNamespace(**dict(zip(self.fields, flat, strict=True)))
        return {name: _argument(name, kind, fields) for name, kind in self._parameters.items()}

    def _run(self, run: Function, *flat: Any) -> Any:
        arguments = self.named(flat)
        if "reduction" not in arguments:
            return run(**arguments)
        with _precision_of(arguments, arguments[self._first]):
            return run(**arguments)

    def _fake(self, fake: Function, *flat: Any) -> Any:
        devices = {each.device for each in flat if isinstance(each, Tensor)}
        if len(devices) > 1:  # One meta tensor is enough to bring a call here.
            raise ValueError(f"the tensors are on {sorted(map(str, devices))}; move them all to one device")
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


def require_axes(name: str, value: Any, meaning: tuple[str, ...]) -> None:
    """What a fake kernel's shapes rest on. The real kernel checks the rest."""
    if value.ndim != len(meaning):
        raise ValueError(
            f"{name} has shape {list(value.shape)}, but must have {len(meaning)} axes, [{', '.join(meaning)}]"
        )


def empty_gradient(name: str, value: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Autograd copies a parameter's gradient unless it lies as the parameter does. A bias's is float32."""
    dtype = torch.float32 if name.endswith("bias") else dtype or value.dtype
    if is_column_major(value):
        return value.new_empty(value.mT.shape, dtype=dtype).mT
    return value.new_empty(value.shape, dtype=dtype)


class Layer:
    """A layer with one result and a backward pass in the core, as binding/layer_call.hpp defines it.

    `forward` is its operator. Under autograd that runs NAME_keeping, and later NAME_backward.

    result: allocates the result, for the fake kernels.
    kept: gives, by name, the shape and dtype of what the backward pass needs besides the arguments.
    summed_in_float32: the arguments whose gradients the core makes in float32. Autograd rounds them.
    """

    def __init__(
        self,
        name: str,
        parameters: Parameters,
        *,
        result: Callable[..., Tensor],
        kept: Callable[..., dict[str, tuple[Sequence[int], torch.dtype]]],
        autocast: Sequence[str],
        summed_in_float32: Sequence[str] = (),
    ) -> None:
        run, run_keeping, run_backward = (
            getattr(_native, name + end) for end in ("", "_keeping", "_backward")
        )

        def allocate_kept(arguments: dict[str, Any]) -> dict[str, Tensor]:
            specs = kept(**arguments).items()
            return {key: arguments["x"].new_empty(shape, dtype=dtype) for key, (shape, dtype) in specs}

        def keep(**arguments: Any) -> list[Tensor]:
            tensors = allocate_kept(arguments)
            return [run_keeping(tensors, **arguments), *tensors.values()]

        def fake_keep(**arguments: Any) -> list[Tensor]:
            return [result(**arguments), *allocate_kept(arguments).values()]

        def allocate_gradients(*, wanted: str, **arguments: Any) -> list[Tensor]:
            dtypes = dict.fromkeys(summed_in_float32, torch.float32)
            return [empty_gradient(each, arguments[each], dtypes.get(each)) for each in wanted.split()]

        def differentiate(
            *, out_gradient: Tensor, saved: list[Tensor], wanted: str, **arguments: Any
        ) -> list[Tensor]:
            gradients = allocate_gradients(wanted=wanted, **arguments)
            tensors = dict(zip(kept(**arguments), saved, strict=True))
            run_backward(
                out_gradient, tensors, dict(zip(wanted.split(), gradients, strict=True)), **arguments
            )
            return gradients

        def record(**arguments: Any) -> Tensor:
            return _Passes.apply(self, *self.forward.flat(arguments))

        more = {"out_gradient": "Tensor", "saved": "Tensor[]", "wanted": "str"}
        self.forward = Operator(name, parameters, "Tensor", run, result, record=record, autocast=autocast)
        self.keeping = Operator(f"{name}_keeping", parameters, "Tensor[]", keep, fake_keep)
        self.backward = Operator(
            f"{name}_backward", {**parameters, **more}, "Tensor[]", differentiate, allocate_gradients
        )


class _Passes(torch.autograd.Function):
    """The inputs are a Layer's flat arguments."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, *flat: Any) -> Tensor:
        result, *kept = layer.keeping(**layer.forward.named(flat))
        ctx.layer, ctx.plain = layer, [None if isinstance(each, Tensor) else each for each in flat]
        ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in flat), *kept)
        return result

    @staticmethod
    def backward(ctx: Any, out_gradient: Tensor) -> tuple[Tensor | None, ...]:
        layer, saved = ctx.layer, list(ctx.saved_tensors)
        fields = layer.forward.fields
        flat = [plain if tensor is None else tensor for plain, tensor in zip(ctx.plain, saved, strict=False)]
        wanted = [field for field, needed in zip(fields, ctx.needs_input_grad[1:], strict=True) if needed]
        gradients = layer.backward(
            **layer.forward.named(flat),
            out_gradient=out_gradient,
            saved=saved[len(fields) :],
            wanted=" ".join(wanted),
        )
        return None, *map(dict(zip(wanted, gradients, strict=True)).get, fields)
