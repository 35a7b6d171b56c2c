"""Times a peer on the prompts of labelling.py, in its own environment. Each gets one token.

Usage: labelling_peer.py PEER MODEL THREADS PROMPTS_JSON SHARED_TOKENS ROWS_IN_A_PASS
"""

import ctypes
import json
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

from peer import open_with_torch


def open_context(
    peer: str, path: str, threads: int, tokens: int, sequences: int, rows: int
) -> tuple[Any, Any]:
    """The library, and a context whose sequences can share cells."""
    if peer == "ik_llama.cpp":
        ctypes.CDLL(f"{sysconfig.get_path('platlib')}/ik_llama_cpp/lib/libggml.so")
        from ik_llama_cpp import _ctypes_api as library
    else:
        import llama_cpp as library
    library.llama_backend_init()
    settings = library.llama_model_default_params()
    settings.use_extra_bufts = False
    address = library.llama_model_load_from_file(path.encode(), settings)
    parameters = library.llama_context_default_params()
    parameters.n_ctx = parameters.n_batch = tokens
    parameters.n_ubatch = min(rows, tokens)
    parameters.n_seq_max = sequences
    parameters.n_threads = parameters.n_threads_batch = threads
    parameters.kv_unified = True
    parameters.flash_attn = False  # The fork's aborts on several sequences.
    return library, library.llama_init_from_model(address, parameters)


def label_together(
    peer: str, path: str, threads: int, prompts: list[list[int]], shared: int, rows: int
) -> None:
    """The instruction is computed once, for all sequences."""
    everyone = range(len(prompts))
    cells = [(token, place, everyone, False) for place, token in enumerate(prompts[0][:shared])]
    for own, prompt in enumerate(prompts):
        last = len(prompt) - 1
        cells += [
            (prompt[place], place, range(own, own + 1), place == last) for place in range(shared, last + 1)
        ]
    library, context = open_context(peer, path, threads, len(cells) + 256, len(prompts), rows)
    batch = library.llama_batch_init(len(cells), 0, len(prompts))
    for part in (cells[:shared], cells[shared:]):
        batch.n_tokens = len(part)
        for row, (token, place, sequences, wants_logits) in enumerate(part):
            batch.token[row], batch.pos[row], batch.logits[row] = token, place, wants_logits
            batch.n_seq_id[row] = len(sequences)
            for index, sequence in enumerate(sequences):
                batch.seq_id[row][index] = sequence
        if library.llama_decode(context, batch) != 0:
            raise RuntimeError("llama_decode failed")


def main(peer: str, path: str, threads: str, prompts_file: str, shared: str, rows: str) -> None:
    prompts = json.loads(Path(prompts_file).read_text())
    if peer == "airllm":
        forward, _ = open_with_torch(peer, path, int(threads), "cpu")
        start = time.perf_counter()
        for prompt in (few := prompts[:2]):
            forward([prompt], 0)
        seconds = (time.perf_counter() - start) * len(prompts) / len(few)
    else:
        start = time.perf_counter()
        label_together(peer, path, int(threads), prompts, int(shared), int(rows))
        seconds = time.perf_counter() - start
    print("\n" + json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
