"""Reads a prompt whose KV is several times the budget, and the same with all of it in memory."""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

from checkpoints import write_safetensors
from noria import _core
from shapes import llama_config

HEADS, KV_HEADS, HEAD_SIZE, LAYERS, VOCABULARY = 32, 8, 128, 5, 2000


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("work", type=Path, help="a folder for the model")
    parser.add_argument("--tokens", type=int, default=32768, help="the length of the prompt")
    parser.add_argument("--memory", nargs="+", default=["160M", "2G"], help="budgets")
    options = parser.parse_args()
    config = llama_config(256, 512, LAYERS, HEADS, kv_heads=KV_HEADS, vocabulary=VOCABULARY)
    model = write_safetensors(options.work / "models/long-context", config | {"head_dim": HEAD_SIZE})
    prompt = " ".join(map(str, random.Random(0).choices(range(VOCABULARY), k=options.tokens)))
    operations = 2 * HEADS * HEAD_SIZE * LAYERS * options.tokens * (options.tokens + 1)

    def peak() -> float:
        return _core.measure_arithmetic("BF16", _core.thread_count(), 2)

    print(f"The KV is {_core.format_size(4 * KV_HEADS * HEAD_SIZE * LAYERS * options.tokens)}.")
    print(
        "| Budget | Peak resident size | Prefill, tokens/s | Attention, of peak | Decode, tokens/s | Answer |"
    )
    print("|--:|--:|--:|--:|--:|---|")
    for memory in options.memory:
        flags = [
            "--memory",
            memory,
            "--device",
            "cpu",
            "--max-tokens",
            "8",
            "--temperature",
            "1",
            "--seed",
            "1",
        ]
        command = [sys.executable, "-m", "noria", "run", str(model), *flags, "--json", "--profile"]
        before = peak()
        answer = json.loads(subprocess.check_output(command, input=prompt, text=True))
        stats, prefill = answer["stats"], answer["profile"]["prefill"]
        share = (
            operations / (prefill["attention_seconds"] + prefill["waiting_seconds"]) * 2 / (before + peak())
        )
        print(
            f"| {memory} | {_core.format_size(stats['peak_memory_bytes'])} "
            f"| {stats['prefill_tokens_per_s']:.0f} | {share:.0%} "
            f"| {stats['decode_tokens_per_s']:.1f} | {answer['token_ids']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
