"""Makes a failure to print a command's result an error like any other."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from noria.files import naming


class _Named(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            with naming("standard output"):
                return super().write(data)
        except OSError:
            # What is still in the buffer would fail again at exit, where Python can only show a traceback.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
            raise


@contextmanager
def checked_output() -> Iterator[None]:
    if not isinstance(given := sys.stdout, io.TextIOWrapper):
        yield
        return
    # An answer can hold any character, whatever the locale.
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Named(given.fileno(), "w", closefd=False)),
        "utf-8",
        given.errors,
        line_buffering=given.line_buffering or given.write_through,
    )
    try:
        yield
    finally:
        sys.stdout.flush()
