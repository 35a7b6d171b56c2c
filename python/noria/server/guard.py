"""Decides who may talk to the server."""

import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from noria.api.errors import ApiError
from noria.server.responses import error_response

OPEN_PATHS = ("/health",)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _host_in(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


@dataclass(frozen=True)
class Access:
    api_key: str | None
    is_local: bool
    """Whether the server listens on loopback alone."""
    hosts: Sequence[str] = ()
    origins: Sequence[str] = ()

    def allows_origin(self, origin: str) -> bool:
        return origin in self.origins or is_loopback(_host_in(origin))

    def check(self, headers: Headers, needs_key: bool) -> None:
        """A web page can reach loopback under its own name, or from its own origin."""
        host = _host_in("//" + headers.get("host", ""))
        if (self.is_local or self.hosts) and not is_loopback(host) and host not in self.hosts:
            raise ApiError("this Host is not allowed; see --allow-host", 403)
        if "origin" in headers and not self.allows_origin(headers["origin"]):
            raise ApiError("this Origin is not allowed; see --allow-origin", 403)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if (
            self.api_key
            and needs_key
            and not (
                scheme.lower() == "bearer"
                and secrets.compare_digest(key.strip().encode("latin-1"), self.api_key.encode())
            )
        ):
            raise ApiError("the API key is missing or wrong", 401, "invalid_api_key")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._access.check(Headers(scope=scope), scope["path"] not in OPEN_PATHS)
        except ApiError as error:
            return await error_response(scope["path"], error)(scope, receive, send)
        return await self._app(scope, receive, send)
