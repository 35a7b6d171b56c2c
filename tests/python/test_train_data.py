"""Which tokens a row teaches, and what is said of bad files."""

import json
from datetime import datetime

import pytest
import transformers

import noria
from batches import rows_in, write_rows
from noria import NoriaError
from noria.tokenizer import Tokenizer
from noria.training.examples import Encoder
from noria.training.rows import row_of
from support import CHAT_TEMPLATE, json_from, run_noria, save_byte_tokenizer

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
    for example in Encoder(Tokenizer(folder), [], raw, 1000, datetime.now()).encode(row_of(record)):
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


def test_a_system_prompt_stays_when_the_template_would_move_it(tmp_path):
    system_in_last_turn = (
        "{% for m in messages[1:] %}{% if loop.last and m.role == 'user' %}"
        "{{ messages[0].content }}{% endif %}"
        "[{{ m.content }}]{% endfor %}"
    )
    save_byte_tokenizer(tmp_path, system_in_last_turn)
    assert taught(tmp_path, {"messages": [CHAT[0], *CHAT[3:]]}) == ["Be brief.[Bye]{[Later]</s>}"]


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
    with pytest.raises(NoriaError, match=r"2 rows of more than 20 tokens \(lines 2, 3\); raise"):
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


OPENS_A_THOUGHT = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content.split('</think>')[-1] | trim }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a:<think>\n{% endif %}"
)
HAS_A_FIELD = (
    "{% for m in messages %}{{ m.role[0] }}:{% if m.thinking %}({{ m.thinking }}){% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}={{ call.function.arguments.x }}{% endfor %}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
CALL = {"content": None, "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}]}


@pytest.mark.parametrize(
    ("template", "answer", "expected"),
    [
        (OPENS_A_THOUGHT, {"content": "<think>hm</think>Yes"}, "a:<think>\n{hm\n</think>\n\nYes</s>}"),
        (
            OPENS_A_THOUGHT,
            {"content": "Yes", "reasoning_content": "hm"},
            "a:<think>\n{hm\n</think>\n\nYes</s>}",
        ),
        (OPENS_A_THOUGHT, {"content": "Yes"}, "a:<think>\n{\n</think>\n\nYes</s>}"),
        (HAS_A_FIELD, {"content": "<think>hm</think>Yes"}, "a:{(hm)Yes</s>}"),
        (HAS_A_FIELD, {"content": [{"type": "text", "text": "Yes"}]}, "a:{Yes</s>}"),
        (HAS_A_FIELD, CALL, "a:{f=1</s>}"),
    ],
)
def test_reasoning_parts_and_calls_are_learnt(tmp_path, template, answer, expected):
    save_byte_tokenizer(tmp_path, template)
    assert taught(tmp_path, {"messages": [CHAT[1], {"role": "assistant"} | answer]}) == [
        "u:Hi</s>" + expected
    ]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (CALL, "leaves out an answer's tool calls"),
        ({"content": " "}, "an answer is empty"),
        ({"content": 42}, 'a bad "content"'),
        ({"content": [{"type": "image"}]}, "only text"),
        ({"content": "Yes", "role": "gpt"}, 'a bad "role"'),
    ],
)
def test_what_would_be_lost_is_refused(tiny, answer, cause):
    with pytest.raises(NoriaError, match=cause):
        taught(tiny, {"messages": [CHAT[1], {"role": "assistant"} | answer]})


def test_common_layouts(tiny):
    chat = taught(tiny, {"messages": CHAT[:3]})
    assert taught(tiny, {"system": "Be brief.", "prompt": "Hi", "completion": CHAT[2]["content"]}) == chat
    assert taught(tiny, {"prompt": "Hi", "messages": CHAT[:3], "id": 7}) == chat


def test_a_run_outlasts_the_date_in_its_template(own_tiny, tmp_path):
    save_byte_tokenizer(own_tiny, "{{ strftime_now('%d') }}" + CHAT_TEMPLATE)
    command = [
        "train",
        own_tiny,
        write_rows(tmp_path / "data.jsonl", [{"messages": CHAT}]),
        "--out",
        tmp_path / "out",
    ]
    assert run_noria(*command, TZ="WEST+12").returncode == 0
    assert "Resuming after step 3" in run_noria(*command, TZ="EAST-14").stderr


def test_a_huge_row_that_is_skipped_stays_within_the_budget(tiny, tmp_path):
    data = write_rows(
        tmp_path / "data.jsonl", [{"text": "ok"}, {"prompt": "字" * 600_000, "completion": "a"}]
    )
    done = json_from(
        "train", tiny, data, "--out", tmp_path / "out", "--long-rows", "skip", "--memory", "200M"
    )
    assert done["peak_memory_bytes"] <= 200 << 20
