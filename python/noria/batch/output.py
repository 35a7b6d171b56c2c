"""Keeps a job's output equal to the results that are ready in order."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from noria._core import NoriaError
from noria.batch.state import State
from noria.files import naming, sync_folder
from noria.prompt_file import LONGEST_LINE


class Taken(NoriaError):
    """The output holds something else."""


class Output:
    def __init__(self, path: Path, state: State) -> None:
        """Finds how much of the file is right. One that holds anything else is refused."""
        self._path = path
        self._state = state
        self._pieces = 0  # The header counts as one.
        self._size = 0
        self._is_checked = False
        if path.exists():
            with naming(path), path.open("rb") as file:
                self._check(file)

    def _expected(self, first: int) -> Iterator[bytes]:
        header = [(self._state.fact("header") or "").encode()] if first == 0 else []
        return chain(header, self._state.in_order(max(first - 1, 0)))

    def _check(self, file: BinaryIO) -> None:
        is_whole = True
        for piece in self._expected(0):
            found = file.read(len(piece))
            is_whole &= found == piece
            if is_whole:
                self._pieces += 1
                self._size += len(piece)
            elif not found:
                return
            # A power cut may leave zeros in place of what was last written.
            elif found != piece and any(
                byte not in (0, own) for byte, own in zip(found, piece, strict=False)
            ):
                file.seek(-len(found), os.SEEK_CUR)
                break
        rest = file.read(LONGEST_LINE).rstrip(b"\0")
        is_torn_row = self._size > 0 and rest.startswith(b"{") and b"\n" not in rest
        if rest and not is_torn_row:
            raise Taken(
                f"{self._path} has been edited or replaced since this job wrote it; "
                "move it away, and this command will write it again from the saved results"
            )

    def clear(self) -> None:
        self._pieces = self._size = 0
        self._is_checked = False
        with self._writing() as file:
            os.fsync(file.fileno())

    def catch_up(self, sync: bool = False) -> None:
        with self._writing() as file:
            for piece in self._expected(self._pieces):
                file.write(piece)
                self._pieces += 1
                self._size += len(piece)
            file.flush()
            if sync:
                os.fsync(file.fileno())
                sync_folder(self._path.parent)

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        try:
            with self._path.open("ab") as file:
                if self._is_checked and file.tell() != self._size:
                    raise NoriaError(f"something else has changed {self._path}; run this again to go on")
                file.truncate(self._size)
                self._is_checked = True
                yield file
        except OSError as error:
            raise NoriaError(
                f"cannot write {self._path}: {error.strerror}; once that is fixed, run this again to resume"
            ) from None
