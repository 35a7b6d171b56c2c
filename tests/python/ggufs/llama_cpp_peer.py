"""Asks llama.cpp, in a process of its own. NORIA_LLAMA_CPP_PYTHON may name an interpreter that has it."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

PYTHON = os.environ.get("NORIA_LLAMA_CPP_PYTHON") or (
    importlib.util.find_spec("llama_cpp") and sys.executable
)
needs_llama_cpp = pytest.mark.skipif(not PYTHON, reason="llama-cpp-python is not installed")

LOGITS = """
import json, sys, llama_cpp, numpy
tokens = json.load(sys.stdin)
model = llama_cpp.Llama(sys.argv[1], n_ctx=512, n_threads_batch=1, logits_all=True, verbose=False)
model.eval(tokens)
numpy.save(sys.argv[2], model.scores[: len(tokens)])
"""
IDS = """
import json, sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], vocab_only=True, verbose=False)
print(json.dumps([model.tokenize(text.encode(), True, True) for text in json.load(sys.stdin)]))
"""


def _run(script, request, *arguments):
    done = subprocess.run(
        [PYTHON, "-c", script, *arguments], input=json.dumps(request), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def logits(path, tokens):
    result = path.with_name("logits.npy")
    _run(LOGITS, tokens, path, result)
    return np.load(result)


def token_ids(path, texts):
    return json.loads(_run(IDS, texts, path))
