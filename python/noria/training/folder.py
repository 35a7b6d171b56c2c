"""What a run keeps in its folder. A checkpoint takes its name only when it is whole."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from noria import adapter
from noria._core import NoriaError
from noria.files import UnreadableError, read_json, sync_folder, write_whole
from noria.status import say_once

VERSION = 1
RECORD = "training.json"
STATE = "state.json"
LOG = "log.jsonl"
PLOT = "loss.png"
LOCK = ".training.lock"
SCRATCH = ".checkpoint.partial"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
RESULTS = (adapter.CONFIG, *adapter.WEIGHT_FILES, adapter.MARK, *adapter.TEMPLATE_FILES, LOG, PLOT)


@dataclass
class State:
    """With the optimiser's tensors, all that the next step depends on."""

    step: int = 0
    loss: float | None = None
    validated_step: int | None = None
    validation_loss: float | None = None
    best_step: int | None = None
    best_loss: float | None = None
    log_bytes: int = 0


def _digests(folder: Path, state: dict[str, Any]) -> dict[str, str]:
    digests = {"state": hashlib.sha256(json.dumps(state).encode()).hexdigest()}
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _check_version(path: Path, stored: dict[str, Any]) -> None:
    if isinstance(found := stored.get("format_version"), int) and found > VERSION:
        raise NoriaError(f"{path} is of version {found}, and this Noria reads up to {VERSION}; upgrade it")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log_path = path / LOG
        self.plot_path = path / PLOT

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out, and refuses a folder in which something would be overwritten."""
        if self.path.exists() and not self.path.is_dir():
            raise NoriaError(f"{self.path} is a file; give a folder for the adapter")
        if (self.path / "config.json").exists():
            raise NoriaError(f"{self.path} holds a model; give the adapter a folder of its own")
        self.path.mkdir(parents=True, exist_ok=True)
        taken = [path.name for path in self._own_paths()]
        if taken and not (self.path / RECORD).exists():
            raise NoriaError(
                f"{self.path} has a {taken[0]} that is not from a run of Noria; give another folder"
            )
        try:
            with filelock.FileLock(self.path / LOCK, timeout=0):
                yield
        except filelock.Timeout:
            raise NoriaError(
                f"another run is training into {self.path}; wait, or give another folder"
            ) from None

    def first_day(self, restart: bool) -> datetime:
        """Some chat templates tell the model the date, and a run may last for days."""
        with suppress(ValueError):
            return datetime.fromisoformat(str(self._record(restart).get("today")))
        return datetime.now()

    def _record(self, restart: bool) -> dict[str, Any]:
        try:
            stored = {} if restart else read_json(self.path / RECORD)
        except UnreadableError:
            raise
        except NoriaError as error:
            raise NoriaError(f"{error}; give another folder, or add --restart to discard this run") from None
        _check_version(self.path / RECORD, stored)
        return stored

    def adopt(self, identity: dict[str, Any], today: datetime, restart: bool) -> None:
        """Leaves only work that holds for this identity."""
        saved = self._record(restart).get("identity")
        saved = saved if isinstance(saved, dict) else {}
        changed = [name for name in saved | identity if saved.get(name) != identity.get(name)]
        if not changed:
            return
        if not restart and (self.steps() or (self.path / adapter.CONFIG).exists()):
            raise NoriaError(
                f"{' and '.join(changed)} changed since the run in {self.path} was begun; "
                "undo that to resume it, add --restart to discard it, "
                "or give another folder, with --adapter to go on from this one's weights"
            )
        for path in self._own_paths():
            self._discard(path) if path.is_dir() else path.unlink()
        write_whole(
            self.path / RECORD,
            json.dumps(
                {"format_version": VERSION, "identity": identity, "today": today.isoformat()}, indent=1
            ).encode(),
        )

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def steps(self) -> list[int]:
        return sorted(
            int(found[1]) for path in self.path.iterdir() if (found := CHECKPOINT.fullmatch(path.name))
        )

    def resume(self) -> State:
        """The state of the latest checkpoint that is sound. The log goes back to it."""
        steps = self.steps()
        state = next(filter(None, map(self._read_state, reversed(steps))), None)
        if steps and state is None:
            raise NoriaError(f"every checkpoint in {self.path} is damaged; add --restart to begin again")
        state = state or State()
        with self.log_path.open("ab") as log:
            log.truncate(min(state.log_bytes, log.tell()))
        return state

    def log(self, **entry: float) -> None:
        with self.log_path.open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def save(self, state: State, write: Callable[[Path], None]) -> None:
        scratch = self._free_scratch()
        with self.log_path.open("ab") as log:
            os.fsync(log.fileno())
            state.log_bytes = log.tell()
        try:
            scratch.mkdir()
            write(scratch)
            stored = {
                "format_version": VERSION,
                "state": asdict(state),
                "sha256": _digests(scratch, asdict(state)),
            }
            if (final := self.checkpoint(state.step)).exists():
                if _digests(final, asdict(state)) == stored["sha256"]:  # Only its validation is new.
                    return write_whole(final / STATE, json.dumps(stored).encode())
                shutil.rmtree(final)
            write_whole(scratch / STATE, json.dumps(stored).encode())
            scratch.rename(final)
            sync_folder(self.path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def keep_only(self, *steps: int | None) -> None:
        for step in self.steps():
            if step not in steps:
                self._discard(self.checkpoint(step))

    def _discard(self, folder: Path) -> None:
        """No half of it is ever left under its name."""
        shutil.rmtree(folder.rename(self._free_scratch()))

    def _free_scratch(self) -> Path:
        if (scratch := self.path / SCRATCH).exists():
            shutil.rmtree(scratch)
        return scratch

    def _own_paths(self) -> list[Path]:
        results = [path for name in RESULTS if (path := self.path / name).exists()]
        return results + [self.checkpoint(step) for step in self.steps()]

    def _read_state(self, step: int) -> State | None:
        folder = self.checkpoint(step)
        try:
            stored = read_json(folder / STATE)
        except UnreadableError:  # Passing over it would lose its steps.
            raise
        except NoriaError:
            stored = {}
        _check_version(folder / STATE, stored)
        fields = stored.get("state")
        if (
            isinstance(fields, dict)
            and stored.get("sha256") == _digests(folder, fields)
            and fields["step"] == step
        ):
            return State(**fields)
        say_once(f"{folder} is damaged, and is passed over")
        return None
