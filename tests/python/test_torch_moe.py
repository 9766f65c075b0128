"""route() and moe() under autograd, autocast, torch.compile and CUDA graphs."""

from functools import partial

import pytest

import tilemul as tm
from support import KINDS, capture, on
from torch_support import assert_near, both_passes, leaf, on_torch

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")

TOKENS, COLUMNS, WIDTH, EXPERTS, TOP_K = 21, 128, 64, 6, 2


def layer_arguments(xp, tokens=TOKENS, biases=False, dtype=torch.float16):
    """Some ids are -1, and the last expert has no tokens."""
    arguments = {
        "x": leaf(xp, tokens, COLUMNS, dtype=dtype),
        "gate_up": leaf(xp, EXPERTS, 2 * WIDTH, COLUMNS, scale=1 / 8, dtype=dtype),
        "down": leaf(xp, EXPERTS, COLUMNS, WIDTH, scale=1 / 8, dtype=dtype),
        "ids": torch.randint(-1, EXPERTS - 1, (tokens, TOP_K), device=xp.device),
        "weights": leaf(xp, tokens, TOP_K, dtype=torch.float32),
    }
    if biases:
        arguments["gate_up_bias"] = leaf(xp, EXPERTS, 2 * WIDTH, dtype=dtype)
        arguments["down_bias"] = leaf(xp, EXPERTS, COLUMNS, dtype=dtype)
    return arguments


def plain_moe(x, gate_up, down, ids, weights, gate_up_bias=None, down_bias=None):
    """In float64, with every expert applied to every token."""
    gate_up, down = (each if torch.is_tensor(each) else each.to_dense() for each in (gate_up, down))
    z = torch.einsum("th,enh->ten", x.double(), gate_up.double())
    gate, up = (z if gate_up_bias is None else z + gate_up_bias).chunk(2, -1)
    outputs = torch.einsum("tei,ehi->teh", torch.nn.functional.silu(gate) * up, down.double())
    shares = (ids.unsqueeze(-1) == torch.arange(EXPERTS, device=x.device)) * weights.double().unsqueeze(-1)
    return torch.einsum("tke,teh->th", shares, outputs if down_bias is None else outputs + down_bias)


@on_torch
@pytest.mark.parametrize("tokens", [0, TOKENS])
def test_every_gradient(xp, tokens):
    arguments = layer_arguments(xp, tokens, biases=True)
    assert_near(both_passes(tm.moe, arguments), both_passes(plain_moe, arguments))


@on("torch-cpu")
@pytest.mark.parametrize("name", ["x", "gate_up", "down", "weights", "gate_up_bias", "down_bias"])
def test_one_gradient_alone(xp, name):
    arguments = layer_arguments(xp, biases=True)
    arguments = {key: each if key == name else each.detach() for key, each in arguments.items()}
    assert_near(both_passes(tm.moe, arguments), both_passes(plain_moe, arguments))


@on_torch
def test_transposed_weights_get_gradients_that_lie_as_they_do(xp):
    arguments = layer_arguments(xp)
    arguments |= {name: arguments[name].mT.contiguous().mT for name in ("gate_up", "down")}
    found = both_passes(tm.moe, arguments)
    assert_near(found, both_passes(plain_moe, arguments))
    assert found["down"].stride() == arguments["down"].stride()


@on_torch
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_pass_through_stored_weights(xp, kind):
    arguments = layer_arguments(xp) | {"x": leaf(xp, TOKENS, COLUMNS, scale=1 / 2048)}
    arguments |= {name: xp.weight(kind, *arguments[name].shape)[0] for name in ("gate_up", "down")}
    assert_near(both_passes(tm.moe, arguments), both_passes(plain_moe, arguments))


@on_torch
def test_training_in_fp8(xp):
    def with_rounded_weights(**arguments):
        rounded = {f"rounded_{name}": tm.round_weights(arguments[name]) for name in ("gate_up", "down")}
        return tm.moe(**arguments, fp8_training=True, **rounded)

    arguments = layer_arguments(xp, biases=True)
    found, exact = (
        both_passes(partial(tm.moe, fp8_training=True), arguments),
        both_passes(plain_moe, arguments),
    )
    for name in ("out", "x", "gate_up", "down", "weights"):
        assert 0.01 < (found[name] - exact[name]).norm() / exact[name].double().norm() < 0.15, name
    assert_near(both_passes(with_rounded_weights, arguments), found, 0)
    compiled = torch.compile(with_rounded_weights, fullgraph=True, backend="aot_eager")
    assert_near(both_passes(compiled, arguments), found, 0)


@on("torch-cpu")
def test_only_the_arguments_and_the_pre_activation_are_kept(xp):
    arguments, saved = layer_arguments(xp), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        tm.moe(**arguments)
    given = {each.data_ptr() for each in arguments.values()}
    assert [each.shape for each in saved if each.data_ptr() not in given] == [(TOKENS * TOP_K, 2 * WIDTH)]


@on("torch-cpu")
def test_activation_checkpointing_gives_the_same_bits(xp):
    def checkpointed(**arguments):
        return torch.utils.checkpoint.checkpoint(tm.moe, use_reentrant=False, **arguments)

    arguments = layer_arguments(xp)
    assert_near(both_passes(checkpointed, arguments), both_passes(tm.moe, arguments), 0)


@on_torch
def test_autocast(xp):
    arguments = layer_arguments(xp, biases=True, dtype=torch.float32)
    found = both_passes(torch.autocast(xp.device, torch.float16)(tm.moe), arguments)
    assert (found["out"].dtype, found["down"].dtype) == (torch.float16, torch.float32)
    assert_near(found, both_passes(plain_moe, arguments))


@on("torch-cpu")
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("normalize", [False, True])
def test_the_gradient_of_the_logits(xp, scoring, normalize):
    arguments = {"logits": leaf(xp, TOKENS, EXPERTS, dtype=torch.float32)}
    options = {"scoring": scoring, "normalize": normalize, "scale": 2.5, "bias": leaf(xp, EXPERTS)}

    def plain(logits):
        scores = logits.double().softmax(-1) if scoring == "softmax" else logits.double().sigmoid()
        chosen = scores.gather(-1, (scores + options["bias"]).topk(3).indices)
        return 2.5 * (chosen / chosen.sum(-1, keepdim=True) if normalize else chosen)

    found = both_passes(lambda logits: tm.route(logits, 3, **options)[1], arguments)
    assert_near(found, both_passes(plain, arguments), 1e-5)
    scaled_in_place = both_passes(lambda logits: tm.route(logits, 3, **options)[1].mul_(2), arguments)
    assert_near(scaled_in_place, {name: 2 * each for name, each in found.items()}, 0)


@on_torch
@pytest.mark.parametrize(
    ("model", "router", "settings", "options"),
    [
        ("mixtral", "MixtralTopKRouter", {}, {}),
        ("qwen3_moe", "Qwen3MoeTopKRouter", {"num_experts": 128, "norm_topk_prob": True}, {}),
        (
            "qwen3_moe",
            "Qwen3MoeTopKRouter",
            {"num_experts": 128, "norm_topk_prob": False},
            {"normalize": False},
        ),
        ("gpt_oss", "GptOssTopKRouter", {}, {}),
        (
            "deepseek_v3",
            "DeepseekV3TopkRouter",
            {},
            {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5},
        ),
    ],
)
def test_routing_is_that_of_transformers(xp, model, router, settings, options):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(model, hidden_size=128, **settings)
    module = getattr(pytest.importorskip(f"transformers.models.{model}.modeling_{model}"), router)(config)
    for tensor in module.to(xp.device).requires_grad_(False).state_dict().values():
        tensor.normal_(std=0.1)
    logits, their_weights, their_ids = module(torch.randn(50, 128, device=xp.device))
    bias = getattr(module, "e_score_correction_bias", None)
    ids, weights = tm.route(logits, config.num_experts_per_tok, bias=bias, **options)
    # DeepSeek's come in no order.
    torch.testing.assert_close(
        torch.zeros_like(logits).scatter(1, ids.long(), weights),
        torch.zeros_like(logits).scatter(1, their_ids, their_weights),
    )


@on_torch
def test_one_compiled_graph_serves_any_number_of_tokens(xp):
    weights = layer_arguments(xp, biases=True)
    weights = {name: weights[name] for name in ("gate_up", "down", "gate_up_bias", "down_bias")}
    packed = [tm.pack(weights[name].detach(), "int4", 32) for name in ("gate_up", "down")]

    def block(x, logits, gate_up, down, **biases):
        routing = tm.route(logits, TOP_K)
        x = tm.moe(x, gate_up, down, *routing, **biases)
        return tm.moe(x, *packed, *routing, reduction="batch_invariant")

    compiled = torch.compile(block, fullgraph=True)
    for tokens in (TOKENS, 33):
        arguments = {"x": leaf(xp, tokens, COLUMNS), "logits": leaf(xp, tokens, EXPERTS), **weights}
        for name in ("x", "logits"):
            torch._dynamo.mark_dynamic(arguments[name], 0)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_near(both_passes(compiled, arguments), both_passes(block, arguments))
    with torch.no_grad():
        assert compiled(**arguments).equal(block(**arguments))


@on("torch-cpu")
def test_the_operators_keep_pytorchs_rules(xp):
    from tilemul.torch import _moe

    arguments = _moe.MOE_DEFAULTS | layer_arguments(xp, biases=True)
    torch.library.opcheck(torch.ops.tilemul.moe, _moe.moe.flat(arguments))
    arguments = _moe.ROUTE_DEFAULTS | {"logits": leaf(xp, TOKENS, EXPERTS), "top_k": TOP_K}
    torch.library.opcheck(
        torch.ops.tilemul.round_weights, [torch.randn(2, 130, 64)], test_utils="test_faketensor"
    )
    # Its check of compiled gradients cannot take integers as the first result.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.tilemul.route, _moe.route.flat(arguments), test_utils=checks)


@on("torch-cpu")
def test_refusals_under_autograd(xp):
    arguments = layer_arguments(xp)
    scaled = tm.quantize(arguments["down"].detach(), "float8_e4m3fn", (1, -1))
    scaled.scale.requires_grad_()
    for changes, error, message in (
        ({"down": scaled}, RuntimeError, "down requires a gradient"),
        ({"ids": [[0, 1]]}, TypeError, "ids has type list"),
        ({"quantize_input": None}, TypeError, "quantize_input has type NoneType"),
        (
            {"rounded_down": (arguments["down"],) * 2},
            TypeError,
            "rounded_down has type tuple; pass the three",
        ),
        ({"bias": None}, TypeError, "bias is not a keyword of moe"),
        ({"gate_up": arguments["gate_up"][0, 0]}, ValueError, "gate_up has shape"),
        ({"ids": arguments["ids"].to("meta")}, ValueError, "one device"),
    ):
        with pytest.raises(error, match=message):
            tm.moe(**arguments | changes)
    with pytest.raises(RuntimeError, match="differentiated only once"):
        torch.autograd.grad(tm.moe(**arguments).sum(), arguments["x"], create_graph=True)


@on("torch-cpu")
@pytest.mark.parametrize(
    "given",
    [{"scale": torch.ones((), requires_grad=True)}, {"scale": None}, {"top_k": 2.0}, {"groups": True}],
)
def test_a_number_is_refused_in_another_type(xp, given):
    with pytest.raises(TypeError, match=f"{next(iter(given))} has type"):
        tm.route(leaf(xp, TOKENS, EXPERTS), **{"top_k": TOP_K} | given)


@on("torch-cuda")
def test_one_captured_graph_serves_any_routing(xp):
    arguments = layer_arguments(xp, biases=True)
    arguments["logits"] = leaf(xp, TOKENS, EXPERTS, dtype=torch.float32)
    del arguments["ids"], arguments["weights"]

    def block(logits, layer=tm.moe, **others):
        ids, weights = tm.route(logits, TOP_K)
        return layer(ids=ids, weights=weights, **others)

    both_passes(block, arguments)
    graph, found = capture(torch, lambda: both_passes(block, arguments))
    for skew in (0, 100):
        arguments["logits"].detach().normal_()[:, 2:4] += skew
        graph.replay()
        assert_near(found, both_passes(block, arguments | {"layer": plain_moe}))
