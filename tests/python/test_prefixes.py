"""What has been computed once is not computed again."""

import shutil
from dataclasses import replace

import pytest

from families import CASES
from noria import LLM, NoriaError
from support import save_byte_tokenizer, some_tokens

# The answers are ASCII, so that their text gives the same tokens again.
ANSWER = "It lifts water, one bucket at a time."
SYSTEM = "You answer questions about water wheels, and are brief. " * 3


@pytest.fixture(scope="module", params=["qwen3", "gemma3_text", "qwen3_next"])
def model(request, tmp_path_factory):
    """One that keeps everything, one with windows, and one with a recurrent state."""
    folder = tmp_path_factory.mktemp("model")
    replace(CASES[request.param], length=8).but(max_position_embeddings=16384)(folder)
    save_byte_tokenizer(folder)
    return folder


def rows_for(llm, prompts, **options):
    before = llm.stats.prefill.tokens
    answers = llm.generate(prompts, max_tokens=5, end_tokens=[], **options)
    return llm.stats.prefill.tokens - before, answers


def chat_of(turns):
    messages = [{"role": "system", "content": SYSTEM}]
    for turn in range(turns):
        messages += [
            {"role": "user", "content": f"Question {turn}?"},
            {"role": "assistant", "content": ANSWER},
        ]
    return messages[:-1]


def test_turn_ten_computes_only_the_new_tokens(smollm):
    llm = LLM(smollm, max_tokens=12)
    messages, known = [], 0
    for turn in range(10):
        messages.append({"role": "user", "content": f"Name {turn + 2} rivers."})
        before = llm.stats.prefill.tokens
        answer = llm.chat(messages)
        # The last token of an answer has not been through the model.
        assert llm.stats.prefill.tokens - before <= answer.prompt_tokens - known + 1
        known = answer.prompt_tokens + len(answer.token_ids)
        messages.append({"role": "assistant", "content": answer.text})
    assert answer == LLM(smollm).chat(messages[:-1], max_tokens=12)


def test_an_answer_that_comes_back_changed_costs_only_its_own_turn(model):
    llm = LLM(model)
    rows_for(llm, chat_of(9))
    rows, answer = rows_for(llm, chat_of(10))
    assert rows <= len(llm.tokenize(chat_of(10))) - len(llm.tokenize(chat_of(9))) + 1
    assert answer == rows_for(LLM(model), chat_of(10))[1]


def test_so_it_does_when_the_chat_has_spilled(model):
    llm = LLM(model, memory=LLM(model).plan.minimum_memory_bytes + (1 << 20))
    messages = [{"role": "user", "content": "water " * 1500}]
    rows_for(llm, messages)
    for turn in range(3):
        messages += [{"role": "assistant", "content": ANSWER}, {"role": "user", "content": f"And {turn}?"}]
        rows, answer = rows_for(llm, messages)
        assert rows < 200
    assert llm.stats.spilled_bytes > 0 and answer == rows_for(LLM(model), messages)[1]


@pytest.mark.parametrize("together", [True, False])
def test_a_system_prompt_is_computed_once(model, together):
    llm = LLM(model, system=SYSTEM)
    prompts = [f"{number}: why?" for number in range(10)]
    calls = [rows_for(llm, some) for some in ([prompts] if together else [[prompt] for prompt in prompts])]
    assert sum(rows for rows, _ in calls) < len(SYSTEM) + 40 * len(prompts)
    alone = [rows_for(LLM(model, system=SYSTEM), prompt)[1] for prompt in prompts]
    assert [answer for _, answers in calls for answer in answers] == alone


def test_token_ids_that_start_alike_share_that_start(model):
    start = some_tokens(300)
    rows, _ = rows_for(LLM(model), [[*start, last, 7] for last in range(20)])
    assert rows == 300 + 2 * 20


def test_a_saved_prefix_serves_another_engine(model, tmp_path):
    first = LLM(model)
    rows_for(first, chat_of(3))
    saved = first.save_prefix(chat_of(4)[:-1], tmp_path / "kv")
    second = LLM(model, threads=1)
    assert second.load_prefix(tmp_path / "kv") == saved >= len(first.tokenize(chat_of(3))) - 1
    rows, answer = rows_for(second, chat_of(4))
    assert (rows, answer) == (answer.prompt_tokens - saved, rows_for(LLM(model), chat_of(4))[1])


def test_a_saved_prefix_that_does_not_match_is_refused(model, tiny, tmp_path):
    llm, file = LLM(model), tmp_path / "kv"
    rows_for(llm, chat_of(1))
    llm.save_prefix(chat_of(2)[:-1], file)
    for other in (LLM(tiny), LLM(model, context=2000)):
        with pytest.raises(NoriaError, match="another model, adapter, context"):
            other.load_prefix(file)

    other = shutil.copytree(model, tmp_path / "tuned")
    for weights in other.glob("*.safetensors"):
        stored = weights.read_bytes()
        weights.write_bytes(stored[: -len(stored) // 10] + bytes(-(-len(stored) // 10)))
        shutil.copystat(model / weights.name, weights)
    with pytest.raises(NoriaError, match="another model"):
        LLM(other).load_prefix(file)

    whole = file.read_bytes()
    for place in (0, 9, 26, 31, 40, len(whole) // 2, len(whole) - 1):
        for broken in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            file.write_bytes(broken)
            with pytest.raises(NoriaError, match="kv"):
                (fresh := LLM(model)).load_prefix(file)
            assert rows_for(fresh, chat_of(2))[0] == len(llm.tokenize(chat_of(2)))
