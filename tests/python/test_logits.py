"""Logits against transformers, and against themselves under other budgets, threads and chunkings."""

from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from noria import LLM
from support import Reference, edit_json, save_model, some_tokens

TYPES = [torch.float32, torch.float16, torch.bfloat16]
TOKENS = some_tokens(150)

ROPE_SCALINGS = {
    "linear": {"type": "linear", "factor": 4},
    "dynamic": {"type": "dynamic", "factor": 2.0},
    "llama3": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
    "yarn": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
    "yarn, tuned": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 64,
        "beta_fast": 4,
        "beta_slow": 0.5,
        "truncate": False,
        "mscale": 2.0,
        "mscale_all_dim": 0.5,
    },
    "longrope": {
        "rope_type": "longrope",
        "original_max_position_embeddings": 160,
        "short_factor": np.linspace(1, 2, 11).tolist(),
        "long_factor": np.linspace(1.5, 9, 11).tolist(),
    },
}


def error_of(folder, tokens=TOKENS, stored=torch.float32, **options):
    return Reference(folder, tokens, stored).tolerances_from(LLM(folder, **options).logits(tokens))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_each_family_and_type(tmp_path, each_instruction_set, family, dtype):
    assert error_of(save_model(tmp_path, family, dtype, shard_size="100KB"), stored=dtype) < 1


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("llama", {"num_key_value_heads": 6, "hidden_act": "gelu", "rms_norm_eps": 0.01}),
        ("llama", {"num_key_value_heads": 1, "num_hidden_layers": 1, "vocab_size": 9001}),
        ("gpt2", {"tie_word_embeddings": False, "activation_function": "relu", "n_inner": None}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.01}),
        ("gpt2", {"scale_attn_weights": False, "n_embd": 12}),
    ],
)
def test_settings(tmp_path, family, settings):
    assert error_of(save_model(tmp_path, family, **settings)) < 1


@pytest.mark.parametrize("spelling", ["published", "current"])
@pytest.mark.parametrize("kind", ROPE_SCALINGS)
def test_rope_scalings(tmp_path, kind, spelling):
    scaling = ROPE_SCALINGS[kind]
    save_model(tmp_path, rope_parameters=scaling | {"rope_theta": 500.0})
    if spelling == "published":
        edit_json(tmp_path / "config.json", remove=["rope_parameters"], rope_theta=500, rope_scaling=scaling)
    assert error_of(tmp_path) < 1


@pytest.mark.parametrize(("kind", "context"), [("dynamic", 400), ("longrope", 200)])
def test_context_fixes_the_scalings_that_depend_on_length(tmp_path, kind, context):
    save_model(tmp_path, rope_parameters=ROPE_SCALINGS[kind] | {"rope_theta": 500.0})
    assert error_of(tmp_path, some_tokens(context), context=context) < 1


def test_a_stored_head_wins_and_types_may_mix(tmp_path):
    tensors = load_file(save_model(tmp_path) / "model.safetensors")
    key = "model.layers.0.self_attn.k_proj.weight"
    save_file(tensors | {key: tensors[key].bfloat16()}, tmp_path / "model.safetensors", {"format": "pt"})
    reference = Reference(tmp_path, TOKENS, torch.bfloat16)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert reference.tolerances_from(LLM(tmp_path).logits(TOKENS)) < 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "mistake", [{"rope_theta": 12000.0}, {"rope_type": "linear", "factor": 1.01, "rope_theta": 10000.0}]
)
def test_the_tolerance_catches_a_wrong_rope(tmp_path, dtype, mistake):
    reference = Reference(save_model(tmp_path, dtype=dtype), TOKENS, dtype)
    edit_json(tmp_path / "config.json", rope_parameters=mistake)
    assert reference.tolerances_from(LLM(tmp_path).logits(TOKENS)) > 3


cached_reference = cache(Reference)
TEXT = (
    "A noria lifts water from a river into an aqueduct. The current turns the wheel, and each bucket on its "
    "rim fills at the bottom and empties at the top. The largest wheels of Hama are about 20 metres across, "
    "and some have turned for centuries. They need no fuel, but their timber must be renewed every few years."
)


@pytest.mark.parametrize("name", ["smollm", "gpt2"])
def test_trained_models_are_closer_than_transformers_in_16_bits(request, each_instruction_set, name):
    folder = request.getfixturevalue(name)
    stored = torch.bfloat16 if name == "smollm" else torch.float32
    llm = LLM(folder)
    tokens = llm.tokenize(TEXT)
    assert cached_reference(folder, tuple(tokens), stored).tolerances_from(llm.logits(tokens)) < 1


def test_bits_ignore_budget_threads_and_chunking(medium, each_instruction_set):
    tokens = some_tokens(70)
    whole = LLM(medium, threads=2)
    expected = whole.logits(tokens)
    assert whole.plan.read_bytes_per_token == 0
    least = whole.plan.minimum_memory_bytes
    for memory, threads, pass_rows in [(least, 1, None), (least + (90 << 20), 3, 33), (None, 5, 3)]:
        llm = LLM(medium, memory=memory, threads=threads, pass_rows=pass_rows)
        assert (llm.plan.read_bytes_per_token > 0) == (memory is not None)
        np.testing.assert_array_equal(llm.logits(tokens), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_bits_ignore_chunking_at_odd_sizes(tmp_path, each_instruction_set, family, dtype):
    expected = LLM(save_model(tmp_path, family, dtype), threads=1).logits(TOKENS)
    for pass_rows in (1, 2, 5, 64, 97):
        np.testing.assert_array_equal(LLM(tmp_path, threads=3, pass_rows=pass_rows).logits(TOKENS), expected)
