"""Quantised checkpoints against transformers on their unpacked weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from families import CASES, QUANTISED
from families.checks import CaseChecks, error_of, written_once
from families.quantised import PACKED
from noria import LLM, NoriaError
from support import edit_json

# The tensors that stay unquantised are published in BF16 or F16. F16 gives the tighter tolerance.
written = written_once(
    [(name, torch.float16 if name in PACKED else torch.bfloat16) for name in QUANTISED]
    + [("nf4-qwen2", torch.bfloat16), ("packed-kimi_k25", torch.bfloat16)]
    + [("fp8-deepseek_v3", torch.float32), ("tensor-qwen2", torch.float16), ("mxfp4-gpt_oss", torch.float32)]
)


class TestQuantised(CaseChecks):
    pass


def replace_tensor(folder, name, change):
    """Removes the tensor if `change` gives None."""
    path = folder / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    tensors[name] = change(tensors[name])
    save_file({key: tensor.contiguous() for key, tensor in tensors.items() if tensor is not None}, path)


def swap_last_rows(scales):
    return torch.cat([scales[:-2], scales[-2:].flip(0)])


MISTAKES = [
    ("fp8-deepseek_v3-small-blocks", "model.layers.0.self_attn.kv_b_proj.weight_scale_inv", swap_last_rows),
    ("fp8-deepseek_v3-exponents", "model.layers.1.mlp.experts.3.down_proj.weight_scale_inv", lambda s: s + 1),
    ("fp8-phi3-fused", "model.layers.1.self_attn.qkv_proj.weight_scale_inv", swap_last_rows),
    ("channel-phi3-fused", "model.layers.1.mlp.gate_up_proj.weight_scale", lambda s: s.roll(1, 0)),
    ("tensor-qwen2", "model.layers.0.self_attn.k_proj.weight_scale", lambda s: s * 1.2),
    ("mxfp4-gpt_oss-one-block", "model.layers.1.mlp.experts.down_proj_blocks", lambda b: b >> 4 | b << 4),
    ("mxfp4-gpt_oss-one-block", "model.layers.1.mlp.experts.gate_up_proj_scales", lambda s: s.flip(2)),
]


@pytest.mark.parametrize(("name", "tensor", "change"), MISTAKES)
def test_the_tolerance_catches_one_wrong_tensor(tmp_path, name, tensor, change):
    expected = CASES[name](tmp_path, torch.bfloat16)
    replace_tensor(tmp_path, tensor, change)
    assert error_of(tmp_path, expected) > 3


@pytest.mark.parametrize("change", [lambda scales: None, lambda scales: scales[:-1]], ids=["absent", "short"])
@pytest.mark.parametrize(
    ("name", "module", "scale"),
    [
        ("fp8-phi3-fused", "model.layers.1.mlp.down_proj", ".weight_scale_inv"),
        ("channel-phi3-fused", "model.layers.1.mlp.down_proj", ".weight_scale"),
        ("mxfp4-gpt_oss-one-block", "model.layers.1.mlp.experts.down_proj", "_scales"),
    ],
)
def test_a_weight_without_all_its_scales_is_refused_by_name(tmp_path, name, module, scale, change):
    CASES[name](tmp_path, torch.bfloat16)
    replace_tensor(tmp_path, module + scale, change)
    with pytest.raises(NoriaError, match=module):
        LLM(tmp_path)


@pytest.mark.parametrize("layout", ["nvfp4-pack-quantized", "int-quantized"])
def test_another_layout_of_compressed_tensors_is_refused_by_name(tmp_path, layout):
    case = CASES["tensor-qwen2"]
    case(tmp_path)
    edit_json(tmp_path / "config.json", quantization_config=case.quantiser.config | {"format": layout})
    with pytest.raises(NoriaError, match=layout):
        LLM(tmp_path)
