"""Reads a SentencePiece model."""

from pathlib import Path

from sentencepiece import SentencePieceProcessor, SetMinLogLevel

from noria._core import NoriaError
from noria.files import read_bytes
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.families import AS_WRITTEN_TYPES, Family

# normalizer_spec { add_dummy_prefix: false }. Protocol buffers merge when they are joined.
WITHOUT_SPACE = b"\x1a\x02\x18\x00"


def load_model(path: Path, data: bytes) -> SentencePieceProcessor:
    SetMinLogLevel(2)  # Errors only: InternLM's files draw a harmless warning about a null piece.
    model = SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(data)
        model.id_to_piece(list(range(model.get_piece_size())))  # Fails on a piece that is not UTF-8.
    except (RuntimeError, ValueError) as error:
        raise NoriaError(f"{path} is damaged, or is not a SentencePiece file: {str(error).strip()}") from None
    return model


class SentencePieceFile:
    def __init__(self, path: Path, config: TokenizerConfig, family: Family) -> None:
        data = read_bytes(path)
        model = load_model(path, data)
        self.size = model.get_piece_size()
        self.controls = {
            token: model.id_to_piece(token)
            for token in range(self.size)
            if model.is_control(token) or model.is_unknown(token)
        }
        roles = {"bos_token": model.bos_id(), "eos_token": model.eos_id(), "unk_token": model.unk_id()}
        self.roles = {role: model.id_to_piece(token) for role, token in roles.items() if token >= 0}

        self.adds_space = model.normalize("a").startswith("▁")
        self._model = self._unspaced = model
        self._spaces_all = self._doubles_space = True
        if self.adds_space and family.places_space:
            as_written = config.model_type in AS_WRITTEN_TYPES
            self._unspaced = load_model(path, data + WITHOUT_SPACE)
            self._spaces_all = bool(config.settings.get("legacy", as_written))
            self._doubles_space = as_written and self._spaces_all
            if config.settings.get("add_prefix_space") is False and not as_written:
                self._model, self.adds_space = self._unspaced, False

    def token_id(self, name: str) -> int | None:
        token = self._model.piece_to_id(name)
        return token if self._model.id_to_piece(token) == name else None

    def token_bytes(self, token: int) -> bytes:
        piece = self._model.id_to_piece(token)
        return bytes.fromhex(piece[3:5]) if self._model.is_byte(token) else piece.replace("▁", " ").encode()

    def encode(self, text: str, first: bool) -> list[int]:
        spaced = (first or self._spaces_all) and (self._doubles_space or not text.startswith((" ", "▁")))
        ids: list[int] = (self._model if spaced else self._unspaced).encode(text)
        return ids
