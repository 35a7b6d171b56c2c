"""Reads a chat's messages from a person or a pipe."""

import io
import sys
from collections.abc import Sequence
from contextlib import suppress

from noria.printable import printable

BLOCK_MARK = '"""'


def say(text: str) -> None:
    """For all but answers, which alone go to standard output."""
    shown = printable(text, keep="\n")
    print(f"\x1b[2m{shown}\x1b[0m" if sys.stderr.isatty() else shown, file=sys.stderr, flush=True)


def for_screen(text: str) -> str:
    return printable(text, keep="\n\t") if sys.stdout.isatty() else text


class Terminal:
    def __init__(self, earlier: Sequence[str]) -> None:
        self.is_interactive = sys.stdin.isatty()
        if self.is_interactive:
            # Importing it gives input() its line editing. Some builds of Python lack it.
            with suppress(ImportError):
                import readline

                readline.parse_and_bind("set enable-bracketed-paste on")
                for text in earlier:
                    readline.add_history(printable(text, keep="\n\t"))
        if isinstance(sys.stdin, io.TextIOWrapper):
            encoding = None if self.is_interactive else "utf-8-sig"
            sys.stdin.reconfigure(encoding=encoding, errors="surrogateescape", newline=None)

    def ask(self, prompt: str) -> str:
        """Raises EOFError at the end of the input."""
        if not self.is_interactive:
            return input()
        if sys.stdout.isatty():
            return input(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input()

    def read_message(self) -> tuple[str, bool]:
        """One line, or all between two lines of three quotes. Also returns whether it may be a command."""
        line = self.ask(">>> ")
        if line.strip() != BLOCK_MARK:
            return line, "\n" not in line.strip()
        lines = []
        with suppress(EOFError):
            while (line := self.ask("... ")).strip() != BLOCK_MARK:
                lines.append(line)
        return "\n".join(lines), False
