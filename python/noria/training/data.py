"""A run's rows as tokens. They wait in a file, so that memory does not grow with their length."""

import hashlib
import os
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from noria import _core
from noria._core import NoriaError
from noria.status import say_once
from noria.training.examples import Encoder, Example
from noria.training.rows import Row, read_rows

LINES_SHOWN = 8


class Data:
    def __init__(
        self, path: Path, encoder: Encoder, vocabulary: int, limit: int, long_rows: str, store: IO[bytes]
    ) -> None:
        self._store = store
        self._offsets = array("q", [0])
        self._long_lines = array("q")
        self.longest = 0
        """Of any example that is kept."""
        self.tokens = 0
        digest = hashlib.sha256()

        def encode(line: int, row: Row) -> list[Example]:
            examples = encoder.encode(row)
            if (largest := max(max(example.tokens) for example in examples)) >= vocabulary:
                raise NoriaError(f"token id {largest} is outside the vocabulary of {vocabulary}")
            return self._fit(line, examples, limit, long_rows)

        for examples in filter(None, read_rows(path, encode)):
            numbers = array("i")
            for example in examples:
                numbers.extend([len(example.tokens), *example.tokens, *example.labels])
                self.longest = max(self.longest, len(example.tokens))
                self.tokens += len(example.tokens)
            self._offsets.append(self._offsets[-1] + store.write(numbers))
            digest.update(numbers.tobytes() + b"row.")
        store.flush()
        self.digest = digest.hexdigest()
        self._report_long(path, limit, long_rows)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def examples(self, rows: Iterable[int]) -> list[_core.Example]:
        examples = []
        for row in rows:
            start, end = self._offsets[row : row + 2]
            numbers = array("i", os.pread(self._store.fileno(), end - start, start)).tolist()
            while numbers:
                count = numbers[0]
                examples.append(_core.Example(numbers[1 : count + 1], numbers[count + 1 : 2 * count + 1]))
                del numbers[: 2 * count + 1]
        return examples

    def _fit(self, line: int, examples: list[Example], limit: int, long_rows: str) -> list[Example]:
        if all(len(example.tokens) <= limit for example in examples):
            if not any(example.has_labels() for example in examples):
                raise NoriaError("it has no token to learn")
            return examples
        self._long_lines.append(line)
        cut = [Example(example.tokens[:limit], example.labels[:limit]) for example in examples]
        return [example for example in cut if long_rows == "cut" and example.has_labels()]

    def _report_long(self, path: Path, limit: int, long_rows: str) -> None:
        if not (count := len(self._long_lines)):
            return
        lines = ", ".join(map(str, self._long_lines[:LINES_SHOWN])) + (", ..." if count > LINES_SHOWN else "")
        found = (
            f"{path} has {count} row{'s' * (count > 1)} of more than {limit} tokens "
            f"(line{'s' * (count > 1)} {lines})"
        )
        if long_rows == "refuse":
            raise NoriaError(
                f"{found}; raise --max-length if the context allows, or give --long-rows skip or cut"
            )
        if not len(self):
            raise NoriaError(f"{found}, which leaves nothing to learn")
        say_once(
            f"{found}: {'skipped' if long_rows == 'skip' else 'cut, or skipped if that leaves no answer'}"
        )
