import json
import sys
from typing import Annotated

from typer import Argument, Option, Typer

from noria._core import NoriaError, format_size
from noria.cli import options
from noria.cli.report import columns
from noria.compression.copies import Copy, Record
from noria.compression.levels import check_level
from noria.files import UnreadableError, cache_folder, user_path

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Show or free the copies that Noria stored.")


def _stored(must_see_all: bool = False) -> list[tuple[Copy, Record]]:
    found = []
    for copy in Copy.all_cached():
        try:
            if record := copy.read():
                found.append((copy, record))
        except NoriaError as error:
            if must_see_all and isinstance(error, UnreadableError):
                raise
            print(f"noria: {error}", file=sys.stderr)
    return found


def _state(copy: Copy, record: Record) -> str:
    if copy.is_whole(record):
        return "only copy" if record.original_deleted else "whole"
    with copy.locked(wait=False) as is_idle:
        return "partial" if is_idle else "being written"


@app.command("list")
def list_copies(as_json: options.Json = False) -> None:
    """List the compressed copies, partial ones too."""
    rows = [
        (record.model, record.level, copy.disk_bytes(record), _state(copy, record), copy.folder)
        for copy, record in _stored()
    ]
    if as_json:
        keys = ("model", "level", "bytes", "state", "folder")
        copies = [dict(zip(keys, row, strict=True)) for row in rows]
        print(json.dumps({"folder": cache_folder(), "copies": copies}, default=str))
        return
    if rows:
        lines = [
            (model, level, format_size(size), state, folder.name)
            for model, level, size, state, folder in rows
        ]
        print(columns([("Model", "Level", "Size", "State", "Folder"), *lines]))
    print(f"{format_size(sum(row[2] for row in rows))} in {cache_folder()}")


@app.command()
def remove(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="A model, or a copy's folder, as the list shows them.")
    ] = None,
    compression: Annotated[str | None, Option(metavar="4bit|8bit", help="Only this level.")] = None,
    every: Annotated[bool, Option("--all", help="Every model.")] = False,
    force: Annotated[bool, Option("--force", help="Even a copy whose original was deleted.")] = False,
) -> None:
    """Remove a model's compressed copies."""
    if every == (model is not None):
        raise NoriaError("give either a model or --all")
    level = None if compression is None else check_level(compression)
    names = {model, str(user_path(model).resolve())} if model else set()
    chosen = [
        copy
        for copy, record in _stored(must_see_all=True)
        if level in (None, record.level)
        and (every or names & {record.model, copy.folder.name, str(copy.folder.resolve())})
    ]
    if not chosen and not every:
        raise NoriaError(f"{cache_folder()} has no such copy of {model}; see `noria cache list`")
    kept = [reason for copy in chosen if (reason := _remove(copy, force))]
    if kept:
        raise NoriaError("; ".join(kept))


def _remove(copy: Copy, force: bool) -> str | None:
    """Returns why the copy stays, if it does."""
    with copy.locked(wait=False) as is_idle:
        if not is_idle:
            return f"{copy.folder} is being written, and was kept"
        record = copy.read() or Record("", "")
        if record.original_deleted and not force:
            return f"the original of {copy.folder} was deleted, so removing it needs --force"
        size = copy.disk_bytes(record)
        copy.remove(record)
    print(f"Removed the {record.level} copy of {record.model}: {format_size(size)}")
    return None
