"""Puts a row's fields into a prompt."""

import json
import re
from collections.abc import Mapping
from typing import Any

from noria._core import NoriaError

MARK = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}")


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Template:
    """Unlike str.format, it takes any name, reaches no attribute, and never reads a field's text as marks."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.names = list(dict.fromkeys(mark[1] for mark in MARK.finditer(text) if mark[1]))
        if not self.names:
            raise NoriaError("the template names no column, such as {text}, so all prompts would be the same")

    def fill(self, fields: Mapping[str, Any]) -> str:
        by_name = {folded(name): value for name, value in fields.items()}
        values = {}
        for name in self.names:
            value = fields.get(name, by_name.get(folded(name)))
            if value is None:
                raise NoriaError(f"it has no {name!r} for the template")
            values[name] = as_text(value)
        if not any(value.strip() for value in values.values()):
            raise NoriaError(f"its {' and '.join(map(repr, self.names))} is empty")
        return MARK.sub(lambda mark: values[mark[1]] if mark[1] else mark[0][0], self._text)
