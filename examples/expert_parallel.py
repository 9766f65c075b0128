"""A mixture-of-experts layer whose experts are divided among the ranks, forward and backward.

    torchrun --standalone --nproc-per-node 2 examples/expert_parallel.py

Every rank gathers all the tokens, and runs its own experts on those that chose them. The other choices get
the id -1, which tm.moe skips. No size depends on the routing, so the host never waits for it.

It uses a GPU for each rank if there are enough, and else the CPU. Without torchrun, set RANK and WORLD_SIZE,
and give the ranks a file to meet at as the argument: file:///tmp/rendezvous.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import tilemul as tm

TOKENS_PER_RANK, HIDDEN, WIDTH, EXPERTS_PER_RANK, TOP_K = 48, 256, 128, 4, 2
Collective = Callable[[Tensor], Tensor]


def all_gather(own: Tensor) -> Tensor:
    pieces = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(pieces, own.contiguous())
    return torch.cat(pieces)


def reduce_scatter(whole: Tensor) -> Tensor:
    pieces = list(whole.contiguous().chunk(dist.get_world_size()))
    own = torch.empty_like(pieces[0])
    dist.reduce_scatter(own, pieces)
    return own


class Exchange(torch.autograd.Function):
    """Each of those two collectives is the other's backward pass."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, forward: Collective, backward: Collective) -> Tensor:
        ctx.collective = backward
        return forward(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.collective(gradient), None, None


def parallel_layer(x: Tensor, logits: Tensor, gate_up: Any, down: Any) -> Tensor:
    """For this rank's tokens and experts. The weights may have any format."""
    ids, weights = tm.route(logits, TOP_K)
    x, weights = (Exchange.apply(each, all_gather, reduce_scatter) for each in (x, weights))
    ids = all_gather(ids) - dist.get_rank() * EXPERTS_PER_RANK
    ids = torch.where((ids >= 0) & (ids < EXPERTS_PER_RANK), ids, -1)
    return Exchange.apply(tm.moe(x, gate_up, down, ids, weights), reduce_scatter, all_gather)


def whole_layer(x: Tensor, logits: Tensor, gate_up: Any, down: Any) -> Tensor:
    return tm.moe(x, gate_up, down, *tm.route(logits, TOP_K))


def both_passes(layer: Callable[..., Tensor], arrays: list[Tensor]) -> list[Tensor]:
    """The result, and then each array's gradient."""
    leaves = [array.detach().requires_grad_() for array in arrays]
    y = layer(*leaves)
    return [y.detach(), *torch.autograd.grad(y.float().square().sum(), leaves)]


def main() -> None:
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    on_gpus = torch.cuda.device_count() >= world_size
    device = torch.device("cuda", rank) if on_gpus else torch.device("cpu")
    meeting_place = sys.argv[1] if len(sys.argv) > 1 else "env://"
    dist.init_process_group("nccl" if on_gpus else "gloo", meeting_place, rank=rank, world_size=world_size)

    def random(*shape: int, scale: float = 1) -> Tensor:
        return (scale * torch.randn(shape)).to(device, torch.bfloat16)

    def own(whole: Any) -> Any:
        if isinstance(whole, Tensor):
            return whole.chunk(world_size)[rank]
        return tm.torch.shard(whole, 0, rank, world_size)

    def check(found: Tensor, whole: Tensor) -> None:
        torch.testing.assert_close(found, own(whole), rtol=0, atol=float(whole.abs().max()) / 64)

    # Every rank makes all the tokens and experts, but only to check its answers.
    torch.manual_seed(0)
    tokens, experts = TOKENS_PER_RANK * world_size, EXPERTS_PER_RANK * world_size
    inputs = [random(tokens, HIDDEN), random(tokens, experts)]
    dense = [random(experts, 2 * WIDTH, HIDDEN, scale=1 / 16), random(experts, HIDDEN, WIDTH, scale=1 / 16)]
    expected = both_passes(whole_layer, inputs + dense)
    for found, whole in zip(
        both_passes(parallel_layer, list(map(own, inputs + dense))), expected, strict=True
    ):
        check(found, whole)

    served = [*inputs, *(tm.pack(weights, "int4") for weights in dense)]
    check(parallel_layer(*map(own, served)), whole_layer(*served))
    print(f"rank {rank}: the result and the gradients are those of one device, and so is the result in int4")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
