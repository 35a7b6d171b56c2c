"""Turns items into results, on one engine."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, cast

from noria._core import NoriaError, ShortageError
from noria.api.call import Call
from noria.api.errors import parse
from noria.api.openai_replies import Replies
from noria.api.openai_requests import ENDPOINTS
from noria.batch.choices import Choosing
from noria.batch.results import Format, Outcome, Result, result_of
from noria.batch.source import Item
from noria.completion import Stream
from noria.llm import LLM
from noria.multiplex import multiplex
from noria.settings import GenerationOptions, merge_options

# What the open rows and their results may take.
OWN_BYTES = 48 << 20

Started = tuple[Sequence[Stream], Callable[[], Outcome]]


@dataclass(frozen=True)
class Recipe:
    """With the model and an item, this decides a result."""

    options: GenerationOptions
    choices: Sequence[str] | None
    form: Format
    model_name: str


class Answerer:
    def __init__(self, llm: LLM, recipe: Recipe) -> None:
        """Refuses options that would fail every row."""
        self._llm = llm
        self._recipe = recipe
        self._options = recipe.options
        if recipe.choices and recipe.options.get("think") is None:
            with suppress(NoriaError):
                llm.prepare(".", **(self._options | {"think": False}))
                self._options = self._options | {"think": False}
        trial = llm.prepare(".", **self._options)
        llm.start(trial).close()
        if recipe.choices and trial.is_turn and (trial.in_thought or llm.tokenizer.has_channels):
            raise NoriaError(
                "this model always reasons first, so --choices cannot work; use --json-schema with an enum"
            )

    def answer(self, items: Iterable[Item]) -> Generator[list[Result], None, None]:
        """Yields after each pass."""

        shortages: list[ShortageError] = []

        # A shortage is no fault of the row's, and must not become its result. The open rows still finish.
        @contextmanager
        def noting_shortage(item: Item) -> Iterator[None]:
            try:
                yield
            except ShortageError as error:
                shortages.append(ShortageError(f"line {item.line}: {error}"))

        def groups() -> Iterator[tuple[tuple[Item, Started], Sequence[Stream]]]:
            for item in takewhile(lambda _: not shortages, items):
                with noting_shortage(item):
                    started = self._start(item)
                    yield (item, started), started[0]

        with closing(multiplex(self._llm._driver, groups())) as passes:
            for ended in passes:
                results = []
                for item, started in ended:
                    with noting_shortage(item):
                        results.append(result_of(item, self._finish(*started), self._recipe.form))
                yield results
        if shortages:
            raise shortages[0]

    @staticmethod
    def _failure(error: NoriaError) -> Outcome:
        if isinstance(error, ShortageError):
            raise error
        return Outcome(error=str(error))

    def _finish(self, streams: Sequence[Stream], outcome: Callable[[], Outcome]) -> Outcome:
        plan = self._llm.plan
        if plan.context < plan.model_context and any(
            stream.completion and stream.completion.cut_by == "context" for stream in streams
        ):
            raise ShortageError(
                f"the answer needs more than the {plan.context} tokens that this memory budget has room for"
            )
        error = next((stream.error for stream in streams if stream.error), None)
        return self._failure(error) if error else outcome()

    def _start(self, item: Item) -> Started:
        seed = ((self._options.get("seed") or 0) + item.index) % (1 << 64)
        try:
            if item.fault:
                raise NoriaError(item.fault)
            options = merge_options(self._options | {"seed": seed}, cast(GenerationOptions, item.options))
            return (
                self._start_openai(item, options)
                if item.prompt is None
                else self._start_plain(item.prompt, options)
            )
        except NoriaError as error:
            failure = self._failure(error)
            return [], lambda: failure

    def _start_plain(self, prompt: Any, options: GenerationOptions) -> Started:
        request = self._llm.prepare(prompt, **options)
        if self._recipe.choices:
            choosing = Choosing(self._llm, prompt, request, self._recipe.choices)
            return choosing.streams, choosing.outcome
        call = Call([request], is_chat=request.is_turn)

        def outcome() -> Outcome:
            (delta,) = call.news()
            is_broken = request.grammar and delta.finish == "length"
            error = (
                "the answer was cut short, so it is not whole JSON; raise --max-tokens" if is_broken else None
            )
            more = {"reasoning": delta.reasoning} if delta.reasoning else {}
            return Outcome(delta.text, str(delta.finish), call.prompt_tokens, call.answer_tokens, error, more)

        return call.start(self._llm), outcome

    def _start_openai(self, item: Item, options: GenerationOptions) -> Started:
        url = str(item.fields.get("url", "/v1/chat/completions"))
        if url not in ENDPOINTS or item.fields.get("method", "POST") != "POST":
            raise NoriaError(f"a request must be a POST to {' or '.join(ENDPOINTS)}")
        if self._recipe.choices:
            raise NoriaError("--choices is for plain rows, not for OpenAI's batch format")
        request = parse(ENDPOINTS[url], item.fields["body"])
        call = request.call(self._llm, options)

        def outcome() -> Outcome:
            deltas = call.news()
            # No clock and no random id, so that every run writes the same bytes.
            replies = Replies(
                request, call, self._llm.tokenizer, self._recipe.model_name, str(item.index + 1), 0
            )
            finish = "length" if any(delta.finish == "length" for delta in deltas) else str(deltas[0].finish)
            return Outcome(
                deltas[0].text, finish, call.prompt_tokens, call.answer_tokens, body=replies.whole(deltas)
            )

        return call.start(self._llm), outcome
