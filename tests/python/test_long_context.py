"""KV that the budget has no room for goes to a disk."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

from checkpoints import write_safetensors
from noria import LLM
from noria.settings import EngineSettings
from noria.sizes import MiB
from shapes import llama_config
from support import json_from, run_python, some_tokens

TOKEN_BYTES = 128 << 10


@pytest.fixture(scope="module")
def kv_heavy(tmp_path_factory):
    """Each token has as much KV as in Llama 8B, for little arithmetic."""
    config = llama_config(64, 64, 16, 16, kv_heads=16, vocabulary=400) | {"head_dim": 128}
    return write_safetensors(tmp_path_factory.mktemp("kv-heavy"), config)


@pytest.fixture
def tight(kv_heavy):
    return LLM(kv_heavy, memory=EngineSettings().plan(kv_heavy).minimum_memory_bytes + 8 * MiB)


def spill_files():
    """They have no name, but a process can find its own."""
    return [link for link in Path("/proc/self/fd").iterdir() if "noria-spill" in os.path.realpath(link)]


def test_kv_of_several_budgets_gives_the_same_tokens_inside_the_budget(kv_heavy):
    plan = json_from("plan", kv_heavy)
    budget, length = plan["minimum_memory_bytes"] + 16 * MiB, 5000
    assert length * TOKEN_BYTES > 4 * budget
    command = [
        "run",
        kv_heavy,
        " ".join(map(str, some_tokens(length))),
        "--max-tokens",
        5,
        "--temperature",
        1,
    ]
    spilled, whole = (json_from(*command, "--seed", 1, "--memory", memory) for memory in (budget, "2G"))
    assert spilled["token_ids"] == whole["token_ids"]
    assert spilled["stats"]["peak_memory_bytes"] <= budget < whole["stats"]["peak_memory_bytes"] / 4


def test_spilling_changes_no_bit(kv_heavy, tight):
    tokens = some_tokens(700)
    np.testing.assert_array_equal(tight.logits(tokens), LLM(kv_heavy).logits(tokens))
    assert tight.plan.kv_context < 400 and tight.stats.spilled_bytes > 300 * TOKEN_BYTES


def test_a_short_request_goes_on_beside_a_long_one(kv_heavy, tight):
    prompts = [some_tokens(length) for length in (700, 5, 600, 30)]
    options = {"max_tokens": 8, "temperature": 1, "seed": 1}
    assert tight.generate(prompts, **options) == LLM(kv_heavy).generate(prompts, **options)


def test_short_requests_share_passes_after_a_long_one_with_their_start(kv_heavy):
    llm = LLM(kv_heavy, memory=EngineSettings().plan(kv_heavy).minimum_memory_bytes + 160 * MiB, draft="none")
    start = some_tokens(70)
    llm.generate(start + some_tokens(llm.plan.kv_context + 900), max_tokens=1)
    prompts, options = [[*start, last] for last in range(8)], {"max_tokens": 10, "end_tokens": []}
    assert llm.generate(prompts, **options) == LLM(kv_heavy).generate(prompts, **options)
    assert llm.stats.decode.passes <= 10 and llm.stats.reused_tokens >= 8 * 64


def test_the_file_is_private_and_leaves_nothing_behind(kv_heavy, noria_cache):
    before = set(spill_files())
    llm = LLM(kv_heavy, memory=EngineSettings().plan(kv_heavy).minimum_memory_bytes)
    llm.generate(some_tokens(400), max_tokens=1)
    files = set(spill_files()) - before
    assert {(stat.S_IMODE(file.stat().st_mode), file.stat().st_nlink) for file in files} == {(0o600, 0)}
    del llm
    assert not set(spill_files()) & files and not list(noria_cache.glob("noria-spill*"))


def test_a_folder_in_memory_is_not_used(tight, kv_heavy, monkeypatch):
    monkeypatch.setenv("NORIA_CACHE", "/dev/shm")
    llm = LLM(kv_heavy, memory=tight.plan.memory_bytes)
    llm.generate(some_tokens(500), max_tokens=1)
    assert llm.stats.spilled_bytes > 0
    assert not any(os.path.realpath(file).startswith("/dev/shm") for file in spill_files())


def test_a_full_disk_fails_only_the_long_request(tight, kv_heavy):
    script = (
        "import resource, signal, sys, noria\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))\n"
        f"llm = noria.LLM(sys.argv[1], memory={tight.plan.memory_bytes}, max_tokens=3)\n"
        "long, short = llm.generate([[5] * 900, [6]], return_exceptions=True)\n"
        "print(long, len(short.token_ids), llm.generate([6]) == short)"
    )
    printed = run_python(script, kv_heavy).stdout
    assert "holds the KV that the memory budget has no room for" in printed and printed.endswith(" 3 True\n")
