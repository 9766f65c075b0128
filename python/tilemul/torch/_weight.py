"""The `weight` of a QuantizedLinear: the matrix [N, K] that its arrays stand for, with no memory of its own.

Its shape, dtype and device cost nothing, and an operator that reads it decodes it. One that writes to it, or
to a view of it, first makes the layer dense: rounded again, a change of less than half a step would be lost,
and that is most of what merging an adapter adds.

A view does have memory, because `parameter.data = view` takes it without asking. All the views of a weight
share one decoded matrix, which a write turns into the dense layer's parameter.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_NO_MEMORY = "the weight of a QuantizedLinear has no memory of its own; use its .data, or a clone()"
# By the id of the layer, which its weight keeps alive. In the layer itself it would be copied and pickled.
_weights: "weakref.WeakValueDictionary[int, QuantizedWeight]" = weakref.WeakValueDictionary()


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(operator._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


@dataclass
class _Values:
    """What a weight shares with its views."""

    dense: Tensor | None = None  # Until there is one, the values are those of the quantised layer.
    decoded: "weakref.ref[Tensor] | None" = None  # The views keep it alive.


class WeightTensor(Tensor):
    """The ways to read a tensor that PyTorch does not dispatch."""

    def _plain(self) -> Tensor:
        raise NotImplementedError

    def tolist(self) -> Any:
        return self._plain().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self._plain().numpy(force=force)
        array.flags.writeable = False  # The layer would not see a write.
        return array

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._plain().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._plain()})"


class QuantizedWeight(WeightTensor):
    """It is never an inference tensor, because a parameter outlives that mode."""

    _is_hf_initialized = True  # Without this mark, Transformers fills a weight with random values.
    _layer: Any
    _values: _Values
    # Only a view has these: the layer's weight, the whole matrix, and its own part of that.
    _viewed: "QuantizedWeight | None" = None
    _matrix: Tensor
    _part: Tensor

    @classmethod
    def of(cls, layer: Any) -> "QuantizedWeight":
        weight = _weights.get(id(layer))
        if weight is None or not weight._is_current():
            shape, device = (layer.out_features, layer.in_features), layer._elements.device
            with torch._C._InferenceMode(False):
                weight = Tensor._make_wrapper_subclass(cls, shape, dtype=layer._dtype, device=device)
            # `parameter.data = weight` copies this too. Without it, the next read would crash the process.
            torch._C._set_storage_access_error_msg(weight, _NO_MEMORY)
            weight._layer, weight._values = layer, _Values()
            weight._is_param = True  # For isinstance(weight, nn.Parameter).
            _weights[id(layer)] = weight
        return weight

    @staticmethod
    def release(layer: Any) -> None:
        """The layer is about to become dense. Whoever holds its weight, or a view, keeps the values."""
        weight = _weights.get(id(layer))
        if weight is not None and weight._values.dense is None and weight._is_current():
            weight._values.dense = weight._whole()
        _weights.pop(id(layer), None)

    def _is_current(self) -> bool:
        layer, weight = self._layer, self if self._viewed is None else self._viewed
        return (
            _weights.get(id(layer)) is weight
            and weight.dtype == layer._dtype
            and weight.device == layer._elements.device
        )

    def _check_current(self) -> None:
        if not self._is_current():
            raise RuntimeError("this weight has since been moved, cast or replaced; take the layer's again")

    def _whole(self) -> Tensor:
        """The matrix as it is now, in the memory that its views have."""
        if self._values.dense is not None:
            return self._values.dense
        self._check_current()
        with torch.inference_mode(False):
            matrix = self._layer._decode()
            shared = None if self._values.decoded is None else self._values.decoded()
            if shared is not None:
                shared.data.copy_(matrix)
                return shared
        self._values.decoded = weakref.ref(matrix)
        return matrix

    def _plain(self) -> Tensor:
        return self._whole() if self._viewed is None else self._part

    def _make_layer_dense(self) -> None:
        if self._values.dense is None:
            matrix = self._whole()
            self._layer._check_writable()
            self._values.dense = matrix
            with torch.inference_mode(False):
                self._layer.weight = nn.Parameter(matrix, requires_grad=False)

    def _views(self, take: Callable[[Tensor], Any]) -> Any:
        """take() gives a view of a tensor, or a list of them."""
        matrix = self._whole() if self._viewed is None else self._matrix

        def wrap(part: Tensor) -> Tensor:
            view = Tensor._make_subclass(QuantizedWeight, part)
            view._layer, view._values, view._matrix, view._part = self._layer, self._values, matrix, part
            view._viewed = self if self._viewed is None else self._viewed
            return view

        with torch.inference_mode(False):
            return tree_map_only(Tensor, wrap, take(matrix if self._viewed is None else self._part))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in func.tags:
            raise NotImplementedError(f"{func} would reshape a quantised weight in place; clone() it first")
        if func.is_view and isinstance(args[0], cls):
            # In inference mode to() and reshape() come here whole, and they need not give views.
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            return args[0]._views(lambda plain: func(plain, *args[1:], **kwargs))
        tree_map_only(cls, cls._make_layer_dense, written_arguments(func, args, kwargs))
        args, kwargs = tree_map_only(cls, cls._plain, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        # `layer.weight += x` assigns this result, which must be the layer's new parameter.
        if isinstance(result, cls) and result._viewed is None and result._is_layers_parameter():
            return result._layer.weight
        return result

    def _is_layers_parameter(self) -> bool:
        """Whether the layer is dense now, with these values."""
        parameter, dense = self._layer._parameters.get("weight"), self._values.dense
        return type(parameter) is nn.Parameter and dense is not None and parameter.is_set_to(dense)

    @property
    def data(self) -> Tensor:
        return self._views(Tensor.detach) if self._values.dense is None else self._plain().data

    @data.setter
    def data(self, values: Tensor) -> None:
        values = values._plain() if isinstance(values, QuantizedWeight) else values
        with torch.inference_mode(False):
            values = values.clone() if values.is_inference() else values.detach()
            if self._viewed is not None:  # It stops being a view of the weight.
                Tensor.data.__set__(self, values)
                self._matrix = self._part = values
            elif self._is_layers_parameter():
                self._layer.weight.data = values
            else:
                self._check_current()
                self._layer.weight = nn.Parameter(values, requires_grad=False)
        self._values = _Values(values)  # Views that were taken before keep the old ones.

    def data_ptr(self) -> int:
        """peft compares addresses to find tied weights."""
        return 0 if self._viewed is None else super().data_ptr()

    @property
    def requires_grad(self) -> bool:
        with torch._C.DisableTorchFunctionSubclass():
            return bool(Tensor.requires_grad.__get__(self))

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad and self._viewed is None:
            raise RuntimeError(
                "a quantised weight is frozen; train an adapter, or make the layer dense with "
                "layer.weight = torch.nn.Parameter(layer.weight.clone())"
            )
        super().requires_grad_(requires_grad)
        return self
