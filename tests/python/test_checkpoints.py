"""Other tools' layouts, on words worked out by hand from their definitions, and their folders."""

import json

import numpy as np
import pytest
import safetensors.numpy

import tilemul as tm
from support import integers, on

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
ALL_NIBBLES = [0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE]
COUNTING = np.arange(8)


def words(values, shape=None):
    array = np.array(values, np.uint32).view(np.int32)
    return array if shape is None else np.broadcast_to(array, shape).copy()


def check(operand, expected):
    np.testing.assert_array_equal(operand.to_dense(), np.asarray(expected, np.float32), strict=True)


def gptq_layer():
    """K = 64 in two groups, and N = 8. Codes count 0 to 15 along K. The stored zero is n, then 15 - n."""
    return {
        "qweight": words([[0x76543210], [0xFEDCBA98]] * 4, (8, 8)),
        "qzeros": words([[0x76543210], [0x89ABCDEF]]),
        "scales": np.array([COUNTING + 1, COUNTING / 4 - 3], np.float16),
    }


def gptq_values(v2=False, g_idx=None):
    groups = np.arange(64) // 32 if g_idx is None else g_idx
    zeros = [COUNTING, 15 - COUNTING] if v2 else [COUNTING + 1, [0, 15, 14, 13, 12, 11, 10, 9]]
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
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"load_in_4bit": True}, "no quant_method"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"is_marlin_format": True}, "is_marlin_format"),
        (GPTQ | {"rotation": "hadamard"}, "rotation"),
        (GPTQ | {"dynamic": {"+:fc": {"bits": 8}}}, "dynamic"),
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
