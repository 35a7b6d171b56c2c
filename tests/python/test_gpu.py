"""The GPU through the command line and Python. The card is the stand-in, which scripts/test builds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import adapters
import noria
from checkpoints import write_safetensors
from families import CASES
from noria.sizes import GiB
from shapes import SHAPES, qwen3_moe_config
from support import ROOT, Reference, assert_refused, json_from, run_noria, run_python, save_model, some_tokens

STAND_IN = ROOT / "build/native/tests/cuda_stand_in"


def package_with(module, folder):
    """The environment in which `noria` has another build of its core, and finds the stand-in's driver."""
    if not (STAND_IN / module).exists():
        pytest.skip("needs the build that scripts/test makes")
    shutil.copytree(Path(noria.__file__).parent, folder / "noria")
    shutil.copytree(STAND_IN / module, folder / "noria", dirs_exist_ok=True)
    return {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(STAND_IN)}


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return package_with("on_stand_in", tmp_path_factory.mktemp("card"))


@pytest.mark.parametrize("capability", ["75", "86"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_logits_match_transformers(card, tmp_path, family, dtype, capability):
    tokens = some_tokens(70)
    script = (
        "import sys, numpy, noria\n"
        f"models = [noria.LLM(sys.argv[1], device='cuda', pass_rows=rows) for rows in (7, 70)]\n"
        f"numpy.save(sys.argv[1] + '/logits', [model.logits({tokens}) for model in models])"
    )
    run_python(script, save_model(tmp_path, family, dtype), **card, NORIA_STAND_IN_CAPABILITY=capability)
    reference = Reference(tmp_path, tokens, dtype)
    for logits in np.load(tmp_path / "logits.npy"):
        assert reference.tolerances_from(logits) < 1


# Together these have every part of a layer, and each kind of format.
ON_THE_CARD = ["gemma2", "phi", "chatglm", "baichuan-alibi", "internlm2", "llama4", "qwen3_next"]
ON_THE_CARD += ["fp8-deepseek_v3", "mxfp4-gpt_oss"]


@pytest.mark.parametrize("name", ON_THE_CARD)
def test_each_part_of_a_layer(card, tmp_path, name):
    """With the least VRAM, which leaves weights and KV in RAM, and with all that the model can use."""
    expected = CASES[name](tmp_path)
    script = (
        "import sys, numpy, noria\n"
        f"options = {expected.options} | dict(device='cuda')\n"
        "roomy = noria.LLM(sys.argv[1], pass_rows=146, **options)\n"
        "tight = noria.LLM(sys.argv[1], vram=roomy.plan.minimum_vram_bytes, **options)\n"
        "assert roomy.plan.bus_bytes_per_token == 0 == tight.plan.vram_kv_bytes\n"
        f"numpy.save(sys.argv[1] + '/logits', [model.logits({expected.tokens}) for model in (roomy, tight)])"
    )
    run_python(script, tmp_path, **card)
    for logits in np.load(tmp_path / "logits.npy"):
        assert expected.tolerances_from(logits) < 1


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss", "deepseek_v3", "qwen3_next"])
def test_spilled_and_saved_kv(card, tmp_path, name):
    """All memory that the host can spare is taken away in mid-answer, which sends the KV to the disk."""
    tokens = CASES[name](tmp_path).tokens
    script = (
        "import sys, noria\n"
        "first, second = (noria.LLM(sys.argv[1], device='cuda', draft='none') for _ in range(2))\n"
        f"tokens, file = {tokens}, sys.argv[1] + '/kv'\n"
        "first.generate(tokens[:140], max_tokens=1)\n"
        "assert first._driver._engine.save_prefix(tokens, file) == second.load_prefix(file) == 140\n"
        "room = second.plan.memory_bytes - second.plan.minimum_memory_bytes\n"
        "while not second.stats.spilled_bytes: second._driver._engine.make_room(room := room + 2048)\n"
        "kept, spilled = (llm.score((tokens[:141], tokens[141:])).logprobs for llm in (first, second))\n"
        "assert second.stats.reused_tokens >= 128\n"
        "print(max(abs(a - b) for a, b in zip(kept, spilled)))"
    )
    assert float(run_python(script, tmp_path, **card).stdout) < 0.01


def test_experts_come_from_all_three_tiers(card, tmp_path):
    write_safetensors(tmp_path, qwen3_moe_config(256, 256, 2, 4, 300) | {"num_experts": 48})
    least = json_from("plan", tmp_path, "--device", "cuda", **card)
    budgets = [
        "--vram",
        least["minimum_vram_bytes"] + (20 << 20),
        "--memory",
        least["minimum_memory_bytes"] + (14 << 20),
    ]
    plan = json_from("plan", tmp_path, "--device", "cuda", *budgets, **card)
    on_card, cached = plan["vram_expert_bytes"], plan["expert_cache_bytes"]
    assert min(on_card, cached, plan["expert_bytes"] - on_card - cached) > 0
    command = ["run", tmp_path, "1 2 3", "--max-tokens", 6]
    answer = json_from(*command, "--device", "cuda", *budgets, **card)["token_ids"]
    assert (
        answer
        == json_from(*command, "--device", "cpu")["token_ids"]
        == json_from(*command, *budgets[:2], **card)["token_ids"]
    )


@pytest.mark.parametrize("options", [{}, {"NORIA_CUDA_TURING": 1, "NORIA_STAND_IN_CAPABILITY": 80}])
def test_a_real_model_answers_from_all_three_tiers(card, smollm, options):
    least = json_from("plan", smollm, "--device", "cuda", **card)
    budgets = [
        "--vram",
        least["minimum_vram_bytes"] + (90 << 20),
        "--memory",
        least["minimum_memory_bytes"] + (90 << 20),
    ]
    plan = json_from("plan", smollm, "--device", "cuda", *budgets, **card)
    assert min(plan["vram_resident_bytes"], plan["resident_bytes"], plan["read_bytes_per_token"]) > 0
    prompt = "The capital of Germany is Berlin. The capital of France is"
    answer = json_from(
        "run", smollm, prompt, "--raw", "--max-tokens", 1, "--device", "cuda", *budgets, **card, **options
    )
    assert answer["text"] == " Paris"


def test_auto_uses_the_card_and_the_commands_describe_it(card, tiny):
    command = ["run", tiny, "Hi", "--max-tokens", 4]
    assert (
        json_from(*command, **card)["token_ids"]
        == json_from(*command, "--device", "cpu", **card)["token_ids"]
    )
    assert "Stand-in card" in run_noria("plan", tiny, **card).stdout
    assert "waiting for the bus" in run_noria(*command, "--profile", **card).stderr
    measured = json_from("bench", tiny, "--prompt-tokens", 16, "--max-tokens", 2, **card)
    assert measured["device"] == "cuda:0" and measured["limits"]["card"]["bus_bytes_per_s"] > 0


def test_auto_stays_on_the_cpu_when_the_budget_cannot_hold_cuda(card, tiny):
    assert json_from("plan", tiny, "--memory", "200M", **card)["device"] == "cpu"


def test_without_a_card(tiny):
    done = run_noria("run", tiny, "Hi", "--max-tokens", 0)
    assert (done.returncode, "cannot be used" in done.stderr) == (0, False)
    assert_refused(
        run_noria("run", tiny, "Hi", "--device", "cuda", "--vram", "4G"), "cannot use the device cuda"
    )
    assert_refused(run_noria("plan", tiny, "--device", "cuda"), "give --vram")
    assert_refused(run_noria("plan", tiny, "--device", "cuda:x"), "auto, cpu, cuda or cuda:N")


@pytest.mark.parametrize("problem", ["compute capability 6.1", "built without CUDA"])
def test_an_unusable_card_is_named_once(card, tiny, tmp_path, problem):
    too_old = card | {"NORIA_STAND_IN_CAPABILITY": "61"}
    environment = too_old if "6.1" in problem else package_with("without_cuda", tmp_path)
    script = "import sys, noria\nfor _ in range(2): print(noria.LLM(sys.argv[1]).plan.device)"
    done = run_python(script, tiny, **environment)
    assert done.stdout == "cpu\ncpu\n"
    assert done.stderr.count("Stand-in card") == 1 and problem in done.stderr
    assert_refused(run_noria("run", tiny, "Hi", "--device", "cuda", **environment), "Stand-in card", problem)


@pytest.mark.parametrize("shape", ["70b", "405b"])
def test_the_largest_shapes_are_planned_into_a_small_card_that_is_not_here(tmp_path, shape):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[shape]))
    options = ["plan", tmp_path, "--device", "cuda", "--vram", "2G", "--memory", "16G"]
    plan = json_from(*options)
    assert plan["card_is_assumed"] and plan["minimum_vram_bytes"] < plan["vram_bytes"] == 2 * GiB
    assert plan["bus_bytes_per_token"] == plan["resident_bytes"] + plan["read_bytes_per_token"]
    assert "assumed" in run_noria(*options).stdout


@pytest.mark.parametrize("name", [*ON_THE_CARD, "gpt2"])
def test_training_and_adapters(card, tmp_path, name):
    """The CPU's gradients, which other tests hold against peft's, are the reference."""
    model = save_model(tmp_path / "m", "gpt2", torch.bfloat16) if name == "gpt2" else tmp_path / "m"
    tokens = some_tokens(30) if name == "gpt2" else CASES[name](model).tokens[:30]
    adapter = adapters.random_adapter(model, tmp_path / "adapter", 0.01)
    batch = adapters.batch_of(tokens)
    script = (
        "import sys, numpy, noria\n"
        "options = dict(adapter=sys.argv[2], device='cuda')\n"
        "least = noria.Trainer(sys.argv[1], max_length=30, **options).plan.minimum_vram_bytes\n"
        "trainer = noria.Trainer(sys.argv[1], clip=0, max_length=30, vram=least, **options)\n"
        f"print(trainer.step(*{batch}))\n"
        "trainer.save(sys.argv[3], optimizer=True)\n"
        f"numpy.save(sys.argv[3] + '/logits', noria.LLM(sys.argv[1], **options).logits({tokens}))"
    )
    found = float(run_python(script, model, adapter, tmp_path / "card", **card).stdout)
    loss, gradients = adapters.noria_gradients(model, adapter, tmp_path / "cpu", *batch)
    assert found == pytest.approx(loss, rel=0.005)
    assert adapters.worst_error(adapters.saved_gradients(tmp_path / "card"), gradients) < 0.05
    tuned, base = (noria.LLM(model, adapter=own).logits(tokens) for own in (adapter, None))
    assert np.abs(np.load(tmp_path / "card/logits.npy") - tuned).mean() < np.abs(base - tuned).mean() / 2
