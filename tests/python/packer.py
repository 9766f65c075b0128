"""Checkpoints written by the compressed-tensors package itself, and the values that it reads back."""

import pytest

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")
compressors = pytest.importorskip("compressed_tensors.compressors")
quantization = pytest.importorskip("compressed_tensors.quantization")
utils = pytest.importorskip("compressed_tensors.quantization.utils")


def scheme(preset, **changes):
    """One of the package's presets, with other settings for the weights."""
    chosen = quantization.preset_name_to_scheme(preset, ["Linear"])
    chosen.weights = quantization.QuantizationArgs(**chosen.weights.model_dump() | changes)
    return chosen


def _calibrate(layer):
    """The package leaves finding each block's range to its callers."""
    arguments, weight = layer.quantization_scheme.weights, layer.weight.data
    rows, columns = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "block": arguments.block_structure,
    }.get(arguments.strategy, (1, arguments.group_size))
    highest, lowest = (
        sign * torch.nn.functional.max_pool2d(sign * weight[None], (rows, columns), ceil_mode=True)[0]
        for sign in (1, -1)
    )
    outer = None
    if hasattr(layer, "weight_global_scale"):
        outer = layer.weight_global_scale.data = utils.generate_gparam(weight.min(), weight.max())
    scale, zero_point = utils.calculate_qparams(lowest, highest, arguments, global_scale=outer)
    layer.weight_scale.data = scale.reshape(layer.weight_scale.shape).to(layer.weight_scale.dtype)
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.data = zero_point.reshape(layer.weight_zero_point.shape)


def write_checkpoint(model, folder, schemes, ignore=()):
    """Leaves the model with the package's dequantised weights, and returns them by name."""
    groups = {f"group_{index}": each for index, each in enumerate(schemes)}
    config = quantization.QuantizationConfig(config_groups=groups, ignore=list(ignore))
    quantization.apply_quantization_config(model, config)
    layers = {name: each for name, each in model.named_modules() if hasattr(each, "weight_scale")}
    for layer in layers.values():
        _calibrate(layer)
    compressor = compressors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    safetensors_torch.save_file(tensors, folder / "model.safetensors")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight.data for name, layer in layers.items()}
