"""Puts the machine in the same state for every engine: so much memory free, nothing cached. Linux only."""

import mmap
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from noria import _core

STEP = 64 << 20
TOUCHING_MARGIN = 512 << 20


def drop_cached(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def free_memory(size: int | None) -> Iterator[None]:
    """Leaves `size` bytes available, or all of them, by starting a process that holds the rest."""
    command = [sys.executable, __file__, str(size or sys.maxsize)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as balloon:
        assert balloon.stdout is not None
        balloon.stdout.readline()
        yield
        if balloon.poll() is not None:
            raise RuntimeError("the balloon was killed, so the engine had more memory than stated")


def _inflate(leave: int) -> None:
    Path("/proc/self/oom_score_adj").write_text("1000")
    # A virtual machine is slow to back memory that was never used, so all of it is touched once.
    blocks = []
    while _core.available_memory() > TOUCHING_MARGIN:
        blocks.append(mmap.mmap(-1, STEP, flags=mmap.MAP_PRIVATE))
        blocks[-1].madvise(mmap.MADV_HUGEPAGE)
        blocks[-1][:: mmap.PAGESIZE] = b"\1" * (STEP // mmap.PAGESIZE)
    while blocks and _core.available_memory() < leave:
        blocks.pop().close()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _inflate(int(sys.argv[1]))
