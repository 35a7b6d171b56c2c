"""Reads a file of training rows, and says what is wrong with it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from noria._core import NoriaError
from noria.printable import printable
from noria.prompt_file import BadRow, is_messages, read_json_lines

SHAPES = 'it must be one object, with "text", with "prompt" and "completion", or with "messages"'
FAULTS_SHOWN = 5

Made = TypeVar("Made")


def _fault_in(record: dict[str, Any]) -> str | None:
    present = [key for key in ("text", "prompt", "completion", "messages") if record.get(key) is not None]
    if present not in (["text"], ["prompt", "completion"], ["messages"]):
        return f"{SHAPES}; it has {', '.join(present or [key[:30] for key in record][:6]) or 'nothing'}"
    values = [record[key] for key in present]
    if present != ["text"] and all(map(is_messages, values)):
        if not any(message["role"] == "assistant" for message in values[-1]):
            return f'"{present[-1]}" has no message of the role "assistant", so there is nothing to learn'
    elif present == ["messages"]:
        return '"messages" must be a list of objects, each with a "role" and a "content"'
    elif not all(isinstance(value, str) and value.strip() for value in values):
        return " and ".join(f'"{key}"' for key in present) + " must be text, and not empty"
    return None


def read_rows(path: Path, make: Callable[[int, dict[str, Any]], Made]) -> Iterator[Made]:
    """Calls `make` with each sound row and its line. Faults, its own too, are raised at the end."""
    faults: list[str] = []
    rows = bad_rows = 0
    for line, record in read_json_lines(path, SHAPES):
        rows += 1
        fault = record.cause if isinstance(record, BadRow) else _fault_in(record)
        if fault is None and not isinstance(record, BadRow):
            try:
                yield make(line, record)
            except NoriaError as error:
                fault = str(error)
        if fault is not None and (bad_rows := bad_rows + 1) <= FAULTS_SHOWN:
            faults.append(f"line {line}: {printable(fault)}")
    if bad_rows == 1:
        raise NoriaError(f"{path}, {faults[0]}")
    if bad_rows:
        raise NoriaError("\n  ".join([f"{path} has {bad_rows} bad rows:", *faults]))
    if not rows:
        raise NoriaError(f"{path} has no rows")
