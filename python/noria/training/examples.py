"""Turns a training row into tokens, as a prompt would be, and marks the ones to learn."""

from dataclasses import dataclass
from typing import Any

from noria._core import NoriaError
from noria.chat_template import ChatTemplate
from noria.prompter import NEXT_QUESTION, Messages, common_length
from noria.tokenizer import Tokenizer
from noria.training.trainer import IGNORED

# A template may end a prompt with so many tokens that it leaves out of a finished turn.
LONGEST_OPENING = 8
STAND_INS = ("a", "1")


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
    def __init__(self, tokenizer: Tokenizer, end_tokens: list[int], raw: bool) -> None:
        self._tokenizer = tokenizer
        self._template = None if raw else tokenizer.template
        self._ends = [*tokenizer.end_tokens, *end_tokens]

    def encode(self, record: dict[str, Any]) -> list[Example]:
        """A chat gives several if its template rewrites earlier turns."""
        if (text := record.get("text")) is not None:
            return [Example.learning_from(0, self._ended(self._tokenizer.encode(text, True)))]
        prompt, completion = record.get("prompt") or [], record.get("completion") or record["messages"]
        if isinstance(prompt, str):
            if self._template is None:
                whole = self._tokenizer.encode(prompt + completion, True)
                first = common_length(self._tokenizer.encode(prompt, True), whole)
                return [Example.learning_from(first, self._ended(whole))]
            prompt, completion = (
                [{"role": "user", "content": prompt}],
                [{"role": "assistant", "content": completion}],
            )
        messages = [*prompt, *completion]
        examples: list[Example] = []
        for index in range(len(prompt), len(messages)):
            if messages[index]["role"] != "assistant" or messages[index].get("weight") == 0:
                continue
            turn = self._turn(messages[: index + 1], record.get("tools"))
            if examples and turn.tokens[: len(examples[-1].tokens)] == examples[-1].tokens:
                earlier = examples.pop().labels
                turn.labels[: len(earlier)] = earlier
            examples.append(turn)
        return examples

    def _turn(self, messages: Messages, tools: Any) -> Example:
        """The last message is the answer."""
        *before, answer = messages
        if not before:
            raise NoriaError("the assistant speaks first, with nothing to answer")
        asked, whole = (
            self._render(before, tools, answered=False),
            self._render(messages, tools, answered=True),
        )
        first = common_length(asked, whole)
        if (
            len(asked) - first > LONGEST_OPENING
        ):  # The template has moved something, such as the system prompt.
            others = ([*before, {"role": answer["role"], "content": text}] for text in STAND_INS)
            first = min(common_length(self._render(other, tools, answered=True), whole) for other in others)
        ends = [index for index in range(first, len(whole)) if whole[index] in self._ends]
        if not ends and isinstance(self._template, ChatTemplate):
            # Some models end a turn by opening the user's.
            longer = self._render([*messages, NEXT_QUESTION], tools, answered=False)
            following = longer[len(whole) : len(whole) + 1] if longer[: len(whole)] == whole else []
            whole += [token for token in following if token in self._ends]
        return Example.learning_from(first, whole[: ends[-1] + 1] if ends else self._ended(whole))

    def _render(self, messages: Messages, tools: Any, answered: bool) -> list[int]:
        if self._template is None:
            raise NoriaError("messages need a chat template; this model has none, or --raw skips it")
        if isinstance(self._template, ChatTemplate):
            return self._tokenizer.encode(
                self._template.render(messages, None, tools, opens_turn=not answered), False
            )
        if not answered:
            return self._tokenizer.encode(self._template.render(messages, None, tools), False)
        # A built-in format writes only prompts. The next one shows how this answer ends.
        first = len(self._render(messages[:-1], tools, answered=False))
        longer = self._render([*messages, NEXT_QUESTION], tools, answered=False)
        end = next((index for index in range(first, len(longer)) if longer[index] in self._ends), None)
        if end is not None:
            return longer[: end + 1]
        return self._tokenizer.encode(
            [*self._template.render(messages[:-1], None, tools), messages[-1]["content"]], False
        )

    def _ended(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[-1:] and tokens[-1] in self._ends else tokens + self._ends[:1]
