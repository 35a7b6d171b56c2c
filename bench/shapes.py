"""The configs of well-known models, and the tensors that they are published as."""

import math
from dataclasses import dataclass
from typing import Any

Config = dict[str, Any]
Shape = tuple[int, ...]

FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
MXFP4 = {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["*.self_attn"]}}


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str = "BF16"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * {"BF16": 2, "F32": 4}.get(self.dtype, 1)


def llama_config(
    hidden: int, inner: int, layers: int, heads: int, kv_heads: int = 8, vocabulary: int = 128256
) -> Config:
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


def qwen3_moe_config(hidden: int, inner: int, layers: int, heads: int, vocabulary: int = 151936) -> Config:
    return llama_config(hidden, 3 * hidden, layers, heads, 4, vocabulary) | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "head_dim": 128,
        "moe_intermediate_size": inner,
        "norm_topk_prob": True,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    }


GPT_OSS_20B = llama_config(2880, 2880, 24, 64, vocabulary=201088) | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "head_dim": 64,
    "num_experts": 32,
    "num_experts_per_tok": 4,
}

DEEPSEEK_V3 = llama_config(7168, 18432, 61, 128, 128, 129280) | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "first_k_dense_replace": 3,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}

SHAPES = {
    "tiny": llama_config(128, 256, 2, 2, kv_heads=1, vocabulary=1000),
    "135m": llama_config(576, 1536, 30, 9, kv_heads=3, vocabulary=49152),
    "1b": llama_config(2048, 8192, 16, 32),
    "8b": llama_config(4096, 14336, 32, 32),
    "8b-fp8": llama_config(4096, 14336, 32, 32) | FP8,
    "70b": llama_config(8192, 28672, 80, 64),
    "405b": llama_config(16384, 53248, 126, 128),
    "30b-a3b": qwen3_moe_config(2048, 768, 48, 32),
    "30b-a3b-fp8": qwen3_moe_config(2048, 768, 48, 32) | FP8,
    "235b-a22b": qwen3_moe_config(4096, 1536, 94, 64),
    "gpt-oss-20b": GPT_OSS_20B | MXFP4,
    "deepseek-v3": DEEPSEEK_V3 | FP8,
}


def _weights(config: Config, shapes: dict[str, Shape], prefix: str) -> dict[str, Tensor]:
    tensors = {}
    for name, shape in shapes.items():
        in_fp8 = len(shape) == 2 and FP8.items() <= config.items()
        tensors[f"{prefix}{name}.weight"] = Tensor(shape, "F8_E4M3" if in_fp8 else "BF16")
        if in_fp8:
            tensors[f"{prefix}{name}.weight_scale_inv"] = Tensor(tuple(-(-n // 128) for n in shape), "F32")
    return tensors


def _attention(config: Config) -> dict[str, Tensor]:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    size = config.get("head_dim", hidden // heads)
    kv = size * config["num_key_value_heads"]
    shapes: dict[str, Shape] = {
        "k_proj": (kv, hidden),
        "o_proj": (hidden, heads * size),
        "q_proj": (heads * size, hidden),
        "v_proj": (kv, hidden),
    }
    if config["model_type"] == "gpt_oss":
        biases = {f"self_attn.{name}.bias": Tensor(shape[:1]) for name, shape in shapes.items()}
        return _weights(config, shapes, "self_attn.") | biases | {"self_attn.sinks": Tensor((heads,))}
    if config["model_type"] == "qwen3_moe":
        shapes |= {"k_norm": (size,), "q_norm": (size,)}
    if config["model_type"] == "deepseek_v3":
        rank, latent = config["q_lora_rank"], config["kv_lora_rank"]
        plain, turned, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
        shapes = {
            "kv_a_layernorm": (latent,),
            "kv_a_proj_with_mqa": (latent + turned, hidden),
            "kv_b_proj": (heads * (plain + value), latent),
            "o_proj": (hidden, heads * value),
            "q_a_layernorm": (rank,),
            "q_a_proj": (rank, hidden),
            "q_b_proj": (heads * (plain + turned), rank),
        }
    return _weights(config, shapes, "self_attn.")


def _stacked_experts(config: Config) -> dict[str, Tensor]:
    hidden, inner, count = config["hidden_size"], config["intermediate_size"], config["num_experts"]
    tensors = {"mlp.router.bias": Tensor((count,)), "mlp.router.weight": Tensor((count, hidden))}
    for name, outputs, inputs in (("down_proj", hidden, inner), ("gate_up_proj", 2 * inner, hidden)):
        tensors[f"mlp.experts.{name}_bias"] = Tensor((count, outputs))
        tensors[f"mlp.experts.{name}_blocks"] = Tensor((count, outputs, inputs // 32, 16), "U8")
        tensors[f"mlp.experts.{name}_scales"] = Tensor((count, outputs, inputs // 32), "U8")
    return tensors


def _feed_forward(config: Config, index: int) -> dict[str, Tensor]:
    hidden, count = config["hidden_size"], config.get("num_experts", config.get("n_routed_experts"))

    def mlp(prefix: str, inner: int) -> dict[str, Tensor]:
        shapes = {"down_proj": (hidden, inner), "gate_proj": (inner, hidden), "up_proj": (inner, hidden)}
        return _weights(config, dict(shapes), prefix)

    if config["model_type"] == "gpt_oss":
        return _stacked_experts(config)
    if not count or index < config.get("first_k_dense_replace", 0):
        return mlp("mlp.", config["intermediate_size"])
    tensors = {"mlp.gate.weight": Tensor((count, hidden))}
    for expert in range(count):
        tensors |= mlp(f"mlp.experts.{expert}.", config["moe_intermediate_size"])
    if config["model_type"] == "deepseek_v3":
        tensors["mlp.gate.e_score_correction_bias"] = Tensor((count,))
        tensors |= mlp("mlp.shared_experts.", config["moe_intermediate_size"])
    return tensors


def tensors_of(config: Config) -> dict[str, Tensor]:
    norm, table = Tensor((config["hidden_size"],)), Tensor((config["vocab_size"], config["hidden_size"]))
    tensors = {"model.embed_tokens.weight": table}
    for index in range(config["num_hidden_layers"]):
        layer = {"input_layernorm.weight": norm} | _feed_forward(config, index)
        layer |= {"post_attention_layernorm.weight": norm} | _attention(config)
        tensors |= {f"model.layers.{index}.{name}": tensor for name, tensor in layer.items()}
    return tensors | {"model.norm.weight": norm, "lm_head.weight": table}
