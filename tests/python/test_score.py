"""Log-probabilities against transformers and NumPy, and against themselves under other conditions."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from checkpoints import write_safetensors
from noria import LLM, NoriaError, _core
from noria.scoring import scoring_stream
from shapes import llama_config
from support import log_softmax, logits_of, reference_model, run_python, save_model, some_tokens

# A multiple of neither the blocks that are summed nor the tiles.
WIDE = 20011


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its logits come in several windows, which cut through the blocks."""
    config = llama_config(1216, 256, 1, 19, kv_heads=1, vocabulary=WIDE)
    return write_safetensors(tmp_path_factory.mktemp("wide"), config)


def scores_of(llm, tokens, **scoring):
    results = []
    llm._complete([scoring_stream(llm, tokens, _core.Scoring(**scoring), results.append)])
    return results[0]


def test_against_transformers(tiny):
    tokens = some_tokens(90)
    expected = torch.log_softmax(torch.tensor(logits_of(reference_model(tiny), tokens)), -1)[
        range(89), tokens[1:]
    ]
    score = LLM(tiny).score(tokens)
    assert (score.token_ids, score.prompt_tokens, score.top) == (tokens[1:], 1, [[]] * 89)
    np.testing.assert_allclose(score.logprobs, expected, atol=0.01)
    assert score.total == pytest.approx(sum(score.logprobs))
    assert score.perplexity == pytest.approx(math.exp(-expected.mean()), rel=1e-3)


def test_text_on_a_trained_model(gpt2):
    llm = LLM(gpt2)
    text, pair, straddling, first_token = llm.score(
        ["One, two, three, four", ("One, two, three,", " four"), ("One, two, three, fo", "ur"), ("Hel", "lo")]
    )
    tokens = llm.tokenize("One, two, three, four")
    expected = log_softmax(logits_of(reference_model(gpt2), tokens))[range(6), tokens[1:]]
    np.testing.assert_allclose(text.logprobs, expected, atol=0.02)
    assert (pair.token_ids, pair.logprobs, pair.is_top) == (tokens[-1:], text.logprobs[-1:], [True])
    assert straddling == pair
    assert first_token.token_ids == llm.tokenize("lo")


@pytest.mark.parametrize("top", [1, 7, WIDE])
def test_against_its_own_logits(wide, top):
    llm = LLM(wide)
    tokens = some_tokens(20, WIDE)
    tokens += [*llm.generate(tokens, max_tokens=4, end_tokens=[]).token_ids, WIDE - 1, 0]
    logits = llm.logits(tokens)[:-1]
    expected = log_softmax(logits)
    score = llm.score(tokens, top=top)
    np.testing.assert_allclose(score.logprobs, expected[range(25), tokens[1:]], atol=2e-6)
    assert score.is_top == (logits.argmax(1) == tokens[1:]).tolist() and sum(score.is_top) >= 4
    order = np.argsort(-logits, kind="stable")[:, :top]
    np.testing.assert_array_equal(np.array(score.top)[..., 0], order)
    np.testing.assert_allclose(np.array(score.top)[..., 1], np.take_along_axis(expected, order, 1), atol=2e-6)


def test_ties_go_to_the_lowest_id_and_damage_is_refused(tmp_path):
    file = save_model(tmp_path) / "model.safetensors"
    tensors = load_file(file)
    tensors["lm_head.weight"].zero_()
    save_file(tensors, file, {"format": "pt"})
    score = LLM(tmp_path).score([5, 0, 1], top=3)
    assert score.is_top == [True, False] and [token for token, _ in score.top[0]] == [0, 1, 2]
    assert score.perplexity == pytest.approx(301)
    for damage in (math.nan, math.inf, -math.inf):
        tensors["lm_head.weight"][200, 0] = damage
        save_file(tensors, file, {"format": "pt"})
        with pytest.raises(NoriaError, match="not finite"):
            LLM(tmp_path).score([5, 6])


def test_bits_ignore_budget_windows_chunking_and_company(wide):
    inputs = [some_tokens(count, WIDE) for count in (2, 9, 40, 130)]
    alone = LLM(wide)
    expected = [alone.score(tokens, top=3) for tokens in inputs]
    least = alone.plan.minimum_memory_bytes
    for options in ({}, {"memory": least, "threads": 1}, {"pass_rows": 3}, {"pass_rows": 33, "threads": 3}):
        assert LLM(wide, **options).score(inputs, top=3) == expected


def test_inputs_share_passes_and_only_scored_rows_make_logits(wide):
    llm, tokens = LLM(wide), some_tokens(50, WIDE)
    whole = llm.score([tokens] * 4)
    all_rows = llm.stats.prefill.operations
    pairs = llm.score([(tokens[:-2], tokens[-2:])] * 4)
    assert llm.stats.prefill.passes == 2
    assert llm.stats.prefill.operations - all_rows < all_rows / 5
    assert (pairs[3].logprobs, pairs[3].prompt_tokens) == (whole[0].logprobs[-2:], 48)


def test_it_survives_preemption_and_an_interrupted_pass(wide):
    tokens = some_tokens(250, WIDE)
    expected = LLM(wide).score(tokens, top=2)
    llm = LLM(wide, memory=LLM(wide).plan.minimum_memory_bytes, pass_rows=16)
    engine = llm._driver._engine
    request = engine.submit(tokens, 0, _core.Sampling(), [], None, _core.Scoring(1, 2), [])
    for _ in range(3):
        engine.step(lambda _: None)
    for room in range(4 << 20, 0, -4096):  # The most that it will lend, which leaves none for the request.
        try:
            engine.make_room(room)
            break
        except NoriaError:
            continue
    interruptions = []

    def interrupt(progress):
        if progress.ended and len(interruptions) < 3:
            interruptions.append(progress)
            raise KeyboardInterrupt

    while (answer := engine.take(request)).scores is None:
        try:
            engine.step(interrupt)
        except KeyboardInterrupt:
            continue
    assert interruptions and llm.stats.prefill.rows > 250
    assert (answer.scores.logprobs, answer.scores.top) == (expected.logprobs, expected.top)


def test_the_budget_holds_and_counts_the_scores(wide):
    least = LLM(wide).plan.minimum_memory_bytes
    # All of these logits at once would take 240 MB.
    script = f"""
import noria
llm = noria.LLM({str(wide)!r}, memory={least}, _whole_process=True)
llm.score([list(range(250))] * 12, top=2)
print(noria._core.peak_resident_memory())"""
    assert int(run_python(script).stdout) <= least
    with pytest.raises(NoriaError, match=r"no room for the scores of 199 tokens; it needs at least \d+M"):
        LLM(wide, memory=least).score(some_tokens(200), top=WIDE)


def test_divergence_from_recorded_logits(tmp_path):
    folders = [save_model(tmp_path / str(eps), vocab_size=9001, rms_norm_eps=eps) for eps in (1e-6, 0.02)]
    tokens = some_tokens(60, 9001)
    logits = [LLM(folder).logits(tokens)[9:-1] for folder in folders]
    file = _core.LogitsFile(tmp_path / "rows", writable=True)
    scores_of(LLM(folders[0], pass_rows=7), tokens, first=10, record=file, first_row=3)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "rows", np.float32).reshape(-1, 9001)[3:], logits[0])

    with pytest.raises(NoriaError, match="writable cannot be read"):
        scores_of(LLM(folders[0]), tokens, first=10, reference=file, first_row=3)
    file = _core.LogitsFile(tmp_path / "rows", writable=False)
    same, other, chunked = (
        scores_of(llm, tokens, first=10, reference=file, first_row=3)
        for llm in (LLM(folders[0]), LLM(folders[1]), LLM(folders[1], pass_rows=2))
    )
    assert same.divergences == [0] * 50 and all(same.agrees)
    p, q = map(log_softmax, logits)
    np.testing.assert_allclose(other.divergences, (np.exp(p) * (p - q)).sum(1), atol=3e-7)
    assert other.agrees == (p.argmax(1) == q.argmax(1)).tolist() and not all(other.agrees)
    assert chunked.divergences == other.divergences
    with pytest.raises(NoriaError, match="rows: it ends before"):
        scores_of(LLM(folders[1]), tokens, first=10, reference=file, first_row=4)


def test_forms_of_input(tiny):
    llm = LLM(tiny, system="Not for text")
    tokens = LLM(tiny).tokenize("abcd", raw=True)
    expected = llm.score("abcd")
    assert expected.token_ids == tokens[1:]
    for same in (tokens, tuple(tokens), np.array(tokens), torch.tensor(tokens), ("", "abcd")):
        assert llm.score(same) == expected
    assert llm.score(np.array([tokens] * 2)) == llm.score(iter(["abcd", tokens])) == [expected] * 2
    assert llm.score([]) == []
    for nothing in ([5], ("ab", ""), ([5, 6], [])):
        assert llm.score(nothing).logprobs == [] and math.isnan(llm.score(nothing).perplexity)
    chat = [{"role": "user", "content": "Hello"}]
    assert llm.score((chat, "abcd")) == llm.score((llm.tokenize(chat), tokens[1:]))


@pytest.mark.parametrize(
    ("texts", "top", "message"),
    [
        (["ok", [5, 301]], 0, "input 1: token id 301 is outside"),
        (["ok", []], 0, "input 1: the prompt has no tokens"),
        (([], [5]), 0, "nothing predicts"),
        (("a", "b", "c"), 0, "has 3 items"),
        ([{"role": "user", "content": "Hi"}], 0, "give a tuple"),
        ("x" * 300, 0, "does not fit the context"),
        (None, 0, "not NoneType"),
        (b"ab", 0, "not bytes"),
        ([1.5], 0, "whole number"),
        ("ab", -1, "top must be"),
        ("ab", 302, "top must be at most"),
    ],
)
def test_refusals(tiny, texts, top, message):
    llm = LLM(tiny)
    with pytest.raises(NoriaError, match=message):
        llm.score(texts, top=top)
    assert len(llm.score("ab").logprobs) == 2
