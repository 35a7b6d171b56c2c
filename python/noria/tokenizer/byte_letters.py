"""The letters in which byte-level vocabularies spell their tokens."""

# Visible bytes stand for themselves, and the others take the characters from 256 in turn.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): bytes([byte]) for byte in _VISIBLE} | {
    chr(code): bytes([byte]) for code, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}), 256)
}


def text_of(token: bytes) -> bytes:
    return b"".join(_BYTE_OF.get(letter) or letter.encode() for letter in token.decode(errors="replace"))
