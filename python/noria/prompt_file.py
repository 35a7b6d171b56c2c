"""Reads a file of prompts, a row at a time: text with a prompt on each line, or JSON Lines."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from noria._core import NoriaError, format_size
from noria.json_size import DEEPEST, size_of
from noria.sizes import MiB

LONGEST_LINE = 4 * MiB
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
OTHER_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".docx", ".rtf", ".pdf", ".parquet")
FORMATS = 'text with a prompt on each line, or JSON Lines of {"prompt": ...} or {"messages": [...]}'
NOT_TEXT = "it is not valid UTF-8; save the file as UTF-8, or in a batch job name its --encoding"
ZERO_BYTES = "it has zero bytes, so it is not text, or is UTF-16 without a byte order mark; save it as UTF-8"
TOO_DEEP = "its JSON is nested too deeply, or has too long a number"
ONE_OBJECT = 'it must be one object, with either "prompt" or "messages"'

# UTF-32's marks come first, since one of them starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
SURROGATE = re.compile("[\ud800-\udfff]")
ROLE = re.compile("[a-z][a-z0-9_-]*")
JSON_ROW = re.compile(r"""[\[{].*["'](prompt|messages|custom_id)["']\s*:""", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line: int
    prompt: str | list[dict[str, Any]]
    fields: dict[str, Any] = field(default_factory=dict)
    """The other members of a JSON row, such as its id."""


@dataclass(frozen=True)
class BadRow:
    line: int
    cause: str
    fields: dict[str, Any] = field(default_factory=dict)
    """As far as they could be read."""


def read_rows(path: Path) -> Iterator[Row | BadRow]:
    """Skips blank lines. A fault in one line gives a BadRow, and one in the whole file raises NoriaError."""
    for number, record in read_records(path):
        if isinstance(record, str):
            yield Row(number, record)
        else:
            yield record if isinstance(record, BadRow) else row_of(number, record)


def read_records(
    path: Path, encoding: str | None = None, lenient: bool = False, is_json: bool | None = None
) -> Iterator[tuple[int, str | dict[str, Any] | BadRow]]:
    """Each line's number, and its text or its object. If `lenient`, an unreadable line is a BadRow."""
    suffix = path.suffix.lower()
    if suffix in OTHER_SUFFIXES:
        raise NoriaError(f"{path} is a {suffix} file; give {FORMATS}")
    is_json = True if suffix in JSON_SUFFIXES else is_json
    is_first = True
    for number, line in enumerate((_lines if lenient else read_lines)(path, encoding), start=1):
        if isinstance(line, BadRow):
            yield number, line
        if isinstance(line, BadRow) or not (line := line.strip()):
            continue
        looks_like_json = JSON_ROW.match(line) is not None
        is_whole_document = line in ("{", "[") or (
            line[0] == "[" and (looks_like_json or (is_json and line[:2] == "[{"))
        )
        if lenient and is_first and is_whole_document:  # Each of its lines would be a bad row.
            raise NoriaError(
                f"{path} is one JSON document; give JSON Lines, with one whole object on each line"
            )
        is_first = False
        if is_json is None:
            is_json = looks_like_json or line in ("{", "[")
        if SURROGATE.search(line):
            yield number, BadRow(number, NOT_TEXT)
        elif is_json:
            yield number, _json_object(number, line)
        elif looks_like_json:
            yield (
                number,
                BadRow(number, "it is JSON, but the file starts with plain text; use one or the other"),
            )
        else:
            yield number, line


def read_json_lines(path: Path, shapes: str) -> Iterator[tuple[int, dict[str, Any] | BadRow]]:
    """For a file that can only be JSON Lines. `shapes` says what a row must be."""
    if (suffix := path.suffix.lower()) in OTHER_SUFFIXES:
        raise NoriaError(f"{path} is a {suffix} file; give JSON Lines")
    for number, record in read_records(path, lenient=True, is_json=True):
        is_no_object = isinstance(record, BadRow) and record.cause == ONE_OBJECT
        yield number, BadRow(number, shapes) if isinstance(record, str) or is_no_object else record


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    for line in _lines(path, encoding):
        if isinstance(line, BadRow):
            raise NoriaError(f"{path}, line {line.line}: {line.cause}")
        yield line


def _lines(path: Path, encoding: str | None) -> Iterator[str | BadRow]:
    """A byte order mark overrules the encoding. Bytes that are not text become surrogates."""
    try:
        with path.open("rb") as file:
            start = file.peek(4)
            encoding = next(
                (name for mark, name in MARKS.items() if start.startswith(mark)), encoding or "utf-8"
            )
            text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), start=1):
                if "\0" in line and number == 1:
                    raise NoriaError(f"{path}, line 1: {ZERO_BYTES}")
                if len(line) > LONGEST_LINE:
                    yield BadRow(number, f"it is longer than {format_size(LONGEST_LINE)}")
                    while line and not line.endswith("\n"):
                        line = text.readline(LONGEST_LINE)
                else:
                    # Files that were joined have marks in the middle too.
                    yield BadRow(number, ZERO_BYTES) if "\0" in line else line.lstrip("\ufeff")
    except UnicodeError as error:
        raise NoriaError(f"{path} is cut short or damaged: {error}") from None
    except OSError as error:
        raise NoriaError(f"cannot read {path}: {error.strerror}") from None


def _json_object(number: int, line: str) -> dict[str, Any] | BadRow:
    try:
        fields = json.loads(line)
        if "\\u" in line:
            json.dumps(fields, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        hint = (
            "; each line must be one whole object"
            if error.pos == len(line) or error.msg == "Extra data"
            else ""
        )
        return BadRow(number, f"it is not valid JSON ({error.msg}, column {error.colno}){hint}")
    except UnicodeError:
        return BadRow(number, "it has a \\u escape that is only half of a character")
    except (ValueError, RecursionError):
        return BadRow(number, TOO_DEEP)
    if line.count("{") + line.count("[") > DEEPEST and size_of(fields).depth > DEEPEST:
        return BadRow(number, TOO_DEEP)
    return fields if isinstance(fields, dict) else BadRow(number, ONE_OBJECT)


def row_of(number: int, fields: dict[str, Any]) -> Row | BadRow:
    keys = [key for key in ("prompt", "messages") if fields.get(key) is not None]
    if len(keys) != 1:
        return BadRow(number, ONE_OBJECT)
    prompt = fields[keys[0]]
    if keys == ["prompt"] and not (isinstance(prompt, str) and prompt.strip()):
        return BadRow(number, '"prompt" must be text, and not empty')
    if keys == ["messages"] and not is_messages(prompt):
        return BadRow(number, '"messages" must be a list of objects, each with a "role" and a "content"')
    # Many chat templates would show the model any role as it was typed.
    if keys == ["messages"] and (
        odd := [each["role"] for each in prompt if not ROLE.fullmatch(each["role"])]
    ):
        return BadRow(number, f'{odd[0]!r:.40} is not a role; write one in lower case, such as "user"')
    return Row(number, prompt, {name: value for name, value in fields.items() if name != keys[0]})


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def _is_message(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("role"), str)
        and ("content" in value or "tool_calls" in value)
    )
