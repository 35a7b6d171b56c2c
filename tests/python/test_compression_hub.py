"""Compressing a model from a mock of the hub, a shard at a time."""

import shutil
import subprocess
import sys

import pytest

from compressed import digests, make_copy
from families import QUANTISED
from mock_hub import serving
from support import assert_refused, json_from, run_noria
from test_compression_work import KILLED_AT
from torch_files import save_bin

COMPRESS = ["compress", "org/model", "--to", "4bit"]


@pytest.fixture
def hub(own_wide, tmp_path, monkeypatch):
    (own_wide / "LICENSE").write_text("Do as you like.")
    yield from serving(own_wide, tmp_path / "home", monkeypatch)


def assert_same_as_from_a_folder(hub, tmp_path):
    done = run_noria(*COMPRESS, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert digests(tmp_path / "out") == digests(make_copy(hub.folder, "4bit", tmp_path / "local"))


def cached_shards(tmp_path):
    return sorted(tmp_path.glob("home/hub/models--org--model/snapshots/*/*.safetensors"))


def test_one_shard_is_on_the_disk_at_a_time_and_then_no_network_is_used(hub, tmp_path, noria_cache):
    held = []

    def send(out, body):
        blobs = noria_cache.glob("*/.noria-scratch/downloads/blobs/*")
        held.append(sum(not path.suffix for path in blobs))
        out.write(body)

    hub.on_shard = send
    command = ["run", "org/model", "Hi", "--max-tokens", 3, "--compression", "4bit"]
    answer = json_from(*command)["token_ids"]
    assert len(held) > 9 and max(held) == 0 and not cached_shards(tmp_path)
    [copy] = noria_cache.iterdir()
    assert digests(copy) == digests(make_copy(hub.folder, "4bit", tmp_path / "local"))

    hub.requests.clear()
    shutil.rmtree(tmp_path / "home")
    assert json_from(*command)["token_ids"] == answer
    assert json_from("plan", "org/model", "--compression", "4bit")["levels"]["4bit"]["weight_bytes"]
    assert hub.requests == []


def test_a_kill_fetches_no_finished_shard_again(hub, tmp_path):
    command = [sys.executable, "-c", KILLED_AT, "45", *COMPRESS, "--out", tmp_path / "out"]
    assert subprocess.run(command, capture_output=True).returncode < 0
    assert list(tmp_path.glob("out/*.safetensors"))
    hub.sent.clear()
    assert_same_as_from_a_folder(hub, tmp_path)
    assert hub.sent and not any("00001-of" in name for name in hub.sent)


def test_scales_in_other_shards_from_a_server_that_ignores_ranges(hub, tmp_path):
    hub.folder, hub.honours_ranges = tmp_path / "fp8", False
    QUANTISED["fp8-qwen3_moe"].but(hidden_size=256, moe_intermediate_size=160)(hub.folder)
    assert_same_as_from_a_folder(hub, tmp_path)


def test_bin_shards(hub, tmp_path):
    hub.folder = save_bin(hub.folder, tmp_path / "bin", shards=3).parent
    assert_same_as_from_a_folder(hub, tmp_path)


def test_a_damaged_download_is_never_compressed(hub, tmp_path):
    shards = {path.read_bytes() for path in hub.folder.glob("*.safetensors")}
    hub.on_shard = lambda out, body: out.write(body[:-1] + bytes([body[-1] ^ (body in shards)]))
    assert_refused(run_noria(*COMPRESS, "--out", tmp_path / "out"), "checksum")
    hub.on_shard = None
    assert_same_as_from_a_folder(hub, tmp_path)


def test_cached_shards_are_used_and_deleted_only_if_asked(hub, tmp_path):
    json_from("run", "org/model", "Hi", "--max-tokens", 1)
    lost, shared, *others = cached_shards(tmp_path)
    blobs = [path.resolve() for path in (shared, *others)]
    lost.resolve().unlink()
    lost.unlink()
    (shared.parent.parent / "older").mkdir()
    (shared.parent.parent / "older/model.bin").symlink_to(shared.readlink())
    hub.sent.clear()
    assert_same_as_from_a_folder(hub, tmp_path)
    assert [name for name in hub.sent if name.endswith(".safetensors")] == [lost.name]
    assert cached_shards(tmp_path) == [shared, *others]

    assert run_noria(*COMPRESS, "--out", tmp_path / "out", "--delete-original").returncode == 0
    assert not cached_shards(tmp_path) and [blob for blob in blobs if blob.exists()] == blobs[:1]
