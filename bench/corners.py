"""Times start-up, every command and Python entry at two sizes, the samplers, and crowded threads."""

import argparse
import json
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import noria
from checkpoints import write_safetensors
from noria import _core
from run import NORIA
from shapes import SHAPES, llama_config, qwen3_moe_config
from timing import best

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLERS: dict[str, Any] = {
    "greedy": {"temperature": 0},
    "temperature": {"temperature": 1},
    "top-k 40": {"top_k": 40},
    "top-p 0.9": {"top_p": 0.9},
    "min-p 0.05": {"min_p": 0.05},
    "all filters and penalties": {
        "top_k": 40,
        "top_p": 0.9,
        "min_p": 0.05,
        "repetition_penalty": 1.1,
        "presence_penalty": 1,
    },
    "20 logprobs": {"temperature": 0, "logprobs": 20},
}
NOISE = random.Random(0)


def command(*arguments: object, given: str = "") -> None:
    subprocess.run([*NORIA, *map(str, arguments)], input=given, text=True, check=True, capture_output=True)


def row(*cells: object) -> None:
    print(
        f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |",
        flush=True,
    )


def heading(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")


def token_ids(count: int) -> list[int]:
    return NOISE.choices(range(3, 1000), k=count)


def words(count: int) -> str:
    """The tokenizer of a generated checkpoint reads each id in decimal."""
    return " ".join(map(str, token_ids(count)))


def start_up(_work: Path) -> None:
    heading("Start-up", "Seconds")
    row("`noria --help`", best(lambda: command("--help"), 5))
    row("`import noria`", best(lambda: subprocess.run([sys.executable, "-c", "import noria"], check=True), 5))
    row(
        "`noria run`, one token of the 135M model",
        best(lambda: command("run", SMALL_MODEL, "Hi", "--max-tokens", 1), 5),
    )
    row("`noria plan` of it", best(lambda: command("plan", SMALL_MODEL)))


def growth(work: Path) -> None:
    """On a tiny model, so that Noria's own overhead shows."""
    model = write_safetensors(work / "tiny", SHAPES["tiny"])
    llm, trainer = noria.LLM(model, end_tokens=[], draft="none"), noria.Trainer(model)
    auto = noria.AutoModel.from_pretrained(model)

    def lines(count: int, key: str) -> Path:
        (path := work / "rows.jsonl").write_text(
            "".join(json.dumps({key: words(30)}) + "\n" for _ in range(count))
        )
        return path

    def many_tensors(count: int) -> Path:
        config = qwen3_moe_config(32, 32, count // 3000, 4, 1000) | {"num_experts": 1000}
        return write_safetensors(work / f"tensors-{count}", config)

    def layers(count: int) -> Path:
        return write_safetensors(
            work / f"layers-{count}", llama_config(1024, 4096, count, 8, vocabulary=1000)
        )

    def compress(count: int) -> None:
        shutil.rmtree(work / "copy", ignore_errors=True)
        command("compress", layers(count), "--to", "4bit", "--out", work / "copy")

    fresh = ["--max-tokens", 8, "--restart"]
    cases: list[tuple[str, int, Callable[[int], object]]] = [
        ("`run`, prompt tokens", 3200, lambda n: command("run", model, "--max-tokens", 1, given=words(n))),
        (
            "`run`, answer tokens",
            500,
            lambda n: command("run", model, "5", "--max-tokens", n, "--temperature", 0),
        ),
        ("`run`, tensors", 10_200, lambda n: command("run", many_tensors(n), "5", "--max-tokens", 1)),
        (
            "`batch`, rows",
            1000,
            lambda n: command("batch", model, lines(n, "prompt"), work / "out.jsonl", *fresh),
        ),
        (
            "`compare`, prompts",
            20,
            lambda n: command("compare", model, lines(n, "prompt"), "--out", work / "page.html", *fresh),
        ),
        ("`compress`, layers", 2, compress),
        (
            "`train`, rows",
            500,
            lambda n: command(
                "train", model, lines(n, "text"), "--out", work / "tuned", "--epochs", 1, "--restart"
            ),
        ),
        ("`generate`, prompts", 500, lambda n: llm.generate([words(30) for _ in range(n)], max_tokens=8)),
        ("`stream`, tokens", 500, lambda n: list(llm.stream(words(1), max_tokens=n, temperature=1))),
        ("`score`, texts", 500, lambda n: llm.score([words(30) for _ in range(n)])),
        ("`logits`, tokens", 500, lambda n: llm.logits(token_ids(n))),
        ("`Trainer.step`, rows", 50, lambda n: trainer.step([token_ids(30) for _ in range(n)])),
        (
            "`AutoModel.generate`, rows",
            200,
            lambda n: auto.generate([token_ids(30) for _ in range(n)], max_new_tokens=8),
        ),
    ]
    heading("Entry", "Size", "Seconds", "At ten times the size")
    for name, size, case in cases:
        row(name, f"{size:,}", *(best(partial(case, size * times), 2) for times in (1, 10)))


def samplers(work: Path) -> None:
    """These logits are nearly flat, which is the worst case: no token can be ruled out early."""
    heading("Sampler", "Milliseconds a token")
    llm = noria.LLM(
        write_safetensors(work / "wide", llama_config(32, 64, 1, 1, 1, 150_000)), end_tokens=[], draft="none"
    )
    for name, options in SAMPLERS.items():
        row(name, best(partial(llm.generate, [5], max_tokens=100, **options)) * 10)


def read_prompt(llm: noria.LLM, tokens: int) -> None:
    llm.generate(token_ids(tokens), max_tokens=1)


def crowding(_work: Path) -> None:
    heading("Threads for each core", "Busy processes", "Decode, tokens/s", "Prefill, tokens/s")
    cores = _core.thread_count()
    for threads, rivals in [(1, 0), (4, 0), (32, 0), (1, 1), (1, cores)]:
        llm = noria.LLM(SMALL_MODEL, threads=threads * cores, end_tokens=[], draft="none")
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
        try:
            decode = best(partial(llm.generate, [5], max_tokens=32))
            prefill = best(partial(read_prompt, llm, 256))
            row(threads, rivals, round(32 / decode), round(256 / prefill))
        finally:
            for process in busy:
                process.kill()


def main() -> None:
    parts = {part.__name__: part for part in (start_up, growth, samplers, crowding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="as for run.py")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    (work := options.work / "models/corners").mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](work)


if __name__ == "__main__":
    main()
