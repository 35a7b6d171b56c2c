"""Which tokens a row teaches, and what is said of bad files."""

import json

import pytest
import transformers

import noria
from batches import rows_in, write_rows
from noria import NoriaError
from noria.tokenizer import Tokenizer
from noria.training.examples import Encoder
from support import save_byte_tokenizer

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "<t>hm</t>Hello"},
    {"role": "user", "content": "Bye"},
    {"role": "assistant", "content": "Later"},
]


def taught(folder, record, raw=False):
    """Each example's text, with what it teaches in braces."""
    spell = transformers.AutoTokenizer.from_pretrained(folder).decode
    texts = []
    for example in Encoder(Tokenizer(folder), [], raw).encode(record):
        pairs = zip(example.tokens, example.labels, strict=True)
        texts.append(
            "".join(spell(token) if label < 0 else f"{{{spell(token)}}}" for token, label in pairs).replace(
                "}{", ""
            )
        )
    return texts


def test_each_shape_of_row(tiny):
    pair = {"prompt": "Hi", "completion": "Hello"}
    assert taught(tiny, {"text": "Hi"}) == ["{<s>Hi</s>}"]
    assert taught(tiny, pair) == ["<s>[user] Hi</s>[assistant]{ Hello</s>}"]
    assert taught(tiny, pair, raw=True) == ["<s>Hi{Hello</s>}"]
    assert taught(tiny, {"prompt": CHAT[1:4], "completion": CHAT[4:]})[0].count("{") == 1
    assert taught(tiny, {"messages": CHAT}) == [
        "<s>[system] Be brief.</s>[user] Hi</s>[assistant]{ <t>hm</t>Hello</s>}"
        "[user] Bye</s>[assistant]{ Later</s>}"
    ]


def test_a_real_template(smollm):
    assert taught(smollm, {"messages": CHAT[:3]}) == [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
        "<|im_start|>assistant\n{<t>hm</t>Hello<|im_end|>}"
    ]


def test_each_answer_is_learnt_after_the_prompt_that_it_would_have(tmp_path):
    drops_thoughts = (
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content if loop.last else m.content.split('</t>')[-1] }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
    )
    save_byte_tokenizer(tmp_path, drops_thoughts)
    assert taught(tmp_path, {"messages": CHAT[1:]}) == [
        "u:Hi</s>a:{<t>hm</t>Hello</s>}",
        "u:Hi</s>a:Hello</s>u:Bye</s>a:{Later</s>}",
    ]


def test_a_prompt_is_not_learnt_when_the_template_moves_things(tmp_path):
    system_in_last_turn = (
        "{% for m in messages[1:] %}{% if loop.last and m.role == 'user' %}"
        "{{ messages[0].content }}{% endif %}"
        "[{{ m.content }}]{% endfor %}"
    )
    save_byte_tokenizer(tmp_path, system_in_last_turn)
    assert taught(tmp_path, {"messages": [CHAT[0], *CHAT[3:]]}) == ["[Bye][{Later]</s>}"]


def test_bad_rows_are_listed_by_line_before_any_work(tmp_path):
    lines = [
        '{"text": "ok"}',
        "",
        "{",
        '{"prompt": "a"}',
        '{"text": 3}',
        '["x"]',
        json.dumps({"messages": CHAT[:2]}),
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(lines))
    with pytest.raises(NoriaError) as caught:
        noria.train("no/such-model", tmp_path / "data.jsonl", tmp_path / "out")
    first, *faults = str(caught.value).splitlines()
    causes = [
        "3: it is not valid JSON",
        "4: it must be one",
        '5: "text" must be text',
        "6: it must be one",
        '7: "messages" has no',
    ]
    assert first.endswith("has 5 bad rows:") and not (tmp_path / "out").exists()
    assert all(cause in fault for cause, fault in zip(causes, faults, strict=True))


def test_a_template_that_refuses_a_row_names_its_line(tiny, tmp_path):
    rows = [{"messages": CHAT}, {"messages": [{"role": "tool", "content": "x"}, CHAT[2]]}]
    with pytest.raises(NoriaError, match=r"line 2: the chat template .* no tools here"):
        noria.train(tiny, write_rows(tmp_path / "data.jsonl", rows), tmp_path / "out")


def test_long_rows_are_refused_skipped_or_cut(tiny, tmp_path, capsys):
    data = write_rows(
        tmp_path / "data.jsonl",
        [{"text": "a" * 8}, {"text": "b" * 50}, {"prompt": "c" * 50, "completion": "d"}],
    )
    options = {"max_length": 20, "epochs": 1, "restart": True}
    with pytest.raises(NoriaError, match=r"2 rows of more than 20 tokens, up to 73 \(lines 2, 3\); raise"):
        noria.train(tiny, data, tmp_path / "out", **options)
    for mode, tokens in (("skip", 9), ("cut", 9 + 19)):
        noria.train(tiny, data, tmp_path / "out", long_rows=mode, **options)
        assert rows_in(tmp_path / "out/log.jsonl")[0]["tokens"] == tokens
        assert "(lines 2, 3)" in capsys.readouterr().err


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n\n")])
def test_a_file_that_was_saved_again_resumes_its_run(tiny, tmp_path, capsys, encoding, newline):
    lines = [json.dumps({"text": text}, ensure_ascii=False) for text in ("héllo", "你好")]
    (data := tmp_path / "data.txt").write_text("\n".join(lines))
    noria.train(tiny, data, tmp_path / "out")
    data.write_bytes(newline.join([*lines, ""]).encode(encoding))
    noria.train(tiny, data, tmp_path / "out")
    assert "Resuming after step 3 of 3" in capsys.readouterr().err
