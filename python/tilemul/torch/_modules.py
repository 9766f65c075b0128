"""Linear layers on compact weights, and one that trains in FP8.

Both derive from nn.Linear, which PyTorch's tensor parallelism asks for.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from tilemul import _dispatch, _native, _storage
from tilemul._operands import Operand, Packed, Scaled, Sparse
from tilemul.torch import _conversions, _state_dict
from tilemul.torch._call import FLOATS, flatten
from tilemul.torch._float8 import float8_linear
from tilemul.torch._products import frozen_linear, takes_rounded_input
from tilemul.torch._replacement import is_offloaded, rebind_forward
from tilemul.torch._reuse import is_gathered_for_each_pass
from tilemul.torch._sharding import from_first_rank, gathered, is_dtensor
from tilemul.torch._traced_weight import read_only
from tilemul.torch._weight import QuantizedWeight


def keeping_dtypes(fn: Callable[[Tensor], Tensor], operands: Iterable[Operand]) -> Callable[[Tensor], Tensor]:
    """For a module's _apply(): moves the arrays of these operands as `fn` does, but does not cast them."""
    fixed = [array for operand in operands for array in operand.arrays.values()]

    def keeping_dtype(tensor: Tensor) -> Tensor:
        if not any(tensor is array for array in fixed):
            return fn(tensor)
        is_float = tensor.is_floating_point()
        bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")) if is_float else tensor
        if (moved := fn(bits)).dtype != bits.dtype:  # Module.type() casts integers too.
            return tensor.to(moved.device)
        return moved.view(tensor.dtype) if is_float else moved

    return keeping_dtype


def stored_operand(module: nn.Module, kind: Any, fields: dict[str, Any], attributes: dict[str, str]) -> Any:
    """An operand whose arrays are attributes of the module. `fields` has the rest of it.

    It is made anew for each call: one that was kept would keep alive the arrays that are swapped out.
    """
    if is_dynamo_compiling():
        return kind(**fields, **{field: getattr(module, name) for field, name in attributes.items()})
    return _native.stored_operand(module, kind, fields, attributes)


def _likely_dtype(weight: Operand, bias: Tensor | None) -> torch.dtype:
    arrays = (bias, *weight.arrays.values())
    dtypes = (each.dtype for each in arrays if each is not None and each.dtype in FLOATS)
    return next(dtypes, torch.get_default_dtype())


class SavedTransposedLinear(nn.Linear):
    """What a converted Conv1D becomes when its weight is written to. Its state dict is the Conv1D's."""

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = destination[f"{prefix}weight"].mT.contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if f"{prefix}weight" in state_dict:
            state_dict[f"{prefix}weight"] = state_dict[f"{prefix}weight"].mT
        super()._load_from_state_dict(state_dict, prefix, *others)


class QuantizedLinear(nn.Linear):
    """x @ weight.T + bias, for a frozen Scaled, Packed or Sparse weight [N, K]. Gradients reach x and bias.

    quantize_input: for a Scaled weight, rounds x to the weight's dtype in each call and multiplies in 8 bits.
        That is faster for many rows. For a 4-bit weight, it rounds x only where that is faster.
        Gradients are those of the weight-only product.
    dtype: that of `weight`. By default it is the bias's, or else that of the operand's values or scales.

    `weight` behaves as the dense matrix, and writing to it turns the layer into an nn.Linear. The operand's
    arrays are `weight_codes`, `weight_scale` and the like. They follow the module to any device, and keep
    their dtypes when it is cast.
    """

    _dense_class: type[nn.Linear] = nn.Linear

    def __init__(
        self,
        weight: Scaled | Packed | Sparse,
        bias: Tensor | None = None,
        *,
        quantize_input: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        nn.Module.__init__(self)
        if not isinstance(weight, Operand) or weight.ndim != 2 or getattr(weight, "is_transposed", False):
            raise TypeError("weight must be a Scaled, Packed or Sparse [N, K], as from tilemul.pack(w)")
        if isinstance(weight, Sparse) and weight.values.element_size() == 1:
            raise TypeError(
                "weight is a Sparse of 8 bits, which needs inputs of 8 bits; use tilemul.linear()"
            )
        if quantize_input and not takes_rounded_input(weight):
            raise ValueError(
                "quantize_input needs a Scaled weight, int4, mxfp4, or on an NVIDIA GPU nvfp4 or nf4, "
                f"but it is {weight}"
            )
        if dtype is not None and dtype not in FLOATS:
            raise TypeError(f"dtype is {dtype!r}; pass torch.float32, torch.float16 or torch.bfloat16")
        self._dtype = dtype or _likely_dtype(weight, bias)
        self.out_features, self.in_features = weight.shape
        self.quantize_input = quantize_input
        self._kind, self._fields = type(weight), _storage.describe(weight)["fields"]
        self._attributes = {field: f"weight_{field}" for field in weight.arrays}
        (self._elements_name, elements), *others = zip(
            self._attributes.values(), weight.arrays.values(), strict=True
        )
        # A parameter, so that what shards or offloads a model's parameters takes the bulk of the weight.
        self.register_parameter(self._elements_name, nn.Parameter(elements, requires_grad=False))
        for name, array in others:
            self.register_buffer(name, array)
        self.bias = bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(bias)

    @property
    def operand(self) -> Any:
        """The weight, as a Scaled, Packed or Sparse that shares this module's memory."""
        return stored_operand(self, self._kind, self._fields, self._attributes)

    @property
    def weight(self) -> Tensor:
        if torch.compiler.is_compiling():  # Where only the dtype is read, nothing is decoded.
            return read_only(_conversions.to_dense(dtype=self._dtype, **flatten("b", self.operand)))
        return QuantizedWeight.of(self)

    @weight.setter
    def weight(self, value: Any) -> None:
        """nn.Module takes a Parameter to register_parameter() instead."""
        raise TypeError(f"weight cannot be a {type(value).__name__}; assign an nn.Parameter")

    @property
    def weight_format(self) -> Tensor:
        """The label that says in a state dict what the arrays mean."""
        return _state_dict.label_tensor(self.operand)

    @property
    def _elements(self) -> Tensor:
        return getattr(self, self._elements_name)

    def _decode(self) -> Tensor:
        return _conversions.to_dense(dtype=self._dtype, **flatten("b", self.operand.map(gathered)))

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name != "weight":
            super().register_parameter(name, param)
        elif param is not self.weight and not (is_dtensor(param) and self._shard_like(param)):
            self._become_dense(param)

    def _shard_like(self, weight: Any) -> bool:
        """RowwiseParallel assigns a sharded copy of `weight`. If that is what this is, shard the elements."""
        from torch.distributed.tensor import distribute_tensor

        mesh = weight.device_mesh
        whole = self.operand.map(lambda array: from_first_rank(gathered(array), mesh))
        if not weight.is_meta and not torch.equal(weight.full_tensor(), whole.to_dense(self._dtype)):
            return False
        for name, array in zip(self._attributes.values(), whole.arrays.values(), strict=True):
            is_elements = name == self._elements_name
            spread = distribute_tensor(
                array, mesh, weight.placements if is_elements else None, src_data_rank=None
            )
            setattr(self, name, nn.Parameter(spread, requires_grad=False) if is_elements else spread)
        return True

    def _check_writable(self, *, is_sharded: bool = False) -> None:
        if type(self) is not QuantizedLinear or (is_dtensor(self._elements) and not is_sharded):
            raise NotImplementedError(
                "the quantised weight of a sharded layer, or of a subclass, cannot be written to; "
                "write to it before sharding, or make a new layer"
            )

    def _become_dense(self, weight: nn.Parameter | None) -> None:
        self._check_writable(is_sharded=is_dtensor(weight))
        QuantizedWeight.release(self)
        for name in self._attributes.values():
            delattr(self, name)
        self.__class__ = self._dense_class
        for name in ("quantize_input", "_dtype", "_kind", "_fields", "_attributes", "_elements_name"):
            delattr(self, name)
        self._parameters: dict[str, Any] = {"weight": weight, **self._parameters}
        rebind_forward(self, self)

    def forward(self, input: Tensor) -> Tensor:
        # An eager decoding step is bound by the host, and so by these first lines.
        weight, bias = stored_operand(self, self._kind, self._fields, self._attributes), self.bias
        if is_offloaded(self):
            weight = weight.map(_state_dict.aligned)
        if not is_dynamo_compiling():
            y = _native.quantized_linear(
                input, weight, bias, self.quantize_input, _dispatch.enabled_reduction
            )
            if y is not None:
                return y
        return frozen_linear(input, weight, bias, self.quantize_input)

    def reset_parameters(self) -> None:
        """The weight is frozen, so there is nothing to initialise."""

    def extra_repr(self) -> str:
        return f"{self.operand}, bias={self.bias is not None}, quantize_input={self.quantize_input}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device=self._elements.device)).dtype
        super()._apply(keeping_dtypes(fn, [self.operand]), recurse)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        _state_dict.finish_saving(destination, f"{prefix}weight", self.operand)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        load = functools.partial(super()._load_from_state_dict, state_dict, prefix, *others)
        _state_dict.load_checked(self, {"weight": self.operand}, state_dict, prefix, load, errors=others[-1])


class Float8Linear(nn.Linear):
    """An nn.Linear, with the same parameters, whose forward and backward products all run in FP8.

    By default a scale covers 128 values along the axis that is summed, and sums are promoted to float32.
    fast: a scale covers all of that axis, and sums stay in the tensor cores' short accumulator.
    """

    fast = False

    def __init__(self, *arguments: Any, fast: bool = False, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.fast = fast

    def forward(self, input: Tensor) -> Tensor:
        return float8_linear(input, self.weight, self.bias, self.fast, is_gathered_for_each_pass(self))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, fast={self.fast}"
