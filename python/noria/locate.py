"""Finds the folder or GGUF file that a model's name stands for."""

import os
from pathlib import Path

from noria._core import NoriaError, find_gguf
from noria.adapter import refuse_as_model
from noria.files import HUB_ID
from noria.printable import printable
from noria.settings import EngineSettings


def locate(
    model: str | os.PathLike[str],
    settings: EngineSettings,
    token: str | None = None,
    *,
    weights: bool = True,
    ask: bool = False,
    for_text: bool = False,
) -> Path:
    """Returns a folder or a GGUF file, fetching a hub model if need be: without `weights`, just its config.

    With `ask`, a large download waits for the user's consent on a terminal. With `for_text`, a model
    without a tokenizer is refused before it.
    """
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (Path raises for an unknown user)
    if path.exists():
        refuse_as_model(model, path)
        return find_gguf(path) or path
    if not isinstance(model, str) or not HUB_ID.fullmatch(model) or model.partition(":")[0].endswith(".gguf"):
        raise NoriaError(f"there is no folder or file {path}")

    from noria.hub import HubModel, NoCheckpointError
    from noria.hub_gguf import HubGguf

    repo, _, quantisation = model.partition(":")
    try:
        hub_model = HubGguf(repo, quantisation, token) if quantisation else HubModel(repo, token)
        return hub_model.fetch_all(settings, ask, for_text) if weights else hub_model.fetch_config()
    except NoCheckpointError as error:
        raise NoriaError(HubGguf(repo, "", token).advice() or str(error)) from None


def public_name(model: str) -> str:
    """A hub id, or the last part of a path."""
    path = os.path.expanduser(model)  # noqa: PTH111
    return printable(Path(os.path.abspath(path)).name if os.path.exists(path) else model)  # noqa: PTH100, PTH110
