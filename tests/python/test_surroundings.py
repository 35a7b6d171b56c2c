"""The machine, the model's files and the hub change or fail under a running command."""

import errno
import os
import shutil
import sys

import pytest

import noria
from batches import write_rows
from mock_hub import serving
from noria import LLM, NoriaError
from noria.batch.job import Order, Runner
from noria.batch.source import Source
from noria.batch.workers import OwnEngine
from noria.compare.run import run_comparison
from noria.compare.task import Task, choose_levels, read_samples
from noria.files import sync_folder
from noria.settings import EngineSettings
from noria.sizes import MiB
from support import assert_refused, json_from, run_noria, some_tokens
from trials import Fault, forking

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
RUN = ["run", "org/model", "Hi", "--max-tokens", 4]


def retuned(path):
    """The same file with other weights."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return data[:start] + data[start + 4 :] + data[start : start + 4]


def replace_by_rename(folder):
    for path in folder.glob("*.safetensors"):
        (new := path.with_suffix(".new")).write_bytes(retuned(path))
        new.replace(path)


def test_a_model_that_is_replaced_by_rename_runs_on_as_it_was(own_tiny, tiny):
    llm, tokens = LLM(own_tiny), some_tokens(9)  # It has read no weight yet.
    replace_by_rename(own_tiny)
    assert (llm.logits(tokens) == LLM(tiny).logits(tokens)).all()
    assert (llm.logits(tokens) != LLM(own_tiny).logits(tokens)).any()


@pytest.mark.parametrize("is_half_written", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_a_model_that_is_rewritten_in_place_gives_no_result(own_tiny, trains, is_half_written):
    opened = noria.Trainer(own_tiny, rank=2) if trains else LLM(own_tiny)
    for path in own_tiny.glob("*.safetensors"):
        path.write_bytes(b"\xff" * (100 if is_half_written else path.stat().st_size))
    with pytest.raises(NoriaError, match="changed while it was in use"):
        opened.step([some_tokens(9)]) if trains else opened.generate(some_tokens(9), max_tokens=1)


def test_a_worker_files_no_result_under_a_model_that_was_replaced_while_it_waited(own_tiny, tmp_path):
    settings = EngineSettings()
    engine = OwnEngine(settings, lambda: own_tiny, LLM)
    assert engine.mark
    replace_by_rename(own_tiny)
    rows = Source(write_rows(tmp_path / "in.jsonl", [{"prompt": "Hi"}]), None, None)
    with pytest.raises(NoriaError, match="has changed since"):
        Runner(Order("model", settings, {"max_tokens": 2}), engine).run(rows, tmp_path / "out.jsonl")


def test_a_comparison_does_not_mix_a_model_with_its_replacement(own_wide, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Hi\n")
    levels = choose_levels(str(own_wide), "full,8bit", EngineSettings(), print)
    task = Task(str(own_wide), prompts, read_samples(prompts), levels, 2, {})

    def open_level(level):
        if level.name == "8bit":
            replace_by_rename(own_wide)
        return LLM(own_wide, compression=level.settings.compression)

    with pytest.raises(NoriaError, match="has changed since"):
        run_comparison(
            task, tmp_path / "page.html", restart=False, open_level=open_level, agree=print, notify=print
        )


def test_utf16_on_standard_input_is_not_taken_for_utf8(tiny):
    assert_refused(run_noria("run", tiny, stdin="Hi".encode("utf-16-le")), "zero bytes")


@linux_only
def test_a_file_system_that_refuses_to_open_for_direct_reads(tiny, with_fault):
    answer = json_from("run", tiny, "Hi", "--max-tokens", 4, **with_fault("no-direct-open"))
    assert answer["token_ids"] == LLM(tiny).generate("Hi", max_tokens=4).token_ids


@pytest.mark.parametrize(("code", "is_raised"), [(errno.EINVAL, False), (errno.EIO, True)])
def test_only_a_file_system_that_cannot_sync_a_folder_is_excused(tmp_path, monkeypatch, code, is_raised):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    if is_raised:
        with pytest.raises(OSError, match=tmp_path.name):
            sync_folder(tmp_path)
    else:
        sync_folder(tmp_path)


@linux_only
@pytest.mark.parametrize("trains", [False, True])
def test_it_shrinks_and_finishes_when_another_program_takes_the_memory(medium, with_fault, tmp_path, trains):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "5 6 7 8"}])

    def command(name):
        if not trains:
            return ["run", medium, "5 6", "--max-tokens", 8, "--draft", "none", "--memory", "1G"]
        steps = ["--steps", 2, "--validation", 0, "--rank", 2, "--targets", "q_proj"]
        return ["train", medium, rows, "--out", tmp_path / name, *steps, "--memory", "1G"]

    def result(done, name):
        assert done.returncode == 0, done.stderr
        return (tmp_path / name / "adapter_model.safetensors").read_bytes() if trains else done.stdout

    with forking(tmp_path, with_fault("")) as run:
        watched = medium if trains else tmp_path
        free = run(command("free"), only=watched)
        # In training, as the last step reads its embeddings. Its line in the log is the next write.
        moment = ("read", free.counts["read"] - 6) if trains else ("write", 2)
        done = run(command("short"), Fault(*moment, "takes memory"), only=watched)
    assert result(done, "short") == result(free, "free")
    before, after = done.resident
    assert before > 270 * MiB and 0 < after < before - 100 * MiB


@pytest.fixture
def hub(own_tiny, tmp_path, monkeypatch):
    yield from serving(own_tiny, tmp_path / "home", monkeypatch)


class FailingFrom:
    """As the mock's list of requests, it makes the hub fail from the nth on."""

    def __init__(self, hub, nth, refusal):
        self.hub, self.left, self.refusal = hub, nth, refusal

    def append(self, _):
        self.left -= 1
        if self.left == 0:
            if self.refusal is None:
                self.left = 1
                raise ConnectionResetError
            self.hub.refusal = self.refusal


@linux_only
@pytest.mark.parametrize("refusal", [(500, "Broken"), (429, "Busy"), None])
def test_a_hub_that_fails_from_any_request_on(hub, with_fault, tmp_path, refusal):
    hub.handle_error = lambda *_: None
    with forking(tmp_path, with_fault("")) as run:
        expected, count = run(RUN), len(hub.requests)
        assert expected.returncode == 0, expected.stderr
        step = 1 if os.environ.get("NORIA_FAULTS") == "all" else 12
        for nth in range(count - (refusal or [0])[0] % step, 0, -step):
            shutil.rmtree(tmp_path / "home")
            hub.requests = FailingFrom(hub, nth, refusal)
            done = run(RUN)
            if (done.returncode, done.stdout) != (0, expected.stdout):
                assert_refused(done, "org/model", "again")
            hub.requests, hub.refusal = [], None
            assert run(RUN).stdout == expected.stdout


@linux_only
def test_a_read_only_hub_cache_that_another_tool_filled(hub, with_fault, tmp_path):
    with forking(tmp_path, with_fault("")) as run:
        expected = run(RUN)
        shutil.rmtree(tmp_path / "home/hub/models--org--model/.no_exist")
        folders = [path for path in (tmp_path / "home").rglob("*") if path.is_dir()]
        for folder in folders:
            folder.chmod(0o555)
        done = run(RUN)
    for folder in folders:
        folder.chmod(0o755)
    assert (done.returncode, done.stdout) == (0, expected.stdout), done.stderr
