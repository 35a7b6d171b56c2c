"""Tells whether a model's files are the same as before, without reading all of its weights."""

import hashlib
import os
import re
from pathlib import Path

from noria.sizes import MiB
from noria.speed import weight_paths

# The files of a model's folder, beside its weights, that its answers depend on.
SIDE_FILES = re.compile(r".*(config|tokenizer|_tokens|chat_template).*\.(json|jinja|model)|.*tiktoken.*")
SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}")

# A file is read in full up to this size, and past it at so many places.
WHOLE_BYTES = 40 * MiB
SAMPLES = 256


def model_files(model: Path) -> list[Path]:
    if model.is_dir():
        return sorted(
            {*weight_paths(model), *(path for path in model.iterdir() if SIDE_FILES.fullmatch(path.name))}
        )
    stem = SHARD_NUMBER.sub("", model.name)
    return sorted(path for path in model.parent.iterdir() if SHARD_NUMBER.sub("", path.name) == stem)


def stamps(model: Path, least_bytes: int = 0) -> list[tuple[str, int, int]]:
    """Names, sizes and times. They change with any edit, and with a copy too."""
    found = ((path.name, path.stat()) for path in model_files(model))
    return [
        (name, status.st_size, status.st_mtime_ns) for name, status in found if status.st_size >= least_bytes
    ]


def content_digest(model: Path) -> str:
    """The same for every copy, and different for any other training."""
    digest = hashlib.sha256()
    for path in model_files(model):
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(b"%d " % size)
            if size < WHOLE_BYTES:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            for sample in range(SAMPLES if size >= WHOLE_BYTES else 0):
                digest.update(os.pread(file.fileno(), 1024, size // SAMPLES * sample))
    return digest.hexdigest()
