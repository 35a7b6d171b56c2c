"""Finds the words in which two answers differ, in time proportional to their length."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

# Scripts that put no spaces between words are compared a character at a time, each with its marks: Thai and
# Lao, Myanmar, Khmer, then Chinese and Japanese with their punctuation.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
)
MARKS = (
    "\u0e31\u0e33-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb3-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b6-\u17d3\u3099\u309a"
    "\ufe00-\ufe0f"
)
PUNCTUATION = r"!-/:-@\[-`{-~"
WORD = re.compile(rf" ?(?:[{UNSPACED}][{MARKS}]*|[^\s{UNSPACED}{PUNCTUATION}]+|\S)|\s")

# Longer texts are aligned a stretch at a time.
STRETCH = 2048

# Texts that have parted still share a "the" here and there, which says nothing.
SHORTEST_RUN = 2


def words_of(text: str) -> list[str]:
    """Joined, they give the text back."""
    return WORD.findall(text)


def _align(first: Sequence[str], second: Sequence[str]) -> list[tuple[int, int]]:
    """A longest common subsequence. Each row of the usual table is one integer, with a bit for each step."""
    places: defaultdict[str, int] = defaultdict(int)
    for bit, word in enumerate(reversed(first)):
        places[word] |= 1 << bit
    ones = (1 << len(first)) - 1
    # The table is built from the ends, so that the walk through it takes the earliest matches.
    rows = [ones]
    for word in reversed(second):
        matches = rows[-1] & places[word]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & ones)
    pairs = []
    i = j = 0
    while i < len(first) and j < len(second):
        if first[i] == second[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(second) - j] >> (len(first) - 1 - i) & 1:
            i += 1
        else:
            j += 1
    return pairs


def shared_words(first: Sequence[str], second: Sequence[str]) -> list[tuple[int, int]]:
    """The places, in each text, of the words that they have in common."""
    pairs: list[tuple[int, int]] = []
    i = j = 0
    while i < len(first) and j < len(second):
        found = _align(first[i : i + STRETCH], second[j : j + STRETCH])
        is_last = i + STRETCH >= len(first) and j + STRETCH >= len(second)
        # Matches near the end of a stretch may be bettered by what follows it.
        kept = found if is_last else [pair for pair in found if max(pair) < STRETCH // 2] or found[:1]
        pairs += [(i + a, j + b) for a, b in kept]
        if is_last:
            break
        steps = [place + 1 for place in kept[-1]] if kept else [0, 0]
        if max(steps) < STRETCH // 8:  # So that every stretch makes headway.
            steps = [step + STRETCH // 8 for step in steps]
        i, j = i + steps[0], j + steps[1]

    ends = {(0, 0), (len(first) - 1, len(second) - 1)}
    runs = ([pair for _, pair in run] for _, run in groupby(enumerate(pairs), _diagonal))
    return [pair for run in runs if len(run) >= SHORTEST_RUN or run[0] in ends for pair in run]


def _diagonal(item: tuple[int, tuple[int, int]]) -> tuple[int, int]:
    """Is the same for the pairs of one unbroken run."""
    index, (i, j) = item
    return i - index, j - index


def mark_differences(texts: Sequence[str]) -> list[list[tuple[str, bool]]]:
    """Cuts each text into pieces, and says which differ.

    In the first text these are the words that any other lacks, and in the others those that the first lacks.
    """
    words = [words_of(text) for text in texts]
    same = [set(range(len(words[0])))]
    for other in words[1:]:
        pairs = shared_words(words[0], other)
        same[0] &= {i for i, _ in pairs}
        same.append({j for _, j in pairs})
    return [_pieces(text, kept) for text, kept in zip(words, same, strict=True)]


def _pieces(words: list[str], same: set[int]) -> list[tuple[str, bool]]:
    pieces = []
    for differs, run in groupby(enumerate(words), lambda item: item[0] not in same):
        text = "".join(word for _, word in run)
        if differs and text.startswith(" ") and not text.isspace():  # A mark starts at its first word.
            pieces.append((" ", False))
            text = text[1:]
        pieces.append((text, differs))
    return pieces
