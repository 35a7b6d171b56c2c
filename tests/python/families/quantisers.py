"""Writers of the quantised formats.

Each takes the published tensors and returns those that it left alone, and those that replace the rest. It
overwrites each weight that it packs with the unpacked values, so transformers runs on exactly those.
"""

import re
from dataclasses import dataclass

import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# Rounding these formats' inputs alone comes to nine tenths of the error of a whole run in BF16.
ALLOWANCE = 1.5

PROJECTIONS = r"layers\..*(_proj|_proj_with_mqa|in_proj_qkvz)\.weight$"


def replace_weights(tensors, targets, pack):
    """`pack` names its parts as if beside "weight", which the name of a stack of experts lacks."""
    chosen = {name: t for name, t in tensors.items() if re.search(targets, name) and t.ndim > 1}
    packed = {}
    for name, weight in chosen.items():
        for part, tensor in pack(weight, name).items():
            beside = name.removesuffix("weight") + part
            packed[beside if weight.ndim == 2 else part.replace("weight", name)] = tensor
    return {name: tensor for name, tensor in tensors.items() if name not in chosen}, packed


@dataclass(frozen=True)
class Fp8:
    rounds_inputs = True
    allowance = ALLOWANCE

    config: dict
    scale_name: str
    # Rows and columns that share a scale. None is all of them.
    block: tuple[int | None, int | None]
    scale_type: torch.dtype = torch.float32
    # Replaces [1, 1] where a whole tensor has one scale.
    scale_shape: tuple | None = None
    activation_scale_name: str | None = None
    targets: str = PROJECTIONS

    def __call__(self, tensors):
        return replace_weights(tensors, self.targets, self.pack)

    def pack(self, weight, name):
        if weight.ndim == 3:
            experts = [self.pack(expert, name) for expert in weight]
            return {part: torch.stack([expert[part] for expert in experts]) for part in experts[0]}
        sizes = zip(weight.shape, self.block, strict=True)
        rows, columns = (torch.arange(size) // (step or size) for size, step in sizes)
        # Real scales are much alike. These differ up to 16 times, so that taking a neighbour's shows.
        scales = weight.abs().max() / 448 * 2 ** (0.1 + 4 * torch.rand(rows[-1] + 1, columns[-1] + 1))
        if self.scale_type == torch.uint8:
            stored = (scales.log2().ceil() + 127).to(torch.uint8)
            scales = 2 ** (stored.float() - 127)
        else:
            stored = scales.to(self.scale_type)
            scales = stored.float()
        spread = scales[rows][:, columns]
        codes = (weight / spread).to(torch.float8_e4m3fn)
        weight.copy_(codes.float() * spread)
        stored = stored if self.scale_shape is None else stored.reshape(self.scale_shape)
        parts = {"weight": codes, self.scale_name: stored}
        if self.activation_scale_name:
            parts[self.activation_scale_name] = torch.full_like(stored, 0.03)
        return parts


def block_fp8(block, scale_type=torch.float32):
    config = {"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8"}
    return Fp8(config | {"weight_block_size": list(block)}, "weight_scale_inv", block, scale_type)


scalar_fp8 = Fp8(
    {"activation_scheme": "static", "quant_method": "fp8", "weight_block_size": None},
    "weight_scale_inv",
    (None, None),
    torch.bfloat16,
    scale_shape=(),
    activation_scale_name="activation_scale",
)

fbgemm_fp8 = Fp8(
    {"activation_scale_ub": 1200.0, "modules_to_not_convert": ["lm_head"], "quant_method": "fbgemm_fp8"},
    "weight_scale",
    (1, None),
)


def compressed_fp8(strategy, block, **settings):
    def scheme(strategy, dynamic):
        structure = list(block) if strategy == "block" else None
        common = {"actorder": None, "group_size": None, "num_bits": 8, "symmetric": True, "type": "float"}
        return common | {"block_structure": structure, "dynamic": dynamic, "strategy": strategy}

    static = "activation_scale_name" in settings
    group = {
        "input_activations": scheme("tensor" if static else "token", dynamic=not static),
        "output_activations": None,
        "targets": ["Linear"],
        "weights": scheme(strategy, dynamic=False),
    }
    config = {"config_groups": {"group_0": group}, "format": "float-quantized", "ignore": ["lm_head"]}
    config |= {"quant_method": "compressed-tensors", "quantization_status": "compressed"}
    return Fp8(config, "weight_scale", block, **settings)


class Mxfp4:
    """Draws codes and scales at random, which covers all 16 codes in both halves of a byte."""

    rounds_inputs = True
    allowance = ALLOWANCE

    @property
    def config(self):
        kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
        return {"modules_to_not_convert": kept, "quant_method": "mxfp4"}

    def __call__(self, tensors):
        chosen = {name: tensor for name, tensor in tensors.items() if tensor.ndim == 3}
        packed = {}
        for name, weight in chosen.items():
            experts, inputs, outputs = weight.shape
            shape = (experts, outputs, inputs // 32)
            blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            # The codes' own spread is about 3, so this roughly keeps the weight's.
            middle = 127 + round((weight.std() / 4).log2().item())
            scales = torch.randint(middle - 1, middle + 2, shape, dtype=torch.uint8)
            weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        return {name: tensor for name, tensor in tensors.items() if name not in chosen}, packed
