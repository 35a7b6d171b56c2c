"""Every family against transformers, and against itself under other threads and chunkings."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from families import CASES, PUBLISHED, RESAVED
from families.checks import CaseChecks, error_of, written_once
from noria import LLM, NoriaError
from support import edit_json

# The first case of each family, by its plain name, also runs in BF16.
written = written_once(
    [(name, torch.float32) for name in PUBLISHED]
    + [(name, torch.bfloat16) for name in PUBLISHED if "-" not in name]
    + [("phi", torch.float16), ("chatglm", torch.float16), ("mixtral", torch.float16)]
)


class TestPublishedSpelling(CaseChecks):
    pass


@pytest.mark.parametrize("name", RESAVED)
def test_what_transformers_saves_today(tmp_path, name):
    assert error_of(tmp_path, CASES[name](tmp_path)) < 1


def test_mistral_without_the_key_has_a_window_of_4096(tmp_path):
    case = replace(CASES["mistral"], length=4200).but(
        "sliding_window", hidden_size=20, num_attention_heads=1, num_key_value_heads=1, num_hidden_layers=1
    )
    expected = case.but(max_position_embeddings=8192)(tmp_path)
    assert error_of(tmp_path, expected) < 1
    edit_json(tmp_path / "config.json", sliding_window=None)
    assert error_of(tmp_path, expected) > 3


def edit_text_config(folder, changes):
    """Merges a change to a nested setting into what is there."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    for key, value in changes.items():
        text[key] = (text.get(key) or {}) | value if isinstance(value, dict) else value
    edit_json(folder / "config.json", **config)


MISTAKES = [
    ("qwen", {"layer_norm_epsilon": 1e-6}),
    ("qwen-past-seq_length", {"use_dynamic_ntk": False}),
    ("qwen-past-seq_length", {"use_logn_attn": False}),
    ("qwen2", {"use_sliding_window": True}),
    ("qwen2-window", {"max_window_layers": 2}),
    ("qwen3", {"rope_theta": 900000}),
    ("mistral", {"sliding_window": 38}),
    ("mistral-wide-window", {"sliding_window": 74}),
    ("ministral3", {"rope_parameters": {"llama_4_scaling_beta": 0.0}}),
    ("phi", {"partial_rotary_factor": 0.6}),
    ("phi3-short", {"original_max_position_embeddings": 149}),
    ("phi3-long", {"max_position_embeddings": 2048}),
    ("gemma2", {"attn_logit_softcapping": 6.0}),
    ("gemma2", {"final_logit_softcapping": 3.2}),
    ("gemma2", {"query_pre_attn_scalar": 22}),
    ("gemma3", {"rope_scaling": {"factor": 7.0}}),
    ("gemma3", {"sliding_window": 76}),
    ("gemma3_text", {"rope_local_base_freq": 10000}),
    ("gemma3_text", {"sliding_window_pattern": 2}),
    ("chatglm-glm4", {"rope_ratio": 400}),
    ("internlm2-dynamic", {"max_position_embeddings": 150}),
    ("chatglm2-32k", {"_name_or_path": "THUDM/chatglm3-6b"}),
    ("internlm-rotary", {"rotary": {"base": 10000}}),
    ("ministral", {"layer_types": None}),
    ("qwen2_moe-window", {"max_window_layers": 3}),
    ("qwen3_moe-window", {"use_sliding_window": False}),
    ("mixtral", {"num_experts_per_tok": 3}),
    ("qwen2_moe", {"norm_topk_prob": True}),
    ("qwen3_moe", {"norm_topk_prob": False}),
    ("deepseek_v2", {"topk_group": 3}),
    ("deepseek_v2", {"rope_scaling": {"mscale": 0.75, "mscale_all_dim": 0.75}}),
    ("deepseek_v3", {"routed_scaling_factor": 2.3}),
    ("deepseek_v3", {"n_group": 1, "topk_group": 1}),
    ("kimi_k2", {"rope_scaling": {"beta_fast": 32.0}}),
    ("glm4_moe", {"norm_topk_prob": False}),
    ("llama4", {"attention_chunk_size": 46}),
    ("llama4", {"attn_scale": 0.3}),
    ("llama4", {"use_qk_norm": False}),
    ("llama4_text", {"attn_temperature_tuning": False}),
    ("llama4_text", {"floor_scale": 36}),
    ("llama4_text", {"no_rope_layers": []}),
    ("gpt_oss", {"sliding_window": 36}),
    ("gpt_oss", {"swiglu_limit": 8.0}),
    ("gpt_oss", {"rope_scaling": {"truncate": True}}),
    ("qwen3_next", {"partial_rotary_factor": 0.5}),
    ("qwen3_5_moe", {"rope_parameters": {"rope_theta": 1000000}}),
]


@pytest.mark.parametrize(("name", "mistake"), MISTAKES, ids=str)
def test_the_tolerance_catches_a_mistake(tmp_path, name, mistake):
    expected = CASES[name](tmp_path)
    edit_text_config(tmp_path, mistake)
    assert error_of(tmp_path, expected) > 3


@pytest.mark.parametrize(
    ("name", "changes", "phrase"),
    [
        ("mixtral", {"architectures": ["MiniMaxM2ForCausalLM"]}, "MiniMaxM2ForCausalLM"),
        ("mistral3", {"model_type": "mamba"}, "mamba"),
        ("gemma3", {"rope_scaling": {"rope_type": "spiral"}}, "spiral"),
        ("qwen3_5", {"rope_parameters": {"rope_type": "spiral"}}, "spiral"),
        ("kimi_k25", {"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ("chatglm2-32k", {"_name_or_path": "renamed"}, "rope_ratio"),
        ("deepseek_v2", {"topk_method": "lottery"}, "lottery"),
        ("gpt_oss", {"layer_types": ["full_attention", "psychic_attention"]}, "psychic_attention"),
    ],
)
def test_what_noria_lacks_is_refused_by_name(tmp_path, name, changes, phrase):
    CASES[name](tmp_path)
    edit_text_config(tmp_path, changes)
    with pytest.raises(NoriaError, match=phrase):
        LLM(tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen2", "model.layers.1.self_attn.o_proj.bias"),
        ("mistral3", "language_model.model.layers.0.self_attn.q_norm.weight"),
        ("deepseek_v3", "model.layers.2.mlp.experts.11.up_proj.bias"),
        ("glm4_moe-air", "model.layers.2.self_attn.k_norm.weight"),
        ("qwen3_5", "model.language_model.layers.0.linear_attn.conv1d.bias"),
        ("declared-llama", "model.layers.0.self_attn.q_norm.weight"),
    ],
)
def test_an_unused_tensor_in_a_live_layer_is_refused_by_name(tmp_path, name, tensor):
    expected = CASES[name](tmp_path)
    path = tmp_path / "model.safetensors"
    save_file({key: value.clone() for key, value in load_file(path).items()} | {tensor: torch.ones(20)}, path)
    with pytest.raises(NoriaError, match=tensor):
        LLM(tmp_path, **expected.options)


def test_a_llama_under_another_name_must_be_declared(tmp_path):
    CASES["declared-llama"](tmp_path)
    with pytest.raises(NoriaError, match='"aquila"'):
        LLM(tmp_path)
