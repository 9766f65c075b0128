"""Epilogue programs under PyTorch: gradients against float64 autograd, what is kept, and real Inductor.

Each function is written over a namespace, which is tilemul.ops or its equivalent in PyTorch's operators.
"""

import functools
import random
import types

import pytest

import tilemul as tm
from support import on, run_python
from tilemul import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytest.importorskip("tilemul.torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")


def torch_ops(product):
    def tensor(x):
        return torch.as_tensor(x, dtype=product.dtype, device=product.device)

    def extreme(function, clamp):
        return lambda x, y: function(x, y) if torch.is_tensor(y) else clamp(x, y)

    rows, columns = (tensor(range(extent)) for extent in (1, 1, *product.shape)[-2:])
    return types.SimpleNamespace(
        **{
            name: getattr(torch, name)
            for name in ("abs", "exp", "log", "tanh", "erf", "sigmoid", "sqrt", "rsqrt", "relu")
        },
        gelu=F.gelu,
        gelu_tanh=functools.partial(F.gelu, approximate="tanh"),
        silu=lambda x, beta=1: x * torch.sigmoid(beta * x),
        maximum=extreme(torch.maximum, torch.clamp_min),
        minimum=extreme(torch.minimum, torch.clamp_max),
        fma=lambda x, y, z: x * y + z,
        where=lambda condition, x, y: torch.where(condition, tensor(x), tensor(y)),
        row=lambda: rows[:, None],
        column=lambda: columns,
        take=lambda table, index: table[index],
        split=lambda x, layout: x.chunk(2, -1) if layout == "halves" else (x[..., ::2], x[..., 1::2]),
        join=lambda x, y, layout: torch.stack([x, y], -2 if layout == "halves" else -1).flatten(-2),
        sum=torch.sum,
        max=torch.amax,
        logsumexp=torch.logsumexp,
    )


def traced(function):
    return tm.epilogue(functools.partial(function, ops))


def residual_and_norm(o, acc, residual, gain):
    h = acc + residual
    return h, h * gain, o.sum(h * h, -1)


def row_scale(o, acc, squares, eps):
    return (acc * o.rsqrt(squares * squares + eps),)


def rope(o, acc, cosines, sines, positions):
    x, y = o.split(acc, "interleaved")
    cosine, sine = o.take(cosines, positions), o.take(sines, positions)
    return (o.join(x * cosine - y * sine, x * sine + y * cosine, "halves"),)


def swiglu(o, acc, bias):
    gate, up = o.split(acc + bias, "halves")
    return (o.silu(gate) * up,)


def swiglu_keeping_input(o, acc, scale):
    gate, up = o.split(acc * scale, "interleaved")
    return o.silu(gate) * up * scale, acc * scale, o.logsumexp(acc * scale, -2)


def soft_cap(o, acc, cap, labels):
    logits = cap * o.tanh(acc / cap)
    return o.logsumexp(logits, -1), o.sum(o.where(o.column() == labels, logits, 0), -1)


def reductions(o, acc, bias):
    x = o.gelu(acc * bias) + o.row()
    return o.sum(x, -2), o.max(x, -1), o.max(x, -2), o.logsumexp(x, -2)


def leaf(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, device=device).to(dtype).requires_grad_()


def model_calls(m=6, n=8, **where):
    new = functools.partial(leaf, **where)
    rows = torch.arange(m, device=where.get("device"))
    return [
        (residual_and_norm, (new(m, n), new(n))),
        (row_scale, (new(m, 1), 0.5)),
        (rope, (new(4, n // 2), new(4, n // 2), rows * 2 % 3)),
        (swiglu, (new(n),)),
        (swiglu_keeping_input, (new(),)),
        (soft_cap, (3.0, (rows * 3 % n)[:, None])),
        (reductions, (new(n),)),
    ]


def tracked(*values):
    return [each for each in values if torch.is_tensor(each) and each.requires_grad]


def check_against_autograd(ours, theirs, leaves, tolerance=1e-10):
    """The kernel's gradients, and those in PyTorch's operators that a second derivative would follow."""
    seeds = [torch.randn_like(each) for each in ours]
    expected = torch.autograd.grad(theirs, leaves, [each.double() for each in seeds], materialize_grads=True)
    for create_graph in (False, True):
        found = torch.autograd.grad(ours, leaves, seeds, retain_graph=True, create_graph=create_graph)
        for mine, right in zip((*ours, *found), (*theirs, *expected), strict=True):
            bound = tolerance * max(float(right.detach().abs().max()), 1)
            torch.testing.assert_close(mine.double(), right.double(), rtol=0, atol=bound)


def check_function(function, a, b, arguments, tolerance=1e-10):
    product = a.double() @ b.double()
    wide = [each.double() if tracked(each) else each for each in arguments]
    ours = tm.matmul(a, b, epilogue=traced(function)(*arguments))
    check_against_autograd(
        ours, function(torch_ops(product), product, *wide), tracked(a, b, *arguments), tolerance
    )


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4), (torch.bfloat16, 0.04)]
)
def test_gradients_of_models_programs(xp, dtype, tolerance):
    where = {"dtype": dtype, "device": xp.device}
    for function, arguments in model_calls(**where):
        check_function(function, leaf(6, 3, **where), leaf(3, 8, **where), arguments, tolerance)


def test_gradients_with_batches_vectors_and_constant_operands():
    for function, arguments in model_calls():
        check_function(function, leaf(2, 6, 3), leaf(3, 8), arguments)
        if tracked(*arguments):
            check_function(function, leaf(6, 3).detach(), leaf(3, 8).detach(), arguments)
    check_function(residual_and_norm, leaf(3), leaf(2, 3, 8), (leaf(2, 8), leaf(8)))
    check_function(rope, leaf(3), leaf(2, 3, 8), (leaf(4, 4), leaf(4, 4), torch.tensor([3, 1])))
    check_function(row_scale, leaf(6, 3), leaf(3), (leaf(6), 0.5))
    check_function(row_scale, leaf(3), leaf(3), (leaf(), 0.5))


def test_a_narrow_table_has_a_gradient():
    a, b, table, index = (
        leaf(6, 3),
        leaf(3, 8),
        leaf(5, 2),
        torch.tensor([4, 0, 4, 4, 1, 0], dtype=torch.int32),
    )
    ours = tm.matmul(
        a, b, epilogue=tm.epilogue(lambda acc, t, i: acc * ops.take(t, i))(table, index[:, None])
    )
    check_against_autograd([ours], [a @ b * table[index].tile(4)], [a, b, table])


UNARY = [
    *(
        lambda o, x, name=name: getattr(o, name)(x)
        for name in ("abs", "tanh", "erf", "sigmoid", "relu", "gelu", "gelu_tanh", "silu")
    ),
    *(lambda o, x, name=name: getattr(o, name)(x * x + 0.5) for name in ("log", "sqrt", "rsqrt")),
    lambda o, x: o.exp(o.minimum(-x, 1)),
    lambda o, x: o.silu(o.maximum(x, -1), 1.702),
]
BINARY = [
    lambda o, x, y: x + y,
    lambda o, x, y: y - x,
    lambda o, x, y: x * y,
    lambda o, x, y: x / (y * y + 1),
    lambda o, x, y: o.maximum(x, y),
    lambda o, x, y: o.minimum(x, y),
    lambda o, x, y: o.fma(x, y, x),
    lambda o, x, y: o.where(y < 0.25, x, y * 2),
]


@pytest.mark.parametrize("seed", range(4))
def test_gradients_of_random_programs(seed):
    for turn in range(25):

        def function(o, acc, first, second):
            draw = random.Random(f"{seed} {turn}")  # noqa: B023  It is used within this turn.
            values = [acc]
            if draw.random() < 0.3:
                values = list(o.split(acc * first, draw.choice(["halves", "interleaved"])))
            for other in (first, second, None, None):
                values.append(
                    draw.choice(BINARY)(o, values[-1], draw.choice(values) if other is None else other)
                )
                values.append(draw.choice(UNARY)(o, values[-1]) if draw.random() < 0.6 else values[-1])
            reduce = draw.choice([o.sum, o.logsumexp])
            return reduce(values[-1], draw.choice([-1, -2])), *draw.sample(values, draw.randrange(3))

        check_function(function, leaf(5, 3), leaf(3, 4), (leaf(5, 1), leaf(*[(), (5, 1)][turn % 2])), 1e-9)


@pytest.mark.parametrize("form", ["ragged M", "ragged N", "ragged K", "masked"])
def test_grouped_gradients(form):
    """Against finite differences. One group is empty, and the last lines are uncovered."""
    ends = torch.tensor([2, 2, 5], dtype=torch.int32)
    a, b, groups, (m, n) = {
        "ragged M": ((6, 3), (3, 3, 4), {"offsets": ends}, (6, 4)),
        "ragged N": ((3, 2, 3), (3, 6), {"offsets": ends}, (2, 6)),
        "ragged K": ((2, 6), (6, 4), {"offsets": ends}, (2, 4)),
        "masked": ((3, 2, 3), (3, 3, 4), {"counts": torch.tensor([2, 0, 1])}, (2, 4)),
    }[form]
    index = torch.tensor([1, 0, 1, 1, 2, -7][:m])

    @tm.epilogue
    def program(acc, by_column, by_row, each, shared, table, index):
        x = ops.tanh(acc * by_column + by_row) * each + shared * ops.take(table, index)
        return x, ops.max(x, -1), ops.logsumexp(x, -2)

    def function(a, b, *arguments):
        results = tm.grouped_matmul(a, b, epilogue=program(*arguments, index), **groups)
        return tuple(each.nan_to_num(neginf=0) for each in results)

    inputs = [leaf(*shape) for shape in (a, b, (3, 1, n), (3, m, 1), (3, m, n), (n,), (3, n))]
    torch.autograd.gradcheck(function, inputs, fast_mode=True)
    check_against_autograd(function(*inputs), function(*inputs), inputs)


def test_second_derivatives():
    for function, arguments in model_calls(m=3, n=4):
        program, inputs = traced(function), (leaf(3, 2), leaf(2, 4), *arguments)
        torch.autograd.gradgradcheck(
            lambda a, b, *own, program=program: tm.matmul(a, b, epilogue=program(*own)),
            inputs,
            fast_mode=True,
        )


def test_kinks_ties_and_branches_not_taken():
    def gradient(function):
        x = torch.tensor([[-1.0, 0.0, 4.0, 4.0]], requires_grad=True)
        tm.matmul(x, torch.eye(4), epilogue=tm.epilogue(function)).sum().backward()
        return x.grad[0].tolist()

    assert gradient(lambda acc: ops.where(acc > 0, ops.sqrt(acc), acc * 3)) == pytest.approx(
        [3, 3, 0.25, 0.25]
    )
    assert gradient(lambda acc: ops.where(acc <= 0, 0, ops.log(acc) * 2)) == pytest.approx([0, 0, 0.5, 0.5])
    assert gradient(ops.relu) == [0, 0, 1, 1]
    assert gradient(ops.abs) == [-1, 0, 1, 1]
    assert gradient(lambda acc: ops.minimum(acc, 0)) == [1, 1, 0, 0]
    assert gradient(lambda acc: ops.max(acc, -1)) == [0, 0, 0.5, 0.5]
    assert gradient(lambda acc: acc > 0) == [0, 0, 0, 0]


def test_a_derivative_that_is_too_long_for_a_kernel():
    def function(o, acc):
        for _ in range(40):
            acc = o.gelu(acc + 0.3)
        return (acc,)

    check_function(function, leaf(4, 3), leaf(3, 4), ())


@pytest.mark.parametrize(
    ("keywords", "matrices"),
    [
        ({"activation": "gelu"}, ["kept"]),
        ({"activation": "swiglu", "alpha": 0.5}, ["kept"]),
        ({"activation": "relu"}, ["result"]),
        ({"out_scale": 2}, []),
        ({"epilogue": traced(residual_and_norm)(1.0, 2.0)}, ["result"]),
        ({"epilogue": traced(swiglu)(1.0)}, ["kept"]),
        ({"epilogue": traced(swiglu_keeping_input)(2.0)}, ["result"]),
        ({"epilogue": traced(row_scale)(2.0, 1.0)}, []),
    ],
)
def test_training_keeps_at_most_one_matrix_and_repeats_no_multiply(keywords, matrices, monkeypatch):
    depths, saved, direct = [], [], tm._native.matmul

    def watching(a, b, **own):
        depths.append(a.shape[-1])
        return direct(a, b, **own)

    monkeypatch.setattr(tm._native, "matmul", watching)
    x, w = leaf(6, 3, dtype=torch.bfloat16), leaf(8, 3, dtype=torch.bfloat16)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        results = tm.linear(x, w, **keywords)
    results = results if isinstance(results, tuple) else (results,)
    large = [each for each in saved if each.shape == (6, 8)]
    assert [
        "result" if each.data_ptr() in [own.data_ptr() for own in results] else "kept" for each in large
    ] == matrices
    assert all(each.dtype == torch.bfloat16 for each in large)
    sum(each.sum() for each in results).backward()
    assert [depth for depth in depths if depth] == [3, 8, 6]
    assert depths.count(0) <= 1


def test_a_product_that_overflows_float16_before_alpha_has_a_gradient():
    x, w = torch.full((1, 4), 256.0).half().requires_grad_(), torch.full((2, 4), 256.0).half()
    tm.linear(x, w, alpha=2**-18, activation="silu").sum().backward()
    torch.testing.assert_close(x.grad, torch.full((1, 4), 0.92767 / 512).half())


def test_what_has_no_gradient_is_refused():
    x = leaf(4, 32, dtype=torch.float32)
    with pytest.raises(RuntimeError, match=r"ops.quantize\(\) has none"):
        tm.linear(x, x, epilogue=tm.epilogue(lambda acc: ops.quantize(acc, "int8", (1, -1))))
    with pytest.raises(NotImplementedError, match="more than 8"):
        tm.linear(x, x, epilogue=tm.epilogue(lambda acc: (ops.gelu(acc),) * 8))
    with pytest.raises(ValueError, match=r"gain has shape \(3,\)"):
        tm.linear(x, x, epilogue=traced(residual_and_norm)(1, x[0, :3]))
    with pytest.raises(ValueError, match="beta is 2"):
        tm.linear(x, x, beta=2, activation="gelu")


def test_out_and_autocast():
    x, call = leaf(4, 3, dtype=torch.float32), traced(residual_and_norm)(1, 2)
    out = torch.empty(4, 4).half(), torch.empty(4, 4).half(), torch.empty(4)
    assert tm.linear(x, x, epilogue=call, out=out) is out
    assert all(each.requires_grad for each in out)
    with pytest.raises(ValueError, match="out is"):
        tm.linear(x, x, epilogue=call, out=out[:2])
    with torch.autocast("cpu", torch.bfloat16):
        results = tm.linear(x, x, epilogue=call)
    assert [each.dtype for each in results] == [torch.bfloat16, torch.bfloat16, torch.float32]


@on("torch-cpu", "torch-cuda")
def test_inductor_compiles_programs_and_their_gradients(xp):
    where = {"dtype": torch.float32, "device": xp.device}
    x, w, calls = leaf(6, 16, **where), leaf(8, 16, **where), model_calls(**where)
    programs = [traced(function) for function, _ in calls]
    quantized = tm.epilogue(lambda acc, gain=2.0: ops.quantize(acc * gain, "int8", (1, 4)))
    ends = torch.tensor([2, 2, 5], device=xp.device)

    def model(x, w, arguments):
        results = [
            tm.linear(x / 4, w, epilogue=each(*own)) for each, own in zip(programs, arguments, strict=True)
        ]
        results.append(
            tm.grouped_linear(x, w.expand(3, 8, 16), ends, epilogue=programs[3](bias=w[:3, None, :8]))
        )
        scaled = tm.linear(x.detach(), w.detach(), epilogue=quantized())
        return [result for each in results for result in each], scaled.data, scaled.scale * 2

    arguments = [own for _, own in calls]
    leaves, outcomes = tracked(x, w, *(each for own in arguments for each in own)), []
    for function in (model, torch.compile(model, fullgraph=True)):
        results, *others = function(x, w, arguments)
        outcomes.append(
            (results, others, torch.autograd.grad(sum(each.sin().sum() for each in results), leaves))
        )
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)


def test_one_graph_serves_every_m():
    w, gain = leaf(8, 3), leaf(8)
    programs = traced(residual_and_norm), tm.epilogue(lambda acc: ops.join(acc, ops.exp(acc), "halves"))

    def model(x, residual):
        _, u, squares = tm.linear(x, w, epilogue=programs[0](residual, gain))
        return tm.matmul(w.T, u.T / 9, epilogue=programs[1]), squares

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (19, "fail_on_recompile")):
        inputs = leaf(rows, 3), leaf(rows, 8)
        with torch.compiler.set_stance(stance):
            results = compiled(*inputs), model(*inputs)
        gradients = [torch.autograd.grad(y.sum() + z.sum(), (w, gain, *inputs)) for y, z in results]
        torch.testing.assert_close(*zip(results, gradients, strict=True))


def test_opcheck():
    program = traced(soft_cap)._program
    arguments = program.key, [None, torch.tensor([[1], [0]])], [3.0, 0.0], leaf(2, 3), leaf(3, 4)
    torch.library.opcheck(torch.ops.tilemul.matmul_epilogue.default, arguments)


def test_a_graph_carries_its_program_to_another_process():
    code = f"""
        import torch, tilemul.torch
        x = torch.ones(1, 2, requires_grad=True)
        key = {traced(residual_and_norm)._program.key!r}
        results = torch.ops.tilemul.matmul_epilogue(key, [None] * 2, [1, 2], x, x.T)
        print([each.item() for each in results], torch.autograd.grad(results[2], x)[0].tolist())
    """
    assert run_python(code) == "[3.0, 6.0, 9.0] [[12.0, 12.0]]"
