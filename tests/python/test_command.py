"""The `noria` command as a process: its output, its memory, and how it ends."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest

from checkpoints import write_safetensors
from noria import LLM, NoriaError
from noria.sizes import GiB, MiB
from shapes import SHAPES
from support import NORIA, assert_refused, edit_json, json_from, run_noria, run_python, save_model

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc")


def least_memory(model):
    return json_from("plan", model)["minimum_memory_bytes"]


def test_the_answer_goes_to_standard_output_and_the_rest_to_standard_error(tiny):
    options = {"max_tokens": 9, "temperature": 0.8, "top_k": 9, "top_p": 0.9, "min_p": 0.01, "seed": 4}
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    done = run_noria("run", tiny, "Hi", "--system", "Be brief.", "--think", "off", "--profile", *flags)
    assert done.stdout == LLM(tiny).generate("Hi", system="Be brief.", think=False, **options).text + "\n"
    for phrase in ("cut short at 9 tokens", "disk", "arithmetic", "waiting", "the limit"):
        assert phrase in done.stderr


def test_a_real_answer_is_the_same_in_less_memory_than_the_model(smollm):
    question = ["run", smollm, "What is the capital of France?", "--max-tokens", 12, "--profile"]
    roomy, tight = json_from(*question), json_from(*question, "--memory", "200M")
    assert "Paris" in tight["text"] and tight["token_ids"] == roomy["token_ids"]
    assert tight["stats"]["peak_memory_bytes"] <= 200 * MiB < roomy["stats"]["peak_memory_bytes"]
    assert tight["stats"]["bytes_read"] > 3 * roomy["stats"]["bytes_read"]
    assert roomy["profile"]["decode"]["disk_seconds"] == 0 < tight["profile"]["decode"]["disk_seconds"]


@pytest.mark.parametrize("extra", [0, 7 * MiB, 60 * MiB, 200 * MiB])
def test_the_budget_holds_with_the_context_full(medium, extra):
    budget = least_memory(medium) + extra
    context = min(json_from("plan", medium, "--memory", budget)["context"], 1500)
    answer = json_from(
        "run", medium, "17 " * (context - 3), "--memory", budget, "--max-tokens", 3, "--top-p", 0.9
    )
    assert answer["prompt_tokens"] + len(answer["token_ids"]) == context
    assert budget - 100 * MiB < answer["stats"]["peak_memory_bytes"] <= budget


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_the_least_budget_holds_for_real_models(smollm, gpt2, model):
    budget = least_memory(model)
    answer = json_from("run", model, "word " * 200, "--memory", budget, "--max-tokens", 2)
    assert answer["stats"]["peak_memory_bytes"] <= budget


def test_too_small_a_budget_is_refused_with_the_least_that_will_do(medium):
    least = least_memory(medium)
    assert_refused(run_noria("run", medium, "5", "--memory", least - 1), f"will do is {least // MiB}M")
    assert json_from("plan", medium, "--memory", least)["context"] == json_from("plan", medium)["context"]


def test_a_context_too_long_to_list_its_pages_names_the_budget_that_will_do(own_tiny):
    edit_json(own_tiny / "config.json", max_position_embeddings=1 << 24)
    llm = LLM(own_tiny, memory=LLM(own_tiny).plan.minimum_memory_bytes)
    length = llm.plan.context + 50_000
    with pytest.raises(NoriaError, match=f"{length} tokens") as refusal:
        llm.stream([5] * length)
    needed = re.search(r"at least (\d+M)", str(refusal.value))[1]
    assert llm.plan.context >= 1 << 17 and LLM(own_tiny, memory=needed).plan.context > length


def test_the_engine_reads_what_the_plan_says(medium):
    plan = json_from("plan", medium, "--memory", "200M")
    measured = json_from("bench", medium, "--memory", "200M", "--max-tokens", 30, "--prompt-tokens", 16)
    assert measured["decode"]["read_bytes_per_token"] == pytest.approx(plan["read_bytes_per_token"], rel=0.02)
    assert measured["peak_memory_bytes"] <= 200 * MiB
    assert 0 < measured["decode"]["share_of_limit"] < 10


def test_plan_and_bench_print_tables(tiny):
    assert "Read for each token" in run_noria("plan", tiny).stdout
    assert "GFLOP/s" in run_noria("bench").stdout
    assert_refused(run_noria("bench", "--memory", "20M"), "needs a memory budget")
    assert_refused(run_noria("bench", "--threads", "9999"), "limit of 1024")


@pytest.mark.parametrize(
    ("shape", "parameters"), [("8b", 8_030_261_248), ("70b", 70_553_706_496), ("405b", 405_853_388_800)]
)
def test_a_plan_needs_only_the_config(tmp_path, shape, parameters):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[shape]))
    plan = json_from("plan", tmp_path, "--memory", "8G")
    assert (plan["parameters"], plan["weight_bytes"]) == (parameters, 2 * parameters)
    assert plan["resident_bytes"] >= 0.9 * 8 * GiB and plan["minimum_memory_bytes"] < GiB


def test_layers_of_the_largest_shape_run_in_the_least_budget(tmp_path):
    folder = write_safetensors(tmp_path, SHAPES["405b"] | {"num_hidden_layers": 1}, sparse=True)
    budget = least_memory(folder)
    answer = json_from("run", folder, "5 6", "--memory", budget, "--max-tokens", 1)
    assert len(answer["token_ids"]) == 1 and answer["stats"]["peak_memory_bytes"] <= budget < GiB


@linux_only
def test_a_read_error_in_mid_pass(medium, with_fault):
    done = run_noria("run", medium, "5 6", "--memory", "150M", **with_fault("error"))
    assert_refused(done, "model-00001-of-00001.safetensors", "Input/output error")


@linux_only
def test_a_file_system_without_direct_reads(medium, with_fault):
    command = ["run", medium, "5 6", "--memory", "150M", "--max-tokens", 3]
    assert json_from(*command, **with_fault("no-direct"))["token_ids"] == json_from(*command)["token_ids"]


@linux_only
@pytest.mark.parametrize("busy_with", ["disk", "arithmetic"])
@pytest.mark.parametrize("interface", ["command", "python"])
def test_a_long_pass_shows_progress_and_stops_on_ctrl_c(medium, with_fault, interface, busy_with):
    prompt = "5 " * (1 if busy_with == "disk" else 20000)
    call = f"noria.LLM({str(medium)!r}).generate({prompt!r})"
    script = f"import noria\ntry: {call}\nexcept KeyboardInterrupt: exit(130)"
    command = [*NORIA, "run", medium, prompt] if interface == "command" else [sys.executable, "-c", script]
    terminal, child_end = pty.openpty()
    environment = os.environ | (with_fault("slow") if busy_with == "disk" else {})
    with subprocess.Popen(command, stdout=child_end, stderr=child_end, env=environment) as process:
        os.close(child_end)
        shown = b""
        while not re.search(rb"prompt tokens: \d+%", shown):
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        start = time.monotonic()
        assert process.wait(timeout=60) == 130
        assert time.monotonic() - start < 1
    os.close(terminal)


def test_a_closed_pipe_ends_the_answer_quietly(medium):
    with subprocess.Popen(
        [*NORIA, "run", medium, "5"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_daemon_thread_may_be_in_a_pass_at_exit(medium):
    script = (
        "import sys, threading, noria\n"
        "busy = threading.Event()\n"
        "llm = noria.LLM(sys.argv[1], on_progress=lambda _: busy.set())\n"
        "threading.Thread(target=llm.generate, args=([5] * 20000,), daemon=True).start()\n"
        "busy.wait()"
    )
    assert run_python(script, medium).stderr == ""


def test_a_forked_child_is_refused_and_can_exit(tiny):
    script = (
        "import os, sys, noria\n"
        "llm = noria.LLM(sys.argv[1])\n"
        "if os.fork(): sys.exit(os.wait()[1])\n"
        "try: llm.generate([5])\n"
        "except noria.NoriaError as error: print(error)"
    )
    assert "after a fork" in run_python(script, tiny).stdout


def test_a_long_list_of_prompts_stays_inside_the_budget(tiny):
    script = (
        "import sys, noria\n"
        "llm = noria.LLM(sys.argv[1], memory='100M')\n"
        "assert len(llm.generate(['\\N{WATER WAVE}' * 60] * 8000, raw=True, max_tokens=0)) == 8000\n"
        "print(noria._core.peak_resident_memory())"
    )
    assert int(run_python(script, tiny).stdout) < 100 * MiB


def test_more_shards_than_the_soft_limit_on_open_files(tmp_path):
    script = (
        "import resource, sys, noria\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (20, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))\n"
        "print(noria.LLM(sys.argv[1]).plan.layers)"
    )
    assert run_python(script, save_model(tmp_path, shard_size="1KB")).stdout == "2\n"
