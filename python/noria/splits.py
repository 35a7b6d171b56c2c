"""Joins a model to a split that AirLLM saved elsewhere. The engine reads one in the model's folder."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from noria._core import NoriaError
from noria.files import cache_folder, has_weights, user_path, vocabulary_file
from noria.locate import SPLITS, locate, public_name
from noria.printable import printable
from noria.settings import EngineSettings
from noria.status import say_once

Model = str | os.PathLike[str]


def with_split(model: Model, saving_path: Model, token: str | None = None) -> Model:
    """Returns `model`, or a folder of links to it and to the split if only that has its weights."""
    saved = user_path(saving_path).absolute()
    splits = [saved / name for name in SPLITS if (saved / name).is_dir()]
    if not splits:
        return model
    folder = locate(model, EngineSettings(), token, weights=False)
    # A split does not say which model it is of, so the model's own weights win.
    if folder.is_file() or has_weights(folder):
        return model
    on_hub = not user_path(model).exists()
    if on_hub and not vocabulary_file(folder):
        from noria.hub import HubModel

        HubModel(os.fspath(model), token).fetch_all_but_weights(for_text=False)

    digest = hashlib.sha256(bytes(folder.resolve()) + b"\0" + bytes(saved.resolve())).hexdigest()[:12]
    view = cache_folder() / "splits" / digest / Path(public_name(os.fspath(model))).name
    try:
        _link_all(view, [*(path for path in folder.resolve().iterdir() if path.is_file()), *splits])
    except OSError as error:
        raise NoriaError(f"cannot link {model} to its split in {saved}: {error}") from None
    if has_weights(view):
        say_once(printable(f"taking the weights of {model} from AirLLM's split in {saved}"))
    elif on_hub:
        say_once(printable(f"AirLLM's split in {saved} is compressed or unfinished, so it is not used"))
        return model
    return view


def _link_all(view: Path, targets: list[Path]) -> None:
    """Another process may be doing the same."""
    view.mkdir(parents=True, exist_ok=True)
    for link in view.iterdir():
        if link.is_symlink() and link.readlink() not in targets:
            link.unlink(missing_ok=True)
    for target in targets:
        with suppress(FileExistsError):
            (view / target.name).symlink_to(target)
