"""Takes input files from a folder as they are dropped in."""

import fcntl
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from noria._core import NoriaError
from noria.batch.job import Runner, Summary
from noria.batch.output import Taken
from noria.batch.source import TABLE_SUFFIXES, InputChanged, Source
from noria.compression.source import stamp
from noria.files import sync_folder
from noria.prompt_file import JSON_SUFFIXES

POLL_SECONDS = 0.5
QUIET_SECONDS = 3.0

# Unfinished downloads, and editors' own files, have other names.
SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".txt")
HIDDEN = (".", "~")

# That leaves room for the suffixes of its results.
LONGEST_NAME = 220


def is_being_written(path: Path) -> bool:
    """Linux refuses a lease on a file that is open for writing. It cannot tell for other users' files."""
    if sys.platform != "linux":
        return False
    with path.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual one would end the process.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


class Watcher:
    def __init__(self, folder: Path, runner: Runner, open_source: Callable[[Path], Source]) -> None:
        if not folder.is_dir():
            raise NoriaError(f"there is no folder {folder}")
        self._folder = folder
        self._runner = runner
        self._open_source = open_source
        self._seen: dict[Path, tuple[str, float]] = {}
        for name in ("results", "done", "failed"):
            (folder / name).mkdir(exist_ok=True)

    def outcomes(self) -> Iterator[tuple[Path, Summary | NoriaError]]:
        """For ever. It raises what is no file's fault, such as a full disk."""
        while True:
            for path in self._quiet_files():
                with suppress(FileNotFoundError, BlockingIOError, InputChanged):
                    if outcome := self._take(path):
                        yield path, outcome
            time.sleep(POLL_SECONDS)

    def _quiet_files(self) -> list[Path]:
        now, seen = time.monotonic(), {}
        for path in self._folder.iterdir():
            if (
                path.suffix.lower() in SUFFIXES
                and not path.name.startswith(HIDDEN)
                and path.is_file()
                and not path.is_symlink()
            ):
                with suppress(FileNotFoundError):
                    state, since = self._seen.get(path, (None, now))
                    seen[path] = (current := stamp(path), since if state == current else now)
        self._seen = seen
        return sorted(
            (path for path, (_, since) in seen.items() if now - since >= QUIET_SECONDS),
            key=lambda path: (seen[path][1], path),
        )

    def _take(self, path: Path) -> Summary | NoriaError | None:
        if not os.access(path, os.R_OK):
            return self._reject(path, NoriaError(f"cannot read {path}"))
        with path.open("rb") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Several workers may share a folder.
            if stamp(path) != self._seen[path][0] or not path.stat().st_size or is_being_written(path):
                return None
            try:
                if len(os.fsencode(path.name)) > LONGEST_NAME:
                    raise NoriaError(f"its name is longer than {LONGEST_NAME} bytes")
                source = self._open_source(path)
            except InputChanged:
                raise
            except NoriaError as error:
                return self._reject(path, error)
            for done in self._free_names("done", path):
                with suppress(Taken):  # The results of another file, model or setting stay as they are.
                    summary = self._runner.run(source, self._folder / "results" / _result_name(done))
                    source.check_unchanged()
                    self._move(path, done)
                    return summary
        return None

    def _reject(self, path: Path, error: NoriaError) -> NoriaError:
        place = next(self._free_names("failed", path))
        place.with_name(os.fsdecode(os.fsencode(place.name)[:LONGEST_NAME]) + ".error").write_text(
            f"{error}\n", "utf-8", "backslashreplace"
        )
        self._move(path, place)
        return error

    def _free_names(self, kind: str, path: Path) -> Iterator[Path]:
        names = (f"{path.stem}-{number}{path.suffix}" for number in itertools.count(2))
        places = (self._folder / kind / name for name in itertools.chain([path.name], names))
        return (place for place in places if not place.exists())

    def _move(self, path: Path, place: Path) -> None:
        path.rename(place)
        sync_folder(self._folder)


def _result_name(done: Path) -> str:
    return done.name if done.suffix.lower() in (".jsonl", *TABLE_SUFFIXES) else f"{done.name}.jsonl"
