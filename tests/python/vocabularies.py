"""Trains small vocabularies, and lays them out as checkpoints do."""

import base64
import functools
import io
import random

import sentencepiece
import tiktoken
import tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from support import edit_json

TEXTS = [
    "Hello, the wheel's philosophy isn't new: WE'LL lift 1234567 buckets.",
    "  two  spaces\n\n\tdef waterWheel(x):\r\n    return x/2  \n",
    " cafe\u0301 café 水車abc水車 🌊 नमस्ते",
    "\nsop eop user assistant",
    "",
]
CORPUS = TEXTS * 20

# Long enough to be tokenised in pieces.
_SCRAPS = [text[start : start + 9] for text in TEXTS for start in range(0, len(text), 4)] + [
    "7" * 200,
    " " * 140,
]
TEXTS.append("".join(random.Random(0).choices(_SCRAPS, k=700)))

# Written out whole, as the models' own code has them.
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GLM_PATTERN = QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
KIMI_PATTERN = (
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECES = 400


@functools.cache
def sentencepiece_model(**settings):
    out = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in CORPUS for line in text.replace("🌊", "").splitlines()),
        model_writer=out,
        model_type="bpe",
        vocab_size=PIECES,
        byte_fallback=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **settings,
    )
    return out.getvalue()


def byte_level_tokenizer():
    """Its merges cross every boundary, so that each split pattern gives other ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


@functools.cache
def ranks():
    byte_of = {symbol: byte for byte, symbol in bytes_to_unicode().items()}
    vocabulary = sorted(byte_level_tokenizer().get_vocab().items(), key=lambda item: item[1])
    return {bytes(byte_of[symbol] for symbol in token): rank for token, rank in vocabulary}


def tiktoken_text():
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks().items())


def tiktoken_encoding(pattern, specials):
    special_ids = {name: index for index, name in enumerate(specials, len(ranks()))}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks(), special_tokens=special_ids)


def listed(names, first=0, **flags):
    """Entries of added_tokens_decoder."""
    plain = {"lstrip": False, "rstrip": False, "normalized": False, "single_word": False, "special": True}
    return {str(index): {"content": name} | plain | flags for index, name in enumerate(names, first)}


def save_files(folder, files, model_type, tokenizer_class, generation=None, **settings):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    edit_json(folder / "config.json", model_type=model_type)
    edit_json(folder / "generation_config.json", **(generation or {}))
    edit_json(folder / "tokenizer_config.json", tokenizer_class=tokenizer_class, **settings)
    return folder


def save_pieces(folder, model_type, tokenizer_class, trained=None, **settings):
    """Returns SentencePiece's own reading of the file."""
    data = sentencepiece_model(**(trained or {}))
    save_files(folder, {"tokenizer.model": data}, model_type, tokenizer_class, **settings)
    return sentencepiece.SentencePieceProcessor(model_proto=data)


QWEN_MARKS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|extra_{i}|>" for i in range(205))]
GLM_MARKS = [
    "<|endoftext|>",
    "[MASK]",
    "[gMASK]",
    "[sMASK]",
    "<sop>",
    "<eop>",
    "<|system|>",
    "<|user|>",
    "<|assistant|>",
    "<|observation|>",
]
KIMI_MARKS = ["[BOS]", "[EOS]", "<|im_end|>"]
TIKTOKEN_FAMILIES = {
    "QWenTokenizer": ("qwen.tiktoken", QWEN_PATTERN, QWEN_MARKS, "", [0, 1, 2]),
    "ChatGLM4Tokenizer": ("tokenizer.model", GLM_PATTERN, GLM_MARKS, "[gMASK]<sop>", [0, 7, 9]),
    "TikTokenTokenizer": ("tiktoken.model", KIMI_PATTERN, KIMI_MARKS, "", [1, 2]),
    "PreTrainedTokenizerFast": ("tokenizer.model", GLM_PATTERN, KIMI_MARKS, "[BOS]", [1]),  # Llama 3
}


def save_tiktoken(folder, declared, data=None):
    name, _, marks, _, _ = TIKTOKEN_FAMILIES[declared]
    settings = {
        "bos_token": "[BOS]",
        "eos_token": "[EOS]",
        "added_tokens_decoder": listed(marks, len(ranks())),
    }
    files = {name: tiktoken_text() if data is None else data}
    return save_files(folder, files, "llama", declared, **(settings if marks is KIMI_MARKS else {}))
