"""Ollama's /api/chat and /api/generate."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from noria.api.call import Call, Delta, prepare
from noria.api.chat_parts import MOST_MESSAGES, Message, Stops, ToolList
from noria.api.errors import ApiError, Items, Shape, refuse_unless
from noria.api.openai_replies import chat_logprobs
from noria.api.openai_requests import Count, Penalty, Repetition, Temperature, Top
from noria.api.tools import tools_for
from noria.llm import LLM
from noria.settings import GenerationOptions, merge_options

# How far back Ollama's repeat_penalty looks, unless it is told.
REPEAT_LAST_N = 64


class Options(Shape):
    num_predict: Annotated[int, Field(ge=-2, lt=1 << 31)] = -1
    temperature: Temperature | None = None
    top_k: Count | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repeat_penalty: Repetition | None = None
    repeat_last_n: Annotated[int, Field(ge=-1, lt=1 << 31)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: int = -1
    stop: Stops | None = None

    # Noria lacks these, so each may have only the value at which it does nothing.
    mirostat: Literal[0] = 0
    typical_p: Annotated[float, Field(ge=1, le=1)] = 1
    tfs_z: Annotated[float, Field(ge=1, le=1)] = 1
    penalize_newline: Literal[True] = True

    # These are about loading the model, cutting a full context, or mirostat.
    num_ctx: Any = None
    num_keep: Any = None
    num_batch: Any = None
    num_gpu: Any = None
    num_thread: Any = None
    main_gpu: Any = None
    low_vram: Any = None
    numa: Any = None
    use_mmap: Any = None
    use_mlock: Any = None
    f16_kv: Any = None
    mirostat_eta: Any = None
    mirostat_tau: Any = None

    def for_noria(self) -> GenerationOptions:
        window = REPEAT_LAST_N if self.repeat_last_n is None and self.repeat_penalty else self.repeat_last_n
        return {
            "max_tokens": self.num_predict if self.num_predict > 0 else None,
            "temperature": self.temperature,
            "top_k": self.top_k,
            "top_p": self.top_p,
            "min_p": self.min_p,
            "repetition_penalty": 1 if window == 0 else self.repeat_penalty,
            "repetition_window": None if window is None else max(window, 0),
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "seed": None if self.seed < 0 else self.seed % (1 << 64),
            "stop": self.stop or None,
        }


class Request(Shape):
    options: Options = Field(default_factory=Options)
    format: Literal["", "json"] | dict[str, Any] = ""
    think: bool | str | None = None
    logprobs: bool = False
    top_logprobs: Top = 0
    stream: bool = True
    model: str = ""
    keep_alive: Any = None

    def generation(self, defaults: GenerationOptions) -> GenerationOptions:
        refuse_unless(self.think in (None, True, False, "medium"), "think", "; it has true and false")
        schema = {"type": "object"} if self.format == "json" else self.format or None
        return merge_options(
            merge_options(defaults | {"stop": None} if schema else defaults, self.options.for_noria()),
            {
                "json_schema": schema,
                "think": None if self.think is None else bool(self.think),
                "logprobs": self.top_logprobs if self.logprobs else None,
            },
        )

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        """With nothing to answer, a client only asks for the model to be loaded."""
        raise NotImplementedError


class ChatRequest(Request):
    messages: Annotated[Items[Message], Field(max_length=MOST_MESSAGES)] = Field(default_factory=list)
    tools: ToolList = Field(default_factory=list)

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        if not self.messages:
            return Call([])
        if self.tools and self.format:
            raise ApiError("Noria cannot combine format with tools")
        schemas = {tool.function.name: tool.function.parameters for tool in self.tools}
        tools = tools_for(llm, schemas, is_forced=False) if schemas else None
        options = merge_options(
            self.generation(defaults), {"tools": [tool.for_template() for tool in self.tools]}
        )
        return Call(
            [prepare(llm, [message.for_template() for message in self.messages], options)],
            is_chat=True,
            tools=tools,
        )


class GenerateRequest(Request):
    prompt: str = ""
    system: str = ""
    raw: bool = False
    suffix: str = ""
    template: str = ""
    context: list[Any] = Field(default_factory=list)
    images: list[Any] = Field(default_factory=list)

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        for name in ("suffix", "template", "context", "images"):
            refuse_unless(not getattr(self, name), name)
        if not self.prompt:
            return Call([])
        options = self.generation({**defaults, "system": None, "think": None} if self.raw else defaults)
        prepared = prepare(
            llm, self.prompt, merge_options(options, {"system": self.system or None, "raw": self.raw})
        )
        return Call([prepared], is_chat=prepared.is_turn)


class Replies:
    def __init__(self, request: Request, call: Call, llm: LLM, model: str) -> None:
        self._request = request
        self._call = call
        self._llm = llm
        self._model = model
        self._start = time.monotonic_ns()

    def whole(self, deltas: Sequence[Delta]) -> dict[str, Any]:
        return self.chunks(deltas, is_last=True)[0]

    def chunks(self, deltas: Sequence[Delta], is_last: bool) -> list[dict[str, Any]]:
        """With no delta, this is a chunk that says nothing."""
        delta = deltas[0] if deltas else Delta()
        chunk: dict[str, Any] = {
            "model": self._model,
            "created_at": datetime.now(UTC).isoformat(),
            "done": is_last,
        }
        thinking = {"thinking": delta.reasoning} if delta.reasoning else {}
        if isinstance(self._request, ChatRequest):
            chunk["message"] = {"role": "assistant", "content": delta.text} | thinking
            if delta.tool_calls:
                chunk["message"]["tool_calls"] = [{"function": call._asdict()} for call in delta.tool_calls]
        else:
            chunk |= {"response": delta.text} | thinking
        if delta.logprobs:
            chunk["logprobs"] = chat_logprobs(self._llm.tokenizer, delta.logprobs)
        return [chunk | self._ending(delta) if is_last else chunk]

    def _ending(self, delta: Delta) -> dict[str, Any]:
        now = time.monotonic_ns()
        first_token = self._call.first_token_ns or now
        return {
            "done_reason": {None: "load", "length": "length"}.get(delta.finish, "stop"),
            "total_duration": now - self._start,
            "load_duration": 0,
            "prompt_eval_count": self._call.prompt_tokens,
            "prompt_eval_duration": first_token - self._start,
            "eval_count": self._call.answer_tokens,
            "eval_duration": max(now - first_token, 1),
        }


ENDPOINTS: dict[str, type[Request]] = {"/api/chat": ChatRequest, "/api/generate": GenerateRequest}
