"""What /metrics tells Prometheus."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from noria import _core
from noria.api.call import Call
from noria.server.places import Places
from noria.server.pump import Pump

SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)

PASS_TOTALS = {
    "passes": "Passes through the model",
    "rows": "Rows that they took",
    "drafted": "Rows that were guesses",
    "accepted": "Guesses that were right",
    "bytes_read": "Bytes read from the disk",
    "seconds": "Time spent in passes",
}


class Metrics(Collector):
    def __init__(self, pump: Pump, places: Places, memory_bytes: int) -> None:
        self._pump = pump
        self._places = places
        self._memory_bytes = memory_bytes
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.errors = Counter(
            "noria_errors", "Requests that were refused or failed", ["status"], registry=registry
        )
        self._requests = Counter(
            "noria_requests", "Requests that were taken on", ["outcome"], registry=registry
        )
        self._tokens = Counter("noria_tokens", "Tokens of those requests", ["kind"], registry=registry)
        self._first = Histogram(
            "noria_first_token_seconds", "Time to the first token", buckets=SECONDS, registry=registry
        )
        self._whole = Histogram(
            "noria_request_seconds", "Time to the last token", buckets=SECONDS, registry=registry
        )
        registry.register(self)

    def count(self, call: Call, start_ns: int) -> None:
        self._requests.labels("finished" if call.has_ended else "unfinished").inc()
        self._tokens.labels("prompt").inc(call.prompt_tokens)
        self._tokens.labels("answer").inc(call.answer_tokens)
        if call.first_token_ns:
            self._first.observe((call.first_token_ns - start_ns) / 1e9)
        if call.has_ended:
            self._whole.observe((time.monotonic_ns() - start_ns) / 1e9)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "noria_open_answers", "Answers that are queued or under way", self._places.load["answers"]
        )
        yield GaugeMetricFamily("noria_memory_budget_bytes", "The memory budget", self._memory_bytes)
        yield GaugeMetricFamily(
            "noria_peak_memory_bytes", "The peak resident size", _core.peak_resident_memory()
        )
        yield CounterMetricFamily(
            "noria_abandoned_passes", "Passes that all of their clients left", self._pump.abandoned_passes
        )
        if (stats := self._pump.stats) is None:
            return
        yield CounterMetricFamily(
            "noria_reused_tokens", "Prompt tokens that were not computed again", stats.reused_tokens
        )
        for name, meaning in PASS_TOTALS.items():
            family = CounterMetricFamily(f"noria_engine_{name}", meaning, labels=["phase"])
            for phase in ("prefill", "decode"):
                family.add_metric([phase], getattr(getattr(stats, phase), name))
            yield family
