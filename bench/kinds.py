"""Times each weight format and each kind of family in RAM, against the machine's limits and the peers."""

import argparse
import importlib
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import noria
from gguf_files import SCALES, write_gguf
from install import peer_python
from noria import _core
from run import CaseFailed, run_for_json
from shapes import llama_config
from timing import best

PROMPT, PASSES = 256, 16

# A few layers of about a 1B model's size, and far more than the caches hold.
SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 3, "vocab_size": 4096}
SIZES |= {
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "max_position_embeddings": 4096,
}
EXPERTS = {"moe_intermediate_size": 768, "num_experts_per_tok": 8, "num_hidden_layers": 2}
LATENT = {
    "kv_lora_rank": 512,
    "q_lora_rank": 768,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
DELTA = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16}

# The tests' cases, at these sizes.
CASES: dict[str, dict[str, Any]] = {
    "yi": {},
    "phi": {"num_key_value_heads": 16, "partial_rotary_factor": 0.5},
    "gemma2": {"sliding_window": 128},
    "qwen3_moe": EXPERTS | {"num_experts": 32},
    "gpt_oss": {"intermediate_size": 2048, "num_local_experts": 8, "num_hidden_layers": 2},
    "deepseek_v3": EXPERTS | LATENT | {"n_routed_experts": 32, "num_key_value_heads": 16, "head_dim": 64},
    "qwen3_5": DELTA | {"linear_num_value_heads": 16, "num_hidden_layers": 4},
    "fp8-qwen3-whole-blocks": {},
    "mxfp4-gpt_oss": {"intermediate_size": 2048, "num_local_experts": 16, "num_hidden_layers": 2},
    "gptq-llama-zero-biases": {},
    "gptq-qwen2-order": {},
    "gptq-llama-8-bits-own-file": {},
    "awq-qwen2": {},
    "nf4-qwen2": {},
    "packed-qwen2": {},
}


def write_case(name: str, folder: Path) -> Path:
    if not (folder / "config.json").exists():
        sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
        case = importlib.import_module("families").CASES[name].but(**SIZES | CASES[name])
        replace(case, length=2)(folder, importlib.import_module("torch").bfloat16)
    return folder


def writers(models: Path) -> Iterator[tuple[str, Callable[[], Path]]]:
    for kind in ["Q4_K", "Q6_K", *SCALES]:
        yield (
            kind,
            partial(write_gguf, models / f"{kind}.gguf", llama_config(2048, 8192, 8, 16, 4, 4096), kind),
        )
    for name in CASES:
        yield name, partial(write_case, name, models / name)


def time_noria(model: Path) -> list[str]:
    llm, noise = noria.LLM(model, device="cpu", draft="none", end_tokens=[], temperature=1), random.Random(0)
    plan = llm.plan

    def tokens(count: int) -> list[int]:
        return noise.choices(range(plan.vocabulary), k=count)

    llm.generate(tokens(PROMPT), max_tokens=2)
    before = llm.stats.prefill.operations
    prefill = best(lambda: llm.generate(tokens(PROMPT), max_tokens=1))
    operations = (llm.stats.prefill.operations - before) / 3
    # On a shared host the memory's speed changes from minute to minute.
    memory_speed = partial(_core.measure_memory, 1 << 30, plan.threads, 0.3)
    memory_bytes_per_s = memory_speed()
    decode = best(lambda: llm.generate(tokens(1), max_tokens=PASSES)) / PASSES
    memory_bytes_per_s = max(memory_bytes_per_s, memory_speed())
    used_bytes = plan.resident_bytes - plan.expert_bytes * (1 - plan.expert_share)
    peak = _core.measure_arithmetic(plan.format, plan.threads, 0.3)
    try:
        trainer = noria.Trainer(model, device="cpu", max_length=PROMPT + 1)
        training = f"{PROMPT / best(lambda: trainer.step(tokens(PROMPT + 1))):.0f}"
    except noria.NoriaError:
        training = "refused"
    shares = used_bytes / decode / memory_bytes_per_s, operations / prefill / peak
    return [
        plan.format,
        f"{1 / decode:.0f}",
        f"{shares[0]:.0%}",
        f"{PROMPT / prefill:.0f}",
        f"{shares[1]:.0%}",
        training,
    ]


def time_peer(peer: str, model: Path, work: Path) -> str:
    command = [peer_python(peer, work / "peers"), Path(__file__).with_name("peer.py"), peer, model]
    try:
        found = run_for_json([*command, _core.thread_count(), PROMPT, PASSES], work / "log.txt")
    except CaseFailed:
        return "failed"
    return f"{found['decode']['tokens_per_s']:.0f}, {found['prefill']['tokens_per_s']:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="as for run.py")
    parser.add_argument("--only", nargs="+", help="names from the first column")
    parser.add_argument("--peers", nargs="*", default=["llama.cpp", "ik_llama.cpp"])
    parser.add_argument("--keep", action="store_true", help="leave the models for another run")
    options = parser.parse_args()
    (models := options.work / "models/kinds").mkdir(parents=True, exist_ok=True)
    titles = ["Case", "Format", "Decode", "Of RAM's speed", "Prefill", "Of peak", "Training", *options.peers]
    print(f"| {' | '.join(titles)} |\n|---|---|{'--:|' * (len(titles) - 2)}")
    for name, write in writers(models):
        if options.only and name not in options.only:
            continue
        model = write()
        peers = [time_peer(peer, model, options.work) if model.is_file() else "" for peer in options.peers]
        print(f"| {' | '.join([name, *time_noria(model), *peers])} |", flush=True)
        if not options.keep:
            model.unlink() if model.is_file() else shutil.rmtree(model)


if __name__ == "__main__":
    main()
