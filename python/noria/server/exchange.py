"""Takes one request to generate from its body to its last chunk."""

import asyncio
import json
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from noria._core import NoriaError, format_size
from noria.api import ollama, openai_replies, openai_requests
from noria.api.call import Call, Delta
from noria.api.errors import ApiError, parse
from noria.llm import LLM
from noria.server.metrics import Metrics
from noria.server.places import LARGEST_BODY, Places
from noria.server.pump import Pump, Ticket, failure_of
from noria.server.responses import error_for, error_response, frame, is_ollama, json_response
from noria.settings import GenerationOptions

KEEP_ALIVE_SECONDS = 5.0
BODY_SECONDS = 60.0

Replies = openai_replies.Replies | ollama.Replies
News = tuple[list[Delta] | ApiError, bool]


@dataclass
class Exchanges:
    llm: LLM
    name: str
    defaults: GenerationOptions
    pump: Pump
    places: Places
    metrics: Metrics
    # One at a time, so that the memory for parsing and tokenising is needed only once.
    _preparer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            with self.places.hold() as load:
                body = await self._read(Request(scope, receive), load)
                answering = asyncio.ensure_future(self._answer(scope, body, load, receive, send))
                leaving = asyncio.ensure_future(receive())  # After the body, only a disconnection can come.
                try:
                    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    leaving.cancel()
                    answering.cancel()
                with suppress(asyncio.CancelledError):
                    await answering
        except ClientDisconnect:
            pass
        except (NoriaError, MemoryError) as error:
            refusal = failure_of(error)
            self.metrics.errors.labels(refusal.status).inc()
            await error_response(path, refusal)(scope, receive, send)

    async def _read(self, request: Request, load: Counter[str]) -> bytearray:
        too_large = ApiError(f"the body is larger than the limit of {format_size(LARGEST_BODY)}", 413)
        if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for piece in request.stream():
                    if len(body) + len(piece) > LARGEST_BODY:
                        raise too_large
                    self.places.take(load, body_bytes=len(piece))
                    body += piece
        except TimeoutError:
            raise ApiError(f"the body did not arrive within {BODY_SECONDS:.0f} seconds", 408) from None
        return body

    def _prepare(self, path: str, body: bytearray) -> tuple[Call, Replies, bool]:
        try:
            members: Any = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ApiError(f"the body is not valid JSON: {error}") from None
        body.clear()
        if is_ollama(path):
            asked = parse(ollama.ENDPOINTS[path], members)
            call = asked.call(self.llm, self.defaults)
            return call, ollama.Replies(asked, call, self.llm, self.name), asked.stream
        request = parse(openai_requests.ENDPOINTS[path], members)
        call = request.call(self.llm, self.defaults)
        replies = openai_replies.Replies(
            request, call, self.llm.tokenizer, self.name, secrets.token_hex(12), int(time.time())
        )
        return call, replies, request.stream

    async def _answer(
        self, scope: Scope, body: bytearray, load: Counter[str], receive: Receive, send: Send
    ) -> None:
        loop = asyncio.get_running_loop()
        start = time.monotonic_ns()
        call, replies, is_streamed = await loop.run_in_executor(
            self._preparer, self._prepare, scope["path"], body
        )
        self.places.take(load, answers=len(call.requests) - 1, logprobs=call.most_logprobs)
        news = asyncio.Queue[News]()

        def deliver(item: list[Delta] | ApiError, is_last: bool) -> None:
            loop.call_soon_threadsafe(news.put_nowait, (item, is_last))

        self.pump.add(ticket := Ticket(call, is_streamed, deliver))
        try:
            if is_streamed:
                await self._stream(scope["path"], replies, news, send)
            else:
                deltas, _ = await news.get()
                if isinstance(deltas, ApiError):
                    raise deltas
                response = await loop.run_in_executor(
                    self._preparer, lambda: json_response(replies.whole(deltas))
                )
                await response(scope, receive, send)
        finally:
            ticket.is_abandoned = True
            self.metrics.count(call, start)

    async def _stream(self, path: str, replies: Replies, news: asyncio.Queue[News], send: Send) -> None:
        kind = b"application/x-ndjson" if is_ollama(path) else b"text/event-stream"
        headers = [(b"content-type", kind), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        is_last = False
        while not is_last:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    item, is_last = await news.get()
            except TimeoutError:
                item = []
            if isinstance(item, ApiError):
                self.metrics.errors.labels(item.status).inc()
                data = frame(path, error_for(path, item))
            else:
                data = (
                    b"".join(frame(path, chunk) for chunk in replies.chunks(item, is_last))
                    or b": keep-alive\n\n"
                )
            if is_last and not is_ollama(path):
                data += b"data: [DONE]\n\n"
            await send({"type": "http.response.body", "body": data, "more_body": not is_last})
