"""Train a forecaster, score it beside the baselines, and let it learn from the newest rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.data.series.history import Series
from twogate.data.series.windows import Windows
from twogate.data.tables import Source
from twogate.tasks import lifecycle
from twogate.tasks.base import Scores
from twogate.tasks.forecast.intervals import Intervals, Residuals
from twogate.tasks.forecast.linear import TunedRegression, choose_skip, find_drift, ridge_baseline
from twogate.tasks.forecast.metrics import Evaluation, Metrics
from twogate.tasks.forecast.model import Forecaster, forecaster
from twogate.tasks.forecast.network import RECIPE, VALIDATION_WINDOWS, Correction
from twogate.tasks.forecast.plan import Options, make_plan
from twogate.tasks.forecast.scaling import Scaling, has_floor
from twogate.tasks.forecast.scoring import of_inputs, scorable, score, sizes
from twogate.torch.chain import TrainableChain
from twogate.training.job import Job
from twogate.training.options import TrainingOptions
from twogate.training.run import Run

_WIDTH_WINDOWS = 50_000  # that the intervals learn from


class Report(TypedDict):
    target: list[str]
    id: list[str]
    series_count: int
    inputs: list[str]
    known: list[str]  # the future covariates
    spacing: str
    window: int
    horizon: int
    season: int
    rows: dict[str, int]  # in each part
    test_span: list[str]
    notes: list[str]
    without_recurrent: Metrics  # of the linear skip alone
    baselines: dict[str, Metrics]
    beaten_by: list[str]
    validation: Metrics
    scored_steps: int  # of the horizon, that the test rows reach


class Task(lifecycle.Task[TrainableChain]):
    """Trains on the oldest rows, stops by the next, scores on the newest, then refits on them all.

    The network is the recurrent branch beside a linear skip. Its windows are standardised.
    """

    own_options = Options
    recipe = RECIPE

    def __init__(self, data: Source, options: TrainingOptions, own: Options) -> None:
        plan = make_plan(data, own)
        self.plan, self.settings, self.options = plan, plan.settings, options
        self.scaling = Scaling.fit(plan.series.inputs[plan.training], plan.settings.encoding)
        self.series = other = self.scaling.apply(plan.series)
        if plan.validation_series is not plan.series:
            other = self.scaling.apply(plan.validation_series)
        self.training = self._learnable(self.series, plan.training)
        self.held_out = self._scorable(other, plan.validation)
        self.skip = self._choose_skip(self.training, self.held_out, ~plan.test)
        self.linear = self.skip.linear
        self.correction = self._correction(self.training)
        self.patience, self._refitted = self.correction.patience, False
        self._intervals: Intervals | None = None
        self._residuals: list[Residuals] = []  # on held-out rows, which set the quantiles

    def build(self, options: TrainingOptions) -> TrainableChain:
        return self.correction.build(options)

    def loss(self) -> Correction:
        return self.correction

    def error(self, network: TrainableChain) -> float:
        return self._error(self._point_forecast(network), self.held_out)

    def score(self, network: TrainableChain) -> Scores:
        settings, targets = self.settings, len(self.settings.targets)

        def last_value(x: Array) -> Array:
            return np.tile(x[:, -1, :targets], settings.horizon)

        return Scores(
            metric="RMSE" if targets == 1 and not settings.ids else "scaled RMSE",
            training=self._error(self._point_forecast(network), self.training),
            validation=self.error(network),
            trivial=self._error(last_value, self.held_out),
        )

    def calibrate(self, network: TrainableChain, job: Job) -> None:
        if self.settings.quantiles:
            point, anchored = self._point_forecast(network), self.correction.anchored
            held_out = Residuals.of(point, self.held_out, VALIDATION_WINDOWS)
            training = Residuals.of(point, self.training, _WIDTH_WINDOWS)
            self._intervals = Intervals.train(
                training, held_out, self.settings.encoding, anchored, self.options, job
            )
            self._residuals.append(held_out)

    def metrics(self, network: TrainableChain) -> dict[str, Any]:
        plan, settings, tested = self.plan, self.settings, self._chain(network)
        test = Evaluation(settings, plan.series, plan.test)
        held_out = Evaluation(settings, plan.validation_series, plan.validation)
        ridge = ridge_baseline(self.training, self.held_out, settings.encoding)
        skip, errors = self.scaling.chain(self.linear), test.errors(tested)
        baselines = test.baselines() | {"ridge": test.of_chain(self.scaling.chain(ridge))}
        timeline = plan.series.timeline
        parts = {"training": plan.training, "validation": plan.validation, "test": plan.test}
        report = Report(
            target=settings.targets,
            id=list(settings.ids),
            series_count=len(timeline.lasts),
            inputs=settings.encoding.names,
            known=list(settings.encoding.known),
            spacing=str(settings.spacing),
            window=settings.window,
            horizon=settings.horizon,
            season=settings.season,
            rows={name: int(part.sum()) for name, part in parts.items()},
            test_span=list(timeline[plan.test].span),
            notes=plan.notes,
            without_recurrent=test.of_chain(skip),
            baselines=baselines,
            beaten_by=[name for name, other in baselines.items() if other["rmse"] < errors.rmse],
            validation={**held_out.of_chain(tested), "without_recurrent": held_out.of_chain(skip)},
            scored_steps=int(np.flatnonzero(errors.by_step[0].any(axis=1))[-1]) + 1,
        )
        return {**test.in_full(errors), **report}

    def prepare_refit(self, run: Run[TrainableChain]) -> int:
        """Fit the skip again on all rows, with the chosen penalty."""
        plan, encoding, targets = self.plan, self.settings.encoding, len(self.settings.targets)
        learned = np.where(plan.outliers[:, :targets], np.nan, self.series.targets)
        series = replace(self.series, targets=learned)
        everything = self._learnable(series, series.all_steps)
        if newest := self._scorable(series, plan.test):
            if self._intervals:  # only the model from before the refit has not learned these rows
                point = self._point_forecast(run.best)
                self._residuals.append(Residuals.of(point, newest, 2 * VALIDATION_WINDOWS))
            if (self._drifting(series.all_steps) & ~self.correction.anchored)[:targets].any():
                older = self._learnable(series, ~plan.test)  # a drift began late
                self.skip = self._choose_skip(older, newest, series.all_steps)
        self.linear, self._refitted = self.skip.regression.fit(everything), True
        self.scaling = replace(self.scaling, floored=has_floor(plan.series.inputs, encoding))
        if run.best_epoch:
            self.correction = self._correction(everything)
        return run.best_epoch

    def finish(self, network: TrainableChain) -> Forecaster:
        return forecaster(self._chain(network), self.settings, {"refitted": self._refitted})

    def held_out_metrics(self, model: Forecaster) -> dict[str, Any]:
        test = Evaluation(self.settings, self.plan.series, self.plan.test)
        return sizes(test.errors(model.chain).by_step)

    def _correction(self, windows: Windows) -> Correction:
        anchored = self.skip.regression.anchored
        return Correction(windows, self.settings.encoding, anchored, self.options, self.linear)

    def _point_forecast(self, network: TrainableChain) -> Callable[[Array], Array]:
        branch, skip = self.correction.chain_of(network), self.linear
        return lambda x: branch(x) + skip(x)

    def _chain(self, network: TrainableChain) -> Chain:
        intervals, quantiles = self._intervals, self.settings.quantiles
        offsets = intervals.offsets(quantiles, self._residuals) if intervals else None
        return self.scaling.chain(self.linear, self.correction.chain_of(network), offsets)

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

    def _choose_skip(self, training: Windows, held_out: Windows, visible: Array) -> TunedRegression:
        settings = self.settings
        # A year may repeat better than a week, but only a season within the window can be extended.
        seasons = [settings.season, *reversed(settings.spacing.seasons), 1]
        season = next(season for season in seasons if season <= settings.window)
        return choose_skip(training, held_out, settings.encoding, self._drifting(visible), season)
