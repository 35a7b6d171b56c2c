"""Turns a prompt and its options into what the engine takes. It needs no turn at the engine."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noria._core import NoriaError, ShortageError
from noria.answer_text import THOUGHT_END, THOUGHT_START, StopFilter
from noria.driver import Driver
from noria.files import NO_VOCABULARY
from noria.settings import GenerationOptions, sampling_of, whole_number
from noria.sizes import MiB

if TYPE_CHECKING:
    from noria.grammar import Grammar, Grammars
    from noria.tokenizer import Tokenizer
    from noria.tokenizer.chat_formats import Parts

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Sequence[int] | Messages

# The room that the host's allowance leaves for tokenising prompts and for keeping answers.
WORKING_BYTES = 6 * MiB

# These stand for later turns, to find what a template makes of the earlier ones then.
NEXT_QUESTION = {"role": "user", "content": "?"}
NEXT_ANSWER = {"role": "assistant", "content": "."}
SHORTEST_SHARED = 16

FINAL_CHANNEL = "<|channel|>final<|message|>"


class ContextError(NoriaError):
    """A prompt does not fit the context."""


@dataclass(frozen=True)
class Prepared:
    """A request that has been checked and tokenised. It may be started any number of times."""

    token_ids: list[int]
    options: GenerationOptions
    end_tokens: list[int]
    is_turn: bool
    """Whether the answer is a new turn of a chat, rather than a continuation."""
    in_thought: bool
    """Whether the template has opened a thought, which the answer will end."""
    shared_lengths: Sequence[int]
    grammar: Grammar | None

    @property
    def most_logprobs(self) -> int:
        """How many numbers it may report, if its answer has a limit."""
        counts = (
            (len(self.token_ids), self.options.get("prompt_logprobs")),
            (self.options.get("max_tokens") or 0, self.options.get("logprobs")),
        )
        return sum(tokens * (top + 2) for tokens, top in counts if top is not None)


def as_list(values: Any) -> Any:
    """NumPy arrays and PyTorch tensors become lists."""
    return values.tolist() if hasattr(values, "tolist") else values


def is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def token_ids_of(values: Any) -> list[int]:
    values = as_list(values)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise NoriaError(f"expected a list of token ids, not {type(values).__name__}")
    return [whole_number("a token id", value) for value in values]


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


class Prompter:
    def __init__(
        self, folder: Path, tokenizer: Tokenizer | None, driver: Driver, end_tokens: list[int]
    ) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._driver = driver
        self._end_tokens = end_tokens
        self._grammars: Grammars | None = None

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise NoriaError(f"{self._folder} {NO_VOCABULARY}")
        return self._tokenizer

    def prepare(self, prompt: Prompt, options: GenerationOptions) -> Prepared:
        token_ids, is_turn = self.encode(prompt, options)
        self._check(token_ids, options)
        stops = StopFilter(options.get("stop")).stops
        given = options.get("end_tokens")
        end_tokens = self._end_tokens if given is None else token_ids_of(given)
        in_thought = is_turn and self.tokenizer.decode(token_ids[-8:]).rstrip().endswith(
            THOUGHT_START.strip()
        )
        return Prepared(
            token_ids,
            options,
            (self.tokenizer.unwritten_tokens(stops) if stops else []) + end_tokens,
            is_turn,
            in_thought,
            self._shared_lengths(prompt, token_ids, options) if is_turn and self._driver.plan.forgets else (),
            self._grammar(options, end_tokens, is_turn, in_thought),
        )

    def encode(self, prompt: Any, options: GenerationOptions) -> tuple[list[int], bool]:
        """Returns the token ids, and whether the answer is a new turn rather than a continuation."""
        system, think, tools = options.get("system"), options.get("think"), options.get("tools")
        if is_chat(prompt) or isinstance(prompt, str):
            template = None if options.get("raw") else self.tokenizer.template
            if template:
                if isinstance(prompt, str):
                    self._check_text(prompt)  # Before the template makes copies of it.
                messages = list(prompt) if is_chat(prompt) else [{"role": "user", "content": prompt}]
                if system is not None and messages[0].get("role") != "system":
                    messages.insert(0, {"role": "system", "content": system})
                rendered = template.render(messages, think, tools, options.get("today"))
                return self.encode_text(rendered, add_start=False), True
        if is_chat(prompt) or system is not None or think or tools:
            missing = "this model has none" if self._tokenizer and not self._tokenizer.template else None
            raise NoriaError(
                "messages, a system prompt, tools and thinking need a chat template, and "
                + (missing or "raw text and token ids skip it")
            )
        if isinstance(prompt, str):
            return self.encode_text(prompt, add_start=True), False
        return token_ids_of(prompt), False

    def encode_text(self, prompt: str | Parts, add_start: bool) -> list[int]:
        parts = [prompt] if isinstance(prompt, str) else prompt
        self._check_text("".join(part for part in parts if isinstance(part, str)))
        return self.tokenizer.encode(
            prompt, add_start, lambda size: self._driver.lend(size - WORKING_BYTES // 2)
        )

    def probe(self, messages: Messages, options: GenerationOptions) -> list[int]:
        """The tokens of a chat that may come later, or none if it could not be run."""
        try:
            return self.encode(messages, options)[0]
        except NoriaError:
            return []

    def _check(self, token_ids: list[int], options: GenerationOptions) -> None:
        """The engine checks these too, but may be in a long pass."""
        plan = self._driver.plan
        answers = options.get("max_tokens") != 0
        if not token_ids:
            raise NoriaError("the prompt has no tokens")
        if len(token_ids) + answers > plan.model_context:
            raise ContextError(
                f"the prompt has {len(token_ids)} tokens, "
                f"which does not fit the context of {plan.model_context}{' with an answer' * answers}"
            )
        if (largest := max([*token_ids, *sampling_of(options).logit_bias])) >= plan.vocabulary:
            raise NoriaError(f"token id {largest} is outside the vocabulary of {plan.vocabulary}")

    def _check_text(self, text: str) -> None:
        plan = self._driver.plan
        try:
            fewest = self.tokenizer.fewest_tokens(text, plan.model_context)
        except UnicodeError:
            raise NoriaError("the prompt is not valid UTF-8 text") from None
        if fewest > plan.model_context:
            raise ContextError(f"the prompt is longer than the context of {plan.model_context} tokens")
        if fewest > plan.context:
            raise ShortageError(
                f"the prompt is longer than the {plan.context} tokens that this memory budget has room for"
            )

    def _shared_lengths(self, prompt: Any, token_ids: list[int], options: GenerationOptions) -> list[int]:
        """Where this chat's next turn would part from it, and another chat with its system prompt."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        system = [message for message in messages[:1] if message.get("role") == "system"]
        later = ([*system, NEXT_QUESTION], [*messages, NEXT_ANSWER, NEXT_QUESTION])
        # The last token in common may merge with the text that follows.
        lengths = (common_length(token_ids, self.probe(chat, options)) - 1 for chat in later)
        return [length for length in lengths if length >= SHORTEST_SHARED]

    def _grammar(
        self, options: GenerationOptions, end_tokens: list[int], is_turn: bool, in_thought: bool
    ) -> Grammar | None:
        schema = options.get("json_schema")
        if schema is None:
            return None
        if options.get("stop") or not end_tokens or end_tokens != self._end_tokens:
            raise NoriaError("a JSON schema needs the model's own end token, and cannot have stop strings")
        if self._grammars is None:
            with self._driver.engine():
                self._grammars = self._grammars or self._open_grammars()
        # A thought is free text, and the schema holds from its end.
        starts_after = None
        if is_turn and self.tokenizer.has_channels:
            starts_after = FINAL_CHANNEL
        elif in_thought or options.get("think"):
            starts_after = THOUGHT_END.strip()
        return self._grammars.compile(schema, starts_after)

    def _open_grammars(self) -> Grammars:
        from noria.grammar import Grammars, grammar_bytes

        vocabulary = self._driver.plan.vocabulary
        try:
            self._driver.give_up(grammar_bytes(vocabulary))
        except NoriaError as error:
            raise ShortageError(f"with a JSON schema, {error}") from None
        return Grammars(self.tokenizer, vocabulary, self._end_tokens)
