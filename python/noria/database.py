"""Opens the SQLite files in which long jobs keep their finished work."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from noria._core import NoriaError


@dataclass(frozen=True)
class Layout:
    job: str
    """What users call it, such as "comparison"."""
    application_id: int
    version: int
    tables: str
    elsewhere: str
    """How users choose another place."""

    def foreign(self, path: Path) -> NoriaError:
        return NoriaError(
            f"{path} is in the way, and is not a {self.job}'s work; move it, or {self.elsewhere}"
        )


@contextmanager
def open_database(path: Path, layout: Layout, shown: Path) -> Iterator[sqlite3.Connection]:
    """Holds the file against other processes until the block, or this process, ends."""
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            try:
                is_new = database.execute("SELECT 1 FROM sqlite_master").fetchone() is None
            except UnicodeDecodeError:  # SQLite's own message quotes the damaged part.
                raise NoriaError(f"{path} is damaged; move it away to start afresh") from None
            if is_new:
                database.executescript(f"""
                    BEGIN;
                    PRAGMA application_id = {layout.application_id};
                    PRAGMA user_version = {layout.version};
                    {layout.tables};
                    COMMIT""")
            if database.execute("PRAGMA application_id").fetchone()[0] != layout.application_id:
                raise layout.foreign(shown)
            if (found := database.execute("PRAGMA user_version").fetchone()[0]) != layout.version:
                raise NoriaError(
                    f"{shown} has work of version {found}, and this Noria reads version {layout.version}; "
                    f"delete it, or {layout.elsewhere}"
                )
            database.execute("PRAGMA journal_mode = WAL")
            yield database
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise NoriaError(f"another {layout.job} is using {shown}; wait, or {layout.elsewhere}") from None
        reason, remedy = str(error), "once that is fixed, run this again to resume"
        if code == sqlite3.SQLITE_CORRUPT and not _is_damaged(path):
            reason = "disk I/O error"
        elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            remedy = "move it away to start afresh"
        raise NoriaError(f"cannot use {path}: {reason}; {remedy}") from None


def _is_damaged(path: Path) -> bool:
    """SQLite reports a failed read as damage too, and sound work must not be thrown away for that."""
    try:
        with path.open("rb") as file:
            file.read(1)
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            return bool(database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")
    except OSError:
        return False
    except sqlite3.DatabaseError:
        return True
