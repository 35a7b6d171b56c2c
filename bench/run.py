"""Generates a checkpoint, and times Noria and its peers on it under the same conditions."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checkpoints import write_safetensors
from conditions import drop_cached, free_memory
from gguf_files import write_gguf
from install import PACKAGES, peer_python
from noria import _core
from noria.cli.bench import WARM_UP_PASSES
from noria.sizes import GiB, parse_size
from shapes import SHAPES

PROMPT_TOKENS = 256
NORIA = [sys.executable, "-m", "noria"]

# Each column is a heading, a path into a result, and a format.
COLUMNS = [
    ("Decode, tokens/s", "decode.tokens_per_s", ".3g"),
    ("of the limit", "decode.share_of_limit", ".0%"),
    ("Expert hits", "decode.expert_hit_rate", ".0%"),
    ("Prefill, tokens/s", "prefill.tokens_per_s", ".3g"),
    ("of peak", "prefill.share_of_peak_arithmetic", ".0%"),
    ("First token, s", "first_token.seconds", ".3g"),
    ("One read, s", "first_token.one_read_seconds", ".3g"),
]


class CaseFailed(SystemExit):
    pass


def run_for_json(command: Sequence[object], log: Path, seconds: float | None = None) -> Any:
    with log.open("a") as errors:
        try:
            done = subprocess.run(
                list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise CaseFailed("out of time") from None
    if done.returncode != 0:
        raise CaseFailed(f"failed with status {done.returncode}; see {log}")
    return json.loads(done.stdout.splitlines()[-1])


def model_for(engine: str, options: argparse.Namespace) -> Path:
    name, config = options.shape, SHAPES[options.shape]
    if options.layers:
        name, config = f"{name}-{options.layers}-layers", config | {"num_hidden_layers": options.layers}
    models: Path = options.work / "models"
    if options.q4_k_m:
        return write_gguf(models / f"{name}-Q4_K_M.gguf", config, "Q4_K_M")
    if engine.endswith("llama.cpp"):
        return write_gguf(models / f"{name}.gguf", config)
    return write_safetensors(models / name, config)


def command_for(engine: str, options: argparse.Namespace) -> list[object]:
    model = model_for(engine, options)
    if engine == "noria":
        lengths = [
            "--prompt-tokens",
            PROMPT_TOKENS,
            "--max-tokens",
            options.passes,
            "--requests",
            options.requests,
        ]
        return [*NORIA, "bench", model, "--json", "--device", "cpu", *lengths]
    script = Path(__file__).with_name("peer.py")
    command = [peer_python(engine, options.work / "peers"), script, engine, model, _core.thread_count()]
    if engine == "airllm" and not (model / "splitted_model").exists():
        run_for_json(
            [*command, 1, 1], options.work / "log.txt"
        )  # It first makes its copy, which is not timed.
    # An engine that caches experts is timed once its cache is warm.
    warm_up = WARM_UP_PASSES if "num_experts" in SHAPES[options.shape] and engine != "airllm" else 0
    return [*command, PROMPT_TOKENS, options.passes, "cpu", warm_up, options.requests]


def cell(results: list[Any], path: str, style: str) -> str:
    section, key = path.split(".")
    values = [result[section][key] for result in results if result[section].get(key) is not None]
    if not values:
        return ""
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def compare_speed(options: argparse.Namespace) -> None:
    commands = {name: command_for(name, options) for name in options.engines}
    print("| Free memory | Engine |", " | ".join(heading for heading, _, _ in COLUMNS), "|")
    print("|---|---|" + "--:|" * len(COLUMNS))
    for free in options.free:
        results: dict[str, list[Any]] = {engine: [] for engine in commands}
        # Engines take turns, so that a drifting machine treats them alike.
        drop_cached(options.work / "models")
        with free_memory(None if free == "all" else parse_size(free)):
            for engine, command in list(commands.items()) * options.rounds:
                drop_cached(options.work / "models")
                results[engine].append(run_for_json(command, options.work / "log.txt"))
                with (options.work / "results.jsonl").open("a") as record:
                    print(json.dumps({"free": free, "engine": engine} | results[engine][-1]), file=record)
        for engine, runs in results.items():
            cells = " | ".join(cell(runs, path, style) for _, path, style in COLUMNS)
            print(f"| {free} | {engine} | {cells} |", flush=True)


def check_memory(options: argparse.Namespace) -> None:
    print("| Shape | Budget | Holds weights | Peak resident size |\n|---|--:|--:|--:|")
    log = options.work / "log.txt"
    for shape, budgets in (
        (options.shape, [None, GiB, 8 * GiB]),
        ("70b", [None, GiB]),
        ("405b", [None, GiB]),
        ("235b-a22b", [None, 2 * GiB]),
        ("deepseek-v3", [None, 2 * GiB]),
    ):
        sparse = shape != options.shape
        folder = write_safetensors(
            options.work / "models" / f"{shape}{'-sparse' * sparse}", SHAPES[shape], sparse
        )
        for wanted in budgets:
            budget = (
                wanted
                or run_for_json([*NORIA, "plan", folder, "--json", "--device", "cpu"], log)[
                    "minimum_memory_bytes"
                ]
            )
            shared = [folder, "--json", "--device", "cpu", "--memory", budget]
            share = run_for_json([*NORIA, "plan", *shared], log)["resident_bytes"] / budget
            answer = run_for_json([*NORIA, "run", *shared, "--max-tokens", 2, "5 6 7 8"], log)
            peak = _core.format_size(answer["stats"]["peak_memory_bytes"])
            label = _core.format_size(budget) + ("" if wanted else " (the least)")
            print(f"| {folder.name} | {label} | {share:.0%} | {peak} |", flush=True)


def time_compression(options: argparse.Namespace) -> None:
    print(
        "| Level | Size | Compressing, s | Decode in 2 GiB, tokens/s | of the limit |\n|---|--:|--:|--:|--:|"
    )
    log, source = options.work / "log.txt", model_for("noria", options)
    for level in ("4bit", "8bit"):
        copy = source.with_name(f"{source.name}-{level}")
        drop_cached(source)
        start = time.perf_counter()
        subprocess.run(
            [*NORIA, "compress", source, "--to", level, "--out", copy], check=True, capture_output=True
        )
        seconds = time.perf_counter() - start
        size = _core.format_size(sum(file.stat().st_size for file in copy.iterdir()))
        command = [*NORIA, "bench", copy, "--json", "--device", "cpu", "--memory", "2G", "--prompt-tokens", 8]
        runs = [run_for_json([*command, "--max-tokens", options.passes], log) for _ in range(options.rounds)]
        cells = " | ".join(cell(runs, path, style) for _, path, style in COLUMNS[:2])
        print(f"| {level} | {size} | {seconds:.0f} | {cells} |", flush=True)
        shutil.rmtree(copy)


TABLES = {"speed": compare_speed, "memory": check_memory, "compression": time_compression}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    engines = ["noria", *PACKAGES]
    parser.add_argument(
        "work", type=Path, help="a folder for models and peers; 8b takes 60 GB with all peers"
    )
    parser.add_argument("--shape", choices=SHAPES, default="8b", help="which model")
    parser.add_argument("--layers", type=int, help="fewer than the shape has, to save disk")
    parser.add_argument("--q4-k-m", action="store_true", help="give all engines one 4-bit GGUF")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines, help="what to time")
    parser.add_argument("--free", nargs="+", default=["8G", "all"], help="how much memory to leave free")
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of each case; cells give median and range"
    )
    parser.add_argument("--passes", type=int, default=8, help="decoding passes in each run")
    parser.add_argument("--requests", type=int, default=1, help="how many decode at once")
    parser.add_argument("--only", choices=list(TABLES), help="print one table; by default, speed and memory")
    options = parser.parse_args()
    (options.work / "models").mkdir(parents=True, exist_ok=True)
    for table in [options.only] if options.only else ["speed", "memory"]:
        TABLES[table](options)


if __name__ == "__main__":
    main()
