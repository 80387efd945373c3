"""A trained forecaster: evaluating, predicting and storing it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.data.batching import evenly_spread
from twogate.data.messages import note
from twogate.data.reading import with_reading
from twogate.data.series.history import Series
from twogate.data.tables import Source
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import ChainModel, Examples, Place, TaskModel
from twogate.tasks.forecast.arrays import Data, as_table, is_table
from twogate.tasks.forecast.backtest import rows_of
from twogate.tasks.forecast.metrics import Evaluation
from twogate.tasks.forecast.scaling import is_linear
from twogate.tasks.forecast.settings import Settings
from twogate.tasks.ranges import first_beyond


@dataclass(frozen=True, eq=False, repr=False)
class Forecaster(TaskModel):
    """Forecasts `horizon` steps of each target from the latest `window` rows of each series."""

    task = "forecast"
    _why_no_chain = (
        "A forecaster of many series scales each by its own history, outside the network, so it "
        "cannot be converted or streamed whole. Use `twogate predict`, or train on one series "
        "without --id."
    )
    chain: Chain
    _settings: Settings
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        chain, settings = self.chain, self._settings
        found = (chain.window, chain.input_size, chain.output_size)
        needed = (settings.window, len(self.input_names), len(self.output_names))
        if found != needed:
            raise InputError(
                f"This forecaster needs a chain whose window, inputs and outputs are {needed}; "
                f"got {found}."
            )

    @property
    def input_names(self) -> list[str]:
        return self._settings.encoding.names

    @property
    def output_names(self) -> list[str]:
        steps, outputs = range(1, self._settings.horizon + 1), self._settings.outputs
        return [f"{output}+{step}" for step in steps for output in outputs]

    def predict(
        self,
        data: Data,
        *,
        plot: StrPath | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Forecast the steps after each series' last observed target, one row a step.

        Here and below, `data` may also be a pandas Series, an array, or a list or dict of those.
        With `plot`, also draw the history and the forecast into that .png, .svg or .pdf file.
        """
        settings = self._settings
        series, steps = settings.read_to_forecast(self._table(data, reading))
        positions = series.timeline.lasts + 1 - settings.window
        blocks = np.array_split(positions, -(-len(positions) // 256))
        values = np.concatenate([self._forecast(series, block) for block in blocks])
        if plot is not None:
            from twogate.tasks.forecast.plot import draw

            draw(series, values, steps, settings, plot)
        frame = series.timeline.future_frame(settings.horizon, taken=settings.outputs)
        forecasts = pd.DataFrame(values.reshape(len(frame), -1), columns=settings.outputs)
        given = np.arange(settings.horizon) < steps[:, None]
        return frame.join(forecasts)[given.ravel()].reset_index(drop=True)

    def _table(self, data: Data, reading: dict[str, Any]) -> Source:
        settings = self._settings
        table = data if is_table(data) else as_table(data, settings.targets, settings.ids)[0]
        return with_reading(cast("Source", table), **reading)

    def _forecast(self, series: Series, positions: Array) -> Array:
        """Forecast (windows, horizon, targets, values), with no more digits than were computed."""
        settings, norm = self._settings, series.norm
        y = self._finite(series.x(settings.window, positions))
        y = y.reshape(len(y), settings.horizon, len(settings.targets), -1)
        if norm:
            return norm.rounded(norm.undo(y, positions), positions)
        return y.astype(str).astype(np.float64)  # or float32's 12.3 is 12.300000190734863

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Forecast from every window of the table, and return `rmse` and `mae` over all steps.

        Warns if the model has learned from some of these rows. `unseen` then holds the errors on
        the rows that follow them, if there are any.
        """
        evaluation = self._evaluation(data, reading)
        settings, series = self._settings, evaluation.series
        seen, flattering = self._seen(series)
        metrics = evaluation.in_full(evaluation.errors(self._finite)) | {
            "windows": len(evaluation.windows),
            "seen_rows": int(seen.sum()),
            "baselines": evaluation.baselines(),
        }
        if flattering:
            warnings.warn(flattering, stacklevel=2)
            if (later := Evaluation(settings, series, series.timeline.after_last(seen))).windows:
                metrics["unseen"] = later.in_full(later.errors(self._finite))
        return metrics

    def backtest(self, data: Data, **reading: Any) -> pd.DataFrame:
        """Return the forecasts that `evaluate` scores, a row for each origin, step and target.

        `origin` is the time of the last row that a forecast has seen or, without times, its number.
        `step` counts from 1. Beside `forecast` and `actual` are any ids, time and quantiles.
        """
        evaluation = self._evaluation(data, reading)
        if flattering := self._seen(evaluation.series)[1]:
            note(flattering)
        return rows_of(evaluation, partial(self._forecast, evaluation.series))

    def _evaluation(self, data: Data, reading: dict[str, Any]) -> Evaluation:
        series = self._settings.read(self._table(data, reading), self._settings.window + 1)
        return Evaluation(self._settings, series, series.all_steps)

    def _seen(self, series: Series) -> tuple[Array, str]:
        """Mark the scored steps that the model has learned from, and say so if there are any."""
        settings, timeline = self._settings, series.timeline
        scored = np.isfinite(series.targets).any(axis=1) & (timeline.age >= settings.window)
        seen = settings.seen.steps_in(series) & scored
        if not seen.any():
            return seen, ""
        return seen, (
            f"The model has already seen {seen.sum():,} of the {scored.sum():,} rows scored "
            f"(it was trained on them, up to {timeline[seen].span[1]}), so this error "
            "flatters it. Go by the test error from training, or evaluate on later rows."
        )

    def _finite(self, x: Array) -> Array:
        y = self.chain(x)
        if not np.isfinite(y).all():
            raise InputError(
                "The forecast is not finite: the table's values are far beyond those of training, "
                "or the model's weights are damaged. Check the units, or train again."
            )
        return y

    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        window = self._settings.window
        series = self._settings.read(self._table(data, {}), window)
        positions = np.flatnonzero(series.timeline.age >= window - 1) + 1 - window
        chosen = positions[evenly_spread(len(positions), most)]
        x = series.x(window, chosen)

        def place(number: int) -> Place:
            steps = slice(chosen[number], chosen[number] + window)
            own, rows = series.timeline[steps], series.sheet_rows
            name = own.ids.listed(own.series[:1]) if own.ids else ""
            times = own.stamps(own.times).astype("str").tolist() if own.columns else []
            if len(own.columns) == 1 and not own.dated:
                times = [f"{own.columns[0]} {time}" for time in times]
            return Place(name, () if rows is None else rows[steps], times)

        notes = ["Inputs are shown in the data's units; the network reads each window rescaled."]
        notes *= series.norm is not None
        if is_linear(self.chain):
            notes.append(
                "These gates do not affect the point forecasts, which are linear in the window: "
                "on validation, the recurrent layer did not help."
            )
        examples = Examples(
            x.astype(self.chain.dtype),
            np.full(len(x), window),
            signals=self.input_names,
            available=len(positions),
            place=place,
            unscaled=series.inputs[chosen[:, None] + np.arange(window)],
            notes=notes,
        )
        return {"network": examples}

    def _to_stored(self) -> StoredTask:
        settings, hints = self._settings.to_stored()
        new = settings.keys() & {"adjustment", "magnitudes"}
        version = 2 if new else self._settings.spacing.format_version
        settings["report"] = self.report
        return StoredTask(self.task, {"network": self.chain}, settings, version, hints)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        settings = dict(stored.settings)
        report = dict(settings.pop("report"))
        return cast(
            Self,
            forecaster(
                stored.chains["network"], Settings.from_stored(settings, stored.hints), report
            ),
        )

    def __repr__(self) -> str:
        s = self._settings
        ids = f", id={list(s.ids)}" * bool(s.ids)
        return (
            f"Forecaster({s.targets}{ids}, window={s.window}, horizon={s.horizon}, "
            f"step='{s.spacing}')"
        )


class ChainForecaster(Forecaster, ChainModel):
    """A forecaster of one series, whose chain includes all scaling.

    Called on arrays, it takes (batch, window, features) as `input_names` lists them, and gives
    (batch, outputs) as `output_names` does.
    """

    def last_window(self, data: Data, **reading: Any) -> Array:
        """Return the encoded rows (window, features) that `predict` gives to the chain."""
        series, _ = self._settings.read_to_forecast(self._table(data, reading))
        return series.inputs[-self._settings.window :].astype(self.chain.dtype)

    def _far_outside(self, steps: Array) -> str | None:
        if not (domain := self._settings.domain):
            return None
        encoding = self._settings.encoding
        if not (found := first_beyond(steps, *self._limits, encoding.names)):
            return None
        return domain.describe_value(found[0], encoding.sources[found[1]])

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        assert self._settings.domain
        return self._settings.domain.limits(self._settings.encoding)


def forecaster(chain: Chain, settings: Settings, report: dict[str, Any]) -> Forecaster:
    return (Forecaster if settings.ids else ChainForecaster)(chain, settings, report)


Model = Forecaster
