from typing import Annotated

from typer import Option

from noria._core import NoriaError
from noria.cli import options
from noria.compression import prepare
from noria.locate import public_name
from noria.multiplex import MOST_OPEN_STREAMS
from noria.settings import EngineSettings, GenerationOptions


@options.shared(without=["raw"])
def serve(
    model: options.Model,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs --api-key.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(metavar="KEY", envvar="NORIA_API_KEY", help="Clients must send it as a bearer token."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A Host that clients may name, as a proxy does. Repeatable."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="URL", help="A web page's origin that may call the server. Repeatable."),
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="What clients see the model as.")] = None,
    queue: Annotated[
        int,
        Option(metavar="N", min=1, max=MOST_OPEN_STREAMS, help="The most answers that wait or run at once."),
    ] = 256,
    *,
    settings: EngineSettings,
    generation: GenerationOptions,
    yes: options.Yes = False,
) -> None:
    """Serve OpenAI's and Ollama's APIs. Sampling options are the defaults for requests."""
    from noria.server import guard, places, pump, running

    if not api_key and not guard.is_loopback(host):
        raise NoriaError(f"to listen on {host or 'all addresses'}, which others may reach, give --api-key")
    with running.bind(host, port) as listener:
        access = guard.Access(
            api_key,
            guard.is_loopback(listener.getsockname()[0]),
            [allowed.lower() for allowed in allow_host or []],
            [origin.rstrip("/").lower() for origin in allow_origin or []],
        )
        passes = pump.Pump()
        folder = prepare(model, settings, ask=not yes, for_text=True)
        llm = options.open_model(folder, settings, passes.watch, places.OWN_BYTES)
        llm.stream(".", **generation).close()  # Refuses bad options now.
        running.serve(llm, passes, name or public_name(model), generation, listener, access, queue)
