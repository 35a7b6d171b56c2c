"""The file beside a job's output that holds every finished result. The output is written from it."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from noria._core import NoriaError
from noria.batch.results import Result
from noria.database import Layout

LAYOUT = Layout(
    "batch job",
    int.from_bytes(b"Norb"),
    version=1,
    tables="""
        CREATE TABLE facts (name PRIMARY KEY, value);
        CREATE TABLE results (number INTEGER PRIMARY KEY, data, error, is_cut, tokens, preview)""",
    elsewhere="name another output",
)
PREVIEW_CHARACTERS = 300
FACTS = {"identity": dict, "stamps": dict, "header": str, "model_name": str, "today": str}
ODD_RESULTS = """
    SELECT 1 FROM results WHERE typeof(data) != 'blob' OR typeof(error) NOT IN ('text', 'null')
    OR typeof(is_cut) != 'integer' OR typeof(tokens) != 'integer' OR typeof(preview) != 'text'"""


class Totals(NamedTuple):
    rows: int
    errors: int
    cut_short: int
    tokens: int


class State:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # A result is on the disk before it is in the output, so the output is never ahead.
        database.execute("PRAGMA synchronous = FULL")
        if not self._is_sound():
            path = database.execute("PRAGMA database_list").fetchone()[2]
            raise NoriaError(f"{path} is damaged; move it away to start afresh")

    def _is_sound(self) -> bool:
        """SQLite checks its own structure, but not the values in it."""
        try:
            facts = {name: self.fact(name) for name in FACTS}
            if all(value is None for value in facts.values()):
                return self.totals().rows == 0
            datetime.fromisoformat(facts["today"])
            facts["header"].encode()
            odd = self._database.execute(ODD_RESULTS).fetchone()
        except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
            return False
        return odd is None and all(type(facts[name]) is kind for name, kind in FACTS.items())

    def fact(self, name: str) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def set_facts(self, facts: dict[str, Any], drop_results: bool) -> None:
        with self._database:
            self._database.execute("BEGIN")
            if drop_results:
                self._database.execute("DELETE FROM results")
            self._database.executemany(
                "REPLACE INTO facts VALUES (?, ?)",
                [(name, json.dumps(value)) for name, value in facts.items()],
            )

    def add(self, results: Sequence[Result]) -> int:
        """Returns how many were new. A worker that was restarted may repeat some."""
        rows = [
            (*result[:-1], result.preview[:PREVIEW_CHARACTERS].encode(errors="replace").decode())
            for result in results
        ]
        with self._database:
            self._database.execute("BEGIN")
            return self._database.executemany(
                "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?)", rows
            ).rowcount

    def has(self, number: int) -> bool:
        return (
            self._database.execute("SELECT 1 FROM results WHERE number = ?", (number,)).fetchone() is not None
        )

    def in_order(self, first: int) -> Iterator[bytes]:
        """Up to the first gap."""
        query = "SELECT number, data FROM results WHERE number >= ? ORDER BY number"
        for expected, (number, data) in enumerate(self._database.execute(query, (first,)), first):
            if number != expected:
                return
            yield data

    def totals(self, end: int = 1 << 62) -> Totals:
        query = "SELECT count(*), count(error), total(is_cut), total(tokens) FROM results WHERE number < ?"
        return Totals(*map(int, self._database.execute(query, (end,)).fetchone()))

    def first_errors(self, count: int) -> list[str]:
        query = "SELECT error FROM results WHERE error IS NOT NULL ORDER BY number LIMIT ?"
        return [row[0] for row in self._database.execute(query, (count,))]

    def previews(self, end: int) -> Iterator[str]:
        query = "SELECT preview FROM results WHERE number < ? ORDER BY number"
        return (row[0] for row in self._database.execute(query, (end,)))
