"""Times one peer on one model and prints the result as JSON. It runs in that peer's own environment.

Usage: peer.py PEER MODEL THREADS PROMPT_TOKENS PASSES [DEVICE [WARM_UP [REQUESTS]]]
PEER is llama.cpp, ik_llama.cpp, airllm or accelerate.
"""

import ctypes
import json
import random
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SHORT_PROMPT = 8
CONTEXT = 1024

# Of a 4 GiB card, what the context leaves. accelerate counts only weights.
ACCELERATE_VRAM = "3500MiB"

# Runs the tokens of each sequence from a position on, and returns once it has their last logits.
Forward = Callable[[list[list[int]], int], None]


def fill(batch: Any, sequences: list[list[int]], position: int) -> None:
    """Both forks have the same llama_batch."""
    batch.n_tokens = 0
    for sequence, tokens in enumerate(sequences):
        for offset, token in enumerate(tokens):
            row = batch.n_tokens
            batch.token[row], batch.pos[row] = token, position + offset
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.logits[row] = offset == len(tokens) - 1
            batch.n_tokens += 1


def open_llama_cpp(path: str, threads: int, requests: int) -> tuple[Forward, str]:
    import llama_cpp
    from llama_cpp import _internals

    llama_cpp.llama_backend_init()
    settings = llama_cpp.llama_model_default_params()
    # Repacking copies the weights, so a model that does not fit would be killed.
    available_kib = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    settings.use_extra_bufts = Path(path).stat().st_size < 0.9 * 1024 * available_kib
    model = _internals.LlamaModel(path_model=path, params=settings)
    parameters = llama_cpp.llama_context_default_params()
    parameters.n_ctx = CONTEXT
    parameters.n_seq_max = requests
    parameters.kv_unified = True
    parameters.n_threads = parameters.n_threads_batch = threads
    context = _internals.LlamaContext(model=model, params=parameters)
    batch = _internals.LlamaBatch(n_tokens=CONTEXT, embd=0, n_seq_max=1)

    def forward(sequences: list[list[int]], position: int) -> None:
        if position == 0:
            context.kv_cache_clear()
        fill(batch.batch, sequences, position)
        context.decode(batch)
        context.get_logits()

    return forward, llama_cpp.llama_print_system_info().decode()


def open_ik_llama_cpp(path: str, threads: int, requests: int) -> tuple[Forward, str]:
    # A build from source does not record where its own libggml is.
    ctypes.CDLL(f"{sysconfig.get_path('platlib')}/ik_llama_cpp/lib/libggml.so")
    from ik_llama_cpp import _ctypes_api, _internals

    # Its flash attention aborts when a batch has several sequences.
    context = _internals.IkContext(
        _internals.IkModel(path),
        n_ctx=CONTEXT,
        n_threads=threads,
        n_seq_max=requests,
        flash_attn=requests == 1,
    )
    batch = _ctypes_api.llama_batch_init(CONTEXT, 0, 1)

    def forward(sequences: list[list[int]], position: int) -> None:
        if position == 0:
            context.kv_cache_clear()
        fill(batch, sequences, position)
        if context.decode(batch) != 0:
            raise RuntimeError("llama_decode failed")
        context.get_logits()

    system_info = _ctypes_api._lib.llama_print_system_info
    system_info.restype = ctypes.c_char_p
    return forward, system_info().decode()


def open_with_torch(peer: str, path: str, threads: int, device: str) -> tuple[Forward, str]:
    import torch

    torch.set_num_threads(threads)
    if peer == "airllm":
        import airllm

        model = airllm.AutoModel.from_pretrained(path, device=device)
    else:
        import transformers

        room = {"cpu": "1000GiB"} if device == "cpu" else {0: ACCELERATE_VRAM, "cpu": "1000GiB"}
        model = transformers.AutoModelForCausalLM.from_pretrained(path, device_map="auto", max_memory=room)
    cache = None

    def forward(sequences: list[list[int]], position: int) -> None:
        nonlocal cache
        with torch.no_grad():
            past = cache if position > 0 else None
            ids = torch.tensor(sequences, device=device)
            output = model(ids, past_key_values=past, use_cache=True, logits_to_keep=1)
        cache = output.past_key_values
        output.logits.cpu()

    return forward, torch.backends.cpu.get_cpu_capability()


def main(
    peer: str,
    path: str,
    threads: int,
    prompt_tokens: int,
    passes: int,
    device: str = "cpu",
    warm_up: str = "0",
    requests: str = "1",
) -> None:
    first = SHORT_PROMPT + int(warm_up)
    noise = random.Random(0)
    prompts = [
        noise.choices(range(3, 1000), k=max(prompt_tokens, first + passes)) for _ in range(int(requests))
    ]
    opener = {"llama.cpp": open_llama_cpp, "ik_llama.cpp": open_ik_llama_cpp}.get(peer)
    marks = [time.perf_counter()]
    forward, instructions = (
        opener(path, threads, len(prompts)) if opener else open_with_torch(peer, path, threads, device)
    )
    forward([prompt[:SHORT_PROMPT] for prompt in prompts], 0)
    marks.append(time.perf_counter())
    for positions in (range(SHORT_PROMPT, first), range(first, first + passes)):
        for position in positions:
            forward([[prompt[position]] for prompt in prompts], position)
        marks.append(time.perf_counter())
    forward([prompts[0][:prompt_tokens]], 0)
    marks.append(time.perf_counter())
    result = {
        "instruction_set": instructions,
        "first_token": {"seconds": marks[1] - marks[0]},
        "decode": {"tokens_per_s": len(prompts) * passes / (marks[3] - marks[2])},
        "prefill": {"tokens_per_s": prompt_tokens / (marks[4] - marks[3])},
    }
    print("\n" + json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]), *sys.argv[6:])
