"""Answers a job's rows on a Ray cluster, with an engine in each actor."""

import logging
import math
import os
import pickle
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from noria import _core
from noria._core import NoriaError
from noria.batch.answering import OWN_BYTES, Answerer, Recipe
from noria.batch.results import Result
from noria.batch.source import Item
from noria.batch.workers import ModelMark
from noria.compression import prepare
from noria.llm import LLM
from noria.multiplex import MOST_OPEN_STREAMS
from noria.settings import EngineSettings
from noria.sizes import MiB

try:
    import ray
    import ray.data
except ImportError:
    raise NoriaError("--ray needs Ray: pip install 'noria[ray]'") from None

# Rows go out in waves, so that the driver never holds many. A worker's share of one is some tasks.
WAVE_TASKS = 8
TASK_BYTES = MiB
LOCAL_WORKERS = 2
LOCAL_STORE_BYTES = 128 * MiB


def _mark_of(model: str, settings: EngineSettings) -> ModelMark | NoriaError:
    try:
        return ModelMark.of(prepare(model, settings, for_text=True), settings)
    except NoriaError as error:
        return error


class Worker:
    """Noria's own errors come back as values, since Ray would retry them and bury the message."""

    def __init__(self, model: str, settings: EngineSettings, mark: ModelMark, recipe: Recipe) -> None:
        self._model = model
        self._settings = settings
        self._mark = mark
        self._recipe = recipe

    @cached_property
    def _answerer(self) -> Answerer:
        folder = prepare(self._model, self._settings, for_text=True)
        if (mark := ModelMark.of(folder, self._settings)).contents != self._mark.contents:
            raise NoriaError(
                f"the model or the adapter at {mark.place} is not the same as on the other machines"
            )
        llm = LLM(folder, **vars(self._settings), on_progress=None, _whole_process=True, _own_bytes=OWN_BYTES)
        return Answerer(llm, self._recipe)

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[bytes]]]:
        try:
            items = (item for task in batch["item"] for item in pickle.loads(task))
            for results in filter(None, self._answerer.answer(items)):
                yield {"results": [pickle.dumps(results)]}
        except NoriaError as error:
            yield {"results": [pickle.dumps(str(error))]}


class Cluster:
    def __init__(self, model: str, settings: EngineSettings, workers: int | None, is_local: bool) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise NoriaError("no node of the Ray cluster has a CPU")
        self._workers = workers or (LOCAL_WORKERS if is_local else len(nodes))
        sharing = math.ceil(self._workers / len(nodes))
        cpus = min(node["CPU"] for node in nodes) / sharing
        gpus = min(node.get("GPU", 0) for node in nodes) / sharing if settings.device != "cpu" else 0
        # Ray counts parts of a device, and whole ones only past that.
        self._resources = {"num_cpus": _share(cpus), "num_gpus": min(_share(gpus), 1)}
        if sharing > 1:
            memory = _core.available_memory() * 0.8 if is_local else min(node["memory"] for node in nodes)
            settings = replace(
                settings,
                memory=settings.memory or int(memory / sharing),
                threads=settings.threads or max(int(cpus), 1),
            )
        self._model = os.path.abspath(model) if os.path.exists(model) else model  # noqa: PTH100, PTH110
        self._settings = settings

    @cached_property
    def mark(self) -> ModelMark:
        mark = ray.get(ray.remote(_mark_of).options(**self._resources).remote(self._model, self._settings))
        if isinstance(mark, NoriaError):
            raise mark
        return ModelMark(*mark)

    def answer(
        self, recipe: Recipe, items: Iterable[Item], count: int
    ) -> Generator[list[Result], None, None]:
        tasks = _tasks(items, min(math.ceil(count / self._workers), MOST_OPEN_STREAMS))
        while wave := list(islice(tasks, WAVE_TASKS * self._workers)):
            answered = ray.data.from_items(wave, override_num_blocks=len(wave)).map_batches(
                Worker,
                fn_constructor_args=(self._model, self._settings, self.mark, recipe),
                compute=ray.data.ActorPoolStrategy(
                    size=min(self._workers, len(wave)), max_tasks_in_flight_per_actor=1
                ),
                batch_size=None,
                max_restarts=8,
                max_task_retries=8,
                **self._resources,
            )
            for batch in answered.iter_batches(batch_size=None, prefetch_batches=0):
                for results in map(pickle.loads, batch["results"]):
                    if isinstance(results, str):
                        raise NoriaError(results)
                    yield results

    def tokens_so_far(self) -> None:
        return None

    def forecast(self, seconds: float, done: int, wanted: int) -> float:
        return seconds * wanted / done


def _share(amount: float) -> float:
    return math.floor(amount) or math.floor(amount * 100) / 100


def _tasks(items: Iterable[Item], most_rows: int) -> Iterator[bytes]:
    task: list[Item] = []
    size = 0
    for item in items:
        task.append(item)
        size += len(str(item.fields))
        if len(task) >= most_rows or size >= TASK_BYTES:
            yield pickle.dumps(task)
            task, size = [], 0
    if task:
        yield pickle.dumps(task)


@contextmanager
def open_cluster(
    address: str, model: str, settings: EngineSettings, workers: int | None
) -> Iterator[Cluster]:
    is_local = address == "local"
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    own = {
        "include_dashboard": False,
        "object_store_memory": LOCAL_STORE_BYTES,
        "_node_ip_address": "127.0.0.1",
    }
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **(own if is_local else {}))
    except (OSError, ValueError, RuntimeError) as error:
        raise NoriaError(f"cannot reach Ray at {address}: {error}") from None
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = 1  # Each pass's results then leave the actor at once.
        context.wait_for_min_actors_s = -1
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        yield Cluster(model, settings, workers, is_local)
    except ray.exceptions.RayError as error:
        print(error, file=sys.stderr)
        raise NoriaError("Ray failed; run this again to resume") from None
    finally:
        ray.shutdown()
