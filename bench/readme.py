"""Draws the README's table of measured speed as docs/speed.svg, and prints its table of speeds to expect."""

import json
import re
import tempfile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from noria.compression.estimates import plan_at
from noria.settings import EngineSettings
from noria.speed import Limits, expected_speed
from shapes import SHAPES

ROOT = Path(__file__).parents[1]
INK, OURS, OTHERS = "#7d8590", "#2f81f7", "#9aa4af"

# A budget in GiB, and the speeds of the disk, the memory and the arithmetic.
MACHINES = {5: Limits(0.5e9, 25e9, 0.3e12), 12: Limits(3e9, 40e9, 0.5e12), 56: Limits(7e9, 70e9, 2e12)}
MODELS = {
    "Llama 8B": ("8b", None),
    "Llama 70B": ("70b", None),
    "Llama 70B, 4 bits": ("70b", "4bit"),
    "Qwen3-30B-A3B, 4 bits": ("30b-a3b", "4bit"),
    "DeepSeek V3": ("deepseek-v3", None),
}


def draw_measured() -> None:
    table = re.search(r"^\| Shape \|.*?\n\n", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    assert table is not None
    titles, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table[0].strip().splitlines()
    )
    matplotlib.rcParams.update(
        {"text.color": INK, "ytick.color": INK, "svg.fonttype": "none", "svg.hashsalt": ""}
    )
    figure = Figure(figsize=(10, 2.2), layout="constrained")
    for axes, (shape, memory, *cells) in zip(figure.subplots(1, len(rows)), rows, strict=True):
        speeds = {engine: cell for engine, cell in zip(titles[2:], cells, strict=True) if cell}
        values = list(map(float, speeds.values()))
        bars = axes.barh(list(speeds), values, 0.6, color=[OURS] + [OTHERS] * (len(speeds) - 1))
        axes.bar_label(bars, list(speeds.values()), padding=3)
        axes.set(xticks=[], xlim=(0, 1.25 * max(values)), ylim=(len(cells) - 0.5, -0.5))
        axes.set_title(f"{shape}\n{memory} free; tokens a second", fontsize=10, loc="left")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(ROOT / "docs/speed.svg", transparent=True, metadata={"Date": None, "Creator": None})


def print_expected() -> None:
    print(f"| Budget; speed of the disk, and of RAM | {' | '.join(MODELS)} |\n|---|{'--:|' * len(MODELS)}")
    for budget, limits in MACHINES.items():
        cells = [
            f"{budget} GiB; {limits.disk_bytes_per_s / 1e9:g} and {limits.memory_bytes_per_s / 1e9:g} GB/s"
        ]
        for shape, level in MODELS.values():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "config.json").write_text(json.dumps(SHAPES[shape]))
                plan = plan_at(Path(folder), level, EngineSettings(memory=f"{budget}G", device="cpu"))
            cells.append(f"{expected_speed(plan, limits).decode_tokens_per_s:.2g}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    draw_measured()
    print_expected()
