"""Damaged checkpoints and bad prompts end in one short line and a failing exit status."""

import json
import os
import struct

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from noria import LLM, NoriaError
from support import assert_refused, edit_json, json_from, run_noria

KEY = "model.layers.1.mlp.up_proj.weight"


def shard_of(folder):
    return folder / json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][KEY]


def edit_tensors(path, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    edit(tensors)
    save_file(tensors, path)


def edit_header(path, **changes):
    data = path.read_bytes()
    (length,) = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + length])
    header[KEY] |= changes
    write_header(path, json.dumps(header).encode(), data[8 + length :])


def write_header(path, text, data=b""):
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


SHARD_FAULTS = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size - 1),
    "truncated inside its header": lambda path: os.truncate(path, 3),
    "No such file": lambda path: path.unlink(),
    "not a regular file": replace_with_pipe,
    "git lfs pull": lambda path: path.write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    ),
    "not a safetensors file": lambda path: path.write_text("<!DOCTYPE html><p>Not found"),
    "not valid UTF-8 JSON": lambda path: write_header(path, b'{"\xff": '),
    "nests deeper": lambda path: write_header(path, b'{"a":' + b"[" * 10**6),
    "bad header": lambda path: edit_header(path, shape=[-1, 78]),
    "overlap or leave a gap": lambda path: edit_header(path, data_offsets=[1, 2]),
    "but its shape and type need": lambda path: edit_header(path, dtype="F16"),
    'type "I32"': lambda path: edit_header(path, dtype="I32"),
    "shape [78,131], but config.json implies [131,78]": lambda path: edit_header(path, shape=[78, 131]),
    "extra.bias": lambda path: edit_tensors(path, lambda t: t.update({"extra.bias": torch.ones(3)})),
}


@pytest.mark.parametrize("phrase", SHARD_FAULTS)
def test_a_damaged_shard_is_named(own_tiny, phrase):
    shard = shard_of(own_tiny)
    SHARD_FAULTS[phrase](shard)
    assert_refused(run_noria("run", own_tiny, "Hi"), shard.name, phrase)


def test_a_missing_tensor_is_named(own_tiny):
    edit_tensors(shard_of(own_tiny), lambda tensors: tensors.pop(KEY))
    assert_refused(run_noria("run", own_tiny, "Hi"), own_tiny.name, KEY)


def test_weights_that_are_not_numbers_give_no_answer(own_tiny):
    edit_tensors(shard_of(own_tiny), lambda tensors: tensors[KEY][3].fill_(torch.nan))
    assert_refused(run_noria("run", own_tiny, "Hi"), "not finite")


@pytest.mark.parametrize("name", ["../model.safetensors", "/etc/hostname"])
def test_a_shard_cannot_lie_outside_the_folder(own_tiny, name):
    edit_json(own_tiny / "model.safetensors.index.json", weight_map={KEY: name})
    assert_refused(run_noria("run", own_tiny, "Hi"), name, "not a file in the model's folder")


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"model_type": "mamba"}, '"mamba"'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"quantization_config": {"quant_method": "hqq"}}, '"hqq"'),
        ({"rope_scaling": {"type": "spiral"}}, '"spiral"'),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"hidden_act": "mish"}, '"mish"'),
        ({"hidden_size": "78"}, "hidden_size"),
        ({"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ({"num_key_value_heads": 4}, "KV heads"),
    ],
)
def test_a_setting_that_noria_lacks_is_named(own_tiny, changes, phrase):
    edit_json(own_tiny / "config.json", **changes)
    with pytest.raises(NoriaError, match=phrase):
        LLM(own_tiny)


def test_a_sampling_setting_that_noria_lacks_is_named(own_tiny):
    edit_json(own_tiny / "generation_config.json", no_repeat_ngram_size=3)
    assert_refused(run_noria("run", own_tiny, "Hi"), "generation_config.json", "no_repeat_ngram_size")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json"])
def test_a_damaged_side_file_is_named(own_tiny, name):
    (own_tiny / name).write_text("{")
    assert_refused(run_noria("run", own_tiny, "Hi"), name)


def test_side_files_may_have_a_byte_order_mark_and_crlf(tiny, own_tiny):
    for path in [*own_tiny.glob("*.json"), own_tiny / "chat_template.jinja"]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert LLM(own_tiny).generate("Hi", max_tokens=5) == LLM(tiny).generate("Hi", max_tokens=5)


def test_random_damage_to_a_header_never_crashes(own_tiny):
    shard = shard_of(own_tiny)
    intact = shard.read_bytes()
    expected = LLM(own_tiny).logits([5, 6]).tobytes()

    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, 7 + struct.unpack("<Q", intact[:8])[0]), st.integers(0, 255))
    def check(offset, value):
        shard.write_bytes(intact[:offset] + bytes([value]) + intact[offset + 1 :])
        try:
            assert LLM(own_tiny).logits([5, 6]).tobytes() == expected
        except NoriaError as error:
            assert own_tiny.name in str(error)

    check()


@pytest.mark.parametrize("prompt", [b"a" * 300, b"a" * 200_000, b" " * 200_000])
def test_a_prompt_past_the_context(tiny, prompt):
    assert_refused(run_noria("run", tiny, "--raw", stdin=prompt), "context of 256")


@pytest.mark.parametrize("character", [b"a", b"=", "水".encode()])
def test_a_repeated_character_past_a_real_context(gpt2, character):
    assert_refused(run_noria("run", gpt2, stdin=character * 200_000), "context of 1024")


def test_an_empty_prompt_file(tiny):
    assert_refused(run_noria("run", tiny, stdin=b"\n"), "empty")


def test_an_answer_is_printed_in_any_locale(tiny):
    done = run_noria("run", tiny, "Hi", "--max-tokens", 40, PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and not done.stdout.isascii()


def test_a_prompt_past_the_size_limit(tiny):
    assert_refused(run_noria("run", tiny, stdin=b"a" * (5 << 20)), "limit of 4.0 MiB")


def test_a_prompt_that_is_not_utf8(tiny):
    assert_refused(run_noria("run", tiny, stdin=b"caf\xe9"), "UTF-8")
    assert_refused(run_noria("run", tiny, b"caf\xe9"), "UTF-8")
    assert_refused(run_noria("run", tiny, "Hi", "--system", b"caf\xe9"), "UTF-8")


def test_a_prompt_file_may_have_a_byte_order_mark_and_crlf(tiny):
    options = ["run", tiny, "--raw", "--max-tokens", 4]
    saved = json_from(*options, stdin=b"\xef\xbb\xbfOne\r\ntwo\rthree\r\n")
    assert saved["token_ids"] == json_from(*options, "One\ntwo\nthree")["token_ids"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--memory", "lots"], "not a size"),
        (["--threads", "0"], "threads"),
        (["--threads", "100000"], "limit of 1024"),
        (["--context", "257"], "limit of 256"),
        (["--top-p", "2"], "top_p"),
    ],
)
def test_a_bad_option(tiny, arguments, phrase):
    assert_refused(run_noria("run", tiny, "Hi", *arguments), phrase)


def test_a_model_that_is_not_a_folder(tiny, tmp_path):
    assert_refused(run_noria("run", tmp_path / "absent", "Hi"), "no folder")
    assert_refused(run_noria("run", "~nobody-at-all/model", "Hi"), "no folder")
    assert_refused(run_noria("run", tiny / "config.json", "Hi"), "is a file")
    assert_refused(run_noria("run", tmp_path, "Hi"), "config.json")


def test_an_instruction_set_that_the_machine_lacks(tiny):
    assert_refused(run_noria("run", tiny, "Hi", NORIA_ISA="mmx"), "mmx", "portable")
