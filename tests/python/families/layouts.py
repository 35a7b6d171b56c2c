"""Steps from the tensors of a transformers model to those of a published checkpoint.

Each takes the tensors and the text model's config. All but `fused_qkv` give views, not copies, so that what
a quantiser or the routers' training later changes is the same in the model and in the files.
"""

import re

import torch


def renamed(*rules):
    """Applies each (pattern, replacement) in turn."""

    def rename(name):
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    return lambda tensors, config: {rename(name): tensor for name, tensor in tensors.items()}


def extra(*names):
    """Adds tensors that the text model does not use."""
    return lambda tensors, config: tensors | {name: torch.randn(5) for name in names}


def no_head(tensors, config):
    return {name: tensor for name, tensor in tensors.items() if not name.endswith("lm_head.weight")}


def vision_wrapper(text_prefix, head_prefix, *vision_names):
    """Moves the text model, and swaps transformers' vision tensors for some with published names."""
    move = renamed(
        (r"^(model\.language_model|language_model\.model)\.", text_prefix),
        (r"^(language_model\.)?lm_head", head_prefix + "lm_head"),
    )

    def step(tensors, config):
        text = {name: tensor for name, tensor in tensors.items() if re.search("language_model|lm_head", name)}
        return extra(*vision_names)(move(text, config), config)

    return step


def under_language_model(*vision_names):
    return vision_wrapper("language_model.model.", "language_model.", *vision_names)


def fused_qkv(fused_name, grouped=False):
    """[all Q, all K, all V], or if `grouped`, [its Q heads, K, V] for each KV head."""

    def step(tensors, config):
        groups = config.num_key_value_heads if grouped else 1
        result = {name: t for name, t in tensors.items() if not re.search(r"\.[qkv]_proj\.", name)}
        for name in (name for name in tensors if ".q_proj." in name):
            parts = [tensors[name.replace("q_proj", f"{part}_proj")] for part in "qkv"]
            fused = torch.cat([part.unflatten(0, (groups, -1)) for part in parts], dim=1)
            result[name.replace("q_proj", fused_name)] = fused.flatten(end_dim=1)
        return result

    return step


def separate_experts(tensors, config):
    result = {}
    for name, tensor in tensors.items():
        if not (match := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj", name)):
            result[name] = tensor
            continue
        parts = match[2].split("_")
        for index, expert in enumerate(tensor.mT if config.model_type == "llama4_text" else tensor):
            for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                result[f"{match[1]}.{index}.{part}_proj.weight"] = matrix
    return result


def input_major_experts(tensors, config):
    return {name: tensor.mT if ".experts." in name else tensor for name, tensor in tensors.items()}


def copy_of_last_layer(tensors, config, prefix):
    last = f".layers.{config.num_hidden_layers - 1}."
    return {prefix + name.split(last)[1]: -tensor for name, tensor in tensors.items() if last in name}


def draft_layer(tensors, config):
    """DeepSeek's and GLM's multi-token prediction: one more layer, with its own embedding and head."""
    prefix = f"model.layers.{config.num_hidden_layers}."
    own = ["embed_tokens", "enorm", "hnorm", "eh_proj", "shared_head.norm", "shared_head.head"]
    tensors = extra(*(f"{prefix}{name}.weight" for name in own))(tensors, config)
    return tensors | copy_of_last_layer(tensors, config, prefix)


def draft_module(tensors, config):
    """Qwen's multi-token prediction."""
    own = ["fc", "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
    tensors = extra(*(f"mtp.{name}.weight" for name in own))(tensors, config)
    return tensors | copy_of_last_layer(tensors, config, "mtp.layers.0.")


stored_frequencies = extra(*(f"model.layers.{layer}.self_attn.rotary_emb.inv_freq" for layer in (0, 1)))
