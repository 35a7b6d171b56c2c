"""The operations that a template may use. Most give a result at most a few times the size of their arguments.

Each of the others has a function here that takes its arguments and bounds its result's characters, so that
it can be refused before it starts.
"""

import re
import string
from collections.abc import Callable, Sized
from typing import Any

from jinja2 import TemplateError

from noria.sandbox.meter import INTEGER_BITS, Meter

Bound = Callable[..., int]

PERCENT_WIDTH = re.compile(r"[%)][-+ #]*([\d.*]+)")
LONGEST_FLOAT = 320
# A search from the right, or for any of some characters, may compare every pair. This many count as one.
COMPARISONS = 1000


def _width(width: Any) -> int:
    return len(width) if isinstance(width, str) else abs(width) if isinstance(width, int) else 0


def _printed(meter: Meter, value: Any) -> int:
    return meter.size(value).characters


def _padded(meter: Meter, value: Any, width: Any = 80, *fill: Any) -> int:
    return _width(width)


def _replaced(meter: Meter, s: Any, old: Any, new: Any, count: Any = None) -> int:
    found = str(s).count(str(old))
    return _printed(meter, new) * (min(found, count) if isinstance(count, int) and count >= 0 else found)


def _joined(meter: Meter, value: Sized, d: Any = "", attribute: Any = None) -> int:
    return _printed(meter, value) + len(value) * _printed(meter, d)


def _indented(meter: Meter, s: Any, width: Any = 4, first: Any = False, blank: Any = False) -> int:
    return (len(str(s).splitlines()) + 1) * _width(width)


def _compared(meter: Meter, value: Any, chars: Any = None, *rest: Any, sep: Any = None, **others: Any) -> int:
    return _printed(meter, value) * _width(chars or sep) // COMPARISONS


def _filled(meter: Meter, specifications: list[str], fields: int, values: list[Any]) -> int:
    if any(mark in specification for specification in specifications for mark in "*{"):
        raise TemplateError("it takes a format's width from a value, which Noria does not implement")
    widths = sum(int(digits) for text in specifications for digits in re.findall(r"\d+", text))
    return widths + fields * max([LONGEST_FLOAT, *(_printed(meter, value) for value in values)])


def _percent(meter: Meter, value: Any, /, *values: Any, **named: Any) -> int:
    pattern = str(value)
    return _filled(meter, PERCENT_WIDTH.findall(pattern), pattern.count("%"), [*values, named])


def _remainder(meter: Meter, value: Any, num: Any) -> int:
    return _percent(meter, value, num) if isinstance(value, str) else 0


def _braces(meter: Meter, pattern: str, /, *values: Any, **named: Any) -> int:
    fields = [
        (name, text or "") for _, name, text, _ in string.Formatter().parse(pattern) if name is not None
    ]
    if any(mark in name for name, _ in fields for mark in ".["):
        raise TemplateError("it looks inside a value from a format, which Noria does not implement")
    return _filled(meter, [text for _, text in fields], len(fields), [*values, *named.values()])


def _json(meter: Meter, value: Any, ensure_ascii: Any = False, indent: Any = None, **layout: Any) -> int:
    size = meter.size(value)
    return size.items * (size.depth * _width(indent) + _printed(meter, layout.get("separators")))


def _sorted(
    meter: Meter, value: Sized, reverse: Any = False, case_sensitive: Any = False, attribute: Any = None
) -> int:
    return _printed(meter, value) * (str(attribute).count(",") + 1)


def _summed(meter: Meter, value: Sized, attribute: Any = None, start: Any = 0) -> int:
    return 0 if isinstance(start, int | float) else len(value) * _printed(meter, value) // COMPARISONS


def _rounded(meter: Meter, value: Any, precision: Any = 0, method: Any = None) -> int:
    if not isinstance(value, int | float):
        raise TemplateError("it rounds something that is not a number")
    return _width(precision) * COMPARISONS


def _multiplied(meter: Meter, left: Any, right: Any) -> int:
    count, repeated = (left, right) if isinstance(left, int) else (right, left)
    return count * _printed(meter, repeated) if isinstance(count, int) and isinstance(repeated, Sized) else 0


def _raised(meter: Meter, base: Any, exponent: Any) -> int:
    if isinstance(base, int) and isinstance(exponent, int) and exponent > INTEGER_BITS:
        meter.size(base ** (INTEGER_BITS + 1))  # Refuses all bases but 0, 1 and -1.
    return 0


OPERATORS: dict[str, Bound | None] = {
    "+": None,
    "-": None,
    "*": _multiplied,
    "**": _raised,
    "%": _remainder,
}

FILTERS: dict[str, Bound | None] = {
    **dict.fromkeys(["abs", "attr", "capitalize", "count", "d", "default", "dictsort", "e", "escape"]),
    **dict.fromkeys(["first", "float", "forceescape", "int", "items", "last", "length", "list", "lower"]),
    **dict.fromkeys(["map", "max", "min", "random", "reject", "rejectattr", "reverse", "safe", "select"]),
    **dict.fromkeys(["selectattr", "slice", "string", "title", "truncate", "unique", "upper", "urlencode"]),
    "wordcount": None,
    "batch": lambda meter, value, linecount, fill_with=None: 8 * _width(linecount),
    "center": _padded,
    "format": _percent,
    "indent": _indented,
    "join": _joined,
    "replace": _replaced,
    "round": _rounded,
    "sort": _sorted,
    "sum": _summed,
    "tojson": _json,
    "trim": _compared,
}

# These tests use the operator %.
TESTS: dict[str, Bound | None] = {
    "divisibleby": _remainder,
    **dict.fromkeys(["even", "odd"], lambda meter, value: _remainder(meter, value, 2)),
}

# These filters need the length of what they are given, so an iterator is first made a list.
NEED_LISTS = ("join", "sort", "sum")

TEXT_METHODS: dict[str, Bound | None] = {
    **dict.fromkeys(name for name in dir(str) if name.startswith("is")),
    **dict.fromkeys(["capitalize", "casefold", "count", "find", "index", "lower", "partition", "split"]),
    **dict.fromkeys(["removeprefix", "removesuffix", "splitlines", "swapcase", "title", "upper"]),
    **dict.fromkeys(["endswith", "startswith"]),
    **dict.fromkeys(["center", "ljust", "rjust", "zfill"], _padded),
    **dict.fromkeys(["lstrip", "rstrip", "strip", "rfind", "rindex", "rpartition", "rsplit"], _compared),
    "format": _braces,
    "join": lambda meter, between, parts: _joined(meter, parts, between),
    "replace": _replaced,
}

COLLECTION_METHODS = ("copy", "count", "get", "index", "items", "keys", "values")
