"""The Python interface to a model."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from noria import _core
from noria._core import NoriaError
from noria.answer_text import StopFilter
from noria.completion import Completion, Stream
from noria.compression import prepare
from noria.drafts import choose_draft
from noria.driver import Driver, ProgressListener, Submission
from noria.files import NO_VOCABULARY, vocabulary_file
from noria.scoring import Scorable, score
from noria.settings import EngineSettings, GenerationOptions, merge_options, sampling_of, whole_number
from noria.sizes import MiB
from noria.status import terminal_status, warn_of_slowness

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

    from noria.tokenizer import Tokenizer
    from noria.tokenizer.chat_formats import Parts

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Sequence[int] | Messages

# The room that the host's allowance leaves for tokenising prompts and for keeping answers.
WORKING_BYTES = 6 * MiB

# A long list of prompts is given to the engine no more than this at a time.
MOST_OPEN_STREAMS = 512
MOST_OPEN_TOKENS = 1 << 18

# These stand for later turns, to find what a template makes of the earlier ones then.
NEXT_QUESTION = {"role": "user", "content": "?"}
NEXT_ANSWER = {"role": "assistant", "content": "."}
SHORTEST_SHARED = 16


class ContextError(NoriaError):
    """A prompt does not fit the context."""


def _as_list(values: Any) -> Any:
    """NumPy arrays and PyTorch tensors become lists."""
    return values.tolist() if hasattr(values, "tolist") else values


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


class LLM:
    """A model, run inside a memory budget. Any thread may call it.

    `model` is a folder, a GGUF file or a hub id. `memory`, such as "8G", bounds what Noria adds to the
    process. With `compression`, "4bit" or "8bit", it runs a smaller copy, which is made once. `draft` is
    "auto", "none", "lookup", "self" or a small model. Other keywords are the defaults of `generate`,
    `stream` and `chat`.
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
        hf_token: str | None = None,
        on_progress: ProgressListener | None = terminal_status,
        _whole_process: bool = False,
        **defaults: Unpack[GenerationOptions],
    ) -> None:
        resident_before = 0 if _whole_process else _core.resident_memory()
        self._defaults = merge_options({}, defaults)
        settings = EngineSettings(
            memory, threads, context, pass_rows, device, vram, family, compression, draft, draft_rows
        )
        self.folder: Path = prepare(model, settings, hf_token)
        plan = settings.plan(self.folder)  # A refusal should not wait for the tokenizer.
        warn_of_slowness(self.folder, plan)

        peak_before = _core.peak_resident_memory()
        source, draft_model = choose_draft(self.folder, plan, settings, hf_token)
        self._tokenizer: Tokenizer | None = None
        if vocabulary_file(self.folder):
            from noria.tokenizer import Tokenizer

            self._tokenizer = Tokenizer(self.folder)
        peak = _core.peak_resident_memory()
        resident = peak if _whole_process and peak > peak_before else _core.resident_memory()
        options = settings.options(self.folder, resident - resident_before + WORKING_BYTES)
        options.draft = source
        if draft_model:
            options.draft_model = draft_model
        engine = _core.Engine(self.folder, options)
        self.plan: _core.Plan = engine.plan
        self._driver = Driver(engine, on_progress)
        self.end_tokens = sorted(
            {*engine.end_tokens, *(self._tokenizer.end_tokens if self._tokenizer else [])}
        )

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
        prompts = _as_list(prompts)
        if isinstance(prompts, Iterable) and not isinstance(prompts, str | bytes | Mapping):
            prompts = [_as_list(item) for item in prompts]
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
        with self._driver.engine():
            return self._submit(prompt, merge_options(self._defaults, options))

    def _submit(self, prompt: Prompt, options: GenerationOptions) -> Stream:
        token_ids, new_turn = self._encode(prompt, options)
        if len(token_ids) >= self.plan.context and new_turn:
            raise ContextError(
                f"the prompt has {len(token_ids)} tokens, "
                f"which does not fit the context of {self.plan.context} with an answer"
            )
        stops = StopFilter(options.get("stop"))
        stop_tokens = self._need_tokenizer().unwritten_tokens(stops.stops) if stops.stops else []
        max_tokens = options.get("max_tokens")
        end_tokens = options.get("end_tokens")
        submission = Submission(
            token_ids,
            None if max_tokens is None else whole_number("max_tokens", max_tokens),
            sampling_of(options),
            stop_tokens + (self.end_tokens if end_tokens is None else self._token_ids(end_tokens)),
            shared_lengths=self._shared_lengths(prompt, token_ids, options)
            if new_turn and self.plan.forgets
            else (),
        )
        detokenizer = None
        if self._tokenizer:
            detokenizer = self._tokenizer.detokenizer([] if new_turn else token_ids)
        return Stream(self._driver, submission, detokenizer, stops)

    def tokenize(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> list[int]:
        """Returns the token ids that `generate` would run."""
        return self._encode(prompt, merge_options(self._defaults, options))[0]

    def logits(self, token_ids: Sequence[int]) -> npt.NDArray[np.float32]:
        """Returns the logits after each token: [tokens, vocabulary]. The array is outside the budget."""
        import numpy as np

        token_ids = self._token_ids(token_ids)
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
            token_ids = self._probe([*messages, NEXT_QUESTION], merge_options(self._defaults, options))
            return engine.save_prefix(token_ids, Path(file))

    def load_prefix(self, file: str | os.PathLike[str], offset: int = 0) -> int:
        """Reads that back, for later prompts to reuse. Returns how many tokens it holds."""
        with self._driver.engine() as engine:
            return engine.load_prefix(Path(file), whole_number("offset", offset, bits=63))

    def _try_stream(self, prompt: Prompt, options: GenerationOptions) -> Stream | NoriaError:
        try:
            return self.stream(prompt, **options)
        except NoriaError as error:
            return error

    def _complete(self, streams: Iterable[Stream | NoriaError], return_exceptions: bool = False) -> list[Any]:
        waiting = enumerate(streams)
        running: dict[int, Stream] = {}
        done: dict[int, Completion | NoriaError] = {}
        try:
            while True:
                tokens = sum(stream.prompt_tokens for stream in running.values())
                with self._driver.engine():
                    while (
                        len(running) < MOST_OPEN_STREAMS
                        and tokens < MOST_OPEN_TOKENS
                        and (item := next(waiting, None))
                    ):
                        if isinstance(item[1], NoriaError):
                            done[item[0]] = item[1]
                        else:
                            running[item[0]] = item[1]
                            tokens += item[1].prompt_tokens
                if not running:
                    return [done[index] for index in range(len(done))]
                Stream.advance(list(running.values()))
                for index, stream in list(running.items()):
                    if stream.error and not return_exceptions:
                        raise stream.error
                    if result := stream.completion or stream.error:
                        done[index] = result
                        del running[index]
        finally:
            for stream in running.values():
                stream.close()

    def _need_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise NoriaError(f"{self.folder} {NO_VOCABULARY}")
        return self._tokenizer

    @staticmethod
    def _token_ids(values: Any) -> list[int]:
        values = _as_list(values)
        if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
            raise NoriaError(f"expected a list of token ids, not {type(values).__name__}")
        return [whole_number("a token id", value) for value in values]

    def _encode(self, prompt: Any, options: GenerationOptions) -> tuple[list[int], bool]:
        """Returns the token ids, and whether the answer is a new turn rather than a continuation."""
        is_chat = isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)
        system, think = options.get("system"), options.get("think")
        if is_chat or isinstance(prompt, str):
            template = None if options.get("raw") else self._need_tokenizer().template
            if template:
                if isinstance(prompt, str):
                    self._check_text(prompt)  # Before the template makes copies of it.
                messages = list(prompt) if is_chat else [{"role": "user", "content": prompt}]
                if system is not None and messages[0].get("role") != "system":
                    messages.insert(0, {"role": "system", "content": system})
                return self._encode_text(template.render(messages, think), add_start=False), True
        if is_chat or system is not None or think:
            missing = "this model has none" if self._tokenizer and not self._tokenizer.template else None
            raise NoriaError(
                "messages, a system prompt and thinking need a chat template, and "
                + (missing or "raw text and token ids skip it")
            )
        if isinstance(prompt, str):
            return self._encode_text(prompt, add_start=True), False
        return self._token_ids(prompt), False

    def _probe(self, messages: Messages, options: GenerationOptions) -> list[int]:
        """The tokens of a chat that may come later, or none if it could not be run."""
        try:
            return self._encode(messages, options)[0]
        except NoriaError:
            return []

    def _shared_lengths(self, prompt: Any, token_ids: list[int], options: GenerationOptions) -> list[int]:
        """Where this chat's next turn would part from it, and another chat with its system prompt."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        system = [message for message in messages[:1] if message.get("role") == "system"]
        later = ([*system, NEXT_QUESTION], [*messages, NEXT_ANSWER, NEXT_QUESTION])
        # The last token in common may merge with the text that follows.
        lengths = (_common_length(token_ids, self._probe(chat, options)) - 1 for chat in later)
        return [length for length in lengths if length >= SHORTEST_SHARED]

    def _check_text(self, text: str) -> None:
        plan = self.plan
        try:
            too_long = self._need_tokenizer().fewest_tokens(text, plan.context) > plan.context
        except UnicodeError:
            raise NoriaError("the prompt is not valid UTF-8 text") from None
        if too_long and plan.context == plan.model_context:
            raise ContextError(f"the prompt is longer than the context of {plan.context} tokens")
        if too_long:
            raise ContextError(
                f"the prompt is longer than the {plan.context} tokens that this memory budget has room for"
            )

    def _encode_text(self, prompt: str | Parts, add_start: bool) -> list[int]:
        text = (
            prompt if isinstance(prompt, str) else "".join(part for part in prompt if isinstance(part, str))
        )
        self._check_text(text)
        with self._driver.engine() as engine:

            def reserve(working_bytes: int) -> None:
                if (extra_bytes := working_bytes - WORKING_BYTES // 2) > 0:
                    engine.make_room(extra_bytes)

            return self._need_tokenizer().encode(prompt, add_start, reserve)
