"""GGUF's types, split files, names and damage."""

import random
import struct

import gguf
import numpy as np
import pytest

from ggufs.writing import SIZE, write_llama
from noria import LLM, AutoModel, NoriaError
from noria.settings import EngineSettings
from support import json_from

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4"]
TOKENS = [3, 1, 4, 1, 5, 9]


def random_blocks(name, rows):
    """Random bytes, less the blocks whose scales are extreme. Returns the tensor and its values."""
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = rows * SIZE // values
    blocks = np.random.default_rng(1).integers(0, 256, (40 * count, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.quants.dequantize(blocks, kind)).max(axis=1)
    stored = blocks[(largest > 0.01) & (largest < 100)][:count].reshape(rows, -1)
    return (stored, kind), gguf.quants.dequantize(stored, kind)


@pytest.mark.parametrize("name", TYPES)
def test_a_type_decodes_to_the_bit(tmp_path, name):
    """The layer adds nothing, and so large an epsilon makes the last norm an exact power of two."""
    stored, values = random_blocks(name, SIZE)
    tensors = {"token_embd.weight": stored, "output.weight": np.eye(SIZE, dtype=np.float32)}
    path = write_llama(tmp_path / "m.gguf", {"attention.layer_norm_rms_epsilon": 2.0**60}, tensors, spread=0)
    np.testing.assert_array_equal(LLM(path).logits(range(SIZE)) * 2.0**30, values)


@pytest.mark.parametrize("name", TYPES)
def test_a_type_multiplies_as_its_values_do(tmp_path, name, each_instruction_set):
    stored, values = random_blocks(name, SIZE)
    own, plain = (
        write_llama(tmp_path / f"{i}", (), {"output.weight": t}) for i, t in enumerate([stored, values])
    )
    for tokens in (TOKENS[:1], range(40)):
        expected = LLM(plain).logits(tokens)
        assert (LLM(own).logits(tokens) - expected).std() < 0.01 * expected.std()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("whole") / "model.gguf")


def assert_same_model(path, whole):
    np.testing.assert_array_equal(LLM(path).logits(TOKENS), LLM(whole).logits(TOKENS))


def refusal(path, **options):
    with pytest.raises(NoriaError) as caught:
        LLM(path, **options)
    return str(caught.value)


def test_a_file_is_known_by_its_content(tmp_path, whole):
    assert_same_model(write_llama(tmp_path / "sha256-0a1b", {"general.alignment": 128}), whole)
    write_llama(tmp_path / "mmproj-F16.gguf", architecture="clip")
    (tmp_path / "notes.gguf").write_text("text")
    assert_same_model(tmp_path, whole)
    assert "not a GGUF" in refusal(tmp_path / "notes.gguf")
    write_llama(tmp_path / "other.gguf")
    assert '2 GGUF models; give the file of one: ["other.gguf","sha256-0a1b"]' in refusal(tmp_path)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_split_files(tmp_path, whole, small_first_shard):
    write_llama(tmp_path / "m.gguf", split_max_tensors=5, small_first_shard=small_first_shard)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) >= 3
    for path in (tmp_path, *parts):
        assert_same_model(path, whole)
    last = parts[-1].read_bytes()
    parts[-1].write_bytes(last[:-100])
    assert f"{parts[-1]} is truncated" in refusal(parts[0])
    parts[-1].write_bytes(parts[1].read_bytes())
    assert f"{parts[-1]} is not part" in refusal(parts[0])
    parts[-1].unlink()
    assert f"{parts[-1]} is missing" in refusal(parts[1])
    assert "must lie together" in refusal(parts[0].rename(tmp_path / "renamed"))


def test_the_commands_and_the_adapter_take_a_file(whole):
    assert json_from("plan", whole)["parameters"] == 9 * SIZE * SIZE + 3 * SIZE
    assert len(AutoModel.from_pretrained(whole).generate([TOKENS], max_new_tokens=2)[0]) == len(TOKENS) + 2
    assert "names its own architecture" in refusal(whole, family="llama")


def test_draft_layers_are_passed_over(tmp_path, whole):
    settings = {"block_count": 2, "nextn_predict_layers": 1}
    assert_same_model(
        write_llama(tmp_path / "m", settings, {"blk.1.nextn.enorm.weight": np.ones(3, "f")}), whole
    )


IQ2 = (np.zeros((SIZE, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)


@pytest.mark.parametrize(
    ("settings", "tensors", "phrase"),
    [
        ({}, {"blk.0.ffn_up.weight": IQ2}, "blk.0.ffn_up.weight has the type IQ2_XXS"),
        ({}, {"blk.0.ffn_up.weight": None}, "lacks the tensor blk.0.ffn_up.weight"),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(64, "f")}, '"blk.0.attn_q_norm.weight", which'),
        ({}, {"rope_freqs.weight": np.zeros(32, "f")}, "rope_freqs.weight has a value"),
        ({"feed_forward_length": 128}, {}, "but its metadata implies [128,256]"),
        ({"logit_scale": 2.0}, {}, "llama.logit_scale is 2.0"),
        ({"attention.causal": False}, {}, "llama.attention.causal is false"),
        ({"attention.head_count": [4]}, {}, "llama.attention.head_count is [4]"),
        ({"attention.head_count_kv": 3}, {}, "gives 4 heads"),
        ({"rope.scaling.type": "odd"}, {}, 'llama.rope.scaling.type is "odd"'),
        ({"rope.freq_base": float("nan")}, {}, "llama.rope.freq_base"),
        ({"block_count": None}, {}, "llama.block_count is missing"),
        ({"general.type": "adapter"}, {}, "general.type"),
        ({"prism.hadamard.version": 1}, {}, "prism.hadamard.version"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, settings, tensors, phrase):
    message = refusal(write_llama(tmp_path / "odd.gguf", settings, tensors))
    assert phrase in message and "odd.gguf" in message


def test_an_unknown_architecture_is_named(tmp_path):
    assert '"mamba", which Noria does not run' in refusal(write_llama(tmp_path / "m", architecture="mamba"))


def header(tensors=0, keys=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys) + struct.pack("<Q", 1) + b"k"


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (header(version=1), "version 1"),
        (header(version=3 << 24), "big-endian"),
        (header(tensors=1 << 63), "number of tensors"),
        (header(keys=1 << 20), "number of keys"),
        (header() + struct.pack("<IQ", 8, (1 << 64) - 1), "larger than the limit"),
        (header() + struct.pack("<IIQ", 9, 10, 1 << 61), "length of a list"),
        (header() + struct.pack("<IIQ", 9, 9, 1), "nests lists"),
        (header() + struct.pack("<I", 13), "unknown type 13"),
        (header(1, 0) + struct.pack("<IQQIQ", 2, 1 << 32, 1 << 32, 0, 0), "too large"),
        (header(1, 0) + struct.pack("<IQIQ", 1, 33, 8, 0), "not whole blocks"),
        (header(), "truncated inside its header"),
    ],
)
def test_limits(tmp_path, data, phrase):
    (tmp_path / "m").write_bytes(data)
    assert phrase in refusal(tmp_path / "m")


def test_a_plan_needs_only_the_header(tmp_path, whole):
    (tmp_path / "m").write_bytes(whole.read_bytes()[:2000])
    assert EngineSettings().plan(tmp_path / "m").weight_bytes == LLM(whole).plan.weight_bytes
    assert "is truncated: it has 2000 of" in refusal(tmp_path / "m")


def test_a_mutated_header_runs_or_is_refused(tmp_path):
    path = write_llama(tmp_path / "m", {"tokenizer.ggml.tokens": ["a", "b"], "rope.dimension_count": 64})
    original = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
    chance = random.Random(0)
    refused = 0
    for _ in range(600):
        data = bytearray(original)
        for _ in range(chance.choice([1, 1, 3])):
            data[chance.randrange(len(data))] = chance.choice(
                [0, 1, 2, 8, 9, 127, 255, chance.randrange(256)]
            )
        with path.open("r+b") as file:
            file.write(data)
        try:
            LLM(path, threads=1).logits([1])
        except NoriaError:
            refused += 1
    assert 300 < refused < 600
