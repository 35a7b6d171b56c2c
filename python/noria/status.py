"""Tells the user, on standard error, how far a long pass has come and what slows it."""

import sys
import time
from functools import cache
from pathlib import Path

from noria import _core
from noria._core import Progress

QUIET_SECONDS = 0.7
LOG_PERIOD_SECONDS = 5.0

# The line is drawn after the cursor without wrapping, so an answer on the same terminal stays intact.
DRAW = "\x1b7\x1b[?7l\x1b[2m {}\x1b[0m\x1b[K\x1b[?7h\x1b8"
ERASE = "\x1b[K"


class PassStatus:
    """A progress listener. Off a terminal it is silent, unless `log` asks for a plain line now and then."""

    def __init__(self, log: bool) -> None:
        self._log = log
        self._drawn = False
        self._logged_at = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.ended:
            if self._drawn:
                print(ERASE, end="", file=sys.stderr, flush=True)
            self._drawn = False
        elif sys.stderr is not None and sys.stderr.isatty():
            if progress.seconds > QUIET_SECONDS or progress.prompt_left > 0:
                self._drawn = True
                print(DRAW.format(describe(progress)), end="", file=sys.stderr, flush=True)
        elif self._log and min(progress.seconds, time.monotonic() - self._logged_at) > LOG_PERIOD_SECONDS:
            self._logged_at = time.monotonic()
            print(describe(progress), file=sys.stderr, flush=True)


class StatusLine:
    """A line about a long job: redrawn on a terminal, and elsewhere written now and then."""

    DRAW_PERIOD_SECONDS = 0.5
    LOG_PERIOD_SECONDS = 30.0

    def __init__(self) -> None:
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shown = time.monotonic()

    def is_due(self) -> bool:
        period = self.DRAW_PERIOD_SECONDS if self._on_terminal else self.LOG_PERIOD_SECONDS
        return time.monotonic() - self._shown >= period

    def show(self, text: str) -> None:
        self._shown = time.monotonic()
        print(
            DRAW.format(f"[{text}]") if self._on_terminal else f"[{text}]\n",
            end="",
            file=sys.stderr,
            flush=True,
        )

    def erase(self) -> None:
        if self._on_terminal:
            print(ERASE, end="", file=sys.stderr, flush=True)


def describe_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def describe(progress: Progress) -> str:
    task = f"reading {progress.prompt_rows} prompt tokens" if progress.prompt_rows else "next token"
    later = f", then {progress.prompt_left} more" if progress.prompt_left else ""
    return f"[{task}: {progress.share:.0%}{later}]"


terminal_status = PassStatus(log=False)


@cache
def say_once(message: str) -> None:
    print(f"noria: {message}", file=sys.stderr)


def warn_of_slowness(folder: Path, notice: str) -> None:
    if notice:
        say_once(f"{notice}. Running on the CPU.")
    if _core.on_windows_mount(folder):
        say_once(
            f"{folder} is on a Windows drive, which WSL reads many times more slowly than its own. "
            "Move the model to the Linux file system, for example under your home folder."
        )
