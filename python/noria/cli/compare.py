from __future__ import annotations

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from noria._core import NoriaError
from noria.cli import options
from noria.compression import prepare
from noria.llm import LLM
from noria.printable import printable
from noria.settings import EngineSettings, GenerationOptions, whole_number
from noria.sizes import GiB

if TYPE_CHECKING:
    from noria.compare.forecast import Forecast
    from noria.compare.task import Level

# Above either of these, a person at a terminal is asked first.
LARGE_DISK = 2 * GiB
LONG_SECONDS = 15 * 60


@options.shared(without=["compression", "draft", *options.SAMPLING])
def compare(
    model: options.Model,
    prompts: Annotated[
        Path,
        Argument(
            metavar="PROMPTS",
            help='Text with a prompt on each line, or JSON Lines with "prompt" or "messages".',
        ),
    ],
    levels: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="Each is full, 8bit, 4bit, or another copy's path or hub id. The first is the reference. "
            "Default: full,8bit,4bit.",
        ),
    ] = None,
    out: Annotated[
        Path, Option(metavar="FILE.html", help="The page to write. Work is kept in FILE.html.work.")
    ] = Path("compare.html"),
    max_tokens: Annotated[int, Option(metavar="N", help="The longest answer, in tokens.")] = 128,
    restart: Annotated[bool, Option("--restart", help="Discard the work that was kept.")] = False,
    *,
    settings: EngineSettings,
    generation: GenerationOptions,
    as_json: options.Json = False,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Do not ask before a long run or a large download.")
    ] = False,
) -> None:
    """Run your own prompts at full, 8-bit and 4-bit precision, and show what each gains and loses."""
    from noria.compare.run import run_comparison
    from noria.compare.summary import describe_summary
    from noria.compare.task import Task, choose_levels, read_samples

    shaping = GenerationOptions(
        system=generation.get("system"), think=generation.get("think"), raw=generation["raw"]
    )
    try:
        max_tokens = whole_number("--max-tokens", max_tokens, least=1)
        samples = read_samples(prompts)
        task = Task(
            model, prompts, samples, choose_levels(model, levels, settings, _notify), max_tokens, shaping
        )
        summary = run_comparison(
            task, out, restart=restart, open_level=_open, agree=partial(_agree, yes), notify=_notify
        )
    except NoriaError as error:
        raise NoriaError(printable(str(error))) from None  # It may quote a prompt or a template.
    print(json.dumps(summary | {"page": str(out)}) if as_json else describe_summary(summary))
    _notify(f"The answers are side by side in {out}")


def _notify(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def _open(level: Level) -> LLM:
    return options.open_model(prepare(level.model, level.settings, for_text=True), level.settings)


def _agree(yes: bool, cost: Forecast) -> None:
    from noria.compare.forecast import describe_forecast

    print(describe_forecast(cost), file=sys.stderr)
    is_large = cost.model_bytes + cost.logits_bytes > LARGE_DISK or cost.seconds > LONG_SECONDS
    if is_large and not yes and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty():
        print("Go on? It resumes if you stop it. [Y/n] ", end="", file=sys.stderr, flush=True)
        reply = sys.stdin.readline()
        if not reply or reply.strip().lower() not in ("", "y", "yes"):
            raise NoriaError("the comparison was declined")
