from pathlib import Path
from typing import Annotated

from typer import Option

from noria import compression
from noria.cli import options
from noria.settings import EngineSettings


def compress(
    model: options.Model,
    to: Annotated[str, Option(metavar="4bit|8bit", help="The level of compression.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new or an empty folder. Default: one in Noria's cache.")
    ] = None,
    delete_original: Annotated[
        bool, Option("--delete-original", help="Delete the model's own weights once the copy is verified.")
    ] = False,
    memory: options.Memory = None,
    threads: options.Threads = None,
    family: options.Family = None,
    yes: options.Yes = False,
) -> None:
    """Write a smaller copy of a model, and print its folder. If it is stopped, run it again to resume."""
    settings = EngineSettings(memory, threads, family=family)
    print(compression.compress(model, to, settings, out=out, delete_original=delete_original, ask=not yes))
