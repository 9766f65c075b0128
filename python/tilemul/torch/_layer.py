"""Joins a layer's forward and backward pass in the core under autograd. _moe.py is the model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul import _native
from tilemul.torch._call import is_column_major
from tilemul.torch._layer_operator import Operator, Parameters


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
