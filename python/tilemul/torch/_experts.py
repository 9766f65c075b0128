"""The experts of a Transformers model, on tm.moe.

Transformers' use_experts_implementation gives every such module the same attributes. They are known here by
those alone, so that nothing imports Transformers.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from tilemul import _storage
from tilemul._dispatch import moe, round_weights
from tilemul._operands import Operand, Sparse
from tilemul.torch import _peft, _reuse, _state_dict
from tilemul.torch._act_order import moe_in_order
from tilemul.torch._call import FLOATS
from tilemul.torch._modules import keeping_dtypes, stored_operand
from tilemul.torch._products import result_dtype, takes_rounded_input
from tilemul.torch._replacement import is_offloaded, rebind_forward

_FLAGS = ("has_gate", "has_bias", "has_post_expert_norm", "is_transposed", "is_concatenated")
# By the name of the class of `act_fn`: ours without a gate, and with one.
_ACTIVATIONS = {
    **dict.fromkeys(("SiLU", "SiLUActivation"), ("silu", "swiglu")),
    **dict.fromkeys(("GELUTanh", "NewGELUActivation"), ("gelu_tanh", None)),
    "GELUActivation": ("gelu", "geglu"),
    "ReLU": ("relu", None),
}


def is_experts(module: nn.Module) -> bool:
    """Whether it is such a module, converted or not."""
    return all(flag in vars(module) for flag in _FLAGS)


def weight_names(module: nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def dense_weight(module: nn.Module, name: str) -> Tensor:
    """[E, N, K]."""
    return getattr(module, name).mT if module.is_transposed else getattr(module, name)


@torch.compiler.assume_constant_result  # PyTorch 2.11 cannot trace a function's name.
def _gate_name(kind: Any) -> str:
    return str(kind._apply_gate.__qualname__)


def activation_of(module: nn.Module) -> dict[str, Any]:
    """As keywords of tm.moe. Raises NotImplementedError if that would not compute what the module does."""
    gate, function = _gate_name(type(module)), getattr(module, "act_fn", None)
    plain, gated = _ACTIVATIONS.get(
        "SiLU" if function is nn.functional.silu else type(function).__name__, (None, None)
    )
    if module.has_post_expert_norm:
        reason = "normalises each expert's output"
    elif module.down_proj.dtype not in FLOATS:
        reason = f"has weights of {module.down_proj.dtype}"
    elif gate == "GptOssExperts._apply_gate" and (module.alpha, module.limit) == (1.702, 7):
        return {"activation": "swiglu_clamped", "gate_layout": "interleaved"}
    elif module.has_gate and (gate != "_default_apply_gate" or not module.is_concatenated):
        reason = "has a gate of its own"
    elif (activation := gated if module.has_gate else plain) is None:
        reason = f"has the activation {function}"
    else:
        return {"activation": activation}
    raise NotImplementedError(f"{type(module).__name__} {reason}, which tilemul.moe does not support")


def run_experts(
    module: nn.Module, weights: list[Any], x: Tensor, ids: Tensor, shares: Tensor, **keywords: Any
) -> Tensor:
    if module.has_bias:
        first, second = weight_names(module)
        keywords["gate_up_bias"] = getattr(module, f"{first}_bias")
        keywords["down_bias"] = getattr(module, f"{second}_bias")
    if module._is_expert_parallel:  # Higher ids are those of other ranks' experts.
        ids = torch.where(ids < module.num_experts, ids, -1)
    # A Sparse goes only with its own dtype, which stays as it is when the model is cast.
    given = x.to(weights[0].values.dtype) if isinstance(weights[0], Sparse) else x
    order = module._buffers.get("input_order")
    verb = moe if order is None else functools.partial(moe_in_order, order)
    result = verb(given, weights[0], weights[1], ids, shares, **keywords)
    # Transformers' own experts keep x's dtype under autocast.
    return result if result.dtype == x.dtype else result.to(x.dtype)


class Experts(nn.Module):
    """What a Transformers model's experts become when they are converted. They run on tm.moe.

    A quantised weight is frozen, and its arrays are `down_proj_codes`, `down_proj_scale` and the like. They
    follow the module to any device, and keep their dtypes when it is cast. Experts with act-order also have
    `input_order`, [E, H]: the column of the input that each column of their first weight meets.
    """

    _dense_class: type[nn.Module]
    _keywords: dict[str, Any]  # Of tm.moe.
    # By the name of each weight that is quantised: what stored_operand() takes.
    _stored: dict[str, tuple[Any, dict[str, Any], dict[str, str]]]

    @classmethod
    def _adopt(cls, module: Any) -> "Experts":
        """Changes the module's class, so that it keeps its parameters, its attributes and its hooks."""
        if not isinstance(module, cls):
            module._keywords, module._stored, module._dense_class = activation_of(module), {}, type(module)
            module.__class__ = cls
            rebind_forward(module, module)
        adopted: Experts = module
        return adopted

    def _store(self, name: str, weight: Operand, quantize_input: bool) -> None:
        """quantize_input counts only once it goes with both weights."""
        if (shape := dense_weight(self, name).shape) != weight.shape:
            raise ValueError(f"{name} has shape {list(weight.shape)}, but the model's has {list(shape)}")
        _peft.guard_quantized_experts(Experts)
        delattr(self, name)
        (field, elements), *others = weight.arrays.items()
        self.register_parameter(f"{name}_{field}", nn.Parameter(elements, requires_grad=False))
        for field, array in others:
            self.register_buffer(f"{name}_{field}", array)
        attributes = {field: f"{name}_{field}" for field in weight.arrays}
        self._stored[name] = type(weight), _storage.describe(weight)["fields"], attributes
        self._keywords["quantize_input"] = quantize_input and all(map(takes_rounded_input, self.operands))

    def _become_dense(self, dtype: torch.dtype) -> None:
        operands, self._stored = self._stored_operands(), {}
        for name, operand in operands.items():
            for field in operand.arrays:
                delattr(self, f"{name}_{field}")
            dense = operand.to_dense(dtype)
            if name != "down_proj" and (order := self._buffers.pop("input_order", None)) is not None:
                dense = dense.take_along_dim(order.argsort()[:, None], 2)
            self.register_parameter(
                name, nn.Parameter(dense.mT.contiguous() if self.is_transposed else dense)
            )
        self.__class__ = self._dense_class
        del self._keywords, self._stored, self._dense_class
        rebind_forward(self, self)

    def _refuse_assignment(self, name: str) -> None:
        if name in self._stored:
            raise AttributeError(
                f"{name} is quantised and cannot be assigned; assign it before the model is converted, or "
                "load a state dict"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_assignment(name)
        super().__setattr__(name, value)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        self._refuse_assignment(name)
        super().register_parameter(name, param)

    def _operand(self, name: str) -> Any:
        return stored_operand(self, *self._stored[name]) if name in self._stored else dense_weight(self, name)

    def _stored_operands(self) -> dict[str, Any]:
        return {name: self._operand(name) for name in self._stored}

    @property
    def operands(self) -> list[Any]:
        """gate_up and down, as tm.moe takes them. They share this module's memory."""
        return [self._operand(name) for name in weight_names(self)]

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        weights = self.operands
        if is_offloaded(self):
            weights = [
                each.map(_state_dict.aligned) if isinstance(each, Operand) else each for each in weights
            ]
        keywords = self._keywords
        if keywords.get("fp8_training") and not torch.compiler.is_compiling():
            keywords = keywords | self._kept_roundings()
        if keywords.get("quantize_input") and not all(map(takes_rounded_input, weights)):  # It has moved.
            keywords = keywords | {"quantize_input": False}
        return run_experts(self, weights, hidden_states, top_k_index, top_k_weights, **keywords)

    def _kept_roundings(self) -> dict[str, Any]:
        """As keywords of tm.moe. Under autocast, they are of the weights as that converts them."""
        if _reuse.is_gathered_for_each_pass(self):
            return {}

        def kept(name: str) -> Any:
            dense = dense_weight(self, name).detach()
            dtype = result_dtype(dense)
            return _reuse.of_weight(getattr(self, name), dtype, lambda: round_weights(dense.to(dtype)))

        return dict(zip(("rounded_gate_up", "rounded_down"), map(kept, weight_names(self)), strict=True))

    def extra_repr(self) -> str:
        weights = [each if isinstance(each, Operand) else list(each.shape) for each in self.operands]
        return ", ".join([*map(str, weights), *(f"{name}={value}" for name, value in self._keywords.items())])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(keeping_dtypes(fn, self._stored_operands().values()), recurse)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, operand in self._stored_operands().items():
            _state_dict.finish_saving(destination, prefix + name, operand)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if self._stored and any(
            key.startswith(prefix) and "lora_" in key[len(prefix) :] for key in state_dict
        ):
            _peft.refuse_adapter(prefix.removesuffix("."))
        load = functools.partial(super()._load_from_state_dict, state_dict, prefix, *others)
        _state_dict.load_checked(self, self._stored_operands(), state_dict, prefix, load, errors=others[-1])
