"""A Llama's MLP and block in plain PyTorch, trained in FP8 by tilemul and as torchao does it by rows."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tilemul.torch
from tilemul.bench import workers
from tilemul.bench.cases import Variant
from tilemul.bench.layer_cases import LayerCase, LayerTime
from tilemul.bench.machines import Machine

_HEAD = 128
_QUERIES_FOR_EACH_KEY = 4
_BOUNDS = {False: 0.05, True: 0.25}  # By whether it is in FP8, where a gradient is rounded a dozen times.


class Mlp(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(hidden, width, bias=False) for _ in range(2))
        self.down = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    """All the tokens are one sequence."""

    def __init__(self, hidden: int, width: int, tokens: int) -> None:
        super().__init__()
        keys = max(hidden // _QUERIES_FOR_EACH_KEY, _HEAD)
        self.q, self.k, self.v, self.o = (
            nn.Linear(hidden, n, bias=False) for n in (hidden, keys, keys, hidden)
        )
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(hidden, 1e-5) for _ in range(2))
        self.mlp = Mlp(hidden, width)
        angles = torch.outer(torch.arange(tokens), 5e5 ** -(torch.arange(0, _HEAD, 2) / _HEAD)).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def _rotated(self, heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, -1)
        return heads * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        normal = self.attention_norm(x)
        q, k, v = (
            each(normal).view(1, len(x), -1, _HEAD).transpose(1, 2) for each in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            self._rotated(q), self._rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.mlp_norm(x))


def _scaled_product(a: Tensor, b: Tensor, fast_accum: bool) -> Tensor:
    """a @ b.T, with a power of two as the scale of each row."""

    def rounded(matrix: Tensor) -> tuple[Tensor, Tensor]:
        largest = matrix.abs().amax(-1, keepdim=True).float().clamp(min=1e-12)
        scale = torch.exp2(torch.floor(torch.log2(448 / largest)))
        codes = (matrix.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        return codes.contiguous(), scale.reciprocal()

    (first, first_scale), (second, second_scale) = rounded(a), rounded(b)
    return torch._scaled_mm(
        first, second.T, first_scale, second_scale.T, out_dtype=a.dtype, use_fast_accum=fast_accum
    )


@torch.compiler.allow_in_graph
class _RowScaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, is_all_fast: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.is_all_fast = is_all_fast
        return _scaled_product(x, weight, True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        of_x = _scaled_product(gradient, weight.T, ctx.is_all_fast)
        return of_x, _scaled_product(gradient.T, x.T, ctx.is_all_fast), None


class _RowScaledLinear(nn.Linear):
    is_all_fast: bool

    def forward(self, input: Tensor) -> Tensor:
        return _RowScaled.apply(input, self.weight, self.is_all_fast)


def _scale_by_rows(model: nn.Module, is_all_fast: bool) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__, layer.is_all_fast = _RowScaledLinear, is_all_fast


def step_of(
    case: LayerCase, convert: Callable[[nn.Module], object] | None, backend: str, device: str
) -> workers.Step:
    """Both passes. The weights keep the variance of their input, so that the residual does not hide them."""
    torch.manual_seed(0)
    with torch.device(device):
        sizes = case.hidden, case.width
        model = (Mlp(*sizes) if case.layer == "fp8-mlp" else Block(*sizes, case.tokens)).bfloat16()
        x, out_gradient = (torch.randn(case.tokens, case.hidden, dtype=torch.bfloat16) for _ in range(2))
    leaves = {"x": x.requires_grad_(), **dict(model.named_parameters())}
    for weight in model.parameters():
        if weight.ndim == 2:
            nn.init.normal_(weight, std=weight.shape[1] ** -0.5)

    def run(layer: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        out = layer(x)
        with torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(out, list(leaves.values()), out_gradient)
        named = zip(leaves, gradients, strict=True)
        return {"the result": out.detach()} | {f"the gradient of {name}": each for name, each in named}

    exact = run(model)
    if convert is not None:
        convert(model)
    compiled = functools.partial(run, torch.compile(model, fullgraph=True, dynamic=False, backend=backend))
    return workers.Step(compiled, workers.fault_of(compiled(), exact, _BOUNDS[convert is not None]))


def race(machine: Machine, case: LayerCase, rounds: int) -> tuple[list[LayerTime], dict[str, str]]:
    """Each recipe against each peer that ran, and why any of ours failed."""
    ours = {
        recipe: functools.partial(
            step_of, case, functools.partial(tilemul.torch.convert, recipe=recipe), "tilemul"
        )
        for recipe in ("fp8_training", "fp8_training_fast")
    }
    by_rows = {
        name: functools.partial(
            step_of, case, functools.partial(_scale_by_rows, is_all_fast=is_all_fast), "inductor"
        )
        for name, is_all_fast in (("row scales", False), ("row scales, all fast_accum", True))
    }
    peers = {"bfloat16": functools.partial(step_of, case, None, "inductor"), **by_rows}
    torch.cuda.empty_cache()
    outcomes = workers.race(ours, peers, machine.device, rounds, in_processes=machine.device != "cpu")
    seconds = {name: each.seconds for name, each in outcomes.items() if each.seconds is not None}
    peaks = {
        name: each.peak_bytes - (each.resident_bytes or 0)
        for name, each in outcomes.items()
        if each.peak_bytes
    }
    failures = {name: str(outcomes[name].remark) for name in ours if name not in seconds}
    remarks = [
        f"{name} {each.remark}" for name, each in outcomes.items() if each.remark and name not in failures
    ]
    roofline = case.operations / machine.peak_operations_per_second(Variant(format="fp8-block"))
    timed: list[str | None] = [name for name in peers if name in seconds]
    lines = [(name, peer) for name in ours if name in seconds for peer in timed or [None]]
    return [
        LayerTime(
            case,
            name,
            seconds[name],
            roofline,
            peer,
            seconds.get(peer or ""),
            peaks.get(name),
            peaks.get(peer or ""),
            remarks if (name, peer) == lines[-1] else [],
        )
        for name, peer in lines
    ], failures
