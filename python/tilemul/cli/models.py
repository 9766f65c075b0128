"""The linear layers of a transformer, from its Hugging Face config.json.

A layer is a Shape for one token: its m is the rows that each token makes.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilemul.cli.shapes import LARGEST_EXTENT, Shape

# The families whose layers have been worked out, by `model_type`. Each is a variation on Llama's.
FAMILIES = (
    *("llama", "mistral", "mixtral", "phi3", "gemma", "gemma2", "gemma3_text", "olmo2", "granite", "smollm3"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "deepseek_v2", "deepseek_v3", "gpt_oss", "gpt2"),
)
_GATED_FORMS = {"silu": "swiglu", "swish": "swiglu", "gelu": "geglu"}


class _Model:
    def __init__(self, config: dict[str, Any], fused: bool) -> None:
        self.config = config
        self.fused = fused
        self.family = config.get("model_type", "llama")
        if self.family not in FAMILIES:
            raise ValueError(
                f"model_type is {self.family!r}, whose layers are not known here; list them in a CSV file. "
                f"The known ones are {', '.join(FAMILIES)}"
            )
        self.hidden = self.size("hidden_size", "n_embd")

    def size(self, *keys: str, default: int | None = None) -> int:
        """The value of the first of the keys that has one."""
        for key in keys:
            value = self.config.get(key)
            if value is None:
                continue
            if (
                type(value) not in (int, float)
                or value % 1 != 0
                or not (default != 0) <= value <= LARGEST_EXTENT
            ):
                raise ValueError(f"{key} is {value!r}, but must be a positive whole number")
            return int(value)
        if default is None:
            raise ValueError(f"{keys[0]} is missing")
        return default

    def layers(self) -> Iterator[Shape]:
        if self.family == "gpt2":
            yield from self._gpt2()
        else:
            yield from self._latent_attention() if self.size("kv_lora_rank", default=0) else self._attention()
            yield from self._feed_forward()
        yield Shape(1, self.size("vocab_size"), self.hidden, name="lm_head")

    def _gpt2(self) -> Iterator[Shape]:
        hidden, inner = self.hidden, self.size("n_inner", default=4 * self.hidden)
        for name, n, k in ("qkv", 3 * hidden, hidden), ("o", hidden, hidden), ("up", inner, hidden):
            yield Shape(1, n, k, name=name, bias=True)
        yield Shape(1, hidden, inner, name="down", bias=True)

    def _attention(self) -> Iterator[Shape]:
        heads = self.size("num_attention_heads")
        head = self.size("head_dim", default=max(self.hidden // heads, 1))
        queries, keys = heads * head, self.size("num_key_value_heads", default=heads) * head
        bias = bool(self.config.get("attention_bias", self.family == "gpt_oss"))
        for name, n in [("qkv", queries + 2 * keys)] if self.fused else [("q", queries), ("k, v", keys)]:
            yield Shape(1, n, self.hidden, name=name, bias=bias or self.family in ("qwen2", "qwen2_moe"))
        yield Shape(1, self.hidden, queries, name="o", bias=bias)

    def _latent_attention(self) -> Iterator[Shape]:
        heads, values = self.size("num_attention_heads"), self.size("v_head_dim")
        plain, rotary = self.size("qk_nope_head_dim"), self.size("qk_rope_head_dim")
        query_rank, key_rank = self.size("q_lora_rank", default=0), self.size("kv_lora_rank")
        if query_rank and self.fused:
            yield Shape(1, query_rank + key_rank + rotary, self.hidden, name="qkv_a")
        else:
            yield Shape(1, key_rank + rotary, self.hidden, name="kv_a")
            if query_rank:
                yield Shape(1, query_rank, self.hidden, name="q_a")
        yield Shape(1, heads * (plain + rotary), query_rank or self.hidden, name="q_b")
        yield Shape(1, heads * (plain + values), key_rank, name="kv_b")
        yield Shape(1, self.hidden, heads * values, name="o")

    def _feed_forward(self) -> Iterator[Shape]:
        experts = self.size("num_local_experts", "num_experts", "n_routed_experts", default=0)
        bias = self.family == "gpt_oss" or bool(self.config.get("mlp_bias"))
        if not experts or self.config.get("first_k_dense_replace") or self.config.get("mlp_only_layers"):
            yield from self._gated("", Shape(1, self.size("intermediate_size"), self.hidden, bias=bias))
        if not experts:
            return
        inner = self.size("moe_intermediate_size", "intermediate_size")
        chosen = self.size("num_experts_per_tok", "experts_per_token")
        yield Shape(1, experts, self.hidden, name="router", bias=bias)
        yield from self._gated("experts' ", Shape(chosen, inner, self.hidden, experts, bias=bias))
        shared = self.size("shared_expert_intermediate_size", default=0)
        if shared := shared or inner * self.size("n_shared_experts", default=0):
            yield from self._gated("shared ", Shape(1, shared, self.hidden))

    def _gated(self, prefix: str, up: Shape) -> Iterator[Shape]:
        if self.fused:
            both = replace(up, n=2 * up.n, name=prefix + "gate_up")
            yield both
            gate = self.config.get("hidden_activation") or self.config.get("hidden_act") or "silu"
            if self.family == "gpt_oss":
                yield replace(both, activation="swiglu_clamped", gate_layout="interleaved")
            elif activation := _GATED_FORMS.get(str(gate).strip().lower()):
                yield replace(both, activation=activation)
        else:
            yield replace(up, name=prefix + "gate, up")
        yield replace(up, n=up.k, k=up.n, name=prefix + "down")


def read_model(path: Path, fused: bool = True) -> list[Shape]:
    """`path` is the file or its folder. Fused, q, k and v are one layer, and so are gate and up."""
    if not path.exists():
        raise ValueError(f"there is no file or folder {path}; for a model on a hub, download its config.json")
    if path.is_dir():
        path /= "config.json"
    try:
        config = json.loads(path.read_bytes())
        if isinstance(config, dict) and isinstance(config.get("text_config"), dict):
            config = config["text_config"]
        if not isinstance(config, dict):
            raise ValueError("it holds no JSON object")
        return list(_Model(config, fused).layers())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
