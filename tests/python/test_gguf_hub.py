"""`org/repo:QUANT`, against a mock of the hub."""

import pytest

from ggufs.vocabularies import pieces, write_with
from mock_hub import serving
from noria import LLM
from support import assert_refused, json_from, run_noria

ASK = ["Hi", "--max-tokens", "4"]
MiB = 1 << 20


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    # The padding takes the header past the first range.
    write_with(folder / "m-Q4_K_M.gguf", pieces() | {"general.description": "x" * MiB})
    write_with(folder / "Q8_0" / "m-Q8_0.gguf", pieces(), split_max_tensors=5)
    write_with(folder / "m-Q2_K.gguf", pieces(model="bert"))
    for name in ("m-Q4_K_S", "m-BF16", "mmproj-F16", "mmproj-Q8_0", "a.Q6_K", "b.Q6_K"):
        (folder / f"{name}.gguf").write_text("not needed")
    return folder


@pytest.fixture
def hub(repository, tmp_path, monkeypatch):
    yield from serving(repository, tmp_path / "home", monkeypatch)


@pytest.fixture(scope="module")
def expected(repository):
    return LLM(repository / "m-Q4_K_M.gguf").generate("Hi", max_tokens=4).token_ids


def test_split_files_in_a_folder_are_fetched_once(hub, expected):
    assert json_from("run", "org/model:q8_0", *ASK)["token_ids"] == expected
    assert set(hub.sent) == {f"Q8_0/m-Q8_0-0000{part}-of-00003.gguf" for part in (1, 2, 3)}
    hub.requests.clear()
    assert json_from("run", "org/model:Q8_0", *ASK)["token_ids"] == expected
    assert hub.requests == []


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_plan_fetches_only_the_header(hub, tmp_path, honours_ranges):
    hub.honours_ranges = honours_ranges
    plan = json_from("plan", "org/model:Q4_K_M")
    assert plan["weight_bytes"] == LLM(hub.folder / "m-Q4_K_M.gguf").plan.weight_bytes
    assert [path.stat().st_size for path in tmp_path.rglob("*.gguf")] == [2 * MiB]
    assert json_from("plan", "org/model:Q4_K_M", HF_HUB_OFFLINE=1)["layers"] == 1
    assert_refused(run_noria("run", "org/model:Q4_K_M", *ASK, HF_HUB_OFFLINE=1), "not wholly in the cache")


def test_a_broken_download_resumes(hub, expected):
    hub.on_shard = lambda out, body: out.write(body[: 2 * MiB])
    assert json_from("run", "org/model:Q4_K_M", *ASK)["token_ids"] == expected
    assert hub.sent["m-Q4_K_M.gguf"] == (hub.folder / "m-Q4_K_M.gguf").stat().st_size - 2 * MiB


CHOICES = "Q8_0, a.Q6_K, b.Q6_K, BF16, Q2_K, Q4_K_M, Q4_K_S"


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("org/model", ["has only GGUF files", CHOICES]),
        ("org/model:F16", ["has no F16", CHOICES]),
        ("org/model:Q6_K", ["several", "from a.Q6_K, b.Q6_K"]),
        ("org/model:Q2_K", ["tokenizer.ggml.model is 'bert'"]),
        ("org/other:Q2_K", ["check the name"]),
    ],
)
def test_refusals_come_before_the_download(hub, tmp_path, name, phrases):
    assert_refused(run_noria("run", name, *ASK), *phrases)
    assert not list(tmp_path.rglob("blobs/*"))
