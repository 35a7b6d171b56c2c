"""Draws the levels side by side, as SVG that takes its colours and its font from the page."""

import io
import re
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure

from noria.compare.summary import Summary, table_rows

# Stand-ins, which become the page's colours.
INK, BAR, REFERENCE_BAR = "#010101", "#020202", "#030303"
COLOURS = {INK: "currentColor", BAR: "var(--accent)", REFERENCE_BAR: "var(--faint)"}

LONGEST_NAME = 34


def draw_charts(summary: Summary) -> list[tuple[str, str]]:
    """A title and a picture for each measure. They are separate so that a narrow screen can stack them."""
    names, sizes, speeds, divergences, *_ = zip(*table_rows(summary), strict=True)
    panels = [
        ("Size", "weight_bytes", sizes),
        ("Speed, higher is better", "tokens_per_s", speeds),
        ("KL divergence, lower is better", "kl_divergence", divergences),
    ]
    return [
        (title, _bars(names, [level[key] for level in summary["levels"]], labels))
        for title, key, labels in panels
    ]


def _bars(names: Sequence[str], values: Sequence[float], labels: Sequence[str]) -> str:
    svg = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({"svg.fonttype": "none", "text.parse_math": False})
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        figure = Figure(figsize=(3.4, 0.5 * len(names)))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, max(values) or 1), ylim=(len(names) - 0.55, -0.55))
        axes.set_axis_off()
        colours = [REFERENCE_BAR] + [BAR] * (len(names) - 1)
        axes.barh([row + 0.15 for row in range(len(names))], values, 0.34, color=colours, clip_on=False)
        across = axes.get_yaxis_transform()
        for row, (name, label) in enumerate(zip(names, labels, strict=True)):
            room = LONGEST_NAME - len(label)
            short = name if len(name) <= room else "…" + name[1 - room :]
            axes.text(0, row - 0.14, short, color=INK, transform=across)
            axes.text(1, row - 0.14, label, color=INK, transform=across, ha="right")
        figure.savefig(svg, format="svg", transparent=True)
    return _inline(svg.getvalue())


def _inline(document: str) -> str:
    svg = re.sub(r"<(metadata|defs)>.*?</\1>", "", document[document.index("<svg") :], flags=re.DOTALL)

    def adapt(tag: re.Match[str]) -> str:
        text = re.sub(r' (id|xmlns|xmlns:xlink)="[^"]*"', "", tag[0])
        for stand_in, colour in COLOURS.items():
            text = text.replace(stand_in, colour)
        return text

    return re.sub(r"<[^>]*>", adapt, svg)
