"""Families that ship their own code. Each is mapped onto a transformers class that computes the same."""

import math
from dataclasses import replace

import torch
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

from families.case import EPSILON, LLAMA_KEYS, SIZES, Case, named, without
from families.dense import WHOLE_CONTEXT
from families.layouts import extra, fused_qkv, renamed, stored_frequencies


def qwen_as_qwen2(config):
    width = config["kv_channels"]
    doublings = math.ceil(math.log2(Case.length / config["seq_length"]) + 1)
    alpha = max(2**doublings - 1, 1) if config["use_dynamic_ntk"] else 1
    return {key: config[key] for key in SIZES} | {
        "model_type": "qwen2",
        "intermediate_size": config["intermediate_size"] // 2,
        "num_key_value_heads": config["num_attention_heads"],
        "rms_norm_eps": config["layer_norm_epsilon"],
        "rope_theta": config["rotary_emb_base"] * alpha ** (width / (width - 2)),
    }


def add_logn(model, config):
    def scale(module, inputs, queries):
        counts = torch.arange(1, queries.shape[1] + 1)[:, None]
        return queries * (counts.log() / math.log(config["seq_length"])).clamp(min=1).to(queries.dtype)

    if config["use_logn_attn"]:
        for layer in model.model.layers:
            layer.self_attn.q_proj.register_forward_hook(scale)


qwen = Case(
    named("qwen", "QWenLMHeadModel")
    | SIZES
    | {"bf16": False, "fp16": False, "fp32": False, "intermediate_size": 262, "kv_channels": 14}
    | {"layer_norm_epsilon": EPSILON, "max_position_embeddings": 1024, "no_bias": True, "onnx_safe": None}
    | {"rotary_emb_base": 7000, "rotary_pct": 1.0, "scale_attn_weights": True, "seq_length": 256}
    | {"tie_word_embeddings": False, "use_dynamic_ntk": True, "use_flash_attn": "auto"}
    | {"use_logn_attn": True},
    (
        fused_qkv("c_attn"),
        renamed(
            (r"^model\.embed_tokens", "transformer.wte"),
            (r"^model\.norm", "transformer.ln_f"),
            (r"^model\.layers", "transformer.h"),
            ("input_layernorm", "ln_1"),
            ("post_attention_layernorm", "ln_2"),
            ("self_attn", "attn"),
            ("o_proj|down_proj", "c_proj"),
            ("up_proj", "w1"),
            ("gate_proj", "w2"),
        ),
    ),
    qwen_as_qwen2,
    add_logn,
    options=WHOLE_CONTEXT,
)


def chatglm_as_glm(config):
    return {
        "model_type": "glm",
        "attention_bias": config["add_qkv_bias"],
        "head_dim": config["kv_channels"],
        "hidden_size": config["hidden_size"],
        "intermediate_size": config["ffn_hidden_size"],
        "num_attention_heads": config["num_attention_heads"],
        "num_hidden_layers": config["num_layers"],
        "num_key_value_heads": config["multi_query_group_num"],
        "pad_token_id": None,
        "rms_norm_eps": config["layernorm_epsilon"],
        "rope_theta": 10000.0 * config.get("rope_ratio", 1),
        "vocab_size": config["padded_vocab_size"],
    }


def chatglm2_as_glm(config):
    scaling = {"rope_type": "linear", "factor": float(config["rope_ratio"])}
    return chatglm_as_glm(without(config, "rope_ratio")) | {"rope_scaling": scaling}


chatglm = Case(
    named("chatglm", "ChatGLMModel")
    | {"add_bias_linear": False, "add_qkv_bias": True, "apply_query_key_layer_scaling": True}
    | {"apply_residual_connection_post_layernorm": False, "attention_softmax_in_fp32": True}
    | {"bias_dropout_fusion": True, "eos_token_id": 2, "ffn_hidden_size": 131}
    | {"fp32_residual_connection": False, "hidden_size": 84, "kv_channels": 20, "layernorm_epsilon": EPSILON}
    | {"multi_query_attention": True, "multi_query_group_num": 2, "num_attention_heads": 6, "num_layers": 2}
    | {"original_rope": True, "padded_vocab_size": 301, "post_layer_norm": True, "rmsnorm": True}
    | {"seq_length": 256, "tie_word_embeddings": False, "torch_dtype": "float16"},
    (
        fused_qkv("query_key_value"),
        renamed(
            (r"^model\.embed_tokens", "transformer.embedding.word_embeddings"),
            (r"^model\.norm", "transformer.encoder.final_layernorm"),
            (r"^model\.layers", "transformer.encoder.layers"),
            ("lm_head", "transformer.output_layer"),
            ("self_attn", "self_attention"),
            ("o_proj", "dense"),
            ("gate_up_proj", "dense_h_to_4h"),
            ("down_proj", "dense_4h_to_h"),
        ),
        extra("transformer.rotary_pos_emb.inv_freq"),
    ),
    chatglm_as_glm,
)


def as_llama(config):
    return config | named("llama", "LlamaForCausalLM") | {"attention_bias": config.get("bias", False)}


def add_alibi(model, config):
    slopes = build_alibi_tensor(torch.ones(1, 2), config["num_attention_heads"], torch.float32)[..., 1:]

    def bias_instead_of_rope(module, args, kwargs):
        cos, sin = kwargs["position_embeddings"]
        positions = torch.arange(cos.shape[1])
        bias = (slopes * (positions - positions[:, None])).to(cos.dtype)
        return args, kwargs | {
            "attention_mask": kwargs["attention_mask"] + bias,
            "position_embeddings": (torch.ones_like(cos), torch.zeros_like(sin)),
        }

    for layer in model.model.layers:
        layer.self_attn.register_forward_pre_hook(bias_instead_of_rope, with_kwargs=True)


def add_norm_head(model, config):
    model.lm_head.register_forward_hook(lambda head, inputs, logits: logits / head.weight.norm(dim=1))


UNGROUPED_KEYS = without(LLAMA_KEYS, "num_key_value_heads") | {"pad_token_id": 0}
baichuan = Case(named("baichuan", "BaichuanForCausalLM") | UNGROUPED_KEYS, (fused_qkv("W_pack"),), as_llama)

internlm = Case(
    named("internlm", "InternLMForCausalLM") | UNGROUPED_KEYS | {"bias": True},
    (stored_frequencies,),
    as_llama,
)

internlm2 = Case(
    named("internlm2", "InternLM2ForCausalLM")
    | LLAMA_KEYS
    | {"bias": False, "pretraining_tp": 1, "rope_scaling": None, "rope_theta": 1000000},
    (
        fused_qkv("wqkv", grouped=True),
        renamed(
            ("embed_tokens", "tok_embeddings"),
            ("lm_head", "output"),
            ("input_layernorm", "attention_norm"),
            ("post_attention_layernorm", "ffn_norm"),
            ("self_attn", "attention"),
            ("o_proj", "wo"),
            ("mlp.gate_proj", "feed_forward.w1"),
            ("mlp.up_proj", "feed_forward.w3"),
            ("mlp.down_proj", "feed_forward.w2"),
        ),
    ),
    as_llama,
)

CASES = {
    "qwen": qwen,
    "qwen-past-seq_length": qwen.but(seq_length=45),
    "chatglm": chatglm,
    "chatglm-glm4": chatglm.but(rope_ratio=500, num_hidden_layers=2, eos_token_id=[1, 2, 3]),
    "chatglm2-32k": replace(chatglm, translate=chatglm2_as_glm).but(
        _name_or_path="THUDM/chatglm2-6b-32k", rope_ratio=16
    ),
    # The first 7B model spells its class with a capital C.
    "baichuan": baichuan.but(architectures=["BaiChuanForCausalLM"]),
    "baichuan-alibi": replace(baichuan, adapt=add_alibi).but("max_position_embeddings", model_max_length=256),
    # Only the vocabulary marks Baichuan 2, so all else is small.
    "baichuan-norm-head": replace(baichuan, adapt=add_norm_head, length=20).but(
        vocab_size=125696, hidden_size=20, num_attention_heads=2, model_max_length=256, z_loss_weight=0
    ),
    "internlm": internlm,
    "internlm-rotary": replace(
        internlm, translate=lambda config: as_llama(config) | {"rope_theta": config["rotary"]["base"]}
    ).but(bias=False, rotary={"base": 3000, "type": "dynamic"}),
    "internlm2": internlm2,
    "internlm2-dynamic": replace(internlm2, options=WHOLE_CONTEXT).but(
        max_position_embeddings=100, rope_scaling={"type": "dynamic", "factor": 2.0}
    ),
}
