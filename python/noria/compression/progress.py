"""Tells the user, on standard error, how far compression has come."""

import time

from noria.status import StatusLine, describe_time


class Progress:
    """Counts weights. Downloads between files count towards the rate, since more of them are to come."""

    def __init__(self, done: int, total: int) -> None:
        self._done = done
        self._total = total
        self._first: tuple[float, float] | None = None
        self._line = StatusLine()

    def show(self, weights_of_file: float) -> None:
        done, now = self._done + weights_of_file, time.monotonic()
        if self._first is None:
            self._first = done, now
        if done == self._first[0] or not self._line.is_due():
            return
        left = (self._total - done) * (now - self._first[1]) / (done - self._first[0])
        self._line.show(f"compressing: {done / self._total:.0%}, {describe_time(left)} left")

    def end_file(self, weights: int) -> None:
        self._done += weights
        self._line.erase()
