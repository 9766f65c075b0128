"""vLLM's own loader and layer classes, without its engine, on the GPU if there is one."""

import contextlib
from pathlib import Path

import pytest
import torch
from vllm import distributed
from vllm.config import CompilationConfig, LoadConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.config import set_current_vllm_config as with_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.plugins import load_general_plugins

import test_transformers as dense_models
import test_transformers_moe as moe_models
import tilemul as tm
from support import capture
from test_transformers import DATA, decoded_model, saved

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOST_TOKENS = 32


@contextlib.contextmanager
def first_layer(folder, tmp_path, options=None):
    load_general_plugins()
    config = VllmConfig(
        model_config=ModelConfig(
            str(folder), quantization="tilemul", dtype="bfloat16", skip_tokenizer_init=True, max_model_len=32
        ),
        load_config=LoadConfig(device=DEVICE),
        scheduler_config=SchedulerConfig(
            max_model_len=32, is_encoder_decoder=False, max_num_batched_tokens=MOST_TOKENS, max_num_seqs=4
        ),
        compilation_config=CompilationConfig(mode=0, custom_ops=["none"]),
        additional_config={"tilemul": options or {}},
    )
    with with_config(config), torch.no_grad():
        distributed.init_distributed_environment(1, 0, f"file://{tmp_path}/ranks", 0, "gloo")
        try:
            distributed.initialize_model_parallel()
            model = get_model(vllm_config=config)
            with set_forward_context(None, config):
                yield model.model.layers[0]
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


def result_of(returned):
    """Some layers also return their bias, or their router's logits."""
    return returned[0] if isinstance(returned, tuple) else returned


def products(layer, x):
    """Of vLLM's layer, side by side."""
    modules = layer.self_attn.qkv_proj, layer.self_attn.o_proj, layer.mlp
    return torch.cat([result_of(each(x)) for each in modules], 1)


def kernel_count():
    return len(list(Path(tm.config.cache_dir).glob("*.kernel")))


def assert_computes(layer, model, error):
    """Also in a CUDA graph, whose capture would compile any kernel that the start-up had left out."""
    x = torch.randn(MOST_TOKENS, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    x, dense = x.bfloat16(), model.float().model.layers[0]
    linears = [getattr(dense.self_attn, f"{name}_proj") for name in "qkvo"]
    fed = result_of(dense.mlp(x[None].float()))[0]
    expected = [
        torch.cat([each(x.float()) for each in linears], 1),
        fed,
    ]
    x, loaded = x.to(DEVICE), kernel_count()
    for tokens in (MOST_TOKENS, 5, 1):
        found = products(layer, x[:tokens])
        parts = found.cpu().split([each.shape[1] for each in expected], 1)
        for part, wanted in zip(parts, expected, strict=True):
            # By the median, since a router in bfloat16 may choose other experts for a token or two.
            assert ((part - wanted[:tokens]).norm(dim=1) / wanted[:tokens].norm(dim=1)).median() < error
        if DEVICE == "cuda":
            graph, replayed = capture(torch, lambda tokens=tokens: products(layer, x[:tokens]))
            graph.replay()
            assert torch.equal(replayed, found)
    assert kernel_count() == loaded


@pytest.mark.parametrize(
    ("name", "recipe"), [("llama", None), ("llama", "fp8"), ("qwen3_moe", None), ("qwen3_moe", "fp8")]
)
def test_a_dense_checkpoint(tmp_path, name, recipe):
    models = dense_models if name == "llama" else moe_models
    model = models.tiny(name, torch.bfloat16)
    with first_layer(saved(model, tmp_path), tmp_path, recipe and {"recipe": recipe}) as layer:
        assert_computes(layer, model, 0.12 if recipe else 0.03)


@pytest.mark.parametrize("case", ["auto_round_awq", "gptqmodel_experts", "quark_mxfp4"])
def test_the_models_that_other_tools_saved(tmp_path, case):
    with first_layer(DATA / "checkpoints" / case, tmp_path) as layer:
        assert_computes(layer, decoded_model(DATA / "checkpoints" / case), 0.03)


@pytest.mark.parametrize("preset", ["W4A16_ASYM", "NVFP4A16"])
def test_published_experts(tmp_path, preset):
    expected = moe_models.publish(tmp_path, "qwen3_moe", preset, r"_proj\.")
    with first_layer(tmp_path, tmp_path) as layer:
        assert_computes(layer, expected, 0.03)


def test_gpt_oss_refuses_new_experts(tmp_path):
    moe_models.publish_gpt_oss(tmp_path)
    with first_layer(tmp_path, tmp_path) as layer:
        weight = next(each for name, each in layer.named_parameters() if name.endswith("w2_weight"))
        with pytest.raises(NotImplementedError, match="cannot be loaded again"):
            weight.weight_loader(weight, torch.zeros(4, 128, 64, dtype=torch.uint8))
