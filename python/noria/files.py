"""Reads a checkpoint's small text files."""

import json
from pathlib import Path
from typing import Any

from noria._core import NoriaError, format_size
from noria.sizes import MiB

LARGEST_TEXT_FILE = 32 * MiB


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_TEXT_FILE:
            raise NoriaError(f"{path} is larger than the limit of {format_size(LARGEST_TEXT_FILE)}")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise NoriaError(f"cannot read {path}: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """Returns the object in a file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise NoriaError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise NoriaError(f"{path} is not a JSON object")
    return value
