"""The object that a program written for AirLLM holds. Its parts are imported when they are first used."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from noria.llm import LLM

if TYPE_CHECKING:
    from noria.auto_model.profiler import Profiler

# AirLLM's attributes that stand for PyTorch modules.
MODULES = ("model", "layers", "layer_names", "layer_names_dict")
MOVES = ("to", "cuda", "cpu", "half", "bfloat16", "float")


class AutoModel:
    def __init__(self, llm: LLM) -> None:
        if not isinstance(llm, LLM):
            raise TypeError("open a model with AutoModel.from_pretrained")
        self.llm = llm
        self.model_local_path = llm.folder
        self.checkpoint_path = str(llm.folder)
        self.max_seq_len = 512
        self.compression: str | None = None
        self.prefetching = True
        self.profiling_mode = False
        self._dtype: str | None = None

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        device: Any = None,
        dtype: Any = None,
        max_seq_len: int = 512,
        layer_shards_saving_path: str | os.PathLike[str] | None = None,
        profiling_mode: bool = False,
        compression: str | int | None = None,
        hf_token: str | None = None,
        prefetching: bool = True,
        delete_original: bool = False,
        install_hooks: bool = True,
        load_resident: bool = True,
        **options: Any,
    ) -> AutoModel:
        """Takes AirLLM's arguments, and the keywords of LLM except for its generation options."""
        from noria.auto_model import opening

        opening.check_keywords(options, install_hooks)
        type_name = opening.type_name(dtype)
        level = opening.level_of(compression)
        options |= {"device": opening.engine_device(device), "hf_token": hf_token}
        llm = opening.open_llm(
            pretrained_model_name_or_path, level, layer_shards_saving_path, delete_original, options
        )
        opening.say_what_differs(llm, device, type_name)
        model = cls(llm)
        model.max_seq_len = max_seq_len
        model.compression = level
        model.prefetching = prefetching
        model.profiling_mode = profiling_mode
        model._dtype = type_name
        return model

    @cached_property
    def tokenizer(self) -> Any:
        from noria.auto_model.companions import load_tokenizer

        return load_tokenizer(self.llm)

    @cached_property
    def config(self) -> Any:
        from noria.auto_model.companions import load_config

        return load_config(self.llm.folder)

    @cached_property
    def generation_config(self) -> Any:
        """Changes to it hold for later calls of `generate`."""
        from noria.auto_model.companions import require

        return require("transformers", "generation_config").GenerationConfig(**self._published_settings)

    @cached_property
    def device(self) -> Any:
        """Where the caller's tensors belong."""
        from noria.auto_model.companions import require

        torch = require("torch", "device")
        return torch.device(self.llm.plan.device if torch.cuda.is_available() else "cpu")

    @property
    def running_device(self) -> str:
        return str(self.device)

    @cached_property
    def dtype(self) -> Any:
        from noria.auto_model.companions import require

        torch = require("torch", "dtype")
        return getattr(torch, self._dtype) if self._dtype else self.config.dtype or torch.float16

    @property
    def running_dtype(self) -> Any:
        return self.dtype

    @cached_property
    def profiler(self) -> Profiler:
        from noria.auto_model.profiler import Profiler

        return Profiler(self.llm)

    def eval(self) -> AutoModel:
        return self

    def generate(
        self,
        inputs: Any = None,
        generation_config: Any = None,
        logits_processor: Iterable[Any] | None = None,
        stopping_criteria: Iterable[Any] | None = None,
        prefix_allowed_tokens_fn: Any = None,
        *,
        streamer: Any = None,
        tokenizer: Any = None,
        **keywords: Any,
    ) -> Any:
        """As in transformers: each row of ids followed by its new tokens, in the same kind of array."""
        from noria.auto_model.generation import Generation

        own = self.generation_config.to_dict() if "generation_config" in vars(self) else None
        keywords |= {
            "prefix_allowed_tokens_fn": prefix_allowed_tokens_fn,
            "stopping_criteria": stopping_criteria,
        }
        try:
            generation = Generation(
                self.llm,
                inputs,
                self._published_settings if own is None else own,
                generation_config,
                keywords,
            )
            generation.add_criteria(lambda: tokenizer or self.tokenizer)
            generation.add_processors(logits_processor or ())
            result = generation.run(streamer)
        finally:
            if streamer is not None:
                streamer.end()  # Whatever happens, since another thread may wait for it.
        if self.profiling_mode:
            self.profiler.print_profiling_time()
        return result

    def compute_transition_scores(
        self, sequences: Any, scores: Any, *, normalize_logits: bool = False
    ) -> Any:
        """The score that each new token had, from the tensors of `generate`."""
        steps = zip(scores, sequences[:, -len(scores) :].T[..., None], strict=True)
        chosen = [(own.log_softmax(1) if normalize_logits else own).gather(1, ids) for own, ids in steps]
        return sys.modules["torch"].cat(chosen, 1)

    def forward(self, input_ids: Any = None, attention_mask: Any = None, **keywords: Any) -> Any:
        """As in transformers: `logits`, `past_key_values` and, given `labels`, `loss`."""
        from noria.auto_model.forward import forward

        return forward(self.llm, input_ids, attention_mask, keywords)

    __call__ = forward

    def __getattr__(self, name: str) -> Any:
        reason = ": Noria has no PyTorch modules" if name in MODULES else ""
        if name in MOVES:
            reason = ": the model stays where from_pretrained's device and compression put it"
        raise AttributeError(f"AutoModel has no attribute {name!r}{reason}")

    @cached_property
    def _published_settings(self) -> dict[str, Any]:
        from noria.auto_model.options import published_settings

        return published_settings(self.llm)
