"""The tokenizer and the config that come with an AutoModel."""

import copy
import pickle
import shutil

import pytest
import torch
import transformers

from ggufs.vocabularies import byte_pairs, write_with
from noria import AutoModel
from support import edit_json, save_model
from vocabularies import (
    QWEN_MARKS,
    QWEN_PATTERN,
    TEXTS,
    save_pieces,
    save_tiktoken,
    tiktoken_encoding,
)


def test_the_tokenizer_is_transformers_and_needs_no_card(tiny, tmp_path):
    model = AutoModel.from_pretrained(tiny).eval()
    stock = transformers.AutoTokenizer.from_pretrained(tiny)
    tokenizer, expected = model.tokenizer, stock(["Hi"], return_tensors="pt")["input_ids"]
    assert isinstance(tokenizer, type(stock))
    for ids in (
        tokenizer(["Hi"], return_tensors="pt")["input_ids"].cuda(),
        tokenizer(["Hi"], return_tensors="pt").to("cuda:0").input_ids,
        tokenizer.encode("Hi", return_tensors="pt")[:, :9].to(torch.device("cuda"), torch.int64),
        copy.deepcopy(tokenizer("Hi", return_tensors="pt")).input_ids,
    ):
        assert torch.equal(ids, expected)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], return_tensors="pt").to("cuda")
    assert model.generate(chat, max_new_tokens=1).cuda().shape[1] == chat.input_ids.shape[1] + 1
    assert (repr(ids), f"{ids[0, 0]:4d}") == (repr(expected), f"{expected[0, 0]:4d}")

    torch.save(ids, tmp_path / "ids.pt")
    assert torch.equal(torch.load(tmp_path / "ids.pt", weights_only=True), expected)
    assert pickle.loads(pickle.dumps(tokenizer))("Hi") == stock("Hi")
    for name, each in (("own", tokenizer), ("stock", stock)):
        each.save_pretrained(tmp_path / name)
    assert len({(tmp_path / name / "tokenizer_config.json").read_text() for name in ("own", "stock")}) == 1


@pytest.fixture(scope="module")
def large_vocabulary(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("large_vocabulary"), vocab_size=1000)


def with_code(folder, declared):
    (folder / "code.py").write_text("raise SystemExit('it ran')")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": [f"code.{declared}", None]})
    return AutoModel.from_pretrained(folder)


def test_a_tiktoken_tokenizer_that_is_code_has_a_stand_in(large_vocabulary, tmp_path):
    folder = save_tiktoken(shutil.copytree(large_vocabulary, tmp_path / "model"), "QWenTokenizer")
    tokenizer = with_code(folder, "QWenTokenizer").tokenizer
    text = f"{TEXTS[0]}<|im_end|> 水车"
    ids = tokenizer([text], return_tensors="pt", truncation=True, max_length=128)["input_ids"].cuda()
    assert ids[0].tolist() == tiktoken_encoding(QWEN_PATTERN, QWEN_MARKS).encode(text, allowed_special="all")
    assert tokenizer.decode(ids[0]) == text
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == [text.replace("<|im_end|>", "")]


def test_a_sentencepiece_tokenizer_that_is_code_has_a_stand_in(large_vocabulary, tmp_path):
    folder = shutil.copytree(large_vocabulary, tmp_path / "model")
    pieces = save_pieces(folder, "llama", "InternLMTokenizer", pad_token="</s>", padding_side="left")
    model = with_code(folder, "InternLMTokenizer")
    batch = model.tokenizer(TEXTS, padding=True)
    for text, ids, mask in zip(TEXTS, batch.input_ids, batch.attention_mask, strict=True):
        assert ids == [2] * mask.count(0) + [1, *pieces.encode(text)]
        assert model.tokenizer.decode(ids, skip_special_tokens=True) == pieces.decode(ids)


def test_a_gguf_file_has_a_config_and_a_tokenizer(tmp_path):
    model = AutoModel.from_pretrained(write_with(tmp_path / "model.gguf", byte_pairs()))
    assert model.config.num_hidden_layers == model.llm.plan.layers
    assert model.generation_config.eos_token_id == model.llm.end_tokens
    tokens = model.tokenizer(["Hello"], add_special_tokens=False)
    assert tokens.input_ids == [model.llm.tokenizer.encode("Hello", add_start=False)]
    assert (
        model.generate(tokens, max_new_tokens=1)[0][-1:]
        == model.llm.generate(tokens.input_ids[0], max_tokens=1).token_ids
    )


def test_a_config_that_is_code_is_read_as_data(own_tiny):
    edit_json(own_tiny / "config.json", model_type="own", auto_map={"AutoConfig": "code.Config"})
    (own_tiny / "code.py").write_text("raise SystemExit('it ran')")
    model = AutoModel.from_pretrained(own_tiny, family="llama")
    assert model.config.hidden_size == 78 and model.tokenizer("a").input_ids[0] == 0
