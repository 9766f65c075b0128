"""A mixture-of-experts layer in two multiplies, on the best device, checked against a plain loop.

The first gathers each expert's tokens and applies SwiGLU; the second weights its rows by the router. No
permuted copy of the tokens is made, no group is padded, and the host never waits for the GPU.
"""

import torch
from torch.nn import functional

import tilemul as tm

TOKENS, WIDTH, HIDDEN, EXPERTS, CHOSEN = 100, 256, 192, 16, 2


def route(x: torch.Tensor, router: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's weights and experts, both [TOKENS, CHOSEN]."""
    logits, experts = tm.linear(x, router, out_dtype="float32").topk(CHOSEN)
    return logits.softmax(dim=-1), experts


def layer(x: torch.Tensor, router: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    """`up` and `down` may just as well be Scaled, Packed or Sparse."""
    weights, experts = route(x, router)
    sorted_experts, order = experts.flatten().sort(stable=True)
    offsets = torch.searchsorted(sorted_experts, torch.arange(EXPERTS, device=x.device), right=True)
    hidden = tm.grouped_linear(x, up, offsets, rows=order // CHOSEN, activation="swiglu")
    parts = tm.grouped_linear(
        hidden, down, offsets, row_weights=weights.flatten()[order], out_dtype="float32"
    )
    # Back in the tokens' order. Unlike index_add_(), this adds in a fixed order.
    return parts[order.argsort()].view(len(x), CHOSEN, -1).sum(dim=1).to(x.dtype)


def plain_loop(x: torch.Tensor, router: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    weights, experts = route(x, router)
    y = torch.zeros_like(x, dtype=torch.float64)
    for token, row in enumerate(x.double()):
        for weight, expert in zip(weights[token], experts[token], strict=True):
            gate, value = (up[expert].double() @ row).chunk(2)
            y[token] += weight * (down[expert].double() @ (functional.silu(gate) * value))
    return y


def random_weights(*shape: int) -> torch.Tensor:
    return torch.randn(shape) * shape[-1] ** -0.5


torch.manual_seed(0)
device = "cuda" if "cuda:0" in tm.devices() else "cpu"
arrays = [
    array.to(device, torch.bfloat16)
    for array in (
        torch.randn(TOKENS, WIDTH),
        random_weights(EXPERTS, WIDTH),
        random_weights(EXPERTS, 2 * HIDDEN, WIDTH),  # The gate's rows, then those of the values.
        random_weights(EXPERTS, WIDTH, HIDDEN),
    )
]
y = layer(*arrays)
torch.testing.assert_close(y.double(), plain_loop(*arrays), rtol=2**-7, atol=2**-7)
print(f"y has shape {tuple(y.shape)} on {y.device}, and every element matches the plain loop")
