"""Tells the user, on standard error, how far a run has come."""

import sys
import time

from noria import _core
from noria.speed import describe_rate
from noria.status import StatusLine, describe_time

# A batch that is only evaluated takes about this share of a step's time.
VALIDATION_COST = 1 / 3


class Progress:
    def __init__(self, done: int, total: int, validations_left: int, quiet: bool) -> None:
        self._step = done
        self._total = total
        self._work = total - done + VALIDATION_COST * validations_left
        self._work_done = 0.0
        self._quiet = quiet
        self._line = StatusLine()
        self._start = time.monotonic()
        self._loss: float | None = None
        self._tokens = 0
        self._seconds = 0.0

    @property
    def tokens_per_s(self) -> float:
        return self._tokens / self._seconds if self._tokens else 0.0

    def add_step(self, result: _core.StepResult) -> None:
        self._step += 1
        self._work_done += 1
        self._loss = result.loss
        self._tokens += result.tokens
        self._seconds += result.seconds

    def add_validation_batch(self) -> None:
        self._work_done += VALIDATION_COST

    def show(self, share: float, validating: bool) -> None:
        """`share` is of the step or the batch that is under way."""
        if not self._quiet and self._line.is_due():
            task = (
                f"validating after step {self._step}"
                if validating
                else f"step {self._step + 1} of {self._total}"
            )
            self._line.show(
                f"{task}: {share:.0%}{self._figures(share * (VALIDATION_COST if validating else 1))}"
            )

    def say(self, message: str) -> None:
        if not self._quiet:
            self.erase()
            print(message, file=sys.stderr, flush=True)

    def say_step(self, remark: str = "") -> None:
        self.say(f"step {self._step} of {self._total}{self._figures(0)}{remark}")

    def erase(self) -> None:
        self._line.erase()

    def _figures(self, under_way: float) -> str:
        text = "" if self._loss is None else f", loss {self._loss:.4f}, {describe_rate(self.tokens_per_s)}"
        if 0 < (done := self._work_done + under_way) < self._work - 1e-6:
            text += f", {describe_time((time.monotonic() - self._start) * (self._work / done - 1))} left"
        return text
