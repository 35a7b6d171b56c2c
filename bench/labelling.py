"""Times 100 prompts with a shared instruction, in Noria and its peers, with half of the model in memory."""

import argparse
import json
import random
import time
from pathlib import Path

from checkpoints import write_safetensors
from conditions import drop_cached, free_memory
from gguf_files import write_gguf
from install import PACKAGES, peer_python
from noria import _core
from noria.settings import EngineSettings
from noria.sizes import GiB
from run import NORIA, run_for_json
from shapes import SHAPES

PROMPTS, SHARED_TOKENS, OWN_TOKENS = 100, 80, 24


def time_noria(model: Path, prompts: list[list[int]], work: Path) -> str:
    source, output = work / "labelling.txt", work / "labelling.jsonl"
    source.write_text("".join(" ".join(map(str, prompt)) + "\n" for prompt in prompts))
    plan = EngineSettings(device="cpu").plan(model)
    before = _core.measure_arithmetic(plan.format, plan.threads, 2)
    start = time.perf_counter()
    run_for_json(
        [*NORIA, "batch", model, source, output, "--max-tokens", 1, "--device", "cpu", "--restart", "--json"],
        work / "log.txt",
    )
    seconds = time.perf_counter() - start
    peak = (before + _core.measure_arithmetic(plan.format, plan.threads, 2)) / 2
    head = 2 * plan.vocabulary * SHAPES["8b"]["hidden_size"]
    operations = (SHARED_TOKENS + PROMPTS * OWN_TOKENS) * (plan.operations_per_token - head) + PROMPTS * head
    return f"{seconds:.1f} | {operations / peak / seconds:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="as for run.py")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--rows", nargs="+", type=int, default=[512, 2048], help="llama.cpp's n_ubatch")
    options = parser.parse_args()
    models, noise = options.work / "models", random.Random(0)
    model = write_safetensors(models / "8b", SHAPES["8b"])
    instruction = noise.choices(range(3, 1000), k=SHARED_TOKENS)
    prompts = [instruction + noise.choices(range(3, 1000), k=OWN_TOKENS) for _ in range(PROMPTS)]
    (listed := options.work / "labelling.json").write_text(json.dumps(prompts))

    print("| Engine | Seconds | Of peak arithmetic |\n|---|--:|--:|")
    drop_cached(models)
    with free_memory(8 * GiB):
        print(f"| noria | {time_noria(model, prompts, options.work)} |", flush=True)
        for peer in options.peers:
            path = model if peer == "airllm" else write_gguf(models / "8b.gguf", SHAPES["8b"])
            command = [
                peer_python(peer, options.work / "peers"),
                Path(__file__).with_name("labelling_peer.py"),
                peer,
                path,
            ]
            for rows in [1] if peer == "airllm" else options.rows:
                drop_cached(models)
                seconds = run_for_json(
                    [*command, _core.thread_count(), listed, SHARED_TOKENS, rows], options.work / "log.txt"
                )
                print(f"| {peer}, {rows} | {seconds:.1f} | |", flush=True)


if __name__ == "__main__":
    main()
