"""Each kind of vocabulary file, against transformers, SentencePiece and tiktoken."""

import random
import unicodedata
from codecs import BOM_UTF8

import pytest
import tokenizers
import transformers

from noria import NoriaError
from noria.tokenizer import Tokenizer
from support import edit_json, run_python
from vocabularies import (
    PIECES,
    TEXTS,
    TIKTOKEN_FAMILIES,
    byte_level_tokenizer,
    listed,
    ranks,
    save_files,
    save_pieces,
    save_tiktoken,
    sentencepiece_model,
    tiktoken_encoding,
    tiktoken_text,
)

MARKED = [*TEXTS, *(f"{text}</s>{text} <|end|> \n{text}<think>a" for text in TEXTS)]
ROLES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def added(first):
    return listed(["<|end|>"], first, rstrip=True) | listed(["<think>"], first + 1, special=False)


def assert_matches_transformers(folder):
    ours, theirs = Tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for text in MARKED:
        assert ours.encode(text, False) == theirs.encode(text, add_special_tokens=False), text
        assert ours.encode(text, True) == (ids := theirs.encode(text)), text
        assert ours.decode([*ids, 10_000]) == theirs.decode(ids, skip_special_tokens=True), text
    assert theirs.eos_token_id in ours.end_tokens


@pytest.mark.parametrize(
    "declared",
    [
        None,
        "Qwen2Tokenizer",
        "LlamaTokenizerFast",
        "GPT2Tokenizer",
        "CodeGenTokenizer",
        "PreTrainedTokenizerFast",
    ],
)
@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "llama4",
        "qwen2",
        "qwen2_moe",
        "qwen3",
        "qwen3_moe",
        "qwen3_next",
        "qwen3_5",
        "qwen3_5_text",
        "qwen3_5_moe",
        "mistral",
        "mixtral",
        "mistral3",
        "phi",
        "phi3",
        "glm",
        "glm4",
        "glm4_moe",
        "deepseek_v2",
        "deepseek_v3",
        "gpt_oss",
    ],
)
def test_a_byte_level_tokenizer_json_matches_transformers(tmp_path, model_type, declared):
    tokenizer = byte_level_tokenizer()
    size, marks = tokenizer.get_vocab_size(), [*ROLES.values(), "<|endoftext|>"]
    tokenizer.add_special_tokens(marks)
    files = {"tokenizer.json": tokenizer.to_str().encode()}
    decoder = listed(marks, size) | added(size + len(marks))
    save_files(
        tmp_path, files, model_type, declared, added_tokens_decoder=decoder, add_bos_token=True, **ROLES
    )
    assert_matches_transformers(tmp_path)


SPACINGS = [{}, {"legacy": True}, {"legacy": False}, {"legacy": True, "add_prefix_space": False}]
PIECE_FAMILIES = [
    *((model_type, "LlamaTokenizer") for model_type in ("llama", "mistral", "mixtral", "phi3")),
    *((model_type, "GemmaTokenizer") for model_type in ("gemma", "gemma2", "gemma3_text")),
]


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(("model_type", "declared"), PIECE_FAMILIES)
def test_sentencepiece_families_match_transformers(tmp_path, model_type, declared, spacing, converted):
    settings = ROLES | spacing | {"added_tokens_decoder": listed(["<unk>", "<s>", "</s>"]) | added(PIECES)}
    trained = {"add_dummy_prefix": declared == "LlamaTokenizer"}
    save_pieces(tmp_path, model_type, declared, trained, add_bos_token=True, **settings)
    if converted:
        # Published files mark words in the normaliser, which some classes overrule.
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
        normalizers, tokenizer.pre_tokenizer = tokenizers.normalizers, None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        (tmp_path / "tokenizer.model").write_text("never read")
    assert_matches_transformers(tmp_path)


@pytest.mark.parametrize(
    ("declared", "spaced", "settings", "start"),
    [
        ("LlamaTokenizer", False, {"add_bos_token": False}, []),  # Yi
        ("BaichuanTokenizer", False, {"add_bos_token": False}, []),
        ("BaiChuanTokenizer", True, {"add_bos_token": False}, []),
        ("InternLMTokenizer", False, {}, [1]),
        ("InternLM2Tokenizer", False, {}, [1]),
        ("ChatGLMTokenizer", True, {}, [PIECES + 1, PIECES + 3]),
    ],
)
def test_raw_text_matches_sentencepiece(tmp_path, declared, spaced, settings, start):
    model = save_pieces(tmp_path, "llama", declared, {"add_dummy_prefix": spaced}, **settings)
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.template is None and tokenizer.end_tokens == [2]
    for text in TEXTS:
        ids = model.encode(text)
        assert tokenizer.encode(text, True) == start + ids
        assert tokenizer.encode(f"{text}</s>{text}", False) == [*ids, 2, *ids]
        assert tokenizer.decode([*start, *ids, 0, 2, 10_000]) == text


def test_added_tokens_json_is_read(tmp_path):
    model = save_pieces(tmp_path, "llama", "LlamaTokenizer", eos_token="<|im_end|>")
    edit_json(tmp_path / "added_tokens.json", **{"<|im_end|>": PIECES, "<tool>": PIECES + 1})
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.encode("Hello<tool><|im_end|>", True) == [1, *model.encode("Hello"), PIECES + 1, PIECES]
    assert tokenizer.decode([PIECES, PIECES + 1]) == "<tool>" and tokenizer.end_tokens == [PIECES]


@pytest.mark.parametrize("untidy", [False, True])
@pytest.mark.parametrize("declared", TIKTOKEN_FAMILIES)
def test_raw_text_matches_tiktoken(tmp_path, declared, untidy):
    _, pattern, marks, start, ends = TIKTOKEN_FAMILIES[declared]
    data = BOM_UTF8 + b"\r\n" + tiktoken_text().replace(b"\n", b" \r\n\r\n") if untidy else None
    tokenizer, encoding = (
        Tokenizer(save_tiktoken(tmp_path, declared, data)),
        tiktoken_encoding(pattern, marks),
    )
    assert tokenizer.template is None and tokenizer.end_tokens == [len(ranks()) + end for end in ends]
    for text in TEXTS:
        normal = unicodedata.normalize("NFC", text) if declared == "QWenTokenizer" else text
        ids = encoding.encode(start + normal + "".join(marks[::-1]) + normal, allowed_special="all")
        for opening in ("", start):
            assert tokenizer.encode(opening + text + "".join(marks[::-1]) + text, True) == ids
        assert tokenizer.decode([*ids, 10_000]) == normal * 2


def test_a_very_long_run_of_spaces_is_encoded(tmp_path):
    tokenizer, text = Tokenizer(save_tiktoken(tmp_path, "QWenTokenizer")), " " * 1_100_000 + "a"
    assert tokenizer.decode(tokenizer.encode(text, True)) == text


@pytest.mark.parametrize(
    "declared", ["QWenTokenizer", "LlamaTokenizer", "ChatGLMTokenizer", "InternLMTokenizer"]
)
def test_streamed_pieces_join_to_the_whole_text(tmp_path, declared):
    if declared == "QWenTokenizer":
        save_tiktoken(tmp_path, declared)
    else:
        save_pieces(tmp_path, "llama", declared, {"add_dummy_prefix": declared != "InternLMTokenizer"})
    tokenizer = Tokenizer(tmp_path)
    ids = tokenizer.encode("".join(TEXTS)[:200], True)
    assert b"".join(map(tokenizer.token_bytes, ids)).decode().lstrip() == tokenizer.decode(ids)
    for cut in range(len(ids)):
        if "\ufffd" not in (prompt := tokenizer.decode(ids[:cut])):
            detokenizer = tokenizer.detokenizer(ids[:cut])
            pieces = [detokenizer.add(each) for token in ids[cut:] for each in (token, 10_000)]
            assert prompt + "".join(pieces) == tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda data: b"", "not a tiktoken file"),
        (lambda data: sentencepiece_model(), "not a tiktoken file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: data.replace(b" 7\n", b"! 7\n"), "line 8"),
        (lambda data: data[:-2], "gap or a repeat"),
        (lambda data: data.replace(b"IQ== ", b"ISEhISE= "), "single bytes"),
        (lambda data: b"".join(data.splitlines(True)[:300]), "cut short"),
    ],
)
def test_a_damaged_tiktoken_file_is_named(tmp_path, damage, phrase):
    save_tiktoken(tmp_path, "ChatGLM4Tokenizer", damage(tiktoken_text()))
    edit_json(tmp_path / "config.json", eos_token_id=len(ranks()), padded_vocab_size=512)
    with pytest.raises(NoriaError, match=f"tokenizer.model.*{phrase}"):
        Tokenizer(tmp_path)


def test_a_damaged_sentencepiece_file_is_named_or_harmless(tmp_path):
    save_pieces(tmp_path, "llama", "LlamaTokenizer")
    intact, chance = sentencepiece_model(), random.Random(0)
    for data in (b"", intact[:1000], b"<html>", tiktoken_text()):
        (tmp_path / "tokenizer.model").write_bytes(data)
        with pytest.raises(NoriaError, match=r"tokenizer\.model.*not a SentencePiece file"):
            Tokenizer(tmp_path)
    for _ in range(300):
        data = bytearray(intact)
        data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "tokenizer.model").write_bytes(data)
        try:
            tokenizer = Tokenizer(tmp_path)
        except NoriaError as error:
            assert "tokenizer.model" in str(error)
        else:
            tokenizer.decode([*tokenizer.encode(TEXTS[2], True), *range(PIECES)])


@pytest.mark.parametrize(
    ("model_type", "declared", "settings", "phrase"),
    [
        ("llama", "OddTokenizer", {}, "tokenizer class OddTokenizer"),
        ("odd", None, {}, "tokenizer of odd models"),
        ("llama", None, {"added_tokens_decoder": {"x": {}}}, "tokenizer_config.json: each added token"),
        ("llama", None, {"bos_token": "<odd>"}, "<odd>, which is not a token"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, model_type, declared, settings, phrase):
    save_pieces(tmp_path, model_type, declared, **settings)
    with pytest.raises(NoriaError, match=phrase):
        Tokenizer(tmp_path)


def test_only_the_library_that_a_file_needs_is_imported(tmp_path):
    script = (
        "import pathlib, sys; from noria.tokenizer import Tokenizer; Tokenizer(pathlib.Path(sys.argv[1]));"
        "print(*{'tokenizers', 'sentencepiece', 'tiktoken', 'tiktoken.load', 'requests'} & set(sys.modules))"
    )
    save_pieces(tmp_path / "a", "llama", "LlamaTokenizer")
    assert run_python(script, tmp_path / "a").stdout.split() == ["sentencepiece"]
    assert run_python(script, save_tiktoken(tmp_path / "b", "QWenTokenizer")).stdout.split() == ["tiktoken"]
