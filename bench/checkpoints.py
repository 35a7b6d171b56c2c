"""Writes checkpoints with real shapes and random weights, as safetensors."""

import json
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shapes import Tensor, tensors_of

SHARD_BYTES = 5 * 10**9
NOISE_VALUES = 1 << 24
DEVIATION = 0.02
EMBEDDING_DOUBLINGS = 7


def _as_bf16(values: Any) -> Any:
    return (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)


class RandomWeights:
    """Values as raw bits, cut from pools of noise at places that follow from a tensor's name."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        noise = random.standard_normal(2 * NOISE_VALUES, np.float32)
        octets = random.integers(256, size=2 * NOISE_VALUES, dtype=np.uint8)
        # These FP8 codes lie within 2 of 0.
        self._pools = {"BF16": _as_bf16(noise * DEVIATION), "F8_E4M3": octets & 0xBF, "U8": octets}

    def pieces(self, name: str, tensor: Tensor) -> Iterator[Any]:
        if name.endswith("norm.weight"):
            yield _as_bf16(np.ones(tensor.shape))
        elif name.endswith("_scale_inv"):
            yield np.full(tensor.shape, 1.7 * DEVIATION, np.float32)
        elif name.endswith("_scales"):
            yield np.full(tensor.shape, 127 - 7, np.uint8)
        else:
            # Embeddings are large, so that tokens route apart however deep the model.
            pool = self._pools[tensor.dtype]
            places = np.random.default_rng(zlib.crc32(name.encode()))
            for left in range(math.prod(tensor.shape), 0, -NOISE_VALUES):
                start = places.integers(NOISE_VALUES)
                piece = pool[start : start + min(left, NOISE_VALUES)]
                yield piece + np.uint16(EMBEDDING_DOUBLINGS << 7) if "embed_tokens" in name else piece


def _shards(tensors: dict[str, Tensor]) -> list[dict[str, Any]]:
    headers: list[dict[str, Any]] = [{}]
    end = 0
    for name, tensor in tensors.items():
        if end and end + tensor.bytes > SHARD_BYTES:
            headers.append({})
            end = 0
        headers[-1][name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": [end, end + tensor.bytes],
        }
        end += tensor.bytes
    return headers


def _decides_routing(name: str) -> bool:
    return name.endswith(("embed_tokens.weight", "norm.weight", "mlp.gate.weight", "router.weight"))


def write_safetensors(folder: Path, config: dict[str, Any], sparse: bool = False) -> Path:
    """A `sparse` checkpoint is zeros, but for what routes experts. It checks memory, never speed."""
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    weights = RandomWeights()
    tensors = tensors_of(config)
    has_experts = any("experts" in name for name in tensors)
    headers = _shards(tensors)
    weight_map: dict[str, str] = {}
    for number, header in enumerate(headers, start=1):
        file_name = f"model-{number:05}-of-{len(headers):05}.safetensors"
        weight_map |= dict.fromkeys(header, file_name)
        text = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
        text += b" " * (-len(text) % 8)
        with (folder / file_name).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for name, entry in header.items():
                if not sparse or (has_experts and _decides_routing(name)):
                    file.seek(8 + len(text) + entry["data_offsets"][0])
                    file.writelines(weights.pieces(name, tensors[name]))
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
