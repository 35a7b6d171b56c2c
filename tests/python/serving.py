"""Runs `noria serve`, and makes models that say what a test needs."""

import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

import httpx2
import openai
import torch
import transformers

from support import NORIA, save_byte_tokenizer


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


@contextmanager
def serving(model, *options, **environment):
    command = [*NORIA, "serve", model, "--port", 0, *options]
    with (
        tempfile.NamedTemporaryFile("a+") as log,
        subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment
        ) as process,
    ):

        def logged():
            log.seek(0)
            return log.read()

        try:
            wait_until(lambda: "serving" in logged() or process.poll() is not None)
            assert process.poll() is None, logged()
            url = wait_until(lambda: re.search(r"(http://\S+)\n", logged()))[1]
            with (
                httpx2.Client(base_url=url, timeout=120, trust_env=False) as http,
                openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
            ):
                yield SimpleNamespace(url=url, http=http, openai=client, process=process, logged=logged)
        finally:
            process.kill()


def metric(server, name):
    return sum(
        map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", server.http.get("/metrics").text, re.MULTILINE))
    )


def save_scripted_model(folder, template, scripts):
    """A prompt that ends with a script's first piece is answered with the others, a token each."""
    save_byte_tokenizer(folder, template)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([piece for script in scripts for piece in script])
    tokenizer.save_pretrained(folder)
    size = len(tokenizer) + len(tokenizer) % 2
    sizes = {"hidden_size": size, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=size, head_dim=8, bos_token_id=0, eos_token_id=1, **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight.copy_(torch.eye(size))
    # Where a schema leaves a choice, it ends what it has begun.
    for piece, logit in (("</s>", 0.4), ("}", 0.3), ('"', 0.2)):
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(piece)] = logit
    for script in scripts:
        for token, following in pairwise(tokenizer.convert_tokens_to_ids(script)):
            model.lm_head.weight[following, token] = 1
    model.save_pretrained(folder)
    return folder
