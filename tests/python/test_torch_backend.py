"""torch.compile(backend="tilemul"): what its pass folds and what it leaves, and that no result changes.

Inductor's code generation takes seconds for each graph. So most tests run the graph as the pass left it.
"""

import copy
import functools
import tomllib
from pathlib import Path

import pytest

import tilemul as tm
from support import on, run_python
from torch_support import ALL_MODELS, leaf, on_torch, without_code_generation

torch = pytest.importorskip("torch")
pytest.importorskip("tilemul.torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")
functional = torch.nn.functional

BATCH, TOKENS, DEPTH, WIDTH = 3, 23, 4096, 48
FEW_TOKENS = 5  # The batch then has at most 64 rows.


def tensors_in(value):
    return [each for each in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(each)]


def results_and_gradients(function, arguments, parameters=()):
    results = tensors_in(function(*arguments))
    leaves = [each for each in (*arguments, *parameters) if each.requires_grad]
    outputs = [each for each in results if each.requires_grad]
    seeds = [
        (torch.arange(each.numel(), device=each.device).view_as(each) % 5 - 1.5).to(each.dtype)
        for each in outputs
    ]
    return [*results, *(torch.autograd.grad(outputs, leaves, seeds) if outputs else ())]


def assert_as_accurate(found, plain, exact):
    """Each array is about as near to float64's as that of eager PyTorch is."""
    for ours, theirs, wanted in zip(found, plain, exact, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        unit = torch.finfo(ours.dtype).eps if ours.is_floating_point() else 0
        ours, theirs, wanted = (each.detach().double() for each in (ours, theirs, wanted))
        assert (ours - wanted).norm() <= 3 * (theirs - wanted).norm() + 2 * unit * wanted.norm()


def widened(tensor):
    return (
        tensor.detach().double().requires_grad_(tensor.requires_grad)
        if tensor.is_floating_point()
        else tensor
    )


def check(function, *arguments, backend=without_code_generation, **options):
    """Returns the report."""
    tm.torch.report(reset=True)
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    found = results_and_gradients(compiled, arguments)
    report = tm.torch.report(reset=True)
    exact = results_and_gradients(function, list(map(widened, arguments)))
    assert_as_accurate(found, results_and_gradients(function, arguments), exact)
    return report


def folded(report):
    """The operations of each fold, whose order depends on PyTorch's release."""
    return sorted(" ".join(sorted(what.partition(": ")[2].split(", "))) for what in report.folded.elements())


def weight(xp, rows=WIDTH, columns=DEPTH, **keywords):
    return leaf(xp, rows, columns, scale=columns**-0.5, **keywords)


def swiglu(x, gate, up, down):
    return functional.linear(functional.silu(functional.linear(x, gate)) * functional.linear(x, up), down)


def swiglu_arguments(xp, tokens=TOKENS):
    return leaf(xp, BATCH, tokens, DEPTH), weight(xp), weight(xp), weight(xp, DEPTH, WIDTH)


@on_torch
def test_a_plain_mlp_leaves_inductor_no_kernel_at_any_number_of_tokens(xp):
    compiled = torch.compile(swiglu, backend="tilemul", fullgraph=True)
    for tokens in (TOKENS, 70):
        arguments = swiglu_arguments(xp, tokens)
        torch._dynamo.mark_dynamic(arguments[0], 1)
        tm.torch.report(reset=True)
        kernels_before = torch._inductor.metrics.generated_kernel_count
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = results_and_gradients(compiled, arguments)
        assert torch._inductor.metrics.generated_kernel_count == kernels_before
        assert folded(tm.torch.report()) == ["add", "add mul sigmoid sub", "mul sigmoid"]
        exact = results_and_gradients(swiglu, list(map(widened, arguments)))
        assert_as_accurate(found, results_and_gradients(swiglu, arguments), exact)
    assert f"folded into K = {DEPTH}, N = {WIDTH}: sigmoid, mul\n" in str(tm.torch.report()) + "\n"


@on_torch
def test_an_mlp_with_one_weight_splits_and_joins(xp):
    def mlp(x, gate_up, down):
        gate, up = functional.linear(x, gate_up).chunk(2, -1)
        return functional.linear(functional.silu(gate) * up, down)

    report = check(mlp, leaf(xp, BATCH, TOKENS, DEPTH), weight(xp, 2 * WIDTH), weight(xp, DEPTH, WIDTH))
    assert folded(report) == ["add cat mul sigmoid sub", "mul sigmoid split"]


# Each takes the product, a matrix, a value for each column and one for each row.
FOLDED = {
    "gelu": lambda p, m, c, r: functional.gelu(p + c),
    "gelu by tanh": lambda p, m, c, r: functional.gelu(p, approximate="tanh"),
    "squared relu": lambda p, m, c, r: functional.relu(p).square(),
    "a scaled residual": lambda p, m, c, r: torch.add(m, p * r, alpha=0.5),
    "a soft cap in float32": lambda p, m, c, r: (30 * torch.tanh(p / 30)).to(
        torch.promote_types(p.dtype, torch.float32)
    ),
    "clamps": lambda p, m, c, r: torch.maximum(p.clamp(-0.3, 0.7), m.clamp(min=0)),
    "a mask": lambda p, m, c, r: (1 - p).masked_fill((m > 0.3) & ~(r < 0), -7),
    "roots and logarithms": lambda p, m, c, r: (p.abs() + 1).log().sqrt() * (p * p + 2).rsqrt(),
    "even and odd columns": lambda p, m, c, r: p[..., ::2].sigmoid() * p[..., 1::2],
    "sums of rows": lambda p, m, c, r: (p * m).sum(-1),
    "means of rows": lambda p, m, c, r: p.square().mean(-1, keepdim=True),
    "sums of columns": lambda p, m, c, r: (p, p.sum((0, 1))),
    "the mean of all": lambda p, m, c, r: (p - m).square().mean(),
    "the largest of each row": lambda p, m, c, r: p.amax(-1),
}
LEFT = {
    "an operator that no program has": lambda p, m, c, r: torch.sin(p),
    "a reduction that is fed back": lambda p, m, c, r: p - p.mean(-1, keepdim=True),
    "a softmax": lambda p, m, c, r: (p * 3).softmax(-1),
    "a sum over part of the rows": lambda p, m, c, r: p.sum(1),
    "a table of positions": lambda p, m, c, r: p + m[0],
    "a value for each sequence": lambda p, m, c, r: p * m[:, :1],
    "quarters": lambda p, m, c, r: p[..., ::2][..., ::2].tanh(),
    "a transposed product": lambda p, m, c, r: p.mT.contiguous().relu(),
    "heads": lambda p, m, c, r: p.unflatten(-1, (4, -1)) * c[: WIDTH // 4],
    "a comparison of tensors": lambda p, m, c, r: torch.where(p > 100 + m, c, 2 * c),
    "an extreme that is found again": lambda p, m, c, r: (y := p.tanh(), y.amax(1)),
}


def run_after_a_product(xp, tail, dtype=torch.float16, trains=False, **options):
    shapes = (BATCH, TOKENS, DEPTH), (BATCH, TOKENS, WIDTH), (WIDTH,), (BATCH, TOKENS, 1)
    x, *others = (leaf(xp, *shape, dtype=dtype).detach() for shape in shapes)
    w = weight(xp, dtype=dtype).detach().requires_grad_(trains)
    if options.get("dynamic"):
        for each in (x, others[0], others[2]):
            torch._dynamo.mark_dynamic(each, [0, 1])
    return check(lambda x, w, *rest: tail(functional.linear(x, w), *rest), x, w, *others)


@on_torch
@pytest.mark.parametrize("name", FOLDED)
def test_what_is_folded(xp, name):
    report = run_after_a_product(xp, FOLDED[name], dynamic=True)
    assert (report.folded.total(), report.rerouted.total()) == (1, 0)


@on("torch-cpu")
@pytest.mark.parametrize("name", LEFT)
def test_what_is_left_to_inductor(xp, name):
    report = run_after_a_product(xp, LEFT[name])
    assert (report.folded.total(), report.rerouted.total()) == (0, 1)


@on("torch-cpu")
@pytest.mark.parametrize(
    "tail", [FOLDED["gelu"], FOLDED["the largest of each row"], LEFT["an extreme that is found again"]]
)
def test_gradients_in_float32(xp, tail):
    run_after_a_product(xp, tail, torch.float32, trains=True)


@on("torch-cpu")
def test_a_rounding_that_is_measured_is_left_to_inductor(xp):
    def remainder(x, w):
        product = x @ w.T
        return product - product.half().float()

    x, w = leaf(xp, TOKENS, DEPTH, dtype=torch.float32), weight(xp, dtype=torch.float32)
    with torch.no_grad():
        tm.torch.report(reset=True)
        torch.compile(remainder, backend=without_code_generation)(x, w)
    assert not tm.torch.report().folded


@on("torch-cpu")
def test_a_threshold_has_the_dtype_of_its_tensor(xp):
    def masked(x, w, gate):
        return torch.where(gate <= 0.3, x @ w.T, 0)

    gate = torch.full((TOKENS, WIDTH), 0.3, dtype=torch.float16)
    tm.torch.report(reset=True)
    with torch.no_grad():
        found = torch.compile(masked, backend=without_code_generation)(
            leaf(xp, TOKENS, DEPTH), weight(xp), gate
        )
    assert tm.torch.report().folded
    assert found.all()


@on("torch-cpu")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_value_is_compared_as_if_it_had_been_rounded(xp, dtype):
    def masked(x, w):
        def compared(y, limit):
            return sum(torch.where(each(y, limit), 2**place, 0.0) for place, each in enumerate(orderings))

        return compared((x @ w).clamp(max=0.3), 0.3), compared(x @ -w, -2), compared(x @ (2 * w), 4.03)

    # The sums are exact in float32, and run in steps of an eighth of dtype's past each limit.
    orderings = torch.lt, torch.le, torch.gt, torch.ge
    steps = torch.arange(-256, 256) * torch.finfo(dtype).eps / 8
    x = torch.stack([torch.full_like(steps, 2), steps], 1).to(dtype)
    w = torch.ones(2, WIDTH, dtype=dtype)
    found = torch.compile(masked, backend=without_code_generation)(x, w)
    assert tm.torch.report().folded.total() == 3
    torch.testing.assert_close(found, masked(x, w), rtol=0, atol=0)


@on_torch
def test_a_saved_mask_and_a_bias_gradient(xp):
    def mlp(x, first, bias, second):
        return functional.linear(functional.dropout(functional.linear(x, first, bias), 0.0).relu(), second)

    arguments = leaf(xp, BATCH, TOKENS, DEPTH), weight(xp), leaf(xp, WIDTH), weight(xp, DEPTH, WIDTH)
    assert folded(check(mlp, *arguments)) == ["bias relu", "sum where"]


@on("torch-cpu")
def test_writes_to_inputs_and_views_of_results_keep_their_meaning(xp):
    def step(x, w, state):
        hidden = (functional.linear(x, w) + state).relu()
        state.mul_(2).add_(hidden)
        return hidden, hidden.flatten(0, 1)[1:], functional.linear(x, 2 * w) * state

    x, w, state = (
        each.detach() for each in (leaf(xp, BATCH, TOKENS, DEPTH), weight(xp), leaf(xp, BATCH, TOKENS, WIDTH))
    )
    ours, plain, exact = state.clone(), state.clone(), state.double()
    tm.torch.report(reset=True)
    found = torch.compile(step, backend=without_code_generation)(x, w, ours)
    assert tm.torch.report().folded
    assert found[1].data_ptr() == found[0][0, 1].data_ptr()
    assert_as_accurate(
        [*found, ours], [*step(x, w, plain), plain], [*step(x.double(), w.double(), exact), exact]
    )


@on_torch
def test_products_of_one_input_form_a_list(xp):
    def projections(x, q, k, v, bias):
        heads = functional.linear(x, q, bias), functional.linear(x, k), functional.linear(x, v)
        return heads, functional.linear(x, q + heads[0].mean())

    arguments = leaf(xp, BATCH, TOKENS, DEPTH), weight(xp), weight(xp, 16), weight(xp, 16), leaf(xp, WIDTH)
    report = check(lambda *each: projections(*each)[0], *arguments)
    assert report.listed == {f"K = {DEPTH}, N = {WIDTH} + 16 + 16": 1}
    # The last one's weight needs the first one's result.
    assert all(what.count("+") <= 2 for what in check(projections, *arguments).listed)


@on_torch
def test_with_few_rows_gate_and_up_are_one_launch(xp):
    arguments = [each.detach() for each in swiglu_arguments(xp, FEW_TOKENS)]
    report = check(swiglu, *arguments, dynamic=False)
    assert (report.listed, folded(report)) == ({f"K = {DEPTH}, N = {WIDTH} + {WIDTH}": 1}, [])
    torch.compiler.reset()
    with tm.config.patch(reduction="batch_invariant"):
        report = check(swiglu, *arguments, dynamic=False)
    assert (report.listed, folded(report)) == ({}, ["mul sigmoid"])


@on("torch-cpu")
@pytest.mark.parametrize(("tokens", "folds"), [(TOKENS, [1, 1]), (FEW_TOKENS, [1, 0])])
def test_with_few_rows_a_fold_must_save_a_launch(xp, tokens, folds):
    x, w, m = (
        each.detach() for each in (leaf(xp, BATCH, tokens, DEPTH), weight(xp), leaf(xp, BATCH, tokens, WIDTH))
    )
    tails = lambda h: h.relu(), lambda h: (h, h.square().sum(-1))
    for tail, count in zip(tails, folds, strict=True):
        report = check(lambda x, w, m, tail=tail: tail(functional.linear(x, w) + m), x, w, m, dynamic=False)
        assert report.folded.total() == count


@on_torch
@pytest.mark.parametrize("block", [(1, 128), (1, -1)])
def test_few_rows_are_rounded_to_fp8_by_the_kernel_that_makes_them(xp, block, monkeypatch):
    def layer(x, w):
        return tm.linear(tm.quantize(x.abs(), torch.float8_e4m3fn, block), w, out_dtype=torch.float32)

    # Each value is a code times a power of two, so no division meets a tie.
    x = torch.randn(6, 256).to(torch.float8_e4m3fn).float()
    x[:, ::128] = 448
    x *= torch.tensor([1, 2.0**-130, 2.0**100, 0, 1, 1])[:, None]
    x[4, 3], x[5, 200] = torch.inf, torch.nan
    x, w = (
        x.to(xp.device),
        tm.quantize(torch.randn(WIDTH, 256, device=xp.device), "float8_e4m3fn", (128, 128)),
    )
    expected = layer(x, w)
    strides = tm.quantize(x, torch.float8_e4m3fn, block).scale.stride()
    matmul, operands = tm._native.matmul, []
    monkeypatch.setattr("tilemul._native.matmul", lambda a, *b, **k: operands.append(a) or matmul(a, *b, **k))
    monkeypatch.delattr("tilemul._convert.quantize")
    found = torch.compile(layer, backend="tilemul", fullgraph=True, dynamic=False)(x, w)
    assert operands[0].scale.stride() == strides or block[1] == -1
    assert expected[:3].all()
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0, equal_nan=True)


@on("torch-cpu")
def test_other_multiplies_are_rerouted_or_passed_on(xp):
    def products(x, y, whole):
        return torch.baddbmm(x, x, y, beta=2), torch.addmm(x[0], x[1], y[0], alpha=3), whole @ whole

    report = check(products, leaf(xp, 3, 20, 20), leaf(xp, 3, 20, 20), torch.randint(5, (40, 40)))
    assert {"aten::baddbmm", "aten::addmm"} <= report.rerouted.keys()
    assert [operator for operator, _ in report.fallbacks] == ["aten::mm"]


@on("torch-cpu")
def test_sizes_that_depend_on_values(xp):
    def chosen(x, w, is_chosen):
        return functional.linear(x[is_chosen], w).relu()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = check(
            chosen, leaf(xp, TOKENS, DEPTH).detach(), weight(xp).detach(), torch.arange(TOKENS) > 4
        )
    assert report.rerouted == {"aten::mm": 1}


@on_torch
def test_autocast_and_activation_checkpointing(xp):
    def block(*arguments):
        with torch.autocast(xp.device, torch.float16, enabled=arguments[0].dtype == torch.float32):
            return torch.utils.checkpoint.checkpoint(swiglu, *arguments, use_reentrant=False)

    arguments = [each.detach().float().requires_grad_() for each in swiglu_arguments(xp)]
    assert len(folded(check(block, *arguments))) >= 3


@on("torch-cpu")
def test_inductors_options_apply(xp):
    graphs = []
    options = {"post_grad_custom_pre_pass": graphs.append, "emulate_precision_casts": True}
    x, w = leaf(xp, TOKENS, DEPTH).detach(), weight(xp).detach()
    report = check(lambda x, w: (x @ w.T).relu(), x, w, backend="tilemul", options=options)
    assert (len(graphs), report.folded.total(), report.rerouted.total()) == (1, 0, 1)


@on("torch-cuda")
def test_inductors_cuda_graphs(xp):
    compiled = torch.compile(swiglu, backend="tilemul", mode="reduce-overhead")
    for _ in range(4):
        arguments = [each.detach() for each in swiglu_arguments(xp)]
        assert_as_accurate([compiled(*arguments)], [swiglu(*arguments)], [swiglu(*map(widened, arguments))])


def test_the_entry_point_needs_no_import_and_a_cached_graph_runs_in_another_process(tmp_path, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tilemul"]
    (installed := tmp_path / "tilemul-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tilemul\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntilemul = {target}\n")
    code = f"""
        import sys, torch
        sys.path.append({str(tmp_path)!r})
        x = torch.ones(16, 16)
        assert (torch.compile(lambda x: (x @ x - 3).relu(), backend="tilemul")(x) == 13).all()
        hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
        print(sys.modules["tilemul"].torch.report(), hits)
    """
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # With an empty cache, Inductor would compile and run a program for each of the CPU's vector extensions.
    with torch._inductor.config.patch({"fx_graph_cache": True, "cpp.vec_isa_ok": True}):
        torch.compile(lambda x: (x @ x - 3).relu(), backend="tilemul")(torch.ones(16, 16))
    printed = run_python(code, TORCHINDUCTOR_VEC_ISA_OK="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    assert printed == "1  folded into K = 16, N = 16: sub, relu 1"


SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES |= {"vocab_size": 200, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "use_cache": False}
MODELS = {
    "llama": {"num_key_value_heads": 2},
    "qwen2": {"num_key_value_heads": 2},
    "phi3": {},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 32},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "mixtral": {"num_key_value_heads": 2, "num_local_experts": 2},
}
MODEL_BACKEND = "tilemul" if ALL_MODELS else without_code_generation


def language_model(xp, name):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(name, **SIZES, **MODELS[name])
    return transformers.AutoModelForCausalLM.from_config(config).to(xp.device, torch.bfloat16)


def logits(model, tokens):
    return model(tokens).logits


def linear_layers(model, tokens):
    """All the layers of a Llama that convert() replaces. Most of the time to trace it goes to the rest."""
    x, (layer,) = model.model.embed_tokens(tokens), model.model.layers
    attention = layer.self_attn
    q, k, v = attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)
    return k, v, layer.mlp(x + attention.o_proj(q))


def check_model(xp, model, exact_model, function=logits):
    """One graph serves two shapes. Returns the report of the second."""
    compiled = torch.compile(function, backend=MODEL_BACKEND, dynamic=True)
    for shape in ((3, 10), (2, 17)):
        tokens = torch.randint(2, SIZES["vocab_size"], shape, device=xp.device)

        def run(each, given, tokens=tokens):
            return results_and_gradients(functools.partial(each, given), [tokens], given.parameters())

        tm.torch.report(reset=True)
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = run(compiled, model)
        report = tm.torch.report()
        assert_as_accurate(found, run(function, model), run(function, exact_model))
    # The rotary embedding's angles are a product in float32.
    assert all("float32 without tf32" in reason for _, reason in report.fallbacks)
    return report


@on_torch
@pytest.mark.parametrize("name", MODELS if ALL_MODELS else ["llama", "gpt2"])
def test_unmodified_models_train_with_dynamic_shapes(xp, name):
    model = language_model(xp, name)
    report = check_model(xp, model, copy.deepcopy(model).float())
    assert report.folded
    assert report.listed or name in ("phi3", "gpt2")


@on_torch
@pytest.mark.parametrize("recipe", ["int4", "fp8", "fp8_training"])
def test_converted_models(xp, recipe):
    model = language_model(xp, "llama")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(ALL_MODELS or not ("norm" in name or "lm_head" in name))
    exact_model = copy.deepcopy(model).float()
    for each in (model, exact_model):
        tm.torch.convert(each, recipe)
    report = check_model(xp, model, exact_model, logits if ALL_MODELS else linear_layers)
    assert any("N = 256: sigmoid" in what for what in report.folded)
    assert "K = 128, N = 128 + 64 + 64" in report.listed


@on_torch
@pytest.mark.parametrize("recipe", [None, "int4", "fp8"])
def test_a_decoding_step_shares_its_launches_and_its_roundings(xp, recipe, monkeypatch):
    model = language_model(xp, "llama").requires_grad_(False)
    exact_model = copy.deepcopy(model).float()
    for each in (model, exact_model) if recipe else ():
        tm.torch.convert(each, recipe)
    token = torch.full((1, 1), 7, device=xp.device)
    plain, exact = logits(model, token), logits(exact_model, token)
    quantize, roundings = tm._convert.quantize, []
    monkeypatch.setattr("tilemul._convert.quantize", lambda *a, **k: roundings.append(a) or quantize(*a, **k))
    found = torch.compile(logits, backend=MODEL_BACKEND, fullgraph=True, dynamic=False)(model, token)
    assert_as_accurate([found], [plain], [exact])
    assert tm.torch.report().listed == {"K = 128, N = 128 + 64 + 64": 1, "K = 128, N = 256 + 256": 1}
    assert len(roundings) == (3 if recipe == "fp8" else 0)  # After each norm, and after attention.
