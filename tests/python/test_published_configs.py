"""Plans for real models, made from their config.json alone."""

import re
import shutil

import pytest

from noria import NoriaError
from noria.settings import EngineSettings
from support import ROOT

CONFIGS = ROOT.parent / "shared/configs"
pytestmark = pytest.mark.skipif(not CONFIGS.exists(), reason="needs the published configs")

REFUSED = {
    "TheBloke--Genz-70b-GPTQ.json": "gptq",
    "Qwen--Qwen2-VL-2B-Instruct-AWQ.json": "awq",
    "unsloth--Llama-3.2-1B-Instruct-bnb-4bit.json": "bitsandbytes",
    "moonshotai--Kimi-K2.5.json": "pack-quantized",
}


@pytest.fixture
def plan_for(tmp_path):
    def plan(name):
        shutil.copyfile(CONFIGS / name, tmp_path / "config.json")
        return EngineSettings().plan(tmp_path)

    return plan


def computed_count(name):
    row = rf"^\| `{re.escape(name)}` \|.*\| ([\d,]+) \|[^|]*\|$"
    return int(re.search(row, (CONFIGS / "SOURCES.md").read_text(), re.MULTILINE)[1].replace(",", ""))


@pytest.mark.parametrize("name", sorted({path.name for path in CONFIGS.glob("*.json")} - set(REFUSED)))
def test_parameter_counts(plan_for, name):
    assert plan_for(name).parameters == computed_count(name)


@pytest.mark.parametrize("name", REFUSED)
def test_a_quantisation_that_noria_lacks_is_refused_by_name(plan_for, name):
    with pytest.raises(NoriaError, match=REFUSED[name]):
        plan_for(name)
