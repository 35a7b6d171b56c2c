"""How a GGUF's byte-level vocabulary cuts text into words. The file gives only a name for it."""

from dataclasses import dataclass

from noria._core import NoriaError
from noria.gguf_file import GgufFile
from noria.tokenizer import patterns


@dataclass(frozen=True)
class Split:
    patterns: tuple[str, ...]
    """Each cuts what the one before it left."""
    prefers_whole_words: bool = False
    """A word that is a token is not built up by merges."""
    adds_bos: bool = False
    """Where the file does not say."""


SPLITS = {
    **dict.fromkeys(["gpt-2", "phi-2"], Split((patterns.GPT_2,))),
    "smollm": Split((r"\p{N}", patterns.GPT_2)),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "falcon3"], Split((patterns.LLAMA_3,), True, True)),
    **dict.fromkeys(["dbrx", "smaug-bpe"], Split((patterns.LLAMA_3,))),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], Split((patterns.QWEN,))),
    "qwen35": Split((patterns.QWEN_3_5,)),
    "chatglm-bpe": Split((patterns.GLM_4,)),
    "glm4": Split((patterns.GLM_4,), True),
    **dict.fromkeys(["tekken", "pixtral"], Split((patterns.TEKKEN,), True, True)),
    **dict.fromkeys(["gpt-4o", "llama4"], Split((patterns.O200K,))),
    "kimi-k2": Split((patterns.KIMI,)),
    "deepseek-llm": Split(patterns.DEEPSEEK_LLM),
    "deepseek-coder": Split(patterns.DEEPSEEK_CODER),
    "deepseek-v3": Split(patterns.DEEPSEEK_V3),
}

# Files from before the key existed. These architectures had only one way.
USUAL = {"gpt2": "gpt-2", "phi2": "phi-2", "qwen": "qwen2", "qwen2": "qwen2", "qwen2moe": "qwen2"}


def find_split(file: GgufFile) -> Split:
    key = "tokenizer.ggml.pre"
    name = file.get(key, USUAL.get(file.get("general.architecture", ""), ""))
    if not name:
        raise NoriaError(f"{file.path}: {key} is missing, so its text cannot be cut; get a newer conversion")
    if name not in SPLITS:
        raise NoriaError(f"{file.path}: {key} is {name!r:.80}, which Noria does not implement")
    return SPLITS[name]
