"""Which settings each layer of a checkpoint takes, and which settings are refused."""

import json

import numpy as np
import pytest
import safetensors.numpy

import tilemul as tm
from test_checkpoints import (
    ALL_NIBBLES,
    FP4,
    FP8_LAYER,
    GPTQ,
    NVFP4_VALUES,
    awq_layer,
    check,
    gptq_layer,
    gptq_values,
    nvfp4_layer,
    signed,
    words,
    write_folder,
    zeros_read_from,
)

AUTO_ROUND = GPTQ | {"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq"}
WRONG = {"bits": 8}  # For gptq_layer(), which has 4.
RIGHT = {"bits": 4}
MXFP4 = {"dtype": "fp4", "qscheme": "per_group", "ch_axis": -1, "group_size": 32, "scale_format": "e8m0"}
FP8_BY_ROW = {"dtype": "fp8_e4m3", "qscheme": "per_channel", "ch_axis": 0}
PAIRS = np.array([ALL_NIBBLES * 2], np.uint8)


def load(folder, layers, config):
    tensors = {f"{name}.{part}": array for name, layer in layers.items() for part, array in layer.items()}
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return tm.checkpoints.load(folder)


def quark(weight=MXFP4, **settings):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}, **settings}


def mixed(**layers):
    return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


@pytest.mark.parametrize(
    ("model", "dynamic"),
    [
        (RIGHT, {"lm_head": {}, "model.embed_tokens": {}}),
        (WRONG, {"+:mlp.up": RIGHT}),
        (WRONG, {"mlp": RIGHT, r"^mlp\.up$": WRONG}),  # The first counts, not the closest.
        (RIGHT, {"mlp": {}, ".*": WRONG}),
        (RIGHT, {"up": WRONG, "-:up": {}}),  # Neither matches from the start.
        (RIGHT | {"group_size": 64}, {"mlp": {"group_size": 32, "mse": 2.4}}),
        (RIGHT | {"sym": True, "desc_act": True}, {"mlp": {"sym": False, "desc_act": False}}),
    ],
)
def test_dynamic(tmp_path, model, dynamic):
    config = GPTQ | signed("7.3.2") | model | {"dynamic": dynamic}
    checkpoint = load(tmp_path, {"mlp.up": gptq_layer()}, config)
    check(checkpoint["mlp.up.weight"], gptq_values())


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [({"fc": {}, "-:f": {}}, "'-:f' excludes"), ({"fc": {"desc_act": True}}, r"lacks the tensor fc\.g_idx")],
)
def test_layers_that_contradict_dynamic_are_refused(tmp_path, dynamic, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, {"fc": gptq_layer()}, GPTQ | {"dynamic": dynamic})


def test_quantised_embeddings_are_known_by_their_names(tmp_path):
    """GPTQModel stores them transposed."""
    config = GPTQ | {"dynamic": {".*": RIGHT}}
    for name in ("model.embed_tokens", "transformer.wte", "embeddings.word_embeddings"):
        check(load(tmp_path, {name: gptq_layer()}, config)[f"{name}.weight"].mT, gptq_values())
        with pytest.raises(NotImplementedError, match=f"{name}, and quantised embeddings"):
            load(tmp_path, {name: gptq_layer()}, {"quant_method": "awq", "dynamic": {".*": {}}})
    for name in ("embed_out", "embedding_projection", "patch_embed.fc"):
        check(load(tmp_path, {name: gptq_layer()}, config)[f"{name}.weight"], gptq_values())
    square = {"qweight": words(0, (4, 32)), "qzeros": words(0, (1, 4)), "scales": np.ones((1, 32), "f2")}
    with pytest.raises(NotImplementedError, match=r"time_embed\.weight .* is square"):
        load(tmp_path, {"time_embed": square}, config)["time_embed.weight"]


@pytest.mark.parametrize(
    ("version", "qzeros", "sym", "zeros"),
    [
        ("7.3.2", 0x7F807E7F, False, [128, 127, 129, 128]),
        ("7.3.1", 0x6F706E6F, False, [128, 127, 129, 128]),
        ("2.2.0", 0x6F6F6F6F, True, [128] * 4),
        ("2.2.0", 0x7F7F7F7F, True, [128] * 4),
    ],
)
def test_the_zero_points_of_an_8_bit_layer_in_a_4_bit_model(tmp_path, version, qzeros, sym, zeros):
    layer = {"qweight": words(0, (8, 4)), "qzeros": words([[qzeros]]), "scales": -np.ones((1, 4), "f2")}
    config = GPTQ | signed(version) | {"dynamic": {"fc": {"bits": 8, "sym": sym}}}
    assert load(tmp_path, {"fc": layer}, config)["fc.weight"].to_dense()[:, 0].tolist() == zeros
    del config["meta"]
    if qzeros != 0x7F7F7F7F:
        with pytest.raises(ValueError, match=r"changed meaning in GPTQModel 7\.3\.2"):
            load(tmp_path, {"fc": layer}, config)["fc.weight"]


@pytest.mark.parametrize(
    ("model", "extra_config"),
    [
        (WRONG, {"gate_": RIGHT}),
        (WRONG, {"gate_": WRONG, "mlp.gate_proj": RIGHT}),
        (WRONG, {"proj": {}, "(": WRONG, "gate_": RIGHT, "mlp": WRONG}),
        (RIGHT, {"mlp.gate": {"bits": 16, "data_type": "float"}}),  # It names the router.
        (RIGHT, {"mlp.gate_proj": {"bits": None, "act_bits": 16, "super_bits": None}}),
    ],
)
def test_extra_config(tmp_path, model, extra_config):
    layers = {"mlp.gate_proj": gptq_layer(), "mlp.gate": {"weight": np.ones((2, 2), "f2")}}
    checkpoint = load(tmp_path, layers, AUTO_ROUND | model | {"extra_config": extra_config})
    check(checkpoint["mlp.gate_proj.weight"], gptq_values())


@pytest.mark.parametrize("config", [AUTO_ROUND, {"provider": "auto-round"}])
def test_zero_points_that_auto_round_damaged_are_refused(tmp_path, config):
    with pytest.raises(ValueError, match="Earlier versions of auto-round"):
        zeros_read_from(tmp_path, [0x7777776F], **config)


def test_modelopt_may_list_a_layer_by_a_module_that_holds_it(tmp_path):
    layers = {
        "experts.0.up": nvfp4_layer() | {"weight_scale_2": np.float32(2)},
        "experts.1.up": FP8_LAYER | {"weight_scale": np.float32(2)},
    }
    listed = {"experts": {"quant_algo": "NVFP4"}, "experts.1": {"quant_algo": "FP8"}}
    checkpoint = load(tmp_path, layers, mixed(**listed))
    check(checkpoint["experts.0.up.weight"], NVFP4_VALUES * 2)
    check(checkpoint["experts.1.up.weight"], [[6, 6], [6, 6]])
    with pytest.raises(ValueError, match=r"experts\.0\.up is quantised, but quantized_layers"):
        load(tmp_path, layers, mixed(**{"expert": listed["experts"], "experts.1": listed["experts.1"]}))


def test_modelopt_may_quantise_only_the_cache(tmp_path):
    config = {"quant_method": "modelopt", "quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    layer = {"weight": np.ones((2, 2), "f2"), "k_scale": np.float32(3)}
    assert load(tmp_path, {"k_proj": layer}, config)["k_proj.k_scale"] == 3
    with pytest.raises(NotImplementedError, match=r"quantised tensor k_proj\.weight"):
        load(tmp_path, {"k_proj": layer | FP8_LAYER}, config)


def test_quark_takes_a_name_before_a_class_before_the_default(tmp_path):
    layers = {
        "up": {"weight": PAIRS, "weight_scale": np.uint8([[128]])},
        "q": FP8_LAYER | {"weight_scale": np.float32([1, 2])},
    }
    by_name = {"u": {"weight": None}, "u?": {"weight": MXFP4}, "*p": {"weight": FP8_BY_ROW}}
    config = quark(layer_quant_config=by_name, layer_type_quant_config={"Linear": {"weight": FP8_BY_ROW}})
    checkpoint = load(tmp_path, layers, config)
    check(checkpoint["up.weight"], [np.tile(FP4, 2) * 2])
    check(checkpoint["q.weight"], [[3, 3], [6, 6]])


def test_fp4_pairs_in_int8(tmp_path):
    layer = {"weight": PAIRS.view(np.int8), "scale": np.array([[0.25]], "float8_e8m0fnu")}
    checkpoint = load(tmp_path, {"w1": layer}, {"quant_method": "fp8", "expert_dtype": "fp4"})
    check(checkpoint["w1.weight"], [np.tile(FP4, 2) / 4])


def test_mxfp8_needs_no_block_size(tmp_path):
    layer = {
        "weight": np.full((2, 64), 3, "float8_e4m3fn"),
        "weight_scale_inv": np.uint8([[127, 126], [129, 128]]),
    }
    checkpoint = load(tmp_path, {"fc": layer}, {"quant_method": "mxfp8"})
    check(checkpoint["fc.weight"], np.repeat([[3, 1.5], [12, 6]], 32, axis=1))


@pytest.mark.parametrize("dtype", ["float32", "float8_e8m0fnu"])
@pytest.mark.parametrize("name", ["input_scale", "activation_scale", "k_scale", "prob_output_scale"])
def test_the_scales_of_activations_are_plain_arrays(tmp_path, name, dtype):
    layer = FP8_LAYER | {"weight_scale_inv": np.float32(2), name: np.array([4], dtype)}
    checkpoint = load(tmp_path, {"fc": layer}, {"quant_method": "fp8", "activation_scheme": "static"})
    np.testing.assert_array_equal(checkpoint[f"fc.{name}"], layer[name], strict=True)


def test_a_layer_with_two_scales_is_refused(tmp_path):
    layer = FP8_LAYER | {"weight_scale_inv": np.float32(2), "scale": np.float32(4)}
    with pytest.raises(ValueError, match="both weight_scale_inv and scale"):
        load(tmp_path, {"fc": layer}, {"quant_method": "fp8"})


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (GPTQ | {"dynamic": {"other": {"bits": 5}}}, "dynamic's 'other', bits 5"),
        (GPTQ | {"dynamic": {"fc": {"pack_dtype": "int16"}}}, "pack_dtype"),
        (GPTQ | {"dynamic": {"fc": {"format": "gptq_v2"}}}, "format is not read"),
        (GPTQ | {"dynamic": {"fc": {"adapter": {"rank": 8}}}}, "adapter"),
        (GPTQ | {"dynamic": {"f[[:alpha:]]": {}}}, "POSIX"),
        (GPTQ | {"dynamic": {r"\Qfc\E": {}}}, "not one that Python reads"),
        (GPTQ | signed("7.2.0") | {"bits": 3, "dynamic": {"fc": RIGHT}}, "bits 4.*3-bit model"),
        ({"quant_method": "awq", "dynamic": {"fc": {"format": "gemv"}}}, "gemv"),
        (AUTO_ROUND | {"packing_format": "auto_round:llm_compressor"}, "llm_compressor"),
        (GPTQ | {"quant_method": "auto-round", "backend": "auto_round:exllamav2"}, "backend"),
        (AUTO_ROUND | {"data_type": "mx_fp"}, "data_type"),
        (AUTO_ROUND | {"act_bits": 8}, "act_bits"),
        (AUTO_ROUND | {"rotation_config": {"block_size": 32}}, "rotation_config"),
        (AUTO_ROUND | {"spinquant_config": {"r1": True}}, "spinquant_config"),
        (AUTO_ROUND | {"extra_config": {"f": {"bits": 6}}}, "settings of fc, bits 6"),
        (AUTO_ROUND | {"extra_config": {"fc": {"super_bits": 6}}}, "super_bits"),
        (AUTO_ROUND | {"packing_format": "auto_round:auto_awq", "extra_config": {"fc": WRONG}}, "bits 8"),
        ({"quant_method": "mxfp8", "moe_quant_algo": "NVFP4"}, "moe_quant_algo"),
        ({"quant_method": "modelopt"}, "quant_algo"),
        (mixed(other={"quant_algo": "W4A8_AWQ"}), "'other', quant_algo 'W4A8_AWQ'"),
        (mixed(fc={"quant_algo": "NVFP4", "group_size": 32}), "group_size 32"),
        (mixed(fc={"quant_algo": "FP8", "pre_quant_scale": True}), "pre_quant_scale"),
        (quark(MXFP4 | {"dtype": "fp6_e2m3"}), "fp6_e2m3"),
        (quark(MXFP4 | {"group_size": 16}), "group_size"),
        (quark(MXFP4 | {"ch_axis": 0}), "ch_axis"),
        (quark(MXFP4 | {"scale_format": None}), "scale_format"),
        (quark(MXFP4 | {"is_dynamic": True}), "is_dynamic"),
        (quark(FP8_BY_ROW | {"ch_axis": 1}), "ch_axis"),
        (quark(FP8_BY_ROW | {"qscheme": "per_block"}), "per_block"),
        (quark([MXFP4, FP8_BY_ROW]), "several stages"),
        (quark(export={"weight_format": "fake_quantized"}), "fake_quantized"),
        (quark(algo_config=[{"name": "awq"}, {"name": "rotation"}]), "algo_config, name 'rotation'"),
        (quark(layer_quant_config={"*q": {"weight": MXFP4, "bias": FP8_BY_ROW}}), "'.q', .* bias"),
        (quark(layer_type_quant_config={"Conv2d": {"weight": MXFP4}}), "Conv2d"),
    ],
)
def test_settings_are_refused_by_name(tmp_path, config, name):
    with pytest.raises(NotImplementedError, match=name):
        tm.checkpoints.load(write_folder(tmp_path, awq_layer(), config))


@pytest.mark.parametrize(
    ("config", "layer", "name"),
    [
        (
            {"quant_method": "fp8"},
            {"weight": PAIRS.view("i1"), "scale": np.float32([[2]])},
            "scale has dtype",
        ),
        (
            {"quant_method": "fp8"},
            {"weight": PAIRS, "weight_scale": np.uint8([[2]])},
            "weight has dtype uint8",
        ),
        (
            mixed(fc={"quant_algo": "FP8"}),
            {"weight": PAIRS.view("i1"), "weight_scale": np.float32(2)},
            "int8",
        ),
        (quark(), FP8_LAYER | {"weight_scale": np.uint8([[2]])}, "weight has dtype float8"),
    ],
)
def test_tensors_of_another_format_are_refused_before_they_are_read(tmp_path, config, layer, name):
    with pytest.raises(NotImplementedError, match=name):
        load(tmp_path, {"fc": layer}, config)
