"""Lets any number of threads and streams share one engine, and so its passes."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from noria import _core
from noria._core import NoriaError

ProgressListener = Callable[[_core.Progress], None]


@dataclass
class Submission:
    prompt: list[int]
    max_tokens: int | None
    sampling: _core.Sampling
    end_tokens: Sequence[int]
    logits: Any = None
    scoring: _core.Scoring | None = None


class Driver:
    def __init__(self, engine: _core.Engine, listener: ProgressListener | None) -> None:
        self._engine = engine
        self._listener = listener
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._in_use = False
        self._exiting = False
        # The engine writes to a request's logits until it is cancelled, so they are kept here.
        self._abandoned: deque[tuple[int, Any]] = deque()
        _drivers.add(self)

    @contextmanager
    def reading(self) -> Iterator[_core.Engine]:
        """For looking at the plan or the totals, which a progress listener may do too."""
        if os.getpid() != self._process:
            raise NoriaError("a model cannot be used after a fork; open it again in the new process")
        with self._lock:
            yield self._engine

    @contextmanager
    def engine(self) -> Iterator[_core.Engine]:
        with self.reading() as engine:
            if self._in_use:
                raise NoriaError("a model cannot be given work from inside one of its own passes")
            try:
                self._in_use = True
                while self._abandoned:
                    engine.cancel(self._abandoned[0][0])
                    self._abandoned.popleft()
                yield engine
            finally:
                self._in_use = False

    def submit(self, submission: Submission) -> int:
        with self.engine() as engine:
            return engine.submit(**vars(submission))

    def abandon(self, request: int, logits: Any) -> None:
        """Takes no lock, since the garbage collector may call it at any moment."""
        self._abandoned.append((request, logits))

    def advance(self, requests: Sequence[int]) -> list[_core.Answer]:
        """Returns what is new for each request, after one pass if there was nothing."""
        with self.engine() as engine:
            answers = [engine.take(request) for request in requests]
            if any(answer.tokens or answer.finish != _core.Finish.not_yet for answer in answers):
                return answers
            engine.step(self._report)
            return [engine.take(request) for request in requests]

    def keep_for_this_thread(self) -> None:
        """Stops any other thread's pass, and lets none start."""
        if os.getpid() == self._process:
            self._exiting = True
            self._lock.acquire()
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
