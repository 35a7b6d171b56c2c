"""Takes one open model through whatever its level still lacks."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from noria import _core
from noria._core import NoriaError
from noria.compare.task import Level, Task
from noria.compare.work import Work
from noria.completion import Stream
from noria.llm import LLM
from noria.scoring import scoring_stream
from noria.tokenizer.tokenizer import same_vocabulary

FLOAT_BYTES = 4

# The speed is timed over this many tokens, or over the least once the seconds have passed.
MOST_TIMED_TOKENS = 64
LEAST_TIMED_TOKENS = 3
TIMED_SECONDS = 3.0
TIMED_PROMPT_TOKENS = 16
WARMING_TOKENS = 2


@dataclass(frozen=True)
class Remaining:
    """The samples that a level has still to answer and to score."""

    answers: list[int]
    scores: list[int]
    speed: bool

    def __bool__(self) -> bool:
        return bool(self.answers or self.scores or self.speed)


def remaining(task: Task, work: Work, level: Level) -> Remaining:
    count = len(task.samples)
    scores = set(work.missing(count, "score", level))
    if level is task.levels[0]:
        wanted = {index for other in task.levels[1:] for index in work.missing(count, "score", other)}
        scores |= wanted.intersection(work.missing(count, "recorded"))
    return Remaining(work.missing(count, "answer", level), sorted(scores), not work.get("speed", level))


class Measurer:
    def __init__(self, task: Task, work: Work, level: Level, llm: LLM, notify: Callable[[str], None]) -> None:
        self._task, self._work, self._level, self._llm, self._notify = task, work, level, llm, notify
        self._tokenizer = llm.tokenizer
        self._is_reference = level is task.levels[0]

    def run(self) -> None:
        left = remaining(self._task, self._work, self._level)
        name, count = self._level.name, len(self._task.samples)
        self._check_vocabulary()
        # All levels get the reference's token ids, whatever chat template a copy carries.
        for index in self._work.missing(count, "prompt"):
            with self._blaming(index):
                prompt = self._llm.tokenize(self._task.samples[index].prompt, **self._task.options)
            self._work.put(prompt, "prompt", sample=index)
        if left.answers:
            self._notify(f"{name}: answering {len(left.answers)} of {count} prompts")
            self._llm._complete(self._answer(index) for index in left.answers)
        if left.scores:
            self._notify(f"{name}: scoring {len(left.scores)} of the reference's {count} answers")
            self._score(left.scores)
        if left.speed:
            self._notify(f"{name}: timing one request")
            plan = self._llm.plan
            sizes = {
                "format": plan.format,
                "weight_bytes": plan.weight_bytes,
                "memory_bytes": plan.memory_bytes,
            }
            self._work.put(sizes | {"tokens_per_s": self._time_decoding()}, "speed", self._level)

    @contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except NoriaError as error:
            place = f"{self._task.prompts}, line {self._task.samples[index].line}"
            raise NoriaError(f"{place}, at level {self._level.name}: {error}") from None

    def _check_vocabulary(self) -> None:
        probes = self._tokenizer.probes(self._llm.plan.vocabulary)
        if self._is_reference:
            self._work.put({"probes": probes, "end_tokens": self._llm.end_tokens}, "vocabulary")
        if not same_vocabulary(probes, self._work.get("vocabulary")["probes"]):
            raise NoriaError(
                f"the tokens of {self._level.name} are not those of {self._task.levels[0].name}; "
                "only models with the same vocabulary can be compared"
            )

    def _greedy(self, prompt: list[int], max_tokens: int, end_tokens: Sequence[int]) -> Stream:
        return self._llm.stream(
            prompt, max_tokens=max_tokens, temperature=0, repetition_penalty=1, end_tokens=end_tokens
        )

    def _answer(self, index: int) -> Stream:
        work, level = self._work, self._level
        # An answer that was interrupted goes on from its last token.
        tokens: list[int] = work.get("partial", level, index) or []

        def listen(answer: _core.Answer) -> None:
            tokens.extend(answer.tokens)
            if answer.finish != _core.Finish.not_yet:
                ended = answer.finish == _core.Finish.end_token
                text = self._text(index, tokens, ended)
                cut_by = None if ended else answer.finish.name
                work.put({"text": text, "token_ids": tokens, "cut_by": cut_by}, "answer", level, index)
            elif answer.tokens:
                work.put(tokens, "partial", level, index)

        with self._blaming(index):
            prompt = work.get("prompt", sample=index)
            self._check_room(len(prompt))
            stream = self._greedy(
                prompt + tokens,
                self._task.max_tokens - len(tokens),
                work.get("vocabulary")["end_tokens"],
            )
        stream.listener = listen
        return stream

    def _check_room(self, prompt_tokens: int) -> None:
        """An answer that the budget cut short would not hold under another budget."""
        plan = self._llm.plan
        needed = min(prompt_tokens + self._task.max_tokens, plan.model_context)
        if needed > plan.context:
            raise NoriaError(
                f"prompt and answer may take {needed} tokens, but this memory budget has room for "
                f"{plan.context}; raise --memory, or lower --max-tokens"
            )

    def _text(self, index: int, tokens: list[int], ended: bool) -> str:
        is_turn = self._tokenizer.template and not self._task.options.get("raw")
        detokenizer = self._tokenizer.detokenizer([] if is_turn else self._work.get("prompt", sample=index))
        text = "".join(map(detokenizer.add, tokens[:-1] if ended else tokens))
        return text + detokenizer.rest() if ended else text

    def _score(self, indices: list[int]) -> None:
        work, reference = self._work, self._task.levels[0]
        lengths = (len(work.get("answer", reference, i)["token_ids"]) for i in range(len(self._task.samples)))
        first_rows = [0, *itertools.accumulate(lengths)]
        row_bytes = self._llm.plan.vocabulary * FLOAT_BYTES
        file = _core.LogitsFile(work.logits_path, writable=self._is_reference)
        record, recorded = (file, None) if self._is_reference else (None, file)

        def keep(index: int, scores: _core.Scores) -> None:
            divergences = scores.divergences
            if record:
                record.sync()
                work.put(first_rows[index + 1] * row_bytes, "recorded", sample=index)
            sums = {
                "logprob": scores.total,
                "kl": math.fsum(divergences),
                "largest_kl": max(divergences, default=0.0),
                "agreed": len(scores.logprobs) if record else sum(scores.agrees),
            }
            work.put(sums, "score", self._level, index)

        def start(index: int) -> Stream:
            prompt = work.get("prompt", sample=index)
            scoring = _core.Scoring(len(prompt), 0, record, recorded, first_rows[index])
            tokens = prompt + work.get("answer", reference, index)["token_ids"]
            with self._blaming(index):
                return scoring_stream(self._llm, tokens, scoring, partial(keep, index))

        self._llm._complete(map(start, indices))

    def _time_decoding(self) -> float:
        prompt = self._work.get("prompt")[-min(TIMED_PROMPT_TOKENS, max(1, self._llm.plan.context // 2)) :]
        marks: list[tuple[int, float]] = []  # The tokens so far and the time, after each pass.
        made = 0

        def listen(answer: _core.Answer) -> None:
            nonlocal made
            made += len(answer.tokens)
            # The first passes read the prompt, and bring back the weights that the batch pushed out.
            if made >= WARMING_TOKENS:
                marks.append((made, time.perf_counter()))

        with closing(self._greedy(prompt, WARMING_TOKENS + MOST_TIMED_TOKENS, [])) as stream:
            stream.listener = listen
            while not (stream.completion or stream.error) and not (
                len(marks) > LEAST_TIMED_TOKENS and marks[-1][1] - marks[0][1] > TIMED_SECONDS
            ):
                Stream.advance([stream])
        if stream.error:
            raise stream.error
        if len(marks) < 2:
            raise NoriaError(f"a context of {self._llm.plan.context} tokens is too short to time an answer")
        return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
