"""A mixture of experts as a user of PyTorch or vLLM has it, its inputs, and its exact results.

Run as a program, this compiles the cases that it is given, and so fills Inductor's cache.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul.bench.moe_cases import MOST_DECODED_TOKENS, Model, MoeCase

Arguments = dict[str, Any]  # Those of tm.moe that are tensors or operands, by name.
Layer = Callable[..., Tensor]


def random_experts(model: Model, device: str) -> Arguments:
    """They keep the variance of their input."""
    experts, hidden, width = model.experts, model.hidden, model.width

    def normal(deviation: float, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=deviation)

    weights = {
        "gate_up": normal(hidden**-0.5, experts, 2 * width, hidden),
        "down": normal(width**-0.5, experts, hidden, width),
    }
    if model.is_gpt_oss:
        weights |= {
            "gate_up_bias": normal(0.25, experts, 2 * width),
            "down_bias": normal(0.25, experts, hidden),
        }
    return weights


def random_tokens(case: MoeCase, device: str, seed: int) -> Arguments:
    """The experts' popularity is a draw from Dirichlet(2), and each seed has its own."""
    # The weights come from seed 0, and tokens from the same stream would repeat their rows.
    model, generator = case.model, torch.Generator(device).manual_seed(seed + 1)

    def exponential(*shape: int) -> Tensor:
        return torch.empty(shape, device=device).exponential_(generator=generator)

    popularity = exponential(2, model.experts).sum(0)
    ids = (popularity / exponential(case.tokens, model.experts)).topk(model.top_k).indices
    weights = 1 + exponential(*ids.shape)
    x = torch.randn(case.tokens, model.hidden, dtype=torch.bfloat16, device=device, generator=generator)
    return {"x": x, "ids": ids.int(), "weights": weights / weights.sum(-1, keepdim=True)}


def _activate(z: Tensor, bias: Tensor | None, experts: Tensor | int) -> Tensor:
    """In float32. Only gpt-oss has a bias."""
    if bias is None:
        gate, up = z.float().chunk(2, -1)
        return torch.nn.functional.silu(gate) * up
    gate, up = (z.float() + bias[experts]).unflatten(-1, (-1, 2)).unbind(-1)
    gate = gate.clamp(max=7)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)


class _Rows(torch.autograd.Function):
    """source[index], where row i is found at each of places[i]. Autograd would scatter the gradient."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return source[index]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[ctx.saved_tensors[0]].sum(1), None, None


def sorting(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
) -> Tensor:
    experts, order = ids.flatten().sort(stable=True)
    every_expert = torch.arange(len(down), dtype=ids.dtype, device=x.device)
    offsets = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    places = places.view(ids.shape)
    z = torch._grouped_mm(_Rows.apply(x, order // ids.shape[1], places), gate_up.mT, offsets)
    outputs = torch._grouped_mm(_activate(z, gate_up_bias, experts).to(x.dtype), down.mT, offsets)
    outputs = _Rows.apply(outputs, places.flatten(), order.unsqueeze(1)).view(*ids.shape, -1).float()
    outputs = outputs if down_bias is None else outputs + down_bias.float()[ids]
    return (outputs * weights.unsqueeze(-1)).sum(1).to(x.dtype)


def gathering(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
) -> Tensor:
    """Inductor fuses each gather of weights into its sum, where bmm would need a copy of them."""
    z = (gate_up[ids].float() * x[:, None, None].float()).sum(-1)
    outputs = (down[ids].float() * _activate(z, gate_up_bias, ids).unsqueeze(-2)).sum(-1)
    outputs = outputs if down_bias is None else outputs + down_bias[ids]
    return (outputs * weights.unsqueeze(-1)).sum(1).to(x.dtype)


def compiled_layers(case: MoeCase) -> dict[str, Layer]:
    """By name. Each is compiled for one shape, and only until this is called again."""
    torch.compiler.reset()  # Or Dynamo would stop compiling a function after a few shapes.
    forms = [sorting, gathering] if case.tokens <= MOST_DECODED_TOKENS and not case.trains else [sorting]
    return {form.__name__: torch.compile(form, fullgraph=True, dynamic=False) for form in forms}


def vllm_layer(model: Model) -> Layer:
    """Its weights are dense, or else Scaled in blocks of 128 x 128."""
    from vllm.model_executor.layers.fused_moe import config, fused_experts
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation

    activation = MoEActivation.SWIGLUOAI if model.is_gpt_oss else MoEActivation.SILU

    def layer(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Any, down: Any, **biases: Tensor) -> Tensor:
        given = {"w1_bias": biases.get("gate_up_bias"), "w2_bias": biases.get("down_bias")}
        if isinstance(down, Tensor):
            settings = config.biased_moe_quant_config(**given)
        else:
            settings = config.fp8_w8a8_moe_quant_config(
                gate_up.scale, down.scale, block_shape=[128, 128], **given
            )
            gate_up, down = gate_up.data, down.data
        return fused_experts(x, gate_up, down, weights, ids, activation=activation, quant_config=settings)

    return layer


def run_layer(layer: Layer, arguments: Arguments, out_gradient: Tensor | None) -> dict[str, Tensor]:
    """The result, and if `out_gradient` is given, the gradient of every floating-point argument."""
    if out_gradient is None:
        return {"out": layer(**arguments)}
    leaves = {
        name: each.detach().requires_grad_() for name, each in arguments.items() if each.is_floating_point()
    }
    out = layer(**arguments | leaves)
    # Autograd has one thread for a GPU, on which the backward passes of all cases would compile in turn.
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(out, list(leaves.values()), out_gradient)
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}


def exact_results(arguments: Arguments, out_gradient: Tensor | None) -> dict[str, Tensor]:
    """What run_layer() should give, from a loop over the experts in float32."""
    ids, trains = arguments["ids"], out_gradient is not None
    results = {"out": torch.zeros_like(arguments["x"], dtype=torch.float32)}
    for name in arguments.keys() - {"ids"} if trains else ():
        results[name] = torch.zeros_like(arguments[name], dtype=torch.float32 if name == "x" else None)
    for expert in ids.unique().tolist():
        tokens, choices = torch.where(ids == expert)
        places = {name: expert for name in arguments if name != "ids"}
        places |= {"x": tokens, "weights": (tokens, choices)}
        own = {name: arguments[name][place].float().requires_grad_(trains) for name, place in places.items()}
        bias = own["gate_up_bias"].unsqueeze(0) if "gate_up_bias" in own else None
        outputs = _activate(own["x"] @ own["gate_up"].T, bias, 0) @ own["down"].T + own.get("down_bias", 0)
        outputs = outputs * own["weights"].unsqueeze(-1)
        results["out"][tokens] += outputs.detach()
        if out_gradient is not None:
            gradients = torch.autograd.grad(outputs, list(own.values()), out_gradient[tokens].float())
            for name, gradient in zip(own, gradients, strict=True):
                results[name][places[name]] += gradient
    return results


def _fill_cache(device: str, cases: list[Any]) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)
    for model, tokens, trains in cases:
        case = MoeCase(Model(*model), tokens, trains)
        arguments = random_tokens(case, device, 0) | random_experts(case.model, device)
        for layer in compiled_layers(case).values():
            run_layer(layer, arguments, arguments["x"].clone() if trains else None)
        del arguments
        torch.cuda.empty_cache()


if __name__ == "__main__":
    _fill_cache(sys.argv[1], json.loads(sys.argv[2]))
