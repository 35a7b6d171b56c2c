"""Writes checkpoints with real shapes and random weights, as safetensors and as GGUF."""

import json
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

SHARD_BYTES = 5 * 10**9
NOISE_VALUES = 1 << 24
BF16_ONE = 0x3F80

Shape = tuple[int, ...]


def llama_config(
    hidden: int, inner: int, layers: int, heads: int, kv_heads: int = 8, vocabulary: int = 128256
) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


SHAPES = {
    "tiny": llama_config(128, 256, 2, 2, kv_heads=1, vocabulary=1000),
    "135m": llama_config(576, 1536, 30, 9, kv_heads=3, vocabulary=49152),
    "1b": llama_config(2048, 8192, 16, 32),
    "8b": llama_config(4096, 14336, 32, 32),
    "70b": llama_config(8192, 28672, 80, 64),
    "405b": llama_config(16384, 53248, 126, 128),
}


def tensor_shapes(config: dict[str, Any]) -> dict[str, Shape]:
    hidden, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    kv = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer: dict[str, Shape] = {
        "input_layernorm": (hidden,),
        "mlp.down_proj": (hidden, inner),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "post_attention_layernorm": (hidden,),
        "self_attn.k_proj": (kv, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.v_proj": (kv, hidden),
    }
    shapes: dict[str, Shape] = {"model.embed_tokens.weight": (vocabulary, hidden)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes | {"model.norm.weight": (hidden,), "lm_head.weight": (vocabulary, hidden)}


class RandomWeights:
    """BF16 values as raw bits, cut from one pool of noise at places that follow from a tensor's name."""

    def __init__(self) -> None:
        noise = np.random.default_rng(0).standard_normal(2 * NOISE_VALUES, np.float32) * np.float32(0.02)
        self._pool = (noise.view(np.uint32) >> 16).astype(np.uint16)

    def pieces(self, name: str, shape: Shape) -> Iterator[Any]:
        if len(shape) == 1:
            yield np.full(shape, BF16_ONE, np.uint16)
            return
        places = np.random.default_rng(zlib.crc32(name.encode()))
        for left in range(math.prod(shape), 0, -NOISE_VALUES):
            start = places.integers(NOISE_VALUES)
            yield self._pool[start : start + min(left, NOISE_VALUES)]


def _shards(shapes: dict[str, Shape]) -> list[dict[str, Any]]:
    headers: list[dict[str, Any]] = [{}]
    end = 0
    for name, shape in shapes.items():
        size = 2 * math.prod(shape)
        if end and end + size > SHARD_BYTES:
            headers.append({})
            end = 0
        headers[-1][name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + size]}
        end += size
    return headers


def write_safetensors(folder: Path, config: dict[str, Any], sparse: bool = False) -> Path:
    """A `sparse` checkpoint is all zeros and takes no disk. It serves to check memory, never speed."""
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    weights = None if sparse else RandomWeights()
    headers = _shards(tensor_shapes(config))
    weight_map: dict[str, str] = {}
    for number, header in enumerate(headers, start=1):
        file_name = f"model-{number:05}-of-{len(headers):05}.safetensors"
        weight_map |= dict.fromkeys(header, file_name)
        text = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
        text += b" " * (-len(text) % 8)
        with (folder / file_name).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for name, entry in header.items():
                file.writelines(weights.pieces(name, entry["shape"]) if weights else [])
            file.truncate(8 + len(text) + max(entry["data_offsets"][1] for entry in header.values()))
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": weight_map})
    )
    _write_tokenizer(folder, config["vocab_size"])
    (folder / "config.json").write_text(json.dumps(config))  # Last, as the mark of a whole checkpoint.
    return folder


def _write_tokenizer(folder: Path, vocabulary: int) -> None:
    """Each token is its own id in decimal, so a prompt is a list of numbers."""
    import tokenizers

    words = {str(token): token for token in range(vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


def write_gguf(path: Path, config: dict[str, Any]) -> Path:
    """The same shapes and values in llama.cpp's format."""
    import gguf

    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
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

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    shapes = tensor_shapes(config)
    for name, shape in shapes.items():
        # llama.cpp wants its norms in F32.
        dtype, raw = (np.float32, None) if len(shape) == 1 else (np.uint16, gguf.GGMLQuantizationType.BF16)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        writer.add_tensor_info(
            names.get_name(name, try_suffixes=(".weight",)), shape, np.dtype(dtype), size, raw
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    weights = RandomWeights()
    for name, shape in shapes.items():
        matrix = np.concatenate(list(weights.pieces(name, shape)))
        writer.write_tensor_data(np.ones(shape, np.float32) if len(shape) == 1 else matrix)
    writer.close()
    return partial.rename(path)
