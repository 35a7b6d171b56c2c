"""Reads a CSV file as spreadsheets and people save them, a row at a time."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from noria._core import NoriaError
from noria.batch.template import folded
from noria.prompt_file import LONGEST_LINE, NOT_TEXT, SURROGATE, BadRow, read_lines

SEPARATORS = (",", ";", "\t", "|")
# With one column, a comma is only text.
NO_SEPARATOR = "\x1f"

HEADER_WITHIN = 50
MOST_COLUMNS = 4096


def _cells(row: Sequence[str]) -> list[str]:
    """Without the empty ones at the end."""
    cells = list(row)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


class TableFile:
    def __init__(self, path: Path, encoding: str | None, needed: Sequence[str]) -> None:
        """The header is the first row that has all the `needed` columns."""
        csv.field_size_limit(LONGEST_LINE)
        self._path = path
        self._encoding = encoding
        start = [
            line[: LONGEST_LINE // HEADER_WITHIN]
            for line in islice(read_lines(path, encoding), HEADER_WITHIN)
        ]
        found = [
            header for separator in SEPARATORS if (header := self._find_header(start, separator, needed))
        ]
        if not found:
            first = next((line.strip() for line in start if line.strip()), "")
            cause = NOT_TEXT if SURROGATE.search("".join(start)) else f"it starts with {first!r:.100}"
            raise NoriaError(
                f"{path} has no header with {' and '.join(map(repr, needed)):.200}: {cause}. "
                'Name its columns in --template, such as "Label this: {text}"; {{ and }} are plain braces'
            )
        self._header_end, _, self.separator, self._given_header = min(found)
        self._header = [name.strip() for name in self._given_header]
        if SURROGATE.search("".join(self._header)):
            raise NoriaError(f"{path}, line {self._header_end}: {NOT_TEXT}")
        if len(self._header) > MOST_COLUMNS:
            raise NoriaError(f"{path} has more than {MOST_COLUMNS} columns")
        names = list(map(folded, self._header))
        if twice := [name for name in needed if names.count(folded(name)) > 1]:
            raise NoriaError(f"{path} has more than one column called {twice[0]!r}")
        self.columns = unique_names(self._header)

    @staticmethod
    def _find_header(
        lines: list[str], separator: str, needed: Sequence[str]
    ) -> tuple[int, int, str, list[str]] | None:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for row in reader:
                if {*map(folded, needed)} <= {*map(folded, row)}:
                    return (
                        reader.line_num,
                        -len(row),
                        separator if len(row) > 1 else NO_SEPARATOR,
                        _cells(row),
                    )
        return None

    def rows(self) -> Iterator[tuple[int, dict[str, str] | BadRow]]:
        """With the line on which each starts. Empty rows and repeats of the header are skipped."""
        lines = islice(read_lines(self._path, self._encoding), self._header_end, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        while True:
            line = self._header_end + reader.line_num + 1
            try:
                cells = _cells(next(reader))
            except StopIteration:
                return
            except csv.Error as error:
                # Past a quote that spans lines, there is no telling where the next row starts.
                if self._header_end + reader.line_num > line:
                    raise NoriaError(
                        f"{self._path}, line {line}: a quote that opens here is not closed properly ({error})"
                    ) from None
                yield line, BadRow(line, f"its quotes do not match ({error})")
                continue
            if cells and (cells != self._given_header or len(cells) == 1):
                yield line, self._row(line, cells)

    def _row(self, line: int, cells: list[str]) -> dict[str, str] | BadRow:
        fields = dict.fromkeys(self.columns, "") | dict(zip(self.columns, cells, strict=False))
        if SURROGATE.search("".join(cells)):
            return BadRow(
                line, NOT_TEXT, {name: SURROGATE.sub("\ufffd", cell) for name, cell in fields.items()}
            )
        if len(cells) > len(self.columns):
            cause = f"it has {len(cells)} cells, and the header has {len(self.columns)}"
            return BadRow(line, f"{cause}; quote any that hold {self.separator!r}", fields)
        return fields


def unique_names(names: Sequence[str]) -> list[str]:
    """A name that is taken gets a number."""
    taken: dict[str, str] = {}
    for name in names:
        number = 1
        own = name
        while folded(own) in taken:
            own = f"{name}_{(number := number + 1)}"
        taken[folded(own)] = own
    return list(taken.values())
