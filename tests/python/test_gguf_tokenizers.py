"""A GGUF's own tokenizer, against the libraries that made it and against llama.cpp."""

import pytest
from sentencepiece import SentencePieceProcessor

from ggufs import llama_cpp_peer
from ggufs.vocabularies import byte_pairs, pieces, write_with
from noria import LLM, NoriaError
from noria.tokenizer import Tokenizer
from noria.tokenizer.gguf_splits import SPLITS
from vocabularies import TEXTS, byte_level_tokenizer, sentencepiece_model

MARKED = [
    "<|im_start|>user\nHi  there<|im_end|> \n<think>a[PAD403]",
    "a </s>  b<|im_end|><|im_end|>",
    "",
    " ",
]
# llama.cpp only approximates Kimi's pattern, which test_tokenizers.py holds to tiktoken.
KINDS = {
    "pieces": pieces,
    "pieces-bare": lambda: pieces(add_space_prefix=False, add_bos_token=False, add_eos_token=True),
    **{name: lambda name=name: byte_pairs(pre=name) for name in SPLITS if name != "kimi-k2"},
}


def test_pieces_match_sentencepiece(tmp_path):
    tokenizer = Tokenizer(write_with(tmp_path / "m", pieces()))
    model = SentencePieceProcessor(model_proto=sentencepiece_model())
    for text in TEXTS:
        assert tokenizer.encode(text, True) == model.encode(text, add_bos=True)
        assert tokenizer.decode(model.encode(text)) == model.decode(model.encode(text))
    assert tokenizer.encode("<s>Hi", True) == tokenizer.encode("Hi", True)


def test_byte_pairs_decode_to_their_text(tmp_path):
    tokenizer = Tokenizer(write_with(tmp_path / "m", byte_pairs()))
    for text in TEXTS:
        ids = tokenizer.encode(text, True)
        assert tokenizer.decode(ids) == byte_level_tokenizer().decode(ids) == text
    assert tokenizer.decode(tokenizer.encode("<|im_start|>é<think>", False)) == "é<think>"


@llama_cpp_peer.needs_llama_cpp
@pytest.mark.parametrize("kind", KINDS)
def test_ids_match_llama_cpp(tmp_path, kind):
    path = write_with(tmp_path / "m", KINDS[kind]())
    tokenizer = Tokenizer(path)
    texts = [*TEXTS, *(f"x{text}" for text in MARKED), "", " "]
    assert [tokenizer.encode(text, True) for text in texts] == llama_cpp_peer.token_ids(path, texts)


def test_the_template_end_tokens_and_sampling_are_the_files(tmp_path):
    vocabulary = pieces(eot_token_id=77)
    ids = vocabulary["tokenizer.ggml.tokens"].index
    llm = LLM(write_with(tmp_path / "m", vocabulary))
    assert llm.end_tokens == [ids("</s>"), 77, ids("<|im_end|>")]
    assert llm.tokenize("a") == [ids("<|im_start|>"), *llm.tokenize("a", raw=True)[1:], ids("</s>")]
    hot = LLM(write_with(tmp_path / "hot", vocabulary | {"general.sampling.temp": 50.0}))
    answers = [{tuple(m.generate("a", max_tokens=4, seed=s).token_ids) for s in range(3)} for m in (llm, hot)]
    assert [len(distinct) for distinct in answers] == [1, 3]


@pytest.mark.parametrize(
    ("vocabulary", "changes", "phrase"),
    [
        (byte_pairs, {"pre": "odd"}, "tokenizer.ggml.pre is 'odd'"),
        (byte_pairs, {"pre": None}, "tokenizer.ggml.pre is missing"),
        (byte_pairs, {"merges": None}, "merges is missing"),
        (byte_pairs, {"model": "bert"}, "tokenizer.ggml.model is 'bert'"),
        (pieces, {"scores": [1.0]}, "one score for each token"),
        (pieces, {"scores": ["a"]}, "not a list of finite numbers"),
        (pieces, {"add_bos_token": "yes"}, "add_bos_token is 'yes'"),
    ],
)
def test_refusals(tmp_path, vocabulary, changes, phrase):
    with pytest.raises(NoriaError, match=f"odd.gguf: .*{phrase}"):
        LLM(write_with(tmp_path / "odd.gguf", vocabulary(**changes)))
