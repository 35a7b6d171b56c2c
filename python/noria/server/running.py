"""Listens, serves, and drains."""

import logging
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import uvicorn

from noria._core import NoriaError
from noria.llm import LLM
from noria.server.app import make_app
from noria.server.exchange import Exchanges
from noria.server.guard import Access
from noria.server.metrics import Metrics
from noria.server.places import Places
from noria.server.pump import Pump
from noria.settings import GenerationOptions

# Beyond the queue's own, for health checks and idle clients.
SPARE_CONNECTIONS = 512


def bind(host: str, port: int) -> socket.socket:
    """It refuses connections until the server runs."""
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise NoriaError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


class _WithoutMessages(logging.Formatter):
    """An exception's message may quote a prompt."""

    def formatException(self, ei: Any) -> str:
        return f"{''.join(traceback.format_tb(ei[2]))}{ei[0].__name__}"


def serve(
    llm: LLM,
    pump: Pump,
    name: str,
    defaults: GenerationOptions,
    listener: socket.socket,
    access: Access,
    queue: int,
) -> None:
    """Returns once a signal has come and the requests under way have ended. A second Ctrl-C drops them."""
    handler = logging.StreamHandler()
    handler.setFormatter(_WithoutMessages("noria: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)

    places = Places(queue)
    exchanges = Exchanges(llm, name, defaults, pump, places, Metrics(pump, places, llm.plan.memory_bytes))
    config = uvicorn.Config(
        make_app(exchanges, access),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        limit_concurrency=queue + SPARE_CONNECTIONS,
        timeout_keep_alive=75,
    )
    server = uvicorn.Server(config)
    has_failed = threading.Event()

    def run_passes() -> None:
        try:
            pump.run(llm)
        except Exception:
            logging.exception("the engine failed")
            has_failed.set()
            server.should_exit = server.force_exit = True

    passes = threading.Thread(target=run_passes)
    # uvicorn raises the signal again once it has drained.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    print(
        f"noria: serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}",
        file=sys.stderr,
        flush=True,
    )
    passes.start()
    try:
        server.run([listener])
    finally:
        pump.stop()
        passes.join()
    if has_failed.is_set():
        raise NoriaError("the server stopped after an error")
