"""Reads a tiktoken file: a line for each token, with its bytes in base64 and its rank."""

import binascii
import re
import unicodedata
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import tiktoken

from noria._core import NoriaError
from noria.files import read_bytes
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import Family

# Longer runs of spaces, or of other characters, are cut, as Kimi's own tokenizer cuts them: tiktoken's
# pattern matcher can overflow its stack.
LONGEST_RUN = 25_000
RUN = re.compile(rf"\s{{1,{LONGEST_RUN}}}|\S{{1,{LONGEST_RUN}}}")


def _read_ranks(path: Path) -> dict[bytes, int]:
    """tiktoken's own loader keeps a stale copy of each file in a cache, and checks little."""
    ranks = {}
    for number, line in enumerate(read_bytes(path).removeprefix(BOM_UTF8).splitlines(), start=1):
        if line.strip():
            try:
                token, rank = line.split()
                ranks[binascii.a2b_base64(token, strict_mode=True)] = int(rank)
            except ValueError:
                raise NoriaError(
                    f"{path} is damaged: line {number} is not a token in base64 and a rank"
                ) from None
    if sorted(ranks.values()) != list(range(len(ranks))):
        raise NoriaError(f"{path} is damaged: its ranks have a gap or a repeat")
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise NoriaError(f"{path} is damaged: it lacks a token for some single bytes")
    return ranks


def _stretches(text: str) -> Iterator[str]:
    start = 0
    if len(text) > LONGEST_RUN:
        for run in RUN.finditer(text):
            end = run.end()
            if (
                end - run.start() == LONGEST_RUN
                and end < len(text)
                and text[end].isspace() == run[0].isspace()
            ):
                yield text[start:end]
                start = end
    yield text[start:]


class TiktokenFile:
    def __init__(self, path: Path, config: TokenizerConfig, family: Family) -> None:
        self._ranks = _read_ranks(path)
        self.size = len(self._ranks)
        # Special tokens are counted on from the last rank, so a short file would give them wrong ids.
        last = self.size + len(family.appended) + family.reserved
        rows = config.model.get("padded_vocab_size") or config.model.get("vocab_size")
        if isinstance(rows, int) and (
            beyond := [token for token in config.end_ids() if last <= token < rows]
        ):
            raise NoriaError(
                f"{path} is cut short: it has {self.size} tokens, but the end token is {beyond[0]}"
            )
        self.roles: dict[str, str] = {}
        self.controls: dict[int, str] = {}
        self.adds_space = False
        self._composes = family.composes
        self._encoding = tiktoken.Encoding(
            path.name, pat_str=family.pattern or "", mergeable_ranks=self._ranks, special_tokens={}
        )

    def token_id(self, name: str) -> int | None:
        return self._ranks.get(name.encode())

    def token_bytes(self, token: int) -> bytes:
        return self._encoding.decode_single_token_bytes(token)

    def encode(self, text: str, first: bool) -> list[int]:
        text = unicodedata.normalize("NFC", text) if self._composes else text
        return [token for stretch in _stretches(text) for token in self._encoding.encode_ordinary(stretch)]
