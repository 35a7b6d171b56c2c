"""A lock that lets every thread's quick calls in between two passes."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Turns:
    """Re-entrant and first come, first served, except that slow calls wait for all quick ones.

    With a plain lock, the thread that ran a pass would usually start the next before any other woke.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._owner: int | None = None
        self._quick: deque[int] = deque()
        self._slow: deque[int] = deque()
        self._last_turn = ExitStack()

    def keep(self) -> None:
        """Takes a turn that never ends."""
        self._last_turn.enter_context(self.take())

    @contextmanager
    def take(self, slow: bool = False) -> Iterator[None]:
        thread = threading.get_ident()
        if self._owner == thread:
            yield
            return
        queue = self._slow if slow else self._quick
        try:
            with self._changed:
                queue.append(thread)
                while self._owner is not None or (self._quick or self._slow)[0] != thread:
                    self._changed.wait()
                self._owner = queue.popleft()
            yield
        finally:
            with self._changed:
                if self._owner == thread:
                    self._owner = None
                elif thread in queue:  # It was interrupted while it waited.
                    queue.remove(thread)
                self._changed.notify_all()
