"""PyTorch's .bin files give the logits of their safetensors copies, and are read only as data."""

import os
import pickle
import random
import zipfile

import pytest
import torch

from noria import LLM, NoriaError
from support import assert_refused, reference_model, run_noria, save_model, some_tokens
from torch_files import SINGLE, rezip, save_bin, state_of, tensor_pickle, text

KEY = "model.layers.1.mlp.up_proj.weight"
each_format = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])


def logits(folder):
    return LLM(folder).logits(some_tokens(9)).tobytes()


def refusal(path):
    with pytest.raises(NoriaError) as caught:
        LLM(path.parent)
    assert path.name in str(caught.value)
    return str(caught.value)


@each_format
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("family", "tied"), [("llama", False), ("llama", True), ("gpt2", True)])
def test_logits_match_the_safetensors_copy(tmp_path, family, tied, dtype, legacy):
    source = save_model(tmp_path / "source", family, dtype, tie_word_embeddings=tied)
    state = reference_model(source, dtype).state_dict()  # A tied head is in it, on the embedding's storage.
    for shards in (1, 3):
        path = save_bin(source, tmp_path / str(shards), state, legacy, shards)
        assert logits(path.parent) == logits(source)


@each_format
def test_views_of_one_storage(tiny, tmp_path, legacy):
    state = state_of(tiny)
    pieces = torch.cat([torch.zeros(5), *(tensor.flatten() for tensor in state.values())])[5:]
    pieces = pieces.split([tensor.numel() for tensor in state.values()])
    views = {name: piece.view_as(state[name]) for name, piece in zip(state, pieces, strict=True)}
    assert logits(save_bin(tiny, tmp_path, views, legacy).parent) == logits(tiny)


@each_format
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_parameters_in_any_binary_protocol(tiny, tmp_path, legacy, protocol):
    state = {name: torch.nn.Parameter(tensor) for name, tensor in state_of(tiny).items()}
    state[KEY].is_initialized = True
    assert logits(save_bin(tiny, tmp_path, state, legacy, pickle_protocol=protocol).parent) == logits(tiny)


def test_zip64_records_and_a_comment(tiny, tmp_path, monkeypatch):
    path = save_bin(tiny, tmp_path)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    rezip(path, comment=b"PK\5\6 is not always an end record")
    assert b"\xff" * 8 in path.read_bytes()[-2000:]
    assert logits(tmp_path) == logits(tiny)


@each_format
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_transposed_matrices(tmp_path, family, legacy):
    source = save_model(tmp_path / "source", family)
    state = state_of(source)
    state |= {name: w.T.contiguous().T for name, w in state.items() if w.ndim == 2 and ".mlp." in name}
    actual = LLM(save_bin(source, tmp_path / "bin", state, legacy).parent).logits(some_tokens(9))
    assert actual == pytest.approx(LLM(source).logits(some_tokens(9)), abs=1e-2)


def test_a_scattered_tensor_is_named(tiny, tmp_path):
    state = state_of(tiny)
    state[KEY] = state[KEY].repeat_interleave(2, 1)[:, ::2]
    message = refusal(save_bin(tiny, tmp_path, state))
    assert KEY in message and "contiguous" in message


@each_format
def test_an_unused_tensor_may_be_scattered_or_empty(tiny, tmp_path, legacy):
    unused = [torch.ones(1, dtype=torch.bool).expand(4, 4), torch.ones(0, 3)]
    state = state_of(tiny) | {f"model.layers.{i}.self_attn.rotary_emb.inv_freq": unused[i] for i in (0, 1)}
    assert logits(save_bin(tiny, tmp_path, state, legacy).parent) == logits(tiny)


@each_format
@pytest.mark.parametrize(("dtype", "name"), [(torch.int64, "I64"), (torch.uint16, "U16")])
def test_types_have_their_safetensors_names(tiny, tmp_path, dtype, name, legacy):
    state = state_of(tiny) | {KEY: torch.zeros(131, 78, dtype=dtype)}
    assert f'"{name}"' in refusal(save_bin(tiny, tmp_path, state, legacy))


def test_safetensors_are_preferred(tiny, own_tiny):
    (own_tiny / SINGLE).write_text("not read")
    assert logits(own_tiny) == logits(tiny)


@each_format
def test_a_foreign_global_is_named_and_not_run(tiny, tmp_path, legacy):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save_bin(tiny, tmp_path, state_of(tiny) | {"extra": MakesFolder()}, legacy)
    assert_refused(run_noria("run", tmp_path, "Hi"), SINGLE, '"posix.mkdir"', "runs no code")
    assert not (tmp_path / "ran").exists()


def with_pickle(data):
    return lambda path: rezip(path, {"data.pkl": data, "data/0": bytes(24)})


FAULTS = [
    ("git lfs pull", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n")),
    ("not a PyTorch file", lambda path: path.write_text("<!DOCTYPE html><p>Not found")),
    ("a pickle, but not a PyTorch file", lambda path: path.write_bytes(pickle.dumps({}))),
    ("without data.pkl", lambda path: rezip(path, {"data.pkl": None})),
    ('encrypted entry "any folder/data.pkl"', lambda path: rezip(path, compression=zipfile.ZIP_DEFLATED)),
    ('byte order "big"', lambda path: rezip(path, {"byteorder": b"big"})),
    ('storage "1" is missing', lambda path: rezip(path, {"data/1": None})),
    ('storage "1" has the wrong size', lambda path: rezip(path, {"data/1": b"1234"})),
    ('"model" is not a tensor', lambda path: torch.save({"model": {"w": torch.ones(1)}}, path)),
    ("does not hold a dictionary", lambda path: torch.save(torch.ones(1), path)),
    ("negated", lambda path: torch.save({"w": torch.ones(1)._neg_view()}, path)),
    ("opcode INST", with_pickle(b"(icollections\nCounter\n.")),
    ("nests deeper", with_pickle(b")" + b"\x85" * 10**6)),
    ("nests deeper", with_pickle(b"(" * 10**6)),
    ("nests deeper", with_pickle(b")" + b"q\0h\0\x86" * 100)),  # Each level would double a copy.
    ("stacks more than", with_pickle(b"N" * 10**6)),
    ("holds more than", with_pickle(b"]" + b"Na" * (7 << 20))),
    ("larger than the limit", with_pickle(b"\x80\x02" * (17 << 20))),
    ("string longer than", with_pickle(text("a" * 5000))),
    ("is damaged", with_pickle(b"Nr\xff\xff\xff\xff.")),
    ("is damaged", with_pickle(b"h\7.")),
    ("is not a tensor", with_pickle(b"}q\0" + text("itself") + b"h\0s.")),
    ("as torch.save writes", with_pickle(tensor_pickle(strides=(-3, 1)))),
    ("16 dimensions", with_pickle(tensor_pickle(shape=[1] * 17, strides=[1] * 17))),
    ("past the end", with_pickle(tensor_pickle(offset=1))),
    ("past the end", with_pickle(tensor_pickle(offset=1 << 62))),
    ("past the end", with_pickle(tensor_pickle(shape=(5, 1), strides=(1 << 62, 1)))),
    ("past the end", with_pickle(tensor_pickle(elements=(1 << 62) + 6))),
]


@pytest.mark.parametrize(("phrase", "damage"), FAULTS, ids=[phrase for phrase, _ in FAULTS])
def test_a_fault_is_named(tiny, tmp_path, phrase, damage):
    path = save_bin(tiny, tmp_path)
    damage(path)
    assert phrase in refusal(path)


def test_an_ordered_dict_as_python_2_wrote_it(tiny, tmp_path):
    class Pairs:
        def __reduce__(self):
            return type(state_of(tiny)), ([list(item) for item in state_of(tiny).items()],)

    assert logits(save_bin(tiny, tmp_path, Pairs(), legacy=True).parent) == logits(tiny)


@each_format
def test_a_truncated_file_says_so(tiny, tmp_path, legacy):
    path = save_bin(tiny, tmp_path, legacy=legacy)
    size = path.stat().st_size
    for length in [*range(size - 1, size - 200, -9), size // 2, *range(4000, 0, -37), 3, 0]:
        os.truncate(path, length)
        assert "truncated" in refusal(path)


@each_format
def test_random_damage_never_crashes(tiny, tmp_path, legacy):
    path = save_bin(tiny, tmp_path, legacy=legacy)
    intact = path.read_bytes()
    chance = random.Random(0)
    for _ in range(300):
        data = bytearray(intact)
        data[chance.randrange(0 if legacy else -2000, 3500)] = chance.randrange(256)
        path.write_bytes(data)
        try:
            LLM(tmp_path).logits([5, 6])
        except NoriaError as error:
            assert tmp_path.name in str(error) or "not finite" in str(error)
