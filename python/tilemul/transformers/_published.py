"""Loads a model that another tool quantised: tilemul reads the files, and Transformers builds the model."""

import copy
import functools
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from tilemul import checkpoints
from tilemul._tensor_file import PathLike
from tilemul.checkpoints._folder import read_configs
from tilemul.transformers._config import METHOD, TilemulConfig
from tilemul.transformers._stored import PublishedWeight

_HUB_KEYWORDS = ("revision", "token", "cache_dir", "local_files_only", "force_download")
_BIAS_OF_ONE_EXPERT = re.compile(r"\.experts\.\d+\.\w+\.bias$")
_REFUSED_KEYWORDS = ("quantization_config", "state_dict", "subfolder", "variant", "gguf_file")


class _Unread:
    """Like a safetensors slice, it is read when the loader indexes it."""

    def __init__(self, checkpoint: checkpoints.Checkpoint, name: str) -> None:
        self._checkpoint, self._name = checkpoint, name

    def __getitem__(self, index: Any) -> Any:
        return self._checkpoint[self._name][index]


def _folder_of(name: PathLike, hub: dict[str, Any], *files: str) -> Path:
    """From the hub it fetches only the files that match."""
    if Path(name).is_dir():
        return Path(name)
    if not isinstance(name, str) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise FileNotFoundError(f"{name} is not a folder; pass a model's folder, or its name on the hub")
    # Subfolders, and files called consolidated, hold the same weights again for other programs.
    patterns = {"allow_patterns": list(files), "ignore_patterns": ["*/*", "consolidated*"]}
    return Path(snapshot_download(name, **patterns, **hub))


def _class_of(config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    raise ValueError(
        f"the config's architectures are {config.architectures}, which name no class of Transformers; "
        "pass the model's class as model_class"
    )


def _holders_of_quantization(config: Any) -> list[Any]:
    return [each for each in (config, config.get_text_config(decoder=True)) if "quantization_config" in each]


def _keys_outside_draft_layers(checkpoint: checkpoints.Checkpoint, config: Any) -> list[str]:
    """Layers for speculative decoding follow the model's own, and Transformers does not build them."""
    text = config.get_text_config(decoder=True)
    count = getattr(text, "num_nextn_predict_layers", None) or getattr(text, "num_mtp_layers", None) or 0
    drafts = tuple(f"model.layers.{text.num_hidden_layers + index}." for index in range(count))
    return [key for key in checkpoint if not key.startswith(drafts)]


def _check_complete(checkpoint: checkpoints.Checkpoint, report: dict[str, Any], name: PathLike) -> None:
    """Transformers only warns of either fault, and the model then gives wrong answers."""
    for key in sorted(report["missing_keys"]):
        raise ValueError(f"{name} lacks the tensor {key}, which the model has")
    for key in sorted(report["unexpected_keys"]):
        # Some tools store a bias of zeros for every layer.
        if not (key.endswith(".bias") and key in checkpoint and not checkpoint[key].any()):
            raise ValueError(f"{name} has the tensor {key}, but the model has no place for it")


def from_pretrained(
    name: PathLike, *, quantize_input: bool | None = None, model_class: Any = None, **keywords: Any
) -> Any:
    """Load a quantised model onto tilemul's kernels, with its weights unchanged and no dense copy of them.

    name: a folder, or a model's name on the hub. Its method may be any that tilemul.checkpoints reads.
    quantize_input: multiplies FP8 and int8 layers in 8 bits, and int4 and mxfp4 ones where that is faster.
    model_class: the class to build. By default it is the one that the model's config names.
    The other keywords, such as device_map, dtype and revision, are those of Transformers' from_pretrained.
    """
    for keyword in keywords.keys() & _REFUSED_KEYWORDS:
        raise TypeError(
            f"{keyword} is not supported here; leave it out, or use Transformers' from_pretrained"
        )
    hub = {key: keywords.pop(key) for key in _HUB_KEYWORDS if key in keywords}
    folder = _folder_of(name, hub, "*.json")
    config = keywords.pop("config", None)
    trust_remote_code = keywords.pop("trust_remote_code", False)
    config = copy.deepcopy(config) or transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=trust_remote_code
    )
    model_class = model_class or _class_of(config)
    holders = _holders_of_quantization(config)
    is_ours = bool(holders) and holders[0].quantization_config.get("quant_method") == METHOD
    if not is_ours:
        read_configs(folder)  # It refuses a method before the weights are downloaded.
    folder = _folder_of(name, hub, "*.json", "*.safetensors")
    if is_ours:
        if quantize_input is not None:
            holders[0].quantization_config["quantize_input"] = quantize_input
        return model_class.from_pretrained(folder, config=config, **keywords)

    checkpoint = checkpoints.load(folder, framework="torch")
    if not checkpoint.operand_names:
        raise ValueError(
            f"{name} is not quantised; to quantise it as it loads, pass Transformers' from_pretrained "
            "quantization_config=TilemulConfig(recipe)"
        )
    for holder in holders:
        vars(holder).pop("quantization_config", None)
    ours = TilemulConfig(None, quantize_input=quantize_input)
    keys = _keys_outside_draft_layers(checkpoint, config)
    operands = {
        key: PublishedWeight(functools.partial(checkpoint.__getitem__, key))
        for key in checkpoint.operand_names
    }
    ours.stored_operands = {key: operands[key] for key in keys if key in operands}
    ours.stored_keys = keys
    # Some tools store a bias of zeros for every layer, and a model's experts have no place for theirs.
    unused = {key for key in keys if _BIAS_OF_ONE_EXPERT.search(key) and not checkpoint[key].any()}
    state = {key: operands.get(key) or _Unread(checkpoint, key) for key in keys if key not in unused}
    if keywords.get("dtype") in (None, "auto"):
        keywords["dtype"] = config.dtype or torch.bfloat16
    if (folder / "generation_config.json").exists():
        keywords.setdefault("generation_config", transformers.GenerationConfig.from_pretrained(folder))
    wants_report = keywords.pop("output_loading_info", False)
    keywords |= {"config": config, "state_dict": state, "quantization_config": ours}
    model, report = model_class.from_pretrained(None, output_loading_info=True, **keywords)
    _check_complete(checkpoint, report, name)
    model.name_or_path = model.config.name_or_path = str(name)
    return (model, report) if wants_report else model
