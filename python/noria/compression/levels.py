"""The levels of compression, and how a config names one."""

import json
from pathlib import Path
from typing import Any

from noria import _core
from noria._core import NoriaError
from noria.files import read_json

LEVELS = {"8bit": _core.Level.eight_bits, "4bit": _core.Level.four_bits}


def check_level(level: object) -> str:
    if not isinstance(level, str) or level not in LEVELS:
        raise NoriaError(f"compression must be 4bit or 8bit, not {level!r}")
    return level


def level_of(folder: Path) -> str | None:
    """The level of a folder that is one of Noria's copies."""
    settings = read_json(folder / "config.json").get("quantization_config")
    is_copy = isinstance(settings, dict) and settings.get("quant_method") == "noria"
    return settings.get("level") if settings and is_copy else None


def plan_copy(folder: Path, level: str, family: str | None) -> _core.CompressedCopy:
    return _core.plan_copy(folder, LEVELS[level], ascii(family or "").strip("'"))


def config_of_copy(source: Path, layout: _core.CompressedCopy) -> dict[str, Any]:
    config = read_json(source / "config.json")
    if isinstance(text := config.get("text_config"), dict):
        text.pop("quantization_config", None)  # It would overrule the outer one.
    return config | {"quantization_config": json.loads(layout.quantization_config)}
