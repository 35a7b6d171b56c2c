"""Compression as a job: stopped, resumed, run twice at once, inside a budget, and in the cache."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple

import pytest

from checkpoints import write_safetensors
from compressed import digests, make_copy
from noria import LLM, AutoModel, NoriaError
from noria.compression import compress, estimate
from noria.compression.copies import Copy
from noria.settings import EngineSettings
from noria.sizes import MiB
from shapes import llama_config
from support import NORIA, assert_refused, json_from, run_noria, run_python, save_model
from torch_files import save_bin

# Dies just before the Nth flush or removal that Python makes, of which each step of the work has some.
KILLED_AT = """
import os, signal, sys
from noria.cli import main
left = int(sys.argv.pop(1))
def dying(call):
    def counted(*arguments, **options):
        global left
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments, **options)
    return counted
os.fsync, os.unlink = dying(os.fsync), dying(os.unlink)
main()
"""
PEAK = """
import atexit, sys
from noria import _core, cli
atexit.register(lambda: print(_core.peak_resident_memory()))
cli.main()
"""


def wait_for_a_partial_file(process, out):
    while not any(path.stat().st_size > MiB for path in out.glob("*.safetensors.partial")):
        assert process.poll() is None
        time.sleep(0.01)


def test_a_kill_at_any_step_resumes_to_the_same_bytes(wide, tmp_path):
    expected = digests(make_copy(wide, "4bit", tmp_path / "whole"))
    for step in (1, 3, 5, 8, 14, 20, 29, 38, 47, 53):
        out = tmp_path / str(step)
        command = [sys.executable, "-c", KILLED_AT, str(step), "compress", wide, "--to", "4bit", "--out", out]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
        if not (out / "config.json").exists():
            with pytest.raises(NoriaError, match=r"partial copy|config\.json"):
                LLM(out)
        record = Copy(out).read()
        finished = {
            path: path.stat().st_ino for path in out.glob("*.safetensors") if path.name in record.sizes
        }
        assert digests(make_copy(wide, "4bit", out)) == expected
        assert finished == {path: path.stat().st_ino for path in finished}


def test_stops_in_mid_file_two_processes_and_the_least_budget_give_the_same_bytes(medium, tmp_path):
    command = ["compress", str(medium), "--to", "4bit", "--out"]
    least = re.search(r"will do is (\d+)M", run_noria(*command, tmp_path / "a", "--memory", "9M").stderr)[1]
    done = run_python(PEAK, *command, tmp_path / "a", "--memory", f"{least}M")
    assert int(done.stdout.split()[-1]) <= int(least) * MiB

    out = tmp_path / "b"
    for stop in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen([*NORIA, *command, out, "--threads", "1"]) as process:
            wait_for_a_partial_file(process, out)
            process.send_signal(stop)
            assert process.wait(timeout=1) != 0
        assert_refused(run_noria("run", out, "5"), "partial copy")
    both = [subprocess.Popen([*NORIA, *command, out, "--threads", "3"], stderr=subprocess.PIPE) for _ in "ab"]
    assert b"".join(process.communicate()[1] for process in both).count(b"to write") == 1
    assert [process.returncode for process in both] == [0, 0]
    assert digests(out) == digests(tmp_path / "a")


def test_the_budget_holds_while_transposing(tmp_path):
    source = save_model(tmp_path / "source", "gpt2", n_embd=1056, n_inner=6144, n_layer=1)
    done = run_python(PEAK, "compress", source, "--to", "8bit", "--out", tmp_path / "a", "--memory", "84M")
    assert int(done.stdout.split()[-1]) <= 84 * MiB
    assert digests(tmp_path / "a") == digests(make_copy(source, "8bit", tmp_path / "b"))


def test_the_budget_covers_compression_and_the_run_that_follows(tmp_path):
    source = write_safetensors(
        tmp_path / "source", llama_config(1024, 4096, 3, 8, kv_heads=2, vocabulary=8000)
    )
    least = json_from("plan", source, "--compression", "8bit")["minimum_memory_bytes"]
    command = ["run", source, "5 6", "--compression", "8bit", "--max-tokens", 2, "--memory"]
    assert_refused(run_noria(*command, least - 1), "will do")
    assert json_from("cache", "list")["copies"] == []
    assert json_from(*command, least)["stats"]["peak_memory_bytes"] <= least


def test_a_full_disk_keeps_what_is_finished(wide, tmp_path, monkeypatch):
    whole = make_copy(wide, "8bit", tmp_path / "whole")
    first, *others = (path.stat().st_size for path in sorted(whole.glob("*.safetensors")))
    for limit in (100, min(first, *others) - 1, max(first, *others) - 1):
        done = subprocess.run(
            [*NORIA, "compress", wide, "--to", "8bit", "--out", tmp_path / "out"],
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
            text=True,
        )
        assert_refused(done, "cannot write", "resume")
        assert not list(tmp_path.glob("out/*.partial"))
    assert digests(make_copy(wide, "8bit", tmp_path / "out")) == digests(whole)

    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(MiB))
    with pytest.raises(NoriaError, match=r"needs .* of disk.* 1\.0 MiB free"):
        make_copy(wide, "8bit", tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def change_a_weight(folder):
    """Leaves the size and the time of writing as they were."""
    path = sorted(folder.glob("*.safetensors"))[1]
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"\0\0\x80\x3f")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_source_or_a_lost_file_is_noticed(own_wide, tmp_path, capsys):
    folder = LLM(own_wide, compression="4bit").folder
    before = digests(folder)
    capsys.readouterr()
    (own_wide / "LICENSE").write_text("Do as you like.")
    assert AutoModel.from_pretrained(own_wide, compression="4bit").llm.folder == folder
    assert (folder / "LICENSE").exists() and capsys.readouterr().err == ""

    change_a_weight(own_wide)
    LLM(own_wide, compression="4bit")
    expected = digests(make_copy(own_wide, "4bit", tmp_path / "fresh"))
    assert digests(folder) == expected and not before.items() <= expected.items()
    os.truncate(next(folder.glob("*.safetensors")), 10)
    assert digests(LLM(own_wide, compression="4bit").folder) == expected


def test_out_never_overwrites_other_files(wide, own_wide, tmp_path):
    before = digests(own_wide)
    with pytest.raises(NoriaError, match="did not write"):
        make_copy(own_wide, "4bit", own_wide)
    assert digests(own_wide) == before
    out = make_copy(own_wide, "4bit", tmp_path / "out")
    for source, level in ((wide, "4bit"), (own_wide, "8bit")):
        with pytest.raises(NoriaError, match="holds the 4bit copy"):
            make_copy(source, level, out)
    (out / "README.md").write_text("mine")
    (own_wide / "README.md").write_text("the model's")
    with pytest.raises(NoriaError, match="in the way"):
        make_copy(own_wide, "4bit", out)
    assert (out / "README.md").read_text() == "mine"


def test_the_original_is_deleted_only_after_the_copy_is_verified(wide, own_wide):
    (own_wide / "other.safetensors").write_text("not this model's")
    before = digests(own_wide)
    folder = compress(own_wide, "4bit", EngineSettings())
    with next(folder.glob("*.safetensors")).open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"bit rot!")
    command = ["compress", own_wide, "--to", "4bit", "--delete-original"]
    assert_refused(run_noria(*command), "checksum", "nothing was deleted")
    assert digests(own_wide) == before

    assert run_noria(*command).stdout.strip() == str(folder)
    assert digests(own_wide).keys() == {name for name in before if not name.startswith("model-")}
    assert LLM(own_wide, compression="4bit").generate("Hi", max_tokens=2).token_ids
    assert_refused(run_noria("cache", "remove", "--all"), "--force")
    shutil.copytree(wide, own_wide, dirs_exist_ok=True)
    with pytest.raises(NoriaError, match="all that is left"):
        LLM(own_wide, compression="4bit")


def test_every_copy_is_guarded_once_the_original_is_gone(wide, own_wide):
    (own_wide / "README.md").write_text("A model.")
    save_bin(wide, own_wide.with_name("bin")).rename(own_wide / "pytorch_model.bin")
    eight = compress(own_wide, "8bit", EngineSettings())
    four = compress(own_wide, "4bit", EngineSettings(), delete_original=True)
    (four / "README.md").unlink()
    assert LLM(own_wide, compression="4bit").folder == four
    assert_refused(run_noria("cache", "remove", eight.name), "--force")
    shutil.copytree(wide, own_wide, dirs_exist_ok=True)
    with pytest.raises(NoriaError, match="all that is left"):
        LLM(own_wide, compression="4bit")


def test_a_side_file_that_the_source_drops_leaves_the_copy(own_wide):
    (own_wide / "generation_config.json").write_text('{"max_new_tokens": 1}')
    assert len(LLM(own_wide, compression="4bit").generate([5], end_tokens=[]).token_ids) == 1
    (own_wide / "generation_config.json").unlink()
    assert len(LLM(own_wide, compression="4bit", context=9).generate([5], end_tokens=[]).token_ids) == 8


def test_the_cache_lists_and_removes_only_what_noria_wrote(wide, noria_cache):
    first = estimate(wide, "4bit", EngineSettings())
    four, eight = (compress(wide, level, EngineSettings()) for level in ("4bit", "8bit"))
    assert first.disk_bytes == sum(path.stat().st_size for path in four.glob("*.safetensors"))
    second = estimate(wide, "4bit", EngineSettings())
    assert (second.disk_bytes, second.seconds) == (0, 0) and first.seconds > 0
    (eight / "config.json").unlink()
    (four / "notes.txt").write_text("mine")
    (noria_cache / "other").mkdir()
    assert [copy["state"] for copy in json_from("cache", "list")["copies"]] == ["whole", "partial"]

    with Copy(eight).locked(wait=False):
        assert "being written" in run_noria("cache", "list").stdout
        assert_refused(run_noria("cache", "remove", wide), "being written")
    assert [path.name for path in four.iterdir()] == ["notes.txt"] and list(eight.glob("*.safetensors"))
    assert_refused(run_noria("cache", "remove", "../other"), "no such copy")
    assert run_noria("cache", "remove", eight.name).returncode == 0
    assert sorted(noria_cache.iterdir()) == sorted([four, noria_cache / "other"])
    assert compress(wide, "4bit", EngineSettings()) == four and (four / "notes.txt").exists()


def test_a_plan_shows_each_level(tmp_path, tiny):
    (tmp_path / "config.json").write_text(json.dumps(llama_config(4096, 14336, 32, 32)))
    levels = json_from("plan", tmp_path, "--memory", "2G")["levels"]
    assert [level["format"] for level in levels.values()] == ["BF16", "Q8_0", "IQ4_NL"]
    speeds = [level["decode_tokens_per_s"] for level in levels.values()]
    assert speeds == sorted(speeds)
    text = run_noria("plan", tmp_path, "--compression", "4bit").stdout
    assert "of IQ4_NL" in text and re.search("original +8bit +4bit", text)
    assert "no smaller" in json_from("plan", tiny)["levels"]["4bit"]["refused"]
