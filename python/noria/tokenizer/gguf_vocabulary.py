"""The vocabulary inside a GGUF file. It gives the ids that llama.cpp gives."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path

from noria._core import NoriaError
from noria.gguf_file import GgufFile
from noria.tokenizer import byte_letters
from noria.tokenizer.gguf_splits import Split, find_split

KEY = "tokenizer.ggml."
ROLES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}
SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
ASCII_SPACES = " \t\n\r\v\f"


class Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def _split_of(file: GgufFile) -> Split | None:
    """None for SentencePiece."""
    model = file.get(KEY + "model", "")
    if model not in ("llama", "gpt2"):
        raise NoriaError(f"{file.path}: {KEY}model is {model!r:.80}, which Noria does not implement")
    return find_split(file) if model == "gpt2" else None


def check_kind(path: Path) -> None:
    """Refuses a tokenizer that Noria lacks, without loading it."""
    _split_of(GgufFile(path))


class GgufVocabulary:
    def __init__(self, file: GgufFile) -> None:
        split = _split_of(file)
        self._tokens = tokens = file.header.texts(KEY + "tokens")
        self._kinds = self._read_kinds(file)
        self._load(file, split)

        fallbacks = {} if split else SENTENCEPIECE_IDS
        ids = {role: file.get(f"{KEY}{role}_token_id", fallbacks.get(role, -1)) for role in ROLES}
        ids = {role: token for role, token in ids.items() if 0 <= token < len(tokens)}
        self.roles = {f"{ROLES[role]}_token": self._name(token) for role, token in ids.items()}
        adds_bos = file.get(KEY + "add_bos_token", split.adds_bos if split else True)
        self._start = [ids["bos"]] if adds_bos and "bos" in ids else []
        self._end = [ids["eos"]] if file.get(KEY + "add_eos_token", False) and "eos" in ids else []
        self._adds_space = not split and file.get(KEY + "add_space_prefix", True)

        whole = (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED)
        self._special = {
            self._name(i): i for i, kind in enumerate(self._kinds) if kind in whole and tokens[i]
        }
        longest_first = sorted(self._special, key=len, reverse=True)
        self._finder = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # No key says that Phi-3's marks swallow the spaces after them.
        is_phi3 = re.search("phi-?3", file.get("general.name", "").lower())
        self._stripping = self._special.keys() - {"<unk>", "<s>", "<|endoftext|>"} if is_phi3 else set()

    def _read_kinds(self, file: GgufFile) -> bytearray:
        count = len(self._tokens)
        kinds = file.header.numbers(KEY + "token_type") or [Kind.NORMAL] * count
        if not count or len(kinds) != count or not set(kinds) <= {0, *Kind}:
            raise NoriaError(
                f"{file.path}: {KEY}tokens and {KEY}token_type must give each token and its type"
            )
        result = bytearray(map(int, kinds))
        # Older converters left some end marks as ordinary text.
        for token in file.generation()["eos_token_id"]:
            if token < count and self._tokens[token].startswith((b"<", b"[")):
                result[token] = Kind.CONTROL
        return result

    def _load(self, file: GgufFile, split: Split | None) -> None:
        """Each library is imported only for its own kind of vocabulary."""
        self._encode_words: Callable[[str], list[int]]
        self._text_of: Callable[[bytes], bytes]
        if split:
            from noria.tokenizer import gguf_byte_pairs

            self._encode_words = gguf_byte_pairs.encoder(file, self._tokens, split)
            self._text_of = byte_letters.text_of
        else:
            from noria.tokenizer import gguf_pieces

            self._encode_words = gguf_pieces.encoder(file, self._tokens)
            self._text_of = gguf_pieces.text_of

    def _name(self, token: int) -> str:
        return self._tokens[token].decode(errors="replace")

    def token_id(self, name: str) -> int | None:
        """Finds only special tokens."""
        return self._special.get(name)

    def encode(self, text: str, add_start: bool) -> list[int]:
        ids: list[int] = []
        position, strips = 0, False
        for found in self._finder.finditer(text):
            ids += [*self._encode_stretch(text[position : found.start()], strips), self._special[found[0]]]
            position, strips = found.end(), found[0] in self._stripping
        ids += self._encode_stretch(text[position:], strips)
        if not add_start:
            return ids
        return (ids if ids[:1] == self._start else self._start + ids) + self._end

    def _encode_stretch(self, text: str, strips: bool) -> list[int]:
        text = text.lstrip(ASCII_SPACES) if strips else text
        return self._encode_words(" " + text if self._adds_space else text) if text else []

    def encode_message(self, text: str) -> list[int]:
        return self._encode_stretch(text, strips=False)

    def decode(self, token_ids: Sequence[int]) -> str:
        text = b"".join(map(self.token_bytes, token_ids)).decode(errors="replace")
        return text.removeprefix(" ") if self._adds_space else text

    def token_bytes(self, token: int) -> bytes:
        kind = self._kinds[token] if token < len(self._tokens) else Kind.UNUSED
        if kind == Kind.USER_DEFINED:
            return self._tokens[token].replace("▁".encode(), b" ")
        return self._text_of(self._tokens[token]) if kind in (Kind.NORMAL, Kind.BYTE) else b""
