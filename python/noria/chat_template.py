"""Renders a model's chat template in a sandbox, with the names that transformers gives it."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser

from noria._core import NoriaError
from noria.answer_text import THOUGHT_END, THOUGHT_START
from noria.files import read_json, read_text
from noria.sandbox import Sandbox

# DeepSeek V3.1 and Kimi K2.5 call the switch `thinking`. As a message's field, that is no switch.
THINKING_SWITCH = re.compile(
    r"\benable_thinking\b|(?<![.\w])thinking(?= is (?:not )?(?:un)?defined| ?\| ?default)"
)
ANALYSIS_CHANNEL = "<|channel|>analysis"
LONGEST_DATE_PATTERN = 1000
LONGEST_REASON = 400


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for trainers, and adds no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    allowed = {name: layout[name] for name in ("separators", "sort_keys") if name in layout}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **allowed)


def _format_date(date: datetime, pattern: str) -> str:
    if len(pattern) > LONGEST_DATE_PATTERN:
        raise jinja2.TemplateError(f"its date format is over the limit of {LONGEST_DATE_PATTERN} characters")
    return date.strftime(pattern)


def _drop_thoughts(messages: list[dict[str, Any]]) -> None:
    """Other templates drop the thinking from earlier answers. gpt-oss's does not know these marks."""
    for message in messages:
        content = message.get("content")
        if (
            message.get("role") == "assistant"
            and isinstance(content, str)
            and content.startswith(THOUGHT_START)
        ):
            message["content"] = content.partition(THOUGHT_END)[2]


class ChatTemplate:
    def __init__(self, source: str, origin: Path, special_tokens: Mapping[str, str]) -> None:
        environment = Sandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        environment.globals["raise_exception"] = _raise_exception
        environment.globals.update(special_tokens)
        self._environment = environment
        self._source = source
        self._origin = origin
        self._template: jinja2.Template | None = None

    @classmethod
    def find(cls, folder: Path, special_tokens: Mapping[str, str]) -> "ChatTemplate | None":
        path = folder / "chat_template.jinja"
        if path.is_file():
            return cls(read_text(path), path, special_tokens)
        for path in (folder / "tokenizer_config.json", folder / "chat_template.json"):
            source = read_json(path).get("chat_template")
            if isinstance(source, list):
                named = (entry for entry in source if isinstance(entry, dict))
                source = next(
                    (entry.get("template") for entry in named if entry.get("name") == "default"), []
                )
            if isinstance(source, str):
                return cls(source, path, special_tokens)
            if source is not None:
                raise NoriaError(f"{path}: chat_template is not a template, or a list with one named default")
        return None

    def _thinking_switch(self, think: bool) -> dict[str, bool]:
        switch = dict.fromkeys(THINKING_SWITCH.findall(self._source), think)
        thinks = any(mark in self._source for mark in ("<think>", "</think>", ANALYSIS_CHANNEL))
        if not switch and think and not thinks:
            raise NoriaError("thinking cannot be turned on: this model's chat template has no such mode")
        if not switch and not think and thinks:
            raise NoriaError("thinking cannot be turned off: this model's chat template has no switch for it")
        return switch

    @property
    def source(self) -> str:
        return self._source

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        think: bool | None,
        tools: Any = None,
        today: datetime | None = None,
        opens_turn: bool = True,
    ) -> str:
        """Returns the conversation, ready for the assistant's next turn if it `opens_turn`."""
        if not self._source.strip():
            raise NoriaError(f"the chat template in {self._origin.name} is empty; --raw goes without one")
        if tools and "tools" not in self._source:
            raise NoriaError("this model's chat template has no place for tools")
        switch = {} if think is None else self._thinking_switch(think)
        try:
            # A round trip leaves only plain data, so a template can call no method of the caller's objects.
            plain = json.loads(json.dumps([{k: v for k, v in m.items() if v is not None} for m in messages]))
            tools = json.loads(json.dumps(tools or None))
        except (AttributeError, TypeError, ValueError, RecursionError):
            raise NoriaError(
                "each message must be a dictionary of plain data, with a role and content"
            ) from None
        if ANALYSIS_CHANNEL in self._source:
            _drop_thoughts(plain)
        try:
            self._template = self._template or self._environment.load(self._source)
            return self._environment.run(
                self._template,
                messages=plain,
                add_generation_prompt=opens_turn,
                tools=tools,
                documents=None,
                strftime_now=lambda pattern: _format_date(today or datetime.now(), pattern),
                **switch,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            reason = str(error)[:LONGEST_REASON]
            raise NoriaError(f"the chat template in {self._origin.name} failed: {reason}") from None
