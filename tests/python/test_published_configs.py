"""Plans for real models, made from their config.json alone."""

import re
import shutil

import pytest

from noria.settings import EngineSettings
from support import ROOT

CONFIGS = ROOT.parent / "shared/configs"
pytestmark = pytest.mark.skipif(not CONFIGS.exists(), reason="needs the published configs")


@pytest.fixture
def plan_for(tmp_path):
    def plan(name):
        shutil.copyfile(CONFIGS / name, tmp_path / "config.json")
        return EngineSettings().plan(tmp_path)

    return plan


def computed_count(name):
    row = rf"^\| `{re.escape(name)}` \|.*\| ([\d,]+) \|[^|]*\|$"
    return int(re.search(row, (CONFIGS / "SOURCES.md").read_text(), re.MULTILINE)[1].replace(",", ""))


@pytest.mark.parametrize("name", sorted(path.name for path in CONFIGS.glob("*.json")))
def test_parameter_counts(plan_for, name):
    assert plan_for(name).parameters == computed_count(name)
