"""Runs a comparison from where it stands to its page."""

from collections.abc import Callable
from pathlib import Path

from noria._core import NoriaError, format_size
from noria.compare.forecast import Forecast, forecast
from noria.compare.measure import Measurer, remaining
from noria.compare.page import PAGE_MEMORY, check_free, write_page
from noria.compare.summary import Summary, summarise
from noria.compare.task import Level, Task
from noria.compare.work import open_work
from noria.llm import LLM
from noria.sizes import MiB


def run_comparison(
    task: Task,
    out: Path,
    *,
    restart: bool,
    open_level: Callable[[Level], LLM],
    agree: Callable[[Forecast], None],
    notify: Callable[[str], None],
) -> Summary:
    """`agree` hears the cost before any of it is spent, and may raise."""
    if (budget := task.levels[0].plan.memory_bytes) < PAGE_MEMORY:
        raise NoriaError(
            f"a memory budget of {format_size(budget)} is too small to draw the page; "
            f"the least that will do is {PAGE_MEMORY // MiB}M"
        )
    check_free(out)
    with open_work(out.with_name(f"{out.name}.work")) as work:
        with work.all_or_nothing():  # Finished work is discarded only once the user has agreed to more.
            work.adopt(task, restart, notify)
            if cost := forecast(task, work):
                agree(cost)
                work.forget("finished")
        for level in task.levels:
            if remaining(task, work, level):
                llm = open_level(level)
                level.check_unchanged()
                Measurer(task, work, level, llm, notify).run()
                del llm  # It is closed before the next one opens.
        summary = summarise(task, work)
        work.drop_logits()
        write_page(summary, out, work.folder)
        work.put(True, "finished")
    return summary
