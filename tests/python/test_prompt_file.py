"""Files of prompts, as people and their programs save them."""

import codecs
import json

import pytest

from noria import NoriaError
from noria.prompt_file import BadRow, Row, read_rows

PROMPTS = ["Name a river.", "{braces} 河\u2028川 🌊", '"Quoted", with a comma']
CHAT = [{"role": "user", "content": "Hello"}]


def rows_of(folder, data, name="prompts.txt"):
    (folder / name).write_bytes(data)
    return list(read_rows(folder / name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("as_json", [False, True])
def test_marks_line_ends_and_blank_rows(tmp_path, encoding, end, as_json):
    lines = [json.dumps({"prompt": text}, ensure_ascii=False) if as_json else text for text in PROMPTS]
    text = end.join(["\ufeff", lines[0] + " ", " \t", "\ufeff" + lines[1], lines[2]])
    assert rows_of(tmp_path, text.encode(encoding)) == list(map(Row, (2, 4, 5), PROMPTS))


def test_json_rows_keep_their_other_members(tmp_path):
    data = json.dumps({"id": 7, "messages": CHAT}).encode()
    assert rows_of(tmp_path, data) == [Row(1, CHAT, {"id": 7})]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "caf\xe9"}', "not valid UTF-8"),
        (b"{'prompt': 'a'}", "not valid JSON"),
        (b"{", "one whole object"),
        (b'{"text": "a"}', 'either "prompt" or "messages"'),
        (b'["a"]', "one object"),
        (b'{"prompt": 3}', "must be text"),
        (b'{"prompt": " "}', "not empty"),
        (b'{"prompt": "\\ud800"}', "half of a character"),
        (b'{"messages": [{"role": "user"}]}', '"role" and a "content"'),
        (b'{"messages": [{"role": "User", "content": "a"}]}', "'User' is not a role"),
        (b'{"messages": [{"role": " user ", "content": "a"}]}', "is not a role"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_row_leaves_the_others(tmp_path, line, cause):
    good = b'{"prompt": "a"}'
    first, bad, last = rows_of(tmp_path, b"\n".join([good, line, good]))
    assert (first, last, bad.line) == (Row(1, "a"), Row(3, "a"), 2) and cause in bad.cause


def test_json_is_never_taken_for_a_prompt(tmp_path):
    assert isinstance(rows_of(tmp_path, b'My prompts\n{"prompt": "a"}')[1], BadRow)
    for indent in (None, 2):
        assert isinstance(rows_of(tmp_path, json.dumps([{"prompt": "a"}], indent=indent).encode())[0], BadRow)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", "Hello".encode("utf-16-le"), "line 1: .* UTF-16 without"),
        ("a.txt", codecs.BOM_UTF16_LE + b"a\0b", "cut short"),
        pytest.param("a.txt", b"a\n" + b"x" * (5 << 20), "line 2: it is longer than", id="long"),
        ("a.CSV", b"prompt\nHello", "is a .csv file"),
    ],
)
def test_bad_files(tmp_path, name, data, cause):
    with pytest.raises(NoriaError, match=cause):
        rows_of(tmp_path, data, name)
