import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Option

from noria.cli import options
from noria.cli.conversation import Conversation
from noria.compression import prepare
from noria.session_file import SessionFile
from noria.settings import EngineSettings, GenerationOptions


# The conversation keeps the system prompt among its messages, where a command can remove it.
@options.shared(without=["system", "raw"])
def chat(
    model: options.Model,
    session: Annotated[
        Path | None,
        Option(metavar="FILE", help="Continue this chat, or start it, and save it after each turn."),
    ] = None,
    system: options.System = None,
    *,
    settings: EngineSettings,
    generation: GenerationOptions,
    profile: Annotated[bool, Option("--profile", help="After each answer, say what it took.")] = False,
    yes: options.Yes = False,
) -> None:
    """Chat in the terminal. Ctrl-C stops an answer, Ctrl-D ends the chat, and /help lists the commands."""
    with ExitStack() as files:
        # A file that will not do is refused before a long download.
        saved = files.enter_context(closing(SessionFile(session))) if session else None
        llm = options.open_model(prepare(model, settings, ask=not yes, for_text=True), settings)
        conversation = files.enter_context(closing(Conversation(llm, model, generation, profile)))
        conversation.begin(saved, system)
        if not conversation.run():
            sys.exit(1)
