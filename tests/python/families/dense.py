"""Families without experts that transformers has a class for.

A KV page holds 64 tokens. The windows are on either side of that, and none lines up with it.
"""

from dataclasses import replace

import numpy as np

from families.case import EPSILON, LLAMA_KEYS, Case, named, without, wrapped
from families.layouts import extra, no_head, renamed, under_language_model, vision_wrapper
from support import TINY_GPT2

# For a RoPE that depends on the length, which Noria takes from the context.
WHOLE_CONTEXT = {"context": Case.length}
# Enough to keep any vision tower small.
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}


def untied(config):
    return config | {"tie_word_embeddings": False}


def tied(case):
    return replace(case, config=case.config | {"tie_word_embeddings": True}, layout=(*case.layout, no_head))


yi = Case(
    named("llama", "LlamaForCausalLM")
    | LLAMA_KEYS
    | {"pretraining_tp": 1, "rope_scaling": None, "rope_theta": 5000000.0}
)

QWEN_KEYS = LLAMA_KEYS | {
    "max_window_layers": 1,
    "rope_theta": 1000000.0,
    "sliding_window": 37,
    "use_sliding_window": False,
}
qwen2 = Case(named("qwen2", "Qwen2ForCausalLM") | QWEN_KEYS)
qwen2_vl = Case(
    named("qwen2_vl", "Qwen2VLForConditionalGeneration")
    | QWEN_KEYS
    | {"rope_scaling": {"type": "mrope", "mrope_section": [1, 3, 3]}}
    | {"vision_config": QWEN_VISION | {"embed_dim": 8}},
    (vision_wrapper("model.", "", "visual.blocks.0.attn.qkv.weight", "visual.merger.ln_q.weight"),),
)
QWEN3_KEYS = QWEN_KEYS | {
    "attention_bias": False,
    "head_dim": 22,
    "rope_scaling": None,
    "rope_theta": 1000000,
    "sliding_window": None,
}
qwen3 = Case(named("qwen3", "Qwen3ForCausalLM") | QWEN3_KEYS)


def wrapped_qwen3_vl(model_type, architecture, text):
    rope = {"mrope_interleaved": True, "mrope_section": [5, 3, 3], "rope_type": "default"}
    text = without(text, "max_window_layers", "sliding_window", "use_sliding_window")
    text |= {"model_type": f"{model_type}_text", "dtype": "bfloat16", "rope_scaling": rope}
    vision = QWEN_VISION | {"model_type": model_type, "deepstack_visual_indexes": [0], "out_hidden_size": 84}
    unused = ["model.visual.blocks.0.attn.qkv.weight", "model.visual.deepstack_merger_list.0.norm.weight"]
    return Case(
        wrapped(model_type, architecture, text, vision, tie_word_embeddings=False),
        (vision_wrapper("model.language_model.", "", *unused),),
    )


qwen3_vl = wrapped_qwen3_vl("qwen3_vl", "Qwen3VLForConditionalGeneration", QWEN3_KEYS)

mistral = Case(
    named("mistral", "MistralForCausalLM") | LLAMA_KEYS | {"rope_theta": 10000.0, "sliding_window": 37}
)
# It has a head of its own, though it omits a key whose default ties it.
mistral3 = Case(
    wrapped(
        "mistral3",
        "Mistral3ForConditionalGeneration",
        mistral.config | {"head_dim": 22, "rope_theta": 1e9, "sliding_window": None},
        VISION | {"model_type": "pixtral", "head_dim": 4, "rope_theta": 10000.0},
        torch_dtype="bfloat16",
    ),
    (under_language_model("vision_tower.ln_pre.weight", "multi_modal_projector.linear_1.weight"),),
    translate=untied,
)
ministral3 = mistral3.but(
    "rope_theta",
    model_type="ministral3",
    rope_parameters={
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 16.0,
        "llama_4_scaling_beta": 0.1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "original_max_position_embeddings": 45,
        "rope_theta": 1000000.0,
        "rope_type": "yarn",
        "type": "yarn",
    },
    max_position_embeddings=720,
)

phi = Case(
    named("phi", "PhiForCausalLM")
    | without(LLAMA_KEYS, "rms_norm_eps")
    | {"hidden_size": 90, "num_attention_heads": 3, "num_key_value_heads": 3, "hidden_act": "gelu_new"}
    | {"layer_norm_eps": EPSILON, "partial_rotary_factor": 0.4, "qk_layernorm": False, "resid_pdrop": 0.1}
    | {"rope_scaling": None, "rope_theta": 10000.0, "torch_dtype": "float16"}
)
phi3 = Case(
    named("phi3", "Phi3ForCausalLM")
    | LLAMA_KEYS
    | {"attention_bias": False, "original_max_position_embeddings": 256, "pad_token_id": 1}
    | {"rope_scaling": None, "rope_theta": 250000.0, "sliding_window": None}
)


def long_phi3(kind, switch, pairs=7):
    factors = {"short_factor": np.linspace(1.05, 2, pairs), "long_factor": np.linspace(1.5, 9, pairs)}
    return replace(phi3, options=WHOLE_CONTEXT).but(
        max_position_embeddings=4096,
        original_max_position_embeddings=switch,
        rope_scaling={"type": kind} | {name: values.tolist() for name, values in factors.items()},
        rope_theta=10000.0,
        sliding_window=262144,
    )


GEMMA_KEYS = without(LLAMA_KEYS, "tie_word_embeddings") | {"attention_bias": False, "head_dim": 22}
gemma = Case(
    named("gemma", "GemmaForCausalLM")
    | GEMMA_KEYS
    | {"hidden_act": "gelu", "rope_scaling": None, "rope_theta": 10000.0},
    (no_head,),
)
GEMMA2_KEYS = GEMMA_KEYS | {"hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 15}
# The caps are low enough for these scores and logits to reach.
gemma2 = Case(
    named("gemma2", "Gemma2ForCausalLM")
    | GEMMA2_KEYS
    | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0, "cache_implementation": "hybrid"}
    | {"hidden_act": "gelu_pytorch_tanh", "num_hidden_layers": 3, "rope_theta": 10000.0}
    | {"sliding_window": 75, "sliding_window_size": 75},
    (no_head,),
)
gemma3_text = Case(
    named("gemma3_text", "Gemma3ForCausalLM")
    | without(GEMMA2_KEYS, "hidden_act")
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None, "num_key_value_heads": 1}
    | {"rope_local_base_freq": 3000, "rope_scaling": None, "rope_theta": 200000}
    | {"num_hidden_layers": 4, "sliding_window": 23, "sliding_window_pattern": 3},
    (no_head,),
)
# As sparse as the 4B model's: the heads (8 and 4, of 256), both RoPE bases and the pattern are defaults.
gemma3 = Case(
    wrapped(
        "gemma3",
        "Gemma3ForConditionalGeneration",
        {"model_type": "gemma3_text", "hidden_size": 40, "intermediate_size": 67, "num_hidden_layers": 7}
        | {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 75, "vocab_size": 301},
        VISION | {"model_type": "siglip_vision_model", "image_size": 28, "patch_size": 14},
        eos_token_id=[1, 106],
        mm_tokens_per_image=4,
        torch_dtype="bfloat16",
    ),
    (
        under_language_model(
            "vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight",
            "multi_modal_projector.mm_input_projection_weight",
        ),
        no_head,
    ),
)

GLM_KEYS = without(LLAMA_KEYS, "bos_token_id") | {
    "attention_bias": True,
    "eos_token_id": [1, 2, 3],
    "head_dim": 20,
    "pad_token_id": 1,
    "partial_rotary_factor": 0.5,
    "rope_theta": 10000.0,
}

# The original release has no prefix, and stores its causal masks.
gpt2 = Case(
    named("gpt2", "GPT2LMHeadModel")
    | TINY_GPT2
    | {"activation_function": "gelu_new", "layer_norm_epsilon": EPSILON, "n_ctx": 256},
    (no_head, renamed((r"^transformer\.", "")), extra("h.0.attn.bias", "h.1.attn.bias")),
)

CASES = {
    "gpt2": gpt2,
    "yi": yi,
    "declared-llama": Case(
        yi.config | named("aquila", "AquilaForCausalLM"),
        translate=lambda config: config | named("llama", "LlamaForCausalLM"),
        options={"family": "llama"},
    ),
    "qwen2": qwen2,
    "qwen2-window": tied(qwen2).but(use_sliding_window=True, num_hidden_layers=3),
    "qwen2_vl": tied(qwen2_vl),
    "qwen2_5_vl": qwen2_vl.but(
        **named("qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration"),
        vision_config=QWEN_VISION | {"out_hidden_size": 84},
    ),
    "qwen3": qwen3,
    "qwen3-tied-with-head": qwen3.but("head_dim", tie_word_embeddings=True),
    "qwen3_vl": qwen3_vl,
    "qwen3_vl-tied": tied(qwen3_vl).but("rope_theta", tie_word_embeddings=True),
    "mistral": mistral,
    "mistral-wide-window": mistral.but(sliding_window=75),
    "mistral-null-window": mistral.but(sliding_window=None),
    "ministral": mistral.but(
        **named("ministral", "MinistralForCausalLM"),
        head_dim=22,
        layer_types=["full_attention", "sliding_attention", "sliding_attention"],
        num_hidden_layers=3,
    ),
    "mistral3": mistral3,
    "ministral3": ministral3,
    "phi": phi,
    "phi-default-rotary": phi.but("partial_rotary_factor", hidden_size=84, num_key_value_heads=None),
    "phi3": phi3,
    "phi3-window": phi3.but(sliding_window=47, num_key_value_heads=6),
    "phi3-short": long_phi3("longrope", switch=Case.length),
    "phi3-long": long_phi3("longrope", switch=Case.length - 1),
    "phi3-su": long_phi3("su", switch=100),
    "phi3-partial": tied(long_phi3("longrope", switch=100, pairs=9)).but(
        hidden_size=72, num_attention_heads=3, num_key_value_heads=1, partial_rotary_factor=0.75
    ),
    "gemma": gemma,
    "gemma2": gemma2,
    "gemma3": gemma3,
    "gemma3_text": gemma3_text,
    "glm": Case(named("glm", "GlmForCausalLM") | without(GLM_KEYS, "partial_rotary_factor")),
    "glm4": Case(named("glm4", "Glm4ForCausalLM") | GLM_KEYS),
    "glm4-no-bias": Case(named("glm4", "Glm4ForCausalLM") | GLM_KEYS | {"attention_bias": False}),
}
