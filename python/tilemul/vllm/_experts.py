"""vLLM's routed experts on tm.moe. vLLM routes the tokens, runs shared experts, and sums over the ranks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase

from tilemul._dispatch import moe
from tilemul.checkpoints import from_mxfp4
from tilemul.torch._act_order import join_experts, moe_in_order
from tilemul.vllm._loading import Held, Inbox, Source, add_placeholder, refusing_codes, suffixes_of
from tilemul.vllm._runtime import Runtime, for_dense_input

_PROJECTIONS = ("w13", "w2")
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "silu": {"activation": "swiglu"},
    "gelu": {"activation": "geglu"},
    "swigluoai": {"activation": "swiglu_clamped", "gate_layout": "interleaved"},
    "silu_no_mul": {"activation": "silu"},
    "gelu_no_mul": {"activation": "gelu"},
    "gelu_tanh_no_mul": {"activation": "gelu_tanh"},
}


def refusal_of(layer: Any) -> str | None:
    """Why tm.moe would not compute what these experts do."""
    name = layer.activation.value
    constants = layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
    ours = (7, 1.702, 1) if name == "swigluoai" else (None, 1, 0)
    if name not in _ACTIVATIONS:
        return f"the activation {name}"
    if any(given not in (None, wanted) for given, wanted in zip(constants, ours, strict=True)):
        return f"the activation {name} with a limit, alpha and beta of {constants}"
    if layer.apply_router_weight_on_input and layer.top_k != 1:
        return "several experts that each weight their input"
    return "LoRA on experts" if layer.moe_config.is_lora_enabled else None


class ExpertsMethod(FusedMoEMethodBase):
    """Dense weights, which vLLM loads. `encode` quantises them once all have been loaded."""

    def __init__(self, runtime: Runtime, layer: Any, encode: Callable[[Tensor], Any] | None = None) -> None:
        super().__init__(layer.moe_config)
        self.runtime = runtime
        self._encode = encode
        self._keywords: dict[str, Any] = _ACTIVATIONS[layer.activation.value] | {
            "reduction": runtime.reduction
        }
        self._held: list[Held] = []
        self._input_order: Held | None = None  # Of experts with act-order.

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        return None

    def create_weights(
        self,
        layer: nn.Module,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        width = intermediate_size_per_partition
        self._shapes = {
            "w13": (num_experts, width * (2 if self.moe.is_act_and_mul else 1), hidden_size),
            "w2": (num_experts, hidden_size, width),
        }
        for name, shape in self._shapes.items():
            self._create_weight(layer, name, params_dtype)
            if self.moe.has_bias:
                self._add(layer, f"{name}_bias", torch.zeros(shape[:2], dtype=params_dtype))

    def _add(self, layer: Any, name: str, tensor: Tensor) -> None:
        layer.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
        guarded = refusing_codes(layer.weight_loader, layer.layer_name)
        getattr(layer, name).weight_loader = guarded if self.runtime.is_quantised else layer.weight_loader

    def _create_weight(self, layer: Any, name: str, dtype: torch.dtype) -> None:
        self._add(layer, f"{name}_weight", torch.empty(self._shapes[name], dtype=dtype))

    def _take_operand(self, layer: Any, name: str) -> Any:
        """None for a weight that stays dense."""
        if self._encode is None:
            return None
        dense = getattr(layer, f"{name}_weight")
        operand = self._encode(dense.data)
        dense.data = dense.new_empty(0)
        return operand

    def _refuse_reloading(self, layer: Any) -> None:
        if self._held:
            raise NotImplementedError(f"{layer.layer_name} is quantised, so it cannot be loaded again")

    def _weights(self, layer: Any) -> list[Any]:
        return [held.of(layer) for held in self._held] or [layer.w13_weight, layer.w2_weight]

    def process_weights_after_loading(self, layer: Any) -> None:
        device = layer.w2_weight.device
        for name in () if self._held else _PROJECTIONS:
            if (operand := self._take_operand(layer, name)) is not None:
                operand = operand.to(device)
                operand = operand if self.runtime.rounds_input(operand) else for_dense_input(operand)
                self._held.append(Held(layer, f"{name}_operand", operand))
        weights = self._weights(layer)
        self._keywords["quantize_input"] = all(map(self.runtime.rounds_input, weights))
        # The last entry serves the id -1, which vLLM gives to padding.
        local = layer.expert_map
        self._local_ids = None if local is None else nn.functional.pad(local.to(device), (0, 1), value=-1)

        def run(tokens: int) -> Tensor:
            tokens *= self.moe.dp_size  # A rank's experts get the tokens of all.
            x = torch.zeros(tokens, layer.hidden_size, dtype=layer.params_dtype, device=device)
            ids = torch.arange(tokens * layer.top_k, dtype=torch.int32, device=device).view(tokens, -1)
            return self.apply(layer, x, ids.float(), ids % layer.global_num_experts, None, None)

        self.runtime.prepare(run, weights, layer.top_k, self.moe.has_bias, self._keywords)

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Tensor:
        if self._local_ids is not None:
            topk_ids = self._local_ids[topk_ids]
        if layer.apply_router_weight_on_input:
            x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
        biases = {"gate_up_bias": layer.w13_bias, "down_bias": layer.w2_bias} if self.moe.has_bias else {}
        gate_up, down = self._weights(layer)
        verb = (
            moe if self._input_order is None else functools.partial(moe_in_order, self._input_order.of(layer))
        )
        return verb(x, gate_up, down, topk_ids, topk_weights, **biases, **self._keywords)


class QuantizedExpertsMethod(ExpertsMethod):
    """Experts that come one by one. sources: by global id, and by vLLM's w1 (gate), w3 (up) or w2 (down)."""

    def __init__(self, runtime: Runtime, layer: Any, sources: dict[tuple[int, str], Source]) -> None:
        super().__init__(runtime, layer)
        self._sources = sources
        self._inbox = Inbox()
        self._parts: dict[tuple[int, str], Any] = {}  # By local id.
        self._joined: dict[str, Any] = {}

    def _create_weight(self, layer: Any, name: str, dtype: torch.dtype) -> None:
        for suffix in suffixes_of(self._sources.values()):
            load: Any = functools.partial(self._load, layer, suffix)
            load.supports_moe_loading = True
            add_placeholder(layer, f"{name}_{suffix}", load, dtype)

    def _load(
        self,
        layer: Any,
        suffix: str,
        param: Tensor,
        loaded_weight: Tensor,
        weight_name: str,
        shard_id: str,
        expert_id: int,
        return_success: bool = False,
    ) -> bool:
        """Returns whether the expert is this rank's."""
        self._refuse_reloading(layer)
        if (local := layer.expert_map_manager.map_global_to_local(expert_id)) == -1:
            return False
        source, (_, hidden, width) = self._sources[expert_id, shard_id], self._shapes["w2"]
        with source.naming():
            whole = self._inbox.put((local, shard_id), source, suffix, loaded_weight)
            if whole is not None:
                order = -1 if shard_id == "w2" else 1
                shape = [width * self.moe.tp_size, hidden][::order]
                if list(whole.shape) != shape:
                    raise ValueError(f"its shape is {list(whole.shape)}, but the model's is {shape}")
                first = self.moe.tp_rank * width
                rows, columns = [slice(first, first + width), slice(0, hidden)][::order]
                self._parts[local, shard_id] = source.part(whole, rows, columns, param)
        return True

    def _join(self, layer: Any) -> None:
        """Both weights at once, because act-order ties them together."""
        shards = ["w1", "w3"] if self.moe.is_act_and_mul else ["w1"]
        experts, parts, self._parts = range(self._shapes["w2"][0]), self._parts, {}
        if any((expert, shard) not in parts for expert in experts for shard in (*shards, "w2")):
            raise ValueError(f"the model did not load all the tensors of {layer.layer_name}")
        first = [[parts[each, shard] for shard in shards] for each in experts]
        with Source(layer.layer_name).naming():
            *weights, order = join_experts(first, [parts[each, "w2"] for each in experts])
        self._joined = dict(zip(_PROJECTIONS, weights, strict=True))
        self._input_order = None if order is None else Held(layer, "input_order", order)

    def _take_operand(self, layer: Any, name: str) -> Any:
        if not self._joined:
            self._join(layer)
        for suffix in suffixes_of(self._sources.values()) - {"weight"}:
            delattr(layer, f"{name}_{suffix}")
        return self._joined.pop(name)


class GptOssExpertsMethod(ExpertsMethod):
    """MXFP4 experts in one tensor. The model cuts out this rank's part, in whole groups and so unevenly."""

    def _create_weight(self, layer: Any, name: str, dtype: torch.dtype) -> None:
        for suffix in ("weight", "weight_scale"):
            add_placeholder(layer, f"{name}_{suffix}", functools.partial(self._adopt, layer), dtype)

    def _add(self, layer: Any, name: str, tensor: Tensor) -> None:
        add_placeholder(layer, name, functools.partial(self._adopt, layer), tensor.dtype)

    def _adopt(self, layer: Any, param: Tensor, tensor: Tensor, **_: Any) -> None:
        self._refuse_reloading(layer)
        dtype = param.dtype if tensor.is_floating_point() else tensor.dtype
        param.data = tensor.to(param.device, dtype, copy=True, memory_format=torch.contiguous_format)

    def _take_operand(self, layer: Any, name: str) -> Any:
        codes, scales = getattr(layer, f"{name}_weight"), getattr(layer, f"{name}_weight_scale")
        if not (codes.numel() and scales.numel()):
            raise ValueError(f"the model did not load all the tensors of {layer.layer_name}")
        operand = from_mxfp4(codes.data.unflatten(-1, (-1, 16)), scales.data)
        codes.data = codes.new_empty(0)
        delattr(layer, f"{name}_weight_scale")
        return operand
