"""Lays a transformers model out as llama.cpp's converter does."""

import re

import gguf
import torch

PERMUTED = ("llama", "mistral3", "baichuan", "internlm2")
ADDS_ONE = ("gemma", "gemma2", "gemma3", "qwen3next", "qwen35", "qwen35moe")

# Each GGUF key, and the config keys that may give it.
KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "vocab_size": "vocab_size",
    "feed_forward_length": "intermediate_size_mlp intermediate_size n_inner",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_eps layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "leading_dense_block_count": "first_k_dense_replace",
    "interleave_moe_layer_step": "interleave_moe_layer_step",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def rope_of(config, architecture):
    """Returns settings and tensors."""
    rope = getattr(config, "rope_parameters", None)
    if not rope:
        return {}, {}
    local, rope = rope.get("sliding_attention"), rope.get("full_attention", rope)
    size = int(head_size(config) * rope.get("partial_rotary_factor", 1))
    settings = {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": size}
    settings["rope.freq_base_swa"] = local and float(local["rope_theta"])
    settings["rope.dimension_sections"] = ("mrope_section" in rope and [*rope["mrope_section"], 0]) or None
    settings["attention.temperature_scale"] = rope.get("llama_4_scaling_beta")
    kind, original = rope["rope_type"], rope.get("original_max_position_embeddings")
    if kind in ("linear", "yarn"):
        settings |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
    if kind in ("yarn", "longrope"):
        settings["rope.scaling.original_context_length"] = original
    if kind == "yarn":
        settings |= {f"rope.scaling.yarn_{key}": float(rope.get(key)) for key in ("beta_fast", "beta_slow")}
        settings["rope.scaling.yarn_truncate"] = rope.get("truncate") or None
        if strength := rope.get("mscale_all_dim"):
            settings["rope.scaling.yarn_log_multiplier"] = strength * (
                0.1 if architecture == "deepseek2" else 1
            )
    if kind == "longrope":
        growth = torch.tensor(config.max_position_embeddings / original).log() / torch.tensor(original).log()
        settings["rope.scaling.attn_factor"] = float((1 + growth).sqrt())
        return settings, {
            f"rope_factors_{n}.weight": torch.tensor(rope[f"{n}_factor"]) for n in ("long", "short")
        }
    if kind == "llama3":
        turns = original * rope["rope_theta"] ** (-torch.arange(0, size, 2) / size) / (2 * torch.pi)
        kept = (
            (turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])
        ).clamp(0, 1)
        return settings, {"rope_freqs.weight": 1 / ((1 - kept) / rope["factor"] + kept)}
    return settings, {}


def settings_of(config, architecture, split_latent):
    settings = {
        key: next(filter(None, (getattr(config, name, None) for name in names.split())), None)
        for key, names in KEYS.items()
    }
    if architecture in ("llama4", "gpt-oss"):
        settings["expert_feed_forward_length"] = config.intermediate_size
    if architecture in ("deepseek2", "glm4moe"):
        settings["expert_weights_norm"] = config.norm_topk_prob
        settings["expert_gating_func"] = 1 if config.model_type == "deepseek_v2" else 2
    if architecture == "deepseek2":
        keys, values = config.qk_nope_head_dim + config.qk_rope_head_dim, config.v_head_dim
        settings["attention.q_lora_rank"] = config.q_lora_rank or 0
        if split_latent:
            settings |= {"attention.key_length_mla": keys, "attention.value_length_mla": values}
            keys, values = config.kv_lora_rank + config.qk_rope_head_dim, config.kv_lora_rank
            settings["attention.head_count_kv"] = 1
        settings |= {"attention.key_length": keys, "attention.value_length": values}
    if settings["ssm.state_size"]:
        settings["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
    return settings | {"tokenizer.ggml.model": "none"}


def tiled(tensor, config, axis=0):
    """From value heads grouped by their key head to value heads that take the key heads in turn."""
    keys = config.linear_num_key_heads
    heads = tensor.movedim(axis, 0).unflatten(0, (keys, config.linear_num_value_heads // keys, -1))
    return heads.transpose(0, 1).flatten(end_dim=2).movedim(0, axis)


def delta_net_tensors(name, tensor, config, architecture, fused):
    keys = config.linear_num_key_heads * config.linear_key_head_dim
    tensor = -tensor.exp() if name.endswith("A_log") else tensor.squeeze()
    if architecture != "qwen3next" and re.search(r"in_proj_qkv\.|conv1d", name):
        tensor = torch.cat([tensor[: 2 * keys], tiled(tensor[2 * keys :], config)])
    elif architecture != "qwen3next" and "norm" not in name:
        tensor = tiled(tensor, config, axis=int("out_proj" in name))
    if "qkvz" in name and not fused:
        heads = tensor.unflatten(0, (config.linear_num_key_heads, -1))
        sizes = [config.linear_key_head_dim] * 2 + [heads.shape[1] // 2 - config.linear_key_head_dim] * 2
        *qkv, gate = (part.flatten(end_dim=1) for part in heads.split(sizes, dim=1))
        block = f"blk.{name.split('.')[2]}"
        return {f"{block}.attn_qkv.weight": torch.cat(qkv), f"{block}.attn_gate.weight": gate}
    return {name.replace("dt_bias", "dt_proj.bias"): tensor}


def expert_tensors(name, tensor, architecture, fused):
    stem, is_bias = name.removesuffix("_bias"), name.endswith("_bias")
    ending = ".bias" if is_bias else ".weight"
    tensor = tensor.mT if architecture in ("llama4", "gpt-oss") and not is_bias else tensor
    block = f"blk.{name.split('.')[2]}"
    if stem.endswith("down_proj") or fused:
        return {f"{block}.ffn_{stem.split('.')[-1].removesuffix('_proj')}_exps{ending}": tensor}
    gate, up = (tensor[:, ::2], tensor[:, 1::2]) if architecture == "gpt-oss" else tensor.chunk(2, dim=1)
    return {f"{block}.ffn_gate_exps{ending}": gate, f"{block}.ffn_up_exps{ending}": up}


def converted(name, tensor, config, architecture, fused):
    if architecture in ADDS_ONE and name.endswith("norm.weight") and "linear_attn" not in name:
        tensor = tensor + 1
    if architecture in PERMUTED and re.search(r"\.[qk]_proj\.", name):
        tensor = tensor.unflatten(0, (-1, 2, head_size(config) // 2)).transpose(1, 2).flatten(end_dim=2)
    if architecture == "gpt2" and re.search(r"\.c_\w+\.weight", name):
        tensor = tensor.T
    if ".experts." in name:
        return expert_tensors(name, tensor, architecture, fused)
    if ".linear_attn." in name:
        return delta_net_tensors(name, tensor, config, architecture, fused)
    if "kv_b_proj" in name and not fused:
        heads = tensor.unflatten(0, (config.num_attention_heads, -1))
        keys, values = heads.split([config.qk_nope_head_dim, config.v_head_dim], dim=1)
        return {name.replace("kv_b", "k_b"): keys.mT, name.replace("kv_b", "v_b"): values}
    name = name.replace("correction_bias", "correction.bias").replace("sinks", "sinks.weight")
    return {name: tensor.squeeze(0)}


def join(tensors, parts, whole):
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        tensors[name.replace(parts[0], whole)] = torch.cat(
            [tensors.pop(name.replace(parts[0], p)) for p in parts]
        )


def convert(model, architecture, fused):
    """Returns settings and arrays. With `fused`, matrices lie together wherever a GGUF allows."""
    config = model.config.get_text_config()
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.TensorNameMap(number, config.num_hidden_layers)
    # These architectures' own maps lack names that only transformers' stand-in for them has.
    llama_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rope, tensors = rope_of(config, architecture)
    for name, tensor in model.state_dict().items():
        if re.search("visual|vision|projector", name) or (
            "lm_head" in name and model.config.tie_word_embeddings
        ):
            continue
        name = re.sub(r"^(model\.language_model|language_model\.model)\.", "model.", name)
        for new, part in converted(
            name.removeprefix("language_model."), tensor, config, architecture, fused
        ).items():
            found = (table.get_name(new, (".weight", ".bias")) for table in (names, llama_names))
            tensors[new if new.startswith("blk.") else next(filter(None, found), new)] = part
    if fused and architecture == "qwen35":
        join(tensors, ["attn_qkv", "attn_gate"], "attn_qkv_gate")
        join(tensors, ["ssm_beta", "ssm_alpha"], "ssm_beta_alpha")
    elif fused and architecture not in ("deepseek2", "qwen3next"):
        join(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv")
    settings = settings_of(config, architecture, not fused) | rope
    return settings, {name: tensor.float().numpy() for name, tensor in tensors.items()}
