"""What a compressed copy holds, and that the engine runs it."""

import json
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from compressed import Rounder, decoded, digests, make_copy, tensors_in
from families import PUBLISHED, QUANTISED, mixtures
from families.checks import error_of
from noria import LLM, NoriaError, _core
from noria.compression import estimate
from noria.settings import EngineSettings
from shapes import SHAPES
from support import Yardstick, edit_json, logits_of, reference_model, save_model, some_tokens
from torch_files import save_bin, state_of

LEVELS = ["4bit", "8bit"]
WIDE = {"hidden_size": 96, "intermediate_size": 160, "head_dim": 16}
WIDE_GPT2 = {"n_embd": 96, "n_inner": 277}


def widened(name):
    """Most inputs become multiples of 32. Those of some attention outputs and experts stay odd."""
    case = PUBLISHED[name]
    text = case.config.get("text_config", case.config)
    sizes = {"hidden_size": 96, "kv_lora_rank": 64, "intermediate_size": 64, "ffn_hidden_size": 64}
    is_tuned = any(part in str(text.get("rope_scaling")) for part in ("long_factor", "mrope_section"))
    if is_tuned and "head_dim" not in text:
        del sizes["hidden_size"]  # These suit one head size.
    if text.get("model_type") == "gpt2":
        sizes = {"n_embd": 96}
    changes = {key: size for key, size in sizes.items() if key in text and text[key] % 32}
    if text.get("model_type") == "qwen":
        changes |= {"kv_channels": 16}
    return replace(case.but(**changes), length=40 if name in mixtures.CASES else case.length)


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_family_equals_transformers_on_the_decoded_weights(tmp_path, name):
    level = LEVELS[list(PUBLISHED).index(name) % 2]
    expected = Rounder(widened(name), level, tmp_path).case(tmp_path / "source")
    copy = make_copy(tmp_path / "source", level, tmp_path / "copy", **expected.options)
    assert error_of(copy, expected) < 1.5  # Activations in 8 bits lose more than in BF16.
    for tensor in decoded(copy):
        assert not any(
            part in tensor for part in ("router", ".gate.", "expert_gate", "in_proj_b", "in_proj_a")
        )
        assert "embed" not in tensor
    assert not any("vis" in tensor or "mtp" in tensor for tensor in tensors_in(copy))


@pytest.mark.parametrize(("level", "error"), [("4bit", 0.08), ("8bit", 0.006)])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_blocks_are_near_the_weights_and_the_rest_is_unchanged(tmp_path, family, level, error):
    sizes = WIDE | {"num_hidden_layers": 6} if family == "llama" else WIDE_GPT2
    source = save_model(tmp_path / "source", family, torch.bfloat16, **sizes)
    copy = make_copy(source, level, tmp_path / "copy")
    originals, stored, rounded = tensors_in(source), tensors_in(copy), decoded(copy)
    assert len(stored) == len(originals)
    if family == "llama":
        assert f"lm_head.weight.{'Q5_0' if level == '4bit' else 'Q8_0'}" in stored
    for name, original in originals.items():
        if name in rounded:
            rounded[name] = rounded[name].T if family == "gpt2" else rounded[name]
            assert (rounded[name] - original).norm() < error * original.float().norm()
        else:
            assert torch.equal(stored[name], original)

    model, tokens = reference_model(source), some_tokens(40)
    model.load_state_dict(rounded, strict=False)
    expected = Yardstick(logits_of(model, tokens), logits_of(model.bfloat16(), tokens))
    assert expected.tolerances_from(LLM(copy).logits(tokens)) < 2.5


@pytest.mark.parametrize("name", ["fp8-qwen3-whole-blocks", "fp8-qwen3_moe", "channel-glm4_moe"])
def test_fp8_gives_what_its_decoded_values_give(tmp_path, name):
    QUANTISED[name].but(hidden_size=256, moe_intermediate_size=160, num_hidden_layers=2)(tmp_path / "fp8")
    config = json.loads((tmp_path / "fp8/config.json").read_text())
    rows, columns = config.pop("quantization_config").get("weight_block_size", (1, 1 << 12))
    tensors = tensors_in(tmp_path / "fp8")
    for key in [key for key in tensors if "weight_scale" in key]:
        weight = key[: key.index("_scale")]
        height, width = tensors[weight].shape
        scales = tensors.pop(key).float()[torch.arange(height) // rows][:, torch.arange(width) // columns]
        tensors[weight] = tensors[weight].float() * scales
    (tmp_path / "plain").mkdir()
    save_file(tensors, tmp_path / "plain/model.safetensors")
    edit_json(tmp_path / "plain/config.json", **config)

    copies = [make_copy(tmp_path / kind, "4bit", tmp_path / f"{kind}-copy") for kind in ("fp8", "plain")]
    np.testing.assert_array_equal(*(LLM(copy).logits(some_tokens(9)) for copy in copies))
    with pytest.raises(NoriaError, match=r"quantised already \(FP8\).*choose 4bit"):
        make_copy(tmp_path / "fp8", "8bit", tmp_path / "refused")


def test_bin_files_give_the_same_bytes_even_if_transposed(tmp_path):
    source = save_model(tmp_path / "source", **WIDE | {"intermediate_size": 131})
    state = {name: t.T.contiguous().T if "mlp" in name else t for name, t in state_of(source).items()}
    save_bin(source, tmp_path / "bin", state)
    copies = [make_copy(tmp_path / kind, "4bit", tmp_path / f"{kind}-copy") for kind in ("source", "bin")]
    assert digests(copies[0]) == digests(copies[1])


@pytest.mark.parametrize("level", LEVELS)
def test_awkward_blocks(tmp_path, level):
    source = save_model(tmp_path / "source", **WIDE)
    tensors = load_file(source / "model.safetensors")
    name = "model.layers.0.mlp.up_proj.weight"
    weight = tensors[name]
    weight[0], weight[1], weight[2], weight[3], weight[4] = 0, 1e-38, -9e5, 3e-6, 0.25
    weight[5, ::2], weight[5, 1::2], weight[6, 7] = 1, -1, 500
    save_file(tensors, source / "model.safetensors")
    errors = (decoded(make_copy(source, level, tmp_path / "copy"))[name] - weight).abs().amax(dim=1)
    assert (errors <= 0.13 * weight.abs().amax(dim=1) + 4e-6).all()


@pytest.mark.parametrize(
    ("name", "value", "phrase"),
    [
        ("model.layers.1.mlp.up_proj.weight", float("nan"), "not a finite"),
        ("model.norm.weight", -float("inf"), "not a finite"),
        ("model.layers.0.self_attn.k_proj.weight", 1e12, "too large"),
    ],
)
def test_a_bad_weight_is_named(tmp_path, name, value, phrase):
    source = save_model(tmp_path / "source", **WIDE)
    tensors = load_file(source / "model.safetensors")
    tensors[name].view(-1)[-3] = value
    save_file(tensors, source / "model.safetensors")
    with pytest.raises(NoriaError, match=f"{name} .*{phrase}"):
        make_copy(source, "4bit", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_what_would_not_shrink_is_refused(tmp_path, tiny):
    QUANTISED["mxfp4-gpt_oss"](tmp_path / "mxfp4")
    (tmp_path / "blob").write_bytes(b"GGUF" + bytes(20))
    copy = make_copy(save_model(tmp_path / "source", **WIDE), "8bit", tmp_path / "copy")
    refusals = {tmp_path / "mxfp4": "MXFP4", tmp_path / "blob": "GGUF", "org/repo:Q4_K_M": "GGUF"}
    for model, phrase in (refusals | {copy: "Q8_0", tiny: "no smaller"}).items():
        with pytest.raises(NoriaError, match=phrase):
            make_copy(model, "4bit", tmp_path / "refused")
    with pytest.raises(NoriaError, match="4bit or 8bit, not '2bit'"):
        LLM(tiny, compression="2bit")
    assert LLM(copy, compression="8bit").folder == copy


@pytest.mark.parametrize("shape", SHAPES)
def test_real_shapes_take_at_most_4_6_bits(tmp_path, shape):
    config = {key: value for key, value in SHAPES[shape].items() if key != "quantization_config"}
    edit_json(tmp_path / "config.json", **config)
    layout = _core.plan_copy(tmp_path, _core.Level.four_bits)
    assert 4.5 <= 8 * layout.compressed_bytes / layout.compressed_weights <= 4.6
    assert all(file.bytes < 1.01e9 or len(file.tensors) == 1 for file in layout.files)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["yi", "mistral3", "qwen3_next", "gpt_oss"])
def test_the_config_alone_tells_the_size(tmp_path, name, level):
    widened(name)(tmp_path / "source", torch.float32)
    (tmp_path / "config").mkdir()
    shutil.copy(tmp_path / "source/config.json", tmp_path / "config")
    edit_json(tmp_path / "config/config.json", dtype="float32")
    guess = estimate(tmp_path / "config", level, EngineSettings())
    real = LLM(make_copy(tmp_path / "source", level, tmp_path / "copy")).plan
    assert (guess.weight_bytes, guess.plan.format) == (real.weight_bytes, real.format)


def write_version_1(folder):
    """Every later release must open this, so never change it. Returns the weights that it stands for."""
    levels = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
    random = np.random.RandomState(1)
    header, data, weights = {}, b"", {}
    kinds = {f"model.layers.0.self_attn.{part}_proj.weight": "IQ4_NL" for part in "qkvo"}
    kinds |= {f"model.layers.0.mlp.{part}_proj.weight": "Q8_0" for part in ("gate", "up", "down")}
    kinds |= {"lm_head.weight": "Q5_0", "model.embed_tokens.weight": (64, 64), "model.norm.weight": (64,)}
    kinds |= {f"model.layers.0.{part}_layernorm.weight": (64,) for part in ("input", "post_attention")}
    for name, kind in kinds.items():
        if isinstance(kind, tuple):
            weights[name] = random.uniform(-1, 1, kind).astype("<f4")
            stored, entry = weights[name].tobytes(), {"dtype": "F32", "shape": kind}
        else:
            codes = random.randint(0, {"IQ4_NL": 16, "Q5_0": 32, "Q8_0": 256}[kind], (128, 32))
            scales = random.randint(1, 4, 128) / (1024 if kind != "Q5_0" else 128)
            stored = b""
            for scale, block in zip(scales, codes.tolist(), strict=True):
                stored += struct.pack("<e", scale)
                if kind == "Q5_0":
                    stored += struct.pack("<I", sum(code >> 4 << i for i, code in enumerate(block)))
                nibbles = [block[i] & 15 | (block[i + 16] & 15) << 4 for i in range(16)]
                stored += bytes(block if kind == "Q8_0" else nibbles)
            values = {"IQ4_NL": levels[codes % 16], "Q5_0": codes - 16, "Q8_0": codes.astype(np.int8)}[kind]
            weights[name] = (scales[:, None] * values).reshape(64, 64)
            name, entry = f"{name}.{kind}", {"dtype": "U8", "shape": [64, len(stored) // 64]}
        header[name] = entry | {"data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    folder.mkdir()
    text, shard = json.dumps(header).encode(), "model-00001-of-00001.safetensors"
    (folder / shard).write_bytes(struct.pack("<Q", len(text)) + text + data)
    edit_json(folder / "model.safetensors.index.json", weight_map=dict.fromkeys(header, shard))
    return weights


def test_version_1_opens_and_a_later_one_is_refused(tmp_path):
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
    model, tokens = reference_model(save_model(tmp_path / "plain", **sizes)), some_tokens(30, 64)
    model.load_state_dict({name: torch.tensor(w) for name, w in write_version_1(tmp_path / "copy").items()})
    settings = {"quant_method": "noria", "format_version": 1, "level": "4bit", "format": "IQ4_NL"}
    config = shutil.copy(tmp_path / "plain/config.json", tmp_path / "copy/config.json")
    edit_json(config, quantization_config=settings | {"tensor_formats": {"lm_head.weight": "Q5_0"}})
    expected = Yardstick(logits_of(model, tokens), logits_of(model.bfloat16(), tokens))
    assert expected.tolerances_from(LLM(tmp_path / "copy").logits(tokens)) < 2

    edit_json(config, quantization_config={"quant_method": "noria", "format_version": 7})
    with pytest.raises(NoriaError, match=r"format_version is 7.*up to version 1"):
        LLM(tmp_path / "copy")
