"""The Python interface to a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from noria import _core
from noria._core import NoriaError
from noria.adapter import check_base
from noria.answer_text import StopFilter
from noria.completion import Completion, Stream
from noria.compression import prepare
from noria.drafts import choose_draft
from noria.driver import Driver, ProgressListener, Submission
from noria.files import vocabulary_file
from noria.multiplex import multiplex
from noria.prompter import (
    NEXT_QUESTION,
    WORKING_BYTES,
    Messages,
    Prepared,
    Prompt,
    Prompter,
    as_list,
    token_ids_of,
)
from noria.scoring import Scorable, score
from noria.settings import EngineSettings, GenerationOptions, merge_options, sampling_of, whole_number
from noria.status import terminal_status, warn_of_slowness

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

    from noria.tokenizer import Tokenizer


class LLM:
    """A model, run inside a memory budget. Any thread may call it.

    `model` is a folder, a GGUF file or a hub id. `memory`, such as "8G", bounds what Noria adds to the
    process. With `compression`, "4bit" or "8bit", it runs a smaller copy, which is made once. `draft` is
    "auto", "none", "lookup", "self" or a small model. `adapter` is a PEFT LoRA's folder or hub id.
    `layer_shards_saving_path` is where AirLLM was told to save its split of the model. Other keywords are
    the defaults of `generate`, `stream` and `chat`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        memory: str | int | None = None,
        threads: int | None = None,
        context: int | None = None,
        pass_rows: int | None = None,
        device: str = "auto",
        vram: str | int | None = None,
        family: str | None = None,
        compression: str | None = None,
        draft: str | os.PathLike[str] = "auto",
        draft_rows: int | None = None,
        adapter: str | os.PathLike[str] | None = None,
        hf_token: str | None = None,
        layer_shards_saving_path: str | os.PathLike[str] | None = None,
        on_progress: ProgressListener | None = terminal_status,
        _whole_process: bool = False,
        _own_bytes: int = 0,
        **defaults: Unpack[GenerationOptions],
    ) -> None:
        resident_before = 0 if _whole_process else _core.resident_memory()
        self._defaults = merge_options({}, defaults)
        settings = EngineSettings(
            memory, threads, context, pass_rows, device, vram, family, compression, draft, draft_rows, adapter
        ).with_adapter_here(hf_token)
        found = model
        if layer_shards_saving_path is not None:
            from noria.splits import with_split

            found = with_split(model, layer_shards_saving_path, hf_token)
        self.folder: Path = prepare(found, settings, hf_token)
        plan = settings.plan(self.folder)  # A refusal should not wait for the tokenizer.
        if settings.adapter is not None:
            check_base(Path(settings.adapter), self.folder, family, os.fspath(model))
        warn_of_slowness(self.folder, plan.notice)

        peak_before = _core.peak_resident_memory()
        source, draft_model = choose_draft(self.folder, plan, settings, hf_token)
        self._tokenizer: Tokenizer | None = None
        if vocabulary_file(self.folder):
            from noria.tokenizer import Tokenizer

            self._tokenizer = Tokenizer(self.folder, settings.adapter_folder)
        peak = _core.peak_resident_memory()
        resident = peak if _whole_process and peak > peak_before else _core.resident_memory()
        options = settings.options(self.folder, resident - resident_before + WORKING_BYTES + _own_bytes)
        options.draft = source
        if draft_model:
            options.draft_model = draft_model
        engine = _core.Engine(self.folder, options)
        self._driver = Driver(engine, on_progress)
        self.end_tokens = sorted(
            {*engine.end_tokens, *(self._tokenizer.end_tokens if self._tokenizer else [])}
        )
        self._prompter = Prompter(self.folder, self._tokenizer, self._driver, self.end_tokens)

    @property
    def plan(self) -> _core.Plan:
        return self._driver.plan

    @property
    def tokenizer(self) -> Tokenizer:
        """Raises NoriaError if the model has none."""
        return self._prompter.tokenizer

    @property
    def stats(self) -> _core.Stats:
        """Totals over every pass so far."""
        with self._driver.reading() as engine:
            return engine.stats

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        return_exceptions: bool = False,
        **options: Unpack[GenerationOptions],
    ) -> Any:
        """Returns a Completion for one prompt, or a list of them, in order, for a list of prompts.

        Text is put in the model's chat template as the user's turn, unless `raw` is set or there is no
        template. Token ids are used as they are. With `return_exceptions`, a bad prompt in a list gives its
        NoriaError as its result, and the others go on.
        """
        prompts = as_list(prompts)
        if isinstance(prompts, Iterable) and not isinstance(prompts, str | bytes | Mapping):
            prompts = [as_list(item) for item in prompts]
            if not prompts or any(isinstance(item, str | list | tuple) for item in prompts):
                if return_exceptions:
                    return self._complete((self._try_stream(prompt, options) for prompt in prompts), True)
                return self._complete(self.stream(prompt, **options) for prompt in prompts)
        return self._complete([self.stream(prompts, **options)])[0]

    def chat(self, messages: Messages, **options: Unpack[GenerationOptions]) -> Completion:
        """Returns the assistant's next turn. Each message has a "role" and a "content"."""
        completion: Completion = self._complete([self.stream(messages, **options)])[0]
        return completion

    def stream(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Stream:
        """Returns an iterator over the pieces of one answer. A piece never splits a character."""
        return self.start(self.prepare(prompt, **options))

    def prepare(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Prepared:
        """The first half of `stream`: checks and tokenises a request, without waiting for a pass to end."""
        return self._prompter.prepare(prompt, merge_options(self._defaults, options))

    def start(
        self, request: Prepared, seed: int | None = None, *, logits: Any = None, next_logits: Any = None
    ) -> Stream:
        """The second half. A seed here replaces the request's. The arrays are as in a Submission."""
        options = merge_options(request.options, {"seed": seed})

        def count(name: str) -> int | None:
            value = options.get(name)
            return None if value is None else whole_number(name, value)

        prompt_top = count("prompt_logprobs")
        submission = Submission(
            request.token_ids,
            count("max_tokens"),
            sampling_of(options),
            request.end_tokens,
            logits=logits,
            next_logits=next_logits,
            scoring=None if prompt_top is None else _core.Scoring(1, prompt_top),
            shared_lengths=request.shared_lengths,
            logprobs=count("logprobs"),
            guide=request.grammar.start().follow if request.grammar else None,
        )
        detokenizer = None
        if self._tokenizer:
            detokenizer = self._tokenizer.detokenizer([] if request.is_turn else request.token_ids)
        stream = Stream(
            self._driver, submission, detokenizer, StopFilter(options.get("stop")), prompt_top is not None
        )
        stream.most_logprobs = request.most_logprobs
        return stream

    def tokenize(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> list[int]:
        """Returns the token ids that `generate` would run."""
        return self._prompter.encode(prompt, merge_options(self._defaults, options))[0]

    def logits(self, token_ids: Sequence[int]) -> npt.NDArray[np.float32]:
        """Returns the logits after each token: [tokens, vocabulary]. The array is outside the budget."""
        import numpy as np

        token_ids = token_ids_of(token_ids)
        plan = self.plan
        # A prompt that is too long is refused by the engine, before there is much to allocate.
        values = np.empty(
            (len(token_ids) if len(token_ids) <= plan.context else 0, plan.vocabulary), np.float32
        )
        submission = Submission(token_ids, 0, _core.Sampling(), [], values)
        self._complete([Stream(self._driver, submission, None, StopFilter(None))])
        return values

    def score(self, texts: Scorable | Iterable[Scorable], *, top: int = 0) -> Any:
        """Returns a Score for one input, or a list of them, in order, for a list of inputs.

        An input is text, token ids, or a tuple (prompt, continuation), of which only the continuation is
        scored. Text skips the chat template. `top` asks for that many likeliest tokens at each position.
        """
        return score(self, texts, top)

    def save_prefix(
        self, messages: Messages, file: str | os.PathLike[str], **options: Unpack[GenerationOptions]
    ) -> int:
        """Appends to a file the KV that the chat's next turn could reuse. Returns how many tokens that is."""
        with self._driver.engine() as engine:
            token_ids = self._prompter.probe(
                [*messages, NEXT_QUESTION], merge_options(self._defaults, options)
            )
            return engine.save_prefix(token_ids, Path(file))

    def load_prefix(self, file: str | os.PathLike[str], offset: int = 0) -> int:
        """Reads that back, for later prompts to reuse. Returns how many tokens it holds."""
        with self._driver.engine() as engine:
            return engine.load_prefix(Path(file), whole_number("offset", offset, bits=63))

    def _complete(self, streams: Iterable[Stream | NoriaError], return_exceptions: bool = False) -> list[Any]:
        groups = (
            ((index, item), [item] if isinstance(item, Stream) else []) for index, item in enumerate(streams)
        )
        results: dict[int, Completion | NoriaError | None] = {}
        with closing(multiplex(self._driver, groups)) as passes:
            for index, item in chain.from_iterable(passes):
                result = results[index] = item.error or item.completion if isinstance(item, Stream) else item
                if isinstance(result, NoriaError) and not return_exceptions:
                    raise result
        return [results[index] for index in range(len(results))]

    def _try_stream(self, prompt: Prompt, options: GenerationOptions) -> Stream | NoriaError:
        try:
            return self.stream(prompt, **options)
        except NoriaError as error:
            return error
