"""Reads a checkpoint's small files, and finds the place for Noria's own."""

import errno
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from noria import _core
from noria._core import NoriaError, format_size
from noria.gguf_file import GgufFile
from noria.sizes import MiB

LARGEST_TEXT_FILE = 32 * MiB
HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(:\w[\w./+-]*)?", re.ASCII)

# The first of these that a checkpoint has is the only one read.
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "qwen.tiktoken", "tiktoken.model")
NO_VOCABULARY = (
    "has no tokenizer.json, SentencePiece file, tiktoken file or GGUF vocabulary, "
    "so it can be given only token ids"
)


def user_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown user)


class UnreadableError(NoriaError):
    """The system failed to read a file, which says nothing of what it holds."""


def vocabulary_file(folder: Path) -> Path | None:
    if folder.is_file():
        return folder if GgufFile(folder).has_vocabulary() else None
    return next((folder / name for name in VOCABULARY_FILES if (folder / name).exists()), None)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """The system's error for a read, a write or a sync does not say of which file. This adds that."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def describe_error(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "the machine ran out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def read_bytes(path: Path, largest: int = LARGEST_TEXT_FILE) -> bytes:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):  # A pipe would hang, and a device never end.
            raise NoriaError(f"{path} is not a regular file")
        if status.st_size > largest:
            raise NoriaError(f"{path} is larger than the limit of {format_size(largest)}")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeError as error:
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


def cached_model(repo: str) -> Path | None:
    """Its folder, if all of its weights are in the hub's cache. This uses no network."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if has_weights(folder) else None


def has_weights(model: Path) -> bool:
    try:
        names = _core.weight_files(model)
    except NoriaError:
        return False
    return bool(names) and all((model / name).exists() for name in names)


def cache_folder() -> Path:
    if chosen := os.environ.get("NORIA_CACHE"):
        return user_path(chosen).absolute()
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches" / "noria"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "noria"


def sync_folder(folder: Path) -> None:
    """Waits until the names in it are on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with naming(folder):
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (
            errno.EINVAL,
            errno.ENOTSUP,
            errno.EBADF,
        ):  # Some file systems have no such call.
            raise
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """After a kill or a power cut, the file is either as it was or as it should be."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        raise
    sync_folder(path.parent)
