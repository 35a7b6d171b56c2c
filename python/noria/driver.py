"""Lets any number of threads and streams share one engine, and so its passes."""

import atexit
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from noria import _core
from noria._core import NoriaError
from noria.turns import Turns

ProgressListener = Callable[[_core.Progress], None]


@dataclass
class Submission:
    prompt: list[int]
    max_tokens: int | None
    sampling: _core.Sampling
    end_tokens: Sequence[int]
    logits: Any = None
    scoring: _core.Scoring | None = None
    shared_lengths: Sequence[int] = ()


def _take(engine: _core.Engine, request: int) -> _core.Answer | NoriaError:
    try:
        return engine.take(request)
    except NoriaError as error:
        return error


def _is_news(answer: _core.Answer | NoriaError) -> bool:
    return isinstance(answer, NoriaError) or bool(answer.tokens) or answer.finish != _core.Finish.not_yet


class Driver:
    def __init__(self, engine: _core.Engine, listener: ProgressListener | None) -> None:
        self._engine = engine
        self._listener = listener
        self._process = os.getpid()
        self._turns = Turns()
        self._in_pass = False
        self._exiting = False
        # The engine writes to a request's logits until it is cancelled, so they are kept here.
        self._abandoned: deque[tuple[int, Any]] = deque()
        _drivers.add(self)

    @contextmanager
    def reading(self, slow: bool = False) -> Iterator[_core.Engine]:
        """For looking at the totals, which a progress listener may do too."""
        if os.getpid() != self._process:
            raise NoriaError("a model cannot be used after a fork; open it again in the new process")
        with self._turns.take(slow):
            yield self._engine

    @contextmanager
    def engine(self, slow: bool = False) -> Iterator[_core.Engine]:
        """No pass starts while a thread holds this, so all that it submits meanwhile joins the same one."""
        with self.reading(slow) as engine:
            if self._in_pass:
                raise NoriaError("a model cannot be given work from inside one of its own passes")
            while self._abandoned:
                engine.cancel(self._abandoned[0][0])
                self._abandoned.popleft()
            yield engine

    def submit(self, submission: Submission) -> int:
        with self.engine() as engine:
            return engine.submit(**vars(submission))

    def abandon(self, request: int, logits: Any) -> None:
        """Takes no lock, since the garbage collector may call it at any moment."""
        self._abandoned.append((request, logits))

    def advance(self, requests: Sequence[int]) -> list[_core.Answer | NoriaError]:
        """Returns what is new for each request, or why it failed, after one pass if there was nothing."""
        with self.engine(slow=True) as engine:
            answers = [_take(engine, request) for request in requests]
            if any(map(_is_news, answers)):
                return answers
            try:
                self._in_pass = True
                engine.step(self._report)
            finally:
                self._in_pass = False
            return [_take(engine, request) for request in requests]

    def keep_for_this_thread(self) -> None:
        """Stops any other thread's pass, and lets none start."""
        if os.getpid() == self._process:
            self._exiting = True
            self._turns.keep()
            self._exiting = False

    def _report(self, progress: _core.Progress) -> None:
        if self._listener:
            self._listener(progress)
        if self._exiting:
            raise SystemExit


_drivers: weakref.WeakSet[Driver] = weakref.WeakSet()


@atexit.register
def _stop_daemon_threads() -> None:
    """Python ends such a thread wherever it is, which inside a pass aborts the process."""
    for driver in list(_drivers):
        driver.keep_for_this_thread()
