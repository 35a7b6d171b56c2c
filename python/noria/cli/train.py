import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from noria import _core, training
from noria.cli import options
from noria.cli.report import table
from noria.settings import EngineSettings
from noria.training.settings import RunSettings, StepSettings, names_of


@options.shared(without=["draft"])
def train(
    model: options.Model,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help='JSON Lines of "text", of "prompt" and "completion", or of "messages".'
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For the adapter, its checkpoints, a log and a plot.")],
    rank: options.Rank = None,
    alpha: Annotated[
        float | None,
        Option(metavar="A", help="The adapter is scaled by alpha / rank. Default: twice the rank."),
    ] = None,
    targets: options.Targets = None,
    epochs: Annotated[int, Option(metavar="N", help="Times through the data.")] = RunSettings.epochs,
    steps: Annotated[int | None, Option(metavar="N", help="Updates, in place of --epochs.")] = None,
    batch_size: options.BatchSize = RunSettings.batch_size,
    learning_rate: Annotated[
        float, Option("--learning-rate", "--lr", metavar="R", help="AdamW's, at its peak.")
    ] = StepSettings.learning_rate,
    schedule: Annotated[
        str, Option(metavar="cosine|linear|constant", help="How that rate falls.")
    ] = RunSettings.schedule,
    warmup: Annotated[
        float, Option(metavar="SHARE", help="Of the steps, in which it rises.")
    ] = RunSettings.warmup,
    weight_decay: Annotated[float, Option(metavar="W")] = StepSettings.weight_decay,
    clip: Annotated[
        float, Option(metavar="NORM", help="The largest gradient, or 0 for any.")
    ] = StepSettings.clip,
    validation: Annotated[
        float | None, Option(metavar="SHARE", help="Of the rows, to hold out. Default: 0.05, up to 256 rows.")
    ] = None,
    validate_every: Annotated[
        int | None, Option(metavar="STEPS", help="Default: up to ten times in the run.")
    ] = None,
    max_length: options.MaxLength = StepSettings.max_length,
    long_rows: Annotated[
        str, Option(metavar="refuse|skip|cut", help="What to do with longer ones.")
    ] = RunSettings.long_rows,
    raw: options.Raw = False,
    seed: Annotated[
        int, Option(metavar="N", help="For the first weights, the split and the order.")
    ] = StepSettings.seed,
    checkpoint_minutes: Annotated[float, Option(metavar="M", help="The time between checkpoints.")] = 10,
    restart: Annotated[bool, Option("--restart", help="Discard the run that DIR holds.")] = False,
    *,
    settings: EngineSettings,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Tune a LoRA, or with --adapter go on from one. The same command resumes a run that was stopped."""
    given = locals()
    chosen = {name: given[name] for kind in (StepSettings, RunSettings) for name in names_of(kind)}
    chosen |= {name: getattr(settings, name) for name in names_of(EngineSettings)}
    result = training.train(
        model,
        data,
        out,
        restart=restart,
        checkpoint_minutes=checkpoint_minutes,
        _is_command=True,
        _ask=not yes,
        **chosen,
    )
    if as_json:
        print(json.dumps(asdict(result) | {"peak_memory_bytes": _core.peak_resident_memory()}, default=str))
        return
    rows = [("Adapter", str(result.adapter)), ("Last loss", f"{result.loss:.4f}, at step {result.steps}")]
    if result.best_checkpoint:
        rows.append(("Validation loss", f"{result.validation_loss:.4f}"))
        rows.append(("  best", f"{result.best_validation_loss:.4f}, in {result.best_checkpoint}"))
    print(table(rows))
