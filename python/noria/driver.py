"""Lets any number of threads and streams share one engine, and so its passes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from noria import _core

ProgressListener = Callable[[_core.Progress], None]


@dataclass
class Submission:
    prompt: list[int]
    max_tokens: int | None
    sampling: _core.Sampling
    end_tokens: Sequence[int]
    logits: Any = None


class Driver:
    def __init__(self, engine: _core.Engine, listener: ProgressListener | None) -> None:
        self._engine = engine
        self._listener = listener
        self._lock = threading.Lock()
        # The engine writes to a submission's logits until it is cancelled, so they are kept here.
        self._abandoned: deque[tuple[int, Submission]] = deque()

    @contextmanager
    def engine(self) -> Iterator[_core.Engine]:
        with self._lock:
            while self._abandoned:
                self._engine.cancel(self._abandoned[0][0])
                self._abandoned.popleft()
            yield self._engine

    def submit(self, submission: Submission) -> int:
        with self.engine() as engine:
            return engine.submit(**vars(submission))

    def abandon(self, request: int, submission: Submission) -> None:
        """Takes no lock, since the garbage collector may call it at any moment."""
        self._abandoned.append((request, submission))

    def advance(self, requests: Sequence[int]) -> list[_core.Answer]:
        """Returns what is new for each request, after one pass if there was nothing."""
        with self.engine() as engine:
            answers = [engine.take(request) for request in requests]
            if any(answer.tokens or answer.finish != _core.Finish.not_yet for answer in answers):
                return answers
            engine.step(self._listener)
            return [engine.take(request) for request in requests]
