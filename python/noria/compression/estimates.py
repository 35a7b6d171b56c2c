"""Says what a level of compression would cost and give, without doing the work."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from noria import _core
from noria.compression.copies import CONFIG, Copy
from noria.compression.finding import Model, find_source, gguf_refusal, is_current
from noria.compression.levels import LEVELS, check_level, config_of_copy, level_of, plan_copy
from noria.compression.work import unwritten
from noria.files import read_bytes
from noria.settings import EngineSettings
from noria.speed import measure_disk

# Disks write more slowly than they read, and the result is read once more for its checksum.
WRITE_COST = 4


@dataclass(frozen=True)
class Estimate:
    disk_bytes: int
    """Still to be written: 0 if the copy exists."""
    weight_bytes: int
    seconds: float
    """To write the rest. Downloads are not counted."""
    plan: _core.Plan


@contextmanager
def config_at(folder: Path, level: str | None, family: str | None) -> Iterator[Path]:
    """A folder from which to plan a copy of the model in `folder`. It needs only the config."""
    if level is not None and folder.is_file():
        raise gguf_refusal(folder)
    if level is None or level_of(folder) == level:
        yield folder
        return
    plan_copy(folder, level, family)  # A refusal should name the real files.
    with tempfile.TemporaryDirectory() as name:
        stand_in = Path(name)
        (stand_in / CONFIG).write_bytes(read_bytes(folder / CONFIG))
        config = config_of_copy(folder, plan_copy(stand_in, level, family))
        (stand_in / CONFIG).write_text(json.dumps(config))
        yield stand_in


def plan_at(
    folder: Path, level: str | None, settings: EngineSettings, assume_card: bool = False
) -> _core.Plan:
    with config_at(folder, level, settings.family) as planned:
        return settings.plan(planned, assume_card)


def folder_to_plan(model: Model, level: str, settings: EngineSettings, token: str | None = None) -> Path:
    """The source's config, or the cached copy if nothing is left of the source."""
    source = find_source(model, settings, token)
    copy = Copy.cached(source.name, check_level(level))
    record = copy.read()
    return copy.folder if record and copy.is_whole(record) and not source.stamps() else source.folder


def estimate(model: Model, level: str, settings: EngineSettings, token: str | None = None) -> Estimate:
    """For the copy that `LLM(model, compression=level)` would use. It fetches nothing but the config."""
    level = check_level(level)
    source = find_source(model, settings, token)
    copy = Copy.cached(source.name, level)
    record = copy.read()
    folder = copy.folder if record and is_current(copy, record, source) else source.folder
    plan = plan_at(folder, level, settings)
    if level_of(folder) == level:
        return Estimate(0, plan.weight_bytes, 0.0, plan)

    layout = plan_copy(folder, level, settings.family)
    total = sum(file.bytes for file in layout.files)
    if any(file.sources for file in layout.files):
        left = sum(file.bytes for file in unwritten(copy, record, source, layout))
    else:  # Without the headers, the files are not known, but their sum is.
        left = max(
            0, total - sum(record.sizes.values()) if record and record.stamps == source.stamps() else total
        )
    arithmetic = layout.compressed_weights / _core.measure_compression(LEVELS[level]) / plan.threads
    disk = (2 * plan.parameters + WRITE_COST * total) / measure_disk(folder, 0.05)
    return Estimate(left, plan.weight_bytes, (arithmetic + disk) * left / total, plan)
