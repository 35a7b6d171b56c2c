"""Other requests, the budget, drafts, prefixes, interruptions and cancellations never change an answer."""

import bisect
import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from families import CASES
from noria import _core
from noria.sizes import MiB

SEEDS = int(os.environ.get("NORIA_MIXES", "12"))
VOCABULARY = 301
CONTEXT = 900

# Each kind of memory: full, a window, chunks, sinks, slopes, a latent, and a recurrent state.
KINDS = ["qwen3", "gemma3_text", "llama4_text", "gpt_oss", "baichuan-alibi", "deepseek_v3", "qwen3_next"]
# These are wide enough to stream, so that they can draft for themselves.
STREAMED = ["qwen3", "gemma3_text", "qwen3_5"]


@dataclass
class Work:
    prompt: list
    max_tokens: int
    sampling: dict
    end_tokens: list
    shared_lengths: list
    top: int | None
    tokens: list = field(default_factory=list)

    def submit(self, engine):
        sampling = _core.Sampling()
        for name, value in self.sampling.items():
            setattr(sampling, name, value)
        scoring = None if self.top is None else _core.Scoring(max(1, len(self.prompt) - 9), self.top)
        return engine.submit(
            self.prompt, self.max_tokens, sampling, self.end_tokens, None, scoring, self.shared_lengths
        )


def outcome(answer, tokens):
    return tokens, answer.finish, answer.scores and (answer.scores.logprobs, answer.scores.top)


def alone(folder, work):
    engine = _core.Engine(folder, options_with(draft="none"))
    request = work.submit(engine)
    tokens = []
    while (answer := engine.take(request)).finish == _core.Finish.not_yet:
        tokens += answer.tokens
        engine.step(lambda _: None)
    return outcome(answer, tokens + answer.tokens)


def options_with(threads=1, pass_rows=0, **fields):
    options = _core.Options(threads=threads, context=CONTEXT, pass_rows=pass_rows)
    for name, value in ({"device": "cpu"} | fields).items():
        setattr(options, name, value)
    return options


def tightest(folder, threads):
    """The least budget is whole MiB, which to a tiny model is a lot. The host is given the remainder."""

    def least(host_bytes):
        return _core.make_plan(folder, options_with(threads, host_bytes=host_bytes)).minimum_memory_bytes

    memory = least(MiB)
    return memory, MiB + bisect.bisect_right(range(MiB, 2 * MiB), memory, key=least) - 1


def random_work(noise, history, longest):
    """A prompt may go on from an earlier exchange, or part from it, and may quote itself."""
    stem = noise.choice(history) if history and noise.random() < 0.7 else []
    stem = stem[: noise.choice([len(stem), noise.randint(0, len(stem))])]
    new = noise.choices(range(VOCABULARY), k=noise.choice([0, 1, 3, 20, 63, 64, 65, 200, 500]))
    prompt = (stem + new + new[: noise.choice([0, 5])])[: longest - 70] or [5]
    sampling = {"temperature": noise.choice([0, 0, 0.7, 1.5]), "seed": noise.getrandbits(64)}
    sampling |= noise.choice([{}, {"top_k": 4}, {"top_p": 0.8}, {"min_p": 0.2}, {"repetition_penalty": 1.3}])
    sampling |= noise.choice([{}, {}, {"frequency_penalty": 0.5, "logit_bias": {7: 3}}])
    return Work(
        prompt,
        max_tokens=noise.choice([0, 1, 2, 9, 30, 70]),
        sampling=sampling,
        end_tokens=noise.sample(range(VOCABULARY), noise.choice([0, 0, 6])),
        shared_lengths=[noise.randint(1, len(prompt)) for _ in range(noise.randint(0, 2))],
        top=noise.choice([None, None, None, 2]),
    )


def interrupt(_):
    raise KeyboardInterrupt


def run_mix(folder, engine, noise, requests):
    history, running = [], {}
    while requests or running:
        for _ in range(min(requests, noise.choice([0, 0, 0, 1, 1, 4]))):
            work = random_work(noise, history, engine.plan.context)
            running[work.submit(engine)] = work
            history.append(work.prompt)
            requests -= 1
        if running and noise.random() < 0.02:
            engine.cancel(request := noise.choice(list(running)))
            history.append(running[request].prompt + running.pop(request).tokens)
        with suppress(KeyboardInterrupt):
            engine.step(interrupt if noise.random() < 0.1 else lambda _: None)
        for request, work in list(running.items()):
            answer = engine.take(request)
            work.tokens += answer.tokens
            if answer.finish != _core.Finish.not_yet:
                assert outcome(answer, work.tokens) == alone(folder, work)
                history.append(work.prompt + running.pop(request).tokens)


def count(totals, engine):
    stats = engine.stats
    totals.update(reused=stats.reused_tokens, spilled=stats.spilled_bytes, accepted=stats.decode.accepted)
    totals.update(rejected=stats.decode.drafted - stats.decode.accepted)


def rough_copy(folder, copy):
    """A draft model that is often right, but not always."""
    tensors = load_file(shutil.copytree(folder, copy) / "model.safetensors")
    rough = {name: t * (1 + 0.08 * torch.randn_like(t)) for name, t in tensors.items()}
    save_file(rough, copy / "model.safetensors")
    return copy


def write(name, folder, **changes):
    case = replace(CASES[name], length=8, shards=1)
    case.but(max_position_embeddings=CONTEXT, model_max_length=CONTEXT, **changes)(folder)
    return folder


@pytest.mark.parametrize("name", KINDS)
def test_random_mixes_give_the_answers_of_each_request_alone(tmp_path, name):
    folder = write(name, tmp_path / "model")
    small = rough_copy(folder, tmp_path / "small")
    totals = Counter()
    for seed in range(SEEDS):
        noise = random.Random(seed)
        draft = ["none", "lookup", "auto", "model"][seed % 4]
        threads = noise.randint(1, 3)
        least, host_bytes = tightest(folder, threads)
        options = options_with(
            threads,
            memory=least + (64 * MiB if draft == "model" else [0, MiB // 8, MiB][seed % 3]),
            host_bytes=host_bytes,
            pass_rows=noise.choice([0, 0, 7, 50]),
            draft=draft,
            draft_model=small,
            draft_rows=noise.choice([0, 3, 24] if draft == "auto" else [3, 24]),
            spill_folder=tmp_path,
        )
        run_mix(folder, engine := _core.Engine(folder, options), noise, requests=14)
        count(totals, engine)
    assert min(totals.values()) > 0, totals


@pytest.mark.parametrize("name", STREAMED)
def test_a_model_that_drafts_for_itself_gives_the_same_answers(tmp_path, name):
    folder = write(name, tmp_path / "model", hidden_size=96, intermediate_size=16000)
    plan = _core.make_plan(folder, options_with())
    totals = Counter()
    for seed in range(SEEDS // 4):
        noise = random.Random(seed)
        options = options_with(
            memory=plan.minimum_memory_bytes + int(plan.weight_bytes * noise.uniform(0.3, 0.5)),
            draft="self",
            draft_rows=noise.choice([2, 12]),
            spill_folder=tmp_path,
        )
        run_mix(folder, engine := _core.Engine(folder, options), noise, requests=5)
        count(totals, engine)
    assert totals["accepted"] > 0 and totals["rejected"] > 0
