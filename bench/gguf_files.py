"""Writes a generated checkpoint's shapes and values in llama.cpp's format."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from checkpoints import DEVIATION, EMBEDDING_DOUBLINGS, RandomWeights
from shapes import Config, Tensor, tensors_of

# Where a block's F16 scales start, and how many it has.
SCALES = {"Q4_0": (0, 1), "Q4_1": (0, 2), "Q5_0": (0, 1), "Q5_1": (0, 2), "Q8_0": (0, 1), "Q2_K": (80, 2)}
SCALES |= {"Q3_K": (108, 1), "Q5_K": (0, 2), "IQ4_NL": (0, 1), "IQ4_XS": (0, 1)}


def _type_of(name: str, mixture: str, layers: int) -> str:
    """As llama.cpp would choose it."""
    if "norm" in name or "gate_inp" in name:
        return "F32"
    if mixture != "Q4_K_M":
        return mixture
    layer = int(name.split(".")[1]) if name.startswith("blk.") else 0
    has_more_bits = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    is_sensitive = "attn_v" in name or "ffn_down" in name
    return "Q6_K" if name == "output.weight" or (is_sensitive and has_more_bits) else "Q4_K"


def _random_blocks(weights: RandomWeights, name: str, kind: str, values: int) -> Any:
    """Random codes, under scales that give the values the usual spread. In Q4_K and Q6_K, it is around 0."""
    import gguf

    spread = DEVIATION * 2 ** (EMBEDDING_DOUBLINGS if name == "token_embd.weight" else 0)
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    count = values // block_values
    blocks = np.concatenate(list(weights.pieces(name, Tensor((count, block_bytes), "U8")))).reshape(count, -1)
    if kind == "Q4_K":
        blocks[:, :4] = (np.array([1, 7.5]) * spread / (63 * 4.6)).astype(np.float16).view(np.uint8)
        blocks[:, 4:16] = 0xFF
    elif kind == "Q6_K":
        blocks[:, 192:208] = np.tile(np.array([8, -8], np.int8), 8).view(np.uint8)
        blocks[:, 208:] = np.array([spread / (8 * 18.5)], np.float16).view(np.uint8)
    else:
        first, scales = SCALES[kind]
        place = slice(first, first + 2 * scales)
        blocks[:, place] = np.ones(scales, np.float16).view(np.uint8)
        size = np.sqrt(
            np.square(gguf.quants.dequantize(blocks[:256], gguf.GGMLQuantizationType[kind])).mean()
        )
        blocks[:, place] = np.full(scales, spread / size, np.float16).view(np.uint8)
    return blocks


def write_gguf(path: Path, config: Config, mixture: str = "BF16") -> Path:
    """The mixture is Q4_K_M, or one type for all: BF16, Q4_K, Q6_K or one of SCALES."""
    import gguf

    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    architecture = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE}[
        config["model_type"]
    ]
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if "num_experts" in config:
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = tensors_of(config)
    stacks = defaultdict(list)
    for name in tensors:
        stacks[names.get_name(re.sub(r"experts\.\d+", "experts", name), try_suffixes=(".weight",))].append(
            name
        )
    types = {name: _type_of(name, mixture, config["num_hidden_layers"]) for name in stacks}
    for name, parts in stacks.items():
        shape = (len(parts),) * (len(parts) > 1) + tensors[parts[0]].shape
        kind = gguf.GGMLQuantizationType[types[name]]
        in_bytes = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), math.prod(in_bytes), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    weights = RandomWeights()
    for name, parts in stacks.items():
        if types[name] in ("BF16", "F32"):
            data = np.concatenate([piece for part in parts for piece in weights.pieces(part, tensors[part])])
            writer.write_tensor_data(data.astype(np.uint32) << 16 if types[name] == "F32" else data)
        else:
            values = len(parts) * math.prod(tensors[parts[0]].shape)
            writer.write_tensor_data(_random_blocks(weights, name, types[name], values))
    writer.close()
    return partial.rename(path)
