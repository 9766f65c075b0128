"""Other tools' layouts, on words worked out by hand from their definitions, and their folders."""

import json
import re
import resource

import numpy as np
import pytest
import safetensors.numpy

import tilemul as tm
from support import integers, on
from tilemul.checkpoints._targets import candidates

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
ALL_NIBBLES = [0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE]
COUNTING = np.arange(8)


def words(values, shape=None):
    array = np.array(values, np.uint32).view(np.int32)
    return array if shape is None else np.broadcast_to(array, shape).copy()


def check(operand, expected):
    np.testing.assert_array_equal(operand.to_dense(), np.asarray(expected, np.float32), strict=True)


def gptq_layer():
    """K = 64 in two groups, and N = 8. Codes count 0 to 15 along K. The stored zero is n, then 14 - n."""
    return {
        "qweight": words([[0x76543210], [0xFEDCBA98]] * 4, (8, 8)),
        "qzeros": words([[0x76543210], [0x789ABCDE]]),
        "scales": np.array([COUNTING + 1, COUNTING / 4 - 3], np.float16),
    }


def gptq_values(v2=False, g_idx=None):
    groups = np.arange(64) // 32 if g_idx is None else g_idx
    zeros = [COUNTING, 14 - COUNTING] if v2 else [COUNTING + 1, 15 - COUNTING]
    return ((np.arange(64)[:, None] % 16 - np.array(zeros)[groups]) * gptq_layer()["scales"][groups]).T


def awq_layer():
    """K = 32 and N = 8. Column n holds n in even rows and n + 8 in odd ones, and its zero is 7 - n."""
    return {
        "qweight": words([[0x75316420], [0xFDB9ECA8]] * 16),
        "qzeros": words([[0x02461357]]),
        "scales": np.array([COUNTING + 1], np.float16),
    }


AWQ_VALUES = (2 * COUNTING[:, None] - 7 + 8 * (np.arange(32) % 2)) * (COUNTING[:, None] + 1)


@on()
def test_gptq_in_any_framework(xp):
    layer = {name: xp.array(array, array.dtype.name) for name, array in gptq_layer().items()}
    xp.check(tm.checkpoints.from_gptq(**layer).to_dense(), gptq_values(), "float32")


@pytest.mark.parametrize("v2", [False, True])
def test_gptq_with_act_order(v2):
    g_idx = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 32)
    weights = tm.checkpoints.from_gptq(**gptq_layer(), g_idx=g_idx, v2=v2)
    check(weights, gptq_values(v2, g_idx))
    x = integers(3, 64).astype(np.float32)
    np.testing.assert_array_equal(tm.linear(x, weights), x @ gptq_values(v2, g_idx).T)


@pytest.mark.parametrize(
    ("bits", "stream", "codes"),
    [
        (2, [0xE4E4E4E4] * 2, [0, 1, 2, 3] * 8),
        (3, [0x88FAC688, 0xC688FAC6, 0xFAC688FA], list(range(8)) * 4),
        (8, [0xFF800100] * 8, [0, 1, 128, 255] * 8),
    ],
)
def test_gptq_of_other_widths(bits, stream, codes):
    qweight, scales = words(np.array(stream)[:, None], (bits, 32)), np.full((1, 32), 0.5, np.float16)
    weights = tm.checkpoints.from_gptq(qweight, words([stream]), scales, bits=bits, v2=True)
    check(weights, (np.array(codes) - np.array(codes)[:, None]) / 2)


def test_symmetric_gptq_needs_no_zeros():
    weights = tm.checkpoints.from_gptq(**gptq_layer() | {"qzeros": words(0x77777777, (2, 1))})
    assert weights.zeros is None
    assert weights.to_dense()[0, :3].tolist() == [-8, -7, -6]


def test_a_group_size_that_shapes_leave_open_must_be_given():
    layer = gptq_layer() | {"qweight": words(0x99999999, (24, 8)), "qzeros": words(0x77777777, (2, 1))}
    with pytest.raises(ValueError, match="pass group_size"):
        tm.checkpoints.from_gptq(**layer)
    for size in (96, 128):
        check(tm.checkpoints.from_gptq(**layer, group_size=size), layer["scales"][np.arange(192) // size].T)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 5}, NotImplementedError, "5-bit"),
        ({"bits": 8}, ValueError, r"qzeros has shape \[2, 1\].*\[2, 2\]"),
        ({"group_size": 64}, ValueError, "scale has shape"),
        ({"qweight": np.zeros((8, 8), np.int16)}, TypeError, "qweight has dtype int16"),
        ({"qzeros": None}, TypeError, "qzeros has type NoneType"),
        ({"qweight": words(0, (4, 8))}, NotImplementedError, "group_size 16"),
        ({"g_idx": (np.arange(64) > 39).astype(np.int32), "group_size": 32}, NotImplementedError, "Uneven"),
    ],
)
def test_gptq_refusals(change, error, message):
    with pytest.raises(error, match=message):
        tm.checkpoints.from_gptq(**gptq_layer() | change)


def test_awq():
    check(tm.checkpoints.from_awq(**awq_layer()), AWQ_VALUES)


def test_pack_quantized_has_an_offset_and_zeros_along_n():
    packed, scale = words([[0x76543210, 0x00000F98]] * 2), np.array([[1], [2]], np.float32)
    signed = np.array([-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 7])
    check(tm.checkpoints.from_pack_quantized(packed, scale, (2, 11)), signed * scale)
    weights = tm.checkpoints.from_pack_quantized(packed, scale, (2, 11), words([[0x5A]]))
    check(weights, (signed - np.array([[2], [-3]])) * scale)


def test_block_fp8_multiplies_and_has_partial_blocks():
    weight = np.full((130, 129), 0x3C, np.uint8).view("float8_e4m3fn")  # 1.5
    dense = tm.checkpoints.from_block_fp8(weight, np.array([[1, 2], [4, 8]], "bfloat16")).to_dense()
    assert dense[127:129, 127:129].tolist() == [[1.5, 3], [6, 12]]


def test_mxfp4_experts():
    blocks = np.broadcast_to(np.array(ALL_NIBBLES * 2, np.uint8), (2, 1, 2, 16))
    weights = tm.checkpoints.from_mxfp4(blocks, np.array([[[127, 128]], [[124, 130]]], np.uint8))
    check(weights, np.tile(FP4, 4) * np.repeat([[[1, 2]], [[1 / 8, 8]]], 32, axis=2))


def nvfp4_layer():
    scale = np.array([[0x38, 0x44]], np.uint8).view("float8_e4m3fn")  # 1 and 3
    return {"weight": np.array([ALL_NIBBLES * 2], np.uint8), "weight_scale": scale}


NVFP4_VALUES = np.tile(FP4, 2) * np.repeat([[1, 3]], 16, axis=1)


def test_the_two_nvfp4_dialects_are_reciprocal():
    four = np.array(4, np.float32)
    check(tm.checkpoints.from_nvfp4(**nvfp4_layer(), weight_scale_2=four), NVFP4_VALUES * 4)
    check(tm.checkpoints.from_nvfp4(**nvfp4_layer(), weight_global_scale=four), NVFP4_VALUES / 4)
    with pytest.raises(TypeError, match="pass either"):
        tm.checkpoints.from_nvfp4(**nvfp4_layer())


def write_folder(folder, layer, config, file="config.json"):
    """Each tensor is in a shard of its own, and has the name fc.<its key>."""
    tensors = {f"fc.{name}": array for name, array in layer.items()} | {"norm.weight": np.ones(2, "bfloat16")}
    for name, array in tensors.items():
        safetensors.numpy.save_file({name: np.asarray(array, order="C")}, folder / f"{name}.safetensors")
    shard_of = {name: f"{name}.safetensors" for name in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / file).write_text(
        json.dumps({"quantization_config": config} if file == "config.json" else config)
    )
    return folder


def compressed(format="pack-quantized", targets=("Linear",), **weights):
    scheme = {"targets": targets, "weights": {"num_bits": 4, "type": "int", "strategy": "channel", **weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"group_0": scheme}}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
SCATTERED = np.arange(64, dtype=np.int32) % 2
FP8_LAYER = {"weight": np.full((2, 2), 3, "float8_e4m3fn")}


@pytest.mark.parametrize(
    ("layer", "config", "file", "expected"),
    [
        (gptq_layer(), GPTQ, "config.json", gptq_values()),
        (
            gptq_layer(),
            GPTQ | {"checkpoint_format": "gptq_v2", "bits": 4.0},
            "config.json",
            gptq_values(v2=True),
        ),
        (
            gptq_layer() | {"g_idx": SCATTERED},
            {"bits": 4, "group_size": 32, "desc_act": True},
            "quantize_config.json",
            gptq_values(g_idx=SCATTERED),
        ),
        (awq_layer(), {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}, "quant_config.json", AWQ_VALUES),
        (
            FP8_LAYER | {"weight_scale_inv": np.array([[2], [4]], np.float32)},
            {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [1, 2]},
            "config.json",
            [[6, 6], [12, 12]],
        ),
        (
            FP8_LAYER | {"weight_scale": np.float32(2)},
            {"quant_method": "fp8"},
            "config.json",
            [[6, 6], [6, 6]],
        ),
        (
            {"weight_blocks": np.array([[ALL_NIBBLES * 2]], np.uint8), "weight_scales": np.uint8([[128]])},
            {"quant_method": "mxfp4"},
            "config.json",
            [np.tile(FP4, 2) * 2],
        ),
        (
            nvfp4_layer() | {"weight_scale_2": np.float32(2)},
            {"quantization": {"quant_algo": "NVFP4", "group_size": 16}},
            "hf_quant_config.json",
            NVFP4_VALUES * 2,
        ),
        (
            {
                "weight_packed": words(0x99999999, (1, 8)),
                "weight_scale": np.float32([[2, 3]]),
                "weight_shape": np.array([1, 64]),
                "weight_g_idx": SCATTERED,
            },
            compressed(strategy="group", group_size=32, actorder="group", targets=["re:f.$"]),
            "config.json",
            [[2, 3] * 32],
        ),
    ],
)
def test_folders(tmp_path, layer, config, file, expected):
    checkpoint = tm.checkpoints.load(write_folder(tmp_path, layer, config, file))
    assert list(checkpoint) == ["fc.weight", "norm.weight"]
    check(checkpoint["fc.weight"], expected)
    assert checkpoint["norm.weight"].dtype.name == "bfloat16"


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "load_in_8bit"),
        ({"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "fp4"}, "fp4"),
        ({"load_in_4bit": True}, "no quant_method"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"is_marlin_format": True}, "is_marlin_format"),
        (GPTQ | {"rotation": "hadamard"}, "rotation"),
        ({"quant_method": "fp8", "dynamic": {"fc": {"weight_scale_method": "row"}}}, "dynamic"),
        ({"quant_method": "fp8", "rotation": "hadamard"}, "rotation"),
        ({"quant_method": "fp8", "weight_scale_semantics": "other"}, "weight_scale_semantics"),
        ({"quant_method": "fp8", "expert_dtype": "int4"}, "expert_dtype"),
        ({"quant_method": "awq", "zero_point": False}, "zero_point"),
        ({"quant_method": "awq", "version": "gemv_fast"}, "gemv_fast"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
        (compressed("marlin-24"), "marlin-24"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (compressed() | {"transform_config": {"config_groups": {"R1": {}}}}, "transform_config"),
        ({"quant_method": "fp8"}, "tensor fc.q.*'fp8' does not explain"),
        (None, "tensor fc.q.*no config"),
    ],
)
def test_other_variants_are_refused_by_name(tmp_path, config, name):
    with pytest.raises(NotImplementedError, match=name):
        tm.checkpoints.load(write_folder(tmp_path, gptq_layer(), config))


def test_eight_bits_without_their_scale_are_refused(tmp_path):
    with pytest.raises(NotImplementedError, match=r"tensor fc\.weight"):
        tm.checkpoints.load(write_folder(tmp_path, FP8_LAYER, {"quant_method": "fp8"}))


def test_act_order_without_its_index_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"lacks the tensor fc\.g_idx"):
        tm.checkpoints.load(write_folder(tmp_path, gptq_layer(), GPTQ | {"desc_act": True}))


def test_an_error_in_a_layer_names_it(tmp_path):
    checkpoint = tm.checkpoints.load(write_folder(tmp_path, gptq_layer(), GPTQ | {"bits": 8}))
    with pytest.raises(ValueError, match=r"^fc\.weight in .*qzeros has shape"):
        checkpoint["fc.weight"]


@pytest.mark.parametrize(
    ("file", "contents", "error", "message"),
    [
        ("fc.scales.safetensors", None, FileNotFoundError, r"fc\.scales\.safetensors"),
        ("fc.scales.safetensors", b"\x40\0\0\0\0\0\0\0{", ValueError, r"fc\.scales\.safetensors.*truncated"),
        (
            "fc.scales.safetensors",
            b"version https://git-lfs.github.com/spec/v1\n",
            ValueError,
            "git lfs pull",
        ),
        ("config.json", b'{"quantization_config": ', ValueError, r"config\.json is not valid JSON"),
        ("config.json", b'{"quantization_config": 4}', ValueError, "malformed"),
        ("model.safetensors.index.json", b'{"weight_map": {"w": "../w"}}', ValueError, "not a file in its"),
        (
            "model.safetensors.index.json",
            b'{"weight_map": {"w": "fc.scales.safetensors"}}',
            ValueError,
            "does not hold it",
        ),
    ],
)
def test_damaged_folders(tmp_path, file, contents, error, message):
    (write_folder(tmp_path, gptq_layer(), GPTQ) / file).unlink()
    if contents is not None:
        (tmp_path / file).write_bytes(contents)
    with pytest.raises(error, match=message):
        tm.checkpoints.load(tmp_path)


def test_shards_need_no_index(tmp_path):
    (write_folder(tmp_path, gptq_layer(), GPTQ) / "model.safetensors.index.json").unlink()
    check(tm.checkpoints.load(tmp_path)["fc.weight"], gptq_values())


def signed(version):
    return {"meta": {"quantizer": ["optimum:2.0", f"gptqmodel:{version}"]}}


def zeros_read_from(folder, qzeros, bits=4, **config):
    """With codes of 0 and scales of -1, each weight is its zero point."""
    rows = 32 * len(qzeros) // bits
    layer = {
        "qweight": words(0, (bits, rows)),
        "qzeros": words([qzeros]),
        "scales": -np.ones((1, rows), "f2"),
    }
    checkpoint = tm.checkpoints.load(write_folder(folder, layer, GPTQ | {"bits": bits} | config))
    return checkpoint["fc.weight"].to_dense()[:, 0].tolist()


@pytest.mark.parametrize(
    ("qzeros", "config", "zeros"),
    [
        # GPTQModel takes 1 from each field of a whole word, so a 0 borrows.
        ([0x7777776F], signed("7.7.0"), [0, *[8] * 7]),
        ([0xFFFFFFFF], signed("0.9.0"), [0, *[1] * 7]),
        ([0x55555553], signed("7.7.0") | {"bits": 2}, [0, *[2] * 15]),
        ([0x7F7F7EFF], signed("7.7.0") | {"bits": 8}, [0, 128, 128, 128]),
        # At 3 bits it goes by fields from 7.0 on. Before, it took other numbers from the words.
        ([0xDB6DB6DF, 0xB6DB6DB6, 0x6DB6DB6D], signed("7.0.0") | {"bits": 3}, [0, *[4] * 31]),
        ([0xFFFFFFFC, 0xB6DB6DB7, 0x49249249], signed("6.0.3") | {"bits": 3}, [0, *[4] * 31]),
        ([0x00000000, 0xB6DB6DB7, 0x49249249], {"bits": 3, "sym": True}, [4] * 32),
        # Neural Compressor goes by fields. So does AutoGPTQ, whose 0 is harmless in a word's last field.
        ([0x7777777F], {}, [0, *[8] * 7]),
        ([0xF7777777], {}, [*[8] * 7, 0]),
        ([0x77777777], {"sym": True}, [8] * 8),
        ([0x88888888], {"sym": True}, [8] * 8),
        ([0x77777777], {"sym": True, "checkpoint_format": "gptq_v2"}, [8] * 8),
        ([0x80808080], {"sym": True, "bits": 8}, [128] * 4),
        ([0x88888888], {"sym": False}, [9] * 8),
        ([0x77777776], signed("7.7.0") | {"sym": True}, [7, *[8] * 7]),
    ],
)
def test_each_writers_zero_points(tmp_path, qzeros, config, zeros):
    assert zeros_read_from(tmp_path, qzeros, **config) == zeros


@pytest.mark.parametrize(
    ("qzeros", "config", "message"),
    [
        ([0x77777777, 0xFFFFFF77], {}, "AutoGPTQ"),
        ([0xFFFFFFFF, 0xB6DB6DB6, 0x6DB6DB6D], {"bits": 3}, "AutoGPTQ"),
        ([0x77777776], {"sym": True}, "sym is true"),
        ([0x00000000], signed("7.7.0") | {"sym": True}, "sym is true"),
    ],
)
def test_zero_points_that_cannot_be_right_are_refused(tmp_path, qzeros, config, message):
    with pytest.raises(ValueError, match=message):
        zeros_read_from(tmp_path, qzeros, **config)


def test_tensors_alone_need_their_writer_only_where_it_matters():
    layer = words(0, (4, 8)), words([[0x7777776F]]), -np.ones((1, 8), "f2")
    assert tm.checkpoints.from_gptq(*layer, quantizer="gptqmodel").to_dense()[:3, 0].tolist() == [0, 8, 8]
    assert tm.checkpoints.from_gptq(*layer, quantizer="other").to_dense()[:3, 0].tolist() == [0, 7, 8]
    with pytest.raises(ValueError, match="pass quantizer"):
        tm.checkpoints.from_gptq(*layer)


def packed_rows(fields, bits):
    digits = np.unpackbits(fields.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(digits.reshape(len(fields), -1), axis=-1, bitorder="little").view(np.uint32)


@pytest.mark.parametrize("sym", [False, True])
@pytest.mark.parametrize("model_bits", [2, 3, 4, 8])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_an_early_gptqmodels_layer_is_read_rightly_or_refused(bits, model_bits, sym):
    w = np.random.default_rng(0).standard_normal((64, 8, 32))
    low, high = (-abs(w).max(2), abs(w).max(2)) if sym else (w.min(2), w.max(2))
    scales = ((high - low) / (2**bits - 1)).astype(np.float32)
    zeros = np.full(scales.shape, 2 ** (bits - 1)) if sym else np.rint(-low / scales)
    codes = np.clip(np.rint(w / scales[..., None]) + zeros[..., None], 0, 2**bits - 1)
    expected = ((codes - zeros[..., None]).astype(np.float32) * scales[..., None]).reshape(64, -1)
    offsets = {2: [0x55555555], 3: [0x24924924, 0x92492492, 0x49249249], 4: [0x11111111], 8: [0x01010101]}
    qzeros = packed_rows(zeros.T, bits) - np.resize(np.uint32(offsets[model_bits]), 2 * bits)
    layer = packed_rows(codes.reshape(64, -1), bits).T.view(np.int32), qzeros.view(np.int32), scales.T

    def read(**known):
        return tm.checkpoints.from_gptq(*layer, bits=bits, **known)

    check(read(quantizer="gptqmodel:2.2.0", model_bits=model_bits), expected)
    for known in (
        {},
        {"quantizer": "gptqmodel"},
        {"quantizer": "gptqmodel:2.2.0"},
        {"model_bits": model_bits},
    ):
        if bits == model_bits and (bits != 3 or sym or known == {"quantizer": "gptqmodel:2.2.0"}):
            check(read(**known), expected)
        else:
            with pytest.raises(ValueError, match=r"quantizer|AutoGPTQ"):
                read(**known)


@pytest.mark.parametrize(
    ("settings", "scale", "expected"),
    [
        ({"weight_scale_method": "tensor"}, 4, [[0.75, 0.75], [0.75, 0.75]]),
        ({"weight_scale_method": "row"}, [2, 4], [[1.5, 1.5], [0.75, 0.75]]),
        ({"weight_block_size": [2, 1]}, [[0.5, 4]], [[6, 0.75], [6, 0.75]]),
    ],
)
def test_inverse_scales_divide(tmp_path, settings, scale, expected):
    config = {"quant_method": "fp8", "weight_scale_semantics": "inverse", **settings}
    folder = write_folder(tmp_path, FP8_LAYER | {"weight_scale_inv": np.float32(scale)}, config)
    check(tm.checkpoints.load(folder)["fc.weight"], expected)


def test_inverse_scales_that_look_like_multipliers_are_refused(tmp_path):
    config = {"quant_method": "fp8", "weight_scale_semantics": "inverse"}
    folder = write_folder(tmp_path, FP8_LAYER | {"weight_scale_inv": np.float32(1e-4)}, config)
    with pytest.raises(ValueError, match="no scale is above 1"):
        tm.checkpoints.load(folder)["fc.weight"]


def test_modelopts_scales_are_refused_where_they_may_be_swizzled(tmp_path):
    layer, config = nvfp4_layer() | {"weight_scale_2": np.float32(2)}, {"quant_algo": "W4A16_NVFP4"}
    write_folder(tmp_path, layer, {"quantization": config}, "hf_quant_config.json")
    check(tm.checkpoints.load(tmp_path)["fc.weight"], NVFP4_VALUES * 2)
    shard, header = tmp_path / "fc.weight_scale.safetensors", {"quantization_config": json.dumps(config)}
    safetensors.numpy.save_file({"fc.weight_scale": layer["weight_scale"]}, shard, header)
    with pytest.raises(NotImplementedError, match="swizzled"):
        tm.checkpoints.load(tmp_path)


def test_the_weights_are_those_that_transformers_loads(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    sizes = {"n_embd": 4, "n_head": 1, "n_layer": 1, "vocab_size": 4, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2Model(transformers.GPT2Config(**sizes))
    model.save_pretrained(tmp_path, max_shard_size=1000)
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}

    def assert_same():
        theirs = transformers.GPT2Model.from_pretrained(tmp_path).wte.weight
        assert torch.equal(tm.checkpoints.load(tmp_path, framework="torch")["wte.weight"], theirs)

    assert_same()
    for value, name in enumerate(["model.safetensors", "other.safetensors"]):
        safetensors.numpy.save_file(tensors | {"wte.weight": np.full((4, 4), value, "f4")}, tmp_path / name)
    assert_same()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_weights": "other.safetensors"}))
    assert_same()


def test_two_indexes_of_other_names_are_refused(tmp_path):
    index = write_folder(tmp_path, gptq_layer(), GPTQ) / "model.safetensors.index.json"
    (tmp_path / "b.safetensors.index.json").write_bytes(index.read_bytes())
    index.rename(tmp_path / "a.safetensors.index.json")
    with pytest.raises(ValueError, match=r"both a\.safetensors\.index\.json and b"):
        tm.checkpoints.load(tmp_path)


def test_more_shards_than_a_process_may_open(tmp_path):
    write_folder(tmp_path, {str(shard): np.float32([shard]) for shard in range(300)}, None)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        checkpoint = tm.checkpoints.load(tmp_path)
        assert [checkpoint[f"fc.{shard}"].item() for shard in range(300)] == list(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_shard_is_read_only_as_it_was_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path, {"bias": np.float32([1])}, None))
    checkpoint = tm.checkpoints.load(".")
    monkeypatch.chdir("/")
    assert checkpoint["fc.bias"] == 1
    safetensors.numpy.save_file({"fc.bias": np.float32([2, 2])}, tmp_path / "fc.bias.safetensors")
    with pytest.raises(ValueError, match="has changed since"):
        checkpoint["fc.bias"]


LAYERS = [f"model.layers.{layer}.mlp.{name}_proj" for layer in range(500) for name in ("up", "down")]


@pytest.mark.parametrize("form", ["{}$", ".*{}", r"^{}(\.weight)?\Z"])
def test_a_pattern_for_each_layer_is_tried_on_few_layers(form):
    for spell in (re.escape, str):
        patterns = [re.compile(form.format(spell(layer))) for layer in LAYERS]
        found = list(candidates(patterns, LAYERS))
        assert all(layer in possible for layer, possible in zip(LAYERS, found, strict=True))
        assert sum(map(len, found)) < 6 * len(LAYERS)


@pytest.mark.parametrize(
    "pattern",
    [
        "(?i)MODEL",
        "x|model",
        "modelx?",
        r"mod\x65l",
        "(?x) m o del",
        "(?!x).*(up|q)_pro",
        r".*ers\.1[0-9]",
        "",
    ],
)
def test_no_layer_that_a_pattern_matches_is_passed_over(pattern):
    (possible,) = candidates([re.compile(pattern)], LAYERS)
    assert set(possible) >= {layer for layer in LAYERS if re.match(pattern, layer)} != set()
