"""Finds the text that a model should write for an assistant's message, after the prompt that it would get."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from noria._core import NoriaError
from noria.answer_text import THOUGHT_END, THOUGHT_START
from noria.prompter import NEXT_QUESTION, Messages, common_length

# Stands for an answer's words, to show what a template puts around them.
STAND_IN = "\ue000words\ue001"
OPENING, CLOSING = THOUGHT_START.strip(), THOUGHT_END.strip()

# So much of a prompt's end is enough to find the same place in a finished turn.
MARK_CHARACTERS = 4

# Renders messages, and says whether the assistant's turn is to be opened after them.
Render = Callable[[Messages, bool], str]


@dataclass(frozen=True)
class Turn:
    prompt: str
    answer: str
    following: str
    """What comes next in a chat. Some models end a turn by opening another."""


def _thought_and_words(message: Mapping[str, Any]) -> tuple[str, str]:
    words = message["content"]
    if words.lstrip().startswith(OPENING) and CLOSING in words:
        thought, _, words = words.lstrip().removeprefix(OPENING).partition(CLOSING)
        return thought.strip(), words.lstrip()
    return message.get("reasoning_content", "").strip(), words


def _following(render: Render, before: Messages, message: Mapping[str, Any]) -> str:
    calls = message.get("tool_calls")
    messages = [*before, message if calls else {"role": "assistant", "content": STAND_IN}]
    reply = {"role": "tool", "content": "?", "tool_call_id": calls[0].get("id")} if calls else NEXT_QUESTION
    with suppress(NoriaError):
        _, found, following = render([*messages, reply], True).rpartition(
            render(messages, False)[-len(STAND_IN) :]
        )
        return following if found else ""
    return ""


def turn_of(render: Render, messages: Messages) -> Turn:
    """Templates differ in where they look for a thought, and in how they rewrite a finished turn."""
    *before, message = messages
    prompt = render(before, True)
    thought, words = _thought_and_words(message)
    inline = f"{THOUGHT_START}{thought}{THOUGHT_END}{words}" if thought else words
    plain = {name: value for name, value in message.items() if name != "reasoning_content"}
    spellings = [plain | {"content": inline}]
    if thought:
        spellings.insert(0, plain | {"content": words, "reasoning_content": thought, "thinking": thought})
    head, found, tail = render([*before, {"role": "assistant", "content": STAND_IN}], False).partition(
        STAND_IN
    )

    calls = message.get("tool_calls")
    answer = None
    for spelling in spellings:
        whole = render([*before, spelling], False)
        start = len(prompt) if whole.startswith(prompt) else common_length(head, whole)
        has_calls = not calls or whole != render([*before, spelling | {"tool_calls": None}], False)
        if answer is None and has_calls and all(part in whole[start:] for part in (thought, words.strip())):
            answer = (
                whole[start:] if whole.startswith(prompt) else _joined(prompt, whole[:start], whole[start:])
            )
    if answer is None and found and not calls:
        answer = _joined(prompt, head, inline + tail)
    if answer is None:
        raise NoriaError("the chat template leaves out an answer's tool calls, words or reasoning")
    return Turn(prompt, answer, _following(render, before, spellings[0]))


def _joined(prompt: str, head: str, answer: str) -> str:
    """`head` is what the template puts before the words of a finished turn."""
    if prompt.rstrip().endswith(OPENING):
        if not answer.lstrip().startswith(OPENING):
            return answer if CLOSING in answer else THOUGHT_END + answer
        rest = answer.lstrip().removeprefix(OPENING)
        return rest if prompt.endswith(OPENING) else rest.lstrip("\n")
    _, marked, between = head.rpartition(prompt[-MARK_CHARACTERS:])
    return between + answer if marked else answer
