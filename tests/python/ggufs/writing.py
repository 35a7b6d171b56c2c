"""Writes settings and arrays as a GGUF."""

import gguf
import numpy as np

SIZE = 256


def write(path, architecture, settings, tensors, **options):
    """Keys outside `general`, `tokenizer` and `prism` get the architecture's prefix. None leaves one out.

    A tensor is an array, or a pair of raw blocks and their type.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in settings.items():
        key = key if key.startswith(("general.", "tokenizer.", "prism.")) else f"{architecture}.{key}"
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif isinstance(value, list):
            writer.add_array(key, value)
        elif type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        if array is not None:
            writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_llama(path, settings=(), tensors=(), spread=0.06, vocabulary=SIZE, architecture="llama", **options):
    """One layer, in which every size is a whole number of blocks of any type."""
    random = np.random.default_rng(0)
    usual = {"block_count": 1, "context_length": 512, "embedding_length": SIZE, "feed_forward_length": SIZE}
    usual |= {"attention.head_count": 4, "attention.layer_norm_rms_epsilon": 1e-5}
    parts = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    arrays = {f"blk.0.{part}": random.normal(0, spread, (SIZE, SIZE)) for part in parts}
    arrays |= {name: np.ones(SIZE) for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")}
    arrays |= {name: random.normal(0, 1, (vocabulary, SIZE)) for name in ("token_embd", "output")}
    arrays = {f"{name}.weight": array.astype(np.float32) for name, array in arrays.items()}
    return write(path, architecture, usual | dict(settings), arrays | dict(tensors), **options)
