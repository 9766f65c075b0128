"""A mixture-of-experts layer on the best device: trained for a step, then served in int4.

Both are checked against a plain loop. The host never waits for the GPU inside the layer.
"""

import torch
from torch.nn import functional

import tilemul as tm

TOKENS, HIDDEN, WIDTH, EXPERTS, TOP_K = 100, 256, 128, 16, 2
Weights = torch.Tensor | tm.Packed


def layer(x: torch.Tensor, router: torch.Tensor, gate_up: Weights, down: Weights) -> torch.Tensor:
    ids, weights = tm.route(tm.linear(x, router, out_dtype="float32"), TOP_K)
    return tm.moe(x, gate_up, down, ids, weights)


def plain_loop(*arrays: torch.Tensor) -> torch.Tensor:
    x, router, gate_up, down = (array.float() for array in arrays)
    logits, ids = (x @ router.T).topk(TOP_K)
    y = torch.zeros_like(x)
    for expert in range(EXPERTS):
        tokens, choices = torch.where(ids == expert)
        gate, up = (x[tokens] @ gate_up[expert].T).chunk(2, dim=-1)
        outputs = (functional.silu(gate) * up) @ down[expert].T
        y[tokens] += logits.softmax(-1)[tokens, choices, None] * outputs
    return y


def check(found: torch.Tensor, expected: torch.Tensor) -> None:
    allowed = float(expected.detach().abs().max()) / 64
    torch.testing.assert_close(found.float(), expected.float(), rtol=0, atol=allowed)


def random(*shape: int, scale: float) -> torch.Tensor:
    device = "cuda" if "cuda:0" in tm.devices() else "cpu"
    return (scale * torch.randn(shape)).to(device, torch.bfloat16).requires_grad_()


torch.manual_seed(0)
arrays = x, router, gate_up, down = (
    random(TOKENS, HIDDEN, scale=1),
    random(EXPERTS, HIDDEN, scale=HIDDEN**-0.5),
    random(EXPERTS, 2 * WIDTH, HIDDEN, scale=HIDDEN**-0.5),  # The gate's rows, then the others.
    random(EXPERTS, HIDDEN, WIDTH, scale=WIDTH**-0.5),
)
gradients = [
    torch.autograd.grad(each(*arrays).float().square().sum(), arrays) for each in (layer, plain_loop)
]
for found, expected in zip(*gradients, strict=True):
    check(found, expected)

with torch.no_grad():
    packed = tm.pack(gate_up, "int4"), tm.pack(down, "int4")
    y = layer(x, router, *packed)
    check(y, plain_loop(x, router, *(each.to_dense() for each in packed)))
print(f"y has shape {tuple(y.shape)} on {y.device}, and every element matches the plain loop")
