"""The server's routes."""

import hashlib
import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from noria.api import ollama, openai_requests
from noria.api.errors import ApiError
from noria.api.tools import call_mark
from noria.llm import LLM
from noria.server.exchange import Exchanges
from noria.server.guard import Access, Guard
from noria.server.responses import error_response, json_response

LOCAL_ORIGINS = r"\w+://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"


def _descriptions(llm: LLM, name: str) -> dict[tuple[str, str], Any]:
    """The bodies that never change, by method and path."""
    plan, source = llm.plan, llm.tokenizer.template_source
    model = {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "noria",
        "max_model_len": plan.context,
    }
    details = {
        "format": "gguf" if llm.folder.is_file() else "safetensors",
        "family": plan.family,
        "families": [plan.family],
        "parameter_size": f"{plan.parameters / 1e9:.3g}B",
        "quantization_level": plan.format,
    }
    common = {"details": details, "modified_at": datetime.now(UTC).isoformat()}
    tag = common | {
        "name": name,
        "model": name,
        "size": plan.weight_bytes,
        "digest": hashlib.sha256(name.encode()).hexdigest(),
    }
    abilities = {
        "completion": True,
        "tools": call_mark(llm) is not None,
        "thinking": "think>" in source or llm.tokenizer.has_channels,
    }
    facts = {
        "general.architecture": plan.family,
        "general.parameter_count": plan.parameters,
        f"{plan.family}.context_length": plan.context,
        f"{plan.family}.block_count": plan.layers,
    }
    return {
        ("GET", "/"): {"name": "Noria", "model": name},
        ("GET", "/health"): {"status": "ok"},
        ("GET", "/v1/models"): {"object": "list", "data": [model]},
        ("GET", "/v1/models/{name:path}"): model,
        ("GET", "/api/version"): {"version": version("noria")},
        ("GET", "/api/tags"): {"models": [tag]},
        ("GET", "/api/ps"): {"models": [tag]},
        ("POST", "/api/show"): common
        | {
            "template": source,
            "model_info": facts,
            "capabilities": [key for key, has in abilities.items() if has],
        },
    }


def _constant(method: str, path: str, body: Any) -> Route:
    async def respond(request: Request) -> Response:
        if request.path_params.get("name", body.get("id")) != body.get("id"):
            raise HTTPException(404, "there is no such model")
        return json_response(body)

    return Route(path, respond, methods=[method])


async def _on_error(request: Request, error: Exception) -> Response:
    refusal = (
        ApiError(error.detail, error.status_code)
        if isinstance(error, HTTPException)
        else ApiError("the server failed", 500)
    )
    return error_response(request.url.path, refusal)


def make_app(exchanges: Exchanges, access: Access) -> Starlette:
    async def metrics(_: Request) -> Response:
        return Response(generate_latest(exchanges.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = [
        Route(path, exchanges, methods=["POST"]) for path in (*openai_requests.ENDPOINTS, *ollama.ENDPOINTS)
    ]
    routes += [
        _constant(*place, body) for place, body in _descriptions(exchanges.llm, exchanges.name).items()
    ]
    browsers = Middleware(
        CORSMiddleware,
        allow_origins=access.origins,
        allow_origin_regex=LOCAL_ORIGINS,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
    )
    return Starlette(
        routes=[*routes, Route("/metrics", metrics)],
        middleware=[browsers, Middleware(Guard, access)],
        exception_handlers={HTTPException: _on_error, Exception: _on_error},
    )
