"""A picture of each series' recent history and its forecast."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from twogate._files import StrPath, atomic_path, is_stream
from twogate.core.arrays import Array
from twogate.data.series.history import Series
from twogate.errors import InputError
from twogate.tasks.forecast.settings import Settings

_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_PANELS = 12


def draw(series: Series, forecast: Array, steps: Array, settings: Settings, path: StrPath) -> None:
    """Draw a panel for each series and target. Missing history is a gap.

    `forecast` is (series, horizon, targets, values), of which each series has its first `steps`.
    """
    if Path(path).suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"The plot's name must end in {', '.join(_SUFFIXES)}; got {path}.")
    timeline, targets, names = series.timeline, settings.targets, series.timeline.names
    shown = max(2 * settings.window, 6 * settings.horizon, 60)
    following = timeline.following(settings.horizon).reshape(len(names), -1)
    pairs = list(islice(product(range(len(names)), range(len(targets))), _MOST_PANELS))
    across = 2 if len(pairs) > 4 and timeline.ids else 1
    down = -(-len(pairs) // across)
    # Without parse_math, a column called "$ (in $)" would be typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False, "date.converter": "concise"}):
        figure = Figure(figsize=(4 + 5 * across, 1.2 + 2.6 * down), dpi=120, layout="constrained")
        for place, (number, target) in enumerate(pairs, 1):
            panel, last = figure.add_subplot(down, across, place), timeline.lasts[number]
            past = slice(max(timeline.firsts[number], last + 1 - shown), last + 1)
            future = following[number, : steps[number]]
            stamps = timeline.stamps(np.concatenate([timeline.times[past], future]))
            times = stamps.tz_localize(None) if hasattr(stamps, "tz_localize") else stamps
            latest = np.full(forecast.shape[3], series.inputs[last, target])
            joined = np.vstack([latest, forecast[number, : steps[number], target]])
            history = series.targets[past, target]
            _draw_panel(panel, times.to_numpy(), history, joined, settings.quantiles)
            panel.set_ylabel(targets[target])
            if timeline.ids:
                panel.set_title(f"{' / '.join(settings.ids)} {names[number]}"[:70], loc="left")
        title = f"Forecast after {timeline.label(-1)}"
        if timeline.ids:
            drawn = pairs[-1][0] + 1
            share = f"the first {drawn} of " * (drawn < len(names))
            title = f"Forecast of {share}{len(names):,} series"
        figure.suptitle(title, x=0.02, ha="left")
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, frameon=False, ncols=5, loc="outside lower center")
        with atomic_path(path) as draft:
            figure.savefig(draft, format=None if draft.suffix.lower() in _SUFFIXES else "png")


def _draw_panel(
    panel: Axes, times: Array, history: Array, joined: Array, quantiles: Sequence[float]
) -> None:
    """`joined` (1 + steps, values) starts from the last step of `history`."""
    ahead, bands = times[len(history) - 1 :], len(quantiles) // 2
    panel.plot(times[: len(history)], history, ".-", ms=3, label="history")
    panel.plot(ahead, joined[:, 0], "o--", ms=4, markevery=slice(1, None), label="forecast")
    for band in range(bands):
        panel.fill_between(
            ahead,
            joined[:, 1 + band],
            joined[:, -1 - band],
            color="tab:orange",
            alpha=0.3 / np.sqrt(bands),
            linewidth=0,
            label=f"quantiles {quantiles[band]:g} to {quantiles[-1 - band]:g}",
        )
    if len(quantiles) % 2:
        label = f"quantile {quantiles[bands]:g}"
        panel.plot(ahead, joined[:, 1 + bands], ":", color="tab:brown", label=label)
    panel.axvspan(ahead[0], ahead[-1], color="tab:gray", alpha=0.07, linewidth=0)
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
