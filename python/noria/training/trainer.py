"""Training a step at a time, on token ids."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noria import _core
from noria._core import NoriaError
from noria.adapter import MARK, TEMPLATE_FILES, check_base, mark_file
from noria.compression import prepare
from noria.files import read_bytes, user_path, write_whole
from noria.prompter import as_list, token_ids_of
from noria.settings import EngineSettings, real_number, whole_number
from noria.status import warn_of_slowness
from noria.training.settings import StepSettings, pick, refuse_unknown

IGNORED = -100
USUAL_STEP_TOKENS = 4096


@dataclass(frozen=True)
class Base:
    """The model that an adapter is trained on."""

    name: str
    """What the adapter will call it."""
    folder: Path
    settings: EngineSettings

    @classmethod
    def find(
        cls, model: str | os.PathLike[str], settings: EngineSettings, token: str | None, **asking: bool
    ) -> "Base":
        settings = settings.with_adapter_here(token)
        folder = prepare(model, settings, token, **asking)
        local = user_path(model)
        return cls(str(local.absolute() if local.exists() else model), folder, settings)

    def open(self, step: StepSettings, longest: int, step_tokens: int, host_bytes: int = 0) -> _core.Trainer:
        options = self.settings.options(self.folder, host_bytes)
        trainer = _core.Trainer(self.folder, options, step.options(longest, step_tokens, self.name))
        if start := self.settings.adapter_folder:
            check_base(start, self.folder, self.settings.family, self.name)
        warn_of_slowness(self.folder, trainer.plan.notice)
        return trainer

    def side_files(self) -> dict[str, bytes]:
        """What an adapter has beside its weights and its config."""
        start = self.settings.adapter_folder
        templates = {
            name: read_bytes(start / name) for name in TEMPLATE_FILES if start and (start / name).exists()
        }
        return templates | {MARK: mark_file(self.folder, self.settings.family)}


def write_all(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_whole(folder / name, content)


def _rows_of(values: Any) -> list[list[Any]]:
    values = as_list(values)
    if not isinstance(values, list | tuple) or not values:
        raise NoriaError("expected token ids, or rows of them")
    rows = [as_list(row) for row in values]
    return [list(row) for row in rows] if all(isinstance(row, list | tuple) for row in rows) else [rows]


def examples_of(input_ids: Any, labels: Any, attention_mask: Any) -> list[_core.Example]:
    rows = _rows_of(input_ids)
    wanted = rows if labels is None else _rows_of(labels)
    masks = [[1] * len(row) for row in rows] if attention_mask is None else _rows_of(attention_mask)
    if not list(map(len, rows)) == list(map(len, wanted)) == list(map(len, masks)):
        raise NoriaError("labels and attention_mask must have the shape of input_ids")
    examples = []
    for row, own, mask in zip(rows, wanted, masks, strict=True):
        kept = [index for index, seen in enumerate(mask) if seen]
        examples.append(
            _core.Example(
                token_ids_of([row[index] for index in kept]),
                [IGNORED if own[index] == IGNORED else whole_number("a label", own[index]) for index in kept],
            )
        )
    return examples


class Trainer:
    """Tunes a LoRA on a model, inside a memory budget. Any thread may call it.

    Keywords are those of LLM that concern the machine, `adapter` to go on from one, and `rank`, `alpha`,
    `targets`, `seed`, `learning_rate`, `weight_decay`, `clip` and `max_length`. `step_tokens`, about the most
    in a step, changes only the speed.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        hf_token: str | None = None,
        step_tokens: int = USUAL_STEP_TOKENS,
        on_progress: Callable[[float], object] | None = None,
        **options: Any,
    ) -> None:
        refuse_unknown(options, EngineSettings, StepSettings)
        self._settings, engine = pick(StepSettings, options), pick(EngineSettings, options)
        self._settings.check_against(engine)
        step_tokens = whole_number("step_tokens", step_tokens, least=1)
        base = Base.find(model, engine, hf_token)
        self._core = base.open(self._settings, self._settings.max_length, step_tokens)
        self._side_files = base.side_files()
        self._listener = on_progress or (lambda share: None)
        self._lock = threading.Lock()
        self._process = os.getpid()
        self.plan: _core.TrainPlan = self._core.plan
        self.last: _core.StepResult | None = None
        """More about the latest step or evaluation."""

    def step(
        self,
        input_ids: Sequence[Any],
        labels: Sequence[Any] | None = None,
        attention_mask: Sequence[Any] | None = None,
        *,
        learning_rate: float | None = None,
    ) -> float:
        """Makes one update from one row of ids or several, and returns the mean loss before it.

        Labels default to the ids, and are shifted here. Those of -100 do not count.
        """
        examples = examples_of(input_ids, labels, attention_mask)
        rate = real_number(
            "learning_rate", self._settings.learning_rate if learning_rate is None else learning_rate
        )
        with self._turn():
            self.last = result = self._core.step(examples, rate, self._listener)
        return result.loss

    def evaluate(
        self,
        input_ids: Sequence[Any],
        labels: Sequence[Any] | None = None,
        attention_mask: Sequence[Any] | None = None,
    ) -> float:
        """The same loss, with no update."""
        examples = examples_of(input_ids, labels, attention_mask)
        with self._turn():
            self.last = result = self._core.evaluate(examples, self._listener)
        return result.loss

    def save(self, folder: str | os.PathLike[str], *, optimizer: bool = False) -> None:
        """Writes a PEFT adapter, in place of any that is there. `optimizer` adds what `load` needs."""
        path = user_path(folder)
        path.mkdir(parents=True, exist_ok=True)
        with self._turn():
            write_all(path, self._side_files)
            (self._core.save_state if optimizer else self._core.save_adapter)(path)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Goes back to what a trainer with the same options saved with its optimizer."""
        with self._turn():
            self._core.load_state(user_path(folder))

    @property
    def steps(self) -> int:
        return self._core.steps

    def _turn(self) -> AbstractContextManager[object]:
        if os.getpid() != self._process:
            raise NoriaError("a trainer cannot be used after a fork; make it in the child")
        return self._lock
