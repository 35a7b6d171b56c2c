import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
import torch

from checkpoints import write_safetensors
from noria import NoriaError, _core
from noria.locate import locate
from noria.settings import EngineSettings
from shapes import llama_config
from support import save_byte_tokenizer, save_model

# These tests are of the CPU and the stand-in. scripts/gpu-check is for real cards.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=_core.instruction_sets())
def each_instruction_set(request, monkeypatch):
    monkeypatch.setenv("NORIA_ISA", request.param)
    assert _core.instruction_set() == request.param


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A sharded Llama with a tokenizer and a chat template. Tests leave it as it is."""
    folder = save_model(tmp_path_factory.mktemp("tiny"), dtype=torch.float32, shard_size="200KB")
    save_byte_tokenizer(folder)
    return folder


@pytest.fixture
def own_tiny(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "模型 copy")


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """As `tiny`, with sizes that can be compressed."""
    sizes = {"hidden_size": 96, "intermediate_size": 160, "head_dim": 16}
    folder = save_model(tmp_path_factory.mktemp("wide"), shard_size="250KB", **sizes)
    save_byte_tokenizer(folder)
    return folder


@pytest.fixture
def own_wide(wide, tmp_path):
    return shutil.copytree(wide, tmp_path / "模型 copy")


@pytest.fixture(autouse=True)
def noria_cache(tmp_path_factory, monkeypatch):
    """No test sees the user's cache."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("NORIA_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def medium(tmp_path_factory):
    """270 MB of BF16: large enough that a small budget must stream it."""
    config = llama_config(1024, 4096, 8, 8, kv_heads=2, vocabulary=8000)
    return write_safetensors(tmp_path_factory.mktemp("medium"), config)


def from_hub(name):
    try:
        return locate(name, EngineSettings())
    except NoriaError as error:
        if "hub" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def smollm():
    return from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return from_hub("openai-community/gpt2")


@pytest.fixture(scope="session")
def with_fault(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "faults.so"
    source = Path(__file__).with_name("faults.cpp")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return lambda fault: {"LD_PRELOAD": str(library), "NORIA_TEST_FAULT": fault}
