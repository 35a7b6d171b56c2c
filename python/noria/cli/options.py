"""The options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from noria.llm import LLM
from noria.settings import EngineSettings
from noria.status import PassStatus

MODEL_HELP = "A hub id (org/repo:Q4_K_M for GGUF), a GGUF file, or a folder with config.json and weights."

Model = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="The most memory to use, such as 4G. Default: what is free, less a margin."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Compute threads. Default: one for each core.")]
Context = Annotated[
    int | None,
    Option(metavar="N", help="The most tokens in prompt and answer. Default: the model's, if memory allows."),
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
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before a large download.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def open_model(folder: Path, settings: EngineSettings) -> LLM:
    """In a command, the budget covers the whole process."""
    return LLM(folder, **vars(settings), on_progress=PassStatus(log=True), _whole_process=True)
