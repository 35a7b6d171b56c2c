"""Bounds what the server holds for its clients."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from noria.api.errors import ApiError
from noria.sizes import MiB

LARGEST_BODY = 2 * MiB
MOST_BODY_BYTES = 4 * MiB

# A body's text, its copies and its token ids take up to this many times its size.
OWN_BYTES = 16 * MOST_BODY_BYTES + 16 * MiB


@dataclass
class Load:
    answers: int = 0
    body_bytes: int = 0


class Places:
    """For the event loop's thread alone."""

    def __init__(self, most_answers: int) -> None:
        self.most_answers = most_answers
        self.load = Load()

    @contextmanager
    def hold(self) -> Iterator[Load]:
        own = Load()
        try:
            self.take(own, answers=1)
            yield own
        finally:
            self.load.answers -= own.answers
            self.load.body_bytes -= own.body_bytes

    def take(self, own: Load, answers: int = 0, body_bytes: int = 0) -> None:
        if own.answers + answers > self.most_answers:
            raise ApiError(f"this server makes at most {self.most_answers} answers at once", param="n")
        if (
            self.load.answers + answers > self.most_answers
            or self.load.body_bytes + body_bytes > MOST_BODY_BYTES
        ):
            raise ApiError("the queue is full; try again later", 429, "queue_full")
        for load in (own, self.load):
            load.answers += answers
            load.body_bytes += body_bytes
