"""Brings a model into the form that the settings ask for."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from noria._core import NoriaError, format_size
from noria.compression.copies import CONFIG, RECORD, Copy, Record
from noria.compression.estimates import plan_at
from noria.compression.finding import Model, find_source, is_current
from noria.compression.levels import LEVELS, check_level, level_of, plan_copy
from noria.compression.source import Source
from noria.compression.work import copy_side_files, verify, write_copy
from noria.files import describe_error, has_weights
from noria.locate import SPLITS, locate
from noria.settings import EngineSettings


def prepare(
    model: Model,
    settings: EngineSettings,
    token: str | None = None,
    *,
    ask: bool = False,
    for_text: bool = False,
) -> Path:
    """As `locate`, but if the settings ask for compression it returns a copy, which it makes if need be."""
    if settings.compression is None:
        folder = locate(model, settings, token, ask=ask, for_text=for_text)
        _refuse_if_replaced(folder)
        return _refuse_if_partial(folder)
    level = check_level(settings.compression)
    with _explaining_errors(model):
        source = find_source(model, settings, token)
        copy = Copy.cached(source.name, level)
        record = copy.read()
        if record and is_current(copy, record, source):
            if record.side_stamps == source.side_stamps():
                return copy.folder
        elif level_of(_refuse_if_partial(source.folder)) == level:
            return locate(model, settings, token, ask=ask, for_text=for_text)
        else:
            plan_at(source.folder, level, settings)  # Refuses a run that would not fit, before any work.
        with _finished(copy, source, level, settings, ask, for_text):
            return copy.folder


def compress(
    model: Model,
    level: str,
    settings: EngineSettings,
    token: str | None = None,
    *,
    out: Path | None = None,
    delete_original: bool = False,
    ask: bool = False,
) -> Path:
    """Returns the folder of a whole and current copy: `out`, or one in the cache."""
    level = check_level(level)
    with _explaining_errors(model):
        source = find_source(model, settings, token)
        copy = Copy.cached(source.name, level) if out is None else Copy(out)
        if delete_original and (split := source.folder / SPLITS[0]).exists():
            raise NoriaError(
                f"{split} is AirLLM's split, which is or needs the original; leave out --delete-original"
            )
        if out is not None:
            copy.refuse_if_foreign()
        with _finished(copy, source, level, settings, ask, for_text=False) as record:
            if delete_original:
                _delete_original(copy, record, source, settings.family)
        return copy.folder


def _delete_original(copy: Copy, record: Record, source: Source, family: str | None) -> None:
    verify(copy, record, family)
    if not is_current(copy, record, source):
        raise NoriaError(f"{source.name} has just changed, so nothing was deleted")
    others = (Copy.cached(source.name, level) for level in LEVELS)
    with ExitStack() as locks:
        left = [(copy, record)] if source.owns_weights() else []
        for other in others if left else []:
            if (
                other.folder == copy.folder
                or not other.read()
                or not locks.enter_context(other.locked(wait=False))
            ):
                continue
            if (own := other.read()) and is_current(other, own, source):
                left.append((other, own))
        for each, own in left:
            own.original_deleted = True
            each.save(own)
        freed = format_size(source.delete_weights())
        for each, own in left:
            own.stamps |= source.stamps()  # The same weights in another format may now come to the fore.
            each.save(own)
    print(f"Verified the copy in {copy.folder}, and deleted {freed} of original weights", file=sys.stderr)


@contextmanager
def _finished(
    copy: Copy, source: Source, level: str, settings: EngineSettings, ask: bool, for_text: bool
) -> Iterator[Record]:
    existed = copy.folder.exists()
    with copy.locked(wait=True):
        record = copy.read() or Record(source.name, level)
        if (record.model, record.level) != (source.name, level):
            raise NoriaError(
                f"{copy.folder} holds the {record.level} copy of {record.model}; give another folder"
            )
        if is_current(copy, record, source):
            copy.clear_scratch()
            if record.side_stamps != source.side_stamps():
                copy_side_files(copy, record, source)
        elif record.original_deleted and copy.has_weights(record):
            raise NoriaError(
                f"{source.name} has changed, but {copy.folder} is all that is left of its earlier weights; "
                "run that folder, or move or remove it first"
            )
        else:
            try:
                copy.save(record)
                plan_copy(
                    _refuse_if_partial(source.folder), level, settings.family
                )  # Before more is fetched.
                write_copy(copy, record, source, settings, ask, for_text)
            except NoriaError:
                if not record.sizes and not copy.has_downloads():
                    copy.remove(record, keep_folder=existed)
                raise
        yield record


def _refuse_if_replaced(folder: Path) -> None:
    for level in LEVELS:
        copy = Copy.cached(str(folder.resolve()), level)
        if copy.folder.exists() and not has_weights(folder) and (own := copy.read()) and own.original_deleted:
            raise NoriaError(
                f"the weights of {folder} were deleted for their copy in {copy.folder}; "
                f"run that folder, or ask for compression to {level}"
            )


def _refuse_if_partial(folder: Path) -> Path:
    if (folder / RECORD).exists() and not (folder / CONFIG).exists():
        raise NoriaError(f"{folder} is a partial copy; run the command that began it again to finish it")
    return folder


@contextmanager
def _explaining_errors(model: Model) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoriaError(f"cannot compress {model}: {describe_error(error)}") from None
