"""The turns and commands of `noria chat`."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from noria._core import NoriaError
from noria.cli.report import describe_cut, per_second
from noria.cli.terminal import Terminal, for_screen, say
from noria.llm import LLM
from noria.prompter import ContextError
from noria.session_file import Message, SessionFile, real_path
from noria.settings import GenerationOptions
from noria.speed import describe_rate

COMMAND = re.compile(r"/([a-z?]+)(?:\s+(.*))?", re.DOTALL)
HELP = '''/system TEXT  Set the system prompt; - removes it, and no text shows it
/undo         Take back the last turn, /forget or /clear
/forget N     Drop the first N turns
/clear        Drop all turns
/save FILE    Save the chat there, now and after each turn
/exit         Or Ctrl-D
Ctrl-C stops an answer. A line of """ starts and ends a message of several lines.'''
MAKING_ROOM = "/forget N drops the first N turns, and /clear all of them"
RECALLED_CHARACTERS = 400


class Conversation:
    def __init__(self, llm: LLM, model: str, options: GenerationOptions, profile: bool) -> None:
        self._llm = llm
        self._model = model
        self._options = options
        self._profile = profile
        self._system: list[Message] = []
        self._turns: list[Message] = []
        self._before_drop: list[Message] = []
        self._file: SessionFile | None = None
        self._is_saved = True
        self._has_failed = False
        self._is_broken_off = False
        # Refuses bad options, and a model without a chat template, before anything is typed.
        llm.stream([{"role": "user", "content": "."}], **options).close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def begin(self, file: SessionFile | None, system: str | None) -> None:
        self._file = file
        messages = file.messages if file else []
        self._system = [message for message in messages[:1] if message["role"] == "system"]
        self._turns = messages[len(self._system) :]
        if system is not None:
            if self._turns and [message["content"] for message in self._system] != [system]:
                say("The system prompt is now the one given here.")
            self._system = [{"role": "system", "content": system}]
        if file is None or not self._turns:
            return
        say(f"Continuing {file.path}, after {self._count_turns()} turns.")
        if file.model != self._model:
            say(f"It was last saved with the model {file.model}.")
        try:
            if file.kv_offset is not None:
                self._llm.load_prefix(file.target, file.kv_offset)
        except NoriaError as error:
            say(f"The text is all there, but the model must read it again: {error}.")
        for message in self._turns[-2:] if sys.stdin.isatty() else []:
            text = message["content"]
            shown = text if len(text) <= RECALLED_CHARACTERS else "..." + text[-RECALLED_CHARACTERS:]
            say(f">>> {shown}" if message["role"] == "user" else shown)

    def run(self) -> bool:
        """Returns False if, with no one there to see it, a turn failed or was not saved."""
        terminal = Terminal([message["content"] for message in self._turns if message["role"] == "user"])
        if terminal.is_interactive:
            say("Ctrl-C stops an answer, Ctrl-D ends the chat, and /help lists the commands.")
        while True:
            try:
                self._take(*terminal.read_message())
            except EOFError:
                if not terminal.is_interactive:
                    return not self._has_failed
                say("")
                self._offer_to_save(terminal)
                return True
            except KeyboardInterrupt:
                if not terminal.is_interactive:
                    raise
                say("\nCtrl-D or /exit ends the chat.")
            except NoriaError as error:
                self._has_failed = True
                say(f"noria: {error}")
                if self._is_broken_off:
                    return False
            except Exception:
                if terminal.is_interactive:
                    self._offer_to_save(terminal)
                raise

    def _take(self, text: str, may_be_command: bool) -> None:
        commands: dict[str, Callable[[str], None]] = {
            "help": lambda _: say(HELP),
            "?": lambda _: say(HELP),
            "system": self._set_system,
            "undo": lambda _: self._undo(),
            "forget": self._forget,
            "clear": lambda _: self._drop_turns(self._count_turns()),
            "save": self._save_as,
        }
        match = COMMAND.fullmatch(text.strip()) if may_be_command else None
        if match and match[1] in ("undo", "clear") and match[2]:
            raise NoriaError(f"/{match[1]} takes nothing after it; /help lists the commands")
        if match and match[1] in ("exit", "quit", "bye") and not match[2]:
            raise EOFError
        if match and match[1] in commands:
            commands[match[1]](match[2] or "")
        elif match and not match[2]:
            raise NoriaError(f"there is no command /{match[1]}; /help lists them")
        elif text.strip():
            self._answer({"role": "user", "content": text})

    def _answer(self, question: Message) -> None:
        before, start = self._llm.stats, time.perf_counter()
        try:
            stream = self._llm.stream([*self._system, *self._turns, question], **self._options)
        except ContextError as error:
            raise NoriaError(f"{error}. Your message was not added; {MAKING_ROOM}") from None
        pieces: list[str] = []
        try:
            with closing(stream):
                for piece in stream:
                    pieces.append(piece)
                    print(for_screen(piece), end="", flush=True)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
        except Exception:
            if sys.stdin.isatty():
                raise
            # No one is there to take back half an answer, and later turns would build on it.
            self._is_broken_off = True
            raise
        finally:
            if (pieces or stream.completion) and not self._is_broken_off:
                self._turns += [question, {"role": "assistant", "content": "".join(pieces)}]
                self._before_drop = []
                self._changed()
            print(flush=True)
        if stream.completion is None:
            say("Stopped." if pieces else "Stopped before any answer, so your message was not added.")
        elif stream.completion.cut_by:
            remedy = f"; {MAKING_ROOM}" if stream.completion.cut_by == "context" else ""
            say(f"The answer was cut short {describe_cut(stream.completion, self._llm.plan)}{remedy}.")
        if self._profile:
            after = self._llm.stats
            read, reused = (
                after.prefill.tokens - before.prefill.tokens,
                after.reused_tokens - before.reused_tokens,
            )
            tokens, passes = (
                after.decode.tokens - before.decode.tokens,
                after.decode.passes - before.decode.passes,
            )
            rate = describe_rate(per_second(tokens, after.decode.seconds - before.decode.seconds))
            say(
                f"[{time.perf_counter() - start:.1f} s: read {read} tokens and reused {reused}, "
                f"then {tokens} more in {passes} passes, {rate}]"
            )

    def _turn_starts(self) -> list[int]:
        return [index for index, message in enumerate(self._turns) if message["role"] == "user"]

    def _count_turns(self) -> int:
        return len(self._turn_starts())

    def _drop_turns(self, count: int) -> None:
        earlier = self._turns
        self._set_turns(earlier[[*self._turn_starts(), len(earlier)][count] :])
        self._before_drop = earlier or self._before_drop

    def _undo(self) -> None:
        earlier, self._before_drop = self._before_drop, []
        self._set_turns(earlier or self._turns[: max(self._turn_starts(), default=0)])

    def _set_turns(self, turns: list[Message]) -> None:
        self._turns = turns
        self._changed()
        say(f"The chat has {self._count_turns()} turns now.")

    def _forget(self, count: str) -> None:
        turns = self._count_turns()
        if count not in map(str, range(1, turns + 1)):
            raise NoriaError(f"/forget needs a number of turns, and this chat has {turns}")
        self._drop_turns(int(count))

    def _set_system(self, text: str) -> None:
        if not text:
            say(self._system[0]["content"] if self._system else "There is no system prompt of yours.")
            return
        self._system = [] if text == "-" else [{"role": "system", "content": text}]
        self._changed()

    def _changed(self) -> None:
        self._is_saved = False
        if self._file is None:
            return
        try:
            self._save(self._file)
        except NoriaError as error:
            self._has_failed = True
            say(f"\nnoria: {error}; /save FILE saves it elsewhere")

    def _save(self, file: SessionFile) -> None:
        messages = [*self._system, *self._turns]
        problem = file.save(
            self._model, messages, lambda path: self._llm.save_prefix(messages, path, **self._options)
        )
        self._is_saved = True
        if problem:
            say(f"\nThe text is saved, but not the KV: {problem}.")

    def _save_as(self, name: str) -> None:
        if not name and self._file is None:
            raise NoriaError("/save needs the name of a file")
        if self._file and (not name or real_path(Path(name)) == self._file.target):
            self._save(self._file)
        else:
            file = SessionFile(Path(name))
            try:
                if file.messages:
                    raise NoriaError(f"{name} holds another chat; choose another name")
                self._save(file)
            except BaseException:
                file.close()
                raise
            self.close()
            self._file = file
        say(f"Saved. To continue: noria chat {self._model} --session {self._file.path}")

    def _offer_to_save(self, terminal: Terminal) -> None:
        while self._turns and not self._is_saved:
            try:
                if not (name := terminal.ask("To save this chat, name a file; or press Enter: ").strip()):
                    return
                self._save_as(name)
            except (EOFError, KeyboardInterrupt):
                say("")
                return
            except NoriaError as error:
                say(f"noria: {error}")
