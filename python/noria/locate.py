"""Finds the folder that a model's name stands for."""

import os
import re
from pathlib import Path

from noria._core import NoriaError
from noria.settings import EngineSettings

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def locate(
    model: str | os.PathLike[str],
    settings: EngineSettings,
    token: str | None = None,
    *,
    weights: bool = True,
    ask: bool = False,
    for_text: bool = False,
) -> Path:
    """Returns a local folder, fetching a hub model if need be: all of it, or without `weights` its config.

    With `ask`, a large download waits for the user's consent on a terminal. With `for_text`, a model
    without a tokenizer is refused before it.
    """
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (Path raises for an unknown user)
    if path.is_dir():
        return path
    if path.exists():
        raise NoriaError(f"{path} is a file; give the folder that holds config.json and the weights")
    if not isinstance(model, str) or not HUB_ID.fullmatch(model):
        raise NoriaError(f"there is no folder {path}")

    from noria.hub import HubModel

    hub_model = HubModel(model, token)
    return hub_model.fetch_all(settings, ask, for_text) if weights else hub_model.fetch_config()
