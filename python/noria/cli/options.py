"""The options that commands share."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from noria.drafts import advice
from noria.llm import LLM
from noria.settings import EngineSettings
from noria.status import PassStatus

MODEL_HELP = "A hub id (org/repo:Q4_K_M for GGUF), a GGUF file, or a folder with config.json and weights."


class Switch(StrEnum):
    on = "on"
    off = "off"


Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="The most memory to use, such as 4G. Default: what is free, less a margin."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Compute threads. Default: one for each core.")]
Context = Annotated[
    int | None,
    Option(metavar="N", help="The most tokens in prompt and answer. Default: the model's."),
]
Device = Annotated[
    str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute. cuda keeps all arithmetic on the card.")
]
Vram = Annotated[
    str | None,
    Option(
        metavar="SIZE", help="The most to use of the card's memory. Default: what is free, less a margin."
    ),
]
Family = Annotated[
    str | None,
    Option(metavar="TYPE", help="Run the model as this model_type, such as llama, whatever it is called."),
]
Compression = Annotated[
    str | None, Option(metavar="4bit|8bit", help="Use a smaller copy, which is made once in Noria's cache.")
]
Draft = Annotated[
    str,
    Option(
        metavar="auto|none|lookup|self|MODEL",
        help="Where guesses at the next tokens come from. They change only the speed.",
    ),
]
MaxTokens = Annotated[int | None, Option(metavar="N", help="The longest answer, in tokens.")]
Temperature = Annotated[float | None, Option(metavar="T", help="0 is greedy.")]
TopP = Annotated[float | None, Option(metavar="P", help="Keep the likeliest tokens up to this mass.")]
TopK = Annotated[int | None, Option(metavar="K", help="Keep this many likeliest tokens.")]
MinP = Annotated[float | None, Option(metavar="P", help="Drop tokens below this share of the best.")]
RepetitionPenalty = Annotated[float | None, Option(metavar="R", help="Above 1, discourages repeats.")]
Seed = Annotated[int | None, Option(metavar="N", help="Makes sampling repeatable.")]
Stop = Annotated[list[str] | None, Option(metavar="TEXT", help="End before this text. Repeatable.")]
System = Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")]
Think = Annotated[Switch | None, Option(help="For models that can reason first.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before a large download.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def is_on(switch: Switch | None) -> bool | None:
    return None if switch is None else switch == Switch.on


def open_model(folder: Path, settings: EngineSettings) -> LLM:
    """In a command, the budget covers the whole process."""
    llm = LLM(folder, **vars(settings), on_progress=PassStatus(log=True), _whole_process=True)
    if settings.draft == "auto" and sys.stderr.isatty() and (hint := advice(llm.plan)):
        print(f"noria: {hint}", file=sys.stderr)
    return llm
