"""Every verb and layer under torch.compile as users call it, with Inductor, forward and backward.

Many calls share one graph, because most of a test's time goes to starting the compiler.
"""

import pytest

import tilemul as tm
from support import KINDS, integers, on

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")
nn = torch.nn


def check(function, inputs, leaves=(), compiled=None, **tolerance):
    """Compares the dict of results that `function` gives, and the gradients of their sum, with eager's."""
    compiled, outcomes = compiled or torch.compile(function, fullgraph=True), []
    for each in (compiled, function):
        results = each(*inputs)
        tracked = [result for result in results.values() if result.requires_grad]
        ones = [torch.ones_like(result) for result in tracked]
        outcomes.append((results, torch.autograd.grad(tracked, leaves, ones) if leaves else ()))
    torch.testing.assert_close(outcomes[0][0], outcomes[1][0], rtol=0, atol=0)
    torch.testing.assert_close(outcomes[0][1], outcomes[1][1], **tolerance)


@on("torch-cpu", "torch-cuda")
def test_a_verb_itself_compiles(xp):
    one = torch.ones(1, 1, device=xp.device)
    assert torch.compile(tm.matmul)(one, one).item() == 1
    assert torch.compile(tm.linear)(one, one, one[0]).item() == 2


@on("torch-cpu", "torch-cuda")
def test_a_multiply_of_two_packed_operands_compiles(xp):
    x, w = (tm.pack(xp.array(integers(rows, 64), "float32"), "mxfp4") for rows in (5, 8))
    compiled = torch.compile(lambda x, w: tm.linear(x, w, out_dtype="float32"), fullgraph=True)
    assert torch.equal(compiled(x, w), x.to_dense("float32") @ w.to_dense("float32").T)


@on("torch-cpu", "torch-cuda")
def test_dense_multiplies_with_every_keyword(xp):
    shapes = (5, 16), (8, 16), (8,), (5, 8), (1,)
    inputs = [xp.array(integers(*shape, seed=1), "float32").requires_grad_() for shape in shapes]
    kernel = tm.explain(inputs[0].detach(), inputs[1].detach().T).candidates[-1].name

    def function(x, w, bias, c, scalar):
        many = tm.matmul_many([(x, w.T), (w, x.T, {"alpha": 2})])
        return {
            "plain": tm.matmul(x, w.T),
            "vectors": tm.matmul(x[0], w[0]),
            "batched": tm.linear(x.expand(2, 5, 16), w, bias),
            "addends": tm.linear(x, w, bias, c=c, beta=2, alpha=scalar, out_scale=0.5, activation="relu"),
            "gated": tm.linear(
                x, w, alpha=0.25, out_scale=scalar, activation="swiglu", gate_layout="interleaved"
            ),
            "modes": tm.linear(
                x, w, reduction=(False, False), tf32=False, fast_accum=False, out_dtype="float16"
            ),
            "forced": tm.linear(x, w, kernel=kernel),
            "out": tm.linear(x, w, out=torch.empty_like(c)),
            "first of many": many[0],
            "second of many": many[1],
        }

    check(function, inputs, inputs, rtol=1e-4, atol=1e-4)


@on("torch-cpu", "torch-cuda")
def test_grouped_multiplies(xp):
    shapes = (7, 16), (3, 8, 16), (3, 8), (7,)
    inputs = [xp.array(integers(*shape), "float32").requires_grad_() for shape in shapes]
    ends, counts, rows = (xp.array(each, "int32") for each in ([2, 2, 5], [8, 0, 3], [3, 0, 3, 6, 1, 0, 0]))

    def function(x, w, bias, weights):
        return {
            "ragged M": tm.grouped_linear(x, w, ends, bias=bias, rows=rows, row_weights=weights),
            "ragged N": tm.grouped_matmul(w, x.T, ends),
            "ragged K": tm.grouped_matmul(x.T, x, ends),
            "masked": tm.grouped_linear(w, w, counts=counts),
            "batched": tm.grouped_linear(w, w, bias=bias),
        }

    check(function, inputs, inputs, rtol=0, atol=0)


@on("torch-cpu", "torch-cuda")
def test_compact_operands_and_pytorchs_signatures(xp):
    weights = {kind: xp.weight(kind, 16, 64)[0] for kind in KINDS}
    x, line, ends = (
        xp.array(integers(5, 64)).requires_grad_(),
        xp.array(integers(16)),
        xp.array([9, 64], "int32"),
    )
    sparse, codes = weights["sparse"], xp.array(integers(16, 64), "int8")

    def function(x):
        results = {kind: tm.linear(x, weight) for kind, weight in weights.items()}
        for block in ((1, 32), (1, -1), (-1, -1)):
            rounded = tm.quantize(x.detach(), "float8_e4m3fn", block)
            results[f"quantize {block}"] = tm.linear(rounded, weights["scaled"])
        a = tm.quantize(x.detach(), "float8_e4m3fn", (1, 32), offsets=ends)
        b = tm.quantize(x.detach().T, "float8_e4m3fn", (32, 1), offsets=ends, ragged_axis=-2)
        return results | {
            "ragged K": tm.grouped_matmul(a, b, ends),
            "int8": tm.linear(codes, codes),
            "mixed": tm.torch.mixed_dtypes_linear(x, codes, line, bias=line, activation="relu"),
            "mm": tm.torch.sparse_semi_structured_mm(sparse, None, x.T),
            "addmm": tm.torch.sparse_semi_structured_addmm(line, sparse, None, x.T, alpha=2),
            "linear": tm.torch.sparse_semi_structured_linear(x, sparse, None, bias=line),
        }

    check(function, [x], [x], rtol=0, atol=0)


@on("torch-cpu", "torch-cuda")
def test_every_layer_at_every_m(xp):
    layers = {}
    for recipe in ("int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4", "2:4", "fp8_training"):
        dense = nn.Linear(160, 24, device=xp.device, dtype=torch.bfloat16)
        dense.weight.data = tm.prune(dense.weight.data)
        layers[recipe] = tm.torch.convert(dense, recipe)
    parameters = [each for layer in layers.values() for each in layer.parameters() if each.requires_grad]

    def function(x):
        return {recipe: layer(x) for recipe, layer in layers.items()} | {"weight": layers["int4"].weight * 2}

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for rows, stance in ((50, "default"), (130, "fail_on_recompile")):
        x = torch.randn(3, rows, 160, device=xp.device, dtype=torch.bfloat16, requires_grad=True)
        with torch.compiler.set_stance(stance):
            check(function, [x], [x, *parameters], compiled, rtol=0.03, atol=0.03)
    with torch.no_grad():
        check(function, [x])


def shapes_of_every_kind(x, w, batches, experts, ends, rows):
    results = {
        "gated": tm.linear(x, w, activation="swiglu"),
        "gated along M": tm.linear(w, torch.cat([x, x]), activation="geglu"),
        "broadcast": tm.linear(batches, experts),
        "ragged M": tm.grouped_linear(x, experts, ends),
        "gathered": tm.grouped_linear(x, experts, ends, rows=rows),
        "ragged N": tm.grouped_matmul(experts, x.T, ends),
        "ragged K": tm.grouped_matmul(x.T, x, ends),
        "gathered along K": tm.grouped_matmul(x.T, w, ends, rows=rows[5:]),
        "masked": tm.grouped_linear(x.expand(3, *x.shape), experts, counts=ends),
        # As a graph's output, this padded scale would have PyTorch guard on whether it is contiguous.
        "rounded rows": tm.linear(tm.quantize(batches, "int8", (1, 32)), tm.quantize(w, "int8", (1, 32))),
    }
    rounded = {
        "tiles": tm.quantize(x, "int8", (32, 32)),
        "ragged a": tm.quantize(x.T, "int8", (1, 32), offsets=ends),
        "compact": tm.quantize(x.T, "int8", (1, 32), offsets=ends, compact_scales=True),
        "ragged b": tm.quantize(x, "int8", (32, 1), offsets=ends, ragged_axis=-2),
    }
    return results | {
        f"{name} {field}": array for name, each in rounded.items() for field, array in each.arrays.items()
    }


@on("torch-cpu", "torch-cuda")
def test_one_graph_gives_the_real_shapes_and_strides_at_every_m(xp):
    """Inductor asserts that each operator's results have the sizes and strides that its fake kernel gave."""
    w, experts = xp.array(integers(10, 64)), xp.array(integers(3, 6, 64))
    compiled = torch.compile(shapes_of_every_kind, fullgraph=True, dynamic=True)
    for m, stance in ((50, "default"), (37, "fail_on_recompile"), (256, "fail_on_recompile")):
        x, batches = xp.array(integers(m, 64)), xp.array(integers(2, 1, m, 64))
        ends, rows = xp.array([2, 2, m], "int32"), xp.array([1] * (m + 5), "int32")
        with torch.compiler.set_stance(stance):
            check(shapes_of_every_kind, [x, w, batches, experts, ends, rows], compiled=compiled)
