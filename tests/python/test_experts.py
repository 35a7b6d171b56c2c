"""Which experts are read, and that the cache changes no bit."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from checkpoints import write_safetensors
from noria import LLM
from noria.sizes import GiB, MiB
from shapes import FP8, SHAPES, qwen3_moe_config
from support import json_from, run_noria, some_tokens

LAYERS, EXPERTS, CHOSEN = 4, 32, 4
EXPERT_BYTES = 3 * 512 * 384 * 2
CONFIG = qwen3_moe_config(512, 384, LAYERS, 4, 1000) | {"num_experts": EXPERTS, "num_experts_per_tok": CHOSEN}
TOKEN_BYTES = LAYERS * CHOSEN * EXPERT_BYTES


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return write_safetensors(tmp_path_factory.mktemp("mixture"), CONFIG)


def open_with(folder, extra, **options):
    return LLM(folder, memory=LLM(folder).plan.minimum_memory_bytes + extra, **options)


def answer(llm, tokens):
    return llm.generate([5], max_tokens=tokens, temperature=100, seed=1, end_tokens=[]).token_ids


def bytes_asked_of_the_system():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


@pytest.mark.parametrize("quantisation", [{}, FP8], ids=["BF16", "FP8"])
def test_bits_ignore_the_cache(tmp_path, quantisation):
    folder = write_safetensors(tmp_path, CONFIG | quantisation)
    tokens = some_tokens(40)
    expected = LLM(folder).logits(tokens)
    for extra, pass_rows in [(0, None), (0, 1), (30 * MiB, 3), (60 * MiB, 1)]:
        llm = open_with(folder, extra, pass_rows=pass_rows)
        assert llm.plan.expert_cache_bytes < llm.plan.expert_bytes
        np.testing.assert_array_equal(llm.logits(tokens), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("extra", [0, 80 * MiB])
def test_a_token_reads_little_more_than_it_lacks(mixture, extra):
    llm = open_with(mixture, extra)
    answer(llm, 20)
    before, earlier = bytes_asked_of_the_system(), llm.stats
    answer(llm, 100)
    read = bytes_asked_of_the_system() - before

    def grown(name):
        return sum(
            getattr(getattr(llm.stats, phase), name) - getattr(getattr(earlier, phase), name)
            for phase in ("prefill", "decode")
        )

    plan = llm.plan
    dense = plan.read_bytes_per_token - plan.expert_share * (plan.expert_bytes - plan.expert_cache_bytes)
    assert grown("expert_bytes_used") == 100 * TOKEN_BYTES
    assert (grown("expert_bytes_missed") < 0.8 * 100 * TOKEN_BYTES) == (extra > 0)
    assert 1 <= read / (grown("expert_bytes_missed") + 100 * dense) <= 1.05


def test_a_pass_reads_each_expert_once(mixture):
    llm = open_with(mixture, 20 * MiB)
    llm.logits(some_tokens(200))
    assert llm.stats.prefill.passes == 1
    assert 0.7 < llm.stats.prefill.expert_bytes_missed / llm.plan.expert_bytes <= 1


def test_a_long_prompt_leaves_the_cache_alone(mixture):
    llm = open_with(mixture, 100 * MiB)
    llm.logits(some_tokens(48))
    llm.logits([5])
    llm.logits(some_tokens(47))
    missed = llm.stats.prefill.expert_bytes_missed
    llm.logits([5])
    assert llm.stats.prefill.expert_bytes_missed == missed


def test_the_commands_describe_the_cache(mixture):
    least = json_from("plan", mixture)["minimum_memory_bytes"]
    options = [mixture, "--memory", least + 60 * MiB]
    assert "cache of experts" in run_noria("plan", *options).stdout
    done = json_from("run", *options, "5 6", "--max-tokens", 30, "--temperature", 100, "--profile")
    assert 0 < done["profile"]["decode"]["expert_hit_rate"] < 1
    assert done["stats"]["peak_memory_bytes"] <= least + 60 * MiB


@pytest.mark.parametrize("shape", ["deepseek-v3", "235b-a22b"])
def test_the_largest_mixtures_are_planned_into_2_gib(tmp_path, shape):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[shape]))
    plan = json_from("plan", tmp_path, "--memory", "2G")
    assert plan["minimum_memory_bytes"] < 2 * GiB and plan["context"] > 4096


def test_only_the_latent_is_cached(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES["deepseek-v3"]))
    assert json_from("plan", tmp_path)["kv_bytes_per_token"] == pytest.approx(61 * 576 * 2, rel=0.01)
