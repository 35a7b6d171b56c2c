"""The `noria` command."""

import os
import sys
from typing import Annotated

import typer

from noria._core import NoriaError
from noria.adapter import AdapterAsModelError
from noria.cli import batch, bench, cache, chat, compare, compress, plan, run, serve, train
from noria.cli.standard_output import checked_output
from noria.files import describe_error

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(run.run)
app.command()(chat.chat)
app.command()(batch.batch)
app.command()(serve.serve)
app.command()(plan.plan)
app.command()(compress.compress)
app.command()(compare.compare)
app.command()(train.train)
app.command()(bench.bench)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"noria {version('noria')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Runs language models far larger than memory, from their published files."""


def main() -> None:
    # Texts are tokenised one at a time, and that library's threads would only take memory.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        with checked_output():
            app(prog_name="noria")
    except AdapterAsModelError as error:
        print(f"noria: {error.with_command(sys.argv[1:])}", file=sys.stderr)
        sys.exit(1)
    except (NoriaError, OSError, UnicodeError, MemoryError) as error:
        print(f"noria: {describe_error(error)}", file=sys.stderr)
        sys.exit(1)
    except TypeError as error:
        # nanobind says only this when it has no memory to copy a result.
        if not str(error).startswith("Unable to convert function return value"):
            raise
        print(f"noria: {describe_error(MemoryError())}", file=sys.stderr)
        sys.exit(1)
