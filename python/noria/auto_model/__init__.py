"""The shape of interface that AirLLM and transformers have, as a thin adapter on LLM."""

from noria.auto_model.model import AutoModel

__all__ = ["AutoModel"]
