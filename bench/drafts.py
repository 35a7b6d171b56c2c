"""Times drafts against none: on trained weights that do not fit, and where they cannot gain."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from noria import LLM
from noria.locate import locate
from noria.settings import EngineSettings

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARE = 0.45

# Nothing was tuned on these.
PROMPTS = [
    "Why is the sky blue by day and red at sunset?",
    "Draft an email asking my landlord to repair the heating.",
    "I have eggs, rice and spinach. What can I cook tonight?",
    "How do I find duplicate rows in an SQL table?",
    "What should I see on a weekend in Lisbon?",
    "Explain compound interest to a teenager.",
]


class Run(NamedTuple):
    seconds: float
    tokens: int
    passes: int
    answers: Any


@contextmanager
def open_with(model: Path, draft: str, share: float | None) -> Iterator[LLM]:
    """ "auto alone" is what a user gets who has not downloaded the small model."""
    plan = EngineSettings(device="cpu").plan(model)
    memory = None if share is None else int(plan.minimum_memory_bytes + share * plan.weight_bytes)
    with ExitStack() as stack:
        if draft == "auto alone":
            stack.enter_context(patch("noria.drafts.cached_model", return_value=None))
        yield LLM(model, memory=memory, draft=draft.removesuffix(" alone"), device="cpu", on_progress=None)


def run(model: Path, draft: str, share: float | None, prompts: Sequence[str], **options: Any) -> Run:
    """Each run starts afresh, so its time includes building the drafter."""
    with open_with(model, draft, share) as llm:
        llm.generate([0], max_tokens=1)  # Fills the resident weights, which would hide a difference.
        start = time.perf_counter()
        answers = llm.generate(prompts, seed=1, **options)
        return Run(time.perf_counter() - start, llm.stats.decode.tokens, llm.stats.decode.passes, answers)


def with_range(middle: float, values: list[float]) -> str:
    return f"{middle:.2f} ({min(values):.2f} to {max(values):.2f})"


def time_gains(options: argparse.Namespace) -> None:
    print("| Temperature | Draft | Tokens a pass | Tokens/s | Against none |\n|--:|---|--:|--:|--:|")
    model = locate(options.model, EngineSettings())
    for temperature in (0, 0.7):
        runs: dict[str, list[Run]] = defaultdict(list)
        for prompt in PROMPTS[: options.prompts]:
            for draft in ("none", "auto alone", "auto", "self", options.small):
                runs[draft].append(
                    run(model, draft, SHARE, [prompt], max_tokens=options.max_tokens, temperature=temperature)
                )
                if runs[draft][-1].answers != runs["none"][-1].answers:
                    raise SystemExit(f"the draft {draft} changed the answer to: {prompt}")
        for draft, own in runs.items():
            seconds, tokens, passes = (sum(run[field] for run in own) for field in range(3))
            gains = [
                plain.seconds / drafted.seconds for plain, drafted in zip(runs["none"], own, strict=True)
            ]
            whole = sum(plain.seconds for plain in runs["none"]) / seconds
            cells = f"{tokens / passes:.1f} | {tokens / seconds:.1f} | {with_range(whole, gains)}"
            print(f"| {temperature} | {draft} | {cells} |", flush=True)


def time_losses(options: argparse.Namespace) -> None:
    print("| Case | `auto` against `none` |\n|---|--:|")
    large, small = (locate(name, EngineSettings()) for name in (options.model, options.small))
    many = [f"{number}. {prompt}" for number in range(8) for prompt in PROMPTS]
    cases: dict[str, tuple[Path, float | None, Sequence[str], int]] = {
        "3 tokens, streamed": (large, SHARE, PROMPTS[:1], 3),
        "10 tokens, streamed": (large, SHARE, PROMPTS[1:2], 10),
        "The least budget": (large, 0, PROMPTS[2:3], 10),
        "Nearly all in RAM": (large, 0.9, PROMPTS[3:4], 40),
        "All in RAM": (large, None, PROMPTS[4:5], 60),
        "The small model, all in RAM": (small, None, PROMPTS[5:], 200),
        "48 requests, streamed": (large, SHARE, many, 12),
    }
    for folder in options.also:
        cases[f"{folder.name}, streamed"] = (folder, SHARE, ["5 6 7 8"], 16)
    for name, (model, share, prompts, tokens) in cases.items():
        ratios = []
        for turn in range(options.rounds):
            order = ["none", "auto"][:: 1 if turn % 2 else -1]
            seconds = {
                draft: run(model, draft, share, prompts, max_tokens=tokens, temperature=0.7).seconds
                for draft in order
            }
            ratios.append(seconds["none"] / seconds["auto"])
        print(
            f"| {name} | {with_range(statistics.median(ratios), ratios)} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("table", choices=["gains", "losses"])
    parser.add_argument("--model", default=LARGE, help="a trained model with a chat template")
    parser.add_argument("--small", default=SMALL, help="a small one with its vocabulary")
    parser.add_argument("--prompts", type=int, default=4, help="how many, for the gains")
    parser.add_argument("--max-tokens", type=int, default=128, help="for the gains")
    parser.add_argument("--rounds", type=int, default=5, help="for the losses; cells give median and range")
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="generated models, for the losses")
    options = parser.parse_args()
    (time_gains if options.table == "gains" else time_losses)(options)


if __name__ == "__main__":
    main()
