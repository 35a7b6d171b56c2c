"""Which rows and what rate each step has: a pure function of the settings and the number of rows."""

import math

import numpy as np
import numpy.typing as npt

from noria._core import NoriaError
from noria.training.settings import RunSettings, StepSettings

USUAL_VALIDATION = 0.05
MOST_USUAL_VALIDATION_ROWS = 256
VALIDATIONS = 10


def _shuffled(rows: npt.NDArray[np.int64], seed: int, turn: int) -> npt.NDArray[np.int64]:
    """NumPy promises that these bits never change, as it does not for its shuffles."""
    return rows[np.argsort(np.random.PCG64([seed, turn]).random_raw(len(rows)), kind="stable")]


class Schedule:
    def __init__(self, rows: int, run: RunSettings, step: StepSettings) -> None:
        self._run = run
        self._step = step
        held_out = min(int(rows * USUAL_VALIDATION), MOST_USUAL_VALIDATION_ROWS)
        if run.validation is not None:
            held_out = math.ceil(round(rows * run.validation, 6))
        if held_out >= rows:
            raise NoriaError(
                f"a validation share of {run.validation} leaves none of the {rows} rows to train on"
            )
        order = _shuffled(np.arange(rows), step.seed, 0)
        self.validation = [
            order[first : min(first + run.batch_size, held_out)].tolist()
            for first in range(0, held_out, run.batch_size)
        ]
        self.validation_rows = held_out
        self._training = order[held_out:]
        self._epoch_steps = -(-len(self._training) // run.batch_size)
        self.steps = run.steps or run.epochs * self._epoch_steps
        # A validation batch costs a third of a step, so this keeps them to about a tenth of the time.
        self._validate_every = run.validate_every or max(
            self.steps // VALIDATIONS, 3 * len(self.validation), 1
        )
        self._order = (-1, self._training)

    def rows_at(self, step: int) -> list[int]:
        """Steps count from 0."""
        epoch, batch = divmod(step, self._epoch_steps)
        if self._order[0] != epoch:
            self._order = epoch, _shuffled(self._training, self._step.seed, epoch + 1)
        size = self._run.batch_size
        return [int(row) for row in self._order[1][batch * size : (batch + 1) * size]]

    def rate_at(self, step: int) -> float:
        rising = int(self.steps * self._run.warmup)
        if step < rising:
            return self._step.learning_rate * (step + 1) / (rising + 1)
        done = (step - rising) / (self.steps - rising)
        shares = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
        return self._step.learning_rate * shares[self._run.schedule]

    def validations_from(self, steps: int) -> int:
        every = self._validate_every
        return len(range(-(-steps // every) * every, self.steps, every)) + 1

    def validates_after(self, steps: int) -> bool:
        return bool(self.validation) and (steps % self._validate_every == 0 or steps == self.steps)
