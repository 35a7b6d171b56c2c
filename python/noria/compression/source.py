"""A model that is to be compressed, in a folder."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from noria import _core
from noria._core import NoriaError
from noria.compression.copies import PAPER
from noria.files import NO_VOCABULARY, read_bytes, vocabulary_file

SIDE_FILE = re.compile(
    r"(generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json"
    r"|chat_template\.(jinja|json)|(tokenizer|tiktoken)\.model|qwen\.tiktoken|merges\.txt"
    f"|{PAPER.pattern}"
)


def stamp(path: Path) -> str:
    """A program can set a file's time of writing back, but not that of its last change."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Source:
    def __init__(self, folder: Path) -> None:
        self.name = str(folder.resolve())
        self._folder = folder

    @property
    def folder(self) -> Path:
        """It has the config, at least."""
        return self._folder

    def stamps(self) -> dict[str, str]:
        """The state of what is left of the source. It needs no network."""
        stamps = {path.relative_to(self.folder).as_posix(): stamp(path) for path in self._weights_here()}
        if (config := self.folder / "config.json").exists():
            stamps[config.name] = hashlib.sha256(read_bytes(config)).hexdigest()
        return stamps

    def side_stamps(self) -> dict[str, str]:
        return {path.name: stamp(path) for path in self.side_files()}

    def side_files(self) -> list[Path]:
        return sorted(
            path for path in self.folder.iterdir() if SIDE_FILE.fullmatch(path.name) and path.is_file()
        )

    def open(self, scratch: Path, for_text: bool) -> Path:
        """Returns a folder in which to read the checkpoint, having fetched nothing large."""
        if for_text and not vocabulary_file(self.folder):
            raise NoriaError(f"{self.folder} {NO_VOCABULARY}")
        return self.folder

    def download_bytes(self, files: Sequence[_core.CompressedFile]) -> tuple[int, int]:
        """What writing these files in turn must download: in all, and the most on the disk at once."""
        return 0, 0

    def needs_change(self, files: Sequence[_core.CompressedFile]) -> bool:
        """Whether `provide` would change the files that a compressor has open."""
        return False

    def provide(self, files: Sequence[_core.CompressedFile]) -> None:
        """Makes every header readable, and all that the first of the remaining files is made from."""

    def owns_weights(self) -> bool:
        """Whether `delete_weights` would delete any, and not only links to them."""
        return any(_own_blob(path) or not path.is_symlink() for path in self._weights_here())

    def delete_weights(self) -> int:
        """Returns the bytes that were freed."""
        freed = 0
        for path in self._weights_here():
            blob = _own_blob(path)
            if blob or not path.is_symlink():
                freed += path.stat().st_size
            if blob:
                blob.unlink()
            path.unlink()
        return freed

    def _weights_here(self) -> list[Path]:
        return [path for name in _core.weight_files(self.folder) if (path := self.folder / name).exists()]


def _own_blob(link: Path) -> Path | None:
    """What a link in the hub's cache leads to, unless another revision has it too."""
    if not link.is_symlink():
        return None
    link = link.parent.resolve() / link.name
    blob = _target(link)
    snapshots = blob.parent.parent / "snapshots"
    if blob.parent.name != "blobs" or not link.is_relative_to(snapshots):
        return None
    others = (path for path in snapshots.rglob("*") if path != link and path.is_symlink())
    return None if any(_target(path) == blob for path in others) else blob


def _target(link: Path) -> Path:
    return Path(os.path.normpath(link.parent / link.readlink()))
