"""The `weight` of a QuantizedLinear in traced code: a decoded copy that refuses writes.

A graph cannot make its layer dense, so a write would change only the copy. The wrapper acts as the graph is
traced, and a compiler sees through it. If it leaves the graph, as at a graph break, it still refuses.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from tilemul.torch._library import library
from tilemul.torch._sharding import gathered, is_dtensor
from tilemul.torch._weight import WeightTensor, written_arguments


def _refuse_write(_: Tensor) -> NoReturn:
    raise RuntimeError(
        "the weight of a QuantizedLinear cannot be written to where torch.compile has read it; "
        "write to layer.weight outside compiled code, or change a clone()"
    )


class TracedWeight(WeightTensor):
    """Its views are of this class too."""

    decoded: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, decoded: Tensor) -> Any:
        if type(decoded) is Tensor and not decoded.is_meta and not torch._is_functional_tensor(decoded):
            # `parameter.data = weight` takes its memory. Dynamo needs a second storage object for that.
            layout = decoded.storage_offset(), decoded.shape, decoded.stride()
            return Tensor._make_subclass(
                cls, decoded.new_empty(0).set_(decoded.untyped_storage()[:], *layout)
            )
        return Tensor._make_wrapper_subclass(
            cls,
            decoded.shape,
            strides=decoded.stride(),
            storage_offset=decoded.storage_offset(),
            dtype=decoded.dtype,
            device=decoded.device,
        )

    def __init__(self, decoded: Tensor) -> None:
        self.decoded = decoded

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["decoded"], None

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Tensor], *_: Any) -> "TracedWeight":
        return TracedWeight(tensors["decoded"])

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tree_map_only(cls, _refuse_write, written_arguments(func, args, kwargs))
        is_view = func.is_view and isinstance(args[0], cls)
        if is_view and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        plain, keywords = tree_map_only(cls, cls._plain, (args, kwargs))
        result = func(*plain, **keywords)
        if not is_view:
            return result
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(Tensor, cls, result))

    def _plain(self) -> Tensor:
        """A sharded layer's is whole, as in eager code, but is gathered only if its values are read."""
        return gathered(self.decoded) if is_dtensor(self.decoded) else self.decoded

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _: Tensor) -> None:
        """This is not dispatched. Dynamo leaves it to run after a graph break."""
        _refuse_write(self)


# Graphs name this operator, since one that names the class can be neither cached nor exported.
library.define("read_only(Tensor(a) decoded) -> Tensor(a)", tags=torch.Tag.pt2_compliant_tag)
library.impl("read_only", TracedWeight, "CompositeImplicitAutograd")
read_only = torch.ops.tilemul.read_only.default
