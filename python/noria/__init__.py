"""Runs language models far larger than memory, from their published files."""

from noria._core import DivergedError, NoriaError, ShortageError
from noria.auto_model import AutoModel
from noria.completion import Completion, Stream
from noria.llm import LLM
from noria.scoring import Score
from noria.training import Trainer, TrainResult, train

__all__ = [
    "LLM",
    "AutoModel",
    "Completion",
    "DivergedError",
    "NoriaError",
    "Score",
    "ShortageError",
    "Stream",
    "TrainResult",
    "Trainer",
    "train",
]
