"""Takes a run from its latest checkpoint to its end."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from noria import _core
from noria._core import DivergedError, NoriaError
from noria.training.plot import draw_losses
from noria.training.progress import Progress
from noria.training.trainer import write_all

if TYPE_CHECKING:
    from noria.training.data import Data
    from noria.training.folder import RunFolder
    from noria.training.schedule import Schedule

REPORTS = 10

# Drawing takes a moment, so a checkpoint soon after another leaves the plot as it is.
PLOT_SECONDS = 20


@dataclass(frozen=True)
class TrainResult:
    adapter: Path
    steps: int
    loss: float | None
    """Of the last step's rows."""
    validation_loss: float | None
    best_checkpoint: Path | None
    best_validation_loss: float | None
    tokens_per_s: float
    """Of the steps that this call made."""


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM is only noted, so that it cannot come between a step and its record."""
    noted: list[int] = []
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    on_main = threading.current_thread() is threading.main_thread()
    taken = {
        number: handler
        for number, handler in usual.items()
        if on_main and signal.getsignal(number) == handler
    }

    def restore() -> None:
        for number, handler in taken.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        noted.append(number)
        restore()

    for number in taken:
        signal.signal(number, note)
    try:
        yield noted
    finally:
        restore()
        if noted:
            signal.raise_signal(noted[0])


class _StoppedError(Exception):
    pass


class Loop:
    def __init__(
        self,
        trainer: _core.Trainer,
        side_files: dict[str, bytes],
        data: Data,
        schedule: Schedule,
        folder: RunFolder,
        quiet: bool,
    ) -> None:
        self._trainer = trainer
        self._side_files = side_files
        self._data = data
        self._schedule = schedule
        self._folder = folder
        self._state = state = folder.resume()
        if state.step:
            trainer.load_state(folder.checkpoint(state.step))
        self._saved = (state.step, state.validated_step)
        self._saved_at = time.monotonic()
        self._has_pruned = False
        self._signals: list[int] = []
        validations = schedule.validations_from(state.step) - (state.validated_step == state.step)
        self._progress = Progress(state.step, schedule.steps, validations * len(schedule.validation), quiet)
        if state.step:
            self._progress.say(f"Resuming after step {state.step} of {schedule.steps}")

    def run(self, checkpoint_seconds: float) -> TrainResult:
        with _noting_signals() as self._signals:
            try:
                self._advance(checkpoint_seconds)
            except DivergedError as error:
                self._draw()
                raise DivergedError(f"{error} after step {self._state.step}; {self._way_on()}") from None
            except (_StoppedError, NoriaError, MemoryError) as error:
                # Memory may run out between an update and its record.
                if self._trainer.steps == self._state.step:
                    self._save_what_is_done(must=isinstance(error, _StoppedError))
                if not isinstance(error, _StoppedError):
                    raise
            finally:
                self._progress.erase()
        state, folder = self._state, self._folder
        best = (
            folder.checkpoint(state.best_step)
            if state.best_step and state.best_step in folder.steps()
            else None
        )
        return TrainResult(
            folder.path,
            state.step,
            state.loss,
            state.validation_loss,
            best,
            state.best_loss,
            self._progress.tokens_per_s,
        )

    def _advance(self, checkpoint_seconds: float) -> None:
        state, schedule = self._state, self._schedule
        while True:
            if schedule.validates_after(state.step) and state.validated_step != state.step:
                self._validate()
            if state.step == schedule.steps:
                break
            if time.monotonic() - self._saved_at >= checkpoint_seconds:
                self._save()
            self._step()
        if not schedule.validation:  # The last update, too, must leave a finite loss.
            self._evaluate(schedule.rows_at(0)[:1])
        self._save()
        self._prune()
        write_all(self._folder.path, self._side_files)
        self._trainer.save_adapter(self._folder.path)
        self._draw()

    def _step(self) -> None:
        state, schedule = self._state, self._schedule
        self._listen(0)
        rate = schedule.rate_at(state.step)
        result = self._trainer.step(self._data.examples(schedule.rows_at(state.step)), rate, self._listen)
        state.step, state.loss = state.step + 1, result.loss
        self._prune()
        self._folder.log(
            step=state.step,
            loss=result.loss,
            learning_rate=rate,
            gradient_norm=result.gradient_norm,
            tokens=result.tokens,
            seconds=round(result.seconds, 3),
        )
        self._progress.add_step(result)
        if not schedule.validation and (schedule.steps - state.step) % -(-schedule.steps // REPORTS) == 0:
            self._progress.say_step()

    def _evaluate(self, rows: list[int]) -> _core.StepResult:
        self._listen(0, validating=True)
        return self._trainer.evaluate(
            self._data.examples(rows), lambda share: self._listen(share, validating=True)
        )

    def _validate(self) -> None:
        state = self._state
        total, labels = 0.0, 0
        for rows in self._schedule.validation:
            result = self._evaluate(rows)
            total, labels = total + result.loss * result.labels, labels + result.labels
            self._progress.add_validation_batch()
        loss = total / labels
        self._folder.log(step=state.step, validation_loss=loss)
        state.validated_step, state.validation_loss = state.step, loss
        self._progress.say_step(f"; validation loss {loss:.4f}")
        if state.step and (state.best_loss is None or loss < state.best_loss):
            state.best_step, state.best_loss = state.step, loss
            self._save()

    def _listen(self, share: float, validating: bool = False) -> None:
        if self._signals:
            raise _StoppedError
        self._progress.show(share, validating)

    def _save(self) -> None:
        def write(folder: Path) -> None:
            write_all(folder, self._side_files)
            self._trainer.save_state(folder)

        state = self._state
        if state.step and self._saved != (state.step, state.validated_step):
            self._folder.save(state, write)
            self._saved, self._has_pruned = (state.step, state.validated_step), False
            if time.monotonic() - self._saved_at > PLOT_SECONDS:
                self._draw()
        self._saved_at = time.monotonic()

    def _save_what_is_done(self, must: bool) -> None:
        try:
            self._save()
        except (NoriaError, OSError, MemoryError):
            if must:
                raise
            return
        self._draw()
        if self._state.step:
            self._progress.say(f"Saved {self._folder.checkpoint(self._state.step)}; run this again to go on")

    def _prune(self) -> None:
        """Call once the latest checkpoint has given a finite loss. Until then, the one before it stays."""
        if not self._has_pruned:
            self._folder.keep_only(self._saved[0], self._state.best_step)
        self._has_pruned = True

    def _draw(self) -> None:
        draw_losses(self._folder.log_path, self._state.step, self._folder.plot_path)

    def _way_on(self) -> str:
        good = [step for step in self._folder.steps() if step < self._state.step]
        kept = (
            f"the last good checkpoint is {self._folder.checkpoint(good[-1])}"
            if good
            else "no checkpoint was due yet"
        )
        return f"{kept}. Try a lower learning rate, with --restart or in another folder"
