"""Families with experts, and the dense sibling of Qwen3.5."""

from dataclasses import replace

from families.case import LLAMA_KEYS, Case, named, without, wrapped
from families.dense import GLM_KEYS, QWEN3_KEYS, QWEN_KEYS, QWEN_VISION, VISION, tied, wrapped_qwen3_vl
from families.layouts import (
    draft_layer,
    draft_module,
    input_major_experts,
    renamed,
    separate_experts,
    stored_frequencies,
    under_language_model,
    vision_wrapper,
)

mixtral = Case(
    named("mixtral", "MixtralForCausalLM")
    | LLAMA_KEYS
    | {"num_experts_per_tok": 2, "num_local_experts": 7, "rope_theta": 1000000.0, "sliding_window": None},
    (
        separate_experts,
        renamed(("mlp", "block_sparse_moe"), ("gate_proj", "w1"), ("up_proj", "w3"), ("down_proj", "w2")),
    ),
)

# With more than ten experts, the order of their names is not that of their numbers.
QWEN_EXPERTS = {"moe_intermediate_size": 43, "num_experts": 11, "num_experts_per_tok": 3}
qwen2_moe = Case(
    named("qwen2_moe", "Qwen2MoeForCausalLM")
    | QWEN_KEYS
    | QWEN_EXPERTS
    | {"decoder_sparse_step": 1, "norm_topk_prob": False, "shared_expert_intermediate_size": 59},
    (separate_experts,),
)
QWEN3_EXPERTS = QWEN_EXPERTS | {"decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True}
qwen3_moe = Case(
    named("qwen3_moe", "Qwen3MoeForCausalLM") | QWEN3_KEYS | QWEN3_EXPERTS, (separate_experts,), shards=3
)
output_major_qwen3_vl_moe = wrapped_qwen3_vl(
    "qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", QWEN3_KEYS | QWEN3_EXPERTS
)
qwen3_vl_moe = replace(
    output_major_qwen3_vl_moe, layout=(*output_major_qwen3_vl_moe.layout, input_major_experts)
)


def yarn(**keys):
    return {"beta_fast": 32, "beta_slow": 1, "factor": 40, "original_max_position_embeddings": 4096} | keys


def deepseek_yarn(mscale, **keys):
    return yarn(type="yarn", mscale=mscale, mscale_all_dim=mscale, **keys)


DEEPSEEK_EXPERTS = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 43,
    "n_group": 1,
    "n_routed_experts": 12,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 3,
    "routed_scaling_factor": 2.5,
    "topk_group": 1,
}
DEEPSEEK_KEYS = (
    LLAMA_KEYS
    | DEEPSEEK_EXPERTS
    | {"attention_bias": False, "kv_lora_rank": 38, "q_lora_rank": 45, "num_key_value_heads": 6}
    | {"qk_nope_head_dim": 18, "qk_rope_head_dim": 12, "v_head_dim": 26}
    | {"max_position_embeddings": 163840, "moe_layer_freq": 1, "rope_theta": 10000}
)
deepseek_v2 = Case(
    named("deepseek_v2", "DeepseekV2ForCausalLM")
    | DEEPSEEK_KEYS
    | {"n_group": 4, "topk_group": 2, "topk_method": "group_limited_greedy", "scoring_func": "softmax"}
    | {"n_shared_experts": 2, "norm_topk_prob": False, "rope_scaling": deepseek_yarn(0.707)},
    (separate_experts,),
)
deepseek_v3 = Case(
    named("deepseek_v3", "DeepseekV3ForCausalLM")
    | DEEPSEEK_KEYS
    | {"n_group": 4, "topk_group": 2, "topk_method": "noaux_tc", "scoring_func": "sigmoid"}
    | {"ep_size": 1, "num_nextn_predict_layers": 1, "rope_scaling": deepseek_yarn(1.0)},
    (separate_experts, draft_layer),
)
kimi_k2 = Case(
    deepseek_v3.config
    | {"model_type": "kimi_k2", "n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 0}
    | {"max_position_embeddings": 131072, "rope_theta": 50000.0, "routed_scaling_factor": 2.827}
    | {"rope_scaling": deepseek_yarn(1.0, beta_fast=1.0, beta_slow=1.0, factor=32.0)},
    (separate_experts, stored_frequencies),
    translate=lambda config: config | {"model_type": "deepseek_v3"},
)
# Unlike other wrappers, its text config names a class.
kimi_k25 = Case(
    named("kimi_k25", "KimiK25ForConditionalGeneration")
    | {"text_config": without(kimi_k2.config, "torch_dtype") | {"dtype": "bfloat16"}}
    | {"vision_config": VISION, "projection_hidden_size": 8}
    | {"dtype": "bfloat16", "tie_word_embeddings": False},
    (
        under_language_model("vision_tower.encoder.blocks.0.wqkv.weight", "mm_projector.proj.0.weight"),
        separate_experts,
    ),
)

glm4_moe = Case(
    named("glm4_moe", "Glm4MoeForCausalLM")
    | GLM_KEYS
    | DEEPSEEK_EXPERTS
    | {"num_nextn_predict_layers": 1, "rope_scaling": None, "rope_theta": 1000000, "use_qk_norm": True},
    (separate_experts, draft_layer),
)

LLAMA4_TEXT = (
    named("llama4_text", "Llama4ForCausalLM")
    | LLAMA_KEYS
    | {"attention_bias": False, "attention_chunk_size": 45, "for_llm_compressor": False, "head_dim": 22}
    | {"interleave_moe_layer_step": 1, "intermediate_size": 43, "intermediate_size_mlp": 131}
    | {"no_rope_layers": [], "num_experts_per_tok": 1, "num_hidden_layers": 4, "num_local_experts": 5}
    | {"floor_scale": 35, "rope_scaling": None, "rope_theta": 500000.0, "use_qk_norm": True}
)
llama4 = Case(
    wrapped(
        "llama4",
        "Llama4ForConditionalGeneration",
        LLAMA4_TEXT,
        VISION | {"image_size": 28, "projector_input_dim": 8, "projector_output_dim": 8},
        torch_dtype="bfloat16",
    ),
    (
        under_language_model(
            "vision_model.model.layers.0.mlp.fc1.weight", "multi_modal_projector.linear_1.weight"
        ),
    ),
).but(
    rope_scaling={"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
    | {"high_freq_factor": 4.0, "low_freq_factor": 1.0}
)
# Shaped like Maverick: every other layer is dense, and Q and K have no norm.
llama4_text = Case(LLAMA4_TEXT).but(
    attention_chunk_size=70,
    attn_scale=0.3,
    interleave_moe_layer_step=2,
    no_rope_layers=[1, 0, 1, 1],
    num_experts_per_tok=2,
    use_qk_norm=False,
)

gpt_oss = Case(
    named("gpt_oss", "GptOssForCausalLM")
    | without(LLAMA_KEYS, "bos_token_id", "torch_dtype")
    | {"attention_bias": True, "head_dim": 22, "intermediate_size": 43, "swiglu_limit": 7.0}
    | {"experts_per_token": 3, "num_experts_per_tok": 3, "num_local_experts": 7}
    | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 37}
    | {"initial_context_length": 4096, "max_position_embeddings": 131072, "rope_theta": 150000}
    | {"rope_scaling": yarn(rope_type="yarn", factor=32.0, truncate=False)}
)

DELTA_KEYS = LLAMA_KEYS | {
    "full_attention_interval": 4,
    "head_dim": 40,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 18,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 13,
    "num_hidden_layers": 4,
}
qwen3_next = Case(
    named("qwen3_next", "Qwen3NextForCausalLM")
    | DELTA_KEYS
    | QWEN3_EXPERTS
    | {"partial_rotary_factor": 0.25, "rope_scaling": None, "rope_theta": 10000000}
    | {"shared_expert_intermediate_size": 59, "use_sliding_window": False},
    (separate_experts, draft_module),
)


def wrapped_qwen3_5(model_type, architecture, text):
    rope = {"mrope_interleaved": True, "mrope_section": [2, 2, 1], "rope_type": "default"}
    text = text | {
        "model_type": f"{model_type}_text",
        "attention_bias": False,
        "attn_output_gate": True,
        "dtype": "bfloat16",
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "mamba_ssm_dtype": "float32",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "rope_parameters": rope | {"rope_theta": 10000000, "partial_rotary_factor": 0.25},
    }
    vision = QWEN_VISION | {"model_type": model_type, "out_hidden_size": 84}
    return Case(
        wrapped(model_type, architecture, text, vision, tie_word_embeddings=False),
        (vision_wrapper("model.language_model.", "", "model.visual.blocks.0.attn.qkv.weight"), draft_module),
    )


qwen3_5 = wrapped_qwen3_5("qwen3_5", "Qwen3_5ForConditionalGeneration", DELTA_KEYS)
qwen3_5_moe = wrapped_qwen3_5(
    "qwen3_5_moe",
    "Qwen3_5MoeForConditionalGeneration",
    without(DELTA_KEYS, "intermediate_size") | QWEN_EXPERTS | {"shared_expert_intermediate_size": 59},
)

CASES = {
    "mixtral": mixtral,
    "mixtral-window": mixtral.but("rope_theta", sliding_window=75),
    "qwen2_moe": qwen2_moe,
    "qwen2_moe-dense-layers": qwen2_moe.but(num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3]),
    # Only the first layer slides: the second is odd, and the third is past the boundary.
    "qwen2_moe-window": qwen2_moe.but(use_sliding_window=True, max_window_layers=2, num_hidden_layers=3),
    "qwen3_moe": qwen3_moe,
    # All layers slide, whatever max_window_layers says.
    "qwen3_moe-window": qwen3_moe.but(use_sliding_window=True, sliding_window=37),
    "qwen3_vl_moe": qwen3_vl_moe,
    "qwen3_vl_moe-square": qwen3_vl_moe.but(moe_intermediate_size=42),
    "qwen3_vl_moe-output-major": output_major_qwen3_vl_moe,
    "qwen3_moe-defaults": qwen3_moe.but("head_dim", "norm_topk_prob", mlp_only_layers=[0]),
    "deepseek_v2": deepseek_v2,
    "deepseek_v2-lite": deepseek_v2.but(
        n_group=1, topk_group=1, topk_method="greedy", q_lora_rank=None, routed_scaling_factor=1.0
    ),
    "deepseek_v3": deepseek_v3,
    "deepseek_v3-full-latent": deepseek_v3.but(
        kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128, num_hidden_layers=2
    ).but(num_attention_heads=2, num_key_value_heads=2),
    "kimi_k2": kimi_k2,
    "kimi_k25": kimi_k25,
    "glm4_moe": glm4_moe,
    "glm4_moe-air": glm4_moe.but(use_qk_norm=False, routed_scaling_factor=1.0),
    "llama4": llama4,
    "llama4_text": llama4_text,
    "gpt_oss": gpt_oss,
    "qwen3_next": qwen3_next,
    "qwen3_5": qwen3_5,
    "qwen3_5-tied": tied(qwen3_5),
    "qwen3_5_moe": qwen3_5_moe,
    "qwen3_5_moe-separate": replace(qwen3_5_moe, layout=(*qwen3_5_moe.layout, separate_experts)),
}
