"""Whole runs: what they leave, and how they stop and go on."""

import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from safetensors.torch import load_file

import adapters
import noria
from adapters import WEIGHTS
from batches import rows_in, write_rows
from checkpoints import write_safetensors
from noria import DivergedError, NoriaError
from noria.sizes import GiB
from shapes import SHAPES, qwen3_moe_config
from support import (
    NORIA,
    assert_refused,
    json_from,
    logits_of,
    reference_model,
    run_noria,
    run_python,
    some_tokens,
)

OPTIONS = {
    "rank": 4,
    "learning_rate": 0.01,
    "batch_size": 3,
    "epochs": 2,
    "validation": 0.2,
    "validate_every": 4,
}


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", str(value))]


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    rows = [{"prompt": f"{a} and {b}", "completion": f"make {a + b}"} for a in range(6) for b in range(5)]
    return write_rows(tmp_path_factory.mktemp("data") / "sums.jsonl", rows)


@pytest.fixture(scope="module")
def finished(tiny, sums, tmp_path_factory):
    return noria.train(tiny, sums, tmp_path_factory.mktemp("run"), **OPTIONS)


def checkpoints_in(folder):
    return sorted(int(path.name.partition("-")[2]) for path in folder.glob("checkpoint-*"))


def losses_in(folder):
    return [
        {key: value for key, value in entry.items() if key != "seconds"}
        for entry in rows_in(folder / "log.jsonl")
    ]


def test_a_run_leaves_an_adapter_a_log_and_a_plot(tiny, finished):
    folder, log = finished.adapter, losses_in(finished.adapter)
    held_out = {entry["step"]: entry["validation_loss"] for entry in log if "validation_loss" in entry}
    assert list(held_out) == [0, 4, 8, 12, 16] and held_out[16] == finished.validation_loss < held_out[0] - 1
    assert [entry["step"] for entry in log if "loss" in entry] == list(range(1, 17))
    best = min(held_out, key=held_out.get)
    assert finished.best_checkpoint == folder / f"checkpoint-{best}" and checkpoints_in(folder) == sorted(
        {best, 16}
    )
    assert (folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    tokens = some_tokens(40)
    theirs = logits_of(adapters.with_peft(reference_model(tiny), folder), tokens)
    np.testing.assert_allclose(noria.LLM(tiny, adapter=folder).logits(tokens), theirs, atol=0.02)


def test_the_rate_rises_and_falls(tiny, sums, tmp_path):
    noria.train(
        tiny, sums, tmp_path, steps=8, warmup=0.375, schedule="linear", learning_rate=1e-3, validation=0
    )
    rates = [entry["learning_rate"] for entry in losses_in(tmp_path)]
    assert rates == pytest.approx([0.25e-3, 0.5e-3, 0.75e-3, 1e-3, 0.8e-3, 0.6e-3, 0.4e-3, 0.2e-3])


def test_the_best_checkpoint_outlives_worse_ones(tiny, tmp_path):
    noise = np.random.default_rng(0)
    data = write_rows(
        tmp_path / "noise.jsonl", [{"text": "".join(noise.choice(list("abcdefgh"), 12))} for _ in range(8)]
    )
    result = noria.train(
        tiny, data, tmp_path / "out", steps=60, learning_rate=0.02, validation=0.5, validate_every=6
    )
    best, last = checkpoints_in(result.adapter)
    assert last == 60 and result.best_checkpoint.name == f"checkpoint-{best}"
    assert result.best_validation_loss < result.validation_loss


def start(tiny, sums, out, *more):
    command = [*NORIA, "train", tiny, sums, "--out", out, *flags(OPTIONS), *more]
    return subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def stop_once_logged(process, out, lines, number):
    while process.poll() is None and not (
        (log := out / "log.jsonl").exists() and log.read_text().count("\n") >= lines
    ):
        time.sleep(0.0005)
    process.send_signal(number)
    return process.communicate()[1]


def test_kills_and_other_budgets_change_no_bit(tiny, sums, finished, tmp_path):
    budgets = [["--threads", "1"], ["--memory", "200M"], ["--threads", "3"], [], ["--memory", "1G"]]
    for lines, more in zip([2, 5, 9, 14, 20], budgets, strict=True):
        process = start(tiny, sums, tmp_path, "--checkpoint-minutes", "0", *more)
        stop_once_logged(process, tmp_path, lines, signal.SIGKILL)
        assert process.returncode in (-signal.SIGKILL, 0)
    assert json_from("train", tiny, sums, "--out", tmp_path, *flags(OPTIONS))["steps"] == 16
    assert (tmp_path / WEIGHTS).read_bytes() == (finished.adapter / WEIGHTS).read_bytes()
    assert losses_in(tmp_path) == losses_in(finished.adapter)
    assert checkpoints_in(tmp_path) == checkpoints_in(finished.adapter)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_saves_every_finished_step(tiny, sums, tmp_path, number, status):
    process = start(tiny, sums, tmp_path, "--steps", "100000", "--validation", "0")
    said = stop_once_logged(process, tmp_path, 3, number)
    last = losses_in(tmp_path)[-1]["step"]
    assert (
        process.returncode == status and checkpoints_in(tmp_path) == [last] and f"checkpoint-{last}" in said
    )
    assert not (tmp_path / WEIGHTS).exists()


def test_a_damaged_checkpoint_is_passed_over(tiny, sums, finished, tmp_path, capsys):
    folder = shutil.copytree(finished.adapter, tmp_path / "run")
    path = folder / "checkpoint-16" / "optimizer.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(NoriaError, match=r"every checkpoint in .* is damaged"):
        noria.train(tiny, sums, folder, **OPTIONS)
    assert "checkpoint-16 is damaged" in capsys.readouterr().err and path.exists()


@pytest.mark.parametrize(
    ("change", "name"), [({"rank": 2}, "--alpha"), ({"seed": 1}, "--seed"), ({"raw": True}, "the data")]
)
def test_another_run_does_not_overwrite_one(tiny, sums, finished, tmp_path, change, name):
    folder = shutil.copytree(finished.adapter, tmp_path / "run")
    with pytest.raises(NoriaError, match=f"{name} changed since"):
        noria.train(tiny, sums, folder, **OPTIONS | change)
    assert (folder / WEIGHTS).read_bytes() == (finished.adapter / WEIGHTS).read_bytes()
    noria.train(tiny, sums, folder, restart=True, **OPTIONS | change)
    assert (folder / WEIGHTS).read_bytes() != (finished.adapter / WEIGHTS).read_bytes()


def test_other_peoples_files_are_safe(tiny, sums, finished, tmp_path):
    adapter = adapters.random_adapter(tiny, tmp_path / "adapter")
    for out, more, cause in [
        (adapter, {}, "not from a run of Noria"),
        (tiny, {}, "holds a model"),
        (sums, {}, "is a file"),
        (finished.adapter, {"adapter": finished.best_checkpoint}, "lies in the folder"),
    ]:
        with pytest.raises(NoriaError, match=cause):
            noria.train(tiny, sums, out, restart=True, **more)


def test_divergence_keeps_the_last_good_checkpoint(tiny, sums, tmp_path):
    options = {"learning_rate": 3, "weight_decay": 1e3, "schedule": "constant", "validation": 0, "steps": 50}
    with pytest.raises(DivergedError, match=r"not finite after step .* last good checkpoint is") as caught:
        noria.train(tiny, sums, tmp_path, checkpoint_minutes=0, **options)
    good = tmp_path / f"checkpoint-{checkpoints_in(tmp_path)[0]}"
    assert f"{good}." in str(caught.value) and not (tmp_path / WEIGHTS).exists()
    assert all(value.isfinite().all() for value in load_file(good / WEIGHTS).values())


def test_going_on_from_an_adapter(tiny, sums, finished, tmp_path):
    options = {name: value for name, value in OPTIONS.items() if name != "rank"}
    noria.train(tiny, sums, tmp_path, adapter=finished.adapter, steps=1, **options)
    assert losses_in(tmp_path)[0]["validation_loss"] == finished.validation_loss
    with pytest.raises(NoriaError, match="has its own rank"):
        noria.train(tiny, sums, tmp_path, adapter=finished.adapter, rank=4)


def test_a_compressed_base_trains_an_adapter_for_the_original(wide, sums, tmp_path):
    done = json_from("train", wide, sums, "--out", tmp_path, "--compression", "4bit", *flags(OPTIONS))
    assert json.loads((tmp_path / "adapter_config.json").read_text())["base_model_name_or_path"] == str(wide)
    base, tuned = (
        noria.LLM(wide, adapter=own).score(("[user] 2 and 2</s>[assistant]", " make 4"))
        for own in (None, tmp_path)
    )
    assert done["steps"] == 16 and sum(tuned.logprobs) > sum(base.logprobs) + 5


STEPS = """
import hashlib, json, sys, noria
model, out, memory, length, rows = *sys.argv[1:3], *map(int, sys.argv[3:])
before = noria._core.resident_memory()
trainer = noria.Trainer(model, memory=memory, max_length=length, step_tokens=length * rows)
for step in range(2):
    trainer.step([[(step + row * 31 + i * i) % 300 for i in range(length - row)] for row in range(rows)])
trainer.save(out)
print(json.dumps({
    "digest": hashlib.sha256(open(out + "/adapter_model.safetensors", "rb").read()).hexdigest(),
    "share": (noria._core.peak_resident_memory() - before) / memory,
    "read": trainer.last.bytes_read,
    "holds": trainer.plan.holds_layers,
    "rows": trainer.plan.pass_rows, "spilled": trainer.plan.spilled_bytes,
}))
"""


def stepped(model, spare, out, length=100, rows=5):
    """Two steps, with this much more than the least budget."""
    least = noria.Trainer(model, max_length=length, step_tokens=length * rows).plan.minimum_memory_bytes
    found = json.loads(run_python(STEPS, *map(str, (model, out, least + spare, length, rows))).stdout)
    assert found["share"] <= 1
    return found


def test_the_budget_changes_only_the_reads(medium, tmp_path):
    least, held, roomy = (stepped(medium, memory, tmp_path) for memory in (0, 80 << 20, 2 * GiB))
    size = noria.LLM(medium).plan.weight_bytes
    assert least["digest"] == held["digest"] == roomy["digest"]
    assert not least["holds"] and least["rows"] < 110 and least["spilled"] and least["read"] > 10 * size
    assert held["holds"] and held["rows"] < 490 and size < held["read"] < 2 * size
    assert roomy["read"] == 0 == roomy["spilled"]


def test_the_budget_changes_no_bit_with_experts(tmp_path):
    model = write_safetensors(tmp_path / "m", qwen3_moe_config(256, 256, 4, 4, 300) | {"num_experts": 48})
    results = [
        stepped(model, memory, tmp_path / "out", length=40) for memory in (0, 20 << 20, 60 << 20, 2 * GiB)
    ]
    assert len({result["digest"] for result in results}) == 1
    assert results[0]["read"] > results[2]["read"] > results[3]["read"] == 0


def test_70b_plans_in_4g(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES["70b"]))
    command = ["plan", tmp_path, "--train", "--max-length", 512, "--memory", "4G"]
    on_cpu, on_card = json_from(*command), json_from(*command, "--device", "cuda", "--vram", "4G")
    assert on_cpu["trained_parameters"] == 207_093_760 and on_cpu["holds_layers"]
    assert on_card["device"] == "cuda:0" and on_card["minimum_vram_bytes"] < 4 * GiB
    least = on_cpu["minimum_memory_bytes"] >> 20
    assert run_noria(*command[:-1], f"{least}M").returncode == 0
    assert_refused(run_noria(*command[:-1], f"{least - 1}M"), f"the least that will do is {least}M")
