"""Brings the files that a model needs into the Hugging Face cache."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import tqdm

from noria import _core, adapter
from noria._core import NoriaError, format_size
from noria.adapter import AdapterAsModelError, base_name
from noria.download import RemoteFile, download
from noria.files import NO_VOCABULARY, VOCABULARY_FILES, describe_error, vocabulary_file
from noria.settings import EngineSettings
from noria.sizes import GiB, MiB
from noria.speed import describe_speed, expected_speed, measure_limits
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import find_family

SIDE_FILES = (
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
# In order of preference. Shards are listed in a file of the same name plus ".index.json".
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

LARGE_DOWNLOAD = 1 * GiB
SPARE_DISK = 256 * MiB

UNREACHABLE = (httpx2.TransportError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError)


class NoCheckpointError(NoriaError):
    """The repository is there, but lacks a config.json or weights to go with it."""


class _NoBar(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]


class HubModel:
    """Once a model is in the cache it stays at that commit, and needs no network."""

    _config_name = "config.json"

    def __init__(self, repo: str, token: str | None) -> None:
        self._repo = repo
        self._token = token
        with self._explaining_errors():
            config = try_to_load_from_cache(repo, self._config_name)
            if not isinstance(config, str):
                # Unlike a download, this look-up fails at once when there is no network.
                get_hf_file_metadata(hf_hub_url(repo, self._config_name), token=token)
                config = hf_hub_download(repo, self._config_name, token=token, tqdm_class=_NoBar)
        self._folder = Path(config).parent
        self._commit = self._folder.name
        self._storage = self._folder.parent.parent

    def fetch_config(self) -> Path:
        return self._folder

    def fetch_all(self, settings: EngineSettings, ask: bool, for_text: bool) -> Path:
        settings.plan(self._folder)  # Refuses what Noria cannot run before anything more is fetched.
        names = self.fetch_all_but_weights(for_text)
        with self._explaining_errors():
            missing = [self._look_up_weights(name) for name in names if not (self._folder / name).exists()]
            if missing:
                self._announce(missing, settings.plan(self._folder), ask)
                download(missing, self._token)
            for file in missing:
                self._link(file.name)
        return self._folder

    def fetch_all_but_weights(self, for_text: bool) -> list[str]:
        """Returns the names of the files that hold the weights."""
        with self._explaining_errors():
            try:
                for name in SIDE_FILES:
                    self._fetch_if_there(name)
                self._fetch_vocabulary()
            except (*UNREACHABLE, errors.HfHubHTTPError):
                # Other tools leave no record of the files that a model lacks. What they cached will do.
                if not self._is_runnable():
                    raise
            if vocabulary := vocabulary_file(self._folder):
                find_family(vocabulary, TokenizerConfig(self._folder))  # Refuses an unknown tokenizer.
            elif for_text:
                raise NoriaError(f"{self._repo} {NO_VOCABULARY}")
            return self._choose_weights()

    def _fetch_vocabulary(self) -> None:
        name = next((name for name in VOCABULARY_FILES if self._fetch_if_there(name)), None)
        if name not in (None, "tokenizer.json"):
            self._fetch_if_there("added_tokens.json")

    def _is_runnable(self) -> bool:
        names = _core.weight_files(self._folder)
        needed = [*names, vocabulary_file(self._folder) or "tokenizer.json", "tokenizer_config.json"]
        return bool(names) and all((self._folder / name).exists() for name in needed)

    def _look_up(self, name: str) -> RemoteFile | None:
        url = hf_hub_url(self._repo, name, revision=self._commit)
        try:
            metadata = get_hf_file_metadata(url, token=self._token)
        except errors.HfHubHTTPError as error:
            if error.response.status_code == httpx2.codes.NOT_FOUND:
                return None
            raise
        if metadata.size is None or not (metadata.etag or "").replace("-", "").isalnum():
            raise NoriaError(f"the hub gave no size or checksum for {name} of {self._repo}")
        return RemoteFile(name, url, metadata.size, self._storage / "blobs" / str(metadata.etag))

    def _choose_weights(self) -> list[str]:
        names = _core.weight_files(self._folder)
        if names and all((self._folder / name).exists() for name in names):
            return names
        for single in WEIGHT_FILES:
            if self._look_up(single):
                return [single]
            if self._fetch_if_there(f"{single}.index.json"):
                return _core.weight_files(self._folder)
        raise NoCheckpointError(
            f"{self._repo} has no weights in the safetensors format or in PyTorch's .bin format"
        )

    def _look_up_weights(self, name: str) -> RemoteFile:
        file = self._look_up(name)
        if file is None:
            raise NoriaError(f"{self._repo} lacks {name}, which its index lists")
        return file

    def _fetch_if_there(self, name: str) -> bool:
        absence = self._storage / ".no_exist" / self._commit / name  # The cache's own way to record one.
        if not (self._folder / name).exists() and not absence.exists():
            if self._look_up(name):
                self._link(name)
            else:
                with suppress(OSError):  # The cache may be read-only, and this only saves a look-up.
                    absence.parent.mkdir(parents=True, exist_ok=True)
                    absence.touch()
        return (self._folder / name).exists()

    def _link(self, name: str) -> None:
        """Puts a file in the snapshot, fetching it unless its blob is there."""
        hf_hub_download(self._repo, name, revision=self._commit, token=self._token, tqdm_class=_NoBar)

    def _announce(self, files: list[RemoteFile], plan: _core.Plan, ask: bool) -> None:
        size = sum(file.size - file.bytes_here() for file in files)
        free = shutil.disk_usage(self._storage).free
        if size + SPARE_DISK > free:
            raise NoriaError(
                f"{self._repo} needs {format_size(size + SPARE_DISK)} of disk, but {self._storage} has "
                f"{format_size(free)} free; free some, or set HF_HOME to a folder on a larger disk"
            )
        print(f"Downloading {format_size(size)} of {self._repo} to {self._storage}", file=sys.stderr)
        if size < LARGE_DOWNLOAD:
            return
        speed = expected_speed(plan, measure_limits(plan, self._folder))
        print(
            f"Expect {describe_speed(speed)} with {format_size(plan.memory_bytes)} of memory.",
            file=sys.stderr,
        )
        if ask and sys.stdin.isatty() and sys.stderr.isatty():
            print("Download it? [Y/n] ", end="", file=sys.stderr, flush=True)
            reply = sys.stdin.readline()
            if not reply or reply.strip().lower() not in ("", "y", "yes"):
                raise NoriaError("the download was declined")

    def _lacks_config(self) -> NoriaError:
        with suppress(NoriaError):
            return AdapterAsModelError(
                self._repo, base_name(HubAdapter(self._repo, self._token).fetch_config())
            )
        return NoCheckpointError(
            f"{self._repo} has no config.json, so it is not a checkpoint that Noria reads"
        )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        repo = self._repo
        log_in = "log in with `hf auth login` or set HF_TOKEN"
        try:
            yield
        except errors.GatedRepoError:
            raise NoriaError(
                f"{repo} is gated: accept its terms at https://huggingface.co/{repo}, then {log_in}"
            ) from None
        except errors.RemoteEntryNotFoundError:
            raise self._lacks_config() from None
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            if status in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN, httpx2.codes.NOT_FOUND):
                raise NoriaError(
                    f"{repo} is neither a folder nor a model that the hub gives you (HTTP {status}); "
                    f"check the name, and for a private or gated model {log_in}"
                ) from None
            raise NoriaError(f"the hub answered HTTP {status} for {repo}; run this again to resume") from None
        except (*UNREACHABLE, httpx2.HTTPError) as error:
            reason = "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else error
            raise NoriaError(
                f"{repo} is not wholly in the cache, and the hub cannot be reached ({reason}); "
                "when it can, run this again to resume"
            ) from None
        except errors.HFValidationError:
            raise NoriaError(f"{repo} is neither a folder nor a valid hub id") from None
        except OSError as error:
            raise NoriaError(f"cannot fetch {repo}: {describe_error(error)}") from None


class HubAdapter(HubModel):
    _config_name = adapter.CONFIG

    def fetch(self) -> Path:
        if not any((self._folder / name).exists() for name in adapter.WEIGHT_FILES):
            with self._explaining_errors():
                for name in (adapter.MARK, *adapter.TEMPLATE_FILES):
                    self._fetch_if_there(name)
                any(self._fetch_if_there(name) for name in adapter.WEIGHT_FILES)
        return self._folder

    def _lacks_config(self) -> NoriaError:
        return NoriaError(f"{self._repo} has no {adapter.CONFIG}, so it is not a PEFT adapter")
