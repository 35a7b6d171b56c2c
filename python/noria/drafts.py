"""Turns the `draft` option into the engine's, and knows small models that suit well-known large ones."""

import filecmp
import os
from pathlib import Path
from typing import NamedTuple

from noria import _core
from noria._core import NoriaError
from noria.files import cached_model, vocabulary_file
from noria.locate import locate
from noria.settings import EngineSettings
from noria.status import say_once

SOURCES = ("auto", "none", "lookup", "self")

# A draft model must be this many times cheaper to be worth suggesting.
LEAST_RATIO = 6


class SmallModel(NamedTuple):
    repo: str
    parameters: float
    family: str
    """The start of the families' names that it suits."""
    vocabularies: tuple[int, ...]


SMALL_MODELS = (
    SmallModel("meta-llama/Llama-3.2-1B-Instruct", 1.24e9, "llama", (128256,)),
    SmallModel("TinyLlama/TinyLlama-1.1B-Chat-v1.0", 1.1e9, "llama", (32000,)),
    SmallModel("HuggingFaceTB/SmolLM2-135M-Instruct", 0.135e9, "llama", (49152,)),
    SmallModel("Qwen/Qwen2.5-0.5B-Instruct", 0.49e9, "qwen2", (151936, 152064)),
    SmallModel("Qwen/Qwen3-0.6B", 0.6e9, "qwen3", (151936,)),
    SmallModel("google/gemma-3-1b-it", 1e9, "gemma3", (262144, 262208)),
)


def suggested_model(plan: _core.Plan) -> str | None:
    """A mixture of experts gets none, since each draft reads experts of its own."""
    for model in SMALL_MODELS:
        suits = plan.family.startswith(model.family) and plan.vocabulary in model.vocabularies
        if suits and not plan.expert_bytes and plan.parameters >= LEAST_RATIO * model.parameters:
            return model.repo
    return None


def advice(plan: _core.Plan) -> str | None:
    """For a model that streams, and whose small model is not yet here."""
    repo = suggested_model(plan) if plan.read_bytes_per_token else None
    if repo is None or cached_model(repo):
        return None
    return f"`noria run --draft {repo}` may give the same answers sooner; once downloaded, it is used unasked"


def choose_draft(
    folder: Path, plan: _core.Plan, settings: EngineSettings, token: str | None
) -> tuple[str, Path | None]:
    """Returns the engine's source, and a small model for it."""
    draft = settings.draft
    if not isinstance(draft, str | os.PathLike):
        raise NoriaError(f"draft must be {', '.join(SOURCES)} or a model, not {draft!r}")
    if draft == "auto":
        repo = suggested_model(plan)
        small = cached_model(repo) if repo else None
        try:
            if small:
                EngineSettings(memory=1 << 50, device="cpu").plan(small)
        except NoriaError as error:
            say_once(f"{repo} is not used for drafts: {error}")
            return draft, None
        return draft, small
    if draft in SOURCES:
        return str(draft), None
    try:
        if isinstance(draft, str) and draft.isalpha() and not Path(draft).exists():
            raise NoriaError(f"it is not one of {', '.join(SOURCES)}, and there is no such folder")
        small = locate(draft, EngineSettings(device="cpu"), token)
    except NoriaError as error:
        raise NoriaError(f"cannot draft with {draft}: {error}") from None
    _check_vocabulary(folder, small, min(plan.vocabulary, _core.vocabulary_size(small)), str(draft))
    return "model", small


def _check_vocabulary(folder: Path, small: Path, size: int, name: str) -> None:
    """Where either has no tokenizer, the engine can only compare their sizes."""
    own, other = vocabulary_file(folder), vocabulary_file(small)
    if own is None or other is None or filecmp.cmp(own, other, shallow=False):
        return
    from noria.tokenizer.tokenizer import Tokenizer, same_vocabulary

    if not same_vocabulary(Tokenizer(folder).probes(size), Tokenizer(small).probes(size)):
        raise NoriaError(f"cannot draft with {name}: its vocabulary is not the model's")
