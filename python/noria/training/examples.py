"""Turns a training row into tokens, as a prompt would be, and marks the ones to learn."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from noria._core import NoriaError
from noria.chat_template import ChatTemplate
from noria.prompter import NEXT_QUESTION, Messages, common_length
from noria.tokenizer import Tokenizer
from noria.tokenizer.chat_formats import Parts
from noria.training.answers import turn_of
from noria.training.rows import Row
from noria.training.trainer import IGNORED

# A text is tokenised only as far as it takes to pass the limit, in starts of growing length.
FIRST_CHARACTERS = 8192
TOKENS_AT_A_CUT = 16


@dataclass
class Example:
    tokens: list[int]
    labels: list[int]

    @classmethod
    def learning_from(cls, first: int, tokens: list[int]) -> "Example":
        return cls(tokens, [IGNORED] * first + tokens[first:])

    def has_labels(self) -> bool:
        return any(label != IGNORED for label in self.labels[1:])


class Encoder:
    """An example that is longer than `limit` may lack its end."""

    def __init__(
        self, tokenizer: Tokenizer, end_tokens: list[int], raw: bool, limit: int, today: datetime
    ) -> None:
        self._tokenizer = tokenizer
        self._template = None if raw else tokenizer.template
        self._ends = [*tokenizer.end_tokens, *end_tokens]
        self._limit = limit
        self._today = today

    def encode(self, row: Row) -> list[Example]:
        """A chat gives several if its template rewrites earlier turns."""
        if row.text is not None and (self._template is None or not row.messages):
            whole = self._encode(row.prompt + row.text, add_start=True)
            first = common_length(self._encode(row.prompt, add_start=True), whole) if row.prompt else 0
            return [Example.learning_from(first, self._ended(whole))]
        examples: list[Example] = []
        for index in row.answers:
            turn = self._turn(row.messages[: index + 1], row.tools)
            if examples and turn.tokens[: len(examples[-1].tokens)] == examples[-1].tokens:
                earlier = examples.pop().labels
                turn.labels[: len(earlier)] = earlier
            examples.append(turn)
            if len(turn.tokens) > self._limit:
                break
        return examples

    def _turn(self, messages: Messages, tools: Any) -> Example:
        """The last message is the answer."""
        template = self._template
        if template is None:
            raise NoriaError(
                "messages and a system prompt need a chat template; this model has none, or --raw skips it"
            )
        if isinstance(template, ChatTemplate):
            turn = turn_of(
                lambda chat, opens: template.render(chat, None, tools, self._today, opens), messages
            )
            asked, whole = self._encode(turn.prompt), self._encode(turn.prompt + turn.answer)
            following = self._encode(turn.following)[:1]
        else:
            if messages[-1].keys() & {"tool_calls", "reasoning_content"}:
                raise NoriaError("this model's chat format has no place for tool calls or reasoning")
            # A built-in format writes only prompts. The next one shows how this answer ends.
            parts = template.render(messages[:-1], None, tools)
            asked, longer = (
                self._encode(parts),
                self._encode(template.render([*messages, NEXT_QUESTION], None)),
            )
            end = next(
                (index for index in range(len(asked), len(longer)) if longer[index] in self._ends), None
            )
            whole = self._encode([*parts, messages[-1]["content"]]) if end is None else longer[: end + 1]
            following = []
        first = common_length(asked, whole)
        ends = [index for index in range(first, len(whole)) if whole[index] in self._ends]
        if ends and len(whole) <= self._limit + TOKENS_AT_A_CUT:
            return Example.learning_from(first, whole[: ends[-1] + 1])
        return Example.learning_from(
            first, self._ended(whole + [token for token in following if token in self._ends])
        )

    def _encode(self, text: str | Parts, add_start: bool = False) -> list[int]:
        length = FIRST_CHARACTERS
        while True:
            start = (
                text[:length]
                if isinstance(text, str)
                else [part[:length] if isinstance(part, str) else part for part in text]
            )
            tokens = self._tokenizer.encode(start, add_start)
            if start == text or len(tokens) > self._limit + TOKENS_AT_A_CUT:
                return tokens
            length *= 2

    def _ended(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[-1:] and tokens[-1] in self._ends else tokens + self._ends[:1]
