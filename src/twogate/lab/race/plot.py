"""A race's learning curves: a line for each run, and a colour for each cell."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from twogate._files import atomic_path
from twogate.lab.race.benchmark import WINDOW, Json


def draw(report: Json, path: Path) -> None:
    figure = Figure(figsize=(10, 4.3), dpi=110, layout="constrained")
    training, validation = figure.subplots(1, 2, sharex=True)
    training.set_title(f"Training loss (mean of the last {WINDOW} steps)", loc="left", size=11)
    validation.set_title(f"Validation: {report['metric']}", loc="left", size=11)
    key = []
    for index, cell in enumerate(report["cells"]):
        colour = colormaps["tab20"](2 * index % 20 + index // 10)
        key.append(Line2D([], [], color=colour, label=f"{cell['name']} ({cell['parameters']:,})"))
        for run in cell["runs"]:
            for panel, name in ((training, "training_curve"), (validation, "validation_curve")):
                steps, values = np.reshape(run[name], (-1, 2)).T
                panel.plot(steps, values, color=colour, linewidth=1.2, alpha=0.8)
                if run["diverged"]:
                    panel.plot(steps[-1:], values[-1:], "x", color=colour)
    if any(cell["diverged"] for cell in report["cells"]):
        key.append(Line2D([], [], color="black", marker="x", linestyle="", label="diverged"))
    if report["trivial"] is not None:
        key.append(validation.axhline(report["trivial"], color="grey", ls=":", label="trivial"))
    if report["threshold"] is not None:
        panel = validation if report["threshold_on"].startswith("validation") else training
        key.append(
            panel.axhline(report["threshold"], color="black", ls="--", lw=0.8, label="threshold")
        )
    _finish(training, may_be_log=True)
    _finish(validation, may_be_log="squared" in report["metric"])  # a rate may well be zero
    figure.legend(handles=key, loc="outside lower center", ncols=min(len(key), 6), frameon=False)
    with atomic_path(path) as draft:
        figure.savefig(draft, metadata={"Software": "twogate"})


def _finish(panel: Axes, may_be_log: bool) -> None:
    lowest, highest = panel.dataLim.intervaly
    if may_be_log and 0 < 10 * lowest < highest:
        panel.set_yscale("log")
    panel.set_xlabel("optimiser steps")
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
