"""What each source of drafts gains, what it costs in memory, and when it is refused."""

import os
import re
import shutil

import pytest

from families import CASES
from noria import LLM, NoriaError, drafts
from noria.settings import EngineSettings
from noria.sizes import MiB
from shapes import SHAPES
from support import assert_refused, edit_json, json_from, run_noria, save_model

QUESTION = "Explain how a water wheel works."


def streaming_budget(model, share):
    plan = EngineSettings().plan(model)
    return int(plan.minimum_memory_bytes + share * plan.weight_bytes)


def tokens_per_pass(llm):
    return llm.stats.decode.tokens / llm.stats.decode.passes


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_a_real_model_foretells_itself(smollm, temperature):
    options = {"max_tokens": 60, "temperature": temperature, "seed": 1, "end_tokens": []}
    llm = LLM(smollm, memory=streaming_budget(smollm, 0.45), draft="self", draft_rows=24)
    assert llm.generate(QUESTION, **options) == LLM(smollm, draft="none").generate(QUESTION, **options)
    assert llm.stats.draft == "self" and tokens_per_pass(llm) > 3


def test_lookup_copies_from_the_prompt(smollm):
    text = "The wheel turns, the buckets rise, and the river is carried to the fields. " * 3 + "The wheel"
    llm = LLM(smollm, draft="lookup", draft_rows=12)
    options = {"raw": True, "max_tokens": 30}
    assert llm.generate(text, **options) == LLM(smollm, draft="none").generate(text, **options)
    assert tokens_per_pass(llm) > 4


def test_a_draft_with_the_same_noise_is_always_right(tiny):
    llm = LLM(tiny, draft=tiny, draft_rows=1)
    options = {"max_tokens": 41, "end_tokens": [], "seed": 1}
    assert llm.generate([5], temperature=0.3, **options) != LLM(tiny).generate([5], temperature=0, **options)
    assert (llm.stats.decode.passes, llm.stats.decode.accepted) == (20, 20)


def test_a_stop_string_inside_accepted_drafts_ends_the_answer_there(smollm):
    options = {"max_tokens": 40, "stop": "of France is"}
    question = "What is the capital of France?"
    drafted = LLM(smollm, draft=smollm, draft_rows=20).generate(question, **options)
    assert drafted == LLM(smollm, draft="none").generate(question, **options)
    assert drafted.text == "The capital "


@pytest.mark.parametrize("draft", ["auto", "self", "lookup"])
def test_the_budget_holds_while_drafting(smollm, draft):
    budget = streaming_budget(smollm, 0.4)
    stats = json_from("run", smollm, QUESTION, "--memory", budget, "--draft", draft, "--max-tokens", 150)
    assert stats["stats"]["peak_memory_bytes"] <= budget


@pytest.mark.parametrize("source", ["self", "model"])
def test_a_draft_that_cannot_fit_names_the_budget_that_will_do(smollm, source):
    command = ["run", smollm, QUESTION, "--max-tokens", 30, "--draft", source if source == "self" else smollm]
    refused = run_noria(*command, "--memory", streaming_budget(smollm, 0))
    assert_refused(refused, "has no room for")
    least = int(re.search(r"will do is (\d+)M", refused.stderr)[1]) * MiB
    stats = json_from(*command, "--memory", least)["stats"]
    assert stats["draft"] == source and stats["peak_memory_bytes"] <= least


def test_a_short_answer_builds_no_draft(smollm):
    llm = LLM(smollm, memory=streaming_budget(smollm, 0.45), draft="auto")
    llm.generate(QUESTION, max_tokens=3)
    assert llm.stats.draft == "lookup"


def test_a_model_in_memory_does_not_draft_for_itself(smollm):
    llm = LLM(smollm, draft="self")
    llm.generate(QUESTION, max_tokens=8)
    assert llm.stats.decode.drafted == 0


def test_another_vocabulary_is_refused(tiny, own_tiny, smollm, tmp_path):
    with pytest.raises(NoriaError, match="vocabulary"):
        LLM(smollm, draft=tiny)
    with pytest.raises(NoriaError, match="vocabulary of 600 tokens"):
        LLM(tiny, draft=save_model(tmp_path / "other", vocab_size=600))
    words = own_tiny / "tokenizer.json"
    words.write_text(re.sub(r'"([A-Za-z])": (\d+)', r'"\1\1": \2', words.read_text()))
    with pytest.raises(NoriaError, match="vocabulary is not the model's"):
        LLM(tiny, draft=own_tiny)


@pytest.mark.parametrize(
    ("draft", "phrase"), [("slef", "not one of auto"), (None, "must be"), ("./no", "no")]
)
def test_a_bad_draft_is_named(tiny, draft, phrase):
    with pytest.raises(NoriaError, match=phrase):
        LLM(tiny, draft=draft)


def test_a_mixture_cannot_draft_for_itself(tmp_path):
    CASES["mixtral"](tmp_path)
    with pytest.raises(NoriaError, match="mixture of experts"):
        LLM(tmp_path, draft="self")


def test_a_small_model_is_suggested_but_not_downloaded(tmp_path):
    edit_json(tmp_path / "config.json", **SHAPES["70b"])
    hub = tmp_path / "hub"
    done = run_noria("plan", tmp_path, "--memory", "8G", HF_HUB_CACHE=hub, HF_HUB_OFFLINE=1)
    assert "--draft meta-llama/Llama-3.2-1B-Instruct" in done.stdout
    assert not list(hub.glob("models*"))


def test_auto_uses_a_suggested_model_once_it_is_whole_in_the_cache(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "suggested_model", lambda _: "some/small")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repo = tmp_path / "models--some--small"
    snapshot = shutil.copytree(tiny, repo / "snapshots" / ("a" * 40))
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("a" * 40)

    def source():
        llm = LLM(tiny, draft_rows=4)
        llm.generate([5], max_tokens=9, end_tokens=[])
        return llm.stats.draft

    assert source() == "model"
    opened = LLM(tiny, draft_rows=4, max_tokens=9)
    shard = next(snapshot.glob("*.safetensors"))
    for file in snapshot.glob("*.safetensors"):
        os.truncate(file, 5000)
    assert opened.generate([5]) == LLM(tiny, draft="none").generate([5], max_tokens=9)
    assert opened.stats.draft == source() == "lookup"
    shard.unlink()
    assert source() == "lookup"
