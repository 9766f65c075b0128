"""Transformers' mixtures of experts on tm.moe, against the models' own loops over their experts."""

import copy
import json
import re
import shutil

import numpy as np
import pytest

import tilemul as tm
from test_transformers import (
    DATA,
    RECIPES,
    TOKENS,
    Causal,
    TilemulConfig,
    assert_compiled_generation,
    decoded_model,
    from_pretrained,
    logits,
    rewrite,
    saved,
)
from torch_support import on_torch

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.27")
safetensors_torch = pytest.importorskip("safetensors.torch")

LATENT_ATTENTION = {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
SETTINGS = {
    "mixtral": {"num_local_experts": 12},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 128},
    "deepseek_v3": {"n_routed_experts": 4, "moe_intermediate_size": 128, "n_group": 2, "topk_group": 1}
    | {"first_k_dense_replace": 0, "v_head_dim": 16, **LATENT_ATTENTION},
    "gpt_oss": {"num_local_experts": 4},
}
each_model = pytest.mark.parametrize("name", SETTINGS)


def tiny(name, dtype=torch.float32, **changes):
    """Its weights are large enough for the experts to matter, and for gpt-oss's to clamp."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 48}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
    tokens = {"bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(name, **sizes | tokens | SETTINGS[name] | changes)
    model = Causal.from_config(config, dtype=dtype, experts_implementation="eager").eval()
    for key, parameter in model.named_parameters():
        if re.search(r"\.(experts|gate|router)\.", key):
            parameter.data.normal_(std=0.3)
    return model


def experts(model):
    return model.model.layers[0].mlp.experts


def assert_near(found, expected, error):
    assert (found.double() - expected.double()).norm() <= error * expected.double().norm()


def gradients(model):
    model.zero_grad()
    tokens = TOKENS.to(model.device)
    model(tokens, labels=tokens).loss.backward()
    return {key: each.grad for key, each in model.named_parameters() if each.grad is not None}


def assert_same_passes(model, expected, error=1e-4):
    assert_near(logits(model, model.device), logits(expected, model.device), error)
    wanted = gradients(expected)
    for key, gradient in gradients(model).items():
        # A router's gradient is the difference of two experts' terms, and FP8's errors do not cancel so.
        if error < 0.1 or ".router." not in key:
            assert_near(gradient, wanted[key], error)


@on_torch
@each_model
def test_dense_experts_have_the_models_own_results_and_gradients(xp, tmp_path, monkeypatch, name):
    expected, calls = tiny(name).to(xp.device), []
    model = Causal.from_pretrained(saved(expected, tmp_path), experts_implementation="tilemul").to(xp.device)
    monkeypatch.setattr("tilemul.torch._experts.moe", lambda *a, **k: calls.append(1) or tm.moe(*a, **k))
    assert_same_passes(model, expected)
    assert calls
    assert gradients(model).keys() == gradients(expected).keys()


@on_torch
@each_model
@pytest.mark.parametrize("recipe", [None, "fp8", "int4"])
@torch.no_grad()
def test_a_prompt_has_the_same_logits_alone_and_in_a_batch(xp, name, recipe):
    """Eager attention is batch invariant once its multiplies are."""
    model = tiny(name, num_hidden_layers=2).to(xp.device)
    model.set_attn_implementation("eager")
    model.set_experts_implementation("tilemul")
    if recipe:
        tm.torch.convert(model, recipe)
    prompts = torch.randint(1, 48, (40, 3), device=xp.device)
    with tm.torch.enable([xp.device], reduction="batch_invariant"):
        assert torch.equal(model(prompts[17:18]).logits[0], model(prompts).logits[17])


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "deepseek_v3"])
@torch.no_grad()
def test_no_part_of_an_adapter_is_dropped_for_quantised_experts(tmp_path, name):
    peft = pytest.importorskip("peft")
    folder, adapter = saved(tiny(name), tmp_path / "model"), tmp_path / "adapter"

    def load(**keywords):
        return Causal.from_pretrained(folder, quantization_config=TilemulConfig("int8", **keywords))

    def adapted(model, targets="all-linear"):
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=targets, init_lora_weights=False))

    expected = adapted(tiny(name))
    expected.save_pretrained(adapter)
    ways = [
        lambda model: peft.PeftModel.from_pretrained(model, adapter),
        lambda model: model.load_adapter(adapter),
    ]
    # Where there are shared experts, peft takes a new adapter's names to mean only those.
    for adapt in ways if name == "deepseek_v3" else [*ways, adapted]:
        with pytest.raises(NotImplementedError, match="quantised experts take no adapter"):
            adapt(load())
    with pytest.raises(NotImplementedError, match="quantised experts take no adapter"):
        experts(load()).load_state_dict({"lora_A.default.weight": torch.ones(1)}, strict=False)
    assert_near(
        logits(peft.PeftModel.from_pretrained(load(skip="*.experts"), adapter)), logits(expected), 0.1
    )
    assert not torch.equal(logits(adapted(load(), ["o_proj"])), logits(load()))


def with_rounded_experts(dense, converted):
    for key, operand in zip(("gate_up_proj", "down_proj"), experts(converted).operands, strict=True):
        values = operand.to_dense()
        getattr(experts(dense), key).data.copy_(values.mT if experts(dense).is_transposed else values)
    return dense


@on_torch
@each_model
@pytest.mark.parametrize("recipe", [*RECIPES, lambda w: tm.compress(tm.prune(w))], ids=[*RECIPES, "function"])
def test_converted_experts_compute_with_the_rounded_weights(xp, name, recipe):
    model, dense = tiny(name).to(xp.device), tiny(name).to(xp.device)
    assert tm.torch.convert(experts(model), recipe) is experts(model)
    if isinstance(recipe, str):
        whole = experts(dense).down_proj
        assert_near(experts(model).operands[1].to_dense(), whole.mT if name == "gpt_oss" else whole, 0.15)
    assert_same_passes(model, with_rounded_experts(dense, model), 0.3 if recipe == "fp8" else 1e-4)
    assert ("quantize_input=True" in repr(model)) == (recipe == "fp8")


@on_torch
def test_four_bit_experts_round_their_inputs_on_the_cpu_only(xp, tmp_path):
    folder = saved(tiny("mixtral"), tmp_path)
    rounding, plain = (
        Causal.from_pretrained(folder, quantization_config=TilemulConfig("int4", quantize_input=rounds)).to(
            xp.device
        )
        for rounds in (True, False)
    )
    assert "quantize_input=True" in repr(experts(rounding))
    found, expected = logits(rounding, xp.device), logits(plain, xp.device)
    assert_near(found, expected, 0.05)
    assert torch.equal(found, expected) == (xp.device != "cpu")


@on_torch
@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("mixtral", "int4"),
        ("qwen3_moe", "fp8"),
        ("deepseek_v3", "nvfp4"),
        ("gpt_oss", "mxfp4"),
        ("gpt_oss", "fp8"),
    ],
)
@pytest.mark.filterwarnings("error:.*stay dense")
def test_loading_gives_what_convert_gives_and_so_does_a_saved_folder(xp, tmp_path, name, recipe):
    folder, place = saved(tiny(name, torch.bfloat16), tmp_path / "dense"), {"device_map": xp.device}
    converted = tm.torch.convert(Causal.from_pretrained(folder, **place), recipe)
    model = Causal.from_pretrained(folder, quantization_config=TilemulConfig(recipe), **place)
    saved(model, tmp_path / "small", max_shard_size="20KB")
    again, report = Causal.from_pretrained(tmp_path / "small", output_loading_info=True, **place)
    assert not any(report.values())
    config = TilemulConfig(None, quantize_input=recipe == "fp8")
    last = Causal.from_pretrained(
        saved(converted, tmp_path / "converted"), quantization_config=config, **place
    )
    for each in (model, again, last, copy.deepcopy(again)):
        assert repr(experts(each)) == repr(experts(converted))
        for key, array in experts(converted).named_buffers():
            assert experts(each).get_buffer(key).stride() == array.stride()
        assert torch.equal(logits(each, xp.device), logits(converted, xp.device))


@each_model
@pytest.mark.filterwarnings("error:.*stay dense")
def test_experts_train_in_fp8(name):
    expected = tiny(name)
    model = tm.torch.convert(tiny(name), "fp8_training", skip=["*lm_head", "*attn*", "*shared*"])
    assert gradients(model).keys() == gradients(expected).keys()
    assert_same_passes(model, expected, 0.4)
    assert not torch.allclose(logits(model), logits(expected), atol=1e-3)


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
def test_experts_are_rounded_once_for_each_change(name, monkeypatch):
    model = tm.torch.convert(tiny(name), "fp8_training", skip=["*lm_head", "*attn*"])
    round_weights, calls = tm.torch._experts.round_weights, []
    monkeypatch.setattr(tm.torch._experts, "round_weights", lambda w: calls.append(w) or round_weights(w))
    before = logits(model)
    with tm.torch.reuse_rounded_weights():
        assert torch.equal(logits(model), before)
        count = len(calls)
        gradients(model)
        assert len(calls) == count == 2 * model.config.num_hidden_layers
        torch.optim.AdamW(experts(model).parameters(), 0.1, fused=True).step()
        after = logits(model)
    assert not torch.equal(after, before)
    assert torch.equal(after, logits(model))


def test_state_dicts_casts_and_dequantising(tmp_path):
    folder = saved(tiny("gpt_oss"), tmp_path)
    model = Causal.from_pretrained(folder, quantization_config=TilemulConfig("int4"))
    other = tm.torch.convert(tiny("gpt_oss"), "int4")
    experts(other).down_proj_codes.zero_()
    other.load_state_dict(model.state_dict())
    assert torch.equal(logits(other), logits(model))
    for wrong, message in (
        (tiny("gpt_oss"), "size mismatch"),
        (tm.torch.convert(tiny("gpt_oss"), "int8"), "recipe"),
    ):
        with pytest.raises(RuntimeError, match=message):
            experts(wrong).load_state_dict(experts(model).state_dict(), strict=False)
    assert experts(other.half()).down_proj_scale.dtype == torch.float32
    dense = copy.deepcopy(model).dequantize()
    assert type(experts(dense)).__name__ == "GptOssExperts"
    assert_near(logits(dense), logits(model), 1e-4)


def test_a_quantised_weight_cannot_be_assigned():
    module = experts(tm.torch.convert(tiny("mixtral"), "int4"))
    weight = torch.nn.Parameter(module.operands[1].to_dense())
    for assign, value in (
        (setattr, weight),
        (setattr, weight.data),
        (type(module).register_parameter, weight),
    ):
        with pytest.raises(AttributeError, match="down_proj is quantised"):
            assign(module, "down_proj", value)


def test_experts_on_disk(tmp_path):
    pytest.importorskip("accelerate")
    folder, config = saved(tiny("mixtral"), tmp_path / "dense"), TilemulConfig("int4")
    places = {"device_map": {"model": "disk", "lm_head": "cpu"}, "offload_folder": tmp_path / "disk"}
    model = Causal.from_pretrained(folder, quantization_config=config, **places)
    assert experts(model).down_proj_codes.is_meta
    assert torch.equal(logits(model), logits(Causal.from_pretrained(folder, quantization_config=config)))


@pytest.mark.parametrize(("name", "recipe"), [("mixtral", None), ("gpt_oss", None), ("gpt_oss", "int4")])
def test_a_model_compiles_whole(name, recipe):
    model = tiny(name)
    model.set_experts_implementation("tilemul")
    model = tm.torch.convert(model, recipe) if recipe else model
    assert torch.equal(logits(torch.compile(model, fullgraph=True, backend="aot_eager")), logits(model))
    torch.compiler.reset()


@on_torch
def test_generate_compiles_its_decoding_step(xp, tmp_path):
    keywords = {"quantization_config": TilemulConfig("fp8"), "device_map": xp.device}
    model = Causal.from_pretrained(saved(tiny("qwen3_moe"), tmp_path), **keywords)
    assert_compiled_generation(model, backend="aot_eager", mode=None)


def test_ids_of_other_ranks_are_skipped():
    model = tiny("qwen3_moe")
    arguments = torch.randn(2, 128), torch.tensor([[0, 4], [4, 3]]), torch.rand(2, 2)
    expected = experts(model)(*arguments)
    model.set_experts_implementation("tilemul")
    experts(model)._is_expert_parallel = True
    assert_near(experts(model)(*arguments), expected, 1e-5)


def test_experts_that_stay_dense_are_named(tmp_path):
    folder = saved(tiny("mixtral", hidden_act="tanh"), tmp_path)
    message = r"experts\.gate_up_proj, stay dense; they are 9\d%.*MixtralExperts has the activation Tanh"
    with pytest.warns(UserWarning, match=message):
        tm.torch.convert(Causal.from_pretrained(folder), "int4")
    with pytest.warns(UserWarning, match=message):
        Causal.from_pretrained(folder, quantization_config=TilemulConfig("int4"))
    with pytest.raises(NotImplementedError, match="activation Tanh"):
        logits(Causal.from_pretrained(folder, experts_implementation="tilemul"))
    with pytest.warns(UserWarning, match="has a gate of its own"):
        tm.torch.convert(tiny("gpt_oss", swiglu_limit=5.0), "int4")
    with pytest.warns(UserWarning, match="stay dense"):
        assert not isinstance(
            experts(tm.torch.convert(tiny("mixtral"), "int4", skip="*.experts")), tm.torch.Experts
        )


def publish(folder, name, preset, layers=r"\.experts\.\d"):
    """As compressed-tensors writes a model with a linear layer for each projection. Returns what it reads."""
    import packer

    tensors = safetensors_torch.load_file(saved(tiny(name), folder / "decoded") / "model.safetensors")
    tree = torch.nn.Module()
    for key in [key for key in tensors if re.search(layers, key)]:
        *path, last, _ = key.split(".")
        parent = tree
        for step in path:
            parent = parent._modules.setdefault(step, torch.nn.Module())
        parent.add_module(last, torch.nn.Linear(*tensors[key].shape[::-1], bias=False))
        parent.get_submodule(last).weight.data = tensors.pop(key)
    (folder / "config.json").write_text((folder / "decoded/config.json").read_text())
    decoded = packer.write_checkpoint(tree, folder, [packer.scheme(preset)])
    rewrite(folder, lambda each: each.update(tensors))
    rewrite(folder / "decoded", lambda each: each.update(decoded))
    return Causal.from_pretrained(folder / "decoded", experts_implementation="eager")


@on_torch
@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("mixtral", "W4A16"),
        ("mixtral", "FP8"),
        ("qwen3_moe", "W4A16_ASYM"),
        ("deepseek_v3", "FP8_BLOCK"),
        ("qwen3_moe", "NVFP4A16"),
    ],
)
def test_published_experts(xp, tmp_path, name, preset):
    expected = publish(tmp_path, name, preset)
    model = from_pretrained(tmp_path, device_map=xp.device)
    assert not any(map(torch.is_tensor, experts(model).operands))
    # The package decodes NVFP4 to bfloat16.
    assert_near(logits(model, xp.device).cpu(), logits(expected), 1e-2 if preset == "NVFP4A16" else 1e-4)
    again = Causal.from_pretrained(saved(model, tmp_path / "ours"), device_map=xp.device)
    assert torch.equal(logits(again, xp.device), logits(model, xp.device))


def test_a_published_model_with_a_quantised_router_dense_projections_and_biases_of_zero(tmp_path):
    expected = publish(tmp_path, "mixtral", "W8A16", r"\.w2\.|\.gate\.")
    bias = "model.layers.0.block_sparse_moe.experts.3.w2.bias"
    rewrite(tmp_path, lambda each: each.update({bias: torch.zeros(128)}))
    model = from_pretrained(tmp_path, quantize_input=True)
    assert list(map(torch.is_tensor, experts(model).operands)) == [True, False]
    assert_near(logits(model), logits(expected), 1e-4)
    rewrite(tmp_path, lambda each: each[bias].fill_(1))
    with pytest.raises(ValueError, match=r"w2\.bias"):
        from_pretrained(tmp_path)


@on_torch
def test_experts_with_act_order(xp, tmp_path):
    folder, place = DATA / "checkpoints/gptqmodel_experts", {"device_map": xp.device}
    model, expected = from_pretrained(folder, dtype=torch.float32, **place), decoded_model(folder)
    assert len(experts(model).input_order.unique(dim=0)) == 3
    x, shares = torch.randn(5, 64, requires_grad=True), torch.rand(5, 2)
    ids = torch.tensor([[0, 1], [2, 0], [1, 2], [2, 1], [0, 2]])

    def both_passes(module, device):
        y = module(x.to(device), ids.to(device), shares.to(device)).cpu()
        return torch.stack([y, *torch.autograd.grad(y, x, y.detach())])

    found = both_passes(experts(model), xp.device)
    assert_near(found, both_passes(experts(expected), "cpu"), 1e-3)  # GPTQModel decodes to float16.
    compiled = torch.compile(experts(model), fullgraph=True, backend="aot_eager")
    assert_near(both_passes(compiled, xp.device), found, 1e-6)
    torch.compiler.reset()
    again = Causal.from_pretrained(saved(model, tmp_path), **place)
    assert torch.equal(logits(again, xp.device), logits(model, xp.device))
    body = transformers.AutoModel.from_pretrained(tmp_path, **place)
    assert torch.equal(both_passes(body.layers[0].mlp.experts, xp.device), found)
    assert_near(both_passes(experts(again.dequantize()), xp.device), found, 1e-5)


@pytest.mark.parametrize(
    ("plain", "words"),
    [(r"\.1\.", None), ("down", None), ("gate|up", None), (r"1\.up", "another column order")],
)
def test_act_order_in_only_some_weights(tmp_path, plain, words):
    shutil.copytree(DATA / "checkpoints/gptqmodel_experts", tmp_path, dirs_exist_ok=True)

    def without_order(tensors):
        for key in [key for key in tensors if re.search(rf"experts.*({plain}).*g_idx", key)]:
            tensors[key] = tensors[key].sort().values

    rewrite(tmp_path, without_order)
    if words:
        with pytest.raises(ValueError, match=words):
            from_pretrained(tmp_path)
        return
    checkpoint = tm.checkpoints.load(tmp_path)
    values = {key.removesuffix(".weight"): checkpoint[key].to_dense() for key in checkpoint.operand_names}
    np.savez(tmp_path / "decoded.npz", **values)
    assert_near(logits(from_pretrained(tmp_path, dtype=torch.float32)), logits(decoded_model(tmp_path)), 1e-4)


def test_a_layers_experts_must_all_be_quantised(tmp_path):
    publish(tmp_path, "qwen3_moe", "FP8_DYNAMIC")
    rewrite(tmp_path, lambda each: [each.pop(key) for key in list(each) if ".experts.2.up_proj" in key])
    with pytest.raises(ValueError, match=r"needs 4 quantised weights like .*up_proj.*have 3"):
        from_pretrained(tmp_path)


def publish_gpt_oss(folder):
    """Returns a dense model with the same values."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    expected, arrays = tiny("gpt_oss"), {}
    for key, rows in (("gate_up_proj", 256), ("down_proj", 128)):
        blocks = torch.randint(256, (4, rows, 4, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, (4, rows, 4), dtype=torch.uint8)
        getattr(experts(expected), key).data.copy_(convert_moe_packed_tensors(blocks, scales))
        arrays[f"model.layers.0.mlp.experts.{key}"] = {"_blocks": blocks, "_scales": scales}

    def to_mxfp4(tensors):
        for key, parts in arrays.items():
            del tensors[key]
            tensors |= {key + suffix: array for suffix, array in parts.items()}

    rewrite(saved(expected, folder), to_mxfp4)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}})
    )
    return expected


@on_torch
def test_gpt_oss_as_it_is_published(xp, tmp_path):
    expected = publish_gpt_oss(tmp_path)
    found = logits(from_pretrained(tmp_path, device_map=xp.device), xp.device)
    assert_near(found.cpu(), logits(expected), 1e-4)


def test_generating_and_training_an_adapter(tmp_path):
    peft = pytest.importorskip("peft")
    model = Causal.from_pretrained(
        saved(tiny("qwen3_moe"), tmp_path), quantization_config=TilemulConfig("int4")
    )
    dense, options = copy.deepcopy(model).dequantize(), {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(model.generate(TOKENS, **options), dense.generate(TOKENS, **options))
    adapted = []
    for each in (model, dense):
        torch.manual_seed(0)
        adapted.append(
            peft.get_peft_model(each, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
        )
    assert len(gradients(adapted[0])) == 2
    assert_same_passes(*adapted)
