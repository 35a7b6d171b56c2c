"""Batch jobs from a watched folder, and on Ray."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from batches import SAMPLED, batch, lines_in, numbered, rows_in, start_batch
from noria.batch.watch import QUIET_SECONDS
from serving import wait_until
from support import assert_refused, run_noria


def test_a_worker_takes_only_whole_files_and_survives_a_kill(tiny, tmp_path):
    (drop := tmp_path / "drop").mkdir()
    large = numbered(tmp_path / "large.jsonl", 4000)
    batch(tiny, large, tmp_path / "whole.jsonl", *SAMPLED)
    (drop / "later.txt.part").write_text("Hi\n")
    (drop / "bad.csv").write_text("no,prompts\n")

    with (drop / "slow.txt").open("w") as slow, start_batch(tiny, "--watch", drop, *SAMPLED) as worker:
        print("First", file=slow, flush=True)
        large.rename(drop / large.name)
        wait_until(lambda: lines_in(drop / "results/large.jsonl"))
        worker.kill()
        worker.wait()
        with start_batch(tiny, "--watch", drop, *SAMPLED) as worker:
            try:
                wait_until((drop / "done/large.jsonl").exists)
                time.sleep(QUIET_SECONDS / 2)
                assert not (drop / "results/slow.txt.jsonl").exists()
                print("Second", file=slow)
                (drop / "large.jsonl").write_text('{"prompt": "The same name"}\n')
                (drop / "done/large.jsonl").unlink()
                (drop / "results/slow.txt.jsonl").write_text("Mine")
                slow.close()
                wait_until(lambda: len(list((drop / "done").iterdir())) == 2)
            finally:
                worker.terminate()
    assert worker.returncode == 0
    assert (drop / "results/large.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert (lines_in(drop / "results/slow-2.txt.jsonl"), lines_in(drop / "results/large-2.jsonl")) == (2, 1)
    assert "no header" in (drop / "failed/bad.csv.error").read_text() and (drop / "later.txt.part").exists()


def engines_of(process, model):
    """The processes under it that have the model open."""

    def has_model(child):
        try:
            return any(Path(file.path).parent == model for file in child.open_files())
        except psutil.Error:
            return False

    return list(filter(has_model, psutil.Process(process.pid).children(recursive=True)))


def test_two_ray_workers_of_which_one_is_killed(tiny, tmp_path):
    source, output = numbered(tmp_path / "in.jsonl", 6000), tmp_path / "out.jsonl"
    batch(tiny, source, tmp_path / "whole.jsonl", *SAMPLED)
    batch(tiny, source, output, *SAMPLED, "--limit", 5)
    with start_batch(tiny, source, output, *SAMPLED, "--ray", "local", stderr=subprocess.PIPE) as driver:
        wait_until(
            lambda: driver.poll() is not None or (lines_in(output) > 5 and len(engines_of(driver, tiny)) == 2)
        )
        os.kill(engines_of(driver, tiny)[0].pid, signal.SIGKILL)
        assert lines_in(output) < 6000
        assert driver.wait(300) == 0, driver.stderr.read()
    assert rows_in(output) == rows_in(tmp_path / "whole.jsonl")


def test_a_workers_refusal_is_told_plainly(tiny, tmp_path):
    done = run_noria(
        "batch",
        tiny,
        numbered(tmp_path / "in.jsonl", 4),
        tmp_path / "out.jsonl",
        "--ray",
        "local",
        "--memory",
        "20M",
    )
    assert_refused(done, "the least that will do")
