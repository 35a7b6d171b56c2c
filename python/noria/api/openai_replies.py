"""Writes a call's answers as OpenAI does, whole or in chunks."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from noria._core import NoriaError, ShortageError
from noria.api.call import Call, Delta
from noria.api.errors import ApiError
from noria.api.openai_requests import ChatRequest, CompletionRequest, Request
from noria.completion import TokenLogprob
from noria.prompter import ContextError
from noria.tokenizer import Tokenizer

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def as_api_error(error: NoriaError, status: int = 400) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ShortageError):
        status = 507
    return ApiError(
        str(error), status, "context_length_exceeded" if isinstance(error, ContextError) else None
    )


def error_body(error: ApiError) -> dict[str, Any]:
    kind = ERROR_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def spell(tokenizer: Tokenizer, token: int) -> str:
    data = tokenizer.token_bytes(token)
    try:
        return data.decode()
    except UnicodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def chat_logprobs(tokenizer: Tokenizer, logprobs: Sequence[TokenLogprob]) -> list[dict[str, Any]]:
    """Tokens that give no text, such as the end token, are left out."""

    def entry(token: int, logprob: float) -> dict[str, Any]:
        return {
            "token": spell(tokenizer, token),
            "logprob": logprob,
            "bytes": list(tokenizer.token_bytes(token)),
        }

    return [
        entry(token, logprob) | {"top_logprobs": [entry(*other) for other in top]}
        for token, logprob, top in logprobs
        if tokenizer.token_bytes(token)
    ]


class Replies:
    """`name` makes the ids, and must differ from call to call."""

    def __init__(
        self, request: Request, call: Call, tokenizer: Tokenizer, model: str, name: str, created: int
    ) -> None:
        self._request = request
        self._call = call
        self._tokenizer = tokenizer
        self._name = name
        self._is_chat = isinstance(request, ChatRequest)
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{name}",
            "created": created,
            "model": model,
        }
        self._started: set[int] = set()
        self._offsets = Counter[int]()

    def whole(self, deltas: Sequence[Delta]) -> dict[str, Any]:
        """Each delta is all of one answer."""
        choices = [self._choice(delta, "message") for delta in deltas]
        kind = "chat.completion" if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices, "usage": self._usage()}

    def chunks(self, deltas: Sequence[Delta], is_last: bool) -> list[dict[str, Any]]:
        head = self._head | {"object": "chat.completion.chunk" if self._is_chat else "text_completion"}
        chunks = [head | {"choices": [self._choice(delta, "delta")]} for delta in deltas]
        if is_last and self._request.stream_options.include_usage:
            chunks.append(head | {"choices": [], "usage": self._usage()})
        return chunks

    def _usage(self) -> dict[str, int]:
        prompt, answer = self._call.prompt_tokens, self._call.answer_tokens
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}

    def _choice(self, delta: Delta, key: str) -> dict[str, Any]:
        is_first = delta.index not in self._started
        self._started.add(delta.index)
        choice = {"index": delta.index, "finish_reason": delta.finish}
        if isinstance(self._request, CompletionRequest):
            return choice | self._text(self._request, delta, is_first)
        asked = self._call.requests[delta.index].options.get("logprobs") is not None
        logprobs = (
            {"content": chat_logprobs(self._tokenizer, delta.logprobs), "refusal": None} if asked else None
        )
        return choice | {key: self._message(delta, is_first, key == "delta"), "logprobs": logprobs}

    def _message(self, delta: Delta, is_first: bool, is_chunk: bool) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant"} if is_first else {}
        message["content"] = delta.text or (None if delta.tool_calls else "")
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        for number, call in enumerate(delta.tool_calls):
            function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
            entry = {
                "id": f"call_{self._name}_{delta.index}_{number}",
                "type": "function",
                "function": function,
            }
            message.setdefault("tool_calls", []).append(entry | {"index": number} if is_chunk else entry)
        return message

    def _text(self, request: CompletionRequest, delta: Delta, is_first: bool) -> dict[str, Any]:
        token_ids = self._call.requests[delta.index].token_ids
        prompt = request.prompts[delta.index // request.n]
        text = delta.text
        entries: list[tuple[int, float | None, list[tuple[int, float]]]] = list(delta.logprobs)
        if is_first and request.echo:
            text = (prompt if isinstance(prompt, str) else self._tokenizer.decode(prompt)) + text
            entries = [(token_ids[0], None, []), *(delta.prompt_logprobs or []), *entries]
        if request.logprobs is None:
            return {"text": text, "logprobs": None}
        if is_first and not request.echo and isinstance(prompt, str):
            self._offsets[delta.index] = len(prompt)

        logprobs: dict[str, list[Any]] = {
            "tokens": [],
            "token_logprobs": [],
            "top_logprobs": [],
            "text_offset": [],
        }
        for token, logprob, top in entries:
            # Of tokens that are spelt alike, the likelier stays.
            ranked = sorted([*top, (token, logprob or 0.0)], key=lambda other: -other[1])
            likeliest: dict[str, float] = {}
            for other, value in ranked:
                likeliest.setdefault(spell(self._tokenizer, other), value)
            logprobs["tokens"].append(spell(self._tokenizer, token))
            logprobs["token_logprobs"].append(logprob)
            logprobs["top_logprobs"].append(None if logprob is None else likeliest)
            logprobs["text_offset"].append(self._offsets[delta.index])
            # Each character has one byte that does not continue another.
            self._offsets[delta.index] += sum(
                byte & 0xC0 != 0x80 for byte in self._tokenizer.token_bytes(token)
            )
        return {"text": text, "logprobs": logprobs}
