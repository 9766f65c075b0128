"""Lists of shapes as people save them, and the layers of models."""

import json

import pytest
import typer

from tilemul.cli.models import read_model
from tilemul.cli.problems import Layers, parse_tokens, read_problems
from tilemul.cli.shapes import Shape, read_list

CLEAN = "m,n,k\n16,4096,1024\n1,2,3\n"

LLAMA_3_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "config.json"
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t"),
        "m,n,k\n1.6E+01,4.096e3,1.0240E+03\n1E+00,2,3\n",
        "1,6E+01;4096;1024\n1;2;3\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper().replace(",", "; "),
        CLEAN.replace(",", "  "),
        "Größen, 2024\n\n" + CLEAN,
        "The shape of things, part 2;;\n;;\nK;M;N;\n1024,0;16;4 096;\n;;\n3;1;2\n",
        'sep=,\n"M","N","K"\n# A comment; with 3; parts\n"16","4,096","1024.0"\nM,N,K\n1,2,3',
        "Shape\n16x4096x1024\n1 X 2 X 3\n",
        "My shapes\n16x4096x1024\n1\N{MULTIPLICATION SIGN}2\N{MULTIPLICATION SIGN}3\n",
        "70B layers\n16,4096,1024\n1,2,3,\n",
        "16x4096x1024,\n1x2x3,\n",
        "16 4096 1024\n1 2 3\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(saved, content):
    assert read_list(saved(content)) == [Shape(16, 4096, 1024), Shape(1, 2, 3)]


def test_a_list_may_have_names_and_groups_and_says_what_it_ignores(saved):
    with pytest.warns(UserWarning, match="line 1.*dtype"):
        shapes = read_list(saved('Name,Shape,Experts,dtype\n"up, gate",8x2x3,4,f16\n,1x2x3x5,,\n'))
    assert shapes == [Shape(8, 2, 3, 4, "up, gate"), Shape(1, 2, 3, 5)]
    assert read_list(saved("8x2x3,up\n")) == [Shape(8, 2, 3, name="up")]
    with pytest.warns(UserWarning, match="line 3 is a total"):
        assert len(read_list(saved("name,m,n,k\nup,1,2,3\nTotal,1,2,3\n"))) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n4,x,6\n", "line 5: N is 'x'"),
        (CLEAN + "4,5\n", "line 4: K is ''"),
        (CLEAN + "4,4,096,6\n", "line 4: it has 4 cells"),
        ("m;n;k\n1;4.096;3\n", "line 2: N is '4.096'"),
        ("m,n,k\n0,1,1\n", "line 2: M is '0'"),
        ("m,n,k\n1,1,99999999999\n", "line 2: K is"),
        ("m,n\n1,2\n", "line 1: the header lacks the column K"),
        ("m,n,k,K\n", "line 1: the column k is there twice"),
        ("1x2\n1x2x3\n", "line 1: '1x2' is not a shape"),
        ("l6,2,3\n1,2,3\n", "line 1: M is 'l6'"),
        ("1,2,3\nthe end\n", "line 2"),
        ("", "lists no shape"),
        ("m,n,k\n1,4.10E+03,1\n", "line 2: N is '4.10E.03', which may have been rounded"),
        ("m,n,k\n1.65E+01,1,1\n", "line 2: M is"),
        (CLEAN.encode("utf-16"), "not UTF-8.*save it as"),
        ("name,shape\n\u5c42,1x2x3\n".encode("gbk"), "not UTF-8"),
    ],
)
def test_a_fault_in_a_list_is_named_with_its_line(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_list(saved(content))


def extents(layers):
    return {(layer.n, layer.k, layer.groups) if layer.groups else (layer.n, layer.k) for layer in layers}


def test_llama(saved):
    path = saved({"text_config": LLAMA_3_8B})
    shared = {(4096, 4096), (4096, 14336), (128256, 4096)}
    assert extents(read_model(path.parent)) == shared | {(6144, 4096), (28672, 4096)}
    assert extents(read_model(path, fused=False)) == shared | {(1024, 4096), (14336, 4096)}
    assert [layer.activation for layer in read_model(path) if layer.n == 28672] == ["none", "swiglu"]


def test_a_config_reads_the_same_however_its_values_are_spelt(saved):
    expected = read_model(saved(LLAMA_3_8B))
    assert read_model(saved(LLAMA_3_8B | {"hidden_size": 4096.0, "hidden_act": " SiLU"})) == expected
    assert read_model(saved(LLAMA_3_8B | {"hidden_activation": None, "hidden_act": "swish"})) == expected


def test_gpt_oss(saved):
    sizes = {"hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64, "head_dim": 64}
    experts = {"num_local_experts": 32, "num_experts_per_tok": 4, "vocab_size": 201088}
    path = saved(LLAMA_3_8B | sizes | experts | {"model_type": "gpt_oss"})
    problems = read_problems(None, None, path, "3", default_tokens="")
    attention = {(5120, 2880), (2880, 4096)}
    assert extents(problems) == attention | {(32, 2880), (5760, 2880, 32), (2880, 2880, 32), (201088, 2880)}
    assert Shape(12, 5760, 2880, 32, "experts' gate_up", "swiglu_clamped", "interleaved", True) in problems


def test_deepseek(saved):
    config = {
        "model_type": "deepseek_v3",
        "hidden_size": 7168,
        "vocab_size": 129280,
        "num_attention_heads": 128,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "intermediate_size": 18432,
        "first_k_dense_replace": 3,
        "n_shared_experts": 1,
        "moe_intermediate_size": 2048,
        "n_routed_experts": 256,
        "num_experts_per_tok": 8,
    }
    attention = {(2112, 7168), (24576, 1536), (32768, 512), (7168, 16384)}
    dense = {(36864, 7168), (7168, 18432), (4096, 7168), (7168, 2048), (256, 7168), (129280, 7168)}
    assert extents(read_model(saved(config))) == attention | dense | {(4096, 7168, 256), (7168, 2048, 256)}


def test_gpt2(saved):
    path = saved({"model_type": "gpt2", "n_embd": 768, "n_inner": None, "vocab_size": 50257})
    assert extents(read_model(path)) == {(2304, 768), (768, 768), (3072, 768), (768, 3072), (50257, 768)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LLAMA_3_8B | {"model_type": "mamba"}, "'mamba', whose layers are not known"),
        (LLAMA_3_8B | {"hidden_size": "4096"}, "hidden_size is '4096'"),
        (LLAMA_3_8B | {"num_attention_heads": 0}, "num_attention_heads is 0"),
        (LLAMA_3_8B | {"vocab_size": None}, "vocab_size is missing"),
        ('{\n"a": }', "line 2"),
        ("[]", "no JSON object"),
    ],
)
def test_a_fault_in_a_model_is_named(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_model(saved(content))


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("4,096", [4096]),
        ("1,024,4,096", [1024, 4096]),
        ("1,000,000", [1000000]),
        ("1,023-1,025", [1023, 1024, 1025]),
        ("1,16,64,512,128", [1, 16, 64, 128, 512]),
        ("8, 192", [8, 192]),
    ],
)
def test_a_comma_may_mark_thousands(text, counts):
    assert parse_tokens(text) == counts


@pytest.mark.parametrize("text", ["8,192", "1-8,192", "1,16,384", "131,072,512"])
def test_a_comma_that_could_mean_either_is_refused(text):
    with pytest.raises(ValueError, match="one count or two"):
        parse_tokens(text)


def test_tokens_and_layers(saved):
    assert parse_tokens("16, 1-3,2") == [1, 2, 3, 16]
    for text in ("3-1", "0", "1-", "1-2000000000"):
        with pytest.raises(typer.BadParameter):
            read_problems(None, None, saved(LLAMA_3_8B), text, default_tokens="")
    with pytest.raises(typer.BadParameter, match="needs --model"):
        read_problems(["1x2x3"], None, None, "4", default_tokens="")
    with pytest.raises(typer.BadParameter, match="needs --model"):
        read_problems(["1x2x3"], None, None, None, Layers.FUSED, default_tokens="")
    assert len(read_problems(None, None, saved(LLAMA_3_8B), None, Layers.BOTH, default_tokens="1,2")) == 16
