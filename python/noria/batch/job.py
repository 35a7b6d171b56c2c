"""Runs one input into one output, or goes on with that."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from noria._core import NoriaError
from noria.batch.answering import Recipe
from noria.batch.output import Output, Taken
from noria.batch.progress import Progress
from noria.batch.results import Format, format_for
from noria.batch.source import Item, Source
from noria.batch.state import LAYOUT, State
from noria.batch.workers import ModelMark, Workers
from noria.database import open_database
from noria.settings import EngineSettings, GenerationOptions

STATE_SUFFIX = ".job"
ERRORS_SHOWN = 3
MOST_PREVIEWS = 100


@dataclass(frozen=True)
class Order:
    """What the user asks of every input."""

    model_name: str
    settings: EngineSettings
    options: GenerationOptions
    template: str | None = None
    encoding: str | None = None
    choices: list[str] | None = None

    def identity(self) -> dict[str, Any]:
        """What results depend on, under the names that a message gives them."""
        named = {
            "template": self.template,
            "encoding": self.encoding,
            "choices": self.choices,
            **self.options,
        }
        named |= {"context": self.settings.context, "family": self.settings.family}
        return {
            f"--{name.replace('_', '-')}": json.dumps(value)
            for name, value in named.items()
            if value is not None and (name, value) not in (("raw", False), ("seed", 0))
        }


@dataclass
class Summary:
    input_rows: int
    rows: int
    errors: int
    cut_short: int
    tokens: int
    new_rows: int
    seconds: float
    tokens_per_s: float
    seconds_left: float | None
    first_errors: list[str]
    previews: list[str] = field(default_factory=list)


class Runner:
    def __init__(self, order: Order, workers: Workers) -> None:
        self._order = order
        self._workers = workers
        self.progress: Progress | None = None

    def run(
        self, source: Source, output_path: Path, limit: int | None = None, restart: bool = False
    ) -> Summary:
        form = format_for(output_path, source, self._order.choices is not None)
        target = output_path.resolve()
        state_path = target.with_name(target.name + STATE_SUFFIX)
        if not target.parent.is_dir():
            raise NoriaError(f"there is no folder {output_path.parent}")
        if target.exists() and (not target.is_file() or (target.stat().st_size and not state_path.exists())):
            raise Taken(str(LAYOUT.foreign(output_path)))
        mark = self._workers.mark
        with open_database(state_path, LAYOUT, state_path) as database:
            state = State(database)
            output = Output(target, state)
            self._adopt(state, output, source, mark, form, restart)
            output.catch_up()
            end = min(limit or source.rows, source.rows)
            self.progress = progress = Progress(state.totals(end).rows, end, self._workers.tokens_so_far)
            try:
                if progress.done < end:
                    self._answer(state, output, source, form, end, progress)
            finally:
                self.progress = None
                progress.erase()
            output.catch_up(sync=True)
            return self._summarise(state, source, progress, limit)

    def _adopt(
        self, state: State, output: Output, source: Source, mark: ModelMark, form: Format, restart: bool
    ) -> None:
        """Leaves only results that hold for this order."""
        identity = {"the input": source.digest, "the model": mark.digest} | self._order.identity()
        identity |= {"--adapter": mark.adapter} if mark.adapter else {}
        saved, stamps = state.fact("identity") or {}, state.fact("stamps") or {}
        changed = [name for name in saved | identity if saved.get(name) != identity.get(name)]
        if stamps.get(mark.place, mark.stamps) != mark.stamps and "the model" not in changed:
            changed.append("the model")
        if state.totals().rows and not restart:
            if changed:
                raise Taken(
                    f"{' and '.join(changed)} changed since this output was begun; "
                    "undo that to resume it, name another output, or add --restart to discard it"
                )
            state.set_facts({"stamps": stamps | {mark.place: mark.stamps}}, drop_results=False)
            return
        output.clear()
        facts = {
            "identity": identity,
            "stamps": {mark.place: mark.stamps},
            "header": form.header.decode(),
            "model_name": self._order.model_name,
            # Some chat templates tell the model the date, and a job may run past midnight.
            "today": datetime.now().isoformat(),
        }
        state.set_facts(facts, drop_results=True)

    def _answer(
        self, state: State, output: Output, source: Source, form: Format, end: int, progress: Progress
    ) -> None:
        options = self._order.options | {"today": datetime.fromisoformat(state.fact("today"))}
        recipe = Recipe(options, self._order.choices, form, state.fact("model_name"))
        is_fresh = progress.done == 0

        def missing() -> Iterator[Item]:
            return (item for item in islice(source.items(), end) if is_fresh or not state.has(item.index))

        with closing(self._workers.answer(recipe, missing(), end - progress.done)) as passes:
            progress.start_clock()
            for results in passes:
                if results:
                    source.check_unchanged()
                    progress.add(state.add(results), sum(result.tokens for result in results))
                    output.catch_up()
                progress.show()
        if progress.done != end:
            raise NoriaError(f"only {progress.done} of {end} rows came back; run this again to resume")

    def _summarise(self, state: State, source: Source, progress: Progress, limit: int | None) -> Summary:
        totals, seconds = state.totals(), progress.seconds
        left = source.rows - totals.rows
        return Summary(
            source.rows,
            *totals,
            progress.new_rows,
            seconds,
            progress.tokens_per_s,
            self._workers.forecast(seconds, progress.new_rows, left) if progress.new_rows and left else None,
            state.first_errors(ERRORS_SHOWN),
            list(state.previews(min(limit, MOST_PREVIEWS))) if limit else [],
        )
