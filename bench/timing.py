import time
from collections.abc import Callable


def best(work: Callable[[], object], runs: int = 3) -> float:
    """The seconds of the fastest run."""
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
