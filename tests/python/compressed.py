"""Reads Noria's compressed copies with other people's code, and makes family cases that suit them."""

import hashlib
from dataclasses import replace

import gguf
import torch
from safetensors.torch import load_file

from families.case import write_checkpoint
from families.layouts import input_major_experts
from families.quantisers import ALLOWANCE
from noria.compression import compress
from noria.settings import EngineSettings

FORMATS = ("IQ4_NL", "Q5_0", "Q8_0")


def make_copy(source, level, out, **settings):
    return compress(source, level, EngineSettings(**settings), out=out)


def tensors_in(folder):
    return {name: t for path in folder.glob("*.safetensors") for name, t in load_file(path).items()}


def decoded(folder):
    """The compressed matrices, as [outputs, inputs], by the names that they had."""
    result = {}
    for stored, blocks in tensors_in(folder).items():
        name, _, kind = stored.rpartition(".")
        if kind in FORMATS:
            values = gguf.quants.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[kind])
            result[name] = torch.from_numpy(values)
    return result


def digests(folder):
    """Of every file but the record, which names the source, and the lock."""
    paths = [path for path in folder.iterdir() if path.name not in ("noria-copy.json", ".noria-lock")]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


class Rounder:
    """A case's quantiser. The checkpoint keeps its weights, and the oracle gets what Noria makes of them."""

    rounds_inputs = True
    allowance = ALLOWANCE

    def __init__(self, case, level, scratch):
        self.config = {}
        self._case, self._level, self._scratch = case, level, scratch
        self.case = replace(case, quantiser=self, adapt=self._adapt)

    def _adapt(self, model, config):
        self._model = model
        if self._case.adapt:
            self._case.adapt(model, config)

    def __call__(self, tensors):
        write_checkpoint(self._scratch / "first", self._case.config, tensors, 1)
        copy = make_copy(
            self._scratch / "first", self._level, self._scratch / "rounded", **self._case.options
        )
        rounded = decoded(copy)
        originals = {name: tensors[name].clone() for name in rounded}

        # The case's layout, applied to positions, says where each published weight lies in the oracle.
        state, config = self._model.state_dict(), self._model.config.get_text_config()
        sizes = [t.numel() for t in state.values()]
        flat = torch.cat([t.flatten().float() for t in state.values()])
        parts = zip(state.items(), torch.arange(len(flat)).split(sizes), strict=True)
        places = {name: part.view(t.shape) for (name, t), part in parts}
        for step in self._case.layout:
            places = step(places, config)
        turns_stacks = (
            config.model_type in ("gpt_oss", "llama4_text") or input_major_experts in self._case.layout
        )
        for name, values in rounded.items():
            turned = config.model_type == "gpt2" or (values.ndim == 3 and turns_stacks)
            flat[places[name]] = values.mT if turned else values
        for tensor, values in zip(state.values(), flat.split(sizes), strict=True):
            tensor.copy_(values.view(tensor.shape))
        return {name: t for name, t in tensors.items() if name not in rounded}, originals
