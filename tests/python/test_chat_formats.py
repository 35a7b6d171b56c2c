"""The chat formats that have no template, thinking switches, and gpt-oss's channels."""

import pytest

from noria import LLM, NoriaError
from noria.answer_text import CHANNEL_MARKS
from noria.tokenizer import Tokenizer
from support import edit_json, save_byte_tokenizer, save_model
from vocabularies import (
    PIECES,
    QWEN_PATTERN,
    byte_level_tokenizer,
    listed,
    save_files,
    save_pieces,
    tiktoken_encoding,
    tiktoken_text,
)

SYSTEM, QUESTION, REPLY = "WE'LL lift", "the wheel's philosophy 水車", "Hello, 42"
BAICHUAN_MARKS = {"user_token_id": 195, "assistant_token_id": 196}


def messages(*turns):
    return [{"role": role, "content": content} for role, content in turns]


CHAT = messages(("system", SYSTEM), ("user", QUESTION), ("assistant", REPLY), ("user", QUESTION))


def chat_ids(folder, chat, think=None):
    tokenizer = Tokenizer(folder)
    return tokenizer.encode(tokenizer.template.render(chat, think), False)


def test_qwen_through_a_whole_model(tmp_path):
    save_model(tmp_path, vocab_size=640)
    save_files(
        tmp_path, {"qwen.tiktoken": tiktoken_text()}, "llama", "QWenTokenizer", {"chat_format": "chatml"}
    )
    encoding = tiktoken_encoding(QWEN_PATTERN, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    llm = LLM(tmp_path)
    for prompt, turns in [
        (CHAT, CHAT),
        ("Hi", messages(("system", "You are a helpful assistant."), ("user", "Hi"))),
    ]:
        text = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in turns)
        assert llm.tokenize(prompt) == encoding.encode(
            text + "<|im_start|>assistant\n", allowed_special="all"
        )
    end = encoding.encode_single_token("<|im_end|>")
    assert end in llm.end_tokens and llm.tokenize("a<|im_end|>b").count(end) == 2

    answer = llm.generate("Hi", max_tokens=30)
    text = encoding.decode([token for token in answer.token_ids if token < end - 2])
    assert answer.text.rstrip("\ufffd") == text.rstrip("\ufffd")

    edit_json(tmp_path / "generation_config.json", chat_format="raw")
    assert LLM(tmp_path).tokenize("Hi") == encoding.encode("Hi")
    edit_json(tmp_path / "generation_config.json", chat_format="odd")
    with pytest.raises(NoriaError, match="no chat_format 'odd'"):
        LLM(tmp_path)


def test_chatglm2(tmp_path):
    model = save_pieces(tmp_path, "chatglm", "ChatGLMTokenizer", name_or_path="THUDM/chatglm2-6b")
    text = f"[Round 1]\n\n问：{QUESTION}\n\n答：{REPLY}\n\n[Round 2]\n\n问：{QUESTION}\n\n答："  # noqa: RUF001
    assert chat_ids(tmp_path, CHAT[1:]) == [PIECES + 1, PIECES + 3, *model.encode(text)]
    for chat, phrase in [(CHAT, "no role 'system'"), (CHAT[2:], "in turn"), ([{"role": "user"}], "content")]:
        with pytest.raises(NoriaError, match=phrase):
            chat_ids(tmp_path, chat)
    with pytest.raises(NoriaError, match="no such mode"):
        chat_ids(tmp_path, CHAT[1:], think=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"name_or_path": "THUDM/chatglm3-6b"},
        {
            "added_tokens_decoder": listed(["sop"], PIECES + 3, special=False),
            "chat_template": "[gMASK]sop{% for m in messages %}<|{{ m.role }}|>{{ '\n ' + m.content }}"
            "{% endfor %}<|assistant|>",
        },
    ],
)
def test_chatglm3(tmp_path, settings):
    model = save_pieces(tmp_path, "chatglm", "ChatGLMTokenizer", **settings)
    expected = [PIECES + 1, PIECES + 3]
    for mark, turn in zip([5, 6, 7, 6], CHAT, strict=True):
        expected += [PIECES + mark, *model.encode("\n"), *model.encode(turn["content"])]
    assert chat_ids(tmp_path, CHAT) == [*expected, PIECES + 7]
    assert Tokenizer(tmp_path).end_tokens == [2, PIECES + 6, PIECES + 8]


def test_baichuan(tmp_path):
    model = save_pieces(
        tmp_path, "baichuan", "BaichuanTokenizer", generation=BAICHUAN_MARKS, add_bos_token=False
    )
    system, question, reply = model.encode([SYSTEM, QUESTION, REPLY])
    assert chat_ids(tmp_path, CHAT) == [*system, 195, *question, 196, *reply, 195, *question, 196]


@pytest.mark.parametrize(
    "home", ["internlm-chat-7b", "models--internlm--internlm-chat-7b/snapshots/abc", "plain"]
)
def test_internlm(tmp_path, home):
    folder = tmp_path / home
    folder.mkdir(parents=True)
    trained = {"add_dummy_prefix": False, "user_defined_symbols": "<eoa>"}
    generation = {"eos_token_id": [2, 3] if home == "plain" else 2}
    model = save_pieces(folder, "internlm", "InternLMTokenizer", trained, generation=generation)
    text = f"<|System|>:{SYSTEM}\n<|User|>:{QUESTION}\n<|Bot|>:{REPLY}<eoa>\n<|User|>:{QUESTION}\n<|Bot|>:"
    assert chat_ids(folder, CHAT) == [1, *model.encode(text)]
    assert Tokenizer(folder).end_tokens == [2, model.piece_to_id("<eoa>")]


def test_internlm2_renames_unused_pieces(tmp_path):
    folder = tmp_path / "internlm2-chat-7b"
    trained = {"add_dummy_prefix": False, "user_defined_symbols": "[END],[START]"}
    marks = listed(["<|im_end|>", "<|im_start|>"], 3)
    model = save_pieces(folder, "internlm2", "InternLM2Tokenizer", trained, added_tokens_decoder=marks)
    text = "".join(f"[START]{turn['role']}\n{turn['content']}[END]\n" for turn in CHAT) + "[START]assistant\n"
    assert chat_ids(folder, CHAT) == [1, *model.encode(text)]
    edit_json(folder / "tokenizer_config.json", chat_template="{{ bos_token }}<|im_start|>user<|im_end|>")
    assert chat_ids(folder, CHAT) == [1, 4, *model.encode("user"), 3]
    assert Tokenizer(folder).end_tokens == [2, 3] and Tokenizer(folder).decode([3, 4]) == ""


@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("chatglm3-6b-base", "ChatGLMTokenizer"),
        ("codegeex2-6b", "ChatGLMTokenizer"),
        ("Baichuan2-7B-Base", "BaichuanTokenizer"),
        ("internlm-7b", "InternLMTokenizer"),
        ("internlm2-7b", "InternLM2Tokenizer"),
    ],
)
def test_a_base_model_stays_raw(tmp_path, name, declared):
    save_pieces(tmp_path / name, "llama", declared)
    assert Tokenizer(tmp_path / name).template is None


@pytest.mark.parametrize(
    ("template", "on", "off"),
    [
        ("{{ 'on' if enable_thinking else 'off' }}", "on", "off"),
        ("{% if not thinking is defined %}{% set thinking = 0 %}{% endif %}{{ thinking }}", "True", "False"),
        ("{{ 'off' if thinking is defined and thinking is false else '<think>' }}", "<think>", "off"),
        ("{{ 'a'.split('</think>')[0] }}", "a", None),
        ("{% if messages[0].thinking is defined %}<|channel|>analysis{% endif %}a", "a", None),
        ("a", None, "a"),
    ],
)
def test_thinking_is_switched_or_refused(tmp_path, template, on, off):
    save_byte_tokenizer(tmp_path, template)
    render = Tokenizer(tmp_path).template.render
    for think, expected in ((True, on), (False, off)):
        if expected is None:
            with pytest.raises(NoriaError, match="thinking cannot be turned"):
                render(CHAT, think)
        else:
            assert render(CHAT, think) == expected


def test_channels_are_written_apart(tmp_path):
    vocabulary = byte_level_tokenizer()
    vocabulary.add_special_tokens(list(CHANNEL_MARKS))
    template = "{# <|channel|>analysis #}{{ messages[0].content }}"
    save_files(
        tmp_path, {"tokenizer.json": vocabulary.to_str().encode()}, "gpt_oss", None, chat_template=template
    )
    tokenizer = Tokenizer(tmp_path)
    answer = (
        "<|channel|>analysis<|message|>Hm 🌊<|end|><|start|>assistant<|channel|>commentary<|message|>Wait."
        "<|end|><|start|>assistant<|channel|>final<|message|>水車"
    )
    detokenizer = tokenizer.detokenizer([])
    text = "".join(detokenizer.add(token) for token in tokenizer.encode(answer, False))
    assert text == "<think>\nHm 🌊\n</think>\n\nWait.\n\n水車"
    assert tokenizer.template.render(messages(("assistant", text)), None) == "Wait.\n\n水車"
