"""Tells the user, on standard error, how far compression has come."""

import sys
import time

from noria.status import DRAW, ERASE, LOG_PERIOD_SECONDS, describe_time


class Progress:
    """Counts weights. Downloads between files count towards the rate, since more of them are to come."""

    def __init__(self, done: int, total: int) -> None:
        self._done = done
        self._total = total
        self._first: tuple[float, float] | None = None
        self._logged = time.monotonic()
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()

    def show(self, weights_of_file: float) -> None:
        done, now = self._done + weights_of_file, time.monotonic()
        if self._first is None:
            self._first = done, now
        if done == self._first[0]:
            return
        left = (self._total - done) * (now - self._first[1]) / (done - self._first[0])
        line = f"[compressing: {done / self._total:.0%}, {describe_time(left)} left]"
        if self._on_terminal:
            print(DRAW.format(line), end="", file=sys.stderr, flush=True)
        elif now - self._logged > LOG_PERIOD_SECONDS:
            self._logged = now
            print(line, file=sys.stderr, flush=True)

    def end_file(self, weights: int) -> None:
        self._done += weights
        if self._on_terminal:
            print(ERASE, end="", file=sys.stderr, flush=True)
