"""Noria's tokenizer behind transformers' interface, for checkpoints whose own is code that they carry."""

from itertools import groupby
from pathlib import Path
from typing import Any

import transformers

from noria._core import NoriaError
from noria.files import vocabulary_file
from noria.tokenizer import Tokenizer
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import find_family

ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
SETTINGS = ("padding_side", "model_max_length")


class OwnTokenizer(transformers.PreTrainedTokenizer):  # type: ignore[misc]
    def __init__(self, own: Tokenizer, folder: Path, size: int) -> None:
        config = TokenizerConfig(folder)
        vocabulary = own._vocabulary
        roles = {role: name for role, name in vocabulary.roles.items() if role in ROLES}
        marks = [
            *roles.values(),
            *find_family(vocabulary_file(folder) or folder, config).appended,
            *(token.content for token in config.added_tokens().values()),
        ]
        self._own = own
        self._marks = {token: name for name in marks for token in own.unwritten_tokens([name])}
        self._ids = {own.token_bytes(token).decode(errors="backslashreplace"): token for token in range(size)}
        self._ids.pop("", None)
        self._ids |= {name: token for token, name in self._marks.items()}
        # A token that has no text, or that of another, still needs a name of its own.
        self._ids |= {f"<|token_{token}|>": token for token in set(range(size)) - set(self._ids.values())}
        self._names = {token: name for name, token in self._ids.items()}
        super().__init__(
            **{role: name for role, name in roles.items() if name in self._ids},
            **{name: config.settings[name] for name in SETTINGS if name in config.settings},
            extra_special_tokens=list(self._marks.values()),
            chat_template=own.template_source or None,
            name_or_path=str(folder),
        )

    @property
    def vocab_size(self) -> int:
        return len(self._ids)

    def get_vocab(self) -> dict[str, int]:
        return {**self._ids, **self._added_tokens_encoder}

    def tokenize(self, text: str, **options: Any) -> list[str]:
        return [self._names[token] for token in self._own.encode(text, add_start=False)]

    def build_inputs_with_special_tokens(
        self, first: list[int], second: list[int] | None = None
    ) -> list[int]:
        start, end = self._surroundings()
        return [*start, *first, *(second or []), *end]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        runs = groupby(self.convert_tokens_to_ids(tokens), self._marks.__contains__)
        return "".join(
            "".join(map(self._marks.__getitem__, run)) if are_marks else self._own.decode(list(run))
            for are_marks, run in runs
        )

    def save_vocabulary(self, *arguments: Any, **options: Any) -> tuple[str, ...]:
        raise NoriaError(f"this tokenizer cannot be saved; copy its files from {self.name_or_path}")

    def _surroundings(self) -> tuple[list[int], list[int]]:
        """The tokens that the model puts before and after a text."""
        bare, whole = (self._own.encode("a", add_start) for add_start in (False, True))
        first = whole.index(bare[0])
        return whole[:first], whole[first + len(bare) :]

    def _convert_token_to_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def _convert_id_to_token(self, index: int) -> str:
        return self._names[index]
