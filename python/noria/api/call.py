"""One request, whatever its dialect: the answers that it asks for, and what has come of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from noria.api.errors import ApiError
from noria.api.reply import Reply, ReplyParser
from noria.api.tools import Tools
from noria.completion import Stream, TokenLogprob
from noria.llm import LLM
from noria.multiplex import MOST_LOGPROBS
from noria.prompter import Prepared, Prompt
from noria.settings import GenerationOptions, merge_options

# Log-probabilities take memory, so an answer that has them also has a limit.
TOKENS_WITH_LOGPROBS = 4096


def prepare(llm: LLM, prompt: Prompt, options: GenerationOptions) -> Prepared:
    if options.get("logprobs") is not None:
        options = merge_options({"max_tokens": TOKENS_WITH_LOGPROBS}, options)
    return llm.prepare(prompt, **options)


@dataclass
class Delta(Reply):
    """What is new in one answer."""

    index: int = 0
    logprobs: list[TokenLogprob] = field(default_factory=list)
    prompt_logprobs: list[TokenLogprob] | None = None
    finish: Literal["stop", "length", "tool_calls"] | None = None


class Call:
    """`n` answers to each prompt. In a chat, their reasoning and tool calls are kept apart."""

    def __init__(
        self, prompts: Sequence[Prepared], n: int = 1, is_chat: bool = False, tools: Tools | None = None
    ) -> None:
        self.prompt_tokens = sum(len(prompt.token_ids) for prompt in prompts)
        self.requests = [prompt for prompt in prompts for _ in range(n)]
        self.most_logprobs = sum(request.most_logprobs for request in self.requests)
        if self.most_logprobs > MOST_LOGPROBS:
            raise ApiError(
                f"this asks for over {MOST_LOGPROBS} log-probabilities; lower max_tokens, n or their number",
                param="logprobs",
            )
        self.streams: list[Stream] = []
        self.first_token_ns: int | None = None
        self._n = n
        self._parsers = [
            ReplyParser(request.in_thought, tools) if is_chat else None for request in self.requests
        ]
        self._reported = dict.fromkeys(range(len(self.requests)), 0)

    @property
    def answer_tokens(self) -> int:
        return sum(len(stream.token_ids) for stream in self.streams)

    @property
    def has_ended(self) -> bool:
        """As far as `news` has told."""
        return not self._reported

    def start(self, llm: LLM) -> list[Stream]:
        try:
            for index, request in enumerate(self.requests):
                seed = request.options.get("seed")
                # The seeds of a batch's rows count up, so those of one row's answers lie far apart.
                own = None if seed is None else (seed + (index % self._n << 40)) % (1 << 64)
                self.streams.append(llm.start(request, own))
        except BaseException:
            self.close()
            raise
        return self.streams

    def close(self) -> None:
        for stream in self.streams:
            stream.close()

    def news(self) -> list[Delta]:
        """For each answer with new tokens. Raises the error of any that has failed."""
        deltas = []
        for index, reported in list(self._reported.items()):
            stream, parser = self.streams[index], self._parsers[index]
            if stream.error:
                raise stream.error
            ending = stream.completion
            if len(stream.token_ids) == reported and not ending:
                continue
            text = stream.take_text()
            reply = parser.add(text, ending is not None) if parser else Reply(text=text)
            delta = Delta(**vars(reply), index=index, logprobs=(stream.logprobs or [])[reported:])
            delta.prompt_logprobs = None if reported else stream.prompt_logprobs
            self._reported[index] = len(stream.token_ids)
            if ending:
                delta.finish = (
                    "tool_calls" if reply.tool_calls and not ending.cut_by else ending.finish_reason
                )
                del self._reported[index]
            deltas.append(delta)
        return deltas
