"""Turns safetensors checkpoints into PyTorch ones, and edits those."""

import json
import shutil
import zipfile
from collections import OrderedDict

import torch
from safetensors.torch import load_file

SINGLE = "pytorch_model.bin"


def state_of(folder):
    """As `state_dict` gives it, with the attribute that makes the pickle use BUILD."""
    state = OrderedDict()
    for path in sorted(folder.glob("*.safetensors")):
        state.update({name: tensor.clone() for name, tensor in load_file(path).items()})
    state._metadata = OrderedDict({"": {"version": 1}})
    return state


def save_bin(source, folder, state=None, legacy=False, shards=1, **options):
    """Copies `source` to `folder` with PyTorch weights, and returns the last of their files."""
    state = state_of(source) if state is None else state
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"), dirs_exist_ok=True)
    parts = {SINGLE: state}
    if shards > 1:
        items = list(state.items())
        parts = {
            f"pytorch_model-{i + 1:05}-of-{shards:05}.bin": dict(items[i::shards]) for i in range(shards)
        }
        places = {name: file for file, part in parts.items() for name in part}
        index = {"metadata": {"total_size": 0}, "weight_map": places}
        (folder / f"{SINGLE}.index.json").write_text(json.dumps(index))
    for file, part in parts.items():
        torch.save(part, folder / file, _use_new_zipfile_serialization=not legacy, **options)
    return folder / file


def rezip(path, changes=(), compression=zipfile.ZIP_STORED, comment=b""):
    """Writes the archive again, without torch's padding. A change to None removes an entry."""
    with zipfile.ZipFile(path) as archive:
        entries = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.comment = comment
        for name, data in (entries | dict(changes)).items():
            if data is not None:
                archive.writestr(f"any folder/{name}", data)


def text(value):
    return b"X" + len(value.encode()).to_bytes(4, "little") + value.encode()


def integer(value):
    return b"\x8a\x08" + value.to_bytes(8, "little", signed=True)


def tensor_pickle(offset=0, shape=(2, 3), strides=(3, 1), elements=6):
    """A dictionary with one F32 tensor, "w", whose numbers torch would not have to agree to."""
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu") + integer(elements)
    layout = b"".join(b"(" + b"".join(map(integer, sizes)) + b"t" for sizes in (shape, strides))
    arguments = b"(" + storage + b"tQ" + integer(offset) + layout + b"\x89}t"
    return b"\x80\x02}" + text("w") + b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + b"Rs."
