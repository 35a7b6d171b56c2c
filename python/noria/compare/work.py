"""The folder that keeps finished work, so that a comparison can go on after a kill."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from noria._core import NoriaError
from noria.compare.task import Level, Task, digest

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Nori")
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
    foreign = NoriaError(
        f"{folder} is in the way, and is not a comparison's work; move it, or give another --out"
    )
    state = folder / STATE_FILE
    if folder.exists() and not state.is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise foreign
    folder.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(state, timeout=0, isolation_level=None)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                database.executescript(f"""
                    BEGIN;
                    PRAGMA application_id = {APPLICATION_ID};
                    PRAGMA user_version = {VERSION};
                    CREATE TABLE results (kind, level, sample, value, PRIMARY KEY (kind, level, sample));
                    COMMIT""")
            if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise foreign
            if (found := database.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
                raise NoriaError(
                    f"{folder} has work of version {found}, and this Noria reads version {VERSION}; "
                    "delete it, or give another --out"
                )
            # With a log, each pass can be saved without waiting for the disk.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            yield Work(folder, database)
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise NoriaError(f"another comparison is using {folder}; wait, or give another --out") from None
        damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = "move it away to start afresh" if damaged else "once that is fixed, run this again to resume"
        raise NoriaError(f"cannot use {state}: {error}; {remedy}") from None
