"""transformers' generation options: which there are, and whose word holds."""

from collections.abc import Collection, Mapping
from typing import Any

from noria._core import NoriaError
from noria.files import read_json
from noria.gguf_file import GgufFile
from noria.llm import LLM

# transformers' choice where neither the caller nor the model makes one.
DEFAULT_NEW_TOKENS = 20
DEFAULT_TOP_K = 50

# The engine does these itself. Each has the value at which it does nothing.
SAMPLING: dict[str, Any] = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}

# These take transformers' logits processors, the second lot only when sampling.
PROCESSING: dict[str, Any] = {
    "sequence_bias": None,
    "encoder_repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "bad_words_ids": [],
    "min_length": 0,
    "min_new_tokens": 0,
    "prefix_allowed_tokens_fn": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "remove_invalid_values": False,
    "exponential_decay_length_penalty": None,
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "renormalize_logits": False,
}
WARPING: dict[str, Any] = {"top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}

OTHERS = (
    *("max_new_tokens", "max_length", "max_time", "stop_strings", "eos_token_id", "pad_token_id"),
    *(
        "do_sample",
        "seed",
        "num_return_sequences",
        "return_dict_in_generate",
        "output_scores",
        "output_logits",
    ),
)

# These change only how transformers gets its result, or only what beams do.
HARMLESS = (
    *("use_cache", "bos_token_id", "synced_gpus", "low_memory", "disable_compile", "prefill_chunk_size"),
    *("prompt_lookup_num_tokens", "cache_implementation", "length_penalty", "early_stopping"),
)

LACKING: dict[str, Any] = {
    "num_beams": 1,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "penalty_alpha": 0,
    "dola_layers": None,
    "constraints": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "negative_prompt_ids": None,
    "watermarking_config": None,
    "token_healing": False,
    "assistant_model": None,
    "custom_generate": None,
    "cache_config": None,
    "output_attentions": False,
    "output_hidden_states": False,
}

IDLE_VALUES = SAMPLING | PROCESSING | WARPING | LACKING
KNOWN = {*SAMPLING, *PROCESSING, *WARPING, *OTHERS, *HARMLESS}


def published_settings(llm: LLM) -> dict[str, Any]:
    """The model's own. Its config stands in for a generation_config.json."""
    path = llm.folder
    if path.is_file():
        return GgufFile(path).generation()
    settings = read_json(path / "generation_config.json") or read_json(path / "config.json")
    settings = {name: value for name, value in settings.items() if name in KNOWN and value is not None}
    # Old versions of transformers wrote their own default into every config.
    if settings.get("max_length") == DEFAULT_NEW_TOKENS:
        del settings["max_length"]
    return {"eos_token_id": llm.end_tokens or None} | settings


def _is_idle(name: str, value: Any) -> bool:
    return value is None or (isinstance(value, int | float | list) and value == IDLE_VALUES.get(name))


def refuse_lacking(settings: Mapping[str, Any], known: Collection[str]) -> None:
    for name, value in settings.items():
        if name in LACKING and not _is_idle(name, value):
            raise NoriaError(f"Noria does not implement {name}={value!r:.60}")
        if name not in LACKING and name not in known:
            raise TypeError(f"Noria has no option {name!r}")


def resolve(own: Mapping[str, Any], config: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options that have an effect. A keyword wins even if it is None, then `config`, then `own`."""
    if config is not None and not hasattr(config, "to_dict"):
        raise NoriaError(f"generation_config must be a GenerationConfig, not {type(config).__name__}")
    settings: dict[str, Any] = {"top_k": DEFAULT_TOP_K}
    for source in (own, {} if config is None else config.to_dict()):
        # A config may hold anything else.
        settings |= {
            name: value
            for name, value in source.items()
            if value is not None and (name in KNOWN or name in LACKING)
        }
    settings |= keywords
    refuse_lacking(settings, KNOWN)
    if settings.get("cache_implementation") == "quantized":
        raise NoriaError("Noria does not implement cache_implementation='quantized'")
    if not settings.get("do_sample") or settings.get("temperature") == 0:
        settings |= dict.fromkeys(["do_sample", "temperature", "top_k", "top_p", "min_p", *WARPING])
    return {name: value for name, value in settings.items() if not _is_idle(name, value)}
