"""Downloads large files into the hub's cache, resuming after any interruption.

huggingface_hub discards a partial file when its process ends, so Noria keeps its own beside the blob.
"""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
import httpx2
from huggingface_hub import constants, get_session, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers

from noria._core import NoriaError
from noria.files import naming

MOST_FRUITLESS_ATTEMPTS = 4


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    blob: Path
    """Named after the file's checksum."""

    @property
    def partial(self) -> Path:
        return self.blob.with_name(f"{self.blob.name}.noria-partial")

    def bytes_here(self) -> int:
        return next((path.stat().st_size for path in (self.blob, self.partial) if path.exists()), 0)


def download(files: Sequence[RemoteFile], token: str | None) -> None:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    total = sum(file.size for file in files)
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total, completed=sum(file.bytes_here() for file in files))
        for number, file in enumerate(files, start=1):
            bar.update(task, description=file.name)
            if not console.is_terminal:
                print(f"{file.name} ({number} of {len(files)})", file=sys.stderr)
            storage = file.blob.parent.parent
            lock = storage.parent / ".locks" / storage.name / f"{file.blob.name}.lock"
            lock.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(lock), naming(file.partial):
                if not file.blob.exists():
                    _complete(file, token, lambda count: bar.advance(task, count))


def _complete(file: RemoteFile, token: str | None, advance: Callable[[int], None]) -> None:
    fruitless = 0
    while (before := file.bytes_here()) < file.size:
        try:
            _append(file, token, advance)
        except httpx2.TransportError:
            if fruitless == MOST_FRUITLESS_ATTEMPTS:
                raise
        fruitless = 0 if file.bytes_here() > before else fruitless + 1
        if fruitless > MOST_FRUITLESS_ATTEMPTS:
            raise NoriaError(f"the hub stops sending {file.name} at byte {before}; run this again to resume")
        time.sleep(fruitless / 2)

    with file.partial.open("a+b") as stored:
        os.fsync(stored.fileno())
        stored.seek(0)
        has_checksum = re.fullmatch("[0-9a-f]{64}", file.blob.name)
        intact = not has_checksum or hashlib.file_digest(stored, "sha256").hexdigest() == file.blob.name
    if not intact or file.bytes_here() != file.size:
        file.partial.unlink()
        raise NoriaError(f"{file.name} does not match the hub's checksum and was discarded; run this again")
    file.partial.rename(file.blob)


def _append(file: RemoteFile, token: str | None, advance: Callable[[int], None]) -> None:
    start = file.bytes_here()
    headers = build_hf_headers(token=token) | {"Accept-Encoding": "identity", "Range": f"bytes={start}-"}
    request = get_session().stream(
        "GET", file.url, headers=headers, follow_redirects=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    )
    with request as response, file.partial.open("ab") as stored:
        hf_raise_for_status(response)
        if response.status_code != httpx2.codes.PARTIAL_CONTENT:  # The server sends it all again.
            stored.truncate(0)
            advance(-start)
            start = 0
        for piece in response.iter_bytes():
            stored.write(piece)
            stored.flush()
            advance(len(piece))
            start += len(piece)
            if start > file.size:
                return
