"""Every GGUF architecture against transformers, and against llama.cpp on the same file."""

import copy
from dataclasses import replace

import gguf
import numpy as np
import pytest

from families.checks import error_of
from ggufs import llama_cpp_peer
from ggufs.cases import GGUF_CASES
from noria import LLM


@pytest.fixture(scope="module", params=GGUF_CASES)
def written(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("case") / "model.gguf"
    case = GGUF_CASES[request.param]
    return case, path, case(path)


def test_logits_match_transformers(written):
    _, path, expected = written
    assert error_of(path, expected) < 1


def test_bits_ignore_threads_and_chunking(written):
    _, path, expected = written
    whole, cut = (LLM(path, threads=n, pass_rows=rows, **expected.options) for n, rows in [(2, None), (1, 5)])
    np.testing.assert_array_equal(cut.logits(expected.tokens), whole.logits(expected.tokens))


LATENT = {"kv_lora_rank": 64, "qk_nope_head_dim": 32, "v_head_dim": 32, "moe_intermediate_size": 64}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("deepseek2-v3", LATENT), ("deepseek2-v3-fused", LATENT), ("gpt-oss", {"intermediate_size": 64})],
)
def test_stacks_of_blocks(tmp_path, name, sizes):
    case = GGUF_CASES[name]
    case = replace(case, case=case.case.but(hidden_size=96, **sizes))
    expected = case(tmp_path / "m", gguf.GGMLQuantizationType.Q8_0)
    assert LLM(tmp_path / "m").plan.format == "Q8_0"
    expected.tolerance = 0.1  # Of the logits' spread. A misplaced row costs about 1.
    assert error_of(tmp_path / "m", expected) < 1


@llama_cpp_peer.needs_llama_cpp
def test_logits_match_llama_cpp(written):
    case, path, expected = written
    if case.differs:
        pytest.skip(f"llama.cpp departs from the model: {case.differs}")
    theirs = copy.copy(expected)
    theirs.logits = llama_cpp_peer.logits(path, expected.tokens)
    assert error_of(path, theirs) < 2  # Each side may be off by one tolerance.
