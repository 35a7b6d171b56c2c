"""Bounds what the server holds for its clients."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from noria.api.errors import ApiError
from noria.multiplex import MOST_LOGPROBS
from noria.sizes import MiB

LARGEST_BODY = 2 * MiB
MOST_BODY_BYTES = 4 * MiB

# A body's text, its copies and its token ids take up to this many times its size. The rest is for replies.
OWN_BYTES = 16 * MOST_BODY_BYTES + 56 * MiB


class Places:
    """For the event loop's thread alone."""

    def __init__(self, most_answers: int) -> None:
        self._most = {"answers": most_answers, "body_bytes": MOST_BODY_BYTES, "logprobs": MOST_LOGPROBS}
        self.load = Counter[str]()

    @contextmanager
    def hold(self) -> Iterator[Counter[str]]:
        own = Counter[str]()
        try:
            self.take(own, answers=1)
            yield own
        finally:
            self.load.subtract(own)

    def take(self, own: Counter[str], **amounts: int) -> None:
        if own["answers"] + amounts.get("answers", 0) > self._most["answers"]:
            raise ApiError(f"this server makes at most {self._most['answers']} answers at once", param="n")
        if any(self.load[name] + amount > self._most[name] for name, amount in amounts.items()):
            raise ApiError("the queue is full; try again later", 429, "queue_full")
        own.update(amounts)
        self.load.update(amounts)
