"""Makes a SentencePiece model of a GGUF's tokens and scores."""

import re
import struct
from array import array
from collections.abc import Callable

from noria._core import NoriaError
from noria.gguf_file import GgufFile
from noria.tokenizer.sentencepiece_file import load_model

BYTE_TOKEN = re.compile(rb"<0x([0-9A-F]{2})>")
NORMAL, UNKNOWN, BYTE = 1, 2, 6
UNKNOWN_PIECE = "\uffffunknown".encode()

# trainer_spec { model_type: BPE, byte_fallback: true }
# normalizer_spec { add_dummy_prefix: false, remove_extra_whitespaces: false }
SETTINGS = b"\x12\x05\x18\x02\x98\x02\x01" + b"\x1a\x04\x18\x00\x20\x00"


def _field(data: bytes) -> bytes:
    """Field 1 of a protocol buffer."""
    head, size = bytearray(b"\x0a"), len(data)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(head) + bytes([size]) + data


def _piece(text: bytes, score: float, kind: int) -> bytes:
    return _field(_field(text) + struct.pack("<BfBB", 0x15, score, 0x18, kind))


def encoder(file: GgufFile, tokens: list[bytes]) -> Callable[[str], list[int]]:
    """The library wants distinct pieces, every byte and one unknown, so its ids are not the file's."""
    scores = file.header.numbers("tokenizer.ggml.scores") or [0.0] * len(tokens)
    if len(scores) != len(tokens) or max(map(abs, scores)) > 3e38:
        raise NoriaError(f"{file.path}: tokenizer.ggml.scores must give one score for each token")
    id_of = {text: token for token, text in enumerate(tokens)}
    unknown = file.get("tokenizer.ggml.unknown_token_id", 0)
    ids = array("q", [unknown if 0 <= unknown < len(tokens) else 0])
    model = bytearray(SETTINGS + _piece(UNKNOWN_PIECE, 0, UNKNOWN))
    for byte in range(256):
        name = b"<0x%02X>" % byte
        ids.append(id_of.pop(name, id_of.get(bytes([byte]), ids[0])))
        model += _piece(name, 0, BYTE)
    for text, token in id_of.items():
        if text and b"\0" not in text and text.decode(errors="ignore").encode() == text:
            ids.append(token)
            model += _piece(text, scores[token], NORMAL)
    processor = load_model(file.path, bytes(model))
    return lambda text: [ids[own] for own in processor.encode(text)]


def text_of(token: bytes) -> bytes:
    byte = BYTE_TOKEN.fullmatch(token)
    return bytes([int(byte[1], 16)]) if byte else token.replace("▁".encode(), b" ")
