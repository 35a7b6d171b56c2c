"""A compressed copy on disk: its record, its lock, and the files in it that are Noria's."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from noria._core import NoriaError
from noria.files import cache_folder, naming, read_json, sync_folder

RECORD = "noria-copy.json"
LOCK = ".noria-lock"
SCRATCH = ".noria-scratch"
CONFIG = "config.json"
PARTIAL = ".partial"

# Files that go with a model, and that it runs without.
PAPER = re.compile(r"README\.md|(?i:[\w-]*(licen[cs]e|notice|copying|use_policy)[\w-]*(\.(txt|md|pdf))?)")


@dataclass
class Record:
    model: str
    """A hub id, or an absolute path."""
    level: str
    stamps: dict[str, str] = field(default_factory=dict)
    """The state of the source's config and weights."""
    side_stamps: dict[str, str] = field(default_factory=dict)
    layout: str = ""
    """A digest of the files that are planned, so that another release never finishes them differently."""
    owned: list[str] = field(default_factory=list)
    """Noted before they are written. Nothing else is ever replaced or removed."""
    sizes: dict[str, int] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    original_deleted: bool = False


def _is_file_name(name: str) -> bool:
    return name not in (".", "..") and re.fullmatch(rb"[^/\0]{1,247}", os.fsencode(name)) is not None


def checksum(path: Path) -> str:
    """Leaves the file out of the page cache, so that the next one reads the disk."""
    with naming(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return digest


class Copy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / SCRATCH

    @classmethod
    def cached(cls, model: str, level: str) -> "Copy":
        label = re.sub(r"[^\w.-]", "_", Path(model).name, flags=re.ASCII).lstrip(".-")[:60]
        return cls(cache_folder() / f"{label}-{level}-{hashlib.sha256(os.fsencode(model)).hexdigest()[:12]}")

    @classmethod
    def all_cached(cls) -> list["Copy"]:
        records = sorted(cache_folder().glob(f"*/{RECORD}"))
        return [cls(path.parent) for path in records if not path.parent.is_symlink()]

    def read(self) -> Record | None:
        if not (fields := read_json(self.folder / RECORD)):
            return None
        with suppress(TypeError, UnicodeError):
            record = Record(**{key: fields[key] for key in fields.keys() & Record.__annotations__})
            blank = Record("", "")
            is_typed = all(type(value) is type(getattr(blank, key)) for key, value in vars(record).items())
            if is_typed and all(map(_is_file_name, [*record.owned, *record.sizes])):
                return record
        raise NoriaError(f"{self.folder / RECORD} is damaged; remove its folder and compress again")

    def save(self, record: Record) -> None:
        self.put(RECORD, json.dumps(asdict(record), indent=1).encode())

    def has(self, record: Record, name: str) -> bool:
        path = self.folder / name
        return name in record.sizes and path.is_file() and path.stat().st_size == record.sizes[name]

    def is_whole(self, record: Record) -> bool:
        return CONFIG in record.sizes and all(
            self.has(record, name) if name.endswith(".safetensors") else (self.folder / name).is_file()
            for name in record.sizes
            if not PAPER.fullmatch(name)
        )

    def has_weights(self, record: Record) -> bool:
        return any(name.endswith(".safetensors") and self.has(record, name) for name in record.sizes)

    def disk_bytes(self, record: Record) -> int:
        total = 0
        for path in [*self._owned_paths(record), *self.scratch.rglob("*")]:
            with suppress(FileNotFoundError):
                total += path.lstat().st_blocks * 512
        return total

    def claim(self, record: Record, names: Iterable[str]) -> None:
        new = [name for name in names if name not in record.owned]
        for path in (self.folder / (name + ending) for name in new for ending in ("", PARTIAL)):
            if os.path.lexists(path):
                raise NoriaError(f"{path} is in the way, and Noria did not write it; move it first")
        record.owned += new
        self.save(record)

    def put(self, name: str, content: bytes | Path) -> None:
        """Replaces a small file in one step, once all earlier renames are on the disk."""
        partial = self.folder / (name + PARTIAL)
        try:
            with partial.open("wb") as file:
                if isinstance(content, Path):
                    with content.open("rb") as original:
                        shutil.copyfileobj(original, file)
                else:
                    file.write(content)
                file.flush()
                os.fsync(file.fileno())
            sync_folder(self.folder)
            partial.replace(self.folder / name)
            sync_folder(self.folder)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise NoriaError(
                f"cannot write {self.folder / name}: {error.strerror}; run this again to resume"
            ) from None

    def note_finished(self, record: Record, name: str) -> None:
        record.sha256[name] = checksum(self.folder / name)
        record.sizes[name] = (self.folder / name).stat().st_size
        self.save(record)

    def withdraw(self, record: Record) -> None:
        """Without its config, nothing can run the copy."""
        if CONFIG in record.owned:
            (self.folder / CONFIG).unlink(missing_ok=True)
        record.sizes.pop(CONFIG, None)

    def empty(self, record: Record) -> None:
        self.withdraw(record)
        sync_folder(self.folder)
        for path in self._owned_paths(record):
            path.unlink(missing_ok=True)
        record.owned, record.sizes, record.sha256, record.side_stamps = [], {}, {}, {}

    def has_downloads(self) -> bool:
        return any(not path.suffix.startswith(".header") for path in self.scratch.glob("downloads/blobs/*"))

    def clear_scratch(self) -> None:
        if self.scratch.exists():
            shutil.rmtree(self.scratch)
        if (unsaved := self.folder / (RECORD + PARTIAL)).exists():
            unsaved.unlink()

    def remove(self, record: Record, keep_folder: bool = False) -> None:
        """Call it with the lock. The folder stays if it holds anything of someone else's."""
        self.empty(record)
        self.clear_scratch()
        for name in (RECORD, LOCK):
            (self.folder / name).unlink(missing_ok=True)
        if not keep_folder:
            with suppress(OSError):
                self.folder.rmdir()

    def refuse_if_foreign(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise NoriaError(f"{self.folder} is a file; give a new or an empty folder")
        names = {path.name for path in self.folder.iterdir()} if self.folder.exists() else set()
        if names - {LOCK, RECORD + PARTIAL, "lost+found"} and not (self.folder / RECORD).exists():
            raise NoriaError(
                f"{self.folder} holds files that Noria did not write; give a new or an empty folder"
            )

    @contextmanager
    def locked(self, wait: bool) -> Iterator[bool]:
        """Gives whether the lock was taken. The system frees it when its holder dies."""
        told = False
        while True:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                descriptor = os.open(self.folder / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
                if self._take(descriptor):
                    break
                os.close(descriptor)
            if not wait:
                yield False
                return
            if not told:
                print(f"Waiting for another process that is writing {self.folder}", file=sys.stderr)
            told = True
            time.sleep(0.1)
        try:
            yield True
        finally:
            os.close(descriptor)

    def _take(self, descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the copy, and the lock with it.
            return os.path.samestat(os.fstat(descriptor), (self.folder / LOCK).stat())
        except (BlockingIOError, FileNotFoundError):
            return False

    def _owned_paths(self, record: Record) -> list[Path]:
        return [self.folder / (name + ending) for name in record.owned for ending in ("", PARTIAL)]
