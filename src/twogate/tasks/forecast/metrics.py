"""The figures that training and `evaluate` report, in the data's own units."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.history import Series
from twogate.tasks.forecast.scoring import Errors, naive, of_inputs, scorable, score, sizes
from twogate.tasks.forecast.settings import Settings

Metrics = dict[str, Any]


class Evaluation:
    """A part of a table on which forecasts are compared."""

    def __init__(self, settings: Settings, series: Series, part: Array) -> None:
        self.settings, self.series = settings, series
        self.windows = scorable(settings.windows(series, part))

    def errors(self, chain: Callable[[Array], Array]) -> Errors:
        return score(of_inputs(chain, self.series.norm), self.windows)

    def of_chain(self, chain: Callable[[Array], Array]) -> Metrics:
        """A chain's errors over all steps, and for each target if there are several."""
        return self._metrics(self.errors(chain))

    def in_full(self, errors: Errors) -> Metrics:
        """The same for a finished model, with its intervals' coverage and each series' errors."""
        metrics = self._metrics(errors, intervals=bool(self.settings.quantiles))
        if ids := self.series.timeline.ids:
            scored = np.flatnonzero(errors.by_series[0].any(axis=1))
            metrics["series"] = {ids.names[n]: sizes(errors.by_series[:, n]) for n in scored}
        return metrics

    def baselines(self) -> dict[str, Metrics]:
        seasonal = score(naive(self.series.inputs, self.settings.season), self.windows)
        return {"last_value": self._metrics(self._last_value), "seasonal": self._metrics(seasonal)}

    @cached_property
    def _last_value(self) -> Errors:
        return score(naive(self.series.inputs, 1), self.windows)

    def _metrics(self, errors: Errors, intervals: bool = False) -> Metrics:
        def of(targets: list[int]) -> Metrics:
            metrics: Metrics = sizes(errors.by_step[..., targets])
            if self.settings.ids:
                own, plain = (e.by_series[2][:, targets] for e in (errors, self._last_value))
                ratios = np.sqrt(own[plain > 0] / plain[plain > 0])
                metrics["relative_rmse"] = float(np.median(ratios)) if len(ratios) else 1.0
            return metrics | (self._coverage(errors, targets) if intervals else {})

        names = self.settings.targets
        metrics = of(list(range(len(names))))
        if len(names) > 1:
            scored = np.flatnonzero(errors.by_step[0].any(axis=0)).tolist()
            metrics["targets"] = {names[target]: of([target]) for target in scored}
        return metrics

    def _coverage(self, errors: Errors, targets: list[int]) -> Metrics:
        quantiles, count = self.settings.quantiles, errors.by_step[0][:, targets].sum()
        below = (errors.below[targets].sum(axis=0) / count).tolist()
        shares = {f"{quantile:g}": share for quantile, share in zip(quantiles, below, strict=True)}
        if len(quantiles) == 1:
            return {"quantiles": shares, "coverage": below[0], "nominal_coverage": quantiles[0]}
        return {
            "quantiles": shares,
            "coverage": float(errors.covered[targets].sum() / count),
            "nominal_coverage": round(quantiles[-1] - quantiles[0], 9),
            "interval_width": float(errors.width[targets].sum() / count),
        }
