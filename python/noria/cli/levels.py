"""The part of a plan that sets the levels of compression side by side."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from noria import _core
from noria._core import NoriaError, format_size
from noria.cli.report import columns
from noria.compression.estimates import plan_at
from noria.compression.levels import LEVELS, level_of
from noria.settings import EngineSettings
from noria.speed import Limits, describe_rate, expected_speed

PROBE_SECONDS = 0.05


def compare_levels(
    folder: Path, settings: EngineSettings, measured_for: _core.Plan, limits: Limits
) -> dict[str, dict[str, Any]]:
    """A level that cannot be had gives only the reason."""
    own = (level_of(folder) if folder.is_dir() else None) or "original"
    levels: dict[str, dict[str, Any]] = {}
    for level in dict.fromkeys([own, *LEVELS]):
        try:
            plan = settings.plan(folder, True) if level == own else plan_at(folder, level, settings, True)
        except NoriaError as error:
            levels[level] = {"refused": str(error)}
            continue
        own_limits = limits
        if plan.format != measured_for.format:
            arithmetic = _core.measure_arithmetic(plan.format, plan.threads, PROBE_SECONDS)
            own_limits = replace(limits, operations_per_s=arithmetic)
        names = ("format", "weight_bytes", "read_bytes_per_token", "all_resident_memory_bytes")
        levels[level] = {name: getattr(plan, name) for name in names} | vars(expected_speed(plan, own_limits))
    return levels


def describe_levels(levels: dict[str, dict[str, Any]]) -> str:
    shown = {name: level for name, level in levels.items() if "refused" not in level}
    if len(shown) < 2:
        return ""
    rows = [
        ("Compression", *shown),
        ("  on disk", *(format_size(level["weight_bytes"]) for level in shown.values())),
        (
            "  memory to hold all",
            *(format_size(level["all_resident_memory_bytes"]) for level in shown.values()),
        ),
        ("  read for each token", *(format_size(level["read_bytes_per_token"]) for level in shown.values())),
        ("  answering, up to", *(describe_rate(level["decode_tokens_per_s"]) for level in shown.values())),
        ("  limited by", *(level["decode_limit"] for level in shown.values())),
        ("  reading a prompt", *(describe_rate(level["prefill_tokens_per_s"]) for level in shown.values())),
    ]
    return "\n\n" + columns(rows)
