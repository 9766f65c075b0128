"""Sharded weights, and PyTorch's tensor parallelism and FSDP on two gloo processes."""

import copy
import dataclasses
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from support import FRAMEWORKS, KINDS, integers

torch = pytest.importorskip("torch")
CPU = FRAMEWORKS["torch-cpu"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_a_shard_is_that_slice_of_the_weight(kind, dim):
    weight, values = CPU.weight(kind, 2, 32, 256)
    for rank in range(2):
        CPU.check(tm.torch.shard(weight, dim, rank, 2).to_dense(), np.split(values, 2, dim)[rank], "float32")
        piece = tm.torch.shard(weight.mT, dim, rank, 2)
        CPU.check(piece.to_dense(), np.split(values.mT, 2, dim)[rank], "float32")


def test_a_cut_through_a_group_is_refused():
    weight = CPU.int4(6, 192, group_size=64)[0]
    with pytest.raises(ValueError, match="multiple of 64"):
        tm.torch.shard(weight, 1, 0, 2)
    with pytest.raises(ValueError, match="act-order"):
        tm.torch.shard(dataclasses.replace(weight, order=torch.arange(192, dtype=torch.int32)), 1, 0, 3)
    with pytest.raises(ValueError, match="would not be equal"):
        tm.torch.shard(weight, 0, 0, 4)


def run_on_two_ranks(folder, *arguments):
    """The ranks meet through a file, and talk over loopback."""
    shared = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *arguments, (folder / "rendezvous").as_uri()]
    with (folder / "log").open("w") as log:
        ranks = [
            subprocess.Popen(command, env=shared | {"RANK": str(rank)}, stdout=log, stderr=log)
            for rank in range(2)
        ]
        try:
            statuses = [rank.wait(timeout=300) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    assert statuses == [0, 0], (folder / "log").read_text()


def test_two_ranks(tmp_path):
    run_on_two_ranks(tmp_path, __file__)


# A group that outlives its script aborts the process only now and then, so look for the group itself.
RUN_AND_WATCH_THE_GROUP = """
import runpy, sys, weakref
import torch.distributed as dist

groups, destroy = [], dist.destroy_process_group
dist.destroy_process_group = lambda: (groups.append(weakref.ref(dist.group.WORLD)), destroy())
runpy.run_path(sys.argv.pop(1), run_name="__main__")
assert [group() for group in groups] == [None], "the process group is still alive"
"""


def test_the_expert_parallel_example(tmp_path):
    """It first uses tilemul.torch, and so imports it, after init_process_group()."""
    example = Path(__file__).parents[2] / "examples" / "expert_parallel.py"
    run_on_two_ranks(tmp_path, "-c", RUN_AND_WATCH_THE_GROUP, example)


def check_operator_rules(mesh):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    whole, offsets = Replicate(), torch.tensor([1, 1, 3])
    cases = [  # The placements of x, w and the bias; the keywords; and the result's, if nothing need be sent.
        ((Shard(0), whole, whole), {"activation": "swiglu"}, Shard(0)),
        ((whole, Shard(0), Shard(0)), {"activation": "gelu"}, Shard(1)),
        ((whole, Shard(0), Shard(0)), {"activation": "swiglu", "gate_layout": "interleaved"}, Shard(1)),
        ((whole, Shard(0), Shard(0)), {"activation": "swiglu"}, None),
        ((Shard(1), Shard(1), whole), {}, Partial()),
        ((Shard(1), Shard(1), whole), {"activation": "relu"}, None),
        ((whole, Shard(1), Shard(1)), {"offsets": offsets}, Shard(1)),
        ((Shard(1), Shard(2), whole), {"offsets": offsets}, Partial()),
    ]
    for placements, keywords, result_placement in cases:
        verb, experts = (tm.grouped_linear, (3,)) if "offsets" in keywords else (tm.linear, ())
        shapes = (4, 6), (*experts, 8, 6), (*experts, 8)
        local = [CPU.array(integers(*shape), "float64").requires_grad_() for shape in shapes]
        spread = [
            distribute_tensor(each, mesh, [place]) for each, place in zip(local, placements, strict=True)
        ]
        spread_keywords = keywords | ({"offsets": distribute_tensor(offsets, mesh)} if experts else {})
        with CommDebugMode() as traffic:
            result = verb(*spread[:2], bias=spread[2], **spread_keywords)
        if result_placement is not None:
            assert (result.placements, traffic.get_total_counts()) == ((result_placement,), 0), keywords
        result, expected = result.full_tensor(), verb(*local[:2], bias=local[2], **keywords)
        torch.testing.assert_close(result, expected)
        gradients = [each.full_tensor() for each in torch.autograd.grad(result.square().sum(), spread)]
        expected_gradients = torch.autograd.grad(expected.square().sum(), local)
        torch.testing.assert_close({str(keywords): gradients}, {str(keywords): expected_gradients})


def check_modules(mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    def tensor_parallel(model, source=None):
        before = [(type(layer), layer.weight.clone()) for layer in model]
        parallelize_module(
            model, mesh, {"0": ColwiseParallel(), "1": RowwiseParallel()}, src_data_rank=source
        )
        for dim, (layer, (kind, weight)) in enumerate(zip(model, before, strict=True)):
            assert type(layer) is kind
            assert max(layer.parameters(), key=torch.numel).placements == (Shard(dim),)
            if kind is tm.torch.QuantizedLinear:
                assert torch.equal(layer.weight, weight)
                with pytest.raises(NotImplementedError, match="sharded"):
                    layer.weight.zero_()
        if recipe == "int4":
            traced = torch.compile(lambda: model[1].weight.T * 2, fullgraph=True, backend="aot_eager")()
            assert torch.equal(traced, before[1][1].T * 2)
            with pytest.raises(RuntimeError, match="cannot be written"):
                torch.compile(lambda: model[1].weight.zero_(), backend="aot_eager")()
        with CommDebugMode() as traffic, torch.no_grad():
            assert model(torch.ones(2, 128)).isfinite().all()
        assert traffic.get_total_counts() == 1  # The sum of the partial results.
        return model

    def data_parallel(model):
        codes = {each for each in model.parameters() if each.element_size() == 1}
        return fully_shard(model, mesh=mesh, ignored_params=codes)

    for recipe in ("int4", "int8", "2:4", "fp8", "fp8_training"):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.Linear(256, 8))
        tm.torch.convert(model, (lambda w: tm.compress(tm.prune(w))) if recipe == "2:4" else recipe)
        x = torch.randn(2, 3, 128, requires_grad=True)
        source = None if recipe == "fp8" else 0  # Gloo cannot scatter FP8.
        results = []
        for spread in (
            lambda each: each,
            tensor_parallel,
            partial(tensor_parallel, source=source),
            data_parallel,
        ):
            variant, x.grad = spread(copy.deepcopy(model)), None
            y = variant(x)
            y.sum().backward()
            gradients = [each.grad for each in variant.parameters() if each.requires_grad]
            results.append([y, x.grad, *(getattr(each, "full_tensor", each.clone)() for each in gradients)])
        for result in results[1:]:
            torch.testing.assert_close({recipe: result}, {recipe: results[0]}, rtol=1e-4, atol=1e-4)


class Block(torch.nn.Module):
    """A plain MLP, and then tilemul's MLP and loss."""

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down, self.head = (torch.nn.Linear(64, 64, bias=False) for _ in range(4))
        self.first, self.second = (torch.nn.Parameter(torch.randn(rows, 64) / 8) for rows in (128, 64))

    def forward(self, x, labels):
        x = self.down(torch.nn.functional.silu(self.gate(x)) * self.up(x))
        return tm.linear_cross_entropy(tm.mlp(x, self.first, self.second), self.head.weight, labels)


def check_layers_and_the_back_end(mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    def tensor_parallel(model):
        styles = {"gate": ColwiseParallel(), "up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(model, mesh, styles).compile(backend="tilemul")

    def data_parallel(model):
        model.forward = torch.compile(model.forward, backend="tilemul")
        fully_shard(model, mesh=mesh)

    results = []
    for spread in (None, tensor_parallel, data_parallel):
        torch.manual_seed(0)
        model, x, labels = Block(), torch.randn(10, 64), torch.randint(64, (10,))
        if spread:
            spread(model)
        tm.torch.report(reset=True)
        (loss := model(x, labels)).backward()
        report = tm.torch.report()  # With so few rows, the gate and the up projection are a list.
        assert len(report.folded) == len(report.listed) == (1 if spread else 0), report
        gradients = [each.grad for each in model.parameters()]
        results.append([loss, *(getattr(each, "full_tensor", each.clone)() for each in gradients)])
    torch.testing.assert_close(results[1:], results[:1] * 2)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo", sys.argv[1], rank=int(os.environ["RANK"]), world_size=2)
    two_ranks = torch.distributed.init_device_mesh("cpu", (2,))
    check_operator_rules(two_ranks)
    check_modules(two_ranks)
    check_layers_and_the_back_end(two_ranks)
    torch.distributed.destroy_process_group()
    # DTensor keeps the group alive even so, and gloo's threads may abort an interpreter that is finalizing.
    os._exit(0)
