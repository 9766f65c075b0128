"""The whole-model benchmark, on a model small enough for the CPU."""

import pytest

import tilemul as tm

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
