"""A GGUF file's metadata, as the engine's reader gives it."""

import json
from pathlib import Path
from typing import Any, TypeVar

from noria._core import GgufHeader, NoriaError

Value = TypeVar("Value", str, int, bool)


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = GgufHeader(path)
        self._values: dict[str, Any] = json.loads(self.header.values_json())

    def get(self, key: str, fallback: Value) -> Value:
        """The value must have the type of `fallback`."""
        value = self._values.get(key, fallback)
        if not isinstance(value, type(fallback)):
            raise NoriaError(
                f"{self.path}: {key} is {value!r:.80}, not of the type {type(fallback).__name__}"
            )
        return value

    def has_vocabulary(self) -> bool:
        return self.get("tokenizer.ggml.model", "none") not in ("none", "no_vocab")

    def generation(self) -> dict[str, Any]:
        """What a generation_config.json would say."""
        settings: dict[str, Any] = json.loads(self.header.generation_json())
        return settings
