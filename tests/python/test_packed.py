"""What is particular to GPTQ, AWQ, bitsandbytes and compressed-tensors. test_formats.py runs their cases."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from families import CASES
from families.checks import error_of
from families.mixtures import output_major_qwen3_vl_moe
from families.packers import Awq, BitsAndBytes, Gptq
from families.quantised import EXPERT_RUNS, llama32, next32, packed, stored_as
from noria import LLM, NoriaError
from noria.settings import EngineSettings
from support import edit_json
from test_formats import replace_tensor

DOWN = "model.layers.1.mlp.down_proj."

# Each matrix of the MLP is over 2 MiB, and the cuts fall within groups and within NF4's nested blocks.
large = replace(llama32, length=9).but(
    hidden_size=1120, intermediate_size=4000, num_attention_heads=10, head_dim=32, num_hidden_layers=1
)


@pytest.mark.parametrize(
    "packer",
    [
        Gptq(group_size=160),
        Gptq(8, desc_act=True),
        Awq(160),
        BitsAndBytes(nested=True),
        packed(4, 160, symmetric=False, actorder="group"),
    ],
    ids=["gptq", "gptq-order", "awq", "nf4", "packed"],
)
def test_matrices_cut_into_tiles_and_streamed(tmp_path, packer):
    expected = stored_as(packer, large)(tmp_path, torch.float16)
    whole = LLM(tmp_path, threads=2)
    logits = whole.logits(expected.tokens)
    assert expected.tolerances_from(logits) < 1
    streamed = LLM(tmp_path, memory=whole.plan.minimum_memory_bytes, threads=1)
    assert streamed.plan.read_bytes_per_token > 0
    np.testing.assert_array_equal(streamed.logits(expected.tokens), logits)


def edit_settings(folder, changes):
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    edit_json(folder / "config.json", quantization_config=settings | changes)


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        ("gptq-llama-8-bits-own-file", "qzeros", lambda words: words + 0x01010101),
        ("gptq-qwen2-order", "g_idx", lambda groups: groups.roll(1)),
        ("awq-phi3-own-file", "qzeros", lambda words: words.roll(1, 0)),
        ("nf4-phi3-nested", "weight.nested_absmax", lambda factors: factors * 1.2),
        ("packed-llama-order", "weight_g_idx", lambda groups: groups.roll(1)),
    ],
)
def test_the_tolerance_catches_one_wrong_tensor(tmp_path, name, part, change):
    expected = replace(CASES[name], shards=1)(tmp_path, torch.float16)
    replace_tensor(tmp_path, DOWN + part, change)
    assert error_of(tmp_path, expected) > 3


@pytest.mark.parametrize(
    ("name", "changes", "phrase"),
    [
        ("gptq-llama-2-bits", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq-llama-2-bits", {"is_marlin_format": True}, "is_marlin_format"),
        ("gptq-llama-2-bits", {"format": "gptq_p"}, "gptq_p"),
        ("gptq-llama-2-bits", {"bits": 5}, "bits is 5"),
        ("gptq-llama-2-bits", {"pack_dtype": "int16"}, "int16"),
        ("gptq-llama-2-bits", {"rotation": "hadamard"}, "rotation"),
        ("awq-qwen2", {"version": "gemv"}, "gemv"),
        ("awq-qwen2", {"version": "marlin"}, "marlin"),
        ("awq-qwen2", {"bits": 8}, "bits is 8"),
        ("awq-qwen2", {"zero_point": False}, "zero_point"),
        ("nf4-qwen2", {"load_in_4bit": False, "load_in_8bit": True}, "load_in_8bit"),
        ("packed-qwen2", packed(5).config, "num_bits is 5"),
        ("packed-qwen2", packed(4, 16).config, "group_size is 16"),
        ("packed-qwen2", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_what_noria_lacks_is_refused_by_name(tmp_path, name, changes, phrase):
    CASES[name](tmp_path)
    edit_settings(tmp_path, changes)
    with pytest.raises(NoriaError, match=phrase):
        LLM(tmp_path)


def with_last(value):
    return lambda tensor: torch.cat([tensor[:-1], tensor.new_tensor([value])])


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        ("gptq-phi3-3-bits-order", "g_idx", with_last(5)),
        ("gptq-phi3-3-bits-order", "g_idx", with_last(-1)),
        ("gptq-phi3-3-bits-order", "qzeros", lambda words: words[:-1]),
        ("gptq-qwen2-order", "g_idx", lambda groups: None),
        ("gptq-llama-zero-biases", "bias", with_last(1)),
        ("awq-phi3-own-file", "scales", lambda scales: scales[:, :-1]),
        ("nf4-phi3-nested", "weight.absmax", lambda scales: scales[:-1]),
        ("nf4-phi3-nested", "weight.nested_quant_map", lambda levels: levels[:-1]),
        ("nf4-phi3-nested", "weight.quant_state.bitsandbytes__nf4", lambda text: text[:-1]),
        ("packed-llama-order", "weight_g_idx", with_last(5)),
        ("packed-llama-order", "weight_g_idx", lambda groups: None),
        ("packed-phi3-8-bits-channel", "weight_zero_point", lambda words: None),
    ],
)
def test_a_damaged_tensor_is_refused_by_name(tmp_path, name, part, change):
    replace(CASES[name], shards=1)(tmp_path)
    replace_tensor(tmp_path, DOWN + part, change)
    with pytest.raises(NoriaError, match=DOWN + part):
        LLM(tmp_path)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("tensor-qwen2", {"format": "naive-quantized"}),
        ("packed-qwen2", {"sparsity_config": {"format": "dense", "global_sparsity": 0.14}}),
    ],
)
def test_older_spellings_of_compressed_tensors(tmp_path, name, changes):
    expected = CASES[name](tmp_path)
    edit_settings(tmp_path, changes)
    assert error_of(tmp_path, expected) < 1


@pytest.mark.parametrize("packer", [Gptq(), Awq()], ids=["gptq", "awq"])
def test_a_matrix_left_unpacked_may_have_any_size(tmp_path, packer):
    """Qwen3.5-27B has 48 value heads, and keeps the projections of their gates in BF16."""
    expected = stored_as(packer, next32.but(linear_num_value_heads=6))(tmp_path, torch.float16)
    assert error_of(tmp_path, expected) < 1


def test_a_plan_from_the_config_knows_what_gptq_leaves_out(tmp_path):
    stored_as(Gptq(targets="mlp"), llama32)(tmp_path, torch.bfloat16)
    (tmp_path / "model.safetensors").unlink()
    all_packed = EngineSettings().plan(tmp_path).weight_bytes
    edit_settings(tmp_path, {"dynamic": {"-:.*attn.*": {}}})
    assert EngineSettings().plan(tmp_path).weight_bytes > all_packed


@pytest.mark.parametrize("packer", [packed(), BitsAndBytes()], ids=["packed", "nf4"])
def test_one_packed_matrix_does_not_pass_for_a_stack_of_experts(tmp_path, packer):
    stored_as(packer, output_major_qwen3_vl_moe.but(**EXPERT_RUNS | {"head_dim": 32}))(tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    name = "model.language_model.layers.0.mlp.experts.gate_up_proj"
    parts = packer.pack(tensors.pop(name)[0], name)
    save_file(tensors | {part.replace("weight", name): tensor for part, tensor in parts.items()}, path)
    with pytest.raises(NoriaError, match=name):
        LLM(tmp_path)
