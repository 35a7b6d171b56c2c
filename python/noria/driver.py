"""Lets any number of threads and streams share one engine, and so its passes."""

import atexit
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from noria import _core
from noria._core import NoriaError
from noria.turns import Turns

ProgressListener = Callable[[_core.Progress], None]

# Takes an answer's new tokens, and returns a bit for each token that may come next.
Guide = Callable[[Sequence[int]], bytes]


@dataclass
class Submission:
    prompt: list[int]
    max_tokens: int | None
    sampling: _core.Sampling
    end_tokens: Sequence[int]
    logits: Any = None
    """An array for the logits after the prompt's last tokens, a row for each."""
    scoring: _core.Scoring | None = None
    shared_lengths: Sequence[int] = ()
    logprobs: int | None = None
    guide: Guide | None = None
    next_logits: Any = None
    """An array. The request pauses before each token with its logits here, for the caller to change."""


@dataclass
class _Guided:
    guide: Guide
    followed: int | None = None
    """How many tokens of the answer its mask takes into account."""


def _is_news(answer: _core.Answer | NoriaError) -> bool:
    if isinstance(answer, NoriaError):
        return True
    return bool(answer.tokens) or answer.paused or answer.finish != _core.Finish.not_yet


class Driver:
    def __init__(self, engine: _core.Engine, listener: ProgressListener | None) -> None:
        self._engine = engine
        self.plan = engine.plan
        self._listener = listener
        self._guided: dict[int, _Guided] = {}
        self._failed: dict[int, NoriaError] = {}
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
                engine.cancel(request := self._abandoned[0][0])
                self._guided.pop(request, None)
                self._failed.pop(request, None)
                self._abandoned.popleft()
            yield engine

    def submit(self, submission: Submission) -> int:
        with self.engine() as engine:
            fields = vars(submission).copy()
            guide = fields.pop("guide")
            request = engine.submit(**fields)
            if guide:
                self._guided[request] = _Guided(guide)
            return request

    @contextmanager
    def lend(self, size: int) -> Iterator[None]:
        """Leaves the caller this much more memory, if that is above 0, and meanwhile starts no pass."""
        with self.engine() if size > 0 else nullcontext() as engine:
            if engine:
                engine.make_room(size)
            yield

    def give_up(self, size: int) -> None:
        with self.engine() as engine:
            engine.give_up(size)
            self.plan = engine.plan

    def resume(self, request: int) -> None:
        with self.engine() as engine:
            engine.resume(request)

    def abandon(self, request: int, *logits: Any) -> None:
        """Takes no lock, since the garbage collector may call it at any moment."""
        self._abandoned.append((request, logits))

    def advance(self, requests: Sequence[int]) -> list[_core.Answer | NoriaError]:
        """Returns what is new for each request, or why it failed, after one pass if there was nothing."""
        with self.engine(slow=True) as engine:
            answers = [self._take(request) for request in requests]
            if any(map(_is_news, answers)):
                return answers
            self._renew_masks()
            try:
                self._in_pass = True
                engine.step(self._report)
            finally:
                self._in_pass = False
            return [self._take(request) for request in requests]

    def keep_for_this_thread(self) -> None:
        """Stops any other thread's pass, and lets none start."""
        if os.getpid() == self._process:
            self._exiting = True
            self._turns.keep()
            self._exiting = False

    def _take(self, request: int) -> _core.Answer | NoriaError:
        try:
            return self._failed.get(request) or self._engine.take(request)
        except NoriaError as error:
            return error

    def _renew_masks(self) -> None:
        """For all requests, since a pass takes those of every thread."""
        for request, guided in list(self._guided.items()):
            try:
                tokens = self._engine.peek(request, guided.followed or 0)
                if tokens or guided.followed is None:
                    self._engine.allow(request, guided.guide(tokens))
                    guided.followed = (guided.followed or 0) + len(tokens)
            except BaseException as error:
                # A guide that was interrupted may have taken some of the tokens.
                self._failed[request] = NoriaError(str(error) or "the request was interrupted")
                self._engine.cancel(request)
                del self._guided[request]
                if not isinstance(error, NoriaError):
                    raise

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
