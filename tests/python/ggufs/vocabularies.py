"""Small vocabularies, as a GGUF's settings."""

import json

from sentencepiece import SentencePieceProcessor

from ggufs.writing import write_llama
from vocabularies import byte_level_tokenizer, sentencepiece_model

MARKS = {"<|im_start|>": 3, "<|im_end|>": 3, "<think>": 4, "[PAD403]": 5}
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}{{ eos_token }}{% endfor %}"


def _settings(tokens, kinds, **own):
    own |= {"tokens": [*tokens, *MARKS], "token_type": [*kinds, *MARKS.values()]}
    return {f"tokenizer.ggml.{key}": value for key, value in own.items()} | {
        "tokenizer.chat_template": TEMPLATE
    }


def pieces(**own):
    model = SentencePieceProcessor(model_proto=sentencepiece_model())
    ids = range(model.get_piece_size())
    kinds = [
        2 if model.is_unknown(i) else 3 if model.is_control(i) else 6 if model.is_byte(i) else 1 for i in ids
    ]
    scores = [*map(model.get_score, ids), *[0.0] * len(MARKS)]
    return _settings(map(model.id_to_piece, ids), kinds, **{"model": "llama", "scores": scores} | own)


def byte_pairs(**own):
    model = json.loads(byte_level_tokenizer().to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    usual = {"model": "gpt2", "pre": "gpt-2", "merges": [" ".join(pair) for pair in model["merges"]]}
    usual |= {"bos_token_id": len(tokens), "eos_token_id": len(tokens) + 1}
    return _settings(tokens, [1] * len(tokens), **usual | own)


def write_with(path, vocabulary, **options):
    return write_llama(path, vocabulary, vocabulary=len(vocabulary["tokenizer.ggml.tokens"]), **options)
