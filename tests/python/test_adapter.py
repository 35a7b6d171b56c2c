"""Running a PEFT LoRA."""

import shlex
import shutil

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

import mock_hub
from adapters import WEIGHTS, random_adapter
from batches import batch, rows_in, write_rows
from families import CASES
from noria import LLM, NoriaError
from support import (
    TINY_LLAMA,
    assert_refused,
    edit_json,
    json_from,
    logits_of,
    reference_model,
    run_noria,
    save_model,
    some_tokens,
)

TOKENS = some_tokens(50)
GREEDY = ["--temperature", "0", "--max-tokens", "8"]


def made_by_peft(model, folder, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "init_lora_weights": False, "r": 3} | settings)
    tuned = peft.get_peft_model(model, config).eval()
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data = weight.data.to(dtype).float()
    tuned.save_pretrained(folder)
    save_file(
        {name: value.to(dtype) for name, value in load_file(folder / WEIGHTS).items()}, folder / WEIGHTS
    )
    return tuned


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    made_by_peft(reference_model(tiny), folder, target_modules=["q_proj", "o_proj", "down_proj"])
    return folder


@pytest.fixture
def own_adapter(adapter, tmp_path):
    return shutil.copytree(adapter, tmp_path / "适配 copy")


def assert_runs_as(tuned, model, folder, tokens=TOKENS):
    theirs = logits_of(tuned, tokens)
    base, found = (LLM(model, adapter=own).logits(tokens) for own in (None, folder))
    assert np.abs(found - theirs).mean() < np.abs(base - theirs).mean() / 30


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear"},
        {"use_rslora": True, "lora_dropout": 0.3, "dtype": torch.bfloat16},
        {"rank_pattern": {"q_proj": 7}, "alpha_pattern": {r"^model\.layers.1.self_attn.v_proj": 20}},
        {"layers_to_transform": [1], "target_modules": ["down_proj"], "dtype": torch.float16},
        {"target_modules": r".*\.0\.mlp\..*_proj"},
    ],
)
def test_pefts_settings(tiny, tmp_path, settings):
    assert_runs_as(made_by_peft(reference_model(tiny), tmp_path, **settings), tiny, tmp_path)


@pytest.mark.parametrize(
    ("name", "targets"),
    [("gemma3", ["q_proj"]), ("qwen3_next", ["in_proj_qkvz", "out_proj"]), ("qwen3_5", "all-linear")],
)
def test_vision_towers_and_linear_attention(tmp_path, name, targets):
    expected = CASES[name](tmp_path / "m")
    tuned = made_by_peft(expected.model, tmp_path / "a", target_modules=targets, lora_alpha=1)
    assert_runs_as(tuned, tmp_path / "m", tmp_path / "a", expected.tokens)


@pytest.mark.parametrize(
    "name", ["mixtral", "qwen3_moe", "qwen3_vl_moe", "deepseek_v3", "gpt_oss", "llama4_text"]
)
@pytest.mark.parametrize("parameters", [["down_proj"], ["gate_up_proj", "down_proj"]])
def test_stacks_of_experts(tmp_path, name, parameters):
    expected = CASES[name](tmp_path / "m")
    settings = {
        "target_parameters": [f"experts.{parameter}" for parameter in parameters],
        "target_modules": [],
    }
    if len(parameters) > 1:
        settings["rank_pattern"] = {r".*\.gate_up_proj": 5}
    tuned = made_by_peft(expected.model, tmp_path / "a", lora_alpha=1, **settings)
    assert_runs_as(tuned, tmp_path / "m", tmp_path / "a", expected.tokens[:20])


def test_a_pickled_adapter(tiny, adapter, own_adapter):
    torch.save(load_file(own_adapter / WEIGHTS), own_adapter / "adapter_model.bin")
    (own_adapter / WEIGHTS).unlink()
    np.testing.assert_array_equal(*(LLM(tiny, adapter=own).logits(TOKENS) for own in (adapter, own_adapter)))


def test_bits_ignore_threads_chunks_and_drafts(tiny, adapter):
    whole = LLM(tiny, adapter=adapter, draft="none")
    for threads, rows in [(1, 1), (3, 7)]:
        cut = LLM(tiny, adapter=adapter, threads=threads, pass_rows=rows, draft="lookup")
        np.testing.assert_array_equal(cut.logits(TOKENS), whole.logits(TOKENS))
        answers = [llm.generate(TOKENS * 2, max_tokens=20, seed=1).token_ids for llm in (cut, whole)]
        assert answers[0] == answers[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dora": True},
        {"bias": "all"},
        {"lora_bias": True},
        {"modules_to_save": ["lm_head"]},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 1], [0, 2]]},
        {"peft_type": "IA3"},
        {"task_type": "SEQ_CLS"},
        {"alpha_pattern": {".*q_proj": 1}},
        {"a_new_setting": 3},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_settings_that_noria_lacks_are_refused_by_name(tiny, own_adapter, settings):
    edit_json(own_adapter / "adapter_config.json", **settings)
    with pytest.raises(NoriaError, match=next(iter(settings))):
        LLM(tiny, adapter=own_adapter)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding")
def test_an_adapted_head_is_refused(tiny, tmp_path):
    made_by_peft(reference_model(tiny), tmp_path, target_modules=["q_proj", "lm_head"])
    with pytest.raises(NoriaError, match="lm_head"):
        LLM(tiny, adapter=tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_size": 72}, "takes 78 inputs to 132 outputs, and this model's takes 72"),
        ({"num_hidden_layers": 3}, "no weights for model.layers.2"),
        ({"num_hidden_layers": 1}, "has the tensor base_model.model.model.layers.1"),
        ({"vocab_size": TINY_LLAMA["vocab_size"] + 1}, "their last norms differ"),
    ],
)
def test_a_wrong_base_is_refused(tiny, adapter, tmp_path, change, cause):
    other = save_model(tmp_path / "other", **change)
    ours = random_adapter(tiny, tmp_path / "ours")
    edit_json(ours / "adapter_config.json", base_model_name_or_path="somewhere/else")
    for folder in (adapter, ours):
        with pytest.raises(NoriaError, match=cause):
            LLM(other, adapter=folder)


def test_an_adapter_given_as_the_model_prints_a_command_that_works(tiny, own_adapter):
    refused = run_noria("run", own_adapter, "it's me", *GREEDY)
    assert_refused(refused, "is a LoRA adapter, not a model; run: noria run")
    command = shlex.split(refused.stderr.partition("run: noria ")[2])
    expected = LLM(tiny, adapter=own_adapter).generate("it's me", temperature=0, max_tokens=8)
    assert json_from(*command)["token_ids"] == expected.token_ids
    with pytest.raises(NoriaError, match="is a LoRA adapter; give the model"):
        LLM(own_adapter)


@pytest.fixture
def hub(adapter, tmp_path, monkeypatch):
    yield from mock_hub.serving(adapter, tmp_path / "home", monkeypatch)


def test_an_adapter_on_the_hub(tiny, adapter, hub):
    assert_refused(run_noria("run", "org/model", "Hi"), f"noria run {tiny} Hi --adapter org/model")
    answers = [
        json_from("run", tiny, "Hi", "--adapter", own, *GREEDY)["token_ids"] for own in ("org/model", adapter)
    ]
    assert answers[0] == answers[1] != json_from("run", tiny, "Hi", *GREEDY)["token_ids"]


def test_saved_kv_never_crosses_adapters(tiny, adapter, tmp_path):
    messages = [{"role": "user", "content": "Some words to keep. " * 4}]
    tuned = LLM(tiny, adapter=adapter)
    tuned.chat(messages, max_tokens=1)
    assert (
        tuned.save_prefix(messages, tmp_path / "kv")
        == LLM(tiny, adapter=adapter).load_prefix(tmp_path / "kv")
        > 0
    )
    for other in (None, random_adapter(tiny, tmp_path / "other")):
        with pytest.raises(NoriaError, match="of another model, adapter"):
            LLM(tiny, adapter=other).load_prefix(tmp_path / "kv")


def test_a_batch_job_keeps_to_its_adapter(tiny, adapter, tmp_path):
    job = [tiny, write_rows(tmp_path / "in.jsonl", [{"prompt": "Hi"}] * 2), tmp_path / "out.jsonl", *GREEDY]
    batch(*job, "--adapter", adapter, "--limit", 1)
    assert (
        rows_in(job[2])[0]["text"]
        == LLM(tiny, adapter=adapter).generate("Hi", temperature=0, max_tokens=8).text
    )
    assert_refused(run_noria("batch", *job), "--adapter changed")


def test_plan_and_compare_take_one(wide, tmp_path):
    adapter = random_adapter(wide, tmp_path / "adapter")
    assert json_from("plan", wide, "--adapter", adapter)["adapter_bytes"] == sum(
        value.nbytes for value in load_file(adapter / WEIGHTS).values()
    )
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Hi"}])
    command = [
        "compare",
        wide,
        prompts,
        "--out",
        tmp_path / "page.html",
        "--levels",
        "full,8bit",
        "--max-tokens",
        6,
    ]
    tuned, base = (json_from(*command, *more)["levels"][1] for more in (["--adapter", adapter], []))
    assert tuned["kl_divergence"] != base["kl_divergence"]


def test_an_adapters_own_chat_template_is_used(tiny, own_adapter):
    (own_adapter / "chat_template.jinja").write_text("{{ messages[0].content }}")
    llm = LLM(tiny, adapter=own_adapter)
    assert llm.tokenize("Hi") == llm.tokenizer.encode("Hi", False)
