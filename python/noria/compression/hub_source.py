"""A model that is to be compressed, on the hub.

The engine reads a folder of links. Each leads to a shard in the hub's cache, to one that was downloaded for
the moment, or to a sparse placeholder that has the shard's size and header.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants, errors, get_session, hf_raise_for_status, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers

from noria import _core
from noria._core import NoriaError
from noria.compression.source import Source
from noria.download import RemoteFile, download
from noria.files import LARGEST_TEXT_FILE
from noria.hub import HubModel
from noria.sizes import MiB

LICENCE_FILES = (
    "LICENSE",
    "LICENSE.txt",
    "LICENSE.md",
    "LICENSE-MODEL",
    "NOTICE",
    "USE_POLICY.md",
    "README.md",
)
LENGTH_BYTES = 8


class Shards(HubModel):
    def look_up(self, for_text: bool) -> tuple[list[str], list[RemoteFile]]:
        """Fetches the small files. Returns the names of all shards, and those that the cache lacks."""
        names = self.fetch_all_but_weights(for_text)
        with self._explaining_errors():
            missing = [self._look_up_weights(name) for name in names if not (self._folder / name).exists()]
        try:
            with self._explaining_errors():
                for name in LICENCE_FILES:
                    self._fetch_if_there(name)
        except NoriaError:
            if missing:
                raise
        return names, missing

    def download(self, files: Sequence[RemoteFile]) -> None:
        with self._explaining_errors():
            download(files, self._token)

    def header_of(self, file: RemoteFile) -> bytes:
        length = int.from_bytes(self._start_of(file, LENGTH_BYTES), "little")
        if length > min(LARGEST_TEXT_FILE, file.size - LENGTH_BYTES):
            raise NoriaError(f"{file.name} of {self._repo} is not a safetensors file")
        return self._start_of(file, LENGTH_BYTES + length)

    def _start_of(self, file: RemoteFile, size: int) -> bytes:
        headers = build_hf_headers(token=self._token)
        headers |= {"Accept-Encoding": "identity", "Range": f"bytes=0-{size - 1}"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        start = bytearray()
        with (
            self._explaining_errors(),
            get_session().stream(
                "GET", file.url, headers=headers, follow_redirects=True, timeout=timeout
            ) as reply,
        ):
            hf_raise_for_status(reply)
            for piece in reply.iter_bytes():
                start += piece
                if len(start) >= size:  # A server may ignore the range.
                    return bytes(start[:size])
        raise NoriaError(f"the hub stops sending {file.name} at byte {len(start)}; run this again to resume")


class HubSource(Source):
    def __init__(self, repo: str, token: str | None) -> None:
        self.name = repo
        self._token = token
        self._missing: dict[Path, RemoteFile] = {}  # By their links.

    @cached_property
    def _hub(self) -> Shards:
        return Shards(self.name, self._token)

    @property
    def folder(self) -> Path:
        return self._hub.fetch_config()

    def stamps(self) -> dict[str, str]:
        with suppress(errors.HFValidationError):
            if isinstance(config := try_to_load_from_cache(self.name, "config.json"), str):
                return {"commit": Path(config).parent.name}
        return {}

    def side_stamps(self) -> dict[str, str]:
        return {}  # They change only with the commit.

    def owns_weights(self) -> bool:
        return bool(self.stamps()) and super().owns_weights()

    def delete_weights(self) -> int:
        return super().delete_weights() if self.stamps() else 0

    def open(self, scratch: Path, for_text: bool) -> Path:
        names, missing = self._hub.look_up(for_text)
        if self.stamps() != {"commit": self.folder.name}:
            raise NoriaError(f"{self.name} has just changed in the hub's cache; run this again")
        if not missing:
            return self.folder
        view = scratch.absolute() / self.folder.name
        blobs = scratch.absolute() / "downloads" / "blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        self._missing = {view / file.name: replace(file, blob=blobs / file.blob.name) for file in missing}
        wanted = {file.blob.name for file in missing}
        for leftover in blobs.iterdir():
            if leftover.name.partition(".")[0] not in wanted:
                leftover.unlink()

        single = "model.safetensors" if names[0].endswith(".safetensors") else "pytorch_model.bin"
        for name in [
            "config.json",
            "quantize_config.json",
            "quant_config.json",
            f"{single}.index.json",
            *names,
        ]:
            if (self.folder / name).exists():
                _point(view / name, self.folder / name)
        for link, file in self._missing.items():
            if _has_header(file) and not _placeholder(file).exists():
                _write_placeholder(file, self._hub.header_of(file))
            _point(link, _stand_in(file))
        return view

    def download_bytes(self, files: Sequence[_core.CompressedFile]) -> tuple[int, int]:
        here = sum(file.bytes_here() for file in self._missing.values())
        fetched = {file for file in self._missing.values() if file.bytes_here()}
        most = 0
        for index in range(len(files)):
            fetched |= self._needed(files[index : index + 1])
            most = max(most, sum(file.size for file in fetched & self._needed(files[index:])))
        return sum(file.size - file.bytes_here() for file in self._needed(files)), max(0, most - here)

    def needs_change(self, files: Sequence[_core.CompressedFile]) -> bool:
        here = {file for file in self._missing.values() if file.blob.exists()}
        return not self._needed(files[:1]) <= here <= self._needed(files)

    def provide(self, files: Sequence[_core.CompressedFile]) -> None:
        kept = {file.blob for file in self._needed(files)}
        for file in self._missing.values():
            if file.blob not in kept:
                file.blob.unlink(missing_ok=True)
        if absent := [file for file in self._needed(files[:1]) if not file.blob.exists()]:
            self._hub.download(sorted(absent, key=lambda file: file.name))
        for link, file in self._missing.items():
            _point(link, _stand_in(file))

    def _needed(self, files: Sequence[_core.CompressedFile]) -> set[RemoteFile]:
        links = {link for file in files for link in file.sources}
        return {file for link, file in self._missing.items() if link in links or not _has_header(file)}


def _has_header(file: RemoteFile) -> bool:
    """A .bin file describes its tensors all through, so those are all kept until the end."""
    return file.name.endswith(".safetensors")


def _placeholder(file: RemoteFile) -> Path:
    return file.blob.with_name(f"{file.blob.name}.header")


def _stand_in(file: RemoteFile) -> Path:
    return file.blob if file.blob.exists() else _placeholder(file)


def _write_placeholder(file: RemoteFile, header: bytes) -> None:
    partial = _placeholder(file).with_suffix(".header-partial")
    with partial.open("wb") as stored:
        stored.write(header)
        stored.truncate(file.size)
        os.fsync(stored.fileno())
    if partial.stat().st_blocks * 512 > len(header) + 64 * MiB:
        partial.unlink()
        raise NoriaError(
            f"{partial.parent} cannot hold sparse files, which compressing a shard at a time needs; "
            "choose another disk, or download the model first"
        )
    partial.rename(_placeholder(file))


def _point(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target.absolute())
