"""Reasoning and tool calls, from models that follow a script."""

import json

import ollama
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noria.api.reply import ReplyParser
from noria.api.tools import QWEN_MARK, Tools
from serving import save_scripted_model, serving

SCHEMA = {
    "type": "object",
    "properties": {"town": {"$ref": "#/$defs/town"}, "code": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["town"],
    "$defs": {"town": {"enum": ["Hama"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Says it.", "parameters": SCHEMA}}
]
HAMA = {"town": "Hama"}

# The marks tell the formats apart. An earlier call's arguments must arrive as an object.
TEMPLATE = (
    "{{ tools | tojson }}{# MARKS #}"
    "{% if enable_thinking is defined %}{% endif %}{% for m in messages %}"
    "{% for call in m.tool_calls %}{{ call.function.arguments.town + '?' }}{% endfor %}"
    "{{ m.content }}{% endfor %}"
)
SCRIPTS = [
    ["[think]", "<think>\nLet me", " see.\n", "</think>", "\n\nYes."],
    ["[open]<think>\n", "Still", " thinking\n</", "think>\n\nNo."],
    ["[qwen]", "One moment.\n<tool",
     '_call>\n{"name": "weather", "arguments": {"town": "Hama"}}\n</tool_call>',
     '\n<tool_call>\n{"name": "weather", "arguments": {"town": "Homs"}}\n</tool_call>'],
    ["[tags]", "<tool_call>\n<function=weather>\n<parameter=code>\n007\n</parameter>\n",
     "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"],
    ["[broken]", '<tool_call>{"name": "launch"}</tool_call>'],
    ["[llama]", '{"name": "weather", ', '"parameters": {"town": "Hama"}}'],
    ["[json]", '{"name": "Hama"}'],
    ["[sunny]", "It is sunny."],
]  # fmt: skip


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    qwen, llama = (
        save_scripted_model(tmp_path_factory.mktemp("scripted"), TEMPLATE.replace("MARKS", marks), SCRIPTS)
        for marks in (QWEN_MARK, 'ipython "parameters"')
    )
    with serving(qwen) as first, serving(llama) as second:
        yield {"qwen": first, "llama": second}


def said(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    ("form", "cue", "reasoning", "text", "calls"),
    [
        ("qwen", "[think]", "Let me see.", "Yes.", []),
        ("llama", "[open]<think>\n", "Still thinking", "No.", []),
        ("qwen", "[qwen]", None, "One moment.", [HAMA, {"town": "Homs"}]),
        ("qwen", "[tags]", None, "", [{"code": "007", "days": 2}]),
        ("qwen", "[broken]", None, SCRIPTS[4][1], []),
        ("llama", "[llama]", None, "", [HAMA]),
        ("llama", "[json]", None, '{"name": "Hama"}', []),
    ],
)
def test_each_client_gets_the_parts(servers, form, cue, reasoning, text, calls):
    chats = servers[form].openai.chat.completions
    request = {"model": "any", "messages": said(cue), "tools": TOOLS}
    with chats.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for choice in (chats.create(**request).choices[0], streamed.choices[0]):
        message = choice.message
        assert (getattr(message, "reasoning_content", None), message.content or "") == (reasoning, text)
        assert [json.loads(call.function.arguments) for call in message.tool_calls or []] == calls
        assert choice.finish_reason == ("tool_calls" if calls else "stop")
    message = ollama.Client(servers[form].url).chat(**request).message
    assert (message.thinking, message.content) == (reasoning, text)
    assert [call.function.arguments for call in message.tool_calls or []] == calls


def test_a_call_and_its_result_go_back_to_the_model(servers):
    chats = servers["qwen"].openai.chat.completions
    first = chats.create(model="any", messages=said("[qwen]"), tools=TOOLS, parallel_tool_calls=False)
    (call,) = (message := first.choices[0].message).tool_calls
    messages = [*said("[qwen]"), message, {"role": "tool", "tool_call_id": call.id, "content": "[sunny]"}]
    assert (
        chats.create(model="any", messages=messages, tools=TOOLS).choices[0].message.content == "It is sunny."
    )


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_call_can_be_forced(servers, choice):
    answer = servers["qwen"].openai.chat.completions.create(
        model="any", messages=said("[sunny]"), tools=TOOLS, tool_choice=choice
    )
    assert [json.loads(call.function.arguments) for call in answer.choices[0].message.tool_calls] == [HAMA]


def test_a_schema_holds_from_the_end_of_the_thought(servers):
    message = (
        ollama.Client(servers["qwen"].url)
        .chat("any", said("[think]"), think=True, format={"const": 7})
        .message
    )
    assert (message.thinking, message.content) == ("Let me see.", "7")


def test_a_strict_tool_that_may_not_be_called_is_refused(servers):
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    with pytest.raises(openai.BadRequestError, match="strict"):
        servers["qwen"].openai.chat.completions.create(model="any", messages=said("Hi"), tools=tools)


SCRAPS = [
    "<think>",
    "</think>",
    "<",
    "/think>",
    " ",
    "\n",
    "a",
    "{",
    QWEN_MARK,
    "</tool_call>",
    '{"name": "f"}',
]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.sampled_from(SCRAPS), max_size=9), st.booleans(), st.sampled_from([None, "", QWEN_MARK]))
def test_the_parts_do_not_depend_on_the_pieces(scraps, in_thought, mark):
    def parts(pieces):
        parser = ReplyParser(in_thought, None if mark is None else Tools({"f": {}}, mark))
        replies = [*(parser.add(piece, False) for piece in pieces[:-1]), parser.add(pieces[-1], True)]
        return "".join(r.reasoning for r in replies), "".join(r.text for r in replies), replies[-1].tool_calls

    assert parts(["".join(scraps)]) == parts([*scraps, ""]) == parts([*"".join(scraps), ""])
