"""Tiny models in vLLM's own engine, against Transformers with the same weights, dense."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import vllm
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import test_transformers as dense_models
import test_transformers_moe as moe_models
import tilemul as tm
from test_transformers import DATA, decoded_model, rewrite, saved
from tilemul.transformers import TilemulConfig

PROMPTS = [[1, 2, 3, 4, 5, 6, 7, 8], [9, 3, 1], [30]]
TWO_RANKS = {"tensor_parallel_size": 2}
EXPERT_PARALLEL = {**TWO_RANKS, "enable_expert_parallel": True}


@contextlib.contextmanager
def serving(folder, options=None, **keywords):
    settings = {
        "quantization": "tilemul",
        "additional_config": {"tilemul": options or {}},
        "dtype": "float32",
        "enforce_eager": True,
        "compilation_config": {"custom_ops": ["none"]},
        "kernel_config": {"enable_jit_warmup": False},
        "skip_tokenizer_init": True,
        "kv_cache_memory_bytes": 1 << 24,
        "block_size": 32,
        "max_model_len": 32,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 32,
        "enable_prefix_caching": False,
        "max_logprobs": -1,
        "logprobs_mode": "raw_logits",
    }
    try:
        engine = vllm.LLM(str(folder), **settings | keywords)
        try:
            yield engine
        finally:
            engine.llm_engine.engine_core.shutdown()
    finally:
        vllm.distributed.cleanup_dist_env_and_memory()


def generate(engine, prompts=PROMPTS):
    """For each prompt: the tokens that follow it, and the logits that chose them."""
    sampling = vllm.SamplingParams(
        temperature=0, max_tokens=3, logprobs=-1, ignore_eos=True, detokenize=False
    )
    requests = engine.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
    for output in (request.outputs[0] for request in requests):
        rows = [[step[token].logprob for token in sorted(step)] for step in output.logprobs]
        yield list(output.token_ids), torch.tensor(rows)


def assert_serves(folder, expected, error=1e-4, options=None, **keywords):
    """Returns the names of the first rank's methods."""
    with serving(folder, options, **keywords) as engine, torch.no_grad():
        for prompt, (tokens, found) in zip(PROMPTS, generate(engine), strict=True):
            wanted = expected(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
            moe_models.assert_near(found, wanted, error)
        return engine.collective_rpc(
            lambda worker: {
                type(getattr(each, "quant_method", None)).__name__ for each in worker.get_model().modules()
            }
        )[0]


def with_large_weights(model):
    """So that the logits depend on every projection."""
    for key, parameter in model.named_parameters():
        if "self_attn" in key and parameter.ndim == 2:
            parameter.data.normal_(std=0.1)
    return model


def test_a_dense_model(tmp_path):
    model = with_large_weights(dense_models.tiny("qwen2"))
    assert "DenseLinearMethod" in assert_serves(saved(model, tmp_path), model)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("mixtral", {}), ("gpt_oss", {}), ("qwen3_moe", {}), ("qwen3_moe", EXPERT_PARALLEL)],
    ids=["mixtral", "gpt_oss", "qwen3_moe", "ranks"],
)
def test_dense_experts(tmp_path, name, ranks):
    model = moe_models.tiny(name)
    assert "ExpertsMethod" in assert_serves(saved(model, tmp_path), model, **ranks)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen2", {"recipe": "int4", "skip": ["*.k_proj", "*.1.mlp.*"]}),
        ("qwen3_moe", {"recipe": "fp8", "quantize_input": True}),
        ("mixtral", {"recipe": "nvfp4"}),
        ("gpt_oss", {"recipe": "mxfp4"}),
    ],
)
def test_a_recipe_gives_what_convert_gives(tmp_path, name, options):
    model = with_large_weights((dense_models if name == "qwen2" else moe_models).tiny(name))
    saved(model, tmp_path)
    tm.torch.convert(model, options["recipe"], skip=["lm_head", *options.get("skip", ())])
    # An input that lies near a tie may round to the other code. Not rounding at all would differ by 5%.
    assert_serves(tmp_path, model, 1e-2 if options.get("quantize_input") else 1e-4, options)


def test_four_bit_layers_round_their_input_if_asked(tmp_path):
    saved(with_large_weights(moe_models.tiny("qwen3_moe")), tmp_path)
    config = TilemulConfig("int4", quantize_input=True)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    assert_serves(tmp_path, model, 2e-3, {"recipe": "int4", "quantize_input": True})


@pytest.mark.parametrize("folder", sorted((DATA / "checkpoints").iterdir()), ids=lambda folder: folder.name)
def test_the_models_that_other_tools_saved(folder):
    # GPTQModel decodes to float16. ModelOpt's models ask for an FP8 cache, which Transformers does not have.
    error = 1e-3 if "gptqmodel" in folder.name else 3e-2 if "modelopt" in folder.name else 1e-4
    assert "QuantizedLinearMethod" in assert_serves(folder, decoded_model(folder), error)


def test_the_scales_of_an_fp8_cache_reach_vllm():
    folder = DATA / "checkpoints/modelopt_fp8"
    stored = load_file(folder / "model.safetensors")["model.layers.0.self_attn.k_proj.k_scale"]
    with serving(folder) as engine:
        layers = engine.llm_engine.vllm_config.compilation_config.static_forward_context.values()
        assert next(iter(layers))._k_scale_float == pytest.approx(stored.item())


@pytest.mark.parametrize(
    ("preset", "ranks"),
    [("W4A16_ASYM", TWO_RANKS), ("FP8_BLOCK", TWO_RANKS), ("FP8", {}), ("W8A8", {}), ("MXFP4A16", {})],
    ids=["int4-ranks", "fp8_block-ranks", "fp8", "int8", "mxfp4"],
)
def test_compressed_tensors(tmp_path, preset, ranks):
    assert_serves(tmp_path, dense_models.publish(tmp_path, preset, "qwen2"), **ranks)


@pytest.mark.parametrize(
    ("name", "preset", "ranks"),
    [
        ("mixtral", "FP8", {}),
        ("qwen3_moe", "NVFP4A16", {}),
        ("qwen3_moe", "W4A16_ASYM", TWO_RANKS),
        ("qwen3_moe", "FP8_BLOCK", EXPERT_PARALLEL),
    ],
    ids=["fp8", "nvfp4", "int4-ranks", "fp8_block-ranks"],
)
def test_published_experts(tmp_path, name, preset, ranks):
    expected = moe_models.publish(tmp_path, name, preset)
    # The package decodes NVFP4 to bfloat16.
    methods = assert_serves(tmp_path, expected, 1e-2 if preset == "NVFP4A16" else 1e-4, **ranks)
    assert "QuantizedExpertsMethod" in methods


def test_fp8_as_qwen_and_deepseek_publish_it(tmp_path):
    expected = moe_models.publish(tmp_path, "qwen3_moe", "FP8_BLOCK", r"_proj\.")
    rewrite(
        tmp_path,
        lambda each: each.update(
            {f"{key}_inv": each.pop(key) for key in list(each) if key.endswith("_scale")}
        ),
    )
    config = json.loads((tmp_path / "config.json").read_text())
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    assert {"QuantizedLinearMethod", "QuantizedExpertsMethod"} <= assert_serves(tmp_path, expected)


def test_shared_experts_and_grouped_routing(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_MLA_DISABLE", "1")  # The platform has no latent attention.
    expected = moe_models.publish(tmp_path, "deepseek_v3", "FP8_DYNAMIC", r"_proj")
    routing = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}  # Transformers does not save these.
    assert "QuantizedExpertsMethod" in assert_serves(tmp_path, expected, hf_overrides=routing)


@pytest.mark.parametrize("preset", ["W8A16", "FP8_DYNAMIC"])
def test_a_quantised_output_layer_and_router(tmp_path, preset):
    expected = moe_models.publish(tmp_path, "qwen3_moe", preset, r"lm_head|\.gate\.")
    assert "DecodedEmbeddingMethod" in assert_serves(tmp_path, expected)


@pytest.mark.parametrize("ranks", [{}, TWO_RANKS], ids=["alone", "ranks"])
def test_gpt_oss_as_it_is_published(tmp_path, ranks):
    assert "GptOssExpertsMethod" in assert_serves(tmp_path, moe_models.publish_gpt_oss(tmp_path), **ranks)


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "int4"}, {"recipe": "fp8", "quantize_input": True}], ids=str
)
def test_a_compiled_model(tmp_path, options):
    model = with_large_weights(moe_models.tiny("qwen3_moe"))
    saved(model, tmp_path)
    if options:
        tm.torch.convert(model, options["recipe"])
    compilation = {"mode": 3, "backend": "inductor", "custom_ops": ["none"], "cudagraph_mode": "NONE"}
    error = 1e-2 if options.get("quantize_input") else 1e-4
    for _ in range(2):  # The second engine finds the first one's code in vLLM's cache.
        assert_serves(tmp_path, model, error, options, enforce_eager=False, compilation_config=compilation)


def test_every_kind_of_layer_is_prepared_once_and_batch_invariance_reaches_it(tmp_path, monkeypatch):
    from tilemul.vllm import _experts, _linear, _runtime

    events = []

    @contextlib.contextmanager
    def prepare():
        events.append("prepare")
        with tm.prepare():
            yield

    def recording(verb):
        return lambda *arguments, **keywords: (
            events.append(keywords["reduction"]) or verb(*arguments, **keywords)
        )

    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    # vLLM would put its GPU kernels in the place of PyTorch's operators.
    monkeypatch.setattr("vllm.model_executor.determinism.batch_invariant.init_batch_invariance", lambda: None)
    monkeypatch.setattr(_runtime, "prepare", prepare)
    monkeypatch.setattr(_linear, "linear", recording(tm.linear))
    monkeypatch.setattr(_experts, "moe", recording(tm.moe))
    folder = saved(moe_models.tiny("qwen3_moe", num_hidden_layers=2), tmp_path)
    with serving(folder, {"recipe": "int4"}, dtype="bfloat16") as engine:
        kinds = events.count("prepare")
        assert 3 <= kinds <= 4  # qkv_proj, o_proj, the experts, and perhaps the router.
        (_, together), *_ = generate(engine)
        ((_, alone),) = generate(engine, PROMPTS[:1])
    assert torch.equal(alone, together)
    assert set(events) == {"prepare", "batch_invariant"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recipe": "int3"}, "recipe is 'int3'"),
        ({"recipes": "int4"}, "any of the keys"),
        ({"skip": ["*"]}, "together with a recipe"),
        ({"recipe": "int8", "quantize_input": True}, "needs a quantised"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, words):
    with pytest.raises(ValueError, match=words), serving(saved(dense_models.tiny(), tmp_path), options):
        pass


def test_bad_checkpoints_are_refused(tmp_path):
    dense_models.publish(tmp_path, "W4A16")
    with pytest.raises(ValueError, match="quantised already"), serving(tmp_path, {"recipe": "int4"}):
        pass
    rewrite(tmp_path, lambda each: [each.pop(key) for key in list(each) if "1.self_attn.k_proj" in key])
    with pytest.raises(ValueError, match=r"qkv_proj has 384 rows, but got 256"), serving(tmp_path):
        pass
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "hqq"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(NotImplementedError, match="'hqq' is not read"), serving(tmp_path):
        pass


def test_codes_are_not_taken_for_a_dense_weight(tmp_path, monkeypatch):
    dense_models.publish(tmp_path, "FP8_DYNAMIC")
    monkeypatch.setattr("tilemul.vllm._methods.stored_sources", lambda *_: {})  # As if the names differed.
    with pytest.raises(NotImplementedError, match=r"got a weight of torch\.float8"), serving(tmp_path):
        pass


def test_a_model_that_does_not_choose_it_loads_none_of_the_layers():
    program = f"""
import sys
from vllm import EngineArgs
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
model = EngineArgs({str(DATA / "checkpoints/modelopt_fp8")!r}, skip_tokenizer_init=True).create_model_config()
assert "tilemul" in QUANTIZATION_METHODS and model.quantization == "modelopt"
assert not {{"tilemul.torch", "tilemul.checkpoints", "tilemul.vllm._methods"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_manuals_commands_parse():
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from tilemul.vllm._options import read_options

    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    page = (Path(__file__).parents[2] / "docs/guides/vllm.md").read_text()
    commands = re.findall(r"^vllm (.+)", page, re.MULTILINE)
    assert commands
    for command in commands:
        arguments = parser.parse_args(shlex.split(command))
        assert arguments.quantization == "tilemul"
        read_options(arguments.additional_config, is_quantised=False)
