"""The families' cases as GGUF files, changed only where a GGUF cannot say what they say."""

import re
from dataclasses import dataclass, field, replace

import gguf
import numpy as np
import torch

from families import CASES
from families.case import Case, Expected, named, one_thread, wrapped
from families.dense import QWEN3_KEYS, QWEN_VISION
from families.mixtures import QWEN3_EXPERTS, yarn
from families.weights import randomise, widen_routing_margins
from ggufs.converting import convert
from ggufs.writing import write
from support import TINY_GPT2, some_tokens


@dataclass(frozen=True)
class GgufCase:
    architecture: str
    case: Case
    fused: bool = False
    settings: dict = field(default_factory=dict)
    # What llama.cpp does in place of what the model's own code does.
    differs: str = ""

    @one_thread()
    def __call__(self, path, kind=None):
        torch.manual_seed(0)
        model = self.case.oracle()
        randomise(model, torch.float32)
        tokens = some_tokens(min(self.case.length, 150), model.config.get_text_config().vocab_size)
        widen_routing_margins(model, tokens, torch.float32)
        settings, tensors = convert(model, self.architecture, self.fused)
        for name, array in tensors.items():
            if kind and array.ndim > 1 and array.shape[-1] % 32 == 0 and not re.search("gate_inp|bias", name):
                tensors[name] = (gguf.quants.quantize(np.ascontiguousarray(array), kind), kind)
        write(path, self.architecture, settings | self.settings, tensors)
        return Expected(model, tokens, self.case.options, torch.float16)


def short(name):
    """Routers take long to train clear of ties, and fewer tokens have fewer."""
    return replace(CASES[name], length=70)


def qwen3_vl(model_type, architecture, **keys):
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [5, 3, 3]}
    text = QWEN3_KEYS | keys | {"model_type": f"{model_type}_text", "rope_scaling": rope}
    vision = QWEN_VISION | {"out_hidden_size": 84, "deepstack_visual_indexes": []}
    return Case(wrapped(model_type, architecture, text, vision, tie_word_embeddings=False), length=70)


yi = CASES["yi"]
llama3_rope = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
llama3_rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
# llama.cpp has one size for the keys and values of a DeltaNet, and one epsilon for all of a model's norms.
DELTA = {"linear_value_head_dim": 18, "rms_norm_eps": 1e-6}
deepseek_v2 = short("deepseek_v2").but(rms_norm_eps=1e-6)
deepseek_v3 = short("deepseek_v3").but(rms_norm_eps=1e-6)
gemma3 = CASES["gemma3_text"].but(query_pre_attn_scalar=22)
gpt_oss = short("gpt_oss")

GGUF_CASES = {
    "llama": GgufCase("llama", yi),
    "llama-rope_freqs-tied": GgufCase("llama", yi.but(rope_scaling=llama3_rope, tie_word_embeddings=True)),
    "llama-biases-fused": GgufCase("llama", yi.but(attention_bias=True, mlp_bias=True), fused=True),
    "llama-linear": GgufCase("llama", yi.but(rope_scaling={"rope_type": "linear", "factor": 4.0})),
    "llama-window": GgufCase("llama", CASES["mistral"], differs="it ignores the window"),
    "llama-mixtral": GgufCase("llama", short("mixtral")),
    "mistral3": GgufCase("mistral3", CASES["ministral3"]),
    "gpt2": GgufCase("gpt2", Case(named("gpt2", "GPT2LMHeadModel") | TINY_GPT2)),
    "qwen": GgufCase("qwen", CASES["qwen"], fused=True, settings={"feed_forward_length": 262}),
    "qwen2": GgufCase("qwen2", CASES["qwen2"]),
    "qwen2-yarn": GgufCase(
        "qwen2",
        CASES["qwen2"].but(rope_scaling=yarn(type="yarn", factor=4, original_max_position_embeddings=64)),
    ),
    "qwen2vl": GgufCase("qwen2vl", CASES["qwen2_5_vl"].but(rms_norm_eps=1e-6)),
    "qwen2moe": GgufCase("qwen2moe", short("qwen2_moe")),
    "qwen3": GgufCase("qwen3", CASES["qwen3"]),
    "qwen3moe": GgufCase("qwen3moe", short("qwen3_moe")),
    "qwen3vl": GgufCase("qwen3vl", qwen3_vl("qwen3_vl", "Qwen3VLForConditionalGeneration")),
    "qwen3vlmoe": GgufCase(
        "qwen3vlmoe", qwen3_vl("qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", **QWEN3_EXPERTS)
    ),
    "qwen3next": GgufCase("qwen3next", short("qwen3_next").but(**DELTA)),
    "qwen3next-fused": GgufCase("qwen3next", short("qwen3_next").but(**DELTA), fused=True),
    "qwen35": GgufCase("qwen35", CASES["qwen3_5"].but(**DELTA)),
    "qwen35-listed": GgufCase(
        "qwen35",
        short("qwen3_5").but(**DELTA, layer_types=["linear_attention", "full_attention"] * 2),
        settings={"attention.recurrent_layers": [True, False] * 2},
    ),
    "qwen35-fused": GgufCase("qwen35", short("qwen3_5").but(**DELTA, linear_num_value_heads=4), fused=True),
    "qwen35moe": GgufCase("qwen35moe", short("qwen3_5_moe").but(**DELTA)),
    "phi2": GgufCase("phi2", CASES["phi"]),
    "phi3": GgufCase("phi3", CASES["phi3-partial"]),
    "phi3-window": GgufCase("phi3", CASES["phi3-window"], differs="it ignores the window"),
    "gemma": GgufCase("gemma", CASES["gemma"]),
    "gemma2": GgufCase("gemma2", CASES["gemma2"].but(query_pre_attn_scalar=22)),
    "gemma2-27b": GgufCase("gemma2", short("gemma2").but(query_pre_attn_scalar=14, num_hidden_layers=46)),
    "gemma3": GgufCase("gemma3", gemma3, settings={"attention.sliding_window_pattern": 3}),
    "gemma3-linear": GgufCase("gemma3", CASES["gemma3"]),
    "chatglm": GgufCase("chatglm", CASES["chatglm-glm4"].but(hidden_size=120), fused=True),
    "glm4": GgufCase("glm4", CASES["glm4-no-bias"]),
    "glm4moe": GgufCase("glm4moe", short("glm4_moe")),
    "baichuan": GgufCase("baichuan", CASES["baichuan"].but(num_hidden_layers=32)),
    "baichuan-alibi": GgufCase("baichuan", short("baichuan-alibi").but(num_hidden_layers=40)),
    "internlm2": GgufCase("internlm2", CASES["internlm2"]),
    "deepseek2-lite": GgufCase("deepseek2", short("deepseek_v2-lite").but(rms_norm_eps=1e-6)),
    "deepseek2-v2": GgufCase("deepseek2", deepseek_v2, differs="it ranks groups by two experts"),
    "deepseek2-v3": GgufCase("deepseek2", deepseek_v3),
    "deepseek2-v3-fused": GgufCase("deepseek2", deepseek_v3, fused=True),
    "llama4": GgufCase(
        "llama4", short("llama4").but("attention_chunk_size", "floor_scale", interleave_moe_layer_step=2)
    ),
    "gpt-oss": GgufCase("gpt-oss", gpt_oss, differs="it rounds the ends of YaRN's ramp"),
    "gpt-oss-rounded": GgufCase(
        "gpt-oss", gpt_oss.but(rope_scaling=yarn(rope_type="yarn", factor=32.0, truncate=True))
    ),
}
