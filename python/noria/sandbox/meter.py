"""Keeps one run of a template to its limits on time, on each value, and on all live values together."""

import sys
import time
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from itertools import chain
from types import MethodType
from typing import Any, NamedTuple

from jinja2 import TemplateError

from noria.sizes import MiB

# The limits are these, and grow with the size of the conversation.
SECONDS = 5.0
LARGEST_VALUE = MiB // 2
SECONDS_PER_CHARACTER = 5e-6
SECONDS_PER_MESSAGE_PAIR = 2e-6  # Some templates look through all later messages for each one.
VALUE_PER_CHARACTER = 8
LIVE_BYTES_PER_VALUE = 32

DEEPEST = 100
INTEGER_BITS = 256
ITEM_CHARACTERS = 4
RECORD_BYTES = 200
COLLECTIONS = (list, tuple, set, KeysView, ValuesView)


class Size(NamedTuple):
    """Of a value written out, where a part that is shared counts each time that it appears."""

    characters: int
    items: int = 1
    depth: int = 0


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        value = value.items()
    if isinstance(value, ItemsView):
        return chain.from_iterable(value)
    if isinstance(value, MethodType):
        return [value.__self__]
    return value if isinstance(value, COLLECTIONS) else ()


class Meter:
    def __init__(self, given: Any, messages: int) -> None:
        self._records: dict[int, tuple[Any, Size]] = {}
        self._live_bytes = 0
        self._largest = self._most_bytes = self._next_sweep = sys.maxsize
        characters = self.size(given).characters
        self._largest = LARGEST_VALUE + VALUE_PER_CHARACTER * characters
        self._most_bytes = self._next_sweep = self._live_bytes + LIVE_BYTES_PER_VALUE * self._largest
        self._seconds = SECONDS + SECONDS_PER_CHARACTER * characters + SECONDS_PER_MESSAGE_PAIR * messages**2
        self._end = time.thread_time() + self._seconds
        self._next_look = time.monotonic() + self._seconds

    def tick(self) -> None:
        """The limit is on this thread's own time, so a busy machine refuses nothing. That clock is slow."""
        if time.monotonic() > self._next_look:
            if (left := self._end - time.thread_time()) <= 0:
                raise TemplateError(f"it runs for longer than the limit of {self._seconds:.0f} s")
            self._next_look = time.monotonic() + left

    def allow(self, characters: int) -> None:
        if characters > self._largest:
            raise TemplateError(f"it makes a value larger than the limit of {self._largest:,} characters")

    def size(self, value: Any, sources: Iterable[Any] | None = None) -> Size:
        """Also counts the value as live. An iterator is as large as its `sources`."""
        if value is None or isinstance(value, int | float):
            if isinstance(value, int) and value.bit_length() > INTEGER_BITS:
                raise TemplateError(f"it makes a number larger than the limit of {INTEGER_BITS} bits")
            return Size(ITEM_CHARACTERS)
        if record := self._records.get(id(value)):
            return record[1]
        if isinstance(value, str):
            self.allow(len(value))
            size = Size(len(value))
        else:
            size = self._total(_parts(value) if sources is None else sources)
        self._records[id(value)] = value, size
        self.spend(sys.getsizeof(value) + RECORD_BYTES)
        return size

    def spend(self, count: int) -> None:
        self._live_bytes += count
        if self._live_bytes > self._next_sweep:
            self._forget_the_dead()
            if self._live_bytes > self._most_bytes:
                raise TemplateError(f"it holds more than the limit of {self._most_bytes // MiB} MiB")
            self._next_sweep = max(self._most_bytes, self._live_bytes + self._most_bytes // 4)

    def _total(self, parts: Iterable[Any]) -> Size:
        characters, items, depth = ITEM_CHARACTERS, 1, 0
        for part in parts:
            own = self.size(part)
            characters += own.characters + ITEM_CHARACTERS
            items += own.items
            depth = max(depth, own.depth)
            self.allow(characters)
        if depth >= DEEPEST:
            raise TemplateError(f"it nests values deeper than the limit of {DEEPEST} levels")
        return Size(characters, items, depth + 1)

    def _forget_the_dead(self) -> None:
        """Newest first, since a collection is recorded after its parts and may be all that holds them."""
        unheld = (object(),)
        references = sys.getrefcount(unheld[0])
        for key in reversed(list(self._records)):
            if sys.getrefcount(self._records[key][0]) <= references:
                self._live_bytes -= sys.getsizeof(self._records.pop(key)[0]) + RECORD_BYTES
