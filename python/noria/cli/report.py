"""Lays out what the commands print."""

from collections.abc import Sequence
from typing import Any

from noria import _core
from noria._core import format_size
from noria.completion import Completion
from noria.speed import describe_rate, expert_hit_rate

# With this few rows in a pass, multiplying takes as long as bringing the weights from memory.
MEMORY_BOUND_ROWS = 4


def fields_of(plan: object) -> dict[str, Any]:
    return {name: getattr(plan, name) for name in dir(plan) if not name.startswith("_")}


def table(rows: Sequence[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {value}".rstrip() for label, value in rows)


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def per_second(count: float, seconds: float) -> float:
    return count / seconds if seconds > 0 else 0.0


def describe_cut(completion: Completion, plan: _core.Plan) -> str:
    if completion.cut_by == "max_tokens":
        return f"at {len(completion.token_ids)} tokens; raise --max-tokens for more"
    remedy = "; raise --memory for more" if plan.context < plan.model_context else ""
    return f"because the context of {plan.context} tokens is full{remedy}"


def profile_of(stats: _core.PassStats) -> dict[str, Any]:
    """Where the time of some passes went. The disk's seconds overlap the others, which add up."""
    arithmetic = stats.matmul_seconds + stats.attention_seconds + stats.other_seconds
    limit = "memory speed" if stats.rows <= MEMORY_BOUND_ROWS * stats.passes else "arithmetic"
    if stats.bus_seconds > arithmetic:
        limit = "the bus"
    return {
        "seconds": stats.seconds,
        "disk_seconds": stats.disk_seconds,
        "arithmetic_seconds": arithmetic,
        "attention_seconds": stats.attention_seconds,
        "waiting_seconds": stats.waiting_seconds,
        "bus_seconds": stats.bus_seconds,
        "draft_seconds": stats.draft_seconds,
        "drafted": stats.drafted,
        "accepted": stats.accepted,
        "overhead_seconds": max(
            0.0, stats.seconds - arithmetic - stats.waiting_seconds - stats.bus_seconds - stats.draft_seconds
        ),
        "expert_hit_rate": expert_hit_rate(stats),
        "limit": "disk" if stats.disk_seconds > arithmetic + stats.bus_seconds else limit,
    }


def describe_profile(name: str, stats: _core.PassStats, on_card: bool) -> str:
    profile = profile_of(stats)
    hits = profile["expert_hit_rate"]

    def time(key: str) -> str:
        return f"{profile[key]:.2f} s ({per_second(float(profile[key]), stats.seconds):.0%})"

    rate = describe_rate(per_second(stats.tokens, stats.seconds))
    disk_speed = per_second(stats.bytes_read, stats.disk_seconds)
    read = f"{format_size(stats.bytes_read)} at {disk_speed / 1e9:.2f} GB/s"
    parts = f"products {stats.matmul_seconds:.2f} s, attention {stats.attention_seconds:.2f} s"
    return table(
        [
            (name, f"{stats.tokens} tokens, {stats.passes} passes, {stats.seconds:.2f} s: {rate}"),
            ("  disk, alongside", f"{time('disk_seconds')}, {read}"),
            ("  arithmetic", time("arithmetic_seconds") + ("" if on_card else f", {parts}")),
            ("  waiting for disk", time("waiting_seconds")),
            *(
                [("  waiting for the bus", f"{time('bus_seconds')}, {format_size(stats.bytes_copied)}")]
                if on_card
                else []
            ),
            *([] if hits is None else [("  experts in the cache", f"{hits:.0%}")]),
            *(
                [("  drafting", f"{time('draft_seconds')}, {stats.accepted} of {stats.drafted} drafts right")]
                if stats.drafted
                else []
            ),
            ("  overhead", time("overhead_seconds")),
            ("  the limit", str(profile["limit"])),
        ]
    )
