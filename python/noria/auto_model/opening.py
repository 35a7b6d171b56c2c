"""Turns the arguments of AirLLM's constructor into an LLM."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from noria._core import NoriaError
from noria.auto_model.options import KNOWN
from noria.compression.copies import Copy
from noria.compression.entry import compress
from noria.compression.finding import find_source
from noria.compression.levels import check_level
from noria.files import user_path
from noria.llm import LLM
from noria.locate import SPLITS
from noria.settings import EngineSettings
from noria.splits import Model, with_split
from noria.status import say_once

NUMBERED_LEVELS = {1: "8bit", 2: "4bit"}
TYPES = ("float16", "bfloat16", "float32")
ENGINE_KEYWORDS = {field.name for field in fields(EngineSettings)}

# For keywords of transformers that AirLLM lacks too.
ADVICE = {
    "trust_remote_code": "Noria never runs a checkpoint's code, and needs none",
    "torch_dtype": "give dtype",
    "device_map": "give device",
    "token": "give hf_token",
    "load_in_4bit": "give compression='4bit'",
    "load_in_8bit": "give compression='8bit'",
}

# AirLLM's default, which says no more than "the fastest there is", and a device that Noria does not use.
ANY_DEVICE = ("auto", "cuda", "cuda:0", "mps", "mps:0")


def check_keywords(options: dict[str, Any], install_hooks: bool) -> None:
    if unknown := sorted(options.keys() - ENGINE_KEYWORDS - {"on_progress"}):
        name = unknown[0]
        advice = "generate() has the generation options" if name in KNOWN else ADVICE.get(name)
        raise TypeError(f"from_pretrained takes no {name}" + (f"; {advice}" if advice else ""))
    if not install_hooks:
        raise NoriaError("install_hooks=False serves AirLLM's trainers; use noria.train or noria.Trainer")


def type_name(dtype: Any) -> str | None:
    name = str(dtype).removeprefix("torch.")
    if dtype is None or name == "auto":
        return None
    if name not in TYPES:
        raise NoriaError(f"dtype must be one of {', '.join(TYPES)}, not {dtype}; for less, give compression")
    return name


def level_of(compression: Any) -> str | None:
    if type(compression) is int and compression in NUMBERED_LEVELS:
        say_once(f"taking compression={compression} as {NUMBERED_LEVELS[compression]!r}")
        return NUMBERED_LEVELS[compression]
    return None if compression is None else check_level(compression)


def _device_name(device: Any) -> str:
    return "auto" if device is None else f"cuda:{device}" if isinstance(device, int) else str(device)


def engine_device(device: Any) -> str:
    name = _device_name(device)
    return "auto" if name in ANY_DEVICE else re.sub(r"^cpu:\d+$", "cpu", name)


def say_what_differs(llm: LLM, device: Any, dtype: str | None) -> None:
    plan = llm.plan
    if (name := _device_name(device)) in ANY_DEVICE[1:] and plan.device == "cpu" and not plan.notice:
        say_once(f"there is no {name} that Noria can use. Running on the CPU.")
    if dtype == "float32" and plan.format != "F32":
        say_once(f"dtype=float32 does not widen the weights: they run as {plan.format}, with sums in float32")


def open_llm(
    model: Model, level: str | None, saving_path: Model | None, delete_original: bool, options: dict[str, Any]
) -> LLM:
    """Noria's only copies are compressed ones, so only they are saved, or replace the original."""
    if level is None or (saving_path is None and not delete_original):
        return LLM(model, compression=level, layer_shards_saving_path=saving_path, **options)

    token = options["hf_token"]
    settings = EngineSettings(**{name: options[name] for name in options.keys() & ENGINE_KEYWORDS})
    saved = None if saving_path is None else user_path(saving_path).absolute()
    model = model if saved is None else with_split(model, saved, token)
    source = find_source(model, settings, token)
    out = saved and saved / Copy.cached(source.name, level).folder.name
    copy = compress(model, level, settings, token, out=out)
    llm = LLM(copy, **options)  # Nothing is deleted for a model that does not open.
    if delete_original and _has_split(source.folder, saved):
        say_once("delete_original deletes nothing of a model that AirLLM has split")
    elif delete_original and source.owns_weights():
        compress(model, level, settings, token, out=out, delete_original=True)
    return llm


def _has_split(*folders: Path | None) -> bool:
    """It may be the source itself, or have links to the source's shards."""
    return any(folder and (folder / SPLITS[0]).exists() for folder in folders)
