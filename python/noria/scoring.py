"""Log-probabilities of given tokens, for evaluation."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from noria import _core
from noria._core import NoriaError
from noria.answer_text import StopFilter
from noria.completion import Stream
from noria.driver import Submission
from noria.prompter import as_list, common_length, is_chat, token_ids_of
from noria.settings import whole_number

if TYPE_CHECKING:
    from noria.llm import LLM

Text = str | Sequence[int]
Scorable = Text | tuple[Text | Sequence[Mapping[str, Any]], Text]


@dataclass(frozen=True)
class Score:
    """Each list has an item for each scored token. Logarithms are natural."""

    token_ids: list[int]
    logprobs: list[float]
    is_top: list[bool]
    """Whether greedy decoding would have picked the token."""
    top: list[list[tuple[int, float]]]
    """The likeliest tokens and their log-probabilities, likeliest first, as many as were asked for."""
    total: float
    prompt_tokens: int
    """How many tokens came before the first scored one."""

    @property
    def perplexity(self) -> float:
        """NaN if no token was scored."""
        loss = -self.total / len(self.token_ids) if self.token_ids else math.nan
        return math.inf if loss > math.log(sys.float_info.max) else math.exp(loss)


def scoring_stream(
    llm: LLM, token_ids: list[int], scoring: _core.Scoring, receive: Callable[[_core.Scores], None]
) -> Stream:
    """Starts scoring a sequence, in the passes of whatever else is under way."""

    def listen(answer: _core.Answer) -> None:
        if answer.scores is not None:
            receive(answer.scores)

    submission = Submission(token_ids, 0, _core.Sampling(), [], scoring=scoring)
    stream = Stream(llm._driver, submission, None, StopFilter(None))
    stream.listener = listen
    return stream


def score(llm: LLM, texts: Any, top: int) -> Score | list[Score]:
    top = whole_number("top", top)
    inputs, many = _inputs(texts)
    results: dict[int, Score] = {}

    def keep(index: int, token_ids: list[int], first: int, scores: _core.Scores) -> None:
        results[index] = Score(token_ids, scores.logprobs, scores.is_top, scores.top, scores.total, first)

    def streams() -> Iterator[Stream]:
        for index, item in enumerate(inputs):
            try:
                token_ids, first = _encode(llm, item)
                receive = partial(keep, index, token_ids[first:], first)
                yield scoring_stream(llm, token_ids, _core.Scoring(first, top), receive)
            except NoriaError as error:
                raise NoriaError(f"input {index}: {error}" if many else str(error)) from None

    llm._complete(streams())
    return [results[index] for index in range(len(inputs))] if many else results[0]


def _is_token(value: Any) -> bool:
    """Anything that is neither text nor a sequence is taken for a token id, and checked as one later."""
    return not isinstance(value, Iterable) or getattr(value, "ndim", None) == 0


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and not all(map(_is_token, item))


def _plain(llm: LLM, text: Any) -> list[int]:
    return llm._prompter.encode_text(text, add_start=True) if isinstance(text, str) else token_ids_of(text)


def _inputs(texts: Any) -> tuple[list[Any], bool]:
    """Returns the inputs, and whether a list of them was given."""
    if _is_token(texts) or isinstance(texts, str | bytes | Mapping) or _is_pair(texts):
        return [texts], False
    items = list(as_list(texts))
    if is_chat(items):
        raise NoriaError("to score a turn of a chat, give a tuple: (the messages before it, its text)")
    return ([items], False) if items and _is_token(items[0]) else (items, True)


def _encode(llm: LLM, item: Any) -> tuple[list[int], int]:
    """Returns the token ids, and the position of the first one to score."""
    if not _is_pair(item):
        return _plain(llm, item), 1
    if len(item) != 2:
        raise NoriaError(f"a tuple is (prompt, continuation), but this has {len(item)} items; use a list")
    return continued(llm, *item)


def continued(llm: LLM, prompt: Any, continuation: Any) -> tuple[list[int], int]:
    """Returns the token ids of both, and the position of the first that has any of the continuation."""
    before = llm.tokenize(prompt) if is_chat(prompt) else _plain(llm, prompt)
    if not before:
        raise NoriaError("the prompt has no tokens, so nothing predicts the first one of the continuation")
    if not isinstance(continuation, str):
        return before + token_ids_of(continuation), len(before)
    if isinstance(prompt, str):
        # Apart, the two may be cut into tokens that the model never sees together.
        whole = _plain(llm, prompt + continuation)
        if shared := common_length(before, whole):
            return whole, shared
    return before + llm._prompter.encode_text(continuation, add_start=False), len(before)
