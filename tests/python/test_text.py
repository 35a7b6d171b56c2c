"""Prompts to token ids, and token ids to streamed text."""

import json

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from noria import LLM, NoriaError
from noria.answer_text import Detokenizer, StopFilter
from noria.tokenizer import Tokenizer
from support import CHAT_TEMPLATE, edit_json, save_byte_tokenizer

PROMPTS = ["Hello", "  two  spaces\n\n1. café 水車 🌊  42", "{{ 7 * 7 }} {% raw %} </s>"]
quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def expected_ids(folder, messages, **variables):
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    return reference.apply_chat_template(messages, add_generation_prompt=True, **variables)["input_ids"]


def user(text):
    return {"role": "user", "content": text}


def save_llama2_tokenizer(folder, legacy):
    """Laid out as Llama 2's files are: a normaliser that marks words, and byte fallback."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        *"▁[Helo",
        "▁[",
        "▁H",
        "▁▁",
    ]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [("▁", "["), ("▁", "H"), ("▁", "▁")]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
    )
    normalizers, decoders = tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {
        f"{name}_token": {"__type": "AddedToken", "content": text, "normalized": False}
        for name, text in zip(["unk", "bos", "eos"], pieces, strict=False)
    }
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "chat_template": CHAT_TEMPLATE} | special
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("kind", ["bytes", "llama2", "llama2 legacy", "smollm"])
def test_token_ids_match_transformers(request, own_tiny, kind):
    folder = request.getfixturevalue("smollm") if kind == "smollm" else own_tiny
    if kind.startswith("llama2"):
        (folder / "chat_template.jinja").unlink()
        save_llama2_tokenizer(folder, legacy="legacy" in kind)
    llm = LLM(folder)
    for prompt in PROMPTS:
        assert llm.tokenize(prompt) == expected_ids(folder, [user(prompt)])
        with_system = [{"role": "system", "content": "Be brief."}, user(prompt)]
        assert llm.tokenize(prompt, system="Be brief.") == expected_ids(folder, with_system)
        assert llm.tokenize(prompt, raw=True) == transformers.AutoTokenizer.from_pretrained(folder).encode(
            prompt
        )


def test_there_is_one_start_token(tiny):
    llm = LLM(tiny)
    for token_ids in (llm.tokenize("Hi"), llm.tokenize("Hi", raw=True), llm.tokenize("<s>Hi", raw=True)):
        assert token_ids[0] == 0 and token_ids.count(0) == 1


def test_the_thinking_switch(tiny):
    llm = LLM(tiny)
    for think in (True, False):
        assert llm.tokenize("Hi", think=think) == expected_ids(tiny, [user("Hi")], enable_thinking=think)
    assert llm.tokenize("Hi", think=True) != llm.tokenize("Hi", think=False)


def test_template_helpers_match_transformers(own_tiny):
    template = (
        "{% set n = namespace(seen=0) %}{% for m in messages %}{% if loop.index > 2 %}{% break %}{% endif %}"
        "{% generation %}{{ m | tojson }}{% endgeneration %}{% set n.seen = n.seen + 1 %}{% endfor %}"
        "{{ n.seen }}{{ strftime_now('%Y') }}{{ tools is none }}"
    )
    save_byte_tokenizer(own_tiny, template)
    messages = [user("<é & 'b'>"), {"role": "assistant", "content": "c"}, user("d")]
    assert LLM(own_tiny).tokenize(messages) == expected_ids(own_tiny, messages)


def test_a_list_of_templates_gives_the_default(tiny, own_tiny):
    (own_tiny / "chat_template.jinja").unlink()
    templates = [{"name": "tool_use", "template": "x"}, {"name": "default", "template": CHAT_TEMPLATE}]
    edit_json(own_tiny / "tokenizer_config.json", chat_template=templates)
    assert LLM(own_tiny).tokenize("Hi") == LLM(tiny).tokenize("Hi")


@pytest.mark.parametrize(
    ("template", "options", "phrase"),
    [
        (None, {"system": "Be brief."}, "this model has none"),
        (CHAT_TEMPLATE, {"system": "Be brief.", "raw": True}, "raw text"),
        ("{{ messages[0].content }}", {"think": True}, "no such mode"),
        ("<think>", {"think": False}, "no switch"),
        ("{{ raise_exception('no system role') }}", {}, "no system role"),
        ("{% if %}", {}, "chat_template.jinja"),
        ("{{ messages.__class__.__mro__ }}", {}, "unsafe"),
    ],
)
def test_what_a_template_cannot_do_is_refused(own_tiny, template, options, phrase):
    (own_tiny / "chat_template.jinja").unlink()
    save_byte_tokenizer(own_tiny, template)
    with pytest.raises(NoriaError, match=phrase):
        LLM(own_tiny).tokenize("Hi", **options)


@pytest.fixture(scope="module", params=["bytes", "llama2"])
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    save_byte_tokenizer(folder) if request.param == "bytes" else save_llama2_tokenizer(folder, legacy=False)
    return Tokenizer(folder)


@quick
@given(text=st.text("Hel o\né水🌊", max_size=20), cut=st.integers(1, 5))
def test_streamed_pieces_are_whole_characters(tokenizer, text, cut):
    prompt = "Hé水 🌊"[:cut].rstrip()
    prompt_ids, all_ids = tokenizer.encode(prompt, False), tokenizer.encode(prompt + text, False)
    assert all_ids[: len(prompt_ids)] == prompt_ids
    detokenizer = Detokenizer(tokenizer.decode, prompt_ids)
    assert "".join(detokenizer.add(token) for token in all_ids[len(prompt_ids) :]) == text


@quick
@given(
    st.lists(st.text("abc", max_size=3), max_size=12),
    st.lists(st.text("abc", min_size=1, max_size=4), max_size=3),
)
def test_stop_strings_span_pieces(pieces, stops):
    stop_filter, shown, whole = StopFilter(stops), "", ""
    for piece in pieces:
        whole += piece
        shown += stop_filter.add(piece)
        found = [whole.index(stop) for stop in stops if stop in whole]
        assert stop_filter.stopped == bool(found)
        if found:
            assert shown == whole[: min(found)]
            return
        assert not stop_filter.held or any(stop.startswith(stop_filter.held) for stop in stops)
    assert shown + stop_filter.held == whole
