"""The results of a finished comparison, as `--json` prints them and as a table."""

import math
from typing import Any

from noria._core import format_size
from noria.compare.task import Level, Task
from noria.compare.work import Work
from noria.printable import printable
from noria.speed import describe_rate

Summary = dict[str, Any]

HEADINGS = ("Level", "Size", "Speed", "KL divergence", "Same top token", "Same answer")


def summarise(task: Task, work: Work) -> Summary:
    reference = task.levels[0]
    indices = range(len(task.samples))
    expected = [work.get("answer", reference, index)["token_ids"] for index in indices]
    tokens = sum(map(len, expected))

    def answer_of(level: Level, index: int) -> dict[str, Any]:
        answer, score = work.get("answer", level, index), work.get("score", level, index)
        return {
            "level": level.name,
            **answer,
            "same": answer["token_ids"] == expected[index],
            "kl_divergence": score["kl"] / len(expected[index]),
            "top_token_agreement": score["agreed"] / len(expected[index]),
        }

    samples: list[dict[str, Any]] = [
        {
            "line": row.line,
            "prompt": row.prompt,
            "answers": [answer_of(level, index) for level in task.levels],
        }
        for index, row in enumerate(task.samples)
    ]

    def totals_of(column: int, level: Level) -> dict[str, Any]:
        scores = [work.get("score", level, index) for index in indices]
        return {
            "level": level.name,
            **work.get("speed", level),
            "kl_divergence": math.fsum(score["kl"] for score in scores) / tokens,
            "largest_kl_divergence": max(score["largest_kl"] for score in scores),
            "top_token_agreement": sum(score["agreed"] for score in scores) / tokens,
            "mean_logprob": math.fsum(score["logprob"] for score in scores) / tokens,
            "same_answers": sum(sample["answers"][column]["same"] for sample in samples),
        }

    return {
        "model": task.model,
        "reference": reference.name,
        "max_tokens": task.max_tokens,
        "scored_tokens": tokens,
        "levels": [totals_of(column, level) for column, level in enumerate(task.levels)],
        "samples": samples,
    }


def describe_divergence(value: float) -> str:
    """Two significant digits, without an exponent."""
    if value < 1e-6:
        return "< 0.000001" if value else "0"
    return f"{value:.{max(0, 1 - math.floor(math.log10(value)))}f}"


def table_rows(summary: Summary) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for level in summary["levels"]:
        quality = (
            describe_divergence(level["kl_divergence"]),
            f"{level['top_token_agreement']:.1%}",
            f"{level['same_answers']} of {len(summary['samples'])}",
        )
        cost = (format_size(level["weight_bytes"]), describe_rate(level["tokens_per_s"]))
        rows.append((printable(level["level"]), *cost, *(quality if rows else ("reference", "", ""))))
    return rows


def describe_summary(summary: Summary) -> str:
    rows = [HEADINGS, *table_rows(summary)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
