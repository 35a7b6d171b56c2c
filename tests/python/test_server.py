"""`noria serve` with the real clients."""

import json

import jsonschema
import ollama
import openai
import pydantic
import pytest

from noria import LLM
from serving import serving

QUESTION = [{"role": "user", "content": "Name a river in Europe."}]


class River(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    is_long: bool


@pytest.fixture(scope="module")
def server(smollm):
    with serving(smollm, "--name", "small") as running:
        yield running


@pytest.fixture(scope="module")
def llm(smollm):
    return LLM(smollm)


@pytest.fixture(scope="module")
def llama(server):
    return ollama.Client(server.url)


def ask(server, **options):
    return server.openai.chat.completions.create(model="small", messages=QUESTION, **options)


def complete(server, **options):
    return server.openai.completions.create(model="small", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 0.9, "top_p": 0.8, "seed": 5},
        {"temperature": 0, "stop": ["river", "never"]},
        {"temperature": 0, "presence_penalty": 1.5, "frequency_penalty": 1, "logit_bias": {504: -100}},
    ],
    ids=str,
)
def test_a_chat_whole_and_streamed_is_the_librarys(server, llm, options):
    expected = llm.chat(QUESTION, max_tokens=20, **options)
    whole = ask(server, max_tokens=20, **options)
    *chunks, last = ask(
        server, max_completion_tokens=20, stream=True, stream_options={"include_usage": True}, **options
    )
    assert (
        whole.choices[0].message.content
        == "".join(c.choices[0].delta.content for c in chunks)
        == expected.text
    )
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == expected.finish_reason
    assert whole.usage == last.usage and chunks[0].choices[0].delta.role == "assistant"
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        expected.prompt_tokens,
        len(expected.token_ids),
    )
    type(whole).model_validate(whole.to_dict())
    type(last).model_validate(chunks[-1].to_dict())


def test_n_answers_differ_and_a_seed_repeats_them(server):
    options = {"n": 3, "temperature": 1.2, "seed": -4, "max_tokens": 12}
    whole = [choice.message.content for choice in ask(server, **options).choices]
    streamed = ["", "", ""]
    for chunk in ask(server, stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content
    assert streamed == whole and len(set(whole)) == 3


def test_chat_logprobs_spell_the_answer(server, llm):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Repeat: 水車 🌊"}]}]
    choice = server.openai.chat.completions.create(
        model="small", messages=messages, max_tokens=24, logprobs=True, top_logprobs=3
    ).choices[0]
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode(errors="ignore") == choice.message.content
    expected = llm.generate("Repeat: 水車 🌊", max_tokens=24, logprobs=3).logprobs
    assert [[top.logprob for top in entry.top_logprobs] for entry in entries] == [
        [logprob for _, logprob in entry.top] for entry in expected[: len(entries)]
    ]


def test_echo_scores_text_and_token_ids(server, llm):
    text = "The café by the 水 is open"
    ids = llm.tokenize(text, raw=True)
    for prompt in (text, ids, [ids, ids[:3]]):
        choice = complete(server, prompt=prompt, echo=True, logprobs=2, max_tokens=0).choices[0]
        assert choice.text == text and choice.logprobs.token_logprobs == [None, *llm.score(ids).logprobs]
        assert text[choice.logprobs.text_offset[-1] :] == choice.logprobs.tokens[-1] == " open"
    options = {"prompt": [text, "Once"], "echo": True, "logprobs": 1, "max_tokens": 3, "n": 2}
    whole = complete(server, **options).choices
    chunks = [chunk.choices[0] for chunk in complete(server, stream=True, **options)]
    assert whole[3].text == "Once" + llm.generate("Once", raw=True, max_tokens=3).text
    assert whole[1].logprobs.tokens == [token for c in chunks if c.index == 1 for token in c.logprobs.tokens]


def test_response_formats(server, llama):
    parsed = server.openai.chat.completions.parse(
        model="small", messages=QUESTION, response_format=River, temperature=1
    )
    assert isinstance(parsed.choices[0].message.parsed, River)
    short = {"max_tokens": 200, "logit_bias": {109: 100}}
    assert isinstance(
        json.loads(ask(server, response_format={"type": "json_object"}, **short).choices[0].message.content),
        dict,
    )
    content = llama.chat(
        "small", QUESTION, format=River.model_json_schema(), options={"num_predict": 60}
    ).message.content
    jsonschema.validate(json.loads(content), River.model_json_schema())


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"extra_body": {"use_beam_search": True}}, "use_beam_search"),
        ({"extra_body": {"lora": "/etc/passwd"}}, "lora"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"temperature": -1}, "temperature"),
        ({"n": 129}, "n:"),
        ({"logit_bias": {"999999": 1}}, "outside the vocabulary"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "only text"),
        ({"messages": [{"role": "user", "content": "river " * 9000}]}, "context of 8192"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "Qwen and Llama"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"uniqueItems": True}}}},
            "uniqueItems",
        ),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_noria_lacks_is_refused_by_name(server, options, phrase, stream):
    with pytest.raises(openai.BadRequestError, match=phrase) as refusal:
        server.openai.chat.completions.create(
            **{"model": "small", "messages": QUESTION, "stream": stream} | options
        )
    assert refusal.value.body.keys() == {"message", "type", "param", "code"}
    assert (refusal.value.code == "context_length_exceeded") == ("context" in phrase)


def test_the_model_is_listed_and_no_name_loads_another(server, llama, gpt2):
    assert [model.id for model in server.openai.models.list()] == [server.openai.models.retrieve("small").id]
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("other")
    other = server.openai.completions.create(model=str(gpt2), prompt="Once")
    assert (other.model, other.choices) == ("small", complete(server, prompt="Once").choices)
    assert other.usage.completion_tokens == 16
    assert llama.list().models[0].model == "small" and llama.show("small").details.family == "llama"
    assert server.http.get("/api/version").json()["version"]


def test_ollama_chat_and_generate(llama, llm):
    options = {"num_predict": 15, "temperature": 0.8, "top_k": 30, "seed": 3, "num_ctx": 4096}
    expected = llm.chat(QUESTION, max_tokens=15, temperature=0.8, top_k=30, seed=3, system="Be brief.")
    messages = [{"role": "system", "content": "Be brief."}, *QUESTION]
    whole = llama.chat("small", messages, options=options)
    chunks = list(
        llama.generate("small", QUESTION[0]["content"], system="Be brief.", options=options, stream=True)
    )
    assert whole.message.content == "".join(chunk.response for chunk in chunks) == expected.text
    assert [chunk.done for chunk in chunks].index(True) == len(chunks) - 1
    for last in (whole, chunks[-1]):
        assert (last.done_reason, last.eval_count) == (expected.finish_reason, len(expected.token_ids))
    assert (
        llama.generate("small", "Once", raw=True, options={"num_predict": 4}).response
        == llm.generate("Once", raw=True, max_tokens=4).text
    )
    assert llama.generate("small").done_reason == "load"
    for bad in ({"options": {"mirostat": 2}}, {"template": "{{ .Prompt }}"}, {"context": [1]}):
        with pytest.raises(ollama.ResponseError, match=next(iter(bad))):
            llama.generate("small", "Hi", **bad)
