"""The whole-model benchmark, on a model small enough for the CPU."""

import pytest

import tilemul as tm


def test_the_model_benchmark_checks_and_times_every_variant():
    pytest.importorskip("transformers")
    from tilemul.bench import model

    shape = dict.fromkeys(model.LLAMA_3_8B, 64) | {"num_attention_heads": 2, "num_key_value_heads": 1}
    tm.torch.report(reset=True)
    rows = list(model.race(shape | {"num_hidden_layers": 1}, 8, "cpu"))
    assert [row.variant for row in rows] == ["enable()", "enable()", "int4", "fp8_training"]
    assert tm.torch.report().rerouted["aten::mm"] > 0
