"""Turns prompts into token ids, and ids back into text."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from noria._core import NoriaError
from noria.answer_text import CHANNEL_MARKS, ChannelDetokenizer, Detokenizer
from noria.chat_template import ChatTemplate
from noria.files import NO_VOCABULARY, vocabulary_file
from noria.gguf_file import GgufFile
from noria.tokenizer.bare_vocabulary import BareVocabulary
from noria.tokenizer.chat_formats import ChatFormat, Parts
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import Family, find_family
from noria.tokenizer.gguf_vocabulary import GgufVocabulary
from noria.tokenizer.pieces import Encode, encode_in_pieces
from noria.tokenizer.vocabulary import Vocabulary

# A text with nowhere to cut it exactly is first counted in rough pieces, in case it is far too long.
PIECE_CHARACTERS = 4096
BYTES_PER_TEXT_BYTE = 320
# A cut between two pieces can add this many tokens, at a generous guess.
TOKENS_PER_CUT = 16
VOCABULARY_PROBES = 200


def _read_vocabulary(path: Path, config: TokenizerConfig, family: Family) -> Vocabulary:
    """Each library is imported only for its own kind of file."""
    if path.name == "tokenizer.json":
        from noria.tokenizer.json_vocabulary import JsonVocabulary

        return JsonVocabulary(path, config)
    if family.pattern:
        from noria.tokenizer.tiktoken_file import TiktokenFile

        return BareVocabulary(TiktokenFile(path, config, family), config, family)
    from noria.tokenizer.sentencepiece_file import SentencePieceFile

    return BareVocabulary(SentencePieceFile(path, config, family), config, family)


def same_vocabulary(probes: Sequence[str], others: Sequence[str]) -> bool:
    """Converters disagree about a few special and unused tokens."""
    return sum(a.strip() != b.strip() for a, b in zip(probes, others, strict=True)) <= len(probes) // 10


class Tokenizer:
    def __init__(self, folder: Path, adapter: Path | None = None) -> None:
        """An adapter's chat template takes the place of the model's."""
        path = vocabulary_file(folder)
        if path is None:
            raise NoriaError(f"{folder} {NO_VOCABULARY}")
        self._vocabulary: Vocabulary
        self.end_tokens: list[int]
        self.template: ChatTemplate | ChatFormat | None
        if folder.is_file():
            self._read_gguf(GgufFile(folder))
        else:
            self._read_folder(folder, path)
        if adapter:
            self.template = ChatTemplate.find(adapter, self._vocabulary.roles) or self.template
        self._channel_marks = self.unwritten_tokens(CHANNEL_MARKS)
        self.has_channels = len(self._channel_marks) == len(CHANNEL_MARKS)

    def _read_gguf(self, file: GgufFile) -> None:
        self._vocabulary = GgufVocabulary(file)
        self.end_tokens = file.generation()["eos_token_id"]
        source = file.get("tokenizer.chat_template", "")
        self.template = ChatTemplate(source, file.path, self._vocabulary.roles) if source else None

    def _read_folder(self, folder: Path, path: Path) -> None:
        config = TokenizerConfig(folder)
        family = find_family(path, config)
        self._vocabulary = vocabulary = _read_vocabulary(path, config, family)
        self.end_tokens = self._token_ids([vocabulary.roles.get("eos_token", ""), *family.ends])
        self.template = ChatTemplate.find(folder, vocabulary.roles)
        if self.template is None and family.chat:
            self.template = family.chat(config, vocabulary)

    def _token_ids(self, names: Sequence[str]) -> list[int]:
        tokens = (self._vocabulary.token_id(name) for name in names if name and name.isprintable())
        return [token for token in tokens if token is not None]

    @property
    def template_source(self) -> str:
        """Empty for a built-in chat format, or for none."""
        return self.template.source if isinstance(self.template, ChatTemplate) else ""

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

    def unwritten_tokens(self, names: Sequence[str]) -> list[int]:
        """The special tokens among these names, which never show in decoded text."""
        return [token for token in self._token_ids(names) if not self.decode([token, token])]

    def encode(
        self,
        prompt: str | Parts,
        add_start: bool,
        reserve: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ) -> list[int]:
        """With `add_start`, text gets the model's start tokens, unless it opens with them already.

        Each step runs inside `reserve`, which is told how much working memory it may take.
        """

        def reserving(encode: Callable[..., list[int]], *options: bool) -> Encode:
            def step(text: str) -> list[int]:
                with reserve(len(text.encode()) * BYTES_PER_TEXT_BYTE):
                    return encode(text, *options)

            return step

        if isinstance(prompt, str):
            encode = self._vocabulary.encode
            return encode_in_pieces(
                prompt, reserving(encode, False), reserving(encode, True) if add_start else None
            )
        message = reserving(self._vocabulary.encode_message)
        parts = (encode_in_pieces(part, message) if isinstance(part, str) else [part] for part in prompt)
        return [token for part in parts for token in part]

    def encode_inside(self, text: str) -> list[int]:
        """As in the middle of a text, where no space is put before it."""
        return self.encode("\x02" + text, False)[len(self.encode("\x02", False)) :]

    def token_bytes(self, token: int) -> bytes:
        """What it adds to a text, which may be part of a character. Special tokens add nothing."""
        return self._vocabulary.token_bytes(token)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._vocabulary.decode(token_ids)

    def probes(self, size: int) -> list[str]:
        """The texts of some tokens from all over a vocabulary of this size, for `same_vocabulary`."""
        return [self.decode([token]) for token in range(0, size, -(-size // VOCABULARY_PROBES))]

    def detokenizer(self, preceding: Sequence[int]) -> Detokenizer:
        """For an answer that continues the text of `preceding`."""
        if self.has_channels:
            return ChannelDetokenizer(self.decode, preceding, self._channel_marks)
        return Detokenizer(self.decode, preceding)
