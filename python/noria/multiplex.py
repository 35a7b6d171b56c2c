"""Runs any number of requests through one engine, a few hundred at a time."""

from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from noria.completion import Stream
from noria.driver import Driver

MOST_OPEN_STREAMS = 512
MOST_OPEN_TOKENS = 1 << 18
MOST_LOGPROBS = 150_000

# Each has a parser of its own.
MOST_GUIDED_STREAMS = 128

Key = TypeVar("Key")


def room_taken(streams: Iterable[Stream]) -> float:
    """The share that these take of what may be open at once."""
    return sum(
        max(
            stream.prompt_tokens / MOST_OPEN_TOKENS,
            stream.most_logprobs / MOST_LOGPROBS,
            1 / (MOST_GUIDED_STREAMS if stream.is_guided else MOST_OPEN_STREAMS),
        )
        for stream in streams
    )


def multiplex(
    driver: Driver, groups: Iterable[tuple[Key, Sequence[Stream]]]
) -> Generator[list[Key], None, None]:
    """Takes groups as there is room. After each pass, yields the keys of those that have ended."""
    waiting = iter(groups)
    running: list[tuple[Key, Sequence[Stream]]] = []
    try:
        while True:
            taken = room_taken(stream for _, streams in running for stream in streams)
            with driver.engine():
                while taken < 1 and (group := next(waiting, None)):
                    running.append(group)
                    taken += room_taken(group[1]) or 1 / MOST_OPEN_STREAMS
            if not running:
                return
            if unfinished := [stream for _, streams in running for stream in streams if stream.is_open]:
                Stream.advance(unfinished)
            ended = [key for key, streams in running if not any(stream.is_open for stream in streams)]
            running = [group for group in running if any(stream.is_open for stream in group[1])]
            yield ended
    finally:
        for _, streams in running:
            for stream in streams:
                stream.close()
