"""Runs language models far larger than memory, from their published files."""

from noria._core import NoriaError, ShortageError
from noria.auto_model import AutoModel
from noria.completion import Completion, Stream
from noria.llm import LLM
from noria.scoring import Score

__all__ = ["LLM", "AutoModel", "Completion", "NoriaError", "Score", "ShortageError", "Stream"]
