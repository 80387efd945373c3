"""Train a forecaster, score it beside the baselines, and let it learn from the newest rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.data.messages import flag, note
from twogate.data.series.windows import Windows
from twogate.data.tables import Source
from twogate.data.tables.table import as_list
from twogate.tasks import lifecycle
from twogate.tasks.base import Scores
from twogate.tasks.forecast.arrays import as_table, is_table
from twogate.tasks.forecast.intervals import Intervals, Residuals
from twogate.tasks.forecast.linear import TunedRegression, ridge_baseline, skip_around
from twogate.tasks.forecast.metrics import Evaluation, Metrics
from twogate.tasks.forecast.model import Forecaster, forecaster
from twogate.tasks.forecast.network import RECIPE, Correction, centred_columns
from twogate.tasks.forecast.parts import Parts
from twogate.tasks.forecast.plan import Options, Plan, Planner
from twogate.tasks.forecast.rules import Linear
from twogate.tasks.forecast.scaling import Scaling, has_floor, take_apart
from twogate.tasks.forecast.scoring import VALIDATION_WINDOWS, sizes
from twogate.tasks.forecast.selection import Fallback, best_adjusted, needs_longer_window
from twogate.torch.chain import TrainableChain
from twogate.training.job import Job
from twogate.training.options import TrainingOptions
from twogate.training.run import Run

_WIDTH_WINDOWS = 50_000  # that the intervals learn from
_ROUNDING = 1e-4  # a baseline that the model has fallen back on does not beat it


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
    adjustment: str  # of each of many series
    rows: dict[str, int]  # in each part
    test_span: list[str]
    notes: list[str]
    without_recurrent: Metrics  # of the linear skip alone
    baselines: dict[str, Metrics]
    beaten_by: list[str]
    fallback: dict[str, str]  # the targets that a baseline forecasts, and its name
    validation: Metrics
    scored_steps: int  # of the horizon, that the test rows reach


class Task(lifecycle.Task[TrainableChain]):
    """Trains on the oldest rows, stops by the next, scores on the newest, then refits on them all.

    The network is the recurrent branch beside a linear skip. Its windows are standardised.
    """

    own_options = Options
    recipe = RECIPE
    method = 2
    older_methods = (1,)  # no adjustment, the squared error of all windows alike, and no fallback
    skip: TunedRegression | None  # None if that of `init` is kept
    linear: Linear
    correction: Correction

    def __init__(
        self, data: Source, options: TrainingOptions, own: Options, init: Forecaster | None = None
    ) -> None:
        self.options, self.init = options, init
        planner = Planner(data, own, init._settings if init else None)
        self._first_plan = plan = planner.plan()
        self._branch: Chain | None = None  # of `init`
        self._intervals: Intervals | None = None
        self._residuals: list[Residuals] = []  # on held-out rows, which set the quantiles
        self._fallback, self._may_fall_back, self._refitted = Fallback({}), True, False
        if init:
            self._go_on(plan, init)
            return
        self._prepare(plan)
        if needs_longer_window(self.parts, self.linear) and (
            longer := planner.over(plan.settings.season)
        ):
            self._prepare(longer)

    @classmethod
    def tabulated(
        cls, data: Any, options: dict[str, Any], init: Forecaster | None
    ) -> tuple[Any, dict[str, Any]]:
        named = init._settings if init else None
        targets = named.targets if named else as_list(options.get("target"))
        ids = list(named.ids) if named else as_list(options.get("id"))
        if not is_table(data):
            data, target, ids = as_table(data, targets, ids)
            targets = [target]
            time = data.columns[len(ids) : -1].tolist() or "none"
            options = options | {"target": target, "id": ids or None}
            options["time"] = options.get("time") or (None if named else time)
        if (validation := options.get("validation")) is not None and not is_table(validation):
            options = options | {"validation": as_table(validation, targets, ids)[0]}
        return data, options

    @classmethod
    def fixed_by(cls, init: Forecaster) -> dict[str, Any]:
        steps = {"window": init._settings.window, "horizon": init._settings.horizon}
        # Any later layer is that of the intervals.
        return super().fixed_by(init) | steps | {"layers": init.chain.layers[0].num_layers}

    def go_back_to(self, method: int) -> None:
        self._may_fall_back = False
        self._prepare(self._first_plan, per_series=False)

    def build(self, options: TrainingOptions) -> TrainableChain:
        return self.correction.build(options)

    def build_from(self, init: Forecaster, options: TrainingOptions) -> TrainableChain:
        assert self._branch
        return TrainableChain(Chain(self._branch.stages[:-1]))

    def loss(self) -> Correction:
        return self.correction

    def error(self, network: TrainableChain) -> float:
        return self.parts.error(self._point_forecast(network))

    def score(self, network: TrainableChain) -> Scores:
        settings, targets = self.parts.settings, len(self.parts.settings.targets)

        def last_value(x: Array) -> Array:
            return np.tile(x[:, -1, :targets], settings.horizon)

        metric = "RMSE" if targets == 1 and not settings.ids else "scaled RMSE"
        return Scores(
            metric="scaled error" if self.parts.per_series else metric,
            training=self.parts.error(self._point_forecast(network), training=True),
            validation=self.error(network),
            trivial=self._plain.error(last_value),
        )

    def calibrate(self, network: TrainableChain, job: Job) -> None:
        plain = self._plain
        # The baseline counts all windows alike.
        windows = replace(plain.training, weights=None)
        self._ridge = ridge_baseline(windows, plain.held_out, plain.settings.encoding)
        if self._may_fall_back:
            self._fall_back(network)
        parts = self.parts
        if parts.settings.quantiles and not self._is_unchanged(network):
            point, anchored = self._point_forecast(network), self.correction.anchored
            held_out = Residuals.of(point, parts.held_out, VALIDATION_WINDOWS)
            training = Residuals.of(point, parts.training, _WIDTH_WINDOWS)
            self._intervals = Intervals.train(
                training, held_out, parts.settings.encoding, anchored, self.options, job
            )
            self._residuals.append(held_out)

    def metrics(self, network: TrainableChain) -> dict[str, Any]:
        plan, settings, scaling = self.parts.plan, self.parts.settings, self.parts.scaling
        test = Evaluation(settings, plan.series, plan.test)
        held_out = Evaluation(settings, plan.validation_series, plan.validation)
        tested, skip = self._chain(network), scaling.chain(self.linear)
        errors, ridge, plain = (
            test.errors(tested),
            scaling.chain(self._ridge.linear),
            self._plain.plan,
        )
        baselines, validated = (
            each.baselines() | {"ridge": each.of_chain(ridge)}
            for each in (
                Evaluation(settings, plain.series, plain.test),
                Evaluation(settings, plain.validation_series, plain.validation),
            )
        )
        timeline, beaten = plan.series.timeline, (1 - _ROUNDING) * errors.rmse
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
            adjustment=settings.adjustment,
            rows={name: int(part.sum()) for name, part in parts.items()},
            test_span=list(timeline[plan.test].span),
            notes=plan.notes,
            without_recurrent=test.of_chain(skip),
            baselines=baselines,
            beaten_by=[name for name, other in baselines.items() if other["rmse"] < beaten],
            fallback={settings.targets[n]: name for n, name in self._fallback.names.items()},
            validation=held_out.of_chain(tested)
            | {"without_recurrent": held_out.of_chain(skip), "baselines": validated},
            scored_steps=int(np.flatnonzero(errors.by_step[0].any(axis=1))[-1]) + 1,
        )
        return {**test.in_full(errors), **report}

    def prepare_refit(self, run: Run[TrainableChain]) -> int:
        """Fit the skip again on all rows, with the chosen penalty."""
        parts, plan, targets = self.parts, self.parts.plan, len(self.parts.settings.targets)
        learned = np.where(plan.outliers[:, :targets], np.nan, parts.series.targets)
        series = replace(parts.series, targets=learned)
        everything = parts.learnable(series, series.all_steps)
        if newest := parts.scorable(series, plan.test):
            if self._intervals:  # only the model from before the refit has not learned these rows
                point = self._point_forecast(run.best)
                self._residuals.append(Residuals.of(point, newest, 2 * VALIDATION_WINDOWS))
            late = (parts.drifting(series.all_steps) & ~self.correction.anchored)[:targets]
            if late.any() and not self.init and self._learned.any():  # a drift began late
                older = parts.learnable(series, ~plan.test)
                self.skip = parts.choose_skip(older, newest, series.all_steps)
        if self.skip and self._learned.any():
            self.linear = self.skip.regression.fit(everything)
        if self._fallback.names:
            ridge = self._ridge.regression.fit(replace(everything, weights=None))
            self.linear = self._fallback.replacing(self.linear, parts, ridge)
        if not self.init:
            floored = has_floor(plan.series.inputs, parts.settings.encoding)
            parts.scaling = replace(parts.scaling, floored=floored)
        self._refitted, epochs = True, run.best_epoch * bool(self._learned.any())
        if epochs:
            self.correction = self._correction(everything)
        return epochs

    def finish(self, network: TrainableChain) -> Forecaster:
        return forecaster(self._chain(network), self.parts.settings, {"refitted": self._refitted})

    def held_out_metrics(self, model: Forecaster) -> dict[str, Any]:
        plan = self.parts.plan
        return sizes(Evaluation(plan.settings, plan.series, plan.test).errors(model.chain).by_step)

    def _prepare(self, plan: Plan, per_series: bool = True) -> None:
        scaling = Scaling.fit(plan.series.inputs[plan.training], plan.settings.encoding)
        self._plain = parts = Parts(plan, scaling, per_series and bool(plan.settings.ids))
        self.parts = parts = best_adjusted(parts) if parts.per_series else parts
        skip = parts.choose_skip(parts.training, parts.held_out, ~plan.test)
        self._start_from(skip, skip.linear)

    def _go_on(self, plan: Plan, init: Forecaster) -> None:
        """Keep the model's skip, unless a regression around it does clearly better."""
        scaling, branch, linear = take_apart(init.chain, len(plan.settings.targets))
        if (plan.series.targets < 0).any():
            scaling = replace(scaling, floored=False)
        self._branch, per_series = branch, bool(plan.settings.ids)
        self._plain = self.parts = parts = Parts(plan, scaling, per_series)
        if plan.settings.adjustment != "none":
            self._plain = Parts(plan.adjusted("none"), scaling, per_series)
        encoding, anchored = plan.settings.encoding, centred_columns(branch)
        skip = skip_around(linear, branch, anchored, parts.training, parts.held_out, encoding)
        self._kept_error = parts.error(lambda x: branch(x) + linear(x))
        if parts.clearly_below(parts.error(lambda x: branch(x) + skip.linear(x)), self._kept_error):
            self.initial_error = self._kept_error
            self._start_from(skip, skip.linear)
        else:
            self._start_from(None, linear)

    def _start_from(self, skip: TunedRegression | None, linear: Linear) -> None:
        self.skip, self.linear = skip, linear
        self.correction = self._correction(self.parts.training)
        self.patience = self.correction.patience

    def _fall_back(self, network: TrainableChain) -> None:
        """Let a baseline forecast each target for which it clearly beats the model."""
        plain, ridge, settings = self._plain, self._ridge.linear, self.parts.settings
        errors = self.parts.errors(self._point_forecast(network))
        # No baseline is a linear map of adjusted windows, and the branch knows no others.
        self._fallback = Fallback.choose(plain, errors, ridge, everywhere=self.parts is not plain)
        if self._fallback.names:
            self.parts, self.linear = plain, self._fallback.replacing(self.linear, plain, ridge)
            self.initial_error = self._kept_error if self.init else None
            errors = plain.errors(self._point_forecast(network))
        seasonal = plain.naive_errors(settings.season)
        if settings.season > settings.window and plain.clearly_below(seasonal, errors).any():
            plain.plan.notes.append(
                f"Repeating the last {settings.season:,} steps clearly beats the model on the "
                f"validation rows, but a window of {settings.window:,} does not reach so far "
                f"back. With enough rows, {flag('window')} {settings.season} would."
            )
            note(plain.plan.notes[-1])

    @property
    def _learned(self) -> Array:
        settings = self.parts.settings
        return self._fallback.learned(settings.horizon, len(settings.targets))

    def _is_unchanged(self, network: TrainableChain) -> bool:
        """Whether nothing has done better than the model of `init`."""
        if not self.init or self.initial_error is not None:
            return False
        assert self._branch
        before, now = self._branch.stages[-2], network.to_chain().stages[-1]
        return all(map(np.array_equal, before.parameters(), now.parameters()))

    def _correction(self, windows: Windows) -> Correction:
        encoding, branch = self.parts.settings.encoding, self._branch
        if branch:
            anchored = centred_columns(branch)
        else:
            assert self.skip
            anchored = self.skip.regression.anchored
        return Correction(windows, encoding, anchored, self.options, self.linear, branch)

    def _point_forecast(self, network: TrainableChain) -> Callable[[Array], Array]:
        branch, skip = self.correction.chain_of(network, self._learned), self.linear
        return lambda x: branch(x) + skip(x)

    def _chain(self, network: TrainableChain) -> Chain:
        intervals, quantiles = self._intervals, self.parts.settings.quantiles
        if self.init and self._is_unchanged(network) and not intervals:
            return Chain(self.init.chain.stages[: 3 + self.parts.scaling.floored])
        offsets = intervals.offsets(quantiles, self._residuals) if intervals else None
        branch = self.correction.chain_of(network, self._learned)
        return self.parts.scaling.chain(self.linear, branch, offsets)
