"""The whole-model benchmark, on a model small enough for the CPU."""

import pytest
from typer.testing import CliRunner

import tilemul as tm
from tilemul.cli import app

SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 64,
}


def test_the_model_benchmark_checks_and_times_every_variant():
    pytest.importorskip("transformers")
    from tilemul.bench import model

    tm.torch.report(reset=True)
    rows = list(model.race(SHAPE, 8, "cpu"))
    assert [row.variant for row in rows] == ["enable()", "enable()", "int4", "fp8_training"]
    assert tm.torch.report().rerouted["aten::mm"] > 0


def test_each_decoded_token_goes_into_the_cache(monkeypatch):
    transformers = pytest.importorskip("transformers")
    from tilemul.bench import model

    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE))
    cache = transformers.StaticCache(llama.config, 16)
    monkeypatch.setattr(model.transformers, "StaticCache", lambda *_: cache)
    model._decoder(llama, [], as_graph=False).run(3)
    assert cache.get_seq_length() == 3


@pytest.fixture
def bench_model(monkeypatch):
    """Runs the command on tiny models, with torch.compile left out."""
    pytest.importorskip("transformers")
    from tilemul.bench import compiled_model

    models = compiled_model.MODELS
    monkeypatch.setitem(models, "dense", models["dense"] | SHAPE)
    experts = {"moe_intermediate_size": 64, "num_experts": 4, "num_experts_per_tok": 4, "head_dim": 32}
    monkeypatch.setitem(models, "moe", models["moe"] | SHAPE | experts)
    monkeypatch.setattr(compiled_model.torch, "compile", lambda function, **_: function)
    common = ["bench-model", "--device", "cpu", "--layers", "1"]
    return lambda *options: CliRunner().invoke(app, [*common, *options], catch_exceptions=False)


def test_each_model_step_and_format_is_timed_against_its_peer(bench_model):
    result = bench_model("--tokens", "16")
    lines = result.stdout.splitlines()[1:]
    assert result.exit_code == 0, result.output
    parts = ["decode bf16", "decode fp8", "decode int4", "train bf16", "train fp8"]
    assert [line.partition(":")[0].split() for line in lines] == [
        [model, *part.split()] for model in ("dense", "moe") for part in parts
    ]
    assert all("speedup" in line for line in lines)


def test_an_eager_step_is_timed_in_every_recipe(bench_model, monkeypatch):
    monkeypatch.setattr("tilemul.bench.eager_model._ROUNDS", 1)
    result = bench_model("--eager")
    lines = result.stdout.splitlines()[1:]
    assert result.exit_code == 0, result.output
    recipes = ["int4", "int8", "fp8", "fp8_weights", "mxfp4", "nvfp4", "2:4"]
    assert [line.partition(": ")[0].split() for line in lines] == [
        [model, "eager", recipe] for model in ("dense", "moe") for recipe in recipes
    ]
    assert all("speedup" in line for line in lines)
    assert bench_model("--eager", "--format", "fp8").exit_code == 2


def test_a_wrong_model_is_not_timed(bench_model, monkeypatch):
    forward = tm.torch.QuantizedLinear.forward
    monkeypatch.setattr(tm.torch.QuantizedLinear, "forward", lambda layer, x: 3 * forward(layer, x))
    result = bench_model("--model", "dense", "--format", "int4")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[1].startswith("dense decode int4: FAILED: it misses the error bound")
    assert bench_model("--step", "train", "--format", "int4").exit_code == 2
    monkeypatch.setattr("tilemul.bench.eager_model._ROUNDS", 1)
    result = bench_model("--model", "dense", "--eager")
    assert (result.exit_code, result.stdout.count("FAILED: it misses the error bound")) == (1, 7)
