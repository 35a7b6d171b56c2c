"""Writers of the formats of a few bits a value. They work like those in quantisers.py.

bitsandbytes and compressed-tensors pack and unpack their own formats. The packages of GPTQ and AWQ need an
older transformers or much else, so those packers are ours. They gave the bytes and values of GPTQModel 7.7,
AutoGPTQ 0.7.1 and AutoAWQ 0.2.6.
"""

import re
import sys
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest
import torch

from families.quantisers import PROJECTIONS, replace_weights


class Packer:
    rounds_inputs = False
    # Rounding to bytes errs three times as much as to BF16, and here it meets every projection.
    allowance = 2

    def __call__(self, tensors):
        return replace_weights(tensors, self.targets, self.pack)


def to_words(fields, bits):
    """Packs each row, lowest bits first."""
    stream = (fields.to(torch.uint8).numpy()[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    return torch.from_numpy(np.packbits(stream.reshape(len(fields), -1), axis=1, bitorder="little")).view(
        torch.int32
    )


def groups_of(inputs, size, shuffled=False):
    groups = torch.arange(inputs, dtype=torch.int32) // (size if size > 0 else inputs)
    return groups[torch.randperm(inputs)] if shuffled else groups


def draw_grid(weight, groups, bits, symmetric, scale_type):
    """Scales and unsigned zero points for each output and group. They differ enough for a mix-up to show."""
    shape, levels = (len(weight), int(groups.max()) + 1), 2**bits
    scales = (4 * weight.std() / levels * 2 ** (torch.rand(shape) - 0.3)).to(scale_type)
    if symmetric:
        return scales, torch.full(shape, levels // 2)
    zeros = torch.randint(levels * 3 // 8, levels * 5 // 8 + 1, shape)
    zeros.view(-1)[::23] = 0
    zeros.view(-1)[1::29] = levels - 1
    return scales, zeros


def round_to_grid(weight, groups, bits, scales, zeros):
    """Returns the codes."""
    scales, zeros = scales.float()[:, groups], zeros.float()[:, groups]
    codes = (weight / scales + zeros).round().clamp(0, 2**bits - 1)
    weight.copy_((codes - zeros) * scales)
    return codes


@dataclass(frozen=True)
class Gptq(Packer):
    bits: int = 4
    group_size: int = 32
    sym: bool = False
    desc_act: bool = False
    v2: bool = False
    # Other bits and groups for the modules that match each pattern.
    dynamic: dict = field(default_factory=dict)
    stores_g_idx: bool = True
    # AutoGPTQ gives every module a bias.
    stores_biases: bool = False
    targets: str = PROJECTIONS

    @property
    def rounds_inputs(self):
        return self.bits == 4 and not self.desc_act

    @property
    def config(self):
        config = {"bits": self.bits, "group_size": self.group_size, "desc_act": self.desc_act}
        config |= {"damp_percent": 0.1, "quant_method": "gptq", "sym": self.sym, "true_sequential": True}
        config |= {"checkpoint_format": "gptq_v2", "lm_head": False, "pack_dtype": "int32"} if self.v2 else {}
        return config | ({"dynamic": self.dynamic} if self.dynamic else {})

    def pack(self, weight, name):
        own = next((keys for pattern, keys in self.dynamic.items() if re.match(pattern[2:], name)), {})
        bits = own.get("bits", self.bits)
        groups = groups_of(weight.shape[1], own.get("group_size", self.group_size), self.desc_act)
        scales, zeros = draw_grid(weight, groups, bits, self.sym, torch.float16)
        codes = round_to_grid(weight, groups, bits, scales, zeros)
        parts = {"qweight": to_words(codes, bits).T, "qzeros": self.pack_zeros(zeros.T, bits)}
        parts |= {"scales": scales.T} | ({"g_idx": groups} if self.stores_g_idx else {})
        return parts | ({"bias": torch.zeros(len(weight)).half()} if self.stores_biases else {})

    def pack_zeros(self, zeros, bits):
        if self.v2:
            return to_words(zeros, bits)
        if bits == 3:
            return to_words((zeros - 1) % 8, bits)
        # GPTQModel subtracts whole words, so a zero point of 0 borrows from its neighbour.
        return to_words(zeros, bits) - to_words(torch.ones_like(zeros), bits)


@dataclass(frozen=True)
class Awq(Packer):
    group_size: int = 32
    # The spelling of quant_config.json.
    old_keys: bool = False
    targets: str = PROJECTIONS
    rounds_inputs = True

    @property
    def config(self):
        if self.old_keys:
            return {"q_group_size": self.group_size, "version": "GEMM", "w_bit": 4, "zero_point": True}
        config = {"bits": 4, "group_size": self.group_size, "modules_to_not_convert": None}
        return config | {"quant_method": "awq", "version": "gemm", "zero_point": True}

    def pack(self, weight, name):
        def words(fields):
            return to_words(fields.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

        groups = groups_of(weight.shape[1], self.group_size)
        scales, zeros = draw_grid(weight, groups, 4, False, torch.float16)
        codes = round_to_grid(weight, groups, 4, scales, zeros)
        return {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T}


@cache
def bitsandbytes():
    # On some CPUs it would ask the hub for a kernel.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)
        from bitsandbytes import functional
    return functional


@dataclass(frozen=True)
class BitsAndBytes(Packer):
    kind: str = "nf4"
    nested: bool = False
    block: int = 64
    storage: str = "uint8"
    targets: str = PROJECTIONS

    @property
    def config(self):
        config = {"bnb_4bit_quant_storage": self.storage, "bnb_4bit_quant_type": self.kind}
        config |= {"bnb_4bit_use_double_quant": self.nested, "llm_int8_skip_modules": None}
        return config | {"load_in_4bit": True, "load_in_8bit": False, "quant_method": "bitsandbytes"}

    def pack(self, weight, name):
        codes, state = bitsandbytes().quantize_4bit(
            weight.contiguous(),
            blocksize=self.block,
            compress_statistics=self.nested,
            quant_type=self.kind,
            quant_storage=getattr(torch, self.storage),
        )
        weight.copy_(bitsandbytes().dequantize_4bit(codes, state))
        return {"weight": codes} | {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}


def integers(bits=4, group_size=32, symmetric=True, targets="Linear", actorder=None):
    """One of compressed-tensors' config_groups."""
    weights = {"actorder": actorder, "dynamic": False, "group_size": group_size, "num_bits": bits}
    weights |= {"strategy": "group" if group_size else "channel", "symmetric": symmetric, "type": "int"}
    return {"input_activations": None, "output_activations": None, "targets": [targets], "weights": weights}


@dataclass(frozen=True)
class PackQuantized(Packer):
    # A module belongs to the first that matches it.
    schemes: tuple[dict, ...] = (integers(),)
    scale_type: torch.dtype = torch.bfloat16
    targets: str = PROJECTIONS

    @property
    def rounds_inputs(self):
        return any(s["weights"]["num_bits"] == 4 and not s["weights"]["actorder"] for s in self.schemes)

    @property
    def config(self):
        groups = {f"group_{index}": scheme for index, scheme in enumerate(self.schemes)}
        config = {"config_groups": groups, "format": "pack-quantized", "ignore": ["lm_head"]}
        return config | {"quant_method": "compressed-tensors", "quantization_status": "compressed"}

    def pack(self, weight, name):
        from compressed_tensors.compressors import PackedQuantizationCompressor as Maker
        from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
        from compressed_tensors.quantization import QuantizationScheme

        def matches(target):
            return target == "Linear" or re.match(target.removeprefix("re:"), name)

        own = next(scheme for scheme in self.schemes if matches(*scheme["targets"]))
        scheme = QuantizationScheme(**own | {"weights": own["weights"] | {"actorder": None}})
        bits, symmetric = scheme.weights.num_bits, scheme.weights.symmetric
        groups = groups_of(weight.shape[1], scheme.weights.group_size or -1)
        scales, zeros = draw_grid(weight, groups, bits, symmetric, self.scale_type)
        # It computes in the scales' type.
        state = {"weight": weight, "weight_scale": scales.float()}
        state["weight_zero_point"] = (zeros - 2 ** (bits - 1)).to(torch.int8)
        parts = Maker.compress(state, scheme)
        weight.copy_(Maker.decompress(parts, scheme)["weight"])
        if own["weights"]["actorder"] == "group":
            # The package has dropped this. Shuffling the columns gave the bytes and values of version 0.12.
            order = torch.randperm(weight.shape[1])
            codes = round_to_grid(weight, groups, bits, scales, zeros)[:, order] - 2 ** (bits - 1)
            weight.copy_(weight[:, order])
            parts |= {"weight_packed": pack_to_int32(codes.to(torch.int8), bits)}
            parts |= {"weight_g_idx": groups[order]}
        return parts | {"weight_scale": scales}
