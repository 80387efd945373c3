"""Train a forecaster, score it beside the baselines, and let it learn from the newest rows."""

from __future__ import annotations

import time as clock
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.data.series.history import Series
from twogate.data.series.windows import Windows
from twogate.data.tables import Source
from twogate.formats.c.precision import int8_record
from twogate.tasks.base import Standing
from twogate.tasks.forecast.intervals import Intervals, Misses
from twogate.tasks.forecast.linear import Tuned, choose_skip, find_drift, ridge_baseline
from twogate.tasks.forecast.metrics import Trial
from twogate.tasks.forecast.model import Forecaster, forecaster
from twogate.tasks.forecast.network import VALIDATION_WINDOWS, Correction
from twogate.tasks.forecast.plan import Names, Plan, Values, make_plan
from twogate.tasks.forecast.rules import Linear
from twogate.tasks.forecast.scaling import Scaling, has_floor
from twogate.tasks.forecast.scoring import of_inputs, scorable, score, sizes
from twogate.training.job import Job
from twogate.training.options import TrainingOptions

_WIDTH_WINDOWS = 50_000  # that the intervals learn from


def train(
    data: Source,
    options: TrainingOptions,
    job: Job,
    *,
    target: Names = (),
    id: Names | None = None,
    time: Names | None = None,
    features: Names | None = None,
    known: Names | None = None,
    window: int | None = None,
    horizon: int | None = None,
    quantiles: Values | None = None,
    missing: Values | None = None,
    validation: Source | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Forecaster:
    """Train on the oldest rows, stop by the next, score on the newest, then refit on them all."""
    started = clock.perf_counter()
    plan = make_plan(
        data,
        target=target,
        id=id,
        time=time,
        features=features,
        known=known,
        window=window,
        horizon=horizon,
        quantiles=quantiles,
        missing=missing,
        validation=validation,
        sheet=sheet,
        decimal=decimal,
    )
    fitted = _Fit(plan, options, job)
    report = _description(plan) | fitted.report()
    chain = fitted.tested if job.fixed_budget else fitted.refitted()
    if not plan.settings.ids:
        test = Trial(plan.settings, plan.series, plan.test)
        report["int8"] = int8_record(chain, lambda other: sizes(test.errors(other).by_step))
    report |= {
        "refitted": not job.fixed_budget,
        "seconds": round(clock.perf_counter() - started, 1),
    }
    return forecaster(chain, plan.settings, report)


class _Fit:
    """The model that the training and validation parts give. Its windows are standardised."""

    def __init__(self, plan: Plan, options: TrainingOptions, job: Job) -> None:
        self.plan, self.settings, self.options, self.job = plan, plan.settings, options, job
        encoding, quantiles = plan.settings.encoding, plan.settings.quantiles
        self.scaling = Scaling.fit(plan.series.inputs[plan.training], encoding)
        self.series = other = self.scaling.apply(plan.series)
        if plan.validation_series is not plan.series:
            other = self.scaling.apply(plan.validation_series)
        self.training = self._learnable(self.series, plan.training)
        self.held_out = self._scorable(other, plan.validation)

        self.skip = skip = self._choose_skip(self.training, self.held_out, ~plan.test)
        anchored = skip.regression.anchored
        self.branch, self.run = Correction(
            self.training, encoding, anchored, options, skip.linear
        ).train(job, "Training", lambda b: self._error(_sum(skip.linear, b), self.held_out))
        self.point = _sum(skip.linear, self.branch)
        offsets = None
        if quantiles:
            self.misses = Misses.of(self.point, self.held_out, VALIDATION_WINDOWS)
            seen = Misses.of(self.point, self.training, _WIDTH_WINDOWS)
            self.intervals = Intervals.train(seen, self.misses, encoding, anchored, options, job)
            offsets = self.intervals.offsets(quantiles, [self.misses])
        self.tested = self.scaling.chain(skip.linear, self.branch, offsets)

    def refitted(self) -> Chain:
        """Fit again on all rows, with the chosen penalty and epochs."""
        plan, skip, branch, encoding = self.plan, self.skip, self.branch, self.settings.encoding
        targets = len(encoding.targets)
        learned = np.where(plan.freaks[:, :targets], np.nan, self.series.targets)
        series = replace(self.series, targets=learned)
        everything = self._learnable(series, series.all_steps)
        newest = self._scorable(series, plan.test)
        if (
            newest
            and (self._drifting(series.all_steps) & ~skip.regression.anchored)[:targets].any()
        ):
            older = self._learnable(series, ~plan.test)  # a drift began late
            skip = self._choose_skip(older, newest, series.all_steps)
        linear = skip.regression.fit(everything)
        if self.run.best_epoch:
            again = replace(self.options, epochs=self.run.best_epoch)
            correction = Correction(everything, encoding, skip.regression.anchored, again, linear)
            branch, _ = correction.train(self.job, "Refitting")
        offsets = None
        if self.settings.quantiles:
            # Only the model from before the refit has errors on rows that it has not learned.
            tested = [Misses.of(self.point, newest, 2 * VALIDATION_WINDOWS)] if newest else []
            offsets = self.intervals.offsets(self.settings.quantiles, [self.misses, *tested])
        scaling = replace(self.scaling, floored=has_floor(plan.series.inputs, encoding))
        return scaling.chain(linear, branch, offsets)

    def report(self) -> dict[str, Any]:
        plan, settings = self.plan, self.settings
        test = Trial(settings, plan.series, plan.test)
        validation = Trial(settings, plan.validation_series, plan.validation)
        ridge = ridge_baseline(self.training, self.held_out, settings.encoding)
        skip, errors = self.scaling.chain(self.skip.linear), test.errors(self.tested)
        baselines = test.baselines() | {"ridge": test.of_chain(self.scaling.chain(ridge))}
        return test.in_full(errors) | {
            "without_recurrent": test.of_chain(skip),
            "baselines": baselines,
            "beaten_by": [name for name, other in baselines.items() if other["rmse"] < errors.rmse],
            "validation": validation.of_chain(self.tested)
            | {"without_recurrent": validation.of_chain(skip)},
            "scored_steps": int(np.flatnonzero(errors.by_step[0].any(axis=1))[-1]) + 1,
            "standing": self._standing(),
            "cell": self.options.cell,
            "parameters": sum(parameter.numel() for parameter in self.run.best.parameters()),
            "epochs": self.run.epochs,
            "best_epoch": self.run.best_epoch,
        }

    def _standing(self) -> Standing:
        settings, targets = self.settings, len(self.settings.targets)

        def last_value(x: Array) -> Array:
            return np.tile(x[:, -1, :targets], settings.horizon)

        return Standing(
            metric="RMSE" if targets == 1 and not settings.ids else "scaled RMSE",
            training=self._error(self.point, self.training),
            validation=self._error(self.point, self.held_out),
            trivial=self._error(last_value, self.held_out),
        )

    def _error(self, forecast: Callable[[Array], Array], windows: Windows) -> float:
        """The error that training stops by. One target of one series has it in its own units."""
        unit = float(self.scaling.spread[0]) if len(self.settings.targets) == 1 else 1.0
        return unit * score(of_inputs(forecast), windows.thinned(VALIDATION_WINDOWS)).rmse

    def _learnable(self, series: Series, part: Array) -> Windows:
        return self.settings.windows(series, part).normalised(series.norm)

    def _scorable(self, series: Series, part: Array) -> Windows:
        return scorable(self.settings.windows(series, part)).normalised(series.norm)

    def _drifting(self, visible: Array) -> Array:
        steps = np.flatnonzero(visible)
        by_time = steps[np.argsort(self.series.timeline.times[steps], kind="stable")]
        return find_drift(self.series.inputs[by_time], self.settings.encoding)

    def _choose_skip(self, training: Windows, held_out: Windows, visible: Array) -> Tuned:
        settings = self.settings
        # A year may repeat better than a week, but only a season within the window can be extended.
        seasons = [settings.season, *reversed(settings.spacing.seasons), 1]
        season = next(season for season in seasons if season <= settings.window)
        return choose_skip(training, held_out, settings.encoding, self._drifting(visible), season)


def _sum(skip: Linear, branch: Chain) -> Callable[[Array], Array]:
    return lambda x: branch(x) + skip(x)


def _description(plan: Plan) -> dict[str, Any]:
    settings, timeline = plan.settings, plan.series.timeline
    parts = {"training": plan.training, "validation": plan.validation, "test": plan.test}
    return {
        "target": settings.targets,
        "id": list(settings.ids),
        "series_count": len(timeline.lasts),
        "inputs": settings.encoding.names,
        "known": list(settings.encoding.known),
        "spacing": str(settings.spacing),
        "window": settings.window,
        "horizon": settings.horizon,
        "season": settings.season,
        "rows": {name: int(part.sum()) for name, part in parts.items()},
        "test_span": list(timeline[plan.test].span),
        "notes": plan.notes,
    }
