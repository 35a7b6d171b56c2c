"""Times the same work through LLM.generate, `noria batch` and `noria serve`, or loads the server."""

import argparse
import asyncio
import itertools
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from drafts import PROMPTS, SMALL, with_range
from noria import LLM
from run import NORIA


@contextmanager
def serving(options: argparse.Namespace) -> Iterator[str]:
    command = [*NORIA, "serve", options.model, "--port", "0", "--memory", options.memory]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()
        if logged := process.stderr.read():
            raise SystemExit(logged)


def client_for(url: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        base_url=url, timeout=None, trust_env=False, limits=httpx2.Limits(max_connections=None)
    )


def body_for(prompt: str, max_tokens: int, **more: Any) -> dict[str, Any]:
    return {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": 0,
        **more,
    }


def time_library(options: argparse.Namespace, prompts: list[str]) -> float:
    llm = LLM(options.model, memory=options.memory, on_progress=None)
    start = time.perf_counter()
    llm.generate(prompts, max_tokens=options.max_tokens, temperature=0)
    return time.perf_counter() - start


def time_batch(options: argparse.Namespace, prompts: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder) / "in.txt").write_text("\n".join(prompts))
        flags = [
            "--memory",
            options.memory,
            "--max-tokens",
            str(options.max_tokens),
            "--temperature",
            "0",
            "--json",
        ]
        command = [*NORIA, "batch", options.model, str(source), f"{source}.jsonl", *flags]
        return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"])


def time_server(options: argparse.Namespace, prompts: list[str]) -> float:
    async def ask_all(url: str) -> float:
        async with client_for(url) as client:
            start = time.perf_counter()
            bodies = [body_for(prompt, options.max_tokens, stream=True) for prompt in prompts]
            for response in await asyncio.gather(
                *(client.post("/v1/chat/completions", json=body) for body in bodies)
            ):
                response.raise_for_status()
            return time.perf_counter() - start

    with serving(options) as url:
        return asyncio.run(ask_all(url))


def compare(options: argparse.Namespace) -> None:
    prompts = [
        f"{number}. {prompt}" for number, prompt in zip(range(options.clients), itertools.cycle(PROMPTS))
    ]
    runs = [
        [measure(options, prompts) for measure in (time_library, time_batch, time_server)]
        for _ in range(options.rounds)
    ]
    print(f"LLM.generate took {statistics.median(run[0] for run in runs):.1f} s.")
    for place, name in ((1, "batch"), (2, "serve")):
        ratios = [run[0] / run[place] for run in runs]
        print(f"{name}: {with_range(statistics.median(ratios), ratios)} of its speed")


async def soak(options: argparse.Namespace, url: str) -> None:
    outcomes = Counter[str]()
    end = time.monotonic() + 60 * options.minutes

    async def one_client(client: httpx2.AsyncClient, noise: random.Random) -> None:
        while time.monotonic() < end:
            prompt = f"{noise.random()} {noise.choice(PROMPTS)}"
            body = body_for(prompt, noise.randint(1, options.max_tokens), stream=noise.random() < 0.5)
            outcome = "hung up"
            with suppress(TimeoutError):
                async with asyncio.timeout(noise.random() * 3 if noise.random() < 1 / 3 else None):
                    response = await client.post("/v1/chat/completions", json=body)
                    outcome = (
                        "answered" if response.is_success and '"error"' not in response.text else "FAILED"
                    )
            outcomes[outcome] += 1

    async with client_for(url) as client:
        clients = asyncio.gather(
            *(one_client(client, random.Random(seed)) for seed in range(options.clients))
        )
        while not clients.done():
            await asyncio.wait([clients], timeout=60)
            sizes = re.findall(r"^(\w*memory\w*) (\S+)$", (await client.get("/metrics")).text, re.MULTILINE)
            print(
                dict(outcomes),
                {name: f"{float(size) / 2**20:.0f} MiB" for name, size in sizes if "virtual" not in name},
                flush=True,
            )
        await clients


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default=SMALL, help="a model with a chat template")
    parser.add_argument("--memory", default="2G", help="the budget")
    parser.add_argument("--clients", type=int, default=64, help="requests at once")
    parser.add_argument("--max-tokens", type=int, default=32, help="for each")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each interface")
    parser.add_argument(
        "--minutes", type=float, help="load the server for so long; a third of the clients hang up"
    )
    options = parser.parse_args()
    if options.minutes is None:
        return compare(options)
    with serving(options) as url:
        return asyncio.run(soak(options, url))


if __name__ == "__main__":
    main()
