"""The wheel and the installed CMake package."""

import subprocess
import venv

import pytest

from noria import LLM
from support import ROOT


def test_the_example_builds_against_the_installed_package(tiny, tmp_path):
    if not (ROOT / "build/native/libnoria.a").exists():
        pytest.skip("needs the build that scripts/test makes")
    for command in (
        ["--install", ROOT / "build/native", "--prefix", tmp_path / "prefix"],
        ["-S", ROOT / "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"],
        ["--build", tmp_path],
    ):
        subprocess.run(["cmake", *command], check=True)
    printed = subprocess.check_output([tmp_path / "generate", tiny, "5", "6", "7"], text=True)
    assert list(map(int, printed.split())) == LLM(tiny).generate([5, 6, 7], max_tokens=16).token_ids


def test_the_wheel_answers_with_only_its_own_dependencies(smollm, tmp_path):
    wheel = next(ROOT.glob("build/wheel/*.whl"), None)
    if wheel is None:
        pytest.skip("needs the build that scripts/test makes")
    venv.create(tmp_path, with_pip=True)
    subprocess.run([tmp_path / "bin/pip", "install", "-q", wheel], check=True)
    model, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    answer = subprocess.check_output(
        [tmp_path / "bin/noria", "run", model, question], cwd=tmp_path, text=True
    )
    assert "Paris" in answer
