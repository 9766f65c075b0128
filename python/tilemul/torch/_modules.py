"""Linear layers on compact weights, and one that trains in FP8.

Both derive from nn.Linear, which PyTorch's tensor parallelism asks for.
"""

import json
import operator
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from tilemul import _storage
from tilemul._dispatch import linear, quantize
from tilemul._frameworks import dtype_name
from tilemul._operands import Block, Operand, Packed, Scaled, Sparse
from tilemul.torch._call import copy_in_layout, is_column_major, reshape_result

_TOKEN_BLOCK, _WEIGHT_BLOCK = (1, 128), (128, 128)
_ALIGNMENT_BYTES = 16


def _result_dtype(x: Tensor) -> torch.dtype:
    is_autocast = (
        torch._C._is_any_autocast_enabled() and not x.is_meta and torch.is_autocast_enabled(x.device.type)
    )
    return torch.get_autocast_dtype(x.device.type) if is_autocast else x.dtype


def _as_matrix(x: Tensor) -> Tensor:
    return x.unsqueeze(0) if x.ndim == 1 else x.flatten(0, -2)


def _with_rows_of(x: Tensor, matrix: Tensor) -> Tensor:
    """The inverse of _as_matrix(x), for a matrix with any number of columns."""
    return matrix if x.ndim == 2 else reshape_result(matrix, (*x.shape[:-1], matrix.shape[-1]))


class QuantizedLinear(nn.Linear):
    """x @ weight.T + bias, for a frozen Scaled, Packed or Sparse weight [N, K]. Gradients reach x and bias.

    quantize_input: for a Scaled weight, rounds x to the weight's dtype in each call and multiplies in 8 bits.
        That is faster for many rows. Gradients are those of the weight-only product.

    `weight` holds the operand's elements, and `weight_scale` and the like its other arrays. They follow the
    module to any device, and keep their dtypes when it is cast.
    """

    # The last call's arrays and operand, which takes as long to make as a small multiply does.
    _recent: tuple[tuple[Tensor, ...], Any] = ((), None)

    def __init__(
        self, weight: Scaled | Packed | Sparse, bias: Tensor | None = None, *, quantize_input: bool = False
    ) -> None:
        nn.Module.__init__(self)
        if not isinstance(weight, Operand) or weight.ndim != 2 or getattr(weight, "is_transposed", False):
            raise TypeError("weight must be a Scaled, Packed or Sparse [N, K], as from tilemul.pack(w)")
        if isinstance(weight, Sparse) and weight.values.element_size() == 1:
            raise TypeError(
                "weight is a Sparse of 8 bits, which needs inputs of 8 bits; use tilemul.linear()"
            )
        if quantize_input and not isinstance(weight, Scaled):
            raise ValueError(f"quantize_input needs a Scaled weight, but it is a {type(weight).__name__}")
        self.out_features, self.in_features = weight.shape
        self.quantize_input = quantize_input
        self._kind, self._fields = type(weight), _storage.describe(weight)["fields"]
        (first, elements), *others = weight.arrays.items()
        self._attributes = {first: "weight"} | {field: f"weight_{field}" for field, _ in others}
        self.weight = nn.Parameter(elements, requires_grad=False)
        for field, array in others:
            self.register_buffer(self._attributes[field], array)
        self.bias = bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(bias)

    @property
    def operand(self) -> Any:
        """The weight, as a Scaled, Packed or Sparse that shares this module's memory."""
        arrays = {field: getattr(self, attribute) for field, attribute in self._attributes.items()}
        return self._kind(**self._fields, **arrays)

    def _recent_operand(self) -> Any:
        arrays = (self.weight, *self._buffers.values())
        held, operand = self._recent
        if len(held) != len(arrays) or not all(map(operator.is_, held, arrays)):
            operand = self.operand
            self._recent = arrays, operand
        return operand

    def _forget_operand(self) -> None:
        """Or it would keep alive the arrays that are about to be replaced."""
        self.__dict__.pop("_recent", None)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.operand if torch.compiler.is_compiling() else self._recent_operand()
        if self.quantize_input:
            product = _EightBitProduct.apply(
                _as_matrix(input), self.bias, weight.data, weight.scale, *weight.block
            )
            return _with_rows_of(input, product)
        # A Sparse goes only with its own dtype, which stays as it is when the model is cast.
        x = input.to(weight.values.dtype) if isinstance(weight, Sparse) else input
        # Beside the error of a compact weight, that of tf32 is nothing, and a GPU is far faster with it.
        return linear(x, weight, self.bias, out_dtype=_result_dtype(input), tf32=True)

    def reset_parameters(self) -> None:
        """The weight is frozen, so there is nothing to initialise."""

    def extra_repr(self) -> str:
        return f"{self.operand}, bias={self.bias is not None}, quantize_input={self.quantize_input}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._forget_operand()
        fixed = [array for array in self.operand.arrays.values() if array.is_floating_point()]

        def keeping_dtype(tensor: Tensor) -> Tensor:
            if not any(tensor is array for array in fixed):
                return fn(tensor)
            bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
            return fn(bits).view(tensor.dtype)

        super()._apply(keeping_dtype, recurse)
        return self

    def _label(self) -> bytes:
        """What the arrays mean, so that a state dict of one format is never read as another."""
        dtypes = {field: dtype_name(array.dtype) for field, array in self.operand.arrays.items()}
        label = {"version": _storage.VERSION, **_storage.describe(self.operand), "dtypes": dtypes}
        return json.dumps(label, sort_keys=True).encode()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for attribute in self._attributes.values():  # safetensors takes no other layout.
            destination[prefix + attribute] = destination[prefix + attribute].contiguous()
        destination[f"{prefix}weight_format"] = torch.tensor(
            list(self._label()), dtype=torch.uint8, device="cpu"
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        *_, errors = others
        label = state_dict.pop(f"{prefix}weight_format", None)
        given = "no quantised weight" if label is None else bytes(label.tolist()).decode(errors="replace")
        if f"{prefix}weight" in state_dict and given != self._label().decode():
            errors.append(
                f"{prefix}weight is {self._label().decode()}, but the state dict has {given}; "
                "convert the model with the recipe and the dtype that it was saved with"
            )
            return
        self._forget_operand()
        layouts = {name: is_column_major(getattr(self, name)) for name in self._attributes.values()}
        super()._load_from_state_dict(state_dict, prefix, *others)
        for name, column_major in layouts.items():  # assign=True adopts a file's layout and its alignment.
            array = getattr(self, name)
            if is_column_major(array) != column_major or array.data_ptr() % _ALIGNMENT_BYTES:
                array.data = copy_in_layout(array.data, column_major)


# Dynamo leaves the insides of these two functions to AOTAutograd, since it fails on their block sizes.
@torch.compiler.allow_in_graph
class _EightBitProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, data: Tensor, scale: Tensor, *block: int) -> Tensor:
        ctx.weight = weight = Scaled(data, scale, (block[0], block[1]))
        rounded = quantize(x, data.dtype, (1, weight.block[1]))
        return linear(rounded, weight, bias, out_dtype=_result_dtype(x))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, needs_bias, *others = ctx.needs_input_grad
        x_gradient = linear(gradient, ctx.weight.mT, tf32=True) if needs_x else None
        return x_gradient, gradient.sum(0) if needs_bias else None, *[None] * len(others)


def _float8_linear(
    x: Tensor, w: Tensor, block: Block, dtype: torch.dtype, bias: Tensor | None = None
) -> Tensor:
    e4m3 = torch.float8_e4m3fn
    return linear(quantize(x, e4m3, _TOKEN_BLOCK), quantize(w, e4m3, block), bias, out_dtype=dtype)


@torch.compiler.allow_in_graph
class _Float8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _float8_linear(x, weight, _WEIGHT_BLOCK, _result_dtype(x), bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            _float8_linear(gradient, weight.mT, _WEIGHT_BLOCK, x.dtype) if needs_x else None,
            _float8_linear(gradient.mT, x.mT, _TOKEN_BLOCK, weight.dtype) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )


class Float8Linear(nn.Linear):
    """An nn.Linear, with the same parameters, whose forward and backward products all run in FP8.

    Each call rounds to float8_e4m3fn anew: the weight in blocks of 128 x 128, and inputs and gradients in
    runs of 128 along the axis that is summed.
    """

    def forward(self, input: Tensor) -> Tensor:
        return _with_rows_of(input, _Float8Product.apply(_as_matrix(input), self.weight, self.bias))
