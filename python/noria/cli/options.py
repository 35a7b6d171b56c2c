"""The options that commands share."""

import sys
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from noria.drafts import advice
from noria.driver import ProgressListener
from noria.llm import LLM
from noria.settings import EngineSettings, GenerationOptions, merge_options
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
Adapter = Annotated[
    str | None, Option(metavar="DIR", help="A PEFT LoRA for this model: a folder or a hub id.")
]
Rank = Annotated[int | None, Option(metavar="N", help="Of a new adapter's matrices. Default: 16.")]
Targets = Annotated[
    str | None,
    Option(
        metavar="A,B,...",
        help="The projections to adapt, such as q_proj,v_proj. Default: all but routed experts.",
    ),
]
BatchSize = Annotated[int, Option(metavar="N", help="The rows in a step of training.")]
MaxLength = Annotated[int, Option(metavar="N", help="The most tokens in a row to train on.")]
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
Raw = Annotated[bool, Option("--raw", help="Skip the chat template.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before a large download.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


ENGINE = {
    "memory": Memory,
    "threads": Threads,
    "context": Context,
    "device": Device,
    "vram": Vram,
    "family": Family,
    "compression": Compression,
    "adapter": Adapter,
    "draft": Draft,
}
SAMPLING = {
    "max_tokens": MaxTokens,
    "temperature": Temperature,
    "top_p": TopP,
    "top_k": TopK,
    "min_p": MinP,
    "repetition_penalty": RepetitionPenalty,
    "seed": Seed,
    "stop": Stop,
}
GENERATION = SAMPLING | {"system": System, "think": Think, "raw": Raw}
DEFAULTS = {"device": "auto", "draft": "auto", "raw": False}


def shared(without: Collection[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options that its parameters `settings` and `generation` stand for."""
    groups: dict[str, dict[str, Any]] = {
        group: {name: kind for name, kind in kinds.items() if name not in without}
        for group, kinds in (("settings", ENGINE), ("generation", GENERATION))
    }

    def expand(parameter: Parameter) -> list[Parameter]:
        if parameter.name not in groups:
            return [parameter]
        return [
            parameter.replace(name=name, annotation=kind, default=DEFAULTS.get(name))
            for name, kind in groups[parameter.name].items()
        ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = signature(command, eval_str=True)

        @wraps(command)
        def gathering(**given: Any) -> None:
            values = {
                group: {name: given.pop(name) for name in kinds}
                for group, kinds in groups.items()
                if group in own.parameters
            }
            if (generation := values.get("generation")) is not None:
                generation["think"] = (
                    None if generation["think"] is None else generation["think"] == Switch.on
                )
                given["generation"] = merge_options({}, cast(GenerationOptions, generation))
            engine: dict[str, Any] = {"draft": "none", **values["settings"]}
            command(**given, settings=EngineSettings(**engine))

        parameters = [each for parameter in own.parameters.values() for each in expand(parameter)]
        gathering.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathering

    return decorate


def open_model(
    folder: Path, settings: EngineSettings, on_progress: ProgressListener | None = None, own_bytes: int = 0
) -> LLM:
    """In a command, the budget covers the whole process, which will grow by `own_bytes`."""
    listener = on_progress or PassStatus(log=True)
    llm = LLM(folder, **vars(settings), on_progress=listener, _whole_process=True, _own_bytes=own_bytes)
    if settings.draft == "auto" and sys.stderr.isatty() and (hint := advice(llm.plan)):
        print(f"noria: {hint}", file=sys.stderr)
    return llm
