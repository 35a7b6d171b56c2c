"""What is to be compared: the samples, the levels and the settings."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from noria import _core, compression
from noria._core import NoriaError, format_size
from noria.adapter import adapter_digest
from noria.locate import locate
from noria.model_files import stamps
from noria.prompt_file import FORMATS, BadRow, Row, read_rows
from noria.settings import EngineSettings, GenerationOptions
from noria.sizes import MiB
from noria.speed import weight_paths

STANDARD_LEVELS = ("full", "8bit", "4bit")
MOST_SAMPLES = 1000
MOST_SAMPLE_BYTES = 4 * MiB
BAD_ROWS_SHOWN = 3

COMMIT = re.compile(r"[0-9a-f]{40}")
# These say nothing about the level.
MACHINE_FAULT = re.compile("cannot (read|write|allocate|start|fetch) ")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Level:
    name: str
    model: str
    settings: EngineSettings
    folder: Path
    """Has at least the config of the model that the level is made from."""
    plan: _core.Plan
    key: str
    """Changes whenever the level's results could."""
    disk_bytes: int
    """Still to be downloaded or written."""
    compress_seconds: float

    def check_unchanged(self) -> None:
        """Hours may pass before a level's turn."""
        if _key(self.model, self.folder, self.settings.compression) != self.key:
            raise NoriaError(f"{self.model} has changed since this command began; run it again")


@dataclass(frozen=True)
class Task:
    model: str
    prompts: Path
    samples: list[Row]
    levels: list[Level]
    """The first is the reference."""
    max_tokens: int
    options: GenerationOptions

    def identity(self) -> dict[str, str]:
        """What all saved results depend on, under the names that a message gives them."""
        settings = self.levels[0].settings
        shaping = [self.max_tokens, self.options, settings.context, settings.family]
        shaping += [] if settings.adapter is None else [adapter_digest(settings.adapter)]
        return {
            "the prompts": digest([sample.prompt for sample in self.samples]),
            "the first level's model": self.levels[0].key,
            "the settings": digest(shaping),
            # Their rounding differs by about as much as 8-bit weights do.
            "the device": digest([self.levels[0].plan.device, _core.instruction_set()]),
        }


def read_samples(path: Path) -> list[Row]:
    samples: list[Row] = []
    faults: list[str] = []
    size = 0
    for row in read_rows(path):
        if isinstance(row, BadRow):
            faults.append(f"line {row.line}: {row.cause}")
            if len(faults) == BAD_ROWS_SHOWN:
                break
            continue
        samples.append(replace(row, fields={}))
        size += len(str(row.prompt).encode())
        if len(samples) > MOST_SAMPLES or size > MOST_SAMPLE_BYTES:
            raise NoriaError(
                f"{path} passes the limit of {MOST_SAMPLES} prompts or {format_size(MOST_SAMPLE_BYTES)} at "
                f"line {row.line}; a few dozen typical prompts are enough to choose a level"
            )
    if faults:
        raise NoriaError(f"{path}, " + ". Also ".join(faults))
    if not samples:
        raise NoriaError(f"{path} has no prompts; give {FORMATS}")
    return samples


def choose_levels(
    model: str, names: str | None, settings: EngineSettings, notify: Callable[[str], None]
) -> list[Level]:
    """Fetches no weights. Without `names`, the standard levels that would save nothing are left out."""
    wanted = STANDARD_LEVELS if names is None else [name.strip() for name in names.split(",")]
    levels: list[Level] = []
    for name in wanted:
        if wanted.count(name) > 1:
            raise NoriaError(f"--levels has {name!r} twice")
        try:
            level = _level(model, name, settings)
            if names is None and levels and level.plan.weight_bytes >= levels[0].plan.weight_bytes:
                raise NoriaError("the model is no larger as it is")
            levels.append(level)
        except NoriaError as error:
            if names is not None or name == "full" or MACHINE_FAULT.match(str(error)):
                raise
            notify(f"Leaving out {name}: {error}")
    if len(levels) < 2:
        raise NoriaError(
            "a comparison needs two levels; name them, or another copy of the model, with --levels"
        )
    for level in levels[1:]:
        if level.plan.vocabulary != levels[0].plan.vocabulary:
            raise NoriaError(
                f"{level.name} has a vocabulary of {level.plan.vocabulary} tokens and {levels[0].name} of "
                f"{levels[0].plan.vocabulary}; only models with the same vocabulary can be compared"
            )
    return levels


def _local(model: str) -> bool:
    return os.path.exists(os.path.expanduser(model))  # noqa: PTH110, PTH111 (Path raises for odd names)


def _key(model: str, folder: Path, level: str | None) -> str:
    # A hub model's files come and go in the cache, under the name of its commit.
    source = (
        [str(folder.resolve()), stamps(folder)] if _local(model) else [model, COMMIT.findall(str(folder))]
    )
    return digest([source, level])


def _level(model: str, name: str, settings: EngineSettings) -> Level:
    if name not in STANDARD_LEVELS:
        if "/" not in name and not _local(name):
            raise NoriaError(f"the level {name!r} is not {', '.join(STANDARD_LEVELS)}, a path or a hub id")
        model = name
    folder = locate(model, settings, weights=False)
    if name in STANDARD_LEVELS[1:]:
        settings = replace(settings, compression=name)
        cost = compression.estimate(model, name, settings)
        return Level(
            name, model, settings, folder, cost.plan, _key(model, folder, name), cost.disk_bytes, cost.seconds
        )
    plan = settings.plan(folder)
    missing = (
        0 if _local(model) else plan.weight_bytes - sum(path.stat().st_size for path in weight_paths(folder))
    )
    return Level(name, model, settings, folder, plan, _key(model, folder, None), max(0, missing), 0)
