"""A converted layer's `weight` behaves as the dense matrix: each test does the same to an nn.Linear."""

import copy
import io

import numpy as np
import pytest

import tilemul as tm
from support import on

torch = pytest.importorskip("torch")
nn = torch.nn
MODES = [torch.no_grad, torch.inference_mode]


def twins(recipe="int4", device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    dense = nn.Linear(160, 8, device=device, dtype=dtype).requires_grad_(False)
    dense.weight.data = tm.prune(dense.weight.data)
    layer = tm.torch.convert(copy.deepcopy(dense), recipe)
    dense.weight.data = layer.operand.to_dense(dtype)
    return layer, dense


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


def given_to_a_parameter(weight):
    parameter = nn.Parameter(torch.empty_like(weight), requires_grad=False)
    parameter.data = weight.data
    return parameter + 0


READS = [
    given_to_a_parameter,
    lambda w: w.clone(),
    lambda w: w.float() + 1,
    lambda w: w.to(torch.float64).norm(dim=1),
    lambda w: w.T @ w,
    lambda w: nn.functional.linear(w[:2] * 2, w),
    lambda w: tm.linear(w[:2] * 2, w),
    lambda w: w.data[1:, 3::2].T.contiguous(),
    lambda w: w.detach().T.reshape(-1)[5] * 1,
    lambda w: torch.cat(w.chunk(2)[::-1]),
    lambda w: w.view(torch.int16) + 0,
    lambda w: torch.zeros_like(w).copy_(w),
    lambda w: torch.tensor(w[2].tolist()),
    lambda w: torch.tensor(np.asarray(w.float().cpu())),
    lambda w: torch.tensor([w[1, 2].item(), *w.shape, w.element_size(), w.requires_grad, w.is_contiguous()]),
    lambda w: copy.deepcopy(w) + 0,
    lambda w: saved_and_loaded(w) + 0,
]


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("recipe", ["int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4", "2:4"])
def test_reading(xp, recipe, dtype):
    layer, dense = twins(recipe, xp.device, dtype)
    assert isinstance(layer.weight, nn.Parameter)
    for mode in (torch.enable_grad, *MODES):
        with mode():
            for read in READS:
                torch.testing.assert_close(read(layer.weight), read(dense.weight), rtol=0, atol=0)
    assert type(layer) is tm.torch.QuantizedLinear


def add_to_data(layer):
    layer.weight.data += 0.001


def add_to_weight(layer):
    layer.weight += 0.001


def assign_data(layer):
    layer.weight.data = (layer.weight.data + 0.001).T.contiguous().T


def assign_parameter(layer):
    layer.weight = nn.Parameter(layer.weight * 3)


def assign_elements(layer):
    layer.weight[1:3, ::2] = 0.5


def swap_and_restore(layer):
    old = layer.weight.data
    layer.weight.data = torch.zeros_like(old)
    layer.weight.data = old + 1


def change_and_assign_back(layer):
    values = layer.weight.data
    values += 1
    layer.weight.data = values


def write_through_two_handles(layer):
    first, second = layer.weight.data, layer.weight.T[3]
    first.mul_(2)
    second.add_(first[:, 4])


def write_through_a_held_weight(layer):
    weight = layer.weight
    weight.data = (weight + 1).T.contiguous().T
    weight.data[0] *= 2
    weight[:, 1].zero_()
    weight.data = weight * 3


WRITES = [
    add_to_data,
    add_to_weight,
    assign_data,
    assign_parameter,
    assign_elements,
    swap_and_restore,
    change_and_assign_back,
    write_through_two_handles,
    write_through_a_held_weight,
    lambda layer: layer.weight.data.copy_(layer.weight.flip(0)),
    lambda layer: nn.init.eye_(layer.weight),
    lambda layer: torch.neg(layer.weight.clone(), out=layer.weight.data),
    lambda layer: torch._foreach_mul_([layer.weight.data], 2),
]


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_makes_the_layer_dense_and_loses_nothing(xp, write, mode):
    layer, dense = twins(device=xp.device)
    x = torch.randn(3, 160, device=xp.device)
    with mode():
        write(layer)
        write(dense)
        assert torch.equal(layer(x), dense(x))
    assert (type(layer), type(layer.weight)) == (nn.Linear, nn.Parameter)
    torch.testing.assert_close(layer.state_dict(), dense.state_dict(), rtol=0, atol=0)


def test_assigning_the_weight_to_itself_changes_nothing():
    layer, _ = twins()
    layer.weight = layer.weight
    layer.weight.requires_grad = False
    assert type(layer) is tm.torch.QuantizedLinear


def test_an_old_view_does_not_bring_back_old_values():
    layer, other = twins()[0], tm.torch.convert(nn.Linear(160, 8), "int4")
    old = layer.weight.data
    layer.load_state_dict(other.state_dict())
    assert torch.equal(layer.weight.data, other.weight)
    old += 1
    assert torch.equal(layer.weight, other.weight + 1)


def test_a_dense_layer_can_be_made_of_its_data_and_trained():
    results = []
    for layer in twins():
        other = nn.Linear(160, 8, bias=False)
        other.weight = nn.Parameter(layer.weight.data)
        other.double()(torch.ones(160, dtype=torch.float64)).sum().backward()
        torch.optim.SGD(other.parameters(), lr=0.5).step()
        results.append([other.weight + 0, layer.weight + 0])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_gradients_pass_through_it():
    gradients = []
    for layer in twins():
        x = torch.ones(3, 160, requires_grad=True)
        gradients += torch.autograd.grad((x @ layer.weight.T).square().sum(), x)
    assert torch.equal(*gradients)


def test_it_follows_casts_and_moves():
    layer, dense = twins()
    old = layer.weight
    assert torch.equal(layer.half().weight, dense.half().weight)
    with pytest.raises(RuntimeError, match="moved, cast or replaced"):
        old.zero_()
    assert layer.to("meta").weight.is_meta


@pytest.mark.parametrize("recipe", ["int4", "fp8", "nvfp4", "2:4"])
def test_a_cast_of_every_tensor_leaves_the_stored_ones(recipe):
    layer, dense = twins(recipe)
    assert torch.equal(layer.type(torch.float16).weight, dense.half().weight)


def test_its_dtype_without_a_conversion():
    packed = tm.pack(torch.ones(4, 32, dtype=torch.bfloat16), "int4", group_size=32)
    assert tm.torch.QuantizedLinear(packed).weight.dtype == packed.scale.dtype
    assert tm.torch.QuantizedLinear(packed, torch.ones(4).half()).weight.dtype == torch.float16
    assert tm.torch.QuantizedLinear(packed, dtype=torch.float32).weight.dtype == torch.float32
    with pytest.raises(TypeError, match=r"dtype is torch\.int8"):
        tm.torch.QuantizedLinear(packed, dtype=torch.int8)


def test_what_cannot_act_is_refused():
    layer, _ = twins()
    with pytest.raises(RuntimeError, match="frozen"):
        layer.weight.requires_grad = True
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.numpy()[0] = 1
    with pytest.raises(NotImplementedError, match="in place"):
        layer.weight.t_()
    with pytest.raises(TypeError, match=r"nn\.Parameter"):
        layer.weight = torch.ones(8, 160)
    parameter = nn.Parameter(torch.ones(8, 160))
    parameter.data = layer.weight
    assert layer.weight.data_ptr() == 0 != layer.weight.data.data_ptr()
    with pytest.raises(RuntimeError, match="no memory of its own"):
        parameter.sum()
    assert type(layer) is tm.torch.QuantizedLinear


def assign_only_data(layer):
    layer.weight.data = torch.ones_like(layer.weight)


def write_after_a_graph_break(layer):
    row = layer.weight.T[2]
    torch._dynamo.graph_break()
    row.zero_()


TRACED_WRITES = [
    add_to_data,
    add_to_weight,
    assign_elements,
    assign_only_data,
    write_after_a_graph_break,
    lambda layer: layer.weight.float().copy_(layer.weight.flip(0)),
    lambda layer: layer.weight.detach().chunk(2)[1].mul_(2),
    lambda layer: torch.neg(layer.weight.clone(), out=layer.weight),
    lambda layer: tm.linear(layer.weight[:, :4] * 1, layer.weight.T[:, :4] * 1, out=layer.weight),
    lambda layer: torch._foreach_mul_([layer.weight.data], 2),
]


@on("torch-cpu", "torch-cuda")
@pytest.mark.usefixtures("fresh_torch")
@pytest.mark.parametrize(
    ("backend", "mode", "writes"),
    [
        ("aot_eager", torch.no_grad, TRACED_WRITES),
        ("aot_eager", torch.inference_mode, TRACED_WRITES),
        ("inductor", torch.no_grad, TRACED_WRITES[:3]),
        ("tilemul", torch.no_grad, TRACED_WRITES[:3]),
    ],
)
def test_a_write_in_compiled_code_is_refused(xp, backend, mode, writes):
    layer, dense = twins(device=xp.device)
    for write in writes:
        with mode(), pytest.raises(RuntimeError, match="weight of a QuantizedLinear cannot be written"):
            torch.compile(write, backend=backend)(layer)
    assert torch.equal(layer.weight, dense.weight)


@pytest.mark.usefixtures("fresh_torch")
def test_compiled_code_can_assign_a_parameter():
    layer, dense = twins()
    torch.compile(assign_parameter, backend="aot_eager")(layer)
    assert torch.equal(layer.weight, dense.weight * 3)


@on("torch-cpu", "torch-cuda")
@pytest.mark.usefixtures("fresh_torch")
def test_a_weight_that_compiled_code_returns_can_only_be_read(xp):
    layer, dense = twins(device=xp.device)
    weight = torch.compile(lambda: layer.weight, backend="aot_eager", fullgraph=True)()
    for read in READS:
        torch.testing.assert_close(read(weight), read(dense.weight), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="cannot be written"):
        weight.data[0] = 1


class Reader(nn.Module):
    def __init__(self, layer, decodes):
        super().__init__()
        self.layer, self.decodes = layer, decodes

    def forward(self, x):
        weight = self.layer.weight
        x = x.to(weight.device, weight.dtype)[:, : weight.shape[1]]
        return (
            nn.functional.linear(x, weight) + x @ weight.T.clone().mul_(2) if self.decodes else self.layer(x)
        )


@pytest.mark.usefixtures("fresh_torch")
@pytest.mark.parametrize("decodes", [False, True])
def test_reading_in_compiled_code_decodes_only_for_values(decodes):
    from torch._dynamo.backends.common import aot_autograd

    operators = []

    def record(graph, _):
        operators.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    model, x = Reader(twins()[0], decodes), torch.ones(3, 170, dtype=torch.float16)
    assert torch.equal(
        torch.compile(model, backend=aot_autograd(fw_compiler=record), fullgraph=True)(x), model(x)
    )
    assert ("tilemul.to_dense.default" in operators) == decodes
    assert "tilemul.read_only.default" not in operators
    assert torch.equal(torch.export.export(model, (x,)).module()(x), model(x))
