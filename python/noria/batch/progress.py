"""Tells the user, on standard error, how far a job has come."""

import sys
import time
from collections.abc import Callable

from noria.compression.progress import describe_time
from noria.speed import describe_rate
from noria.status import DRAW, ERASE

DRAW_PERIOD_SECONDS = 0.5
LOG_PERIOD_SECONDS = 30.0


class Progress:
    def __init__(self, done: int, total: int, count_tokens: Callable[[], int | None]) -> None:
        self._first = self.done = done
        self._total = total
        self._count_tokens = count_tokens
        self._earlier_tokens = count_tokens() or 0
        self._finished_tokens = 0
        self._start = self._shown = self._advanced = time.monotonic()
        self._on_terminal = sys.stderr.isatty()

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
        if time.monotonic() - self._shown < (
            DRAW_PERIOD_SECONDS if self._on_terminal else LOG_PERIOD_SECONDS
        ):
            return
        self._shown = time.monotonic()
        line = f"{self.done} of {self._total} rows, {describe_rate(self.tokens_per_s)}"
        if self.new_rows:
            end = self._start + (self._advanced - self._start) * (self._total - self._first) / self.new_rows
            line += f", {describe_time(end - self._shown)} left"
        print(
            DRAW.format(f"[{line}]") if self._on_terminal else f"[{line}]\n",
            end="",
            file=sys.stderr,
            flush=True,
        )

    def erase(self) -> None:
        if self._on_terminal:
            print(ERASE, end="", file=sys.stderr, flush=True)
