"""An answer, while it is made and once it is done."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from noria import _core
from noria._core import NoriaError
from noria.answer_text import Detokenizer, StopFilter
from noria.driver import Driver, Submission


class TokenLogprob(NamedTuple):
    token_id: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens at its place, likeliest first."""


def _logprobs_of(tokens: Sequence[int], scores: _core.Scores) -> list[TokenLogprob]:
    return list(map(TokenLogprob, tokens, scores.logprobs, scores.top))


@dataclass(frozen=True)
class Completion:
    text: str
    """Without the stop string or end token. Empty if the model has no tokenizer."""
    token_ids: list[int]
    """Every token that was made, including one that ended the answer."""
    prompt_tokens: int
    finish_reason: Literal["stop", "length"]
    cut_by: Literal["max_tokens", "context"] | None
    """Which limit cut the answer short, if one did."""
    logprobs: list[TokenLogprob] | None = None
    """For each of `token_ids`, if they were asked for."""
    prompt_logprobs: list[TokenLogprob] | None = None
    """For each token of the prompt but the first, if they were asked for."""


class Stream:
    """Yields an answer's text in pieces. `completion` is set once it has ended."""

    def __init__(
        self,
        driver: Driver,
        submission: Submission,
        detokenizer: Detokenizer | None,
        stops: StopFilter,
        reports_prompt: bool = False,
    ) -> None:
        self.completion: Completion | None = None
        self.error: NoriaError | None = None
        """Why this answer failed, if it did. That does not disturb the others."""
        self.listener: Callable[[_core.Answer], None] | None = None
        """Is told what each pass brought."""
        self.is_paused = False
        """Whether its submission's `next_logits` are there. It then waits for `resume`."""
        self._driver = driver
        self._detokenizer = detokenizer
        self._stops = stops
        self.prompt_tokens = len(submission.prompt)
        self.most_logprobs = 0
        self.is_guided = submission.guide is not None
        self.token_ids: list[int] = []
        self.logprobs: list[TokenLogprob] | None = None if submission.logprobs is None else []
        self._scored_prompt = submission.prompt[1:] if reports_prompt else None
        self.prompt_logprobs: list[TokenLogprob] | None = None
        self._pieces: list[str] = []
        self._yielded = 0
        self._request = driver.submit(submission)
        self._abandon = weakref.finalize(
            self, driver.abandon, self._request, submission.logits, submission.next_logits
        )

    def close(self) -> None:
        """Stops making the answer, and frees its memory."""
        self._abandon()

    def resume(self) -> None:
        """Has the next token picked. `advance` then brings it."""
        self._driver.resume(self._request)
        self.is_paused = False

    @property
    def is_open(self) -> bool:
        return self._abandon.alive

    def take_text(self) -> str:
        """The pieces that have come and are not yet yielded. It runs no pass."""
        pieces, self._yielded = self._pieces[self._yielded :], len(self._pieces)
        return "".join(pieces)

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while self._yielded == len(self._pieces):
            if self.error:
                raise self.error
            if not self.is_open:
                raise StopIteration
            Stream.advance([self])
        self._yielded += 1
        return self._pieces[self._yielded - 1]

    @staticmethod
    def advance(streams: Sequence["Stream"]) -> None:
        """Brings unfinished streams of one model forward together. If a pass fails, all are closed."""
        try:
            answers = streams[0]._driver.advance([stream._request for stream in streams])
            for stream, answer in zip(streams, answers, strict=True):
                if isinstance(answer, NoriaError):
                    stream.error = answer
                    stream.close()
                else:
                    stream._receive(answer)
        except BaseException:
            for stream in streams:
                stream.close()
            raise

    def _receive(self, answer: _core.Answer) -> None:
        if self.listener:
            self.listener(answer)
        tokens = answer.tokens
        self.is_paused = answer.paused
        if answer.scores is not None and self._scored_prompt is not None:
            self.prompt_logprobs = _logprobs_of(self._scored_prompt, answer.scores)
        if self.logprobs is not None:
            self.logprobs += _logprobs_of(tokens, answer.logprobs)
        ended = answer.finish == _core.Finish.end_token
        for index, token in enumerate(tokens, start=1):
            self.token_ids.append(token)
            if self._detokenizer:
                is_end = ended and index == len(tokens)
                self._emit(
                    self._stops.add(self._detokenizer.rest() if is_end else self._detokenizer.add(token))
                )
            if self._stops.stopped:
                self._finish(None)
                return
        if ended:
            self._finish(None)
        elif answer.finish != _core.Finish.not_yet:
            self._finish("context" if answer.finish == _core.Finish.context else "max_tokens")

    def _emit(self, text: str) -> None:
        if text:
            self._pieces.append(text)

    def _finish(self, cut_by: Literal["max_tokens", "context"] | None) -> None:
        self._emit(self._stops.held)
        if self.logprobs:
            del self.logprobs[len(self.token_ids) :]
        self.completion = Completion(
            "".join(self._pieces),
            self.token_ids,
            self.prompt_tokens,
            "length" if cut_by else "stop",
            cut_by,
            self.logprobs,
            self.prompt_logprobs,
        )
        self.close()
