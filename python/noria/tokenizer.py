"""Turns prompts into the token ids that transformers gives them, and ids back into text."""

from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from noria._core import NoriaError
from noria.chat_template import ChatTemplate
from noria.files import read_json

# Tokenising takes a few hundred bytes for each byte of text, so long texts are first counted in pieces.
PIECE_CHARACTERS = 4096
BYTES_PER_TEXT_BYTE = 320
# A cut between two pieces can add this many tokens, at a generous guess.
TOKENS_PER_CUT = 16


def _token_text(entry: Any) -> str | None:
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(path.read_bytes().removeprefix(BOM_UTF8))
        except Exception as error:  # The library raises nothing narrower.
            raise NoriaError(f"cannot read {path}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

        config = read_json(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in config:
            config |= read_json(folder / "special_tokens_map.json")
        special = {
            name: text
            for name, entry in config.items()
            if name.endswith("_token") and (text := _token_text(entry)) is not None
        }
        self._start = special.get("bos_token")
        end = self._tokenizer.token_to_id(special.get("eos_token", ""))
        self.end_tokens: list[int] = [] if end is None else [end]
        self.template = ChatTemplate.find(folder, special)
        self._split_as_named_class(config)

    def _split_as_named_class(self, config: Mapping[str, Any]) -> None:
        """In transformers, the class that the config names overrules tokenizer.json on how text is split."""
        name = str(config.get("tokenizer_class")).removesuffix("Fast")
        splitters = tokenizers.pre_tokenizers
        if name == "GPT2Tokenizer":
            splitter = splitters.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))
        elif name == "LlamaTokenizer" and getattr(self._tokenizer.model, "byte_fallback", False):
            scheme = "always" if config.get("legacy") else "first"
            spaced = config.get("add_prefix_space") is not False
            splitter = splitters.Metaspace(prepend_scheme=scheme if spaced else "never", split=False)
        else:
            return
        self._tokenizer.normalizer = None
        self._tokenizer.pre_tokenizer = splitter

    def fewest_tokens(self, text: str, enough: int) -> int:
        """A lower bound on a text's tokens, found in little memory. Counting stops past `enough`.

        Raises UnicodeError for text that has no UTF-8 form.
        """
        count = 0
        for start in range(0, len(text), PIECE_CHARACTERS):
            piece = text[start : start + PIECE_CHARACTERS]
            piece.encode()
            if len(piece) == PIECE_CHARACTERS:
                count += len(self.encode(piece, False)) - TOKENS_PER_CUT
            if count > enough:
                break
        return count

    @staticmethod
    def working_bytes(text: str) -> int:
        return len(text.encode()) * BYTES_PER_TEXT_BYTE

    def unwritten_tokens(self, names: Sequence[str]) -> list[int]:
        """The special tokens among these names, which never show in decoded text."""
        tokens = (self._tokenizer.token_to_id(name) for name in names if name.isprintable())
        return [token for token in tokens if token is not None and not self.decode([token, token])]

    def encode(self, text: str, add_start: bool) -> list[int]:
        """With `add_start`, adds the model's start token, unless the text opens with it already."""
        has_start = bool(self._start) and text.startswith(self._start or "")
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=add_start and not has_start).ids
        return ids

    def decode(self, token_ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(token_ids, skip_special_tokens=True)
        return text
