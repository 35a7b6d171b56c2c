"""A JSON schema holds for every answer, in every kind of vocabulary."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from noria import LLM, NoriaError, ShortageError
from support import save_model
from vocabularies import PIECES, ranks, save_pieces, save_tiktoken

SCHEMA = {
    "type": "object",
    "properties": {
        "水 wheel": {"enum": ["🌊", "</s>", " two  spaces"]},
        "note": {"type": "string", "maxLength": 6},
        "sizes": {
            "type": "array",
            "items": {"type": "integer", "minimum": -5, "maximum": 300},
            "maxItems": 3,
        },
    },
    "required": ["水 wheel", "note", "sizes"],
}


def chain_of(length):
    links = {str(i): {"anyOf": [{"$ref": f"#/$defs/{i + 1}"}], "minLength": 1} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"const": "end"}}}


@pytest.fixture(params=["bytes", "pieces", "tiktoken", "trained"])
def model(request, tmp_path):
    if request.param == "pieces":
        save_pieces(tmp_path, "llama", "LlamaTokenizer")
        return save_model(tmp_path, vocab_size=PIECES + 9, eos_token_id=2)
    if request.param == "tiktoken":
        save_tiktoken(tmp_path, "QWenTokenizer")
        return save_model(tmp_path, vocab_size=len(ranks()) + 256, eos_token_id=len(ranks()))
    return request.getfixturevalue("tiny" if request.param == "bytes" else "smollm")


def test_every_answer_is_valid(model):
    llm = LLM(model, json_schema=SCHEMA, temperature=2)
    streams = [llm.stream("Wheel", seed=seed) for seed in range(24)]
    answers = llm._complete(streams)
    for answer in answers:
        assert answer.finish_reason == "stop"
        jsonschema.validate(json.loads(answer.text), SCHEMA | {"additionalProperties": False})
    assert len({answer.text for answer in answers}) > 12


@pytest.mark.parametrize(
    ("schema", "text"), [(chain_of(398), '"end"'), ({"type": "object", "properties": {}}, "{}")]
)
def test_a_schema_with_one_answer(tiny, schema, text):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(LLM(tiny).generate, "Hi", json_schema=schema).result().text == text


def test_other_threads_passes_keep_to_it(tiny):
    llm = LLM(tiny, temperature=1, seed=2, max_tokens=100)

    def answer(number):
        return llm.generate(str(number), json_schema=SCHEMA if number % 2 else None)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, range(12))) == list(map(answer, range(12)))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"json_schema": []}, "must be an object"),
        ({"json_schema": {"type": "wheel"}}, "wheel"),
        ({"json_schema": {"uniqueItems": True, "x-guidance": {"lenient": True}}}, "uniqueItems"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "minimum"),
        ({"json_schema": {"const": "x" * 300_000}}, "at most 256"),
        ({"json_schema": chain_of(3000)}, "references"),
        ({"json_schema": {}, "stop": "}"}, "stop strings"),
    ],
)
def test_a_schema_that_cannot_be_kept_is_refused(tiny, options, phrase):
    with pytest.raises(NoriaError, match=phrase):
        LLM(tiny).generate("Hi", **options)


def test_too_small_a_budget_names_the_one_that_will_do(tiny):
    llm = LLM(tiny, memory=LLM(tiny).plan.minimum_memory_bytes)
    with pytest.raises(ShortageError, match="with a JSON schema") as refusal:
        llm.generate("Hi", json_schema={"const": 1})
    assert llm.generate("Hi", max_tokens=1).token_ids
    least = re.search(r"will do is (\d+M)", str(refusal.value))[1]
    assert LLM(tiny, memory=least).generate("Hi", json_schema={"const": 1}).text == "1"
