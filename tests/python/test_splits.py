"""Folders that AirLLM has split, and where a shard's name may lead."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from mock_hub import serving
from noria import LLM, AutoModel, NoriaError, train
from support import assert_refused, edit_json, json_from, run_noria, run_python, save_model, some_tokens

TOKENS = some_tokens(12)
INDEX = "model.safetensors.index.json"
RUN = ["Hi", "--max-tokens", "4"]


@pytest.fixture(scope="module")
def expected(tiny):
    return LLM(tiny).logits(TOKENS)


def opens(folder, expected, **options):
    return np.array_equal(LLM(folder, **options).logits(TOKENS), expected)


def shards_of(folder):
    return sorted(folder.glob("*.safetensors"))


def split(folder, parent=None, name="splitted_model"):
    """Writes AirLLM's layout."""
    modules = {}
    for shard in shards_of(folder):
        for key, tensor in load_file(shard).items():
            if module := re.match(r"model\.(embed_tokens|layers\.\d+|norm)|lm_head", key):
                modules.setdefault(module[0], {})[key] = tensor
    saved = (parent or folder) / name
    saved.mkdir(parents=True)
    for module, tensors in modules.items():
        save_file(tensors, saved / f"{module}.safetensors")
        (saved / f"{module}.safetensors.done").touch()
    return saved


def delete(shards):
    for shard in shards:
        shard.unlink()


def shards_with(folder, prefix):
    places = json.loads((folder / INDEX).read_text())["weight_map"]
    return {folder / shard for name, shard in places.items() if name.startswith(prefix)}


def state_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_a_split_that_airllm_wrote_opens(tmp_path, shard_size):
    airllm = pytest.importorskip("airllm")
    folder = save_model(tmp_path / "model", dtype=torch.bfloat16, shard_size=shard_size)
    logits = LLM(folder).logits(TOKENS)
    # As in the hub's cache, the only place where its deletion works.
    blobs = tmp_path / "models--org--model/blobs"
    blobs.mkdir(parents=True)
    for shard in shards_of(folder):
        shard.symlink_to(shard.rename(blobs / shard.stem))
    airllm.split_and_save_layers(folder, tmp_path / "elsewhere")
    airllm.split_and_save_layers(folder, delete_original=True)
    assert len(shards_of(folder)) <= (shard_size != "1GB") * 3 and opens(folder, logits)
    shutil.rmtree(folder / "splitted_model")
    assert opens(folder, logits, layer_shards_saving_path=tmp_path / "elsewhere")


@pytest.mark.parametrize("left", ["the last shard", "the index", "nothing"])
def test_a_split_opens_after_the_original_is_deleted(own_tiny, expected, left):
    saved = split(own_tiny)
    delete(shards_of(own_tiny)[: -1 if left == "the last shard" else None])
    if left == "nothing":
        (own_tiny / INDEX).unlink()
    before = state_of(own_tiny)
    assert opens(own_tiny, expected) and opens(saved, expected)
    assert state_of(own_tiny) == before


def test_a_split_may_lack_a_tied_head_and_what_no_answer_needs(tmp_path):
    folder = save_model(tmp_path, tie_word_embeddings=True, shard_size="200KB")
    logits = LLM(folder).logits(TOKENS)
    assert not (split(folder) / "lm_head.safetensors").exists()
    places = json.loads((folder / INDEX).read_text())["weight_map"]
    edit_json(folder / INDEX, weight_map=places | {"mtp.fc.weight": shards_of(folder)[0].name})
    delete(shards_of(folder))
    assert opens(folder, logits)


def test_a_whole_original_wins_over_a_split(own_tiny, expected, tmp_path):
    for saved in (split(own_tiny), split(own_tiny, tmp_path / "elsewhere")):
        (saved / "model.norm.safetensors").write_text("another model's")
    assert opens(own_tiny, expected, layer_shards_saving_path=tmp_path / "elsewhere")


def test_an_interrupted_split_is_made_whole_by_the_shards_that_are_left(own_tiny, expected):
    saved = split(own_tiny)
    (saved / "model.layers.1.safetensors.done").unlink()
    (saved / "model.layers.1.safetensors").write_text("half written")
    needed = shards_with(own_tiny, "model.layers.1.")
    assert needed & shards_with(own_tiny, "lm_head.") and needed < set(shards_of(own_tiny))
    delete(set(shards_of(own_tiny)) - needed)
    assert opens(own_tiny, expected)
    (gone := max(needed)).unlink()
    with pytest.raises(NoriaError, match=rf"model\.layers\.1\..*split has not got it.*{gone.name}"):
        LLM(own_tiny)
    delete([own_tiny / INDEX])
    with pytest.raises(NoriaError, match=r"lacks the tensor model\.layers\.1"):
        LLM(own_tiny)


def test_a_split_under_a_saving_path_opens(own_tiny, expected, tmp_path):
    saved = split(own_tiny, tmp_path / "大 disk")
    # A module that had a shard to itself is a link to it. Another was never finished.
    head = shutil.move(saved / "lm_head.safetensors", own_tiny / "head.safetensors")
    (saved / "lm_head.safetensors").symlink_to(head)
    (saved / "model.norm.safetensors.done").unlink()
    delete(set(shards_of(own_tiny)) - {head} - shards_with(own_tiny, "model.norm."))
    before = state_of(own_tiny) | state_of(saved.parent)
    assert opens(own_tiny, expected, layer_shards_saving_path=saved.parent)
    model = AutoModel.from_pretrained(own_tiny, layer_shards_saving_path=saved.parent, delete_original=True)
    assert np.array_equal(model([TOKENS]).logits[0], expected) and model.tokenizer("a").input_ids[0] == 0
    assert state_of(own_tiny) | state_of(saved.parent) == before

    with pytest.raises(NoriaError, match="copy the model's config"):
        LLM(saved.parent)
    (own_tiny / saved.name).symlink_to(saved)
    assert opens(own_tiny, expected)


@pytest.mark.parametrize("level", ["4bit", "8bit"])
def test_a_compressed_split_is_refused_by_name(own_wide, tmp_path, level):
    elsewhere = split(own_wide, tmp_path / "elsewhere", f"splitted_model.{level}")
    assert LLM(own_wide, layer_shards_saving_path=elsewhere.parent).folder == own_wide
    delete(shards_of(own_wide)[:-1])
    refusal = pytest.raises(
        NoriaError, match=rf"splitted_model\.{level} is a split that AirLLM has compressed"
    )
    with refusal:
        AutoModel.from_pretrained(own_wide, layer_shards_saving_path=elsewhere.parent)
    saved = elsewhere.rename(own_wide / elsewhere.name)
    for model, compression in ((own_wide, None), (own_wide, level), (saved, None)):
        with refusal:
            AutoModel.from_pretrained(model, compression=compression)


def test_a_split_for_mlx_is_refused_by_name(own_tiny):
    delete(shards_of(own_tiny))
    (own_tiny / "splitted_model").mkdir()
    (own_tiny / "splitted_model/model.norm.mlx.done").touch()
    with pytest.raises(NoriaError, match="converted for MLX"):
        LLM(own_tiny)


def test_commands_and_training_take_a_split(wide, own_wide, tmp_path):
    split(own_wide)
    delete(shards_of(own_wide))
    before = state_of(own_wide)
    llm = LLM(wide)
    assert json_from("run", own_wide, *RUN)["token_ids"] == llm.generate("Hi", max_tokens=4).token_ids
    assert json_from("plan", own_wide)["weight_bytes"] == llm.plan.weight_bytes
    assert opens(own_wide, LLM(wide, compression="8bit").logits(TOKENS), compression="8bit")
    (data := tmp_path / "data.jsonl").write_text('{"text": "Water turns the wheel."}\n' * 4)
    for name, model in (("split", own_wide), ("whole", wide)):
        train(model, data, out=tmp_path / name, steps=1)
    assert (
        len({(tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("split", "whole")})
        == 1
    )
    assert state_of(own_wide) == before


@pytest.mark.parametrize("has_original", [True, False])
def test_delete_original_spares_a_model_that_airllm_has_split(own_wide, has_original):
    split(own_wide)
    delete([] if has_original else shards_of(own_wide))
    before = state_of(own_wide)
    assert AutoModel.from_pretrained(own_wide, compression=2, delete_original=True).llm.folder != own_wide
    assert state_of(own_wide) == before


@pytest.fixture
def hub(own_tiny, tmp_path, monkeypatch):
    yield from serving(own_tiny, tmp_path / "home", monkeypatch)


def test_a_split_in_the_hubs_cache_needs_no_download(hub, tmp_path):
    answer = json_from("run", "org/model", *RUN)["token_ids"]
    (snapshot,) = tmp_path.glob("home/hub/models--org--model/snapshots/*")
    saved = split(snapshot)
    delete([path for shard in shards_of(snapshot) for path in (shard.resolve(), shard)])
    hub.requests.clear()
    assert json_from("run", "org/model", *RUN)["token_ids"] == answer

    saved.rename(tmp_path / saved.name)
    script = """
import sys, noria
print(noria.LLM("org/model", layer_shards_saving_path=sys.argv[1]).generate("Hi", max_tokens=4).token_ids)
"""
    assert json.loads(run_python(script, tmp_path).stdout) == answer
    assert hub.requests == []


def move_first_shard(folder, target):
    shard = shards_of(folder)[0]
    target.parent.mkdir(parents=True, exist_ok=True)
    shard.rename(target)
    shard.symlink_to(os.path.relpath(target, folder))
    return shard


@pytest.mark.parametrize("place", ["secret.safetensors", "模型 copy 2/shard", "blobs/abc", "blobs/ab/cd"])
def test_a_shard_cannot_be_a_link_to_elsewhere(own_tiny, tmp_path, place):
    shard = move_first_shard(own_tiny, tmp_path / place)
    with pytest.raises(NoriaError, match=f"{shard.name}.*not a file in the model's folder"):
        LLM(own_tiny)


@pytest.mark.parametrize("name", ["door/{}", "inner/../../{}", "splitted_model/{}", "{}\0"])
def test_a_shards_name_cannot_lead_elsewhere(own_tiny, tmp_path, name):
    shard = shards_of(own_tiny)[0]
    shutil.copy(shard, tmp_path)
    (own_tiny / "inner").mkdir()
    for door in ("door", "splitted_model"):
        (own_tiny / door).symlink_to(tmp_path)
    text = (own_tiny / INDEX).read_text()
    (own_tiny / INDEX).write_text(text.replace(f'"{shard.name}"', json.dumps(name.format(shard.name))))
    with pytest.raises(NoriaError, match="not a file in the model's folder"):
        LLM(own_tiny)


def test_a_blob_cannot_be_a_link_to_elsewhere(own_tiny, tmp_path):
    blob = tmp_path / "models--org--model/blobs/abc"
    move_first_shard(own_tiny, blob)
    blob.symlink_to(blob.rename(tmp_path / "secret"))
    with pytest.raises(NoriaError, match="not a file in the model's folder"):
        LLM(own_tiny)


def test_a_splits_link_must_lead_to_a_shard(own_tiny, tmp_path):
    module = split(own_tiny) / "model.norm.safetensors"
    delete(shards_of(own_tiny))
    module.symlink_to(module.rename(tmp_path / "secret"))
    with pytest.raises(NoriaError, match="not a model's shard"):
        LLM(own_tiny)


@pytest.mark.parametrize(
    "place", ["模型 copy/inner/shard", "hub/models--org--model/blobs/abc", f"hub/blobs/ab/{'ab' * 32}"]
)
def test_links_inside_the_folder_or_to_the_hubs_blobs_work(own_tiny, expected, tmp_path, place):
    move_first_shard(own_tiny, tmp_path / place)
    assert opens(own_tiny, expected)


def test_a_link_to_a_folder_and_a_folder_of_links_work(tiny, expected, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tiny)
    shutil.copytree(tiny, tmp_path / "links", copy_function=os.symlink)
    monkeypatch.chdir(tmp_path / "links")
    assert opens(tmp_path / "link", expected) and opens(".", expected)


def test_compress_deletes_nothing_beside_a_split(own_wide):
    saved = split(own_wide)
    delete(shards_of(own_wide))
    files = sorted(saved.iterdir())
    assert_refused(
        run_noria("compress", own_wide, "--to", "8bit", "--delete-original", "--yes"), "AirLLM's split"
    )
    assert sorted(saved.iterdir()) == files
