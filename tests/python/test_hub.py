"""Downloads, against a mock of the hub."""

import os
import pty
import shutil
import subprocess
import threading
import time

import pytest

from mock_hub import serving
from noria import LLM
from shapes import SHAPES
from support import NORIA, assert_refused, edit_json, json_from, run_noria, save_model
from torch_files import save_bin
from vocabularies import PIECES, sentencepiece_model

RUN = ["run", "org/model", "Hi", "--max-tokens", "4"]


@pytest.fixture
def hub(own_tiny, tmp_path, monkeypatch):
    yield from serving(own_tiny, tmp_path / "home", monkeypatch)


@pytest.fixture(scope="module")
def expected(tiny):
    return LLM(tiny).generate("Hi", max_tokens=4).token_ids


def shards_sent(hub):
    return {name: size for name, size in hub.sent.items() if name.endswith((".safetensors", ".bin"))}


def test_only_needed_files_are_fetched_and_then_no_network_is_used(hub, expected, tmp_path):
    needed = {path.name for path in hub.folder.iterdir()}
    for name in ("pytorch_model.bin", "consolidated.safetensors", "modeling_llama.py"):
        (hub.folder / name).write_text("not needed")
    assert json_from(*RUN)["token_ids"] == expected
    assert set(hub.sent) == needed
    assert {path.name for path in tmp_path.glob("home/hub/models--org--model/snapshots/*/*")} == needed

    hub.requests.clear()
    assert json_from(*RUN)["token_ids"] == expected
    assert hub.requests == []


def test_a_model_that_another_tool_cached_runs_offline(hub, expected, tmp_path):
    json_from(*RUN)
    shutil.rmtree(tmp_path / "home/hub/models--org--model/.no_exist")
    assert json_from(*RUN, HF_HUB_OFFLINE=1)["token_ids"] == expected
    hub.shutdown()
    hub.server_close()
    assert json_from(*RUN)["token_ids"] == expected


def test_a_plan_fetches_only_the_config(hub):
    assert json_from("plan", "org/model")["layers"] == 2
    assert set(hub.sent) == {"config.json"}
    assert_refused(run_noria(*RUN, HF_HUB_OFFLINE=1), "not wholly in the cache")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_killed_download_resumes(hub, expected, tmp_path, honours_ranges):
    killed = threading.Event()
    hub.on_shard = lambda out, body: (out.write(body[:5000]), killed.wait(60))
    with subprocess.Popen([*NORIA, *RUN], stderr=subprocess.DEVNULL) as process:
        while sum(path.stat().st_size for path in tmp_path.rglob("*.noria-partial")) < 5000:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    killed.set()
    [(name, size)] = shards_sent(hub).items()

    hub.on_shard, hub.honours_ranges = None, honours_ranges
    assert json_from(*RUN)["token_ids"] == expected
    assert hub.sent[name] == (size - 5000 if honours_ranges else size)
    assert not list(tmp_path.rglob("*.noria-partial"))


def test_dropped_connections_are_ridden_out(hub, expected):
    hub.on_shard = lambda out, body: out.write(body[:30000])
    assert json_from(*RUN)["token_ids"] == expected


def test_a_corrupt_download_is_not_kept(hub, expected):
    hub.on_shard = lambda out, body: out.write(body[:-4] + b"oops")
    assert_refused(run_noria(*RUN), "checksum")
    hub.on_shard = None
    assert json_from(*RUN)["token_ids"] == expected


@pytest.mark.parametrize(
    ("refusal", "phrases"),
    [
        ((401, "GatedRepo"), ["accept its terms at https://huggingface.co/org/model", "HF_TOKEN"]),
        ((404, "RepoNotFound"), ["check the name"]),
        ((404, "EntryNotFound"), ["no config.json"]),
        ((503, "Busy"), ["503", "again"]),
    ],
)
def test_a_refusal_says_what_to_do(hub, refusal, phrases):
    hub.refusal = refusal
    assert_refused(run_noria(*RUN), *phrases)


def test_what_cannot_run_is_refused_before_its_weights(hub):
    assert_refused(run_noria(*RUN, "--memory", "1M"), "too small")
    hub.claimed_size = 1 << 50
    assert_refused(run_noria(*RUN), "of disk", "HF_HOME")
    assert not shards_sent(hub)


def test_an_unsupported_model_is_refused_from_its_config(hub):
    edit_json(hub.folder / "config.json", model_type="mamba")
    assert_refused(run_noria(*RUN), "mamba")
    assert set(hub.sent) == {"config.json"}


@pytest.mark.parametrize("shards", [1, 3])
def test_bin_files_are_fetched_when_there_are_no_safetensors(hub, expected, tiny, tmp_path, shards):
    hub.folder = save_bin(tiny, tmp_path / "repo", shards=shards).parent
    needed = {path.name for path in hub.folder.iterdir()}
    (hub.folder / "training_args.bin").write_text("not needed")
    assert json_from(*RUN)["token_ids"] == expected
    assert set(hub.sent) == needed

    hub.requests.clear()
    assert json_from(*RUN)["token_ids"] == expected
    assert hub.requests == []


def test_a_cached_bin_index_does_not_win_over_safetensors(hub, expected, tiny, tmp_path):
    save_bin(tiny, hub.folder, shards=2)
    json_from("plan", "org/model")
    [snapshot] = tmp_path.glob("home/hub/models--org--model/snapshots/*")
    shutil.copy(hub.folder / "pytorch_model.bin.index.json", snapshot)
    assert json_from(*RUN)["token_ids"] == expected
    assert not any(name.endswith(".bin") for name in hub.sent)


def test_a_model_without_weights_is_refused(hub):
    (hub.folder / "model.safetensors.index.json").unlink()
    assert_refused(run_noria(*RUN), "safetensors format")


def test_a_model_without_a_tokenizer_is_refused_before_its_weights(hub):
    (hub.folder / "tokenizer.json").unlink()
    assert_refused(run_noria(*RUN), "no tokenizer.json")
    assert not shards_sent(hub)


def test_a_sentencepiece_file_is_fetched_only_without_tokenizer_json(hub, tmp_path):
    save_model(hub.folder, vocab_size=PIECES)
    (hub.folder / "tokenizer.model").write_bytes(sentencepiece_model())
    json_from(*RUN)
    assert "tokenizer.model" not in hub.sent

    shutil.rmtree(tmp_path / "home")
    (hub.folder / "tokenizer.json").unlink()
    answer = json_from(*RUN)
    assert answer["text"] == LLM(hub.folder).generate("Hi", max_tokens=4).text
    shutil.rmtree(tmp_path / "home/hub/models--org--model/.no_exist")
    assert json_from(*RUN, HF_HUB_OFFLINE=1)["text"] == answer["text"]


def test_an_unknown_tokenizer_is_refused_before_the_weights(hub):
    (hub.folder / "tokenizer.json").rename(hub.folder / "tokenizer.model")
    edit_json(hub.folder / "tokenizer_config.json", tokenizer_class="OddTokenizer")
    assert_refused(run_noria(*RUN), "OddTokenizer")
    assert not shards_sent(hub)


def test_a_single_file_wins_over_a_stale_index(hub, expected):
    index = (hub.folder / "model.safetensors.index.json").read_text()
    save_model(hub.folder)
    (hub.folder / "model.safetensors.index.json").write_text(index)
    assert json_from(*RUN)["token_ids"] == expected
    assert set(shards_sent(hub)) == {"model.safetensors"}


def test_a_large_download_is_announced_and_can_be_declined(hub, tmp_path):
    edit_json(hub.folder / "config.json", **SHAPES["8b"])
    hub.claimed_size = 400 << 20
    terminal, child_end = pty.openpty()
    with subprocess.Popen([*NORIA, *RUN, "--memory", "1G"], stdin=child_end, stderr=child_end) as process:
        os.close(child_end)
        shown = b""
        while b"[Y/n]" not in shown:
            shown += os.read(terminal, 4096)
        os.write(terminal, b"n\n")
        assert process.wait(timeout=60) == 1
    os.close(terminal)
    for phrase in ("GiB of org/model", str(tmp_path / "home"), "limited by disk"):
        assert phrase in shown.decode()
    assert not shards_sent(hub)
