"""Finds the folder or GGUF file that a model's name stands for."""

import os
from pathlib import Path

from noria._core import NoriaError, find_gguf
from noria.adapter import refuse_as_model
from noria.files import HUB_ID, has_weights, user_path
from noria.printable import printable
from noria.settings import EngineSettings
from noria.status import say_once

# AirLLM's folders. The engine reads the first, which is not compressed.
SPLITS = ("splitted_model", "splitted_model.4bit", "splitted_model.8bit")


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
    path = user_path(model)
    if path.exists():
        refuse_as_model(model, path)
        return _around_split(path) or find_gguf(path) or path
    if not isinstance(model, str) or not HUB_ID.fullmatch(model) or model.partition(":")[0].endswith(".gguf"):
        raise NoriaError(f"there is no folder or file {path}")

    from noria.hub import HubModel, NoCheckpointError
    from noria.hub_gguf import HubGguf

    repo, _, quantisation = model.partition(":")
    try:
        hub_model = HubGguf(repo, quantisation, token) if quantisation else HubModel(repo, token)
        if weights and not quantisation:
            _mention_compressed_split(hub_model.fetch_config())
        return hub_model.fetch_all(settings, ask, for_text) if weights else hub_model.fetch_config()
    except NoCheckpointError as error:
        raise NoriaError(HubGguf(repo, "", token).advice() or str(error)) from None


def _around_split(path: Path) -> Path | None:
    """The model's folder, if the path is a split or has one."""
    if (path / "config.json").exists():
        return None
    if path.name in SPLITS[1:]:
        raise NoriaError(f"{path} is a split that AirLLM has compressed, which Noria does not read")
    folder = path.parent if path.name == SPLITS[0] else path
    if not any((folder / name).is_dir() for name in SPLITS):
        return None
    if not (folder / "config.json").exists():
        raise NoriaError(
            f"{folder} has AirLLM's split of a model, but not its config.json; "
            "copy the model's config, index and tokenizer files there"
        )
    return folder


def _mention_compressed_split(folder: Path) -> None:
    for name in SPLITS[1:]:
        if (folder / name).is_dir() and not has_weights(folder):
            say_once(
                f"AirLLM has compressed {folder / name}, which Noria does not read; it needs the original"
            )


def public_name(model: str) -> str:
    """A hub id, or the last part of a path."""
    path = os.path.expanduser(model)  # noqa: PTH111
    return printable(Path(os.path.abspath(path)).name if os.path.exists(path) else model)  # noqa: PTH100, PTH110
