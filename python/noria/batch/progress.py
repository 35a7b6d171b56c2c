"""Tells the user, on standard error, how far a job has come."""

import time
from collections.abc import Callable

from noria.speed import describe_rate
from noria.status import StatusLine, describe_time


class Progress:
    def __init__(self, done: int, total: int, count_tokens: Callable[[], int | None]) -> None:
        self._first = self.done = done
        self._total = total
        self._count_tokens = count_tokens
        self._earlier_tokens = count_tokens() or 0
        self._finished_tokens = 0
        self._start = self._advanced = time.monotonic()
        self._line = StatusLine()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    @property
    def new_rows(self) -> int:
        return self.done - self._first

    @property
    def tokens_per_s(self) -> float:
        """Of prompts and answers."""
        tokens = self._count_tokens()
        return (self._finished_tokens if tokens is None else tokens - self._earlier_tokens) / self.seconds

    def start_clock(self) -> None:
        """Opening the model says nothing about the time that rows take."""
        self._start = time.monotonic()

    def add(self, rows: int, tokens: int) -> None:
        self.done += rows
        self._finished_tokens += tokens
        self._advanced = time.monotonic()

    def show(self) -> None:
        if not self._line.is_due():
            return
        line = f"{self.done} of {self._total} rows, {describe_rate(self.tokens_per_s)}"
        if self.new_rows:
            end = self._start + (self._advanced - self._start) * (self._total - self._first) / self.new_rows
            line += f", {describe_time(end - time.monotonic())} left"
        self._line.show(line)

    def erase(self) -> None:
        self._line.erase()
