"""Each quantised format, on the families that are published in it or that cut its weights into parts."""

from dataclasses import replace

import torch

from families.dense import ministral3, phi3, qwen2, qwen3, yi
from families.layouts import separate_experts
from families.mixtures import (
    deepseek_v2,
    deepseek_v3,
    glm4_moe,
    gpt_oss,
    kimi_k25,
    llama4,
    mixtral,
    qwen3_5_moe,
    qwen3_moe,
    qwen3_next,
    qwen3_vl_moe,
)
from families.packers import Awq, BitsAndBytes, Gptq, PackQuantized, integers
from families.quantisers import Mxfp4, block_fp8, compressed_fp8, fbgemm_fp8, scalar_fp8


def stored_as(quantiser, case, shards=1, settings_in=None):
    return replace(case, quantiser=quantiser, shards=shards, settings_in=settings_in)


# Wide enough for a whole block of 128 and a partial one, both ways.
WIDE = {"hidden_size": 150, "moe_intermediate_size": 139, "num_hidden_layers": 2}
wide_deepseek = deepseek_v3.but(**WIDE, kv_lora_rank=140, q_lora_rank=133)
separate_llama4 = replace(llama4, layout=(*llama4.layout, separate_experts))

stacked_fp8 = replace(block_fp8((32, 32)), targets=r"_proj(\.weight)?$")

# Packed formats need multiples of 32. Odd multiples leave a partial group, and NF4 blocks that span two rows.
RUNS = {"hidden_size": 96, "intermediate_size": 160, "num_attention_heads": 6, "head_dim": 16}
EXPERT_RUNS = RUNS | {"moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 2}
LATENT_RUNS = {"hidden_size": 96, "intermediate_size": 160, "moe_intermediate_size": 32, "q_lora_rank": 32}
LATENT_RUNS |= {"kv_lora_rank": 96, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 64}
LATENT_RUNS |= {"num_attention_heads": 3, "num_key_value_heads": 3, "num_hidden_layers": 2}
DELTA_RUNS = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "shared_expert_intermediate_size": 64}
DELTA_RUNS |= {"linear_num_value_heads": 16}
llama32, qwen32, phi32 = (case.but(**RUNS) for case in (yi, qwen2, phi3))
moe32 = qwen3_moe.but(**EXPERT_RUNS)
next32 = qwen3_next.but(**EXPERT_RUNS, **DELTA_RUNS, num_hidden_layers=2, full_attention_interval=2)
deepseek32 = deepseek_v3.but(**LATENT_RUNS)
DYNAMIC = {r"+:.*\.down_proj": {"bits": 8, "group_size": 32}, r"+:.*\.0\.self_attn": {"bits": 3}}
SCHEMES = (
    integers(8, None, targets=r"re:.*self_attn\.[qk]"),
    integers(4, 96, symmetric=False, targets="re:.*self_attn"),
    integers(2, targets="re:.*up_proj"),
    integers(),
)


def packed(*arguments, **keys):
    return PackQuantized((integers(*arguments, **keys),))


PACKED = {
    "gptq-llama-zero-biases": stored_as(Gptq(sym=True, stores_biases=True), llama32),
    "gptq-qwen2-order": stored_as(Gptq(group_size=64, desc_act=True), qwen32, shards=2),
    "gptq-llama-2-bits": stored_as(Gptq(2, stores_g_idx=False), llama32),
    "gptq-phi3-3-bits-order": stored_as(Gptq(3, desc_act=True), phi32),
    "gptq-llama-3-bits-one-group": stored_as(Gptq(3, -1, sym=True, desc_act=True), llama32),
    "gptq-llama-8-bits-own-file": stored_as(Gptq(8, 64), llama32, settings_in="quantize_config.json"),
    "gptq-qwen3_next-v2": stored_as(Gptq(v2=True), next32),
    "gptq-llama-dynamic": stored_as(Gptq(group_size=128, dynamic=DYNAMIC), llama32),
    "gptq-deepseek_v3-order": stored_as(Gptq(group_size=16, desc_act=True), deepseek32),
    "gptq-deepseek_v3": stored_as(Gptq(), deepseek32),
    "awq-qwen2": stored_as(Awq(), qwen32, shards=2),
    "awq-phi3-own-file": stored_as(Awq(old_keys=True), phi32, settings_in="quant_config.json"),
    "awq-mixtral": stored_as(Awq(targets=r"(_proj|w\d)\.weight"), mixtral.but(**RUNS, num_local_experts=4)),
    "awq-deepseek_v3": stored_as(Awq(), deepseek32),
    "nf4-qwen2": stored_as(BitsAndBytes(), qwen32, shards=2),
    "nf4-phi3-nested": stored_as(BitsAndBytes(nested=True, storage="bfloat16"), phi32),
    "nf4-deepseek_v3-nested": stored_as(BitsAndBytes(nested=True), deepseek32),
    "fp4-llama-long-blocks": stored_as(BitsAndBytes("fp4", block=256, storage="float32"), llama32),
    "packed-qwen2": stored_as(PackQuantized(scale_type=torch.float16), qwen32, shards=2),
    "packed-phi3-8-bits-channel": stored_as(packed(8, None, symmetric=False), phi32),
    "packed-llama-order": stored_as(packed(actorder="group"), llama32),
    "packed-qwen3_moe-order-zeros": stored_as(
        packed(symmetric=False, actorder="group"), moe32.but(moe_intermediate_size=64)
    ),
    "packed-llama-schemes": stored_as(PackQuantized(SCHEMES), llama32),
    # Its heads do not start where words of zero points do.
    "packed-deepseek_v3-zeros": stored_as(
        packed(symmetric=False), deepseek32.but(qk_nope_head_dim=18, qk_rope_head_dim=12)
    ),
    "packed-kimi_k25": stored_as(
        PackQuantized(targets=r"\.experts\."), kimi_k25.but(**LATENT_RUNS), settings_in="text_config"
    ),
}

QUANTISED = PACKED | {
    "fp8-deepseek_v3": stored_as(block_fp8((128, 128)), wide_deepseek, shards=2),
    "fp8-deepseek_v3-small-blocks": stored_as(block_fp8((32, 32)), deepseek_v3),
    "fp8-deepseek_v3-exponents": stored_as(block_fp8((16, 64), torch.uint8), deepseek_v3),
    "fp8-qwen3_moe": stored_as(block_fp8((128, 128), torch.bfloat16), qwen3_moe.but(**WIDE), shards=3),
    "fp8-qwen3_moe-small-blocks": stored_as(block_fp8((16, 64)), qwen3_moe),
    "fp8-qwen3-whole-blocks": stored_as(
        block_fp8((128, 128)), qwen3.but(hidden_size=256, intermediate_size=384, head_dim=64)
    ),
    "fp8-qwen3_next": stored_as(block_fp8((32, 32), torch.bfloat16), qwen3_next),
    "fp8-qwen3_5_moe-stacked": stored_as(stacked_fp8, qwen3_5_moe),
    "fp8-qwen3_vl_moe-stacked": stored_as(stacked_fp8, qwen3_vl_moe),
    "fp8-phi3-fused": stored_as(block_fp8((32, 32)), phi3),
    "fp8-ministral3-scalar": stored_as(scalar_fp8, ministral3),
    "channel-glm4_moe": stored_as(compressed_fp8("channel", (1, None)), glm4_moe, shards=2),
    "channel-deepseek_v2": stored_as(
        compressed_fp8("channel", (1, None), scale_type=torch.bfloat16), deepseek_v2
    ),
    "channel-phi3-fused": stored_as(compressed_fp8("channel", (1, None), scale_type=torch.float16), phi3),
    "channel-llama4": stored_as(
        compressed_fp8("channel", (1, None), scale_type=torch.bfloat16, targets=r"\.experts\."),
        separate_llama4,
    ),
    "tensor-qwen2": stored_as(
        compressed_fp8("tensor", (None, None), scale_shape=(1,), activation_scale_name="input_scale"), qwen2
    ),
    "block-qwen3": stored_as(compressed_fp8("block", (16, 64), scale_type=torch.bfloat16), qwen3),
    "fbgemm-llama": stored_as(replace(fbgemm_fp8, targets=r"layers\.1\.mlp"), yi),
    # The format needs inputs in runs of 32. Odd counts of them are the awkward case.
    "mxfp4-gpt_oss": stored_as(Mxfp4(), gpt_oss.but(hidden_size=96, intermediate_size=160), shards=2),
    "mxfp4-gpt_oss-one-block": stored_as(Mxfp4(), gpt_oss.but(hidden_size=64, intermediate_size=32)),
}
