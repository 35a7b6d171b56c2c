"""Measures the machine's limits, and works out the speed that they allow a plan."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from noria import _core
from noria.sizes import MiB

PROBE_FILE_BYTES = 128 * MiB
LARGEST_PROBE_BUFFER = 1024 * MiB


@dataclass(frozen=True)
class Limits:
    disk_bytes_per_s: float
    memory_bytes_per_s: float
    operations_per_s: float


@dataclass(frozen=True)
class Speed:
    decode_tokens_per_s: float
    decode_limit: str
    prefill_tokens_per_s: float
    free_rows: int
    """How many rows a pass can take before arithmetic, rather than moving weights, sets its time."""


def weight_paths(folder: Path) -> list[Path]:
    return [path for name in _core.weight_files(folder) if (path := folder / name).exists()]


def measure_disk(folder: Path, seconds: float) -> float:
    """Reads the folder's weights. Without any, reads a scratch file there, or in the temporary folder."""
    if paths := weight_paths(folder):
        return _core.measure_disk(paths, seconds)
    with tempfile.NamedTemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as probe:
        noise = os.urandom(MiB)
        for _ in range(PROBE_FILE_BYTES // MiB):
            probe.write(noise)
        probe.flush()
        os.fsync(probe.fileno())
        return _core.measure_disk([Path(probe.name)], seconds)


def measure_machine(folder: Path, weight_format: str, threads: int, room: int, seconds: float) -> Limits:
    buffer = min(room, _core.available_memory() // 2, LARGEST_PROBE_BUFFER)
    return Limits(
        measure_disk(folder, seconds),
        _core.measure_memory(buffer, threads, seconds / 2),
        _core.measure_arithmetic(weight_format, threads, seconds / 2),
    )


def measure_limits(plan: _core.Plan, folder: Path, seconds: float = 0.2) -> Limits:
    """Stays inside the plan's budget. A short measurement also keeps to a buffer that is quick to fill."""
    room = min(plan.memory_bytes - plan.overhead_bytes, int(seconds * LARGEST_PROBE_BUFFER))
    return measure_machine(folder, plan.format, plan.threads, room, seconds)


def expected_speed(plan: _core.Plan, limits: Limits) -> Speed:
    """The speed at which the slowest of disk, memory and arithmetic is never idle."""
    row_seconds = plan.operations_per_token / limits.operations_per_s
    seconds = {
        "disk": plan.read_bytes_per_token / limits.disk_bytes_per_s,
        "memory speed": (plan.resident_bytes + plan.read_bytes_per_token) / limits.memory_bytes_per_s,
        "arithmetic": row_seconds,
    }
    limit = max(seconds, key=seconds.__getitem__)
    return Speed(
        decode_tokens_per_s=1 / seconds[limit],
        decode_limit=limit,
        prefill_tokens_per_s=plan.pass_rows / max(seconds[limit], plan.pass_rows * row_seconds),
        free_rows=int(seconds[limit] / row_seconds),
    )


def describe_rate(tokens_per_s: float) -> str:
    if 0 < tokens_per_s < 0.2:
        return f"{1 / tokens_per_s:.0f} s a token"
    return f"{tokens_per_s:.{2 if tokens_per_s < 10 else 0}f} tokens/s"


def describe_speed(speed: Speed) -> str:
    return (
        f"up to {describe_rate(speed.decode_tokens_per_s)} answering (limited by {speed.decode_limit}) "
        f"and {describe_rate(speed.prefill_tokens_per_s)} reading a prompt"
    )
