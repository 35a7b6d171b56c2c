"""Tokenises a long text a piece at a time, since the libraries take hundreds of bytes for each byte of it."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

PIECE_CHARACTERS = 2048

# No token depends on text that lies further than this beyond the end of a word.
REACH = 128
WORD_END = re.compile(r"(?<=\w)\W")

Encode = Callable[[str], list[int]]


def _cuts(text: str, encode: Encode) -> Iterator[int]:
    """Ends of words, at which what follows changes no token of what came before."""
    position = PIECE_CHARACTERS
    while found := WORD_END.search(text, position, len(text) - REACH):
        cut = found.start()
        before = encode(text[cut - REACH : cut])
        is_clean = encode(text[cut - REACH : cut + REACH])[: len(before)] == before
        if is_clean:
            yield cut
        position = cut + (PIECE_CHARACTERS if is_clean else REACH)


def encode_in_pieces(text: str, encode: Encode, encode_start: Encode | None = None) -> list[int]:
    """`encode_start` is for the first piece, and may add tokens before it."""
    edges = [*_cuts(text, encode), len(text)]
    tokens = (encode_start or encode)(text[: edges[0]])
    if encode_start and len(edges) > 1:
        bare = encode(text[: edges[0]])
        if tokens[len(tokens) - len(bare) :] != bare:  # It adds an end token too.
            return encode_start(text)
    for start, end in pairwise(edges):
        # A tokenizer may treat the start of a text differently, so each piece follows some of the last.
        tokens += encode(text[start - REACH : end])[len(encode(text[start - REACH : start])) :]
    return tokens
