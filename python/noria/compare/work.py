"""The folder that keeps finished work, so that a comparison can go on after a kill."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from noria._core import NoriaError
from noria.compare.task import Level, Task, digest
from noria.database import Layout, open_database

LAYOUT = Layout(
    "comparison",
    int.from_bytes(b"Nori"),
    version=1,
    tables="CREATE TABLE results (kind, level, sample, value, PRIMARY KEY (kind, level, sample))",
    elsewhere="give another --out",
)
STATE_FILE = "state.sqlite"

Kind = Literal[
    "identity",
    "finished",
    "vocabulary",  # The reference's end tokens, and some of its tokens as text.
    "prompt",  # Token ids.
    "recorded",  # How far into the logits file a sample's rows reach, once they are there.
    "partial",  # The tokens of an answer under way.
    "answer",
    "score",
    "speed",
]


class Work:
    """JSON values, each for a kind, perhaps a level, and perhaps a sample. A write is whole or absent."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self.logits_path = folder / "reference.f32"
        self._database = database

    @staticmethod
    def _key(kind: Kind, level: Level | None) -> tuple[str, str]:
        if level is None:
            return kind, ""
        # The budget and the threads change nothing but the speed.
        return kind, digest([level.key, vars(level.settings)]) if kind == "speed" else level.key

    def get(self, kind: Kind, level: Level | None = None, sample: int = 0) -> Any:
        query = "SELECT value FROM results WHERE kind = ? AND level = ? AND sample = ?"
        row = self._database.execute(query, (*self._key(kind, level), sample)).fetchone()
        return row and json.loads(row[0])

    def put(self, value: Any, kind: Kind, level: Level | None = None, sample: int = 0) -> None:
        row = (*self._key(kind, level), sample, json.dumps(value))
        self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    def missing(self, count: int, kind: Kind, level: Level | None = None) -> list[int]:
        query = "SELECT sample FROM results WHERE kind = ? AND level = ?"
        return sorted(
            set(range(count)) - {row[0] for row in self._database.execute(query, self._key(kind, level))}
        )

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN")
            yield

    def forget(self, kind: Kind) -> None:
        self._database.execute("DELETE FROM results WHERE kind = ?", (kind,))

    def drop_logits(self) -> None:
        self.forget("recorded")
        self.logits_path.unlink(missing_ok=True)

    def adopt(self, task: Task, restart: bool, notify: Callable[[str], None]) -> None:
        """Leaves only results that hold for this task."""
        identity = task.identity()
        saved = self.get("identity") or identity
        changed = " and ".join(name for name, value in identity.items() if saved.get(name) != value)
        query = "SELECT 1 FROM results WHERE kind IN ('partial', 'answer') LIMIT 1"
        has_results = self._database.execute(query).fetchone() is not None
        if changed and has_results and not restart:
            # A slip in one option should not cost hours.
            if not self.get("finished"):
                raise NoriaError(
                    f"{changed} changed since the unfinished comparison in {self.folder}; "
                    "undo that to resume it, give another --out, or add --restart to discard it"
                )
            notify(f"Starting afresh, since {changed} changed.")
        if changed or restart:
            self._database.execute("DELETE FROM results")
            self.drop_logits()
        elif has_results:
            notify(f"Keeping the results in {self.folder}.")
        self.put(identity, "identity")

        ends = (self.get("recorded", sample=index) or 0 for index in range(len(task.samples)))
        if max(ends) > (self.logits_path.stat().st_size if self.logits_path.exists() else 0):
            self.drop_logits()


@contextmanager
def open_work(folder: Path) -> Iterator[Work]:
    """Holds the folder against other processes until the block, or this process, ends."""
    state = folder / STATE_FILE
    if folder.exists() and not state.is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise LAYOUT.foreign(folder)
    folder.mkdir(exist_ok=True)
    with open_database(state, LAYOUT, folder) as database:
        # With its log, each pass can be saved without waiting for the disk.
        database.execute("PRAGMA synchronous = NORMAL")
        yield Work(folder, database)
