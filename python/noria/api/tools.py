"""Reads the calls that a model makes to a request's tools."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from noria.api.errors import ApiError
from noria.llm import LLM

QWEN_MARK = "<tool_call>"
QWEN_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
SEPARATOR = re.compile(r"[\s;]*")


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


DECODER = json.JSONDecoder(parse_constant=_refuse_constant, strict=False)


def _objects(text: str) -> Iterator[Any]:
    while text := SEPARATOR.sub("", text, count=1):
        value, end = DECODER.raw_decode(text)
        text = text[end:]
        yield value


@dataclass(frozen=True)
class Tools:
    schemas: dict[str, dict[str, Any]]
    """Of each tool's arguments, by its name."""
    mark: str
    """Qwen's calls start with this. Llama's, and those that a schema forces, are the whole answer."""
    most_calls: int | None = None

    def schema(self) -> dict[str, Any]:
        """Of one call to any of them."""

        def call(name: str) -> dict[str, Any]:
            return {
                "type": "object",
                # With an id of its own, its references to "#/$defs" still hold.
                "properties": {
                    "name": {"const": name},
                    "arguments": {"type": "object", **self.schemas[name], "$id": f"tool:{name}"},
                },
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }

        return {"anyOf": list(map(call, self.schemas))}

    def read(self, text: str) -> list[ToolCall]:
        """Nothing, unless all of the calls are well formed and name known tools."""
        try:
            found = map(self._qwen_call, QWEN_CALL.findall(text)) if self.mark else _objects(text)
            calls = [
                ToolCall(call["name"], call.get("arguments", call.get("parameters", {}))) for call in found
            ]
            is_sound = all(call.name in self.schemas and isinstance(call.arguments, dict) for call in calls)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return []
        return calls[: self.most_calls] if is_sound else []

    def _qwen_call(self, text: str) -> Any:
        """Qwen3-Coder and Qwen3.5 write tags, in which only the schema tells text from other values."""
        function = FUNCTION.fullmatch(text)
        if function is None:
            return DECODER.decode(text)
        properties = self.schemas[function[1]].get("properties", {})

        def value(name: str, spelt: str) -> Any:
            if properties.get(name, {}).get("type") == "string":
                return spelt
            try:
                return DECODER.decode({"True": "true", "False": "false", "None": "null"}.get(spelt, spelt))
            except ValueError:
                return spelt

        return {
            "name": function[1],
            "arguments": {name: value(name, spelt) for name, spelt in PARAMETER.findall(function[2])},
        }


def call_mark(llm: LLM) -> str | None:
    """See Tools.mark. None if Noria cannot read this model's calls."""
    source = llm.tokenizer.template_source
    # GLM has Qwen's mark, and another form inside it.
    if QWEN_MARK in source and "<arg_key>" not in source:
        return QWEN_MARK
    return "" if "ipython" in source and '"parameters"' in source.replace("\\", "") else None


def tools_for(
    llm: LLM, schemas: dict[str, dict[str, Any]], is_forced: bool, most_calls: int | None = None
) -> Tools:
    mark = "" if is_forced else call_mark(llm)
    if mark is None:
        raise ApiError(
            "Noria reads tool calls in the Qwen and Llama formats, and this model has neither", param="tools"
        )
    return Tools(schemas, mark, most_calls)
