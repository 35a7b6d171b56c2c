"""How each dialect puts errors and chunks on the wire."""

import json
from typing import Any

from starlette.responses import Response

from noria.api.errors import ApiError
from noria.api.openai_replies import error_body


def is_ollama(path: str) -> bool:
    return path.startswith("/api/")


def encode(body: Any) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def json_response(body: Any, status: int = 200) -> Response:
    return Response(encode(body), status, {"x-content-type-options": "nosniff"}, "application/json")


def error_for(path: str, error: ApiError) -> dict[str, Any]:
    return {"error": str(error)} if is_ollama(path) else error_body(error)


def error_response(path: str, error: ApiError) -> Response:
    response = json_response(error_for(path, error), error.status)
    if error.status == 429:
        response.headers["retry-after"] = "5"
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


def frame(path: str, chunk: Any) -> bytes:
    return b"%b\n" % encode(chunk) if is_ollama(path) else b"data: %b\n\n" % encode(chunk)
