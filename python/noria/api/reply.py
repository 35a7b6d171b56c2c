"""Parts an answer into its reasoning, its text and its tool calls, while it is being made."""

from dataclasses import dataclass, field

from noria.answer_text import THOUGHT_END, THOUGHT_START
from noria.api.tools import ToolCall, Tools

OPENING, CLOSING = THOUGHT_START.strip(), THOUGHT_END.strip()


@dataclass
class Reply:
    reasoning: str = ""
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


def _sure_length(text: str, mark: str) -> int:
    """The length up to the mark, or to what may yet become it, less any space at the end."""
    end = text.find(mark)
    if end < 0:
        starts = range(max(len(text) - len(mark), 0), len(text) + 1)
        end = next(start for start in starts if mark.startswith(text[start:]))
    return len(text[:end].rstrip())


class ReplyParser:
    """The parts do not depend on how the answer was cut into pieces."""

    def __init__(self, in_thought: bool = False, tools: Tools | None = None) -> None:
        self._tools = tools
        self._held = ""
        self._may_think = not in_thought
        self._in_thought = in_thought
        self._skips_space = in_thought
        self._has_text = False

    def add(self, piece: str, is_last: bool) -> Reply:
        self._held += piece
        reply = Reply()
        if self._may_think:
            start = self._held.lstrip()
            if start.startswith(OPENING):
                self._held, self._in_thought, self._skips_space = start[len(OPENING) :], True, True
            elif OPENING.startswith(start) and not is_last:
                return reply
            self._may_think = False
        if self._in_thought:
            self._skip_space()
            thought, closing, rest = self._held.partition(CLOSING)
            if closing or is_last:
                reply.reasoning, self._held = thought.rstrip(), rest
                self._in_thought, self._skips_space = False, True
            else:
                reply.reasoning = self._release(_sure_length(thought, CLOSING))
                return reply
        self._skip_space()
        self._add_text(reply, is_last)
        return reply

    def _add_text(self, reply: Reply, is_last: bool) -> None:
        if self._tools is None:
            sure = len(self._held)
        elif self._tools.mark:
            sure = _sure_length(self._held, self._tools.mark)
        else:
            sure = len(self._held) if self._has_text or self._held.lstrip()[:1] not in ("", "{") else 0
        reply.text = self._release(sure)
        self._has_text |= bool(reply.text)
        if is_last:
            reply.tool_calls = self._tools.read(self._held) if self._tools else []
            # What only looked like a call is text.
            reply.text += "" if reply.tool_calls else self._held

    def _skip_space(self) -> None:
        if self._skips_space:
            self._held = self._held.lstrip()
            self._skips_space = not self._held

    def _release(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        return text
