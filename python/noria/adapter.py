"""Finds a PEFT LoRA, and checks that it was made for the model that it is given to."""

import hashlib
import json
import math
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from noria import _core
from noria._core import NoriaError
from noria.files import HUB_ID, cached_model, read_json, user_path
from noria.printable import printable
from noria.status import say_once

CONFIG = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json")

# Noria's own adapters keep some of their base's last norm, which no quantisation changes.
MARK = "base_model_mark.json"
MARK_VERSION = 1
MARK_VALUES = 64
MARK_TOLERANCE = 0.02


class AdapterAsModelError(NoriaError):
    def __init__(self, given: str, base: str) -> None:
        super().__init__(given, base)
        self.given, self.base = given, base.lstrip("-") or "BASE_MODEL"

    def __str__(self) -> str:
        return printable(
            f"{self.given} is a LoRA adapter; give the model {self.base!r}, and adapter={self.given!r}"
        )

    def with_command(self, arguments: Sequence[str]) -> str:
        command = list(arguments)
        if self.given in command[1:]:
            place = command.index(self.given, 1)
            command[place] = self.base
            if command[0] != "compress" and "--adapter" not in command:
                end = command.index("--") if "--" in command else len(command)
                command[end:end] = ["--adapter", self.given]
        return printable(
            f"{self.given} is a LoRA adapter, not a model; run: {shlex.join(['noria', *command])}"
        )


def base_name(adapter: Path) -> str:
    name = read_json(adapter / CONFIG).get("base_model_name_or_path")
    return name[:300] if isinstance(name, str) else ""


def refuse_as_model(given: str | os.PathLike[str], path: Path) -> None:
    folder = path.parent if path.name in (CONFIG, *WEIGHT_FILES) else path
    if not any((folder / name).is_file() for name in WEIGHT_FILES) or not (folder / CONFIG).exists():
        return
    if folder != path or not _core.weight_files(folder):
        raise AdapterAsModelError(os.fspath(given), base_name(folder))
    say_once(f"{folder} also holds an adapter, which is applied only if --adapter names it")


def find_adapter(adapter: str | os.PathLike[str], token: str | None = None) -> Path:
    """Returns its folder, after fetching it if it is on the hub."""
    if not isinstance(adapter, str | os.PathLike) or not os.fspath(adapter):
        raise NoriaError(f"adapter must be a folder or a hub id, not {adapter!r}")
    path = user_path(adapter)
    if path.is_file():
        if path.name in (CONFIG, *WEIGHT_FILES):
            return path.parent
        raise NoriaError(f"{path} is a file; give the folder of a PEFT adapter, which has {CONFIG}")
    if path.exists():
        if not (path / CONFIG).exists() and (saved := sorted(path.glob(f"checkpoint-*/{CONFIG}"))):
            raise NoriaError(
                f"the run in {path} has not ended; give a checkpoint, such as {saved[-1].parent}"
            )
        return path
    if not isinstance(adapter, str) or not HUB_ID.fullmatch(adapter) or "/" not in adapter:
        raise NoriaError(f"there is no adapter folder {path}")
    from noria.hub import HubAdapter

    return HubAdapter(adapter, token).fetch()


def adapter_digest(adapter: str | os.PathLike[str] | None) -> str | None:
    if adapter is None:
        return None
    digest, folder = hashlib.sha256(), find_adapter(adapter)
    for name in (CONFIG, *WEIGHT_FILES, *TEMPLATE_FILES):
        if (path := folder / name).exists():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def mark_of(model: Path, family: str | None) -> list[float]:
    return _core.final_norm_of(model, family or "")[:MARK_VALUES]


def mark_file(model: Path, family: str | None) -> bytes:
    return json.dumps({"format_version": MARK_VERSION, "final_norm": mark_of(model, family)}).encode()


def check_base(adapter: Path, model: Path, family: str | None, model_name: str) -> None:
    """The engine checks shapes, but unrelated models can have the same."""
    name = base_name(adapter)
    expected = _stored_mark(adapter) or _mark_of_named(name)
    found = mark_of(model, family) if expected else []
    if expected and (
        len(found) != len(expected) or not math.dist(found, expected) <= MARK_TOLERANCE * math.hypot(*found)
    ):
        named = f", {name}" if name else ""
        raise NoriaError(
            printable(f"the adapter in {adapter} is for another model{named}: their last norms differ")
        )
    theirs, ours = _stem(name), _stem(model_name)
    if found != expected and theirs not in ours and ours not in theirs:
        say_once(printable(f"the adapter fits this model's shapes, but says that it was made for {name}"))


def _stem(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower().rstrip("/").rpartition("/")[2])


def _stored_mark(adapter: Path) -> list[float] | None:
    if not (stored := read_json(adapter / MARK)):
        return None
    values = stored.get("final_norm")
    if stored.get("format_version") != MARK_VERSION:
        raise NoriaError(
            f"{adapter / MARK} is not of version {MARK_VERSION}, which this Noria reads; upgrade Noria"
        )
    if not isinstance(values, list) or not all(isinstance(value, float) for value in values):
        raise NoriaError(f"{adapter / MARK} is damaged; delete it to go without that check")
    return values


def _mark_of_named(name: str) -> list[float] | None:
    """If that model is on this machine. A relative path may mean something else here."""
    try:
        folder = (
            Path(name) if Path(name).is_absolute() else cached_model(name) if HUB_ID.fullmatch(name) else None
        )
        return mark_of(folder, None) if folder else None
    except (NoriaError, OSError, ValueError):
        return None
