"""A job's input, as numbered items."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from noria._core import NoriaError
from noria.batch.table_file import MOST_COLUMNS, TableFile
from noria.batch.template import Template, folded
from noria.compression.source import stamp
from noria.files import naming
from noria.prompt_file import BadRow, read_records, row_of

TABLE_SUFFIXES = (".csv", ".tsv")

# What a row of plain JSON may set for itself.
ROW_OPTIONS = (
    "max_tokens",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "seed",
    "stop",
    "system",
    "think",
    "json_schema",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)
# These would change an answer, and are for OpenAI's format.
OPENAI_ONLY = ("tools", "tool_choice", "response_format", "logit_bias", "max_completion_tokens")


class InputChanged(NoriaError):
    pass


@dataclass(frozen=True)
class Item:
    index: int
    line: int
    fields: dict[str, Any]
    """The row as it was given."""
    prompt: Any = None
    """None for a row in OpenAI's format."""
    options: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None

    @property
    def id(self) -> Any:
        """By default, its place among the rows, from 1."""
        given = next((value for name, value in self.fields.items() if folded(name) == "id"), None)
        # Python writes NaN for a missing value.
        is_missing = given in (None, "") or (isinstance(given, float) and not math.isfinite(given))
        return self.index + 1 if is_missing else given


class Source:
    def __init__(self, path: Path, template: str | None, encoding: str | None) -> None:
        """Reads the file once, so that a fault in the whole of it shows before any work."""
        if not path.is_file():
            raise NoriaError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
        self.path = path
        self._encoding = encoding
        self._stamp = stamp(path)
        is_table = path.suffix.lower() in TABLE_SUFFIXES
        template = "{prompt}" if template is None and is_table else template
        self._template = None if template is None else Template(template)
        self._table = TableFile(path, encoding, self._template.names) if is_table and self._template else None
        self.separator = self._table.separator if self._table else ","

        columns = dict.fromkeys(self._table.columns if self._table else [])
        self.rows = 0
        self.is_openai = False
        for item in self.items():
            self.rows += 1
            self.is_openai |= item.prompt is None and not item.fault
            if len(columns) <= MOST_COLUMNS:
                columns |= dict.fromkeys(item.fields)
        self.columns = list(columns)
        if not self.rows:
            raise NoriaError(f"{path} has no prompts")
        with naming(path), path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if not self.path.exists() or stamp(self.path) != self._stamp:
            raise InputChanged(f"{self.path} changed while it was being read")

    def items(self) -> Iterator[Item]:
        records = self._table.rows() if self._table else read_records(self.path, self._encoding, lenient=True)
        for index, (line, record) in enumerate(records):
            if isinstance(record, BadRow):
                yield Item(index, line, record.fields, fault=record.cause)
                continue
            fields = {"prompt": record} if isinstance(record, str) else record
            try:
                yield Item(index, line, fields, *self._request(line, record))
            except NoriaError as error:
                yield Item(index, line, fields, fault=str(error))

    def _request(self, line: int, record: str | dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self._template:
            return self._template.fill(
                {"text": record, "prompt": record} if isinstance(record, str) else record
            ), {}
        if isinstance(record, str):
            return record, {}
        if isinstance(record.get("body"), dict) and not record.keys() & {"prompt", "messages"}:
            return None, {}
        row = row_of(line, record)
        if isinstance(row, BadRow):
            raise NoriaError(row.cause)
        if others := [name for name in OPENAI_ONLY if record.get(name) is not None]:
            raise NoriaError(f'"{others[0]}" needs OpenAI\'s batch format')
        return row.prompt, {name: _option(record[name]) for name in ROW_OPTIONS if name in record}


def _option(value: Any) -> Any:
    """In a column with gaps, a data frame has NaN for each gap and 64.0 for 64."""
    if not isinstance(value, float):
        return value
    # Past this, a float may not be the number that was meant.
    return None if math.isnan(value) else int(value) if value.is_integer() and abs(value) < 1 << 53 else value
