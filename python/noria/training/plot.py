"""Draws a run's losses from its log."""

import io
import json
from contextlib import suppress
from pathlib import Path

from noria.files import write_whole

# A longer run is drawn as the means of so many stretches.
MOST_POINTS = 500


def draw_losses(log: Path, steps: int, picture: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    stretch = -(-max(steps, 1) // MOST_POINTS)
    sums: dict[str, dict[int, list[float]]] = {"loss": {}, "validation_loss": {}}
    with log.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # Someone may have edited it.
                entry = json.loads(line)
                name = "loss" if "loss" in entry else "validation_loss"
                added = (entry["step"], float(entry[name]), 1)
                total = sums[name].get(entry["step"] // stretch, [0, 0, 0])
                sums[name][entry["step"] // stretch] = [a + b for a, b in zip(total, added, strict=True)]
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
        axes = figure.add_subplot(xlabel="Step", ylabel="Loss, in nats a token")
        for name, label, marker in (("loss", "Training", ""), ("validation_loss", "Validation", "o")):
            if points := [(step / count, loss / count) for step, loss, count in sums[name].values()]:
                axes.plot(*zip(*points, strict=True), label=label, marker=marker if len(points) > 1 else "o")
                axes.legend(frameon=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        figure.savefig(image := io.BytesIO(), format="png")
    write_whole(picture, image.getvalue())
