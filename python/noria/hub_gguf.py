"""Brings one quantisation of a hub repository of GGUF files into the Hugging Face cache."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import HfApi, constants, get_session, hf_raise_for_status
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import build_hf_headers

from noria._core import GgufHeader, NoriaError
from noria.download import RemoteFile, download
from noria.files import NO_VOCABULARY, vocabulary_file
from noria.hub import HubModel
from noria.settings import EngineSettings
from noria.sizes import MiB

PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
QUANTISATION = re.compile(r"(?<![a-z\d])(UD-)?([IT]?Q\d|B?FP?(16|32)|MXFP4)\w*", re.IGNORECASE)
MOST_CHOICES_SHOWN = 40
FIRST_RANGE_BYTES = 1 * MiB

# The files of each model, in order, by their path without the part's number and ".gguf".
Models = dict[str, list[str]]


def _models(files: Iterable[str]) -> Models:
    models: Models = {}
    for file in sorted(files):
        path = PurePosixPath(file)
        stays_inside = not path.is_absolute() and ".." not in path.parts
        if stays_inside and path.suffix == ".gguf" and "mmproj" not in path.name.lower():
            parts = PART.search(file)
            # The same model may be there both whole and split.
            name = PART.sub("", file).removesuffix(".gguf")
            if not parts:
                models[name] = [file]
            elif name not in models:
                numbers = range(1, int(parts[1]) + 1)
                models[name] = [PART.sub(f"-{number:05}-of-{parts[1]}", file) for number in numbers]
    return {name: parts for name, parts in models.items() if parts}


def _matching(models: Models, wanted: str) -> list[str]:
    """Q4_K is not Q4_K_M or UD-Q4_K, and F16 is not BF16. A model's whole name wins."""
    wanted = PART.sub("", wanted.lower()).removesuffix(".gguf")
    word = re.compile(rf"(?<![a-z\d])(?<!UD-){re.escape(wanted)}(?!\w)", re.IGNORECASE)
    named = [name for name in models if name.lower() == wanted]
    return named or [name for name in models if word.search(name)]


def _choices(models: Models, among: Iterable[str]) -> str:
    def shortest(name: str) -> str:
        labels = (found[0] for found in QUANTISATION.finditer(name))
        return next((label for label in labels if _matching(models, label) == [name]), name)

    labels = [shortest(name) for name in among]
    return ", ".join(labels[:MOST_CHOICES_SHOWN]) + (", ..." if labels[MOST_CHOICES_SHOWN:] else "")


class HubGguf(HubModel):
    """Headers are kept beside the snapshots, so that a plan needs none of the weights."""

    def __init__(self, repo: str, wanted: str, token: str | None) -> None:
        self._repo = repo
        self._wanted = wanted
        self._token = token
        self._storage = Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=repo, repo_type="model")

    def fetch_config(self) -> Path:
        with self._explaining_errors():
            return self._cached("snapshots") or self._cached("headers") or self._fetch_headers(self._choose())

    def fetch_all(self, settings: EngineSettings, ask: bool, for_text: bool) -> Path:
        with self._explaining_errors():
            if cached := self._cached("snapshots"):
                return cached
            files = self._choose()
            self._folder = self._fetch_headers(files)
            plan = settings.plan(self._folder)  # Refuses what Noria cannot run before the download.
            if vocabulary_file(self._folder):
                from noria.tokenizer.gguf_vocabulary import check_kind

                check_kind(self._folder)
            elif for_text:
                raise NoriaError(f"{self._repo} {NO_VOCABULARY}")
            snapshot = self._storage / "snapshots" / self._commit
            missing = [file for file in files if not (snapshot / file.name).exists()]
            (self._storage / "blobs").mkdir(exist_ok=True)
            self._announce(missing, plan, ask)
            download(missing, self._token)
            for file in missing:
                self._link(file.name)
            return snapshot / files[0].name

    def advice(self) -> str | None:
        """What to say of a repository that was named without a quantisation, if it has GGUF files."""
        try:
            with self._explaining_errors():
                models = self._list()
        except NoriaError:
            return None
        if not models:
            return None
        choices = _choices(models, models)
        return f"{self._repo} has only GGUF files; write {self._repo}:NAME with one of {choices}"

    def _cached(self, kind: str) -> Path | None:
        """The first part of the newest copy that is all there."""
        folders = sorted((self._storage / kind).glob("*"), key=lambda path: -path.stat().st_mtime)
        for folder in folders:
            models = _models(path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf"))
            found = _matching(models, self._wanted)
            if len(found) == 1 and all((folder / name).exists() for name in models[found[0]]):
                return folder / models[found[0]][0]
        return None

    def _list(self) -> Models:
        info = HfApi().model_info(self._repo, token=self._token, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if not (info.sha or "").isalnum():
            raise NoriaError(f"the hub gave no commit for {self._repo}")
        self._commit = str(info.sha)
        return _models(file.rfilename for file in info.siblings or [])

    def _choose(self) -> list[RemoteFile]:
        models = self._list()
        found = _matching(models, self._wanted)
        if not models:
            raise NoriaError(f"{self._repo} has no GGUF files; leave out :{self._wanted}")
        if not found:
            raise NoriaError(f"{self._repo} has no {self._wanted}; it has {_choices(models, models)}")
        if len(found) > 1:
            raise NoriaError(
                f"{self._repo} has several of {self._wanted}; choose from {_choices(models, found)}"
            )
        return [self._look_up_part(name) for name in models[found[0]]]

    def _look_up_part(self, name: str) -> RemoteFile:
        if file := self._look_up(name):
            return file
        raise NoriaError(f"{self._repo} lacks {name}, a part of a split GGUF model")

    def _fetch_headers(self, files: list[RemoteFile]) -> Path:
        folder = self._storage / "headers" / self._commit
        for file in files:
            if not (folder / file.name).exists():
                self._fetch_header(file, folder / file.name)
        return folder / files[0].name

    def _fetch_header(self, file: RemoteFile, path: Path) -> None:
        """A header does not give its own length, so ranges double until it can be read."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._storage) as scratch:
            partial = Path(scratch) / path.name
            size = 0
            while size == 0 or not GgufHeader.is_whole(partial):
                piece = self._read_range(file, size, min(max(2 * size, FIRST_RANGE_BYTES), file.size))
                if not piece:
                    raise NoriaError(f"{file.name} of {self._repo} is truncated inside its header")
                with partial.open("ab") as stored:
                    size += stored.write(piece)
            partial.replace(path)

    def _read_range(self, file: RemoteFile, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        headers = build_hf_headers(token=self._token)
        headers |= {"Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream(
            "GET", file.url, headers=headers, follow_redirects=True, timeout=timeout
        ) as response:
            hf_raise_for_status(response)
            first = start if response.status_code == httpx2.codes.PARTIAL_CONTENT else 0
            data = bytearray()
            for piece in response.iter_bytes():
                data += piece
                if first + len(data) >= end:
                    break
        return bytes(data[start - first : end - first])
