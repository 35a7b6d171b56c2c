"""Text to token ids and back, from whichever vocabulary file a checkpoint has."""

from noria.tokenizer.tokenizer import Tokenizer

__all__ = ["Tokenizer"]
