"""The installed CMake package, and the examples in the docs."""

import re
import subprocess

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


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_in_the_docs_run(smollm, capsys, page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), {})
    assert "Paris" in capsys.readouterr().out
