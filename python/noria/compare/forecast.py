"""The disk and the time that the rest of a comparison needs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from noria._core import NoriaError, format_size
from noria.compare import measure
from noria.compare.measure import Remaining
from noria.compare.task import Level, Task
from noria.compare.work import Work
from noria.files import cache_folder
from noria.sizes import MiB
from noria.speed import Limits, expected_speed, measure_limits, pass_seconds

# No tokenizer is loaded yet, so the prompts' lengths are guessed.
TEXT_BYTES_PER_TOKEN = 4
TEMPLATE_TOKENS = 30

# Real runs fall short of the machine's limits.
EFFICIENCY = 0.7
SPARE_DISK = 16 * MiB


@dataclass(frozen=True)
class Forecast:
    """Supposes that every answer runs to the longest allowed."""

    logits_bytes: int
    model_bytes: int
    seconds: float


def forecast(task: Task, work: Work) -> Forecast | None:
    """None if nothing is left to do. Raises NoriaError if the disk might fill."""
    pending = [(level, left) for level in task.levels if (left := measure.remaining(task, work, level))]
    if not pending:
        return None
    reference = task.levels[0]
    rows = 0
    for index in measure.remaining(task, work, reference).scores:
        answer = work.get("answer", reference, index)
        rows += len(answer["token_ids"]) if answer else _longest_answer(task)
    logits_bytes = rows * reference.plan.vocabulary * measure.FLOAT_BYTES
    copy_bytes = sum(level.disk_bytes for level, _ in pending if level.settings.compression)
    _check_disk(work.folder, logits_bytes, copy_bytes)
    limits = measure_limits(reference.plan, reference.folder)
    return Forecast(
        logits_bytes,
        sum(level.disk_bytes for level, _ in pending),
        sum(level.compress_seconds + _running_seconds(task, level, left, limits) for level, left in pending),
    )


def _check_disk(folder: Path, logits_bytes: int, copy_bytes: int) -> None:
    """Compression checks for itself too, but only once the levels before it have run."""
    cache = next(path for path in (cache_folder(), *cache_folder().parents) if path.exists())
    logits = (folder, logits_bytes, "use fewer prompts, a lower --max-tokens, or --out on a larger disk")
    copies = (cache, copy_bytes, "use fewer --levels, or set NORIA_CACHE to a folder on a larger disk")
    together = logits_bytes + copy_bytes if cache.stat().st_dev == folder.stat().st_dev else 0
    for place, size, remedy in sorted([logits, copies], key=lambda need: -need[1]):
        needed, free = max(size, together) + SPARE_DISK, shutil.disk_usage(place).free
        if size and needed > free:
            raise NoriaError(
                f"the comparison needs up to {format_size(needed)} of disk, but {place} has "
                f"{format_size(free)} free; {remedy}"
            )


def _longest_answer(task: Task) -> int:
    return min(task.max_tokens, task.levels[0].plan.context)


def _running_seconds(task: Task, level: Level, left: Remaining, limits: Limits) -> float:
    def pass_of(rows: int) -> float:
        return max(pass_seconds(level.plan, limits, rows).values())

    def reading(indices: list[int], more_tokens: int) -> float:
        text_bytes = sum(len(str(task.samples[index].prompt).encode()) for index in indices)
        tokens = text_bytes / TEXT_BYTES_PER_TOKEN + len(indices) * (TEMPLATE_TOKENS + more_tokens)
        return max(pass_of(1), tokens / expected_speed(level.plan, limits).prefill_tokens_per_s)

    seconds = 0.0
    if left.answers:
        seconds += reading(left.answers, 0) + _longest_answer(task) * pass_of(len(left.answers))
    if left.scores:
        seconds += reading(left.scores, _longest_answer(task))
    if left.speed:
        timed = min(measure.MOST_TIMED_TOKENS * pass_of(1), measure.TIMED_SECONDS)
        seconds += measure.WARMING_TOKENS * pass_of(1) + max(timed, measure.LEAST_TIMED_TOKENS * pass_of(1))
    return seconds / EFFICIENCY + level.plan.weight_bytes / limits.disk_bytes_per_s


def describe_forecast(cost: Forecast) -> str:
    seconds = max(1.0, cost.seconds)
    unit, size = ("s", 1) if seconds < 100 else ("minutes", 60) if seconds < 6000 else ("hours", 3600)
    disk = [
        *([f"{format_size(cost.model_bytes)} for weights, which are kept"] if cost.model_bytes else []),
        *([f"up to {format_size(cost.logits_bytes)} for logits, until the end"] if cost.logits_bytes else []),
    ]
    return (
        f"Disk: {', and '.join(disk) or 'no more is needed'}.\n"
        f"Time: roughly {seconds / size:.0f} {unit} if every answer is as long as allowed, downloads aside."
    )
