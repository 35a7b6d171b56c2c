"""Writes a generated checkpoint's shapes and values in llama.cpp's format."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from checkpoints import RandomWeights
from shapes import Config, tensors_of


def write_gguf(path: Path, config: Config) -> Path:
    import gguf

    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    architecture = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE}[
        config["model_type"]
    ]
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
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
    # llama.cpp wants its norms and routers in F32.
    precise = {name for name in stacks if "norm" in name or "gate_inp" in name}
    for name, parts in stacks.items():
        shape = (len(parts),) * (len(parts) > 1) + tensors[parts[0]].shape
        dtype, raw = (np.float32, None) if name in precise else (np.uint16, gguf.GGMLQuantizationType.BF16)
        writer.add_tensor_info(
            name, shape, np.dtype(dtype), int(np.prod(shape)) * np.dtype(dtype).itemsize, raw
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    weights = RandomWeights()
    for name, parts in stacks.items():
        bits = np.concatenate([piece for part in parts for piece in weights.pieces(part, tensors[part])])
        writer.write_tensor_data((bits.astype(np.uint32) << 16).view(np.float32) if name in precise else bits)
    writer.close()
    return partial.rename(path)
