"""How a row's outcome is written."""

import codecs
import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from noria._core import NoriaError
from noria.batch.source import TABLE_SUFFIXES, Item, Source
from noria.batch.table_file import MOST_COLUMNS, unique_names
from noria.batch.template import as_text
from noria.prompt_file import OTHER_SUFFIXES

FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
NUMBER = re.compile(r"[+-]?\d[\d.,]*([eE][+-]?\d+)?%?")


@dataclass
class Outcome:
    text: str | None = None
    finish_reason: str = "error"
    prompt_tokens: int = 0
    answer_tokens: int = 0
    error: str | None = None
    more: dict[str, Any] = field(default_factory=dict)
    body: dict[str, Any] | None = None
    """The response to a row in OpenAI's format."""


class Result(NamedTuple):
    number: int
    data: bytes
    error: str | None
    is_cut: bool
    tokens: int
    preview: str


class Format(Protocol):
    header: bytes

    def write(self, item: Item, outcome: Outcome) -> bytes: ...


def result_of(item: Item, outcome: Outcome, form: Format) -> Result:
    error = outcome.error and f"line {item.line}: {outcome.error}"
    return Result(
        item.index,
        form.write(item, outcome),
        error and error.encode(errors="backslashreplace").decode(),
        outcome.finish_reason == "length",
        outcome.prompt_tokens + outcome.answer_tokens,
        f"{item.fields.get('custom_id', item.id)}: {error or outcome.text}",
    )


@dataclass
class JsonLines:
    is_openai: bool
    header: bytes = b""

    def write(self, item: Item, outcome: Outcome) -> bytes:
        is_openai = self.is_openai and item.prompt is None
        record = self._openai(item, outcome) if is_openai else self._plain(item, outcome)
        text = json.dumps(record, ensure_ascii=False)
        # Some readers of lines split at these too.
        text = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
        return text.encode(errors="backslashreplace") + b"\n"

    @staticmethod
    def _plain(item: Item, outcome: Outcome) -> dict[str, Any]:
        record = {"id": item.id, "text": outcome.text, "finish_reason": outcome.finish_reason} | outcome.more
        record |= {"prompt_tokens": outcome.prompt_tokens, "completion_tokens": outcome.answer_tokens}
        return record | {"error": outcome.error, "line": item.line} if outcome.error else record

    @staticmethod
    def _openai(item: Item, outcome: Outcome) -> dict[str, Any]:
        response = outcome.body and {
            "status_code": 200,
            "request_id": f"req_{item.index + 1}",
            "body": outcome.body,
        }
        error = outcome.error and {"code": "invalid_request", "message": outcome.error, "line": item.line}
        return {
            "id": f"batch_req_{item.index + 1}",
            "custom_id": item.fields.get("custom_id"),
            "response": response,
            "error": error,
        }


@dataclass
class Table:
    columns: Sequence[str]
    separator: str
    more: Sequence[str]
    header: bytes = b""

    def __post_init__(self) -> None:
        names = unique_names([*self.columns, "answer", *self.more, "finish_reason", "error"])
        # Without the mark, Excel takes it for a legacy encoding.
        self.header = codecs.BOM_UTF8 + self._row(names)

    def write(self, item: Item, outcome: Outcome) -> bytes:
        own = [outcome.text, *map(outcome.more.get, self.more), outcome.finish_reason]
        error = outcome.error and f"line {item.line}: {outcome.error}"
        return self._row([*map(item.fields.get, self.columns), *own, error])

    def _row(self, values: Sequence[Any]) -> bytes:
        cells = ["" if value is None else as_text(value) for value in values]
        safe = [f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell for cell in cells]
        csv.writer(text := io.StringIO(), delimiter=self.separator, quoting=csv.QUOTE_ALL).writerow(safe)
        return text.getvalue().encode(errors="backslashreplace")


def format_for(output: Path, source: Source, has_choices: bool) -> Format:
    suffix = output.suffix.lower()
    if suffix in OTHER_SUFFIXES and suffix not in TABLE_SUFFIXES:
        raise NoriaError(f"Noria cannot write a {suffix} file; name a .jsonl or .csv one")
    if suffix not in TABLE_SUFFIXES:
        return JsonLines(source.is_openai)
    if len(source.columns) > MOST_COLUMNS:
        raise NoriaError(f"{source.path} has more than {MOST_COLUMNS} different fields; name a .jsonl output")
    # Where a spreadsheet saves with semicolons, it expects them.
    separator = "\t" if suffix == ".tsv" else ";" if source.separator == ";" else ","
    return Table(source.columns, separator, ["probability"] * has_choices)
