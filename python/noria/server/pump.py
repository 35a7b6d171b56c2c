"""The one thread that runs the server's passes."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from noria import _core
from noria._core import NoriaError
from noria.api.call import Call, Delta
from noria.api.errors import ApiError
from noria.api.openai_replies import as_api_error
from noria.completion import Stream
from noria.files import describe_error
from noria.llm import LLM

# Requests that are sent together arrive a little apart, so an idle engine waits a share of a pass.
GATHERING_SHARE = 0.04
LEAST_GATHERING_SECONDS = 0.004
MOST_GATHERING_SECONDS = 0.1
MOST_GATHERED = 64
USUAL_DISK_BYTES_PER_S = 3e9


@dataclass(eq=False)
class Ticket:
    call: Call
    is_streamed: bool
    deliver: Callable[[list[Delta] | ApiError, bool], None]
    """Takes news, and whether that is the last. It is called on the pump's thread."""
    is_abandoned: bool = False


def failure_of(error: NoriaError | MemoryError, status: int = 400) -> ApiError:
    return (
        ApiError(describe_error(error), 500)
        if isinstance(error, MemoryError)
        else as_api_error(error, status)
    )


class _NobodyLeft(Exception):
    pass


class Pump:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._arrived: list[Ticket] = []
        self._running: list[Ticket] = []
        self._is_stopping = False
        self.abandoned_passes = 0
        self.stats: _core.Stats | None = None
        """As of the last pass."""

    def add(self, ticket: Ticket) -> None:
        with self._changed:
            self._arrived.append(ticket)
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

    def watch(self, progress: _core.Progress) -> None:
        """The model's progress listener."""
        if not progress.ended and (self._is_stopping or all(ticket.is_abandoned for ticket in self._running)):
            raise _NobodyLeft

    def run(self, llm: LLM) -> None:
        pass_seconds = llm.plan.read_bytes_per_token / USUAL_DISK_BYTES_PER_S
        gathering_seconds = min(
            LEAST_GATHERING_SECONDS + GATHERING_SHARE * pass_seconds, MOST_GATHERING_SECONDS
        )
        while True:
            with suppress(MemoryError):
                self.stats = llm.stats
            for ticket in self._take_arrivals(gathering_seconds):
                try:
                    ticket.call.start(llm)
                    self._running.append(ticket)
                except (NoriaError, MemoryError) as error:
                    ticket.call.close()
                    ticket.deliver(failure_of(error), True)
            if self._is_stopping:
                return
            self._advance()

    def _take_arrivals(self, gathering_seconds: float) -> list[Ticket]:
        with self._changed:
            if not self._running:
                self._changed.wait_for(lambda: self._arrived or self._is_stopping)
                while len(self._arrived) < MOST_GATHERED and self._changed.wait(gathering_seconds):
                    pass
            arrived, self._arrived = self._arrived, []
        return [ticket for ticket in arrived if not ticket.is_abandoned]

    def _advance(self) -> None:
        for ticket in self._running:
            if ticket.is_abandoned:
                ticket.call.close()
        self._running = [ticket for ticket in self._running if not ticket.is_abandoned]
        try:
            if streams := [
                stream for ticket in self._running for stream in ticket.call.streams if stream.is_open
            ]:
                Stream.advance(streams)
        except _NobodyLeft:
            self.abandoned_passes += 1
            self._running = []
        except (NoriaError, MemoryError) as error:
            for ticket in self._running:
                ticket.deliver(ApiError(describe_error(error), 500), True)
            self._running = []
        self._running = [ticket for ticket in self._running if self._report(ticket)]

    @staticmethod
    def _report(ticket: Ticket) -> bool:
        """Returns whether it goes on."""
        call = ticket.call
        if call.first_token_ns is None and call.answer_tokens:
            call.first_token_ns = time.monotonic_ns()
        is_over = not any(stream.is_open for stream in call.streams) or any(
            stream.error for stream in call.streams
        )
        try:
            if is_over or (ticket.is_streamed and call.answer_tokens):
                deltas = call.news()
                if deltas or is_over:
                    ticket.deliver(deltas, is_over)
        except (NoriaError, MemoryError) as error:
            call.close()
            ticket.deliver(failure_of(error, 500), True)
            return False
        return not is_over
