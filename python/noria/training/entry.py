"""Prepares a whole run: checks its data, opens its model and its folder."""

import json
import os
import sys
import tempfile
from collections import deque
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from noria import _core
from noria._core import NoriaError, format_size
from noria.adapter import adapter_digest, find_adapter
from noria.files import describe_error, user_path
from noria.model_files import content_digest
from noria.settings import EngineSettings
from noria.sizes import MiB
from noria.training.loop import Loop, TrainResult
from noria.training.rows import read_rows
from noria.training.settings import RunSettings, StepSettings, amount, pick, refuse_unknown
from noria.training.trainer import Base

if TYPE_CHECKING:
    from noria.training.data import Data

# What matplotlib takes, and the order of the rows.
PLOT_BYTES = 64 * MiB
BYTES_PER_ROW = 48


def train(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    restart: bool = False,
    checkpoint_minutes: float = 10,
    hf_token: str | None = None,
    quiet: bool = False,
    _is_command: bool = False,
    _ask: bool = False,
    **options: Any,
) -> TrainResult:
    """Tunes a LoRA on a file of JSON Lines, and leaves a PEFT adapter in the folder `out`.

    Called again, it goes on from the latest checkpoint. Keywords are the options of `noria train`.
    """
    from noria.training.folder import RunFolder
    from noria.training.schedule import Schedule

    resident_before = 0 if _is_command else _core.resident_memory()
    refuse_unknown(options, EngineSettings, StepSettings, RunSettings)
    engine, step, run = pick(EngineSettings, options), pick(StepSettings, options), pick(RunSettings, options)
    step.check_against(engine)
    checkpoint_seconds = 60 * amount("checkpoint_minutes", checkpoint_minutes)
    path, folder = user_path(data), RunFolder(user_path(out))
    if path.exists() and not path.is_file():
        raise NoriaError(f"{path} is not a regular file; give JSON Lines that can be read twice")
    deque(read_rows(path, lambda line, record: None), maxlen=0)  # Before a download or a compression.
    if engine.adapter is not None and find_adapter(engine.adapter, hf_token).resolve().is_relative_to(
        folder.path.resolve()
    ):
        raise NoriaError(
            "the adapter to go on from lies in the folder that this run would write; give another"
        )
    try:
        with folder.held(), tempfile.TemporaryFile(dir=folder.path) as store:
            base = Base.find(model, engine, hf_token, ask=_ask, for_text=True)
            today = folder.first_day(restart)
            rows = _tokenise(path, base, step, run, store, today)
            schedule = Schedule(len(rows), run, step)
            step_tokens = min(run.batch_size, len(rows)) * min(
                rows.longest, 3 * rows.tokens // (2 * len(rows)) + 1
            )
            host_bytes = _core.resident_memory() - resident_before + PLOT_BYTES + BYTES_PER_ROW * len(rows)
            trainer = base.open(step, rows.longest, max(step_tokens, rows.longest), host_bytes)
            folder.adopt(_identity(base, rows, step, run), today, restart)
            if not quiet:
                print(
                    _describe(trainer.plan, rows, schedule.validation_rows, schedule.steps), file=sys.stderr
                )
            return Loop(trainer, base.side_files(), rows, schedule, folder, quiet).run(checkpoint_seconds)
    except OSError as error:
        raise NoriaError(
            f"cannot train into {folder.path}: {describe_error(error)}; "
            "once that is fixed, run this again to resume"
        ) from None


def _tokenise(
    path: Path, base: Base, step: StepSettings, run: RunSettings, store: IO[bytes], today: datetime
) -> "Data":
    from noria.tokenizer import Tokenizer
    from noria.training.data import Data
    from noria.training.examples import Encoder

    # A model that cannot be trained, or a target that it lacks, is refused before the slow part.
    options = base.settings.options(base.folder)
    options.memory, options.device = 1 << 50, "cpu"
    plan = _core.make_train_plan(base.folder, options, step.options(step.max_length, 1, ""))
    limit = min(step.max_length, plan.context)
    encoder = Encoder(
        Tokenizer(base.folder, base.settings.adapter_folder), plan.end_tokens, run.raw, limit, today
    )
    return Data(path, encoder, plan.vocabulary, limit, run.long_rows, store)


def _identity(base: Base, rows: "Data", step: StepSettings, run: RunSettings) -> dict[str, Any]:
    """What the adapter depends on, under the names that a message gives them."""
    through_the_data = ("max_length", "long_rows", "raw")
    named = asdict(step) | step.shape() | asdict(run)
    named |= {
        "context": base.settings.context,
        "family": base.settings.family,
        "adapter": adapter_digest(base.settings.adapter),
    }
    options = {
        f"--{name.replace('_', '-')}": value for name, value in named.items() if name not in through_the_data
    }
    identity = {"the model": content_digest(base.folder), "the data": rows.digest} | options
    return dict(json.loads(json.dumps(identity, default=float)))


def _describe(plan: _core.TrainPlan, rows: "Data", validation_rows: int, steps: int) -> str:
    names = dict.fromkeys(target.rpartition(".")[2] for target in plan.targets)
    return (
        f"Training {plan.trained_parameters:,} parameters in {', '.join(names)} "
        f"on {plan.device}, within {format_size(plan.memory_bytes)}\n"
        f"{len(rows):,} rows of {rows.tokens:,} tokens, {validation_rows} of them held out; {steps:,} steps"
    )
