"""One call of `generate`. The engine answers each row at its own pace; the caller sees them in step."""

import secrets
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import numpy.typing as npt

from noria._core import NoriaError
from noria.auto_model import options, processors
from noria.auto_model.companions import require
from noria.auto_model.inputs import Inputs
from noria.auto_model.outputs import Output, Past
from noria.completion import Stream
from noria.llm import LLM
from noria.prompter import as_list, token_ids_of
from noria.settings import real_number, whole_number
from noria.status import say_once

SEED_BITS = 62

Ids = npt.NDArray[np.int64]


class Generation:
    def __init__(
        self, llm: LLM, first: Any, own: Mapping[str, Any], config: Any, keywords: dict[str, Any]
    ) -> None:
        self._llm = llm
        self._inputs = inputs = Inputs(first, keywords)
        mask = keywords.pop("attention_mask", None)
        self._past = Past.take(keywords, len(inputs.ids))
        self._criteria: list[Any] = list(keywords.pop("stopping_criteria") or ())
        self._settings = settings = options.resolve(own, config, keywords)

        ends = as_list(settings.get("eos_token_id", []))
        self._ends = token_ids_of(ends if isinstance(ends, Iterable) else [ends])
        padding = as_list(settings.get("pad_token_id", -1))  # Some configs write -1 for none.
        self._padding = [*self._ends, 0][0] if padding == -1 else whole_number("pad_token_id", padding)
        inputs.ids[~inputs.mask] = self._padding
        if mask is not None:
            inputs.apply_mask(mask)
        elif padding != -1 and padding not in self._ends:
            inputs.mask &= inputs.ids != padding
        # The engine finds the KV by the ids.
        if any(row[: len(past)] != past for row, past in zip(inputs.prompts(), self._past.rows, strict=True)):
            raise NoriaError("input_ids must be whole, and begin with the tokens of past_key_values")

        copies = whole_number("num_return_sequences", settings.get("num_return_sequences", 1), least=1)
        if copies > 1 and not settings.get("do_sample"):
            raise NoriaError("num_return_sequences above 1 needs do_sample=True")
        inputs.repeat(copies)
        self._most_tokens = self._limit()
        self._processors: list[processors.Processor] | None = None
        """None while the engine needs no help to pick tokens. It can then draft them."""
        as_dict = settings.get("return_dict_in_generate")
        self._scores: tuple[Any, ...] | None = () if as_dict and settings.get("output_scores") else None
        self._logits: tuple[Any, ...] | None = () if as_dict and settings.get("output_logits") else None

    def add_criteria(self, tokenizer: Callable[[], Any]) -> None:
        if "max_time" in self._settings:
            end = time.monotonic() + real_number("max_time", self._settings["max_time"])
            self._criteria.append(lambda ids, scores: time.monotonic() > end)
        if stops := self._settings.get("stop_strings"):
            require("torch", "generate with stop_strings")
            transformers = require("transformers", "generate with stop_strings")
            self._criteria.append(transformers.StopStringCriteria(tokenizer(), stops))

    def add_processors(self, given: Iterable[processors.Processor]) -> None:
        custom = list(given)
        is_watched = self._scores is not None or self._logits is not None
        if custom or is_watched or self._settings.keys() & {*options.PROCESSING, *options.WARPING}:
            max_length = self._inputs.ids.shape[1] + self._most_tokens
            self._processors = processors.chain(self._settings, custom, self._inputs, self._ends, max_length)

    def run(self, streamer: Any) -> Any:
        inputs = self._inputs
        ids = inputs.ids
        logits = np.zeros(
            (len(ids), 0 if self._processors is None else self._llm.plan.vocabulary), np.float32
        )
        with ExitStack() as stack:
            streams = self._start(logits, stack)
            if streamer is not None:
                streamer.put(_for_callback(ids))
            going = dict(enumerate(streams)) if self._most_tokens > 0 else {}
            while going:
                tokens = self._next_tokens(ids, going, logits)
                ids = np.column_stack([ids, tokens])
                self._drop_ended(ids, going)
                if streamer is not None:
                    streamer.put(_for_callback(tokens))
        made = ids.shape[1] - inputs.ids.shape[1]
        rows = zip(inputs.prompts(), streams, strict=True)
        self._past.rows = [(prompt + stream.token_ids[:made])[:-1] for prompt, stream in rows]
        if not self._settings.get("return_dict_in_generate"):
            return inputs.like_ids(ids)
        return Output(
            sequences=inputs.like_ids(ids),
            scores=self._scores,
            logits=self._logits,
            past_key_values=self._past,
        )

    def _limit(self) -> int:
        settings, width = self._settings, len(self._inputs.ids[0])
        transformers = sys.modules.get("transformers")
        # The caller's own criterion takes the place of the options.
        for criterion in self._criteria:
            if transformers and type(criterion) is transformers.MaxLengthCriteria:
                settings = {"max_length": criterion.max_length}
        if "max_new_tokens" in settings or "max_length" not in settings:
            return whole_number("max_new_tokens", settings.get("max_new_tokens", options.DEFAULT_NEW_TOKENS))
        if (length := whole_number("max_length", settings["max_length"])) <= width:
            raise NoriaError(f"input_ids has {width} tokens, but max_length is {length}; give max_new_tokens")
        return length - width

    def _start(self, logits: npt.NDArray[np.float32], stack: ExitStack) -> list[Stream]:
        # Every option is given, or the engine would follow the model's file.
        own = self._settings if self._processors is None else {}
        sampling = {name: own.get(name, idle) for name, idle in options.SAMPLING.items()}
        seed = 0
        if self._settings.get("do_sample"):
            seed = (
                whole_number("seed", self._settings["seed"], bits=64) if "seed" in self._settings else _seed()
            )
        else:
            sampling["temperature"] = 0
        requests = [
            self._llm.prepare(prompt, max_tokens=self._most_tokens, end_tokens=self._ends, **sampling)
            for prompt in self._inputs.prompts()
        ]
        with self._llm._driver.engine():
            return [
                stack.enter_context(
                    closing(
                        self._llm.start(
                            request, (seed + index) % 2**64, next_logits=row if row.size else None
                        )
                    )
                )
                for index, (request, row) in enumerate(zip(requests, logits, strict=True))
            ]

    def _next_tokens(self, ids: Ids, going: dict[int, Stream], logits: npt.NDArray[np.float32]) -> Ids:
        step = ids.shape[1] - self._inputs.ids.shape[1]
        if self._processors is not None:
            _advance_until(going.values(), lambda stream: stream.is_paused)
            logits[[row not in going for row in range(len(ids))]] = 0
            logits[:] = self._process(ids, logits, self._processors)
            for stream in going.values():
                stream.resume()
        _advance_until(going.values(), lambda stream: len(stream.token_ids) > step)
        return np.array(
            [going[row].token_ids[step] if row in going else self._padding for row in range(len(ids))]
        )

    def _process(self, ids: Ids, logits: npt.NDArray[np.float32], chain: list[processors.Processor]) -> Any:
        inputs = self._inputs
        if self._logits is not None:
            self._logits += (inputs.like(logits.copy()),)
        so_far, scores = inputs.tensor(ids.copy()), inputs.tensor(logits.copy())
        for processor in chain:
            scores = processor(so_far, scores)
            if getattr(scores, "shape", None) != logits.shape:
                raise NoriaError(
                    f"the logits processor {processor!r:.80} must return the shape {logits.shape}"
                )
        processed = inputs.tensor(scores).detach().float().cpu().numpy()
        if self._scores is not None:
            self._scores += (inputs.like(processed),)
        return np.minimum(processed, np.finfo(np.float32).max)  # Some force a token with infinity.

    def _drop_ended(self, ids: Ids, going: dict[int, Stream]) -> None:
        made = ids.shape[1] - self._inputs.ids.shape[1]
        stopped = np.zeros(len(ids), bool)
        for criterion in self._criteria:
            stopped |= np.array(
                as_list(criterion(_for_callback(ids, self._inputs.device), self._scores)), bool
            )
        for row, stream in list(going.items()):
            ended = stream.completion if len(stream.token_ids) == made else None
            if ended and ended.cut_by == "context" and made < self._most_tokens:
                say_once(
                    f"an answer was cut short, because the context of {self._llm.plan.context} tokens is full"
                )
            if ended or stopped[row]:
                going.pop(row).close()


def _advance_until(streams: Iterable[Stream], is_ready: Callable[[Stream], bool]) -> None:
    while behind := [stream for stream in streams if not is_ready(stream)]:
        if error := next((stream.error for stream in behind if stream.error), None):
            raise error
        Stream.advance(behind)


def _for_callback(ids: Ids, device: Any = None) -> Any:
    """transformers' own callbacks expect tensors. A program without PyTorch has none of those."""
    torch = sys.modules.get("torch")
    return torch.tensor(ids, device=device) if torch else ids.copy()


def _seed() -> int:
    """From PyTorch's generator if the program has one, so that seeding that repeats an answer."""
    torch = sys.modules.get("torch")
    return int(torch.randint(2**SEED_BITS, ())) if torch else secrets.randbits(SEED_BITS)
