"""Makes a byte-level BPE tokenizer of a GGUF's tokens and merges."""

from collections.abc import Callable

import tokenizers
from tokenizers import pre_tokenizers

from noria._core import NoriaError
from noria.gguf_file import GgufFile
from noria.tokenizer.gguf_splits import Split


def _model(file: GgufFile, tokens: list[bytes], split: Split) -> tokenizers.models.BPE:
    names = [text.decode(errors="replace") for text in tokens]
    ids = {name: token for token, name in enumerate(names)}
    listed = file.header.texts("tokenizer.ggml.merges")
    if not listed:
        raise NoriaError(f"{file.path}: tokenizer.ggml.merges is missing")
    # The pairs share the tokens' strings, and each line is freed once it is read.
    merges = []
    while listed:
        left, _, right = listed.pop().decode(errors="replace").partition(" ")
        if left in ids and right in ids and left + right in ids:
            merges.append((names[ids[left]], names[ids[right]]))
    merges.reverse()
    return tokenizers.models.BPE(ids, merges, ignore_merges=split.prefers_whole_words)


def encoder(file: GgufFile, tokens: list[bytes], split: Split) -> Callable[[str], list[int]]:
    tokenizer = tokenizers.Tokenizer(_model(file, tokens, split))
    cuts = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in split.patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [*cuts, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    return lambda text: tokenizer.encode(text).ids
