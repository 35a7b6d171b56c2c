"""`noria compare`: its figures against NumPy, its resuming, and what it refuses."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from noria import LLM, NoriaError
from noria.cli import app, options
from noria.compare import forecast
from noria.compare.work import open_work
from noria.speed import Limits
from support import (
    assert_refused,
    edit_json,
    log_softmax,
    run_noria,
    run_python,
    save_byte_tokenizer,
    save_model,
)

PROMPTS = ["Name a river.", [{"role": "user", "content": "河"}], "Count to ten, slowly."]
ARGUMENTS = ["compare", "./model", "prompts.jsonl", "--levels", "full,./copy", "--max-tokens", "12"]


def write_prompts(folder, prompts):
    rows = ({"prompt" if isinstance(prompt, str) else "messages": prompt} for prompt in prompts)
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(autouse=True)
def home(tiny, tmp_path, monkeypatch):
    """The current folder, with a model, a copy that differs a little, and prompts."""
    for name in ("model", "copy"):
        shutil.copytree(tiny, tmp_path / name)
    edit_json(tmp_path / "copy/config.json", rms_norm_eps=0.01)
    edit_json(tmp_path / "model/generation_config.json", do_sample=True, repetition_penalty=1.5)
    write_prompts(tmp_path, PROMPTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NORIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(forecast, "measure_limits", lambda *_: Limits(1e9, 1e10, 1e11))
    return tmp_path


def compare(*more):
    """Returns the summary, and what was said on the way."""
    done = CliRunner().invoke(app, [*ARGUMENTS, "--json", *more], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def stop_after(passes):
    """Runs the command in a process that is killed as it starts the next pass."""
    script = f"""
import itertools, os
from noria import cli, driver
advance, count = driver.Driver.advance, itertools.count()
driver.Driver.advance = lambda *given: advance(*given) if next(count) < {passes} else os.kill(os.getpid(), 9)
cli.main()"""
    done = subprocess.run([sys.executable, "-c", script, *ARGUMENTS], capture_output=True, timeout=300)
    assert done.returncode == -signal.SIGKILL, done.stderr


def assert_matches_numpy(summary, models):
    greedy = {"max_tokens": 12, "temperature": 0, "repetition_penalty": 1}
    prompts = [models[0].tokenize(prompt) for prompt in PROMPTS]
    expected = [answer.token_ids for answer in models[0].generate(prompts, **greedy)]

    def rows_of(llm):
        pairs = zip(prompts, expected, strict=True)
        return log_softmax(np.concatenate([llm.logits(a + b)[len(a) - 1 : -1] for a, b in pairs]))

    p = rows_of(models[0])
    assert summary["scored_tokens"] == len(p)
    for column, (level, llm) in enumerate(zip(summary["levels"], models, strict=True)):
        q = rows_of(llm)
        divergences = (np.exp(p) * (p - q)).sum(1)
        assert level["kl_divergence"] == pytest.approx(divergences.mean(), abs=2e-7)
        assert level["largest_kl_divergence"] == pytest.approx(divergences.max(), abs=5e-7)
        assert level["top_token_agreement"] == np.mean(p.argmax(1) == q.argmax(1))
        assert level["weight_bytes"] == llm.plan.weight_bytes and level["tokens_per_s"] > 0
        own = llm.generate(PROMPTS, **greedy)
        shown = [sample["answers"][column] for sample in summary["samples"]]
        assert [(a["text"], a["token_ids"]) for a in shown] == [(a.text, a.token_ids) for a in own]
        assert level["same_answers"] == sum(a.token_ids == b for a, b in zip(own, expected, strict=True))


def test_figures_and_one_model_at_a_time(home, monkeypatch):
    opened, open_model = weakref.WeakSet(), options.open_model

    def open_alone(*given):
        assert not opened
        llm = open_model(*given)
        opened.add(llm._driver)
        return llm

    monkeypatch.setattr(options, "open_model", open_alone)
    summary, said = compare()
    assert said.startswith("Disk: up to 42.3 KiB for logits") and "Time: roughly" in said
    assert_matches_numpy(summary, [LLM("model"), LLM("copy")])
    assert 0 < summary["levels"][1]["top_token_agreement"] < 1
    assert "<mark>" in (home / "compare.html").read_text()
    assert [path.name for path in (home / "compare.html.work").iterdir()] == ["state.sqlite"]


def test_the_default_levels(home, monkeypatch):
    save_byte_tokenizer(save_model(home / "even", hidden_size=192, intermediate_size=256, head_dim=32))
    monkeypatch.setitem(globals(), "ARGUMENTS", ["compare", "./even", "prompts.jsonl", "--max-tokens", "12"])
    summary, said = compare()
    assert "for weights, which are kept" in said
    models = [LLM("even", compression=level) for level in (None, "8bit", "4bit")]
    assert_matches_numpy(summary, models)
    full, eight, four = summary["levels"]
    assert full["kl_divergence"] == 0 < eight["kl_divergence"] < four["kl_divergence"]

    ARGUMENTS[1] = str(models[1].folder)
    done = CliRunner().invoke(app, ARGUMENTS)
    assert "Leaving out 8bit" in done.stderr


@pytest.mark.parametrize(
    ("passes", "done", "left"), [(5, "none", "full: answering"), (13, "full: scoring", "./copy: answering")]
)
def test_a_kill_loses_nothing(passes, done, left, monkeypatch):
    expected, _ = compare("--out", "whole.html")
    stop_after(passes)
    rows, stream = [], LLM.stream
    monkeypatch.setattr(LLM, "stream", lambda *a, **k: rows.append(k["max_tokens"]) or stream(*a, **k))
    summary, said = compare("--threads", "1")
    assert summary["samples"] == expected["samples"]
    assert done not in said and left in said
    assert passes > 12 or rows[:3] == [12 - passes] * 3


def test_finished_work_is_kept_and_changes_are_noticed(home):
    first, _ = compare()
    again, said = compare()
    assert again == first and "full:" not in said and "Disk" not in said
    said = compare("--memory", "2G")[1]
    assert "timing" in said and "answering" not in said and "scoring" not in said

    edit_json(home / "copy/config.json", rms_norm_eps=0.1)
    summary, said = compare()
    assert "full: answering" not in said and "./copy: answering" in said
    assert_matches_numpy(summary, [LLM("model"), LLM("copy")])

    write_prompts(home, PROMPTS[:1])
    assert "since the prompts changed" in compare()[1]
    assert "since the settings changed" in compare("--system", "Be brief.")[1]
    os.utime(next((home / "model").glob("*.safetensors")), (0, 0))
    assert "since the first level's model changed" in compare("--system", "Be brief.")[1]


def test_unfinished_work_is_guarded_and_lost_logits_are_made_again(home):
    stop_after(13)
    shutil.copytree(home / "compare.html.work", home / "other.html.work")
    with pytest.raises(NoriaError, match=r"the settings changed .* --restart"):
        compare("--max-tokens", "5")
    assert compare("--max-tokens", "5", "--restart")[0]["scored_tokens"] == 15
    os.truncate(home / "other.html.work/reference.f32", 5000)
    assert_matches_numpy(compare("--out", "other.html")[0], [LLM("model"), LLM("copy")])


def test_it_overwrites_only_what_it_wrote(home):
    compare()
    edited = (home / "compare.html").read_text().replace("Answers", "Replies")
    (home / "compare.html").write_text(edited)
    (home / "link.html").symlink_to("nowhere")
    for out in ("compare.html", "prompts.jsonl", "model", "link.html"):
        with pytest.raises(NoriaError, match="is not a page as Noria wrote it"):
            compare("--out", out, "--restart")
    assert (home / "compare.html").read_text() == edited
    shutil.copytree(home / "copy", home / "mine.work")
    with pytest.raises(NoriaError, match="is in the way"):
        compare("--out", "mine")


def test_work_that_is_busy_newer_or_damaged(home):
    state = home / "compare.html.work/state.sqlite"
    for _ in ("new", "reopened"):
        with open_work(state.parent), pytest.raises(NoriaError, match="another comparison is using"):
            compare()
    with closing(sqlite3.connect(state)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(NoriaError, match="version 2, and this Noria reads version 1"):
        compare()
    state.write_text("Not a database, but long enough to have been one.\n" * 99)
    with pytest.raises(NoriaError, match="move it away"):
        compare()


def test_refusals(home, monkeypatch):
    save_byte_tokenizer(save_model(home / "larger", vocab_size=302))
    vocabulary = json.loads((home / "copy/tokenizer.json").read_text())["model"]
    vocabulary["vocab"] = {text: i if i < 2 else 259 - i for text, i in vocabulary["vocab"].items()}
    edit_json(home / "copy/tokenizer.json", model=vocabulary)
    for more, message in [
        (["--levels", "full"], "needs two levels"),
        (["--levels", "full,full"], "twice"),
        (["--levels", "full,4bits"], "'4bits' is not full, 8bit, 4bit"),
        (["--levels", "full,larger"], "vocabulary of 302"),
        (["--memory", "100M"], "the least that will do is 160M"),
        (["--max-tokens", "0"], "--max-tokens must be"),
        (["--out", "absent/page.html"], "no folder absent"),
        (["--raw"], "line 2, at level full: messages"),
        ([], "tokens of ./copy are not those of full"),
    ]:
        with pytest.raises(NoriaError, match=message):
            compare(*more)
    monkeypatch.setattr(forecast, "SPARE_DISK", 1 << 60)
    with pytest.raises(NoriaError, match=r"needs up to .* free; use fewer prompts"):
        compare("--restart")


def test_the_least_budget_holds_and_never_cuts_an_answer(home):
    least = 160 << 20
    script = """
import atexit, noria.cli
atexit.register(lambda: print(noria._core.peak_resident_memory()))
noria.cli.main()"""
    assert int(run_python(script, *ARGUMENTS, "--memory", str(least)).stdout.split()[-1]) <= least

    edit_json(home / "model/config.json", max_position_embeddings=1 << 24)
    more = ["--memory", least, "--max-tokens", 16_000_000]
    script = "import noria.cli, noria.compare.forecast as f; f.SPARE_DISK = -(1 << 60); noria.cli.main()"
    command = [sys.executable, "-c", script, *ARGUMENTS, *map(str, more)]
    assert_refused(subprocess.run(command, capture_output=True, text=True), "line 1", "raise --memory")


def test_the_command(home):
    done = run_noria(*ARGUMENTS)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["Level", "full", "./copy"]
    (home / "bad\x1b.jsonl").write_text('{"prompt": "a"}\n\n{"text": "b"}\n')
    assert_refused(run_noria("compare", "model", "bad\x1b.jsonl"), "bad\\x1b.jsonl, line 3")
    run_python(
        "import sys, noria.cli; assert not {'matplotlib', 'numpy', 'sqlite3', 'jinja2'} & {*sys.modules}"
    )
