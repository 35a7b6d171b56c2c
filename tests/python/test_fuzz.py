"""Damaged vocabularies and saved state are used or refused. The C++ tests do the same for weights."""

import json
import os
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from batches import batch, write_rows
from compressed import make_copy
from ggufs.vocabularies import byte_pairs, pieces
from ggufs.writing import write
from mutating import ODD, damaged_json, fuzz, fuzz_files
from noria import NoriaError
from noria.compression.copies import RECORD, Copy
from noria.session_file import END_OF_TEXT, SessionFile
from noria.tokenizer import Tokenizer
from noria.training.folder import RunFolder, State
from support import edit_json, save_byte_tokenizer
from vocabularies import TIKTOKEN_FAMILIES, listed, save_pieces, save_tiktoken

TEXT = "Hello, <s> 水車 🌊</s><|end|>\n"
MESSAGES = [{"role": "user", "content": TEXT}]


def use_tokenizer(path):
    tokenizer = Tokenizer(path)
    prompts = [TEXT, tokenizer.template.render(MESSAGES, None)] if tokenizer.template else [TEXT]
    for prompt in prompts:
        ids = [*tokenizer.encode(prompt, True), *tokenizer.end_tokens]
        assert all(type(token) is int and 0 <= token < 2**31 for token in ids)
        tokenizer.decode(ids)
        for token in ids:
            tokenizer.token_bytes(token)
    tokenizer.probes(500)


def with_pieces(model_type, declared, **settings):
    return lambda folder: save_pieces(folder, model_type, declared, **settings)


def with_json(folder):
    save_byte_tokenizer(folder)
    edit_json(folder / "config.json", model_type="qwen2")
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=listed(["<|end|>"], 258))
    (folder / "chat_template.jinja").unlink()


def with_side_files(folder):
    save_pieces(folder, "llama", "LlamaTokenizer", legacy=False, chat_template="{{ bos_token }}")
    edit_json(folder / "added_tokens.json", **{"<|end|>": 400})
    edit_json(folder / "special_tokens_map.json", eos_token={"content": "</s>"}, extra_special_tokens=["<a>"])


VOCABULARIES = {
    "json": with_json,
    "json-as-written": save_byte_tokenizer,
    "side-files": with_side_files,
    "baichuan": with_pieces(
        "baichuan", "BaichuanTokenizer", generation={"user_token_id": 195, "assistant_token_id": 196}
    ),
    "chatglm": with_pieces("chatglm", "ChatGLMTokenizer", name_or_path="chatglm3-6b"),
    **{name: lambda folder, name=name: save_tiktoken(folder, name) for name in TIKTOKEN_FAMILIES},
}


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_vocabulary_files(tmp_path, kind):
    VOCABULARIES[kind](tmp_path)
    cases = 15 if kind in TIKTOKEN_FAMILIES else 100
    fuzz_files(cases, tmp_path.iterdir(), lambda: use_tokenizer(tmp_path))


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file["post_processor"]["special_tokens"].clear(),
        lambda file: file["model"].update(unk_token="absent", vocab={"a": 0}),
        lambda file: file["model"]["vocab"].update(l=2**31),
        lambda file: file.update(normalizer={"type": "Precompiled", "precompiled_charsmap": ""}),
        lambda file: file.update(decoder={"type": "Strip", "content": "l", "start": 5, "stop": 5}),
    ],
)
def test_damage_that_the_library_lets_in_or_panics_at(tmp_path, damage):
    save_byte_tokenizer(tmp_path)
    path = tmp_path / "tokenizer.json"
    damage(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(NoriaError, match=path.name):
        use_tokenizer(tmp_path)


@pytest.mark.parametrize("vocabulary", [pieces, byte_pairs])
def test_the_vocabulary_of_a_gguf(tmp_path, vocabulary):
    write(tmp_path / "m", "llama", vocabulary(), {})
    fuzz_files(100, [tmp_path / "m"], lambda: use_tokenizer(tmp_path / "m"))


def test_a_saved_chat(tmp_path):
    path = tmp_path / "chat"
    with closing(SessionFile(path)) as session:
        session.save("model", MESSAGES, lambda path: None)
    text = path.read_bytes().partition(END_OF_TEXT)[0]

    def attempt(chance):
        path.write_bytes(data := damaged_json(chance, text) + b"\n" + END_OF_TEXT + b"\nKV")
        try:
            with closing(SessionFile(path)) as session:
                assert all(isinstance(message["content"], str) for message in session.messages)
        finally:
            assert path.read_bytes() == data

    fuzz(300, attempt)


def test_the_record_of_a_compressed_copy(wide, tmp_path):
    copy = Copy(tmp_path / "copy")
    make_copy(wide, "8bit", copy.folder)

    def use():
        if record := copy.read():
            copy.is_whole(record)
            copy.disk_bytes(record)
            assert all((copy.folder / name).resolve().parent == copy.folder for name in record.owned)

    fuzz_files(400, [copy.folder / RECORD], use)


def test_a_training_folder(tmp_path):
    folder = RunFolder(tmp_path)
    folder.adopt({"--rank": 4}, datetime.now(), restart=False)
    saved = State(step=2, loss=1.5)
    folder.save(saved, lambda scratch: (scratch / "a.safetensors").write_bytes(b"weights"))

    def use():
        folder.adopt({"--rank": 4}, folder.first_day(restart=False), restart=False)
        assert folder.resume() == saved

    fuzz_files(150, [tmp_path / "training.json", *folder.checkpoint(2).iterdir()], use)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer.model"])
def test_a_vocabulary_is_a_file_of_bounded_size(tmp_path, name):
    edit_json(tmp_path / "config.json", model_type="llama")
    os.mkfifo(tmp_path / name)
    with pytest.raises(NoriaError, match="not a regular file"):
        Tokenizer(tmp_path)
    (tmp_path / name).unlink()
    with (tmp_path / name).open("wb") as file:
        file.truncate(256 * 2**20 + 1)
    with pytest.raises(NoriaError, match="larger than the limit"):
        Tokenizer(tmp_path)


def test_the_state_of_a_batch_job(tiny, tmp_path):
    source, output, state = tmp_path / "in.jsonl", tmp_path / "out.jsonl", tmp_path / "out.jsonl.job"
    write_rows(source, [{"prompt": "a"}] * 3)
    command = [tiny, source, output, "--max-tokens", 1, "--threads", 1]
    batch(*command, "--limit", 2)
    original = state.read_bytes()
    used = [offset for offset, byte in enumerate(original) if byte]

    def attempt(chance):
        output.unlink(missing_ok=True)
        if chance.random() < 0.3:
            offset = chance.choice(used)
            state.write_bytes(original[:offset] + chance.randbytes(1) + original[offset + 1 :])
        else:
            state.write_bytes(original)
            column = chance.choice(["value", "value", "value", "data", "is_cut", "tokens", "preview"])
            odd = json.dumps(chance.choice(ODD))
            with closing(sqlite3.connect(state)) as database, database:
                database.execute(
                    f"UPDATE {'facts' if column == 'value' else 'results'} SET {column} = ? WHERE rowid = ?",
                    (chance.choice([odd, odd, odd[:-1], odd.encode(), None, 1e999]), chance.randrange(1, 6)),
                )
        batch(*command, "--limit", 3)

    fuzz(30, attempt)
