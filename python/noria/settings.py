"""Checks the options that users give, and turns them into the engine's."""

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict, cast

from noria import _core
from noria._core import NoriaError
from noria.adapter import find_adapter
from noria.files import cache_folder
from noria.sizes import MiB, parse_size

# What Python and a tokenizer take at their peak. These are fixed allowances rather than measurements, so
# that a plan needs no tokenizer and comes out the same each time.
INTERPRETER_BYTES = 72 * MiB
TOKENIZER_BYTES_PER_TOKEN = 1600


class GenerationOptions(TypedDict, total=False):
    """What is left out, or None, follows the model's generation_config.json."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    repetition_window: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    end_tokens: Sequence[int] | None
    system: str | None
    think: bool | None
    raw: bool | None
    json_schema: dict[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    today: datetime | None
    logprobs: int | None
    prompt_logprobs: int | None


def whole_number(name: str, value: Any, least: int = 0, bits: int = 31) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 1 << bits:
        raise NoriaError(f"{name} must be a whole number from {least} to {(1 << bits) - 1}, not {value!r}")
    return operator.index(value)


def merge_options(defaults: GenerationOptions, given: GenerationOptions) -> GenerationOptions:
    for name in given:
        if name not in GenerationOptions.__optional_keys__:
            known = ", ".join(GenerationOptions.__annotations__)
            raise TypeError(f"Noria has no option {name!r}; it has {known}")
    merged: Any = {name: value for name, value in (*defaults.items(), *given.items()) if value is not None}
    for name in ("think", "raw"):
        if not isinstance(merged.get(name, False), bool):
            raise NoriaError(f"{name} must be True or False, not {merged[name]!r}")
    if not isinstance(merged.get("system", ""), str):
        raise NoriaError(f"system must be text, not {merged['system']!r:.80}")
    return cast(GenerationOptions, merged)


def real_number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__") or abs(value) > 1e38:
        raise NoriaError(f"{name} must be a number, not {value!r:.80}")
    return float(value)


def sampling_of(options: GenerationOptions) -> _core.Sampling:
    sampling = _core.Sampling()
    for name, value in options.items():
        if name in ("top_k", "seed", "repetition_window"):
            setattr(sampling, name, whole_number(name, value, bits=64))
        elif name in ("temperature", "top_p", "min_p") or name.endswith("_penalty"):
            setattr(sampling, name, real_number(name, value))
        elif name == "logit_bias":
            if not isinstance(value, Mapping):
                raise NoriaError("logit_bias must be a dictionary from token ids to numbers")
            sampling.logit_bias = {
                whole_number("a token id", token): real_number(name, bias) for token, bias in value.items()
            }
    return sampling


@dataclass(frozen=True)
class EngineSettings:
    memory: str | int | None = None
    threads: int | None = None
    context: int | None = None
    pass_rows: int | None = None
    device: str = "auto"
    vram: str | int | None = None
    family: str | None = None
    compression: str | None = None
    draft: str | os.PathLike[str] = "auto"
    draft_rows: int | None = None
    adapter: str | os.PathLike[str] | None = None

    @property
    def adapter_folder(self) -> Path | None:
        return None if self.adapter is None else find_adapter(self.adapter)

    def with_adapter_here(self, token: str | None) -> "EngineSettings":
        return self if self.adapter is None else replace(self, adapter=find_adapter(self.adapter, token))

    def options(self, folder: Path, measured_host_bytes: int = 0) -> _core.Options:
        counts = {"threads": self.threads, "context": self.context, "pass_rows": self.pass_rows}
        options = _core.Options(
            **{
                name: whole_number(name, count, least=1)
                for name, count in counts.items()
                if count is not None
            }
        )
        options.family = ascii(self.family or "").strip("'")
        allowance = INTERPRETER_BYTES + TOKENIZER_BYTES_PER_TOKEN * _core.vocabulary_size(
            folder, options.family
        )
        # Coarse steps keep the least budget the same from run to run when the allowance falls short.
        step = 32 * MiB
        options.host_bytes = allowance + max(0, -((allowance - measured_host_bytes) // step)) * step
        options.memory = 0 if self.memory is None else parse_size(self.memory)
        options.vram = 0 if self.vram is None else parse_size(self.vram)
        options.device = ascii(self.device).strip("'")
        if self.draft_rows is not None:
            options.draft_rows = whole_number("draft_rows", self.draft_rows, least=1)
        if adapter := self.adapter_folder:
            options.adapter = adapter
        options.spill_folder = cache_folder()
        return options

    def plan(self, folder: Path, assume_card: bool = False) -> _core.Plan:
        options = self.options(folder)
        options.assume_card = assume_card
        return _core.make_plan(folder, options)
