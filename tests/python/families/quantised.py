"""Each quantised format, on the families that are published in it or that cut its weights into parts."""

from dataclasses import replace

import torch

from families.dense import ministral3, phi3, qwen2, qwen3, yi
from families.layouts import separate_experts
from families.mixtures import deepseek_v2, deepseek_v3, glm4_moe, gpt_oss, llama4, qwen3_moe, qwen3_next
from families.quantisers import Mxfp4, block_fp8, compressed_fp8, fbgemm_fp8, scalar_fp8


def stored_as(quantiser, case, shards=1):
    return replace(case, quantiser=quantiser, shards=shards)


# Wide enough for a whole block of 128 and a partial one, both ways.
WIDE = {"hidden_size": 150, "moe_intermediate_size": 139, "num_hidden_layers": 2}
wide_deepseek = deepseek_v3.but(**WIDE, kv_lora_rank=140, q_lora_rank=133)
separate_llama4 = replace(llama4, layout=(*llama4.layout, separate_experts))

QUANTISED = {
    "fp8-deepseek_v3": stored_as(block_fp8((128, 128)), wide_deepseek, shards=2),
    "fp8-deepseek_v3-small-blocks": stored_as(block_fp8((32, 32)), deepseek_v3),
    "fp8-deepseek_v3-exponents": stored_as(block_fp8((16, 64), torch.uint8), deepseek_v3),
    "fp8-qwen3_moe": stored_as(block_fp8((128, 128), torch.bfloat16), qwen3_moe.but(**WIDE), shards=3),
    "fp8-qwen3_moe-small-blocks": stored_as(block_fp8((16, 64)), qwen3_moe),
    "fp8-qwen3-whole-blocks": stored_as(
        block_fp8((128, 128)), qwen3.but(hidden_size=256, intermediate_size=384, head_dim=64)
    ),
    "fp8-qwen3_next": stored_as(block_fp8((32, 32), torch.bfloat16), qwen3_next),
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
