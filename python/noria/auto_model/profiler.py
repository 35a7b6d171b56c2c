"""Where the time went, behind the methods of AirLLM's profiler."""

from noria.llm import LLM

PARTS = {
    "passes": "seconds",
    "reading the disk, alongside the rest": "disk_seconds",
    "waiting for the disk": "waiting_seconds",
    "waiting for the bus": "bus_seconds",
    "products": "matmul_seconds",
    "attention": "attention_seconds",
    "drafting": "draft_seconds",
}


class Profiler:
    def __init__(self, llm: LLM) -> None:
        self._llm = llm
        self._cleared = dict.fromkeys(PARTS, 0.0)

    def clear_profiling_time(self) -> None:
        self._cleared = self._totals()

    def print_profiling_time(self) -> None:
        for part, seconds in self._totals().items():
            print(f"total time for {part}: {seconds - self._cleared[part]:.6f}")

    def _totals(self) -> dict[str, float]:
        stats = self._llm.stats
        return {part: getattr(stats.prefill, key) + getattr(stats.decode, key) for part, key in PARTS.items()}
