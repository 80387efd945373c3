"""The forecasts behind `evaluate`, as a table with a row for each origin, step and target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.core.arrays import Array
from twogate.tasks.forecast.metrics import Evaluation


def rows_of(evaluation: Evaluation, forecast: Callable[[NDArray[np.intp]], Array]) -> pd.DataFrame:
    """`forecast` gives (batch, horizon, targets, values) for the windows at some positions."""
    settings, timeline, windows = (
        evaluation.settings,
        evaluation.series.timeline,
        evaluation.windows,
    )
    blocks = windows.blocks()
    actual = np.concatenate([block.y() for block in blocks])
    window, step, target = observed = np.nonzero(np.isfinite(actual))
    values = np.concatenate([forecast(block.positions) for block in blocks])[observed]
    origins, stamps = (
        windows.positions[window] + settings.window - 1,
        timeline.stamps(timeline.times),
    )
    quantiles = {f"forecast_q{q:g}": values[:, n] for n, q in enumerate(settings.quantiles, 1)}
    rest: dict[str, Any] = {"forecast": values[:, 0], **quantiles, "actual": actual[observed]}
    if len(settings.targets) > 1:
        rest = {"target": np.array(settings.targets, object)[target], **rest}
    taken = {"origin", "step", *rest}

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    columns: dict[str, Any] = {}
    if timeline.ids:
        cells = timeline.ids.cells.iloc[timeline.series[origins]]
        columns = {free(str(name)): own.array for name, own in cells.items()}
    columns |= {"origin": stamps[origins], "step": step + 1}
    if time := timeline.columns:
        columns[free(time[0] if len(time) == 1 else "timestamp")] = stamps[origins + step + 1]
    return pd.DataFrame(columns | rest)
