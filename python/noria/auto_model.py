"""The shape of interface that AirLLM and transformers have, as a thin adapter on LLM."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from noria._core import NoriaError
from noria.files import read_json
from noria.gguf_file import GgufFile
from noria.llm import LLM
from noria.settings import GenerationOptions

# transformers' choices where neither the caller nor the model makes one.
DEFAULT_NEW_TOKENS = 20
DEFAULT_TOP_K = 50


@dataclass(frozen=True)
class GenerateOutput:
    sequences: Any


def _like(original: Any, rows: list[list[int]]) -> Any:
    """Returns rows of token ids as the kind of array that `original` is."""
    torch = sys.modules.get("torch")
    if torch and isinstance(original, torch.Tensor):
        return torch.tensor(rows, dtype=torch.int64, device=original.device)
    if hasattr(original, "__array__"):
        import numpy as np

        return np.array(rows, dtype=np.int64)
    return rows


class AutoModel:
    def __init__(self, llm: LLM) -> None:
        self.llm = llm
        self._settings = (
            GgufFile(llm.folder).generation()
            if llm.folder.is_file()
            else read_json(llm.folder / "generation_config.json") or read_json(llm.folder / "config.json")
        )

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any
    ) -> "AutoModel":
        """Takes the keywords of LLM, except for its generation options."""
        if misplaced := sorted(options.keys() & GenerationOptions.__optional_keys__):
            raise TypeError(f"from_pretrained takes no {misplaced[0]}; generate() has the generation options")
        return cls(LLM(pretrained_model_name_or_path, **options))

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, from transformers."""
        try:
            from transformers import AutoTokenizer
        except ImportError:
            raise NoriaError("AutoModel.tokenizer needs transformers: pip install transformers") from None
        path = self.llm.folder
        if path.is_file():
            return AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name, trust_remote_code=False)
        return AutoTokenizer.from_pretrained(path, trust_remote_code=False)

    def generate(
        self,
        input_ids: Any,
        *,
        attention_mask: Any = None,
        max_new_tokens: int | None = None,
        max_length: int | None = None,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        use_cache: bool = True,
        return_dict_in_generate: bool = False,
    ) -> Any:
        """Returns each row of `input_ids` followed by its new tokens, as the same kind of array.

        `use_cache` changes no result, so the cache is always used.
        """
        rows = input_ids.tolist() if hasattr(input_ids, "tolist") else input_ids
        if not isinstance(rows, list) or not rows or not all(isinstance(row, list) for row in rows):
            raise NoriaError("input_ids must have the shape [batch, tokens]")
        prompts = rows
        if attention_mask is not None:
            prompts = [
                [token for token, seen in zip(row, mask, strict=True) if seen]
                for row, mask in zip(rows, attention_mask, strict=True)
            ]

        if max_new_tokens is None and max_length is not None:
            max_new_tokens = max_length - max(map(len, rows))
        if max_new_tokens is None and not (
            self._settings.get("max_new_tokens") or self._settings.get("max_length")
        ):
            max_new_tokens = DEFAULT_NEW_TOKENS
        ends = [eos_token_id] if isinstance(eos_token_id, int) else eos_token_id
        options = GenerationOptions(
            max_tokens=max_new_tokens, end_tokens=ends, repetition_penalty=repetition_penalty, temperature=0
        )
        if self._settings.get("do_sample") if do_sample is None else do_sample:
            options["temperature"] = (
                self._settings.get("temperature", 1) if temperature is None else temperature
            )
            options["top_k"] = self._settings.get("top_k", DEFAULT_TOP_K) if top_k is None else top_k
            options.update({"top_p": top_p, "min_p": min_p, "seed": seed})
        answers = [answer.token_ids for answer in self.llm.generate(prompts, **options)]

        paddings = [pad_token_id, self._settings.get("pad_token_id"), *(ends or self.llm.end_tokens), 0]
        padding = next(token for token in paddings if token is not None)
        joined = [row + answer for row, answer in zip(rows, answers, strict=True)]
        width = max(map(len, joined))
        sequences = _like(input_ids, [row + [padding] * (width - len(row)) for row in joined])
        return GenerateOutput(sequences) if return_dict_in_generate else sequences
