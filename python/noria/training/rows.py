"""Reads a file of training rows, and says what is wrong with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from noria._core import NoriaError
from noria.printable import printable
from noria.prompt_file import BadRow, is_messages, read_json_lines

SHAPES = 'it must be one object, with "text", with "prompt" and "completion", or with "messages"'
FAULTS_SHOWN = 5

Made = TypeVar("Made")


@dataclass(frozen=True)
class Row:
    """Plain text, a chat, or a prompt and its completion as both."""

    prompt: str = ""
    text: str | None = None
    messages: Sequence[dict[str, Any]] = ()
    answers: Sequence[int] = ()
    """The places of the messages to learn."""
    tools: Any = None


def _text(record: dict[str, Any], key: str) -> str:
    if not isinstance(value := record[key], str) or not value.strip():
        raise NoriaError(f'"{key}" must be text, and not empty')
    return value


def _message(given: dict[str, Any]) -> dict[str, Any]:
    """As the server would hand it to the template."""
    from pydantic import ValidationError

    from noria.api.chat_parts import Message

    try:
        known = {
            name: value for name, value in given.items() if name in Message.model_fields and value is not None
        }
        return Message.model_validate(known).for_template()
    except ValidationError as error:
        fault = error.errors()[0]
        raise NoriaError(f'a message has a bad "{fault["loc"][0]}": {fault["msg"]}') from None


def _chat(record: dict[str, Any], keys: Sequence[str]) -> Row:
    given: list[dict[str, Any]] = (
        [{"role": "system", "content": _text(record, "system")}] if record.get("system") else []
    )
    first = 0
    for key in keys:
        first, value = len(given), record[key]
        if isinstance(value, str) and key != "messages":
            value = [{"role": "user" if key == "prompt" else "assistant", "content": _text(record, key)}]
        if not is_messages(value):
            kinds = "a list" if key == "messages" else "text, or a list"
            raise NoriaError(f'"{key}" must be {kinds} of objects that each have a "role" and a "content"')
        given += value
    messages = [_message(message) for message in given]
    answers = [
        index
        for index in range(first, len(given))
        if given[index]["role"] == "assistant" and given[index].get("weight") != 0
    ]
    if not answers:
        raise NoriaError(f'"{keys[-1]}" has no message of the role "assistant" to learn')
    if answers[0] == 0:
        raise NoriaError("the assistant speaks first, with nothing to answer")
    if not all(messages[index]["content"].strip() or "tool_calls" in messages[index] for index in answers):
        raise NoriaError("an answer is empty")
    return Row(messages=messages, answers=answers, tools=record.get("tools"))


def row_of(record: dict[str, Any]) -> Row:
    present = [key for key in ("text", "prompt", "completion", "messages") if record.get(key) is not None]
    if present == ["text"]:
        return Row(text=_text(record, "text"))
    if present == ["prompt", "completion"]:
        row = _chat(record, present)
        is_text = all(isinstance(record[key], str) for key in present) and len(row.messages) == 2
        return replace(row, prompt=record["prompt"], text=record["completion"]) if is_text else row
    if present in (["messages"], ["prompt", "messages"]):
        row = _chat(record, ["messages"])
        # Many data sets repeat the first question beside the chat.
        if "prompt" not in present or any(message["content"] == record["prompt"] for message in row.messages):
            return row
    raise NoriaError(
        f"{SHAPES}; it has {', '.join(present or [key[:30] for key in record][:6]) or 'nothing'}"
    )


def read_rows(path: Path, make: Callable[[int, Row], Made]) -> Iterator[Made]:
    """Calls `make` with each sound row and its line. Faults, its own too, are raised at the end."""
    faults: list[str] = []
    rows = bad_rows = 0
    for line, record in read_json_lines(path, SHAPES):
        rows += 1
        try:
            if isinstance(record, BadRow):
                raise NoriaError(record.cause)
            yield make(line, row_of(record))
        except NoriaError as error:
            if (bad_rows := bad_rows + 1) <= FAULTS_SHOWN:
                faults.append(f"line {line}: {printable(str(error))}")
    if bad_rows == 1:
        raise NoriaError(f"{path}, {faults[0]}")
    if bad_rows:
        raise NoriaError("\n  ".join([f"{path} has {bad_rows} bad rows:", *faults]))
    if not rows:
        raise NoriaError(f"{path} has no rows")
