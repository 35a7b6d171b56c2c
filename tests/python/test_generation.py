"""LLM and AutoModel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from noria import LLM, AutoModel, NoriaError
from support import edit_json, reference_model, some_tokens

PROMPT = some_tokens(9)


@pytest.fixture(scope="module")
def llm(tiny):
    return LLM(tiny, max_tokens=12)


@pytest.mark.parametrize("penalty", [1.0, 1.8])
def test_greedy_tokens_match_transformers(llm, tiny, penalty):
    expected = reference_model(tiny).generate(
        torch.tensor([PROMPT]), max_new_tokens=12, repetition_penalty=penalty
    )
    assert llm.generate(PROMPT, repetition_penalty=penalty).token_ids == expected[0, len(PROMPT) :].tolist()


def test_filters_keep_the_tokens_that_transformers_keeps(llm):
    scores = torch.tensor(llm.logits(PROMPT)[-1:]) / 0.5
    for warper in (
        transformers.TopKLogitsWarper(20),
        transformers.TopPLogitsWarper(0.8),
        transformers.MinPLogitsWarper(0.1),
    ):
        scores = warper(None, scores)
    options = {"temperature": 0.5, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "max_tokens": 1}
    drawn = {llm.generate(PROMPT, seed=seed, **options).token_ids[0] for seed in range(500)}
    assert drawn == set(scores[0].isfinite().nonzero().flatten().tolist())


def test_penalties_and_biases_follow_openais_formula(llm):
    options = {"presence_penalty": 0.4, "frequency_penalty": -0.9, "logit_bias": {7: 2.5, PROMPT[0]: -100}}
    answer = llm.generate(PROMPT, max_tokens=40, end_tokens=[], logprobs=2, **options)
    logits = llm.logits(PROMPT + answer.token_ids)[len(PROMPT) - 1 :]
    for place, token in enumerate(answer.token_ids):
        counts = np.bincount(answer.token_ids[:place], minlength=301)
        scores = logits[place] - 0.4 * (counts > 0) + 0.9 * counts
        scores[[7, PROMPT[0]]] += [2.5, -100]
        assert token == scores.argmax()
    assert answer.token_ids != llm.generate(PROMPT, max_tokens=40, end_tokens=[]).token_ids
    scored = llm.score((PROMPT, answer.token_ids), top=2)
    assert answer.logprobs == list(zip(scored.token_ids, scored.logprobs, scored.top, strict=True))


def test_a_repetition_window_forgets_older_tokens(llm):
    tokens = llm.generate(
        PROMPT, max_tokens=40, end_tokens=[], repetition_penalty=100, repetition_window=4
    ).token_ids
    assert len(set(tokens)) < 40 and all(len(set(tokens[start : start + 5])) == 5 for start in range(36))


def test_a_prompt_is_scored_even_if_a_stop_string_ends_the_answer(llm):
    stop = next(filter(None, llm.stream("Hi")))
    answer = llm.generate("Hi", prompt_logprobs=0, stop=stop)
    assert [entry.logprob for entry in answer.prompt_logprobs] == llm.score(llm.tokenize("Hi")).logprobs


def test_a_seed_repeats_and_no_seed_varies(llm):
    def sample(**options):
        return llm.generate(PROMPT, temperature=1, **options).token_ids

    assert sample(seed=2**63) == sample(seed=2**63) != sample(seed=1)
    assert sample() != sample()


def test_unset_options_follow_the_generation_config(llm, own_tiny):
    edit_json(own_tiny / "generation_config.json", do_sample=True, temperature=0.7, top_k=5, max_new_tokens=7)
    expected = llm.generate(PROMPT, temperature=0.7, top_k=5, max_tokens=7, seed=3)
    assert LLM(own_tiny).generate(PROMPT, seed=3) == expected
    assert LLM(own_tiny).generate(PROMPT, temperature=0, max_tokens=12) == llm.generate(PROMPT)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json", "tokenizer_config.json"])
def test_every_declared_end_token_ends_the_answer(llm, own_tiny, file):
    tokens = llm.generate(PROMPT).token_ids
    end = next(token for token in tokens[3:] if token < 258)
    if file == "tokenizer_config.json":
        symbol = transformers.AutoTokenizer.from_pretrained(own_tiny).convert_ids_to_tokens(end)
        edit_json(own_tiny / file, eos_token=symbol)
    else:
        edit_json(own_tiny / file, eos_token_id=[1, end])
    answer = LLM(own_tiny).generate(PROMPT, max_tokens=12)
    assert (answer.token_ids, answer.finish_reason) == (tokens[: tokens.index(end) + 1], "stop")


def test_an_answer_says_what_cut_it(llm, tiny):
    answer = llm.generate(PROMPT, max_tokens=3)
    assert (len(answer.token_ids), answer.finish_reason, answer.cut_by) == (3, "length", "max_tokens")
    answer = LLM(tiny, context=11).generate(PROMPT)
    assert (len(answer.token_ids), answer.finish_reason, answer.cut_by) == (2, "length", "context")
    assert llm.generate(PROMPT, max_tokens=0).token_ids == []


def test_many_prompts_share_passes_and_keep_their_answers(llm):
    prompts = ["One", some_tokens(70), np.array(PROMPT), [{"role": "user", "content": "Four"}]]
    before = llm.stats.decode.passes
    together = llm.generate(prompts, temperature=1, seed=1)
    assert llm.stats.decode.passes - before < 12
    assert together == [llm.generate(prompt, temperature=1, seed=1) for prompt in prompts]
    assert together[3] == llm.chat(prompts[3], temperature=1, seed=1)
    assert llm.generate([]) == []


def test_threads_and_interleaved_streams_do_not_disturb_each_other(llm):
    prompts = [f"Prompt {number}" for number in range(8)]
    expected = [llm.generate(prompt).text for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: "".join(llm.stream(prompt)), prompts)) == expected
    first, second = llm.stream(prompts[0]), llm.stream(prompts[1])
    start = next(first)
    assert ("".join(second), start + "".join(first)) == (expected[1], expected[0])


def test_calls_from_several_threads_share_passes(medium):
    model = LLM(medium, draft="none", max_tokens=40, end_tokens=[])
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(model.generate, [[token] for token in range(6)]))
    assert model.stats.decode.passes < 2 * 40
    assert answers == model.generate([[token] for token in range(6)])


def test_a_long_prompt_does_not_stall_an_answer(medium):
    model = LLM(medium, draft="none", end_tokens=[])
    answer = model.stream([5], max_tokens=100)
    model.generate([6], max_tokens=1)
    before = model.stats.prefill.passes
    model.generate(some_tokens(900), max_tokens=1)
    passes = model.stats.prefill.passes - before
    answer.close()
    assert model.stats.prefill.rows == 2 + 900 + passes and passes >= 3


def test_one_bad_prompt_fails_alone(llm):
    results = llm.generate([PROMPT, [301], "x" * 300, "Hi", None], return_exceptions=True)
    assert [results[0], results[3]] == llm.generate([PROMPT, "Hi"])
    assert "outside the vocabulary" in str(results[1]) and "context of 256" in str(results[2])
    assert "not NoneType" in str(results[4])


def test_the_least_budget_can_tokenise_a_whole_context(smollm):
    llm = LLM(smollm, memory=LLM(smollm).plan.minimum_memory_bytes)
    text = "The extraordinary waterwheel continued turning. " * 900
    assert llm.tokenize(text, raw=True) == transformers.AutoTokenizer.from_pretrained(smollm).encode(text)


def test_a_dropped_stream_stops_costing_rows(tiny):
    llm = LLM(tiny, draft="none")
    next(llm.stream("Hi", max_tokens=100))
    before = llm.stats.decode.rows
    llm.generate(PROMPT, max_tokens=5)
    assert llm.stats.decode.rows - before == 4


@pytest.mark.parametrize(
    ("prompt", "options", "phrase"),
    [
        ([301], {}, "outside the vocabulary"),
        ([-1], {}, "token id"),
        ([1.5], {}, "token id"),
        ([[]], {}, "no tokens"),
        (b"bytes", {}, "not bytes"),
        ("\udcff", {}, "UTF-8"),
        (PROMPT, {"temperature": -1}, "temperature"),
        (PROMPT, {"temperature": float("nan")}, "temperature"),
        (PROMPT, {"top_p": 0}, "top_p"),
        (PROMPT, {"min_p": "x"}, "min_p"),
        (PROMPT, {"top_k": -1}, "top_k"),
        (PROMPT, {"max_tokens": 2**70}, "max_tokens"),
        (PROMPT, {"stop": ""}, "stop string"),
    ],
)
def test_bad_requests_are_named(llm, prompt, options, phrase):
    with pytest.raises(NoriaError, match=phrase):
        llm.generate(prompt, **options)


def test_an_unknown_option_is_refused(llm):
    with pytest.raises(TypeError, match="num_beams"):
        llm.generate(PROMPT, num_beams=2)


def test_a_real_model_answers_and_stops_inside_tokens(smollm):
    llm = LLM(smollm, max_tokens=40)
    answer = llm.generate("What is the capital of France?")
    assert answer.text.startswith("The capital of France is Paris.")
    cut = llm.generate("What is the capital of France?", stop=["nce is Pa", "never"])
    assert (cut.text, cut.finish_reason) == ("The capital of Fra", "stop")


def test_gpt2_continues_as_transformers_does(gpt2):
    model = AutoModel.from_pretrained(gpt2)
    inputs = model.tokenizer(["The water wheel was invented"], return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=20, use_cache=True, return_dict_in_generate=True)
    assert torch.equal(output.sequences, reference_model(gpt2).generate(**inputs, max_new_tokens=20))


def test_a_special_token_can_be_a_stop_string(smollm):
    answer = LLM(smollm).generate("Say hi.", max_tokens=60, stop="<|im_end|>", end_tokens=[])
    assert (answer.finish_reason, answer.token_ids[-1]) == ("stop", 2)


def test_a_progress_listener_may_look_but_not_give_work(medium):
    def listener(progress):
        assert model.stats.prefill.passes == 0 and model.plan.layers == 8
        model.generate([1])

    model = LLM(medium, on_progress=listener)
    with pytest.raises(NoriaError, match="inside one of its own passes"):
        model.generate(some_tokens(300), max_tokens=1)


def test_tokenising_a_long_text_borrows_memory_only_for_a_while(medium):
    model = LLM(medium, memory="200M")
    context = model.plan.context
    assert len(model.tokenize("1234" + " " * 100_000)) == 1
    assert model.plan.context == context
    assert model.generate("5", max_tokens=1) == LLM(medium).generate("5", max_tokens=1)
