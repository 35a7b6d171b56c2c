"""Puts special tokens around a SentencePiece or tiktoken file, which encodes only plain text."""

import re
from collections.abc import Sequence
from typing import Protocol

from noria._core import NoriaError
from noria.tokenizer.config import AddedToken, TokenizerConfig
from noria.tokenizer.families import Family


class BareFile(Protocol):
    size: int
    roles: dict[str, str]
    controls: dict[int, str]
    """The file's own special tokens."""
    adds_space: bool
    """Encoding puts a space before the text."""

    def token_id(self, name: str) -> int | None: ...

    def token_bytes(self, token: int) -> bytes: ...

    def encode(self, text: str, first: bool) -> list[int]:
        """`first` is false for text that follows an added token."""


class BareVocabulary:
    def __init__(self, file: BareFile, config: TokenizerConfig, family: Family) -> None:
        self._file = file
        self.roles = config.roles(file.roles)

        names = {
            index: f"<|reserved_token_{index}|>" for index in range(file.size, file.size + family.reserved)
        }
        self._added = {
            index: AddedToken(name, special=True) for index, name in (file.controls | names).items()
        }
        special = {token.content: token for token in config.special_tokens(file.roles)}
        for name, token in special.items():
            if (index := file.token_id(name)) is not None:
                self._added[index] = token
        self._added |= config.added_tokens()
        # ChatGLM 3 lists these as not special, though they are never meant to show.
        self._added |= {
            i: AddedToken(name, special=True) for i, name in enumerate(family.appended, file.size)
        }
        self._ids = {token.content: index for index, token in self._added.items()}
        self._hidden = {
            index for index, token in self._added.items() if token.special or token.content in special
        }

        written = sorted(self._ids.keys() - family.words, key=len, reverse=True)
        self._finder = re.compile("|".join(self._pattern(name) for name in written) or "(?!)")

        bos = ["bos_token"] if config.settings.get("add_bos_token", True) else []
        eos = ["eos_token"] if config.settings.get("add_eos_token") else []
        start = self._named(bos) if family.start is None else family.start
        self._start_text = "".join(start)
        self._start = [self._needed(name, config) for name in start]
        self._end = [self._needed(name, config) for name in self._named(eos)]

    def _pattern(self, name: str) -> str:
        return (
            rf"(?<!\w){re.escape(name)}(?!\w)"
            if self._added[self._ids[name]].single_word
            else re.escape(name)
        )

    def _named(self, roles: list[str]) -> tuple[str, ...]:
        return tuple(self.roles[role] for role in roles if role in self.roles)

    def _needed(self, name: str, config: TokenizerConfig) -> int:
        if (token := self.token_id(name)) is None:
            raise NoriaError(f"{config.folder / 'tokenizer_config.json'} names {name}, which is not a token")
        return token

    def token_id(self, name: str) -> int | None:
        return self._ids[name] if name in self._ids else self._file.token_id(name)

    def encode(self, text: str, add_start: bool) -> list[int]:
        has_start = bool(self._start) and text.startswith(self._start_text)
        ids = list(self._start) if add_start or has_start else []
        position = len(self._start_text) if has_start else 0
        strips_after = has_start and self._added[ids[-1]].rstrip
        for found in self._finder.finditer(text, position):
            index = self._ids[found[0]]
            words = text[position : found.start()]
            words = words.lstrip() if strips_after else words
            words = words.rstrip() if self._added[index].lstrip else words
            ids += [*self._file.encode(words, first=position == 0), index]
            position, strips_after = found.end(), self._added[index].rstrip
        ids += self._file.encode(
            text[position:].lstrip() if strips_after else text[position:], first=position == 0
        )
        return ids + self._end if add_start else ids

    def encode_message(self, text: str) -> list[int]:
        return self._file.encode(text, first=True)

    def decode(self, token_ids: Sequence[int]) -> str:
        text = b"".join(map(self.token_bytes, token_ids)).decode(errors="replace")
        return text.removeprefix(" ") if self._file.adds_space else text

    def token_bytes(self, token: int) -> bytes:
        if token in self._hidden:
            return b""
        if token in self._added:
            return self._added[token].content.replace("▁", " ").encode(errors="replace")
        return self._file.token_bytes(token) if token < self._file.size else b""
