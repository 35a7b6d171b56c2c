"""Measures the machine's limits, and works out the speed that they allow a plan."""

import math
import os
import statistics
import tempfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from noria import _core
from noria.sizes import MiB

PROBE_FILE_BYTES = 128 * MiB
LARGEST_PROBE_BUFFER = 1024 * MiB

# Ctrl-C waits for a probe to end.
LONGEST_PROBE_SECONDS = 0.5


@dataclass(frozen=True)
class CardLimits:
    bus_bytes_per_s: float
    memory_bytes_per_s: float
    operations_per_s: float


# A modest card on PCIe 3.0 x16, for planning without one.
ASSUMED_CARD = CardLimits(bus_bytes_per_s=12e9, memory_bytes_per_s=200e9, operations_per_s=20e12)


@dataclass(frozen=True)
class Limits:
    disk_bytes_per_s: float
    memory_bytes_per_s: float
    operations_per_s: float
    card: CardLimits | None = None


@dataclass(frozen=True)
class Speed:
    decode_tokens_per_s: float
    decode_limit: str
    prefill_tokens_per_s: float
    free_rows: int
    """How many rows a pass can take before arithmetic, rather than moving weights, sets its time."""


def mean_of(first: Any, second: Any) -> Any:
    """The mean of two measurements of the limits."""
    if first is None or isinstance(first, float):
        return first and (first + second) / 2
    names = [field.name for field in fields(first)]
    return replace(first, **{name: mean_of(getattr(first, name), getattr(second, name)) for name in names})


def weight_paths(folder: Path) -> list[Path]:
    return [path for name in _core.weight_files(folder) if (path := folder / name).exists()]


def _read_speed(paths: list[Path], seconds: float) -> float:
    count = math.ceil(seconds / LONGEST_PROBE_SECONDS)
    return statistics.fmean(_core.measure_disk(paths, seconds / count) for _ in range(count))


def measure_disk(folder: Path, seconds: float) -> float:
    """Reads the folder's weights. Without any, reads a scratch file there, or in the temporary folder."""
    if paths := weight_paths(folder):
        return _read_speed(paths, seconds)
    folder = folder if folder.is_dir() else folder.parent
    with tempfile.NamedTemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as probe:
        noise = os.urandom(MiB)
        for _ in range(PROBE_FILE_BYTES // MiB):
            probe.write(noise)
        probe.flush()
        os.fsync(probe.fileno())
        return _read_speed([Path(probe.name)], seconds)


def measure_machine(
    folder: Path, weight_format: str, threads: int, device: str, room: int, seconds: float
) -> Limits:
    buffer = min(room, _core.available_memory() // 2, LARGEST_PROBE_BUFFER)
    brief = min(seconds / 2, LONGEST_PROBE_SECONDS)
    card = _core.measure_card(device, weight_format, brief)
    return Limits(
        measure_disk(folder, seconds),
        _core.measure_memory(buffer, threads, brief),
        _core.measure_arithmetic(weight_format, threads, brief),
        CardLimits(card.bus_bytes_per_s, card.memory_bytes_per_s, card.operations_per_s) if card else None,
    )


def measure_limits(plan: _core.Plan, folder: Path, seconds: float = 0.2) -> Limits:
    """Stays inside the plan's budget. A short measurement also keeps to a buffer that is quick to fill."""
    room = min(plan.memory_bytes - plan.overhead_bytes, int(seconds * LARGEST_PROBE_BUFFER))
    limits = measure_machine(
        folder, plan.format, plan.threads, "cpu" if plan.card_is_assumed else plan.device, room, seconds
    )
    return replace(limits, card=ASSUMED_CARD) if plan.card_is_assumed else limits


def pass_seconds(
    plan: _core.Plan, limits: Limits, rows: int, hit_rate: float | None = None
) -> dict[str, float]:
    """What each part of the machine would need for a pass by itself. They overlap, so the longest counts.

    Without a measured `hit_rate`, all experts count as chosen equally often.
    """
    chosen = 1 - (1 - plan.expert_share) ** rows
    host_experts = plan.expert_bytes - plan.vram_expert_bytes
    uncached = host_experts - plan.expert_cache_bytes
    dense_read = max(0.0, plan.read_bytes_per_token - plan.expert_share * uncached)
    read = dense_read + chosen * (uncached if hit_rate is None else (1 - hit_rate) * plan.expert_bytes)
    on_host = plan.resident_bytes - plan.expert_cache_bytes + dense_read + chosen * host_experts
    on_card = plan.vram_resident_bytes - (1 - chosen) * plan.vram_expert_bytes
    everywhere = on_host + on_card
    operations = rows * plan.operations_per_token
    seconds = {"disk": read / limits.disk_bytes_per_s}
    if limits.card is None or rows <= plan.cpu_rows:
        seconds["memory speed"] = on_host / limits.memory_bytes_per_s
        seconds["arithmetic"] = operations * on_host / everywhere / limits.operations_per_s
    else:
        seconds["the bus"] = on_host / limits.card.bus_bytes_per_s
        seconds["arithmetic"] = operations / limits.card.operations_per_s
    if limits.card:
        seconds["VRAM speed"] = on_card / limits.card.memory_bytes_per_s
    return seconds


def expected_speed(plan: _core.Plan, limits: Limits, hit_rate: float | None = None) -> Speed:
    decode, prefill = pass_seconds(plan, limits, 1, hit_rate), pass_seconds(plan, limits, plan.pass_rows)
    limit = max(decode, key=decode.__getitem__)
    moving = max(seconds for part, seconds in prefill.items() if part != "arithmetic")
    return Speed(
        decode_tokens_per_s=1 / decode[limit],
        decode_limit=limit,
        prefill_tokens_per_s=plan.pass_rows / max(prefill.values()),
        free_rows=int(moving * (limits.card or limits).operations_per_s / plan.operations_per_token),
    )


def expert_hit_rate(stats: _core.PassStats, earlier: _core.PassStats | None = None) -> float | None:
    """The share of the experts' bytes that needed no read, since `earlier`. None if no expert was used."""
    used = stats.expert_bytes_used - (earlier.expert_bytes_used if earlier else 0)
    missed = stats.expert_bytes_missed - (earlier.expert_bytes_missed if earlier else 0)
    return 1 - missed / used if used else None


def describe_rate(tokens_per_s: float) -> str:
    if 0 < tokens_per_s < 0.2:
        return f"{1 / tokens_per_s:.0f} s a token"
    return f"{tokens_per_s:.{2 if tokens_per_s < 10 else 0}f} tokens/s"


def describe_speed(speed: Speed) -> str:
    return (
        f"up to {describe_rate(speed.decode_tokens_per_s)} answering (limited by {speed.decode_limit}) "
        f"and {describe_rate(speed.prefill_tokens_per_s)} reading a prompt"
    )


def describe_card(card: CardLimits) -> str:
    return (
        f"bus {card.bus_bytes_per_s / 1e9:.1f} GB/s, memory {card.memory_bytes_per_s / 1e9:.0f} GB/s, "
        f"{card.operations_per_s / 1e12:.1f} TFLOP/s"
    )
