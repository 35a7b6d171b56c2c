"""Finds what a model's name stands for, and whether a copy of it is current."""

import os

from noria._core import NoriaError
from noria.compression.copies import Copy, Record
from noria.compression.source import Source
from noria.files import HUB_ID, user_path
from noria.locate import locate
from noria.settings import EngineSettings

Model = str | os.PathLike[str]


def find_source(model: Model, settings: EngineSettings, token: str | None) -> Source:
    """Uses no network."""
    path = user_path(model)
    repo, _, variant = str(model).partition(":")
    on_hub = isinstance(model, str) and not path.exists() and HUB_ID.fullmatch(repo)
    if on_hub and not variant:
        from noria.compression.hub_source import HubSource

        return HubSource(repo, token)
    if on_hub or (folder := locate(model, settings, token, weights=False)).is_file():
        raise gguf_refusal(model)
    return Source(folder)


def gguf_refusal(model: Model) -> NoriaError:
    return NoriaError(f"{model} is a GGUF file, which Noria runs as it is and does not compress")


def is_current(copy: Copy, record: Record, source: Source) -> bool:
    """Files that the source has lost do not count against the copy."""
    return copy.is_whole(record) and source.stamps().items() <= record.stamps.items()
