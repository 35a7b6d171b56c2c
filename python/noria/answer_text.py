"""Turns an answer's tokens into text as they come."""

from collections.abc import Callable, Sequence
from typing import Any

from noria._core import NoriaError

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
CHANNEL_MARKS = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>")
THOUGHT_START, THOUGHT_END = "<think>\n", "\n</think>\n\n"


class Detokenizer:
    """Gives whole characters only. Tokens are decoded after a few earlier ones, which decide the spacing."""

    def __init__(self, decode: Callable[[Sequence[int]], str], preceding: Sequence[int]) -> None:
        self._decode = decode
        self._window: list[int] = []
        # The shortest tail that is whole text, since a character may take four tokens.
        for length in range(1, 5):
            if (text := decode(preceding[-length:])) and REPLACEMENT not in text:
                self._window = list(preceding[-length:])
                break
        self._settled = len(self._window)
        self._given = len(decode(self._window))

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        fresh = text.rstrip(REPLACEMENT)[self._given :]
        self._given += len(fresh)
        if fresh and self._given == len(text):
            del self._window[: self._settled]
            self._settled = len(self._window)
            self._given = len(self._decode(self._window))
        return fresh

    def rest(self) -> str:
        """What was held back as perhaps the start of a character."""
        return self._decode(self._window)[self._given :]


class ChannelDetokenizer(Detokenizer):
    """gpt-oss answers in several messages, each with a header that names its channel.

    Headers are left out, the analysis channel is written as other models write their thinking, and a blank
    line parts the other messages.
    """

    def __init__(
        self, decode: Callable[[Sequence[int]], str], preceding: Sequence[int], marks: Sequence[int]
    ) -> None:
        super().__init__(decode, preceding)
        self._marks = dict(zip(marks, CHANNEL_MARKS, strict=True))
        self._header: list[int] | None = None
        self._thinking = False
        self._written = False

    def add(self, token: int) -> str:
        mark = self._marks.get(token)
        if mark is None and self._header is not None:
            self._header.append(token)
            return ""
        if mark is None:
            self._written = True
            return super().add(token)

        text = self.rest() + (THOUGHT_END if self._thinking else "")
        super().__init__(self._decode, [])
        self._written &= not self._thinking
        self._thinking = False
        if mark == "<|message|>":
            self._thinking = self._decode(self._header or []).startswith("analysis")
            text += ("\n\n" if self._written else "") + (THOUGHT_START if self._thinking else "")
            self._written = False
        self._header = [] if mark in ("<|start|>", "<|channel|>") else None
        return text


class StopFilter:
    """Passes text on up to the first stop string, holding back whatever may be the start of one."""

    def __init__(self, stops: str | Sequence[str] | None) -> None:
        self.stops: list[Any] = (
            list(stops) if isinstance(stops, list | tuple | set) else [] if stops is None else [stops]
        )
        if not all(isinstance(stop, str) and stop for stop in self.stops):
            raise NoriaError("each stop string must be text, and not empty")
        self.held = ""
        self.stopped = False

    def add(self, text: str) -> str:
        text = self.held + text
        found = [start for stop in self.stops if (start := text.find(stop)) >= 0]
        if found:
            self.stopped, self.held = True, ""
            return text[: min(found)]
        starts = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self.stops))
        safe = next(starts, len(text))
        self.held = text[safe:]
        return text[:safe]
