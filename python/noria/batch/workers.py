"""Where a job's rows are answered: here, or on a cluster."""

import socket
from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from noria import _core
from noria._core import NoriaError
from noria.adapter import adapter_digest
from noria.batch.answering import Answerer, Recipe
from noria.batch.results import Result
from noria.batch.source import Item
from noria.files import naming
from noria.llm import LLM
from noria.model_files import WHOLE_BYTES, content_digest, stamps
from noria.multiplex import MOST_OPEN_STREAMS
from noria.settings import EngineSettings


class ModelMark(NamedTuple):
    digest: str
    place: str
    stamps: str
    """Of the files that the digest only samples. They tell something only in the same place."""
    adapter: str | None

    @property
    def contents(self) -> tuple[str, str | None]:
        return self.digest, self.adapter

    @classmethod
    def of(cls, folder: Path, settings: EngineSettings) -> "ModelMark":
        with naming(folder):
            return cls(
                content_digest(folder),
                f"{socket.gethostname()}:{folder.resolve()}",
                repr(stamps(folder, WHOLE_BYTES)),
                adapter_digest(settings.adapter),
            )

    def open(self, folder: Path, settings: EngineSettings, open_model: Callable[[Path], LLM]) -> LLM:
        """Results are filed under this mark, which may be days old when the first rows come."""
        llm = open_model(folder)
        if self.of(folder, settings) != self:
            raise NoriaError(f"the model in {folder} has changed since this command began; run it again")
        return llm


class Workers(Protocol):
    @property
    def mark(self) -> ModelMark: ...

    def answer(
        self, recipe: Recipe, items: Iterable[Item], count: int
    ) -> Generator[list[Result], None, None]:
        """The results of `count` items, in any order."""

    def tokens_so_far(self) -> int | None:
        """In unfinished rows too, if that is known."""

    def forecast(self, seconds: float, done: int, wanted: int) -> float:
        """The time for `wanted` rows, if `done` have taken `seconds`."""


class OwnEngine:
    def __init__(
        self, settings: EngineSettings, find: Callable[[], Path], open_model: Callable[[Path], LLM]
    ) -> None:
        self._settings = settings
        self._find = find
        self._open_model = open_model
        self._llm: LLM | None = None

    @cached_property
    def _folder(self) -> Path:
        return self._find()

    @cached_property
    def mark(self) -> ModelMark:
        return ModelMark.of(self._folder, self._settings)

    def answer(
        self, recipe: Recipe, items: Iterable[Item], count: int
    ) -> Generator[list[Result], None, None]:
        self._llm = self._llm or self.mark.open(self._folder, self._settings, self._open_model)
        return Answerer(self._llm, recipe).answer(items)

    def tokens_so_far(self) -> int:
        stats = self._llm.stats if self._llm else None
        return _tokens_in(stats.prefill) + _tokens_in(stats.decode) + stats.reused_tokens if stats else 0

    def forecast(self, seconds: float, done: int, wanted: int) -> float:
        """A few rows leave passes half empty, so more cost less than their share."""
        if self._llm is None or not (stats := self._llm.stats).prefill.operations:
            return seconds * wanted / done
        prefill, decode = stats.prefill, stats.decode
        busy = prefill.matmul_seconds + prefill.attention_seconds + prefill.other_seconds
        arithmetic = busy * (1 + decode.operations / prefill.operations * decode.tokens / max(decode.rows, 1))
        at_once = min(MOST_OPEN_STREAMS, self._llm.plan.kv_context // (self.tokens_so_far() // done + 64))
        waves = seconds * wanted / max(at_once, done)
        return min(seconds * wanted / done, max(arithmetic * wanted / done, waves, seconds))


def _tokens_in(stats: _core.PassStats) -> int:
    return stats.rows - stats.drafted + stats.accepted
