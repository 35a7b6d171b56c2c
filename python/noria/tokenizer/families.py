"""The facts that each family keeps in its tokenizer's Python class, which Noria does not run."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass, replace
from pathlib import Path

from noria._core import NoriaError
from noria.files import read_bytes
from noria.tokenizer import chat_formats, patterns
from noria.tokenizer.config import TokenizerConfig

GEMMA_TYPES = ("gemma", "gemma2", "gemma3", "gemma3_text")
MISTRAL_TYPES = ("mistral", "mixtral", "mistral3", "ministral", "ministral3")
# For these, transformers goes by the vocabulary file and ignores the declared class.
AS_WRITTEN_TYPES = (*MISTRAL_TYPES, "phi3", "glm", "glm4", "glm4_moe", "internlm2")


@dataclass(frozen=True)
class Family:
    pattern: str | None = None
    """How words are cut for a tiktoken file. None for a SentencePiece file."""
    composes: bool = False
    """Text is put in Unicode's NFC form."""
    places_space: bool = False
    """The config, not SentencePiece, says which stretches of text get an opening space."""
    appended: tuple[str, ...] = ()
    """The special tokens whose ids follow the file's."""
    reserved: int = 0
    """How many ids follow the file's, where the config names only some of them."""
    words: tuple[str, ...] = ()
    """Special tokens whose names are ordinary text too."""
    start: tuple[str, ...] | None = None
    """What opens raw text. None for the BOS token, unless `add_bos_token` is false."""
    ends: tuple[str, ...] = ()
    """What ends an answer, besides the EOS token."""
    chat: chat_formats.Finder | None = None
    """For checkpoints without a chat template."""


_GLM_MASKS = ("[MASK]", "[gMASK]", "[sMASK]")
_GLM_ROLES = ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
_GLM_MEDIA = ("<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>")
_QWEN_MARKS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")

LLAMA_3 = Family(patterns.LLAMA_3, reserved=256)
CHATGLM_2 = Family(
    appended=(*_GLM_MASKS, "sop", "eop"),
    words=("sop", "eop"),
    start=("[gMASK]", "sop"),
    chat=chat_formats.chatglm2,
)
CHATGLM_3 = replace(
    CHATGLM_2,
    appended=CHATGLM_2.appended + _GLM_ROLES,
    ends=("<|user|>", "<|observation|>"),
    chat=chat_formats.chatglm3,
)
FAMILIES = {
    "LlamaTokenizer": Family(places_space=True),
    "YiTokenizer": Family(),
    "GemmaTokenizer": Family(ends=("<end_of_turn>",)),
    "BaichuanTokenizer": Family(chat=chat_formats.baichuan),
    "BaiChuanTokenizer": Family(chat=chat_formats.baichuan),
    "InternLMTokenizer": Family(ends=("<eoa>",), chat=chat_formats.internlm),
    "InternLM2Tokenizer": Family(ends=("<|im_end|>",), chat=chat_formats.internlm2),
    "ChatGLMTokenizer": CHATGLM_2,
    "ChatGLM4Tokenizer": Family(
        patterns.GLM_4,
        appended=("<|endoftext|>", *_GLM_MASKS, "<sop>", "<eop>", *_GLM_ROLES, *_GLM_MEDIA),
        start=("[gMASK]", "<sop>"),
        ends=("<|endoftext|>", *CHATGLM_3.ends),
    ),
    "QWenTokenizer": Family(
        patterns.QWEN,
        composes=True,
        appended=(*_QWEN_MARKS, *(f"<|extra_{index}|>" for index in range(205))),
        start=(),
        ends=_QWEN_MARKS,
        chat=chat_formats.qwen,
    ),
    "TikTokenTokenizer": Family(patterns.KIMI, reserved=256, start=(), ends=("<|im_end|>",)),
}

# Names that say nothing of the family, which the model type then gives.
GENERIC_CLASSES = ("", "PreTrainedTokenizer", "TokenizersBackend")
CLASS_OF_TYPE = {
    **dict.fromkeys(["llama", "phi3", *MISTRAL_TYPES], "LlamaTokenizer"),
    **dict.fromkeys(GEMMA_TYPES, "GemmaTokenizer"),
    "baichuan": "BaichuanTokenizer",
    "internlm": "InternLMTokenizer",
    "internlm2": "InternLM2Tokenizer",
    "chatglm": "ChatGLMTokenizer",
    "qwen": "QWenTokenizer",
    "kimi_k2": "TikTokenTokenizer",
}


def _is_tiktoken(path: Path) -> bool:
    data = read_bytes(path).removeprefix(BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise NoriaError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return re.match(rb"\s*[A-Za-z0-9+/=]+[ \t]+\d+\s", data) is not None


def _is_chatglm3(config: TokenizerConfig) -> bool:
    """ChatGLM 2 and 3 have the same class, vocabulary file and config keys."""
    if "chat_template" in config.settings or (config.folder / "chat_template.jinja").exists():
        return True
    return chat_formats.chatglm_name(config).startswith("chatglm3")


def find_family(path: Path, config: TokenizerConfig) -> Family:
    """`path` is the vocabulary file. Only tokenizer.json can be read without knowing its family."""
    generic = config.class_name in GENERIC_CLASSES
    name = CLASS_OF_TYPE.get(config.model_type, "") if generic else config.class_name
    family = FAMILIES.get(name)
    if family is CHATGLM_2 and _is_chatglm3(config):
        family = CHATGLM_3
    if path.name == "tokenizer.json":
        return family or Family()
    if family is None:
        unknown = f"the tokenizer of {config.model_type} models" if generic else f"the tokenizer class {name}"
        raise NoriaError(
            f"{path.parent} has no tokenizer.json, and Noria does not know {unknown}; "
            "it never runs a checkpoint's code"
        )
    is_tiktoken = _is_tiktoken(path)
    if is_tiktoken and generic and config.model_type in ("llama", "chatglm"):
        return LLAMA_3 if config.model_type == "llama" else FAMILIES["ChatGLM4Tokenizer"]
    if is_tiktoken != bool(family.pattern):
        kind = "tiktoken" if family.pattern else "SentencePiece"
        raise NoriaError(f"{path} is not a {kind} file, which is what {name} reads")
    return family
