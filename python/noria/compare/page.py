"""Writes the comparison as one HTML page that needs no network and no script."""

import hashlib
import json
import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from noria._core import NoriaError, format_size
from noria.compare.differences import mark_differences
from noria.compare.summary import HEADINGS, Summary, describe_divergence, table_rows
from noria.files import naming, sync_folder
from noria.printable import printable
from noria.sizes import MiB

# What the process takes while matplotlib draws, with room for the answers.
PAGE_MEMORY = 160 * MiB


def _seal(digest: str) -> bytes:
    """The last line of a page. It shows that Noria wrote all that comes before."""
    return f"<!-- noria compare {digest} -->\n".encode()


def check_free(out: Path) -> None:
    """Raises NoriaError unless the page can be written without losing anything of the user's."""
    if not out.parent.is_dir():
        raise NoriaError(f"there is no folder {out.parent} to write {out.name} in")
    if os.path.lexists(out) and not _is_own_page(out):
        raise NoriaError(f"{out} exists, and is not a page as Noria wrote it; move it, or give another --out")


def _is_own_page(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    digest = hashlib.sha256()
    left = path.stat().st_size - len(_seal(digest.hexdigest()))
    with naming(path), path.open("rb") as file:
        while left > 0 and (part := file.read(min(left, 1 << 20))):
            digest.update(part)
            left -= len(part)
        return file.read() == _seal(digest.hexdigest())


def write_page(summary: Summary, out: Path, scratch: Path) -> None:
    """The page appears whole or not at all. `scratch` is a folder on the same disk."""
    draft = scratch / "page.partial"
    digest = hashlib.sha256()
    with naming(draft), draft.open("wb") as file:
        for part in _render(summary):
            digest.update(data := part.encode())
            file.write(data)
        file.write(_seal(digest.hexdigest()))
        file.flush()
        os.fsync(file.fileno())
    check_free(out)  # Hours may have passed since the first look.
    draft.replace(out)
    sync_folder(out.parent)


def _turns(prompt: Any) -> list[tuple[str, str]]:
    if isinstance(prompt, str):
        return [("", prompt)]
    contents = (message.get("content") or message.get("tool_calls") or "" for message in prompt)
    return [
        (message["role"], content if isinstance(content, str) else json.dumps(content, ensure_ascii=False))
        for message, content in zip(prompt, contents, strict=True)
    ]


def _render(summary: Summary) -> Iterator[str]:
    from noria.compare.chart import draw_charts  # Only now that the models have given their memory back.

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": lambda text: printable(text.replace("\r\n", "\n"), keep="\n\t"),
        "divergence": describe_divergence,
        "size": format_size,
        "turns": _turns,
        "marked": lambda answers: mark_differences(
            [answer["text"].replace("\r\n", "\n") for answer in answers]
        ),
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.generate(
        summary, headings=HEADINGS, rows=table_rows(summary), charts=draw_charts(summary)
    )
