"""Finds the likeliest of some labels, as the start of an answer."""

import math
from collections.abc import Sequence
from functools import partial

from noria import _core
from noria._core import NoriaError
from noria.batch.results import Outcome
from noria.completion import Stream
from noria.llm import LLM
from noria.prompter import Prepared
from noria.scoring import continued, scoring_stream

MOST_CHOICES = 128


def parse_choices(text: str) -> list[str]:
    labels = [label.strip() for label in text.split(",")]
    if not all(labels) or len(set(labels)) < len(labels) or not 2 <= len(labels) <= MOST_CHOICES:
        raise NoriaError(
            f"--choices needs from 2 to {MOST_CHOICES} different labels, with commas between them"
        )
    return labels


class Choosing:
    """The labels share the prompt's KV, so each costs only its own tokens."""

    def __init__(self, llm: LLM, prompt: object, request: Prepared, labels: Sequence[str]) -> None:
        self._prompt_tokens = len(request.token_ids)
        self._sequences: dict[str, list[int]] = {}
        self._totals: dict[str, float] = {}
        self.streams: list[Stream] = []
        pairs = {label: self._spell(llm, prompt, request, label) for label in labels}
        first = min(own for _, own in pairs.values())
        for label, (token_ids, _) in pairs.items():
            self._sequences[label] = token_ids[first:]
            self.streams.append(
                scoring_stream(llm, token_ids, _core.Scoring(first), partial(self._keep, label))
            )

    @staticmethod
    def _spell(llm: LLM, prompt: object, request: Prepared, label: str) -> tuple[list[int], int]:
        if isinstance(prompt, str) and not request.is_turn:
            return continued(llm, prompt, label if prompt[-1].isspace() else f" {label}")
        return request.token_ids + llm.tokenizer.encode(label, False), len(request.token_ids)

    def _keep(self, label: str, scores: _core.Scores) -> None:
        self._totals[label] = scores.total

    def outcome(self) -> Outcome:
        largest = max(self._totals.values())
        weights: dict[str, float] = {}
        # An answer that starts with "very good" also starts with "very", and is counted only for the longer.
        for label, tokens in sorted(self._sequences.items(), key=lambda item: -len(item[1])):
            longer = sum(
                weight for other, weight in weights.items() if self._sequences[other][: len(tokens)] == tokens
            )
            weights[label] = max(math.exp(self._totals[label] - largest) - longer, 0)
        total = sum(weights.values())
        shares = {label: round(weights[label] / total, 6) for label in self._sequences}
        best = max(self._sequences, key=weights.__getitem__)
        more = {"probability": shares[best], "probabilities": shares}
        return Outcome(best, "stop", self._prompt_tokens, len(self._sequences[best]), more=more)
