"""Who may call the server, and what it does under load, when clients leave, and at the end."""

import json
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from noria import LLM
from noria.sizes import MiB
from serving import metric, serving, wait_until
from support import assert_refused, run_noria

SHORT = {"prompt": "Hi", "max_tokens": 3}
# In `medium`, with slow reads, this is a pass of minutes.
LONG = {"prompt": [5] * 200, "max_tokens": 2}


@pytest.fixture(scope="module")
def server(tiny):
    with serving(tiny, "--allow-origin", "https://app.example", "--allow-host", "proxy.example") as running:
        yield running


@contextmanager
def sent(server, path, body):
    """A request whose connection closes at the end of the block."""
    data, address = json.dumps(body).encode(), urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(
            b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
            % (path.encode(), len(data), data)
        )
        yield connection


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "Proxy.example"}, 200),
        ({"host": "elsewhere.example"}, 403),
        ({"host": "127.0.0.1.elsewhere.example"}, 403),
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
    ],
    ids=str,
)
def test_host_and_origin(server, headers, status):
    response = server.http.post("/v1/completions", json=SHORT, headers=headers)
    assert response.status_code == status
    assert response.headers.get("access-control-allow-origin") == (
        headers.get("origin") if status == 200 else None
    )


def test_only_a_key_opens_other_addresses(tiny):
    assert_refused(run_noria("serve", tiny, "--host", "0.0.0.0"), "--api-key")
    with serving(tiny, NORIA_API_KEY="sesame") as server:
        for path in ("/v1/models", "/api/tags", "/metrics"):
            statuses = [
                server.http.get(path, headers={"authorization": key}).status_code
                for key in ("Bearer sesam", b"Bearer \xe9", "Bearer sesame")
            ]
            assert statuses == [401, 401, 200]
        assert server.http.get("/health").status_code == 200
        assert_refused(run_noria("serve", tiny, "--port", urlsplit(server.url).port), "already in use")


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"a secret {", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'["a secret"]', 400),
        (b'{"prompt": "a secret \\ud800"}', 400),
        (b'{"prompt": "a secret", "temperature": NaN}', 400),
        (b'{"prompt": [-1]}', 400),
        (b'{"prompt": []}', 400),
        (b" " * (2 * MiB + 1), 413),
        ([b" " * MiB] * 3, 413),
    ],
    ids=range(10),
)
def test_a_bad_body_gets_an_error_and_stays_out_of_the_log(server, content, status):
    for path in ("/v1/completions", "/api/generate"):
        response = server.http.post(path, content=iter(content) if isinstance(content, list) else content)
        assert response.status_code == status and response.json()["error"]
    assert server.http.post("/v1/completions", json=SHORT | {"prompt": "a secret"}).status_code == 200
    assert server.logged().count("\n") == 1


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "user", "content": [1] * 600_000}]},
        {"messages": [{}] * 400_000},
        {"prompt": [None] * 300_000},
        {"prompt": [[None] * 300_000]},
        {"prompt": "Hi", "stop": [0] * 600_000},
        {"prompt": "Hi", "logit_bias": {f"x{key}": 0 for key in range(100_000)}},
        {str(key): 0 for key in range(100_000)},
        {"prompt": [5] * 200, "n": 64, "echo": True, "logprobs": 20},
    ],
    ids=range(8),
)
def test_no_body_takes_more_than_the_queues_share_of_memory(server, body):
    before = metric(server, "process_resident_memory_bytes")
    assert (
        server.http.post(
            "/v1/chat/completions" if "messages" in body else "/v1/completions", json=body
        ).status_code
        == 400
    )
    assert metric(server, "noria_peak_memory_bytes") < before + 64 * MiB


def test_metrics_parse_and_count(server):
    before = metric(server, "noria_tokens_total")
    usage = server.http.post("/v1/completions", json=SHORT).json()["usage"]
    wait_until(lambda: metric(server, "noria_tokens_total") == before + usage["total_tokens"])
    assert "noria_engine_passes" in [
        family.name for family in text_string_to_metric_families(server.http.get("/metrics").text)
    ]
    assert server.http.get("/nowhere").json()["error"]["message"]


def test_in_a_long_pass(medium, with_fault):
    with serving(medium, "--memory", "340M", "--queue", 3, **with_fault("crawl")) as server:
        with ExitStack() as clients:
            streams = [
                clients.enter_context(sent(server, "/v1/completions", LONG | {"stream": True})),
                clients.enter_context(sent(server, "/api/generate", {"prompt": "5 6"})),
            ]
            clients.enter_context(sent(server, "/v1/completions", LONG))
            wait_until(lambda: metric(server, "noria_open_answers") == 3)
            full = server.http.post("/v1/completions", json=LONG)
            assert full.status_code == 429 and full.headers["retry-after"]
            for stream, sign in zip(streams, (b": keep-alive", b'"response":""'), strict=True):
                received = b""
                while sign not in received:
                    received += stream.recv(4096)
            assert (
                server.http.get("/health").status_code == 200
                and metric(server, "noria_engine_passes_total") == 0
            )
        wait_until(lambda: metric(server, "noria_abandoned_passes_total") == 1)
        assert metric(server, "noria_engine_passes_total") == metric(server, "noria_open_answers") == 0


def test_sigterm_drains(medium):
    with serving(medium) as server:
        chunks = server.openai.completions.create(model="", prompt=[5], max_tokens=150, stream=True)
        next(chunks)
        server.process.send_signal(signal.SIGTERM)
        assert [chunk.choices[0].finish_reason for chunk in chunks][-1] == "length"
        assert server.process.wait(60) == 0 and server.logged().count("\n") == 1


def test_many_clients_of_which_some_hang_up(medium):
    budget = 370 * MiB
    expected = LLM(medium).generate([[token] for token in range(48)], max_tokens=8)

    def client(token):
        body = {"prompt": [token], "max_tokens": 8}
        if token % 3 == 0:
            with sent(server, "/v1/completions", body | {"max_tokens": 100_000, "stream": token % 2 == 0}):
                time.sleep(random.Random(token).random() / 2)
        return server.http.post("/v1/completions", json=body).json()["choices"][0]["text"]

    with serving(medium, "--memory", budget) as server, ThreadPoolExecutor(48) as pool:
        assert list(pool.map(client, range(48))) == [answer.text for answer in expected]
        wait_until(lambda: metric(server, "noria_open_answers") == 0)
        assert metric(server, "noria_engine_passes_total") < 48 * 8 / 2
        assert metric(server, "noria_peak_memory_bytes") <= budget and server.logged().count("\n") == 1
