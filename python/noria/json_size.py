"""Measures parsed JSON, so that limits hold before anything recurses into it."""

from typing import Any, NamedTuple

DEEPEST = 100


class JsonSize(NamedTuple):
    depth: int
    containers: int


def size_of(value: Any) -> JsonSize:
    depth, containers, level = 0, 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        containers += len(level)
        level = [member for item in level for member in (item.values() if isinstance(item, dict) else item)]
    return JsonSize(depth, containers)
