"""Reads tokenizer.json as transformers does: a named class overrules the file on how text is split."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from noria._core import NoriaError
from noria.answer_text import REPLACEMENT
from noria.files import read_bytes
from noria.sizes import MiB
from noria.tokenizer.byte_letters import text_of
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import AS_WRITTEN_TYPES, GEMMA_TYPES
from noria.tokenizer.patterns import QWEN, QWEN_3_5

LARGEST_FILE = 256 * MiB

# These model types have their class whatever the checkpoint declares.
FORCED_CLASSES = {
    "qwen2": "Qwen2Tokenizer",
    **dict.fromkeys(["qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"], "Qwen3_5Tokenizer"),
    **dict.fromkeys(AS_WRITTEN_TYPES, ""),
}
# These have theirs when it declares none.
DEFAULT_CLASSES = {
    "qwen3_5_text": "Qwen3_5Tokenizer",
    **dict.fromkeys(["qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next"], "Qwen2Tokenizer"),
    **dict.fromkeys(["gpt2", "phi"], "GPT2Tokenizer"),
    **dict.fromkeys(GEMMA_TYPES, "GemmaTokenizer"),
}
DEFAULT_ROLES = {
    "LlamaTokenizer": {
        f"{role}_token": name for role, name in (("bos", "<s>"), ("eos", "</s>"), ("unk", "<unk>"))
    },
    "GemmaTokenizer": {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
    **dict.fromkeys(
        ["GPT2Tokenizer", "CodeGenTokenizer"], dict.fromkeys(["bos_token", "eos_token"], "<|endoftext|>")
    ),
    **dict.fromkeys(
        ["Qwen2Tokenizer", "Qwen3_5Tokenizer"],
        dict.fromkeys(["eos_token", "unk_token", "pad_token"], "<|endoftext|>"),
    ),
}


class JsonVocabulary:
    def __init__(self, path: Path, config: TokenizerConfig) -> None:
        self._path = path
        self._tokenizer = self._ask(
            tokenizers.Tokenizer.from_buffer, read_bytes(path, LARGEST_FILE).removeprefix(BOM_UTF8)
        )
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

        name = self._named_class(config)
        defaults = DEFAULT_ROLES.get(name, {})
        self.roles = config.roles(defaults)
        if name:
            self._split_as_named_class(name, config)
        self._add_tokens(config, defaults)

    def _ask(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """The library finds some damage only in use. It raises a bare Exception for that, or panics."""
        try:
            return function(*arguments, **options)
        except BaseException as error:
            if type(error).__name__ not in ("Exception", "ValueError", "PanicException"):
                raise
            raise NoriaError(f"cannot read {self._path}: {str(error)[:300]}") from None

    def _checked(self, ids: list[int]) -> list[int]:
        if (largest := max(ids, default=0)) >= 1 << 31:
            raise NoriaError(f"{self._path} is damaged: it has the token id {largest}")
        return ids

    def _named_class(self, config: TokenizerConfig) -> str:
        """Empty where the file is used as it is written."""
        name = FORCED_CLASSES.get(
            config.model_type, config.class_name or DEFAULT_CLASSES.get(config.model_type)
        )
        # DeepSeek declares LlamaTokenizer for a byte-level file.
        misnamed = (
            name == "LlamaTokenizer"
            and "ByteLevel" in f"{self._tokenizer.pre_tokenizer}{self._tokenizer.decoder}"
        )
        is_bpe = isinstance(self._tokenizer.model, tokenizers.models.BPE)
        return name if name in DEFAULT_ROLES and is_bpe and not misnamed else ""

    def _split_as_named_class(self, name: str, config: TokenizerConfig) -> None:
        tokenizer = self._tokenizer
        spaced = config.settings.get("add_prefix_space")
        from_pieces = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.model.ignore_merges = False
        tokenizer.model.byte_fallback = name in ("LlamaTokenizer", "GemmaTokenizer")
        tokenizer.normalizer = None
        tokenizer.decoder = decoders.ByteLevel()
        if name == "LlamaTokenizer":
            scheme = "never" if spaced is False else "always" if config.settings.get("legacy") else "first"
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
            tokenizer.decoder = decoders.Sequence([*from_pieces, decoders.Strip(" ", int(scheme != "never"))])
        elif name == "GemmaTokenizer":
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
            tokenizer.pre_tokenizer = None
            tokenizer.decoder = decoders.Sequence(from_pieces)
        elif name in ("Qwen2Tokenizer", "Qwen3_5Tokenizer"):
            pattern = tokenizers.Regex(QWEN if name == "Qwen2Tokenizer" else QWEN_3_5)
            tokenizer.normalizer = normalizers.NFC()
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
                [
                    pre_tokenizers.Split(pattern, "isolated"),
                    pre_tokenizers.ByteLevel(add_prefix_space=bool(spaced), use_regex=False),
                ]
            )
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(spaced))

    def _add_tokens(self, config: TokenizerConfig, defaults: dict[str, str]) -> None:
        """tokenizer_config.json may add tokens to the file's, or change how they match."""
        listed = config.added_tokens() if "added_tokens_decoder" in config.settings else {}
        tokens = [listed[index] for index in sorted(listed)]
        known = {token.content for token in (*tokens, *self._tokenizer.get_added_tokens_decoder().values())}
        tokens += [token for token in config.special_tokens(defaults) if token.content not in known]
        self._tokenizer.add_tokens([tokenizers.AddedToken(**asdict(token)) for token in tokens])

    def token_id(self, name: str) -> int | None:
        token = self._tokenizer.token_to_id(name)
        return None if token is None else self._checked([token])[0]

    def encode(self, text: str, add_start: bool) -> list[int]:
        has_start = "bos_token" in self.roles and text.startswith(self.roles["bos_token"])
        encoding = self._ask(self._tokenizer.encode, text, add_special_tokens=add_start and not has_start)
        return self._checked(encoding.ids)

    def encode_message(self, text: str) -> list[int]:
        return self.encode(text, add_start=False)

    def token_bytes(self, token: int) -> bytes:
        # The library decodes only to text, and may drop the space at its start.
        once, twice = self.decode([token]), self.decode([token, token])
        if REPLACEMENT not in twice:
            return twice[len(once) :].encode()
        name: str = self._tokenizer.id_to_token(token)
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", name):
            return bytes.fromhex(byte[1])
        return text_of(name.encode()) if REPLACEMENT not in name else twice[len(once) :].encode()

    def decode(self, token_ids: Sequence[int]) -> str:
        text: str = self._ask(self._tokenizer.decode, token_ids, skip_special_tokens=True)
        return text
