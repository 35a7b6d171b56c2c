"""What a batch job reads and writes."""

import csv
import json
import math

import jsonschema
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion

from batches import SAMPLED, batch, rows_in, write_rows
from noria import LLM, NoriaError
from serving import serving

CHAT = [{"role": "user", "content": "Hi"}]
TEMPLATE = ["--template", "Label {{this}}: {text}"]
TABLE = 'id,text,stars\nw1,"Café, {stars}",5\nw2,"Two\n""lines""",-1\n'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_in(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_plain_rows_get_the_librarys_answers(tiny, tmp_path):
    rows = [
        {"prompt": "Hi", "id": "a"},
        {"messages": CHAT},
        {"prompt": "Hi", "seed": 7, "max_tokens": 5, "note": 1},
    ]
    summary = batch(tiny, write_rows(tmp_path / "in.jsonl", rows), "out.jsonl", *SAMPLED, "--seed", 7)
    llm = LLM(tiny, temperature=1)
    expected = [llm.generate("Hi", seed=seed, max_tokens=count) for seed, count in ((7, 12), (8, 12), (7, 5))]
    assert [(row["id"], row["text"], row["finish_reason"]) for row in rows_in(tmp_path / "out.jsonl")] == [
        (name, answer.text, answer.finish_reason) for name, answer in zip(("a", 2, 3), expected, strict=True)
    ]
    assert (summary["rows"], summary["errors"], summary["cut_short"]) == (
        3,
        0,
        sum(bool(a.cut_by) for a in expected),
    )


def test_options_as_a_data_frame_writes_them(tiny, tmp_path):
    rows = [{"prompt": "Hi", "max_tokens": count} for count in (2.0, math.nan, 2.5)]
    batch(tiny, write_rows(tmp_path / "in.jsonl", rows), "out.jsonl", "--max-tokens", 3, status=3)
    whole, missing, fraction = rows_in(tmp_path / "out.jsonl")
    assert (whole["completion_tokens"], missing["completion_tokens"]) == (2, 3)
    assert "whole number" in str(fraction["error"])


def test_openais_format_gives_the_servers_bodies(tiny, tmp_path):
    options = {"model": "any", "max_tokens": 6, "temperature": 1, "seed": 3, "n": 2}
    bodies = {
        "/v1/chat/completions": options | {"messages": CHAT, "logprobs": True},
        "/v1/completions": options | {"prompt": [5, 6]},
    }
    bodies["/v1/embeddings"] = {}
    rows = [{"custom_id": url, "method": "POST", "url": url, "body": body} for url, body in bodies.items()]
    batch(tiny, write_rows(tmp_path / "in.jsonl", rows), "out.jsonl", status=3)
    *good, bad = rows_in(tmp_path / "out.jsonl")
    assert (bad["custom_id"], bad["response"], bad["error"]["line"]) == ("/v1/embeddings", None, 3)
    with serving(tiny) as server:
        for row, shape in zip(good, (ChatCompletion, Completion), strict=True):
            served = server.http.post(row["custom_id"], json=bodies[row["custom_id"]]).json()
            assert row["error"] is None and row["response"]["status_code"] == 200
            body = shape.model_validate(row["response"]["body"]).to_dict()
            assert (body["choices"], body["usage"]) == (served["choices"], served["usage"])


def test_a_bad_row_becomes_an_error_row(tiny, tmp_path):
    bad = {
        b"{oops": "not valid JSON",
        b'{"id": "x"}': '"prompt"',
        b"a\0": "zero bytes",
        b"a" * (9 << 20): "longer than 4",
        b'{"prompt": "caf\xe9"}': "--encoding",
        b'{"prompt": "%b"}' % (b"a" * 300): "context of 256",
        b'{"prompt": "a", "temperature": "hot"}': "temperature",
        b'{"prompt": "a", "stop": 5}': "stop string",
        b'{"prompt": "a", "system": 5, "max_tokens": 1e99}': "",
        b'{"prompt": "a", "tools": []}': "batch format",
        b'{"messages": [{"role": "tool", "content": "a"}]}': "no tools here",
        b'{"prompt": "a", "id": %b}' % (b"[" * 200 + b"]" * 200): "nested too deeply",
    }
    (tmp_path / "in.jsonl").write_bytes(
        b"\n\n".join([*bad, b'{"prompt": "a", "id": NaN, "url": "u", "body": "b"}'])
    )
    assert batch(tiny, "in.jsonl", "out.jsonl", *SAMPLED, status=3)["errors"] == len(bad)
    *errors, good = rows_in(tmp_path / "out.jsonl")
    for place, (row, phrase) in enumerate(zip(errors, bad.values(), strict=True)):
        assert row["line"] == 2 * place + 1 and phrase in row["error"]
    assert errors[1]["id"] == "x" and "error" not in good and good["id"] == len(bad) + 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8"),
        (TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        (TABLE, "cp1252"),
        ("Reviews of May\n,,\n" + TABLE + ",,\n\n", "utf-8"),
        (TABLE.replace("id,text,stars", "ID, Text ,Stars,,"), "utf-8"),
        ('sep=;\nid;text;stars\nw1;Café, {stars};5\nid;text;stars\nw2;"Two\n""lines""";-1', "utf-8"),
        ('id\ttext\tstars\nw1\tCafé, {stars}\t5\nw2\t"Two\n""lines"""\n', "utf-16"),
    ],
    ids=range(7),
)
def test_a_table_as_people_save_it(tiny, tmp_path, text, encoding):
    (tmp_path / "in.CSV").write_bytes(text.encode(encoding))
    batch(
        tiny,
        "in.CSV",
        "out.jsonl",
        *TEMPLATE,
        "--max-tokens",
        9,
        *["--encoding", encoding] * (encoding == "cp1252"),
    )
    expected = LLM(tiny).generate(["Label {this}: Café, {stars}", 'Label {this}: Two\n"lines"'], max_tokens=9)
    rows = rows_in(tmp_path / "out.jsonl")
    assert [(row["id"], row["text"], row["prompt_tokens"]) for row in rows] == [
        (name, answer.text, answer.prompt_tokens) for name, answer in zip(("w1", "w2"), expected, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("id,body\n1,a\n", "no header with 'text'"),
        ("text,Text\na,b\n", "more than one column"),
        ('id,text\n1,"a\n2,b\n', "line 2: a quote"),
        ("id,text\n", "no prompts"),
    ],
)
def test_a_table_that_is_ambiguous_is_refused_before_any_work(tiny, tmp_path, text, phrase):
    (tmp_path / "in.csv").write_text(text)
    with pytest.raises(NoriaError, match=phrase):
        batch(tiny, "in.csv", "out.csv", *TEMPLATE)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_table_keeps_its_columns_and_holds_no_formula(tiny, tmp_path):
    (tmp_path / "in.csv").write_text("text;answer;@x\n=1+1;-2,5; +A1\na;b;c;d\n;b;c\n")
    batch(tiny, "in.csv", "out.csv", *TEMPLATE, "--choices", "=A1,-B1", status=3)
    header, good, long, empty = table_in(tmp_path / "out.csv", ";")
    assert header == ["text", "answer", "'@x", "answer_2", "probability", "finish_reason", "error"]
    assert good[:3] == ["'=1+1", "-2,5", "'+A1"] and good[3] in ("'=A1", "'-B1") and float(good[4]) >= 0.5
    assert long[:3] == ["a", "b", "c"] and "line 3: it has 4 cells" in long[-1] and "is empty" in empty[-1]


def test_choices_have_the_probabilities_of_their_tokens(smollm, tmp_path):
    labels = ["Paris", "Rome", "Rome or Milan"]
    (tmp_path / "in.txt").write_text("France\nItaly\n")
    batch(
        smollm,
        "in.txt",
        "out.jsonl",
        "--template",
        "The capital of {text} is",
        "--raw",
        "--choices",
        ", ".join(labels),
    )
    rows = rows_in(tmp_path / "out.jsonl")
    assert [row["text"] for row in rows] == ["Paris", "Rome"]
    paris, rome, longer = (
        math.exp(score.total)
        for score in LLM(smollm).score([("The capital of Italy is", f" {label}") for label in labels])
    )
    assert list(rows[1]["probabilities"].values()) == pytest.approx(
        [share / (paris + rome) for share in (paris, rome - longer, longer)], abs=1e-6
    )


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_document_is_refused_whole(tiny, tmp_path, indent):
    (tmp_path / "in.json").write_text(json.dumps([{"prompt": "Hi"}], indent=indent))
    with pytest.raises(NoriaError, match="give JSON Lines"):
        batch(tiny, "in.json", "out.jsonl")


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_with_a_schema_each_row_is_valid_or_an_error(tiny, tmp_path, is_wrapped):
    schema = {"type": "array", "items": {"type": "boolean"}, "maxItems": 4}
    (tmp_path / "schema.json").write_text(
        json.dumps(
            {"type": "json_schema", "json_schema": {"name": "flags", "schema": schema}}
            if is_wrapped
            else schema
        ),
        "utf-8-sig",
    )
    (tmp_path / "in.txt").write_text("Hi\n" * 40)
    batch(
        tiny,
        "in.txt",
        "out.jsonl",
        "--json-schema",
        "schema.json",
        "--temperature",
        3,
        "--max-tokens",
        14,
        status=3,
    )
    rows = rows_in(tmp_path / "out.jsonl")
    assert {row["finish_reason"] for row in rows} == {"stop", "length"}
    for row in rows:
        assert ("error" in row) == (row["finish_reason"] == "length")
        if "error" not in row:
            jsonschema.validate(json.loads(row["text"]), schema)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--top-p", 5], "top_p"),
        (["--template", "no column"], "names no column"),
        (["--encoding", "rot13"], "not a text encoding"),
        (["--choices", "a,,b"], "different labels"),
        (["--json-schema", "none.json"], "no file none.json"),
    ],
)
def test_a_bad_option_fails_the_job_and_not_its_rows(tiny, tmp_path, options, phrase):
    (tmp_path / "in.txt").write_text("Hi\n")
    with pytest.raises(NoriaError, match=phrase):
        batch(tiny, "in.txt", "out.jsonl", *options)
    assert batch(tiny, "in.txt", "out.jsonl", *SAMPLED)["rows"] == 1
