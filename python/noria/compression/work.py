"""Writes a copy, or what an earlier attempt left of it. The caller holds its lock."""

import hashlib
import json
import shutil
import sys

from noria import _core
from noria._core import NoriaError, format_size
from noria.compression.copies import CONFIG, PARTIAL, Copy, Record, checksum
from noria.compression.levels import LEVELS, config_of_copy, plan_copy
from noria.compression.progress import Progress
from noria.compression.source import Source
from noria.settings import INTERPRETER_BYTES, EngineSettings
from noria.sizes import GiB, MiB

INDEX = "model.safetensors.index.json"
SPARE_DISK = 256 * MiB
LARGE_DOWNLOAD = 1 * GiB


def digest_of(layout: _core.CompressedCopy) -> str:
    files = [(file.name, file.bytes, file.tensors) for file in layout.files]
    return hashlib.sha256(json.dumps([layout.quantization_config, files]).encode()).hexdigest()


def unwritten(
    copy: Copy, record: Record | None, source: Source, layout: _core.CompressedCopy
) -> list[_core.CompressedFile]:
    if record is None or (record.stamps, record.layout) != (source.stamps(), digest_of(layout)):
        return layout.files
    return [file for file in layout.files if not copy.has(record, file.name)]


def write_copy(
    copy: Copy, record: Record, source: Source, settings: EngineSettings, ask: bool, for_text: bool
) -> None:
    view = source.open(copy.scratch, for_text)
    stamps = source.stamps()
    options = settings.options(view)
    options.host_bytes = INTERPRETER_BYTES  # No tokenizer is loaded yet.

    def open_compressor() -> _core.Compressor:
        return _core.Compressor(view, LEVELS[record.level], options)

    for name in record.owned:
        (copy.folder / (name + PARTIAL)).unlink(missing_ok=True)
    layout = plan_copy(view, record.level, settings.family)
    if not any(file.sources for file in layout.files) and not source.needs_change(layout.files):
        open_compressor()  # It says which file is missing.
    _announce(copy, record, source, layout, ask)
    if not any(file.sources for file in layout.files):
        source.provide(layout.files)  # These files have no header to read alone.
    compressor = open_compressor()  # It refuses what it must before an outdated copy is discarded.
    layout = compressor.copy
    remaining = unwritten(copy, record, source, layout)
    if len(remaining) == len(layout.files):
        copy.empty(record)
    copy.withdraw(record)
    record.stamps, record.layout, record.original_deleted = stamps, digest_of(layout), False
    numbers = {file.name: number for number, file in enumerate(layout.files)}
    copy.claim(record, [*numbers, INDEX, CONFIG])

    total = sum(file.weights for file in layout.files)
    progress = Progress(total - sum(file.weights for file in remaining), total)
    for index, file in enumerate(remaining):
        if source.needs_change(remaining[index:]):
            del compressor  # A file that is open keeps its place on the disk.
            source.provide(remaining[index:])
            compressor = open_compressor()
            if digest_of(compressor.copy) != record.layout:
                raise NoriaError(f"the shards of {source.name} differ from the headers that the hub gave")
        try:
            compressor.write(
                numbers[file.name], copy.folder, lambda share, file=file: progress.show(share * file.weights)
            )
        finally:
            progress.end_file(file.weights)
        copy.note_finished(record, file.name)
    del compressor

    if source.stamps() != stamps:
        raise NoriaError(f"{source.name} changed while it was being compressed; run this again")
    copy_side_files(copy, record, source)
    index_content = {
        "metadata": {"total_size": sum(file.bytes for file in layout.files)},
        "weight_map": {tensor: file.name for file in layout.files for tensor in file.tensors},
    }
    for name, content in ((INDEX, index_content), (CONFIG, config_of_copy(source.folder, layout))):
        copy.put(name, json.dumps(content, indent=2).encode())
        copy.note_finished(record, name)
    copy.clear_scratch()


def copy_side_files(copy: Copy, record: Record, source: Source) -> None:
    stamps, paths = source.side_stamps(), source.side_files()
    # A source that has lost its weights is being cleared away, and the copy needs its own files.
    if not record.original_deleted and source.stamps() == record.stamps:
        for name in (record.side_stamps.keys() - stamps.keys()) & set(record.owned):
            record.sizes.pop(name, None)
            copy.save(record)
            (copy.folder / name).unlink(missing_ok=True)
    copy.claim(record, [path.name for path in paths])
    for path in paths:
        copy.put(path.name, path)
        copy.note_finished(record, path.name)
    record.side_stamps = stamps
    copy.save(record)


def verify(copy: Copy, record: Record, family: str | None) -> None:
    """Reads the whole copy back from the disk. A wrong file is forgotten, if it can be made again."""
    for name in list(record.sizes):
        if checksum(copy.folder / name) != record.sha256.get(name):
            if not record.original_deleted:
                del record.sizes[name]
                copy.withdraw(record)
                copy.save(record)
            raise NoriaError(
                f"{copy.folder / name} does not match its checksum, so nothing was deleted; run this again"
            )
    settings = EngineSettings(device="cpu", family=family)
    _core.Engine(copy.folder, settings.options(copy.folder))


def _announce(copy: Copy, record: Record, source: Source, layout: _core.CompressedCopy, ask: bool) -> None:
    remaining = unwritten(copy, record, source, layout)
    size = sum(file.bytes for file in remaining)
    download, held = source.download_bytes(remaining)
    outdated = len(remaining) == len(layout.files) and any(copy.has(record, name) for name in record.sizes)
    needed = size + held + SPARE_DISK
    free = shutil.disk_usage(copy.folder).free + (sum(record.sizes.values()) if outdated else 0)
    if needed > free:
        raise NoriaError(
            f"the {record.level} copy of {source.name} needs {format_size(needed)} of disk, "
            f"but {copy.folder.parent} has {format_size(free)} free; "
            "free some, or choose a larger disk with --out or NORIA_CACHE"
        )
    if outdated:
        print(f"The copy in {copy.folder} is out of date or damaged, and will be replaced", file=sys.stderr)
    verb = "Compressing" if len(remaining) == len(layout.files) else "Resuming the compression of"
    print(
        f"{verb} {source.name} to {record.level}: {format_size(size)} to write in {copy.folder}",
        file=sys.stderr,
    )
    if download:
        print(
            f"This downloads {format_size(download)}, which takes up to {format_size(held)} meanwhile",
            file=sys.stderr,
        )
    if download >= LARGE_DOWNLOAD and ask and sys.stdin.isatty() and sys.stderr.isatty():
        print("Go on? [Y/n] ", end="", file=sys.stderr, flush=True)
        reply = sys.stdin.readline()
        if not reply or reply.strip().lower() not in ("", "y", "yes"):
            raise NoriaError("the download was declined")
