"""What every kind of vocabulary file provides."""

from collections.abc import Sequence
from typing import Protocol


class Vocabulary(Protocol):
    roles: dict[str, str]
    """Such as {"eos_token": "</s>"}."""

    def token_id(self, name: str) -> int | None: ...

    def encode(self, text: str, add_start: bool) -> list[int]:
        """With `add_start`, adds the model's start tokens, unless the text opens with them already."""

    def encode_message(self, text: str) -> list[int]:
        """Encodes one stretch of text in a built-in chat format."""

    def token_bytes(self, token: int) -> bytes: ...

    def decode(self, token_ids: Sequence[int]) -> str:
        """Special tokens, and ids that have no token, give no text."""
