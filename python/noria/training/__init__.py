"""Tunes a LoRA: a whole run from a file, or a step at a time."""

from noria.training.entry import train
from noria.training.loop import TrainResult
from noria.training.trainer import Trainer

__all__ = ["TrainResult", "Trainer", "train"]
