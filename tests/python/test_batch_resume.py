"""A batch job loses nothing, doubles nothing and mixes nothing in."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import datetime

import pytest

from batches import SAMPLED, batch, lines_in, numbered, rows_in, start_batch, write_rows
from noria import NoriaError
from noria.batch import job
from serving import wait_until
from support import NORIA, assert_refused, edit_json, run_noria, run_python, save_byte_tokenizer

ROWS = 60


@pytest.fixture
def paths(tmp_path):
    return numbered(tmp_path / "in.jsonl", ROWS), tmp_path / "out.jsonl"


@pytest.fixture
def whole(tiny, paths, tmp_path):
    batch(tiny, paths[0], tmp_path / "whole.jsonl", *SAMPLED)
    return (tmp_path / "whole.jsonl").read_bytes()


def test_fifty_kills_at_random_moments(tiny, tmp_path):
    source, output = numbered(tmp_path / "in.jsonl", 12_000), tmp_path / "out.jsonl"
    noise = random.Random(0)
    for kill in range(50):
        before = lines_in(output)
        settings = [
            "--threads",
            1 + kill % 2,
            "--draft",
            ["auto", "none"][kill % 3 == 0],
            "--memory",
            f"{200 + kill}M",
        ]
        with start_batch(tiny, source, output, *SAMPLED, *settings) as process:
            if kill % 4:
                wait_until(lambda before=before: lines_in(output) > before or process.poll() is not None)
            time.sleep(noise.random() * (0.02 if kill % 4 else 0.5))
            process.kill()
        assert process.returncode == -signal.SIGKILL and lines_in(output) >= before
    assert 0 < batch(tiny, source, output, *SAMPLED)["new_rows"] < 12_000
    batch(tiny, source, tmp_path / "whole.jsonl", *SAMPLED)
    assert output.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert [row["id"] for row in rows_in(output)] == list(range(1, 12_001))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-30],
        lambda data: data[:700] + bytes(600) + data[1300:] + bytes(99),
        lambda data: data + b'{"id": 21, "te',
        lambda data: b"",
    ],
    ids=["cut", "zeros", "torn", "empty"],
)
def test_what_a_power_cut_leaves_is_mended(tiny, paths, whole, damage):
    batch(tiny, *paths, *SAMPLED, "--limit", 20)
    paths[1].write_bytes(damage(paths[1].read_bytes()))
    assert batch(tiny, *paths, *SAMPLED)["new_rows"] == ROWS - 20 and paths[1].read_bytes() == whole


@pytest.mark.parametrize("room", [3_000, 30_000, 90_000])
def test_a_full_disk(tiny, paths, whole, room):
    command = ["prlimit", f"--fsize={room}", *NORIA, "batch", tiny, *paths, *SAMPLED]
    assert_refused(subprocess.run(list(map(str, command)), capture_output=True, text=True), "to resume")
    batch(tiny, *paths, *SAMPLED)
    assert paths[1].read_bytes() == whole


def test_a_preview_is_shown_and_kept(tiny, paths, whole):
    done = run_noria("batch", tiny, *paths, *SAMPLED, "--limit", 3)
    assert [line[:2] for line in done.stdout.split("\n")] == ["1:", "2:", "3:", ""]
    assert "3 of 60 rows" in done.stderr and "The whole job will take about" in done.stderr
    assert batch(tiny, *paths, *SAMPLED)["new_rows"] == ROWS - 3 and paths[1].read_bytes() == whole
    assert batch(tiny, *paths, *SAMPLED)["new_rows"] == 0 and paths[1].read_bytes() == whole


@pytest.mark.parametrize("change", ["the input", "the model", "--top-k", "--seed", "--system"])
def test_a_change_is_noticed(own_tiny, paths, change):
    batch(own_tiny, *paths, *SAMPLED, "--limit", 5)
    kept = paths[1].read_bytes()
    if change == "the input":
        paths[0].write_text(paths[0].read_text().replace("Row 50", "Row 5O"))
    elif change == "the model":
        edit_json(own_tiny / "generation_config.json", top_k=3)
    more = [change, 3] if change.startswith("--") else []
    with pytest.raises(NoriaError, match=f"^{change} changed"):
        batch(own_tiny, *paths, *SAMPLED, *more)
    assert paths[1].read_bytes() == kept
    assert batch(own_tiny, *paths, *SAMPLED, *more, "--restart")["new_rows"] == ROWS == lines_in(paths[1])


def test_one_changed_weight_of_a_large_model_is_noticed_and_a_copy_is_not(medium, tmp_path):
    paths = write_rows(tmp_path / "in.jsonl", [{"prompt": "5"}] * 3), tmp_path / "out.jsonl"
    batch(medium, *paths, "--max-tokens", 1, "--limit", 1)
    copy = shutil.copytree(medium, tmp_path / "copy", copy_function=shutil.copy)
    batch(copy, *paths, "--max-tokens", 1, "--limit", 2)
    with next(copy.glob("*.safetensors")).open("r+b") as weights:
        os.pwrite(weights.fileno(), b"\1", 100_000_001)
    with pytest.raises(NoriaError, match="the model changed"):
        batch(copy, *paths, "--max-tokens", 1)


def test_a_template_sees_the_day_on_which_the_job_began(own_tiny, paths, monkeypatch):
    save_byte_tokenizer(own_tiny, "{{ 'x' * (strftime_now('%d') | int) }}")
    for day, limit in ((7, 1), (8, 2)):
        monkeypatch.setattr(
            job, "datetime", type("", (datetime,), {"now": lambda day=day: datetime(2020, 1, day)})
        )
        batch(own_tiny, *paths, "--limit", limit)
    assert [row["prompt_tokens"] for row in rows_in(paths[1])] == [7, 7]


def test_no_other_file_is_overwritten(tiny, paths):
    source, output = paths
    output.write_text("Mine")
    for target in (output, source):
        with pytest.raises(NoriaError, match="is in the way"):
            batch(tiny, source, target, "--restart")
    assert output.read_text() == "Mine" and sorted(source.parent.iterdir()) == [source, output]

    output.unlink()
    batch(tiny, *paths, *SAMPLED, "--limit", 5)
    for text in (output.read_text() + "My note\n", output.read_text().replace('"id": 2', '"id": 9'), "Mine"):
        output.write_text(text)
        with pytest.raises(NoriaError, match="edited or replaced"):
            batch(tiny, *paths, *SAMPLED, "--restart")
        assert output.read_text() == text


def test_two_workers_cannot_share_an_output(tiny, tmp_path):
    source, output = numbered(tmp_path / "in.jsonl", 50_000), tmp_path / "out.jsonl"
    (tmp_path / "link.jsonl").symlink_to(output)
    with start_batch(tiny, source, output) as first:
        wait_until(lambda: lines_in(output))
        first.send_signal(signal.SIGSTOP)
        second = run_noria("batch", tiny, source, tmp_path / "link.jsonl")
        first.kill()
    assert_refused(second, "another batch job is using")


def test_an_input_that_changes_in_mid_run_stops_it(tiny, tmp_path):
    source, output = numbered(tmp_path / "in.jsonl", 50_000), tmp_path / "out.jsonl"
    with start_batch(tiny, source, output, stderr=subprocess.PIPE) as process:
        wait_until(lambda: lines_in(output))
        numbered(source, 40_000)
        assert b"changed while" in process.stderr.read()


def test_state_of_version_1_opens(tiny, paths, whole):
    """Every later release must read these tables."""
    batch(tiny, *paths, *SAMPLED, "--limit", 1)
    state = paths[1].with_name("out.jsonl.job")
    with closing(sqlite3.connect(state)) as database:
        facts = dict(database.execute("SELECT * FROM facts"))
    assert facts.keys() == {"identity", "stamps", "header", "model_name", "today"}
    state.unlink()
    with closing(sqlite3.connect(state)) as database, database:
        database.executescript("""
            PRAGMA application_id = 1315926626; PRAGMA user_version = 1;
            CREATE TABLE facts (name PRIMARY KEY, value);
            CREATE TABLE results (number INTEGER PRIMARY KEY, data, error, is_cut, tokens, preview)""")
        database.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        database.execute("INSERT INTO results VALUES (0, ?, NULL, 1, 9, '')", (paths[1].read_bytes(),))
    assert batch(tiny, *paths, *SAMPLED)["new_rows"] == ROWS - 1 and paths[1].read_bytes() == whole


def test_memory_does_not_grow_with_the_rows(tiny, tmp_path):
    script = (
        "import atexit, noria.cli\n"
        "atexit.register(lambda: print(noria._core.peak_resident_memory()))\n"
        "noria.cli.main()"
    )
    peaks = []
    for count in (2_000, 60_000):
        (source := tmp_path / f"{count}.txt").write_text("".join(f"{row}\n" for row in range(count)))
        done = run_python(script, "batch", tiny, source, f"{source}.jsonl", "--raw", "--max-tokens", "1")
        peaks.append(int(done.stdout))
    assert peaks[1] < peaks[0] + (6 << 20)
