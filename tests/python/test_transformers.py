"""tilemul.transformers, through Transformers' own loader, on real architectures with random weights."""

import copy
import json
import weakref
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from support import run_python
from torch_support import on_torch

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.27")
safetensors_torch = pytest.importorskip("safetensors.torch")
TilemulConfig, from_pretrained = tm.transformers.TilemulConfig, tm.transformers.from_pretrained
Causal = transformers.AutoModelForCausalLM
DATA = Path(__file__).parent / "data"
TOKENS = torch.arange(1, 9)[None]
RECIPES = ["int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4"]


def tiny(name="llama", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    shared = {"vocab_size": 48, "bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0, **changes}
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = {
        "llama": lambda: transformers.LlamaConfig(**sizes, **shared),
        "qwen2": lambda: transformers.Qwen2Config(**sizes, **shared, tie_word_embeddings=True),
        "starcoder2": lambda: transformers.Starcoder2Config(**sizes, **shared, tie_word_embeddings=False),
        "gpt2": lambda: transformers.GPT2Config(n_embd=72, n_head=2, n_layer=2, n_positions=32, **shared),
        "t5": lambda: transformers.T5Config(
            d_model=40, d_ff=72, d_kv=16, num_heads=2, num_layers=1, decoder_start_token_id=0, **shared
        ),
    }[name]()
    model = auto_class(name).from_config(config, dtype=dtype).eval()
    for key, parameter in model.named_parameters():
        if key.endswith("bias"):
            parameter.data.normal_()
    return model


def auto_class(name):
    return transformers.AutoModelForSeq2SeqLM if name == "t5" else Causal


def saved(model, folder, **keywords):
    model.save_pretrained(folder, **keywords)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return saved(tiny(), tmp_path_factory.mktemp("llama"))


def quantized(folder, recipe="int4", **keywords):
    return Causal.from_pretrained(folder, quantization_config=TilemulConfig(recipe), **keywords)


@torch.no_grad()
def logits(model, device="cpu"):
    return model(input_ids=TOKENS.to(device), labels=TOKENS.to(device)).logits


def float32_error(xp):
    """On a GPU, a quantised layer rounds a float32 input to tf32."""
    return 1e-4 if xp.device == "cpu" else 1e-2


def layers(model):
    return {name: each for name, each in model.named_modules() if isinstance(each, tm.torch.QuantizedLinear)}


def strides(model):
    return [[array.stride() for array in each.operand.arrays.values()] for each in layers(model).values()]


def rewrite(folder, change):
    tensors = safetensors_torch.load_file(folder / "model.safetensors")
    tensors = {name: each.clone() for name, each in tensors.items()}
    change(tensors)
    safetensors_torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@on_torch
@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        *(("llama", each) for each in RECIPES),
        ("qwen2", "int4"),
        ("gpt2", "int4"),
        ("gpt2", "fp8"),
        ("t5", "int8"),
    ],
)
def test_loading_gives_what_convert_gives_and_so_does_a_saved_folder(xp, tmp_path, name, recipe):
    folder, load = saved(tiny(name, torch.bfloat16), tmp_path / "dense"), auto_class(name).from_pretrained
    expected = tm.torch.convert(load(folder, device_map=xp.device), recipe)
    model = load(folder, quantization_config=TilemulConfig(recipe), device_map=xp.device)
    saved(model, tmp_path / "small", max_shard_size="20KB")
    again, report = load(tmp_path / "small", device_map=xp.device, output_loading_info=True)
    assert not any(report.values())
    for each in (model, again, from_pretrained(tmp_path / "small", device_map=xp.device)):
        assert layers(each).keys() == layers(expected).keys()
        assert strides(each) == strides(expected)
        assert torch.equal(logits(each, xp.device), logits(expected, xp.device))
        assert not any(layer._elements.requires_grad for layer in layers(each).values())


def test_a_pruned_model_is_compressed(tmp_path):
    dense = tiny(dtype=torch.bfloat16)
    for layer in dense.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = tm.prune(layer.weight.data)
    model = Causal.from_pretrained(saved(quantized(saved(dense, tmp_path / "a"), "2:4"), tmp_path / "b"))
    assert len(layers(model)) == 14
    assert all(
        torch.equal(each.weight, dense.get_submodule(name).weight) for name, each in layers(model).items()
    )


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_model_that_is_not_pruned_is_refused_with_the_reason(llama, tmp_path, place):
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    with pytest.raises(ValueError, match=r"model\.layers\.0\.\S+ is not pruned.*tilemul\.prune\(\)"):
        quantized(llama, "2:4", device_map={**places, "model.layers": place}, offload_folder=tmp_path)


def test_one_dense_weight_exists_at_a_time(llama, monkeypatch):
    seen, alive = [], []

    def encode(weight):
        alive.append(sum(each() is not None for each in seen))
        seen.append(weakref.ref(weight))
        return tm.pack(weight, "int4")

    monkeypatch.setitem(tm.torch._models.ENCODERS, "int4", encode)
    quantized(llama)
    assert alive == [0] * 14


def test_skip_and_quantize_input(llama, tmp_path):
    config = TilemulConfig("fp8", skip="*.mlp.*", quantize_input=False)
    model = Causal.from_pretrained(saved(Causal.from_pretrained(llama, quantization_config=config), tmp_path))
    assert {name.split(".")[3] for name in layers(model)} == {"self_attn"}
    assert not any(each.quantize_input for each in layers(model).values())
    assert all(
        each.quantize_input for each in layers(from_pretrained(tmp_path, quantize_input=True)).values()
    )


def test_int4_layers_can_round_their_inputs(llama):
    model = Causal.from_pretrained(llama, quantization_config=TilemulConfig("int4", quantize_input=True))
    assert [each.quantize_input for each in layers(model).values()] == [True] * 14


def test_what_the_model_wants_in_float32_stays_dense(tmp_path):
    model = auto_class("t5").from_pretrained(
        saved(tiny("t5"), tmp_path), quantization_config=TilemulConfig("int8"), dtype=torch.float16
    )
    feed_forward = model.encoder.block[0].layer[1].DenseReluDense
    assert (type(feed_forward.wo), feed_forward.wo.weight.dtype) == (torch.nn.Linear, torch.float32)
    assert isinstance(feed_forward.wi, tm.torch.QuantizedLinear)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: TilemulConfig("int3"), "'int3'.*'int4'"),
        (lambda: TilemulConfig("fp8_training"), "convert"),
        (lambda: TilemulConfig("nvfp4", quantize_input=True), "weight-only"),
        (lambda: TilemulConfig("int4", skip=["q_proj"]), "matches no linear layer"),
        (lambda: TilemulConfig("int4", skip=["*"]), "no linear layer to quantise"),
        (lambda: TilemulConfig(None), "weights are dense"),
    ],
)
def test_a_bad_config_is_refused(llama, make, words):
    with pytest.raises(ValueError, match=words):
        Causal.from_pretrained(llama, quantization_config=make())


def test_a_weight_of_the_wrong_shape_is_refused(llama):
    with pytest.raises(ValueError, match=r"down_proj\.weight has shape \[128, 256\], but the model"):
        quantized(llama, intermediate_size=128)


def test_another_head_finds_the_saved_layers(llama, tmp_path):
    model = quantized(llama)
    saved(model, tmp_path)
    body = transformers.AutoModel.from_pretrained(tmp_path)
    assert torch.equal(body(TOKENS).last_hidden_state, model.model(TOKENS).last_hidden_state)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert len(layers(classifier)) == 14
    assert classifier.score.weight.requires_grad


@pytest.mark.parametrize("is_saved", [False, True])
def test_layers_go_to_disk_by_their_quantised_size(llama, tmp_path, is_saved):
    pytest.importorskip("accelerate")
    whole = quantized(llama)
    folder = saved(whole, tmp_path / "small") if is_saved else llama

    def load(limit):
        keywords = {"device_map": "auto", "max_memory": {"cpu": limit}, "offload_folder": tmp_path / "disk"}
        return Causal.from_pretrained(folder, **keywords) if is_saved else quantized(folder, **keywords)

    size = whole.get_memory_footprint()
    assert size < tiny().get_memory_footprint() / 4
    assert not any(each.is_meta for each in load(2 * size).parameters())
    model = load(size - 20_000)
    assert model.model.layers[1].mlp.up_proj.weight_codes.is_meta
    assert torch.equal(logits(model), logits(whole))
    assert torch.equal(logits(Causal.from_pretrained(saved(model, tmp_path / "again"))), logits(whole))


def assert_compiled_generation(model, **compilation):
    """On a GPU, Transformers' mode of compilation also captures the step in a CUDA graph."""
    prompt = TOKENS.to(model.device)
    options = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(prompt, **options, disable_compile=True)
    compiling = transformers.CompileConfig(fullgraph=True, **({} if prompt.is_cuda else compilation))
    compiling._compile_all_devices = True
    counters = torch._dynamo.utils.counters
    counters.clear()
    tokens = model.generate(prompt, **options, compile_config=compiling)
    torch.compiler.reset()
    assert counters["stats"]["unique_graphs"] == 1
    assert not (prompt.is_cuda and counters["inductor"]["cudagraph_skips"])
    assert torch.equal(tokens, expected)


@on_torch
def test_generate_compiles_its_decoding_step(xp, llama):
    assert_compiled_generation(quantized(llama, num_hidden_layers=1, device_map=xp.device), mode="default")


@on_torch
def test_a_pipeline(xp, llama):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(48)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    pipeline = transformers.pipeline(
        "text-generation",
        str(llama),
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=words),
        model_kwargs={"quantization_config": TilemulConfig("int8")},
        device=xp.device,
    )
    assert len(layers(pipeline.model)) == 14
    (answer,) = pipeline("w1 w2", max_new_tokens=3, do_sample=False, return_tensors=True)
    model = quantized(llama, "int8", device_map=xp.device)
    expected = model.generate(TOKENS[:, :2].to(xp.device), max_new_tokens=3, do_sample=False)
    assert answer["generated_token_ids"] == expected[0].tolist()


@on_torch
def test_lora_trains_merges_and_is_saved_as_merged(xp, llama, tmp_path):
    peft = pytest.importorskip("peft")
    adapter, tokens = peft.LoraConfig(target_modules=["q_proj", "up_proj"]), TOKENS.to(xp.device)
    model = peft.get_peft_model(quantized(llama, device_map=xp.device), adapter)
    before = model(input_ids=tokens, labels=tokens).loss
    quiet = {"save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=5, learning_rate=1e-2, use_cpu=xp.device == "cpu", **quiet
    )
    transformers.Trainer(
        model, arguments, train_dataset=[{"input_ids": TOKENS[0], "labels": TOKENS[0]}]
    ).train()
    assert model.eval()(input_ids=tokens, labels=tokens).loss < 0.9 * before
    trained = logits(model, xp.device)
    merged = model.merge_and_unload()
    torch.testing.assert_close(logits(merged, xp.device), trained, rtol=0, atol=float32_error(xp))
    again = Causal.from_pretrained(saved(merged, tmp_path / "merged"), device_map=xp.device)
    assert len(layers(again)) == 10
    assert torch.equal(logits(again, xp.device), logits(merged, xp.device))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_dequantize_gives_a_dense_model(tmp_path, name):
    model = quantized(saved(tiny(name), tmp_path / "a"))
    dense = Causal.from_pretrained(saved(copy.deepcopy(model).dequantize(), tmp_path / "b"))
    assert not layers(dense)
    torch.testing.assert_close(logits(dense), logits(model), rtol=0, atol=1e-4)
    saved(model, tmp_path / "c")
    assert torch.equal(logits(model.dequantize()), logits(dense))


def test_the_folder_of_a_converted_model(tmp_path):
    model = tm.torch.convert(tiny(), lambda w: tm.pack(w, "int4", group_size=32))
    assert torch.equal(logits(quantized(saved(model, tmp_path), None)), logits(model))

    def to_version_1(tensors):
        for key in [key for key in tensors if key.endswith("weight_format")]:
            label = bytes(tensors[key].tolist()).replace(b'"version": 2', b'"version": 1')
            tensors[key] = torch.tensor(list(label), dtype=torch.uint8)
            tensors[key.removesuffix("_format")] = tensors.pop(key.replace("_format", "_codes"))

    rewrite(tmp_path, to_version_1)
    assert torch.equal(logits(quantized(tmp_path, None)), logits(model))


def test_the_layers_that_release_0_1_0_saved_are_read_whole():
    path = DATA / "state_dicts_version1.safetensors"
    tensors, stored = safetensors_torch.load_file(path), tm.transformers._stored.saved_operands([str(path)])
    assert len(stored) == 7
    for key, read in stored.items():
        assert torch.equal(read().to_dense(), tensors[f"dense {key.partition('/')[0]}"])


@pytest.mark.parametrize("suffix", ["", "_format", "_codes", "_scale", "_zeros"])
def test_a_saved_folder_that_lacks_a_tensor_is_refused(llama, tmp_path, suffix):
    rewrite(
        saved(quantized(llama), tmp_path), lambda each: each.pop(f"model.layers.1.mlp.up_proj.weight{suffix}")
    )
    with pytest.raises((RuntimeError, ValueError)):
        Causal.from_pretrained(tmp_path)


def test_a_saved_folder_is_refused_without_the_import(llama, tmp_path):
    code = f"""
        import transformers
        try:
            transformers.AutoModelForCausalLM.from_pretrained({str(saved(quantized(llama), tmp_path))!r})
        except RuntimeError as error:
            print("mismatched" in str(error))
    """
    assert run_python(code).split() == ["True"]


def publish(folder, preset, name="llama", **changes):
    """Has compressed-tensors quantise a model. Returns a dense one with that package's decoding of it."""
    import packer

    model = tiny(name)
    model.generation_config.max_new_tokens = 7
    (saved(model, folder) / "model.safetensors").unlink()
    weights = packer.write_checkpoint(model, folder, [packer.scheme(preset, **changes)], ["lm_head"])
    dense = tiny(name)
    dense.load_state_dict(weights, strict=False)
    return dense


@on_torch
@pytest.mark.parametrize("preset", ["W4A16", "W4A16_ASYM", "W8A8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP4A16"])
def test_a_published_model(xp, tmp_path, preset):
    dense = publish(tmp_path, preset, "qwen2")
    model = from_pretrained(tmp_path, device_map=xp.device, attn_implementation="eager")
    assert (type(model), len(layers(model))) == (type(dense), 14)
    assert (model.generation_config.max_new_tokens, model.config._attn_implementation) == (7, "eager")
    torch.testing.assert_close(logits(model, xp.device).cpu(), logits(dense), rtol=0, atol=1e-2)
    for name, layer in layers(model).items():
        torch.testing.assert_close(layer.operand.to_dense().cpu(), dense.get_submodule(name).weight.float())
    again = Causal.from_pretrained(
        saved(model, tmp_path / "ours"), device_map=xp.device, attn_implementation="eager"
    )
    assert torch.equal(logits(again, xp.device), logits(model, xp.device))


def decoded_model(folder):
    """A dense model with the values that the folder's own writer decodes."""
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    weights = safetensors_torch.load_file(folder / "model.safetensors")
    with np.load(folder / "decoded.npz") as decoded:
        weights = {key: each for key, each in weights.items() if key.rpartition(".")[0] not in decoded}
        weights |= {f"{key}.weight": torch.from_numpy(each) for key, each in decoded.items()}
    model, report = type(Causal.from_config(config)).from_pretrained(
        None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model


@on_torch
@pytest.mark.parametrize("folder", sorted((DATA / "checkpoints").iterdir()), ids=lambda folder: folder.name)
@pytest.mark.filterwarnings("ignore:1 of the quantised weights, such as model.embed_tokens")
def test_the_models_that_other_tools_saved(xp, folder):
    dense = decoded_model(folder)
    models = [from_pretrained(folder, dtype=torch.float32, device_map=xp.device)]
    if "experts" not in folder.name:
        models.append(tm.torch.from_checkpoint(lambda: type(dense)(dense.config), folder, device=xp.device))
    # GPTQModel decodes to float16, which shows in an embedding and in large weights.
    coarse = {"gptqmodel_embeddings": 1e-3, "gptqmodel_experts": 1e-2}
    error = float32_error(xp) + coarse.get(folder.name, 0) * (1 if xp.device == "cpu" else 10)
    for model in models:
        assert layers(model)
        torch.testing.assert_close(logits(model, xp.device).cpu(), logits(dense), rtol=0, atol=error)


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_a_quantised_embedding_is_decoded(tmp_path, name):
    import packer

    model, schemes = tiny(name), [packer.scheme("W4A16"), packer.scheme("W8A16")]
    schemes[1].targets = ["re:.*embed_tokens"]
    (saved(model, tmp_path) / "model.safetensors").unlink()
    weights = packer.write_checkpoint(model, tmp_path, schemes, ["lm_head"])
    dense = tiny(name)
    dense.load_state_dict(weights, strict=False)
    if name == "qwen2":  # Its output layer is tied.
        rewrite(tmp_path, lambda each: each.pop("lm_head.weight"))
    for load in (from_pretrained, lambda folder: tm.torch.from_checkpoint(lambda: tiny(name), folder)):
        with pytest.warns(UserWarning, match=r"1 of the quantised weights, such as model\.embed_tokens"):
            loaded = load(tmp_path)
        assert torch.equal(loaded.model.embed_tokens.weight, weights["model.embed_tokens.weight"])
        torch.testing.assert_close(logits(loaded), logits(dense), rtol=0, atol=1e-4)


def test_awqs_scales_divide_the_activation(tmp_path):
    dense, scales = publish(tmp_path, "W4A16", "starcoder2"), torch.rand(256) + 0.5
    rewrite(tmp_path, lambda each: each.update({"model.layers.1.mlp.act.scales": scales}))
    dense.model.layers[1].mlp.c_proj.weight.data /= scales
    model = from_pretrained(tmp_path)
    again = Causal.from_pretrained(saved(model, tmp_path / "ours"))
    for each in (model, again, tm.torch.from_checkpoint(lambda: tiny("starcoder2"), tmp_path)):
        torch.testing.assert_close(logits(each), logits(dense), rtol=0, atol=1e-4)


def test_a_draft_layer_is_left_out(tmp_path):
    publish(tmp_path, "W4A16")
    expected = from_pretrained(tmp_path)
    del expected.model.layers[1]
    config = transformers.AutoConfig.from_pretrained(tmp_path, num_hidden_layers=1)
    with pytest.raises(ValueError, match=r"model\.layers\.1\..*no place"):
        from_pretrained(tmp_path, config=config)
    config.num_nextn_predict_layers = 1
    assert torch.equal(logits(from_pretrained(tmp_path, config=config)), logits(expected))


def test_a_published_model_on_disk(tmp_path):
    pytest.importorskip("accelerate")
    publish(tmp_path, "FP8_DYNAMIC")
    places = {"model": "disk", "lm_head": "cpu"}
    model = from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path / "disk")
    assert model.model.layers[1].mlp.up_proj.weight_data.is_meta
    assert torch.equal(logits(model), logits(from_pretrained(tmp_path)))


def test_a_name_on_the_hub(tmp_path, monkeypatch):
    import huggingface_hub

    repository, commit = tmp_path / "models--example--tiny", "0" * 40
    dense = publish(repository / "snapshots" / commit, "W4A16")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model = from_pretrained("example/tiny", cache_dir=tmp_path, local_files_only=True)
    assert model.name_or_path == "example/tiny"
    torch.testing.assert_close(logits(model), logits(dense), rtol=0, atol=1e-4)


def test_a_method_is_refused_before_any_weight_is_downloaded(tmp_path, monkeypatch):
    def download(name, allow_patterns, **_):
        assert allow_patterns == ["*.json"]
        return tmp_path

    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"]).to_dict()
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "hqq"}})
    )
    monkeypatch.setattr("tilemul.transformers._published.snapshot_download", download)
    with pytest.raises(NotImplementedError, match="'hqq' is not read"):
        from_pretrained("example/tiny")


def test_a_published_model_in_8_bits(tmp_path):
    dense = publish(tmp_path, "FP8_DYNAMIC")
    model = from_pretrained(str(tmp_path), quantize_input=True, dtype=torch.bfloat16)
    assert all(each.quantize_input for each in layers(model).values())
    assert logits(model).dtype == torch.bfloat16
    assert (logits(model) - logits(dense)).norm() < 0.1 * logits(dense).norm()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda each: each.pop("model.norm.weight"), "lacks the tensor model.norm.weight"),
        (lambda each: each.update({"model.layers.0.mlp.act.scales": torch.ones(4)}), "act.scales"),
        (lambda each: each.update({"model.layers.0.mlp.up_proj.bias": torch.ones(256)}), "up_proj.bias"),
    ],
)
def test_a_published_model_must_be_whole(tmp_path, change, words):
    publish(tmp_path, "W4A16")
    rewrite(tmp_path, lambda each: each.update({"model.layers.1.mlp.up_proj.bias": torch.zeros(256)}))
    from_pretrained(tmp_path)
    rewrite(tmp_path, change)
    with pytest.raises(ValueError, match=words):
        from_pretrained(tmp_path)


def test_each_loader_refuses_the_others_folder(llama, tmp_path):
    with pytest.raises(ValueError, match=r"not quantised.*TilemulConfig"):
        from_pretrained(llama)
    publish(tmp_path, "FP8_DYNAMIC")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "unheard-of"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(NotImplementedError, match="unheard-of"):
        from_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"tilemul\.transformers\.from_pretrained"):
        quantized(tmp_path)


def test_bad_arguments(llama, tmp_path):
    with pytest.raises(FileNotFoundError, match="not a folder"):
        from_pretrained(tmp_path / "absent")
    with pytest.raises(TypeError, match="subfolder"):
        from_pretrained(llama, subfolder="a")
