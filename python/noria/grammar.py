"""Keeps an answer to a JSON schema, through llguidance."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from noria._core import NoriaError, format_size
from noria.json_size import size_of
from noria.sizes import MiB

if TYPE_CHECKING:
    from noria.tokenizer import Tokenizer

LARGEST_SCHEMA = MiB // 4

# llguidance follows references on the stack, and overflows it after some thousands of steps.
LONGEST_PATH = 2000
REFERENCE = re.compile(r'"\$ref": "(?:[^"\\]|\\.)*')

# Free white space would let a model pad for ever.
SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

# Its long errors quote the answer.
LIMITS = LLParserLimits(verbose_errors=False)


def grammar_bytes(vocabulary: int) -> int:
    """The library, its tree of all tokens, and the parsers of the requests that are open."""
    return 48 * MiB + 400 * vocabulary


def _close_objects(schema: Any) -> None:
    """Keeps objects to the members that they list, unless they ask for more. A model would go on for ever."""
    if not isinstance(schema, dict) or not isinstance(members := schema.get("properties", {}), dict):
        return
    required = schema.get("required", [])
    is_plain = not schema.keys() & {"anyOf", "oneOf", "$ref", "minProperties", "patternProperties"}
    if (
        "properties" in schema
        and is_plain
        and isinstance(required, list)
        and {*map(str, required)} <= members.keys()
    ):
        schema.setdefault("additionalProperties", False)
    inner = [*members.values(), schema.get("items"), schema.get("additionalProperties")]
    for key in ("$defs", "definitions", "prefixItems", *(["anyOf"] if not members and not required else [])):
        value = schema.get(key)
        inner += value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    for part in inner:
        _close_objects(part)


class _Words:
    """A vocabulary as llguidance takes it. Tokens that give no text count as special, and so never match."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end_tokens[0]
        self.tokens = [b"" if token in end_tokens else tokenizer.token_bytes(token) for token in range(size)]
        self.special_token_ids = [token for token, text in enumerate(self.tokens) if not text]
        for token in self.special_token_ids:
            self.tokens[token] = b"<[%d]>" % token
        self._single = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}

    def __call__(self, text: bytes) -> list[int]:
        """Spells what the schema dictates, with no space put before it and no special token."""
        tokens = self._tokenizer.encode_inside(text.decode())
        if b"".join(map(self._tokenizer.token_bytes, tokens)) == text:
            return tokens
        return [self._single[byte] for byte in text if byte in self._single]


@dataclass(frozen=True)
class Grammar:
    matcher: LLMatcher
    starts_after: list[int]
    free_mask: bytes
    """Until then: any token that does not end the answer."""

    def start(self) -> Guide:
        return Guide(self)


class Guide:
    """Follows one answer."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._matcher = grammar.matcher.deep_copy()
        self._recent: list[int] = []

    def follow(self, tokens: Sequence[int]) -> bytes:
        """Takes the answer's new tokens, and returns a bit for each token that may come next."""
        awaited = self._grammar.starts_after
        for token in tokens:
            if self._recent == awaited:
                self._matcher.consume_token(token)
            else:
                self._recent = [*self._recent, token][-len(awaited) :]
        if self._recent != awaited:
            return self._grammar.free_mask
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise NoriaError(f"the JSON schema cannot be followed: {self._matcher.get_error()}")
        return mask


class Grammars:
    def __init__(self, tokenizer: Tokenizer, size: int, end_tokens: list[int]) -> None:
        self._tokenizer = tokenizer
        end_tokens = [token for token in end_tokens if token < size]
        self._words = LLTokenizer(TokenizerWrapper(_Words(tokenizer, size, end_tokens)), size, end_tokens)
        free = (1 << size) - 1 - sum(1 << token for token in end_tokens)
        self._free_mask = free.to_bytes(size // 8 + 1, "little")
        self._matcher_for = lru_cache(4)(self._make_matcher)

    def compile(self, schema: Any, starts_after: str | None) -> Grammar:
        try:
            text = json.dumps(schema, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            raise NoriaError("the JSON schema is not plain JSON data") from None
        if not isinstance(schema, dict) or len(text) > LARGEST_SCHEMA:
            raise NoriaError(f"a JSON schema must be an object of at most {format_size(LARGEST_SCHEMA)}")
        awaited = self._tokenizer.encode_inside(starts_after) if starts_after else []
        return Grammar(self._matcher_for(text), awaited, self._free_mask)

    def _make_matcher(self, text: str) -> LLMatcher:
        try:
            schema = json.loads(text)
            if (len(set(REFERENCE.findall(text))) + 1) * size_of(schema).depth > LONGEST_PATH:
                raise ValueError(f"its depth times the number of its references is over {LONGEST_PATH}")
            if '"allOf"' not in text:  # Its parts list members for each other.
                _close_objects(schema)
            grammar = LLMatcher.grammar_from_json_schema(
                schema, SPACING, {"lenient": False, "coerce_one_of": False}
            )
        except (ValueError, RecursionError) as error:
            raise NoriaError(f"the JSON schema cannot be used: {error}") from None
        matcher = LLMatcher(self._words, grammar, log_level=0, limits=LIMITS)
        if matcher.is_error():
            raise NoriaError(f"the JSON schema cannot be used: {matcher.get_error():.400}")
        return matcher
