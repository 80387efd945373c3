"""From a table and options to a series, its settings and its split by time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.messages import flag
from twogate.data.series.adjustment import Kind
from twogate.data.series.covariates import choose_future_covariates, filled_ahead, steps_known
from twogate.data.series.feature_selection import select_features
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.history import Series, encode, read_history
from twogate.data.series.ids import Ids
from twogate.data.series.time_grid import Sampling
from twogate.data.series.timeline import Timeline
from twogate.data.series.units_row import drop_units
from twogate.data.tables import Source, Table, TableReader, fold, read_table
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Names, Values, as_list
from twogate.data.tables.time_columns import find_time_columns
from twogate.errors import InputError
from twogate.tasks.forecast.coverage import TrainingCoverage
from twogate.tasks.forecast.domain import Domain
from twogate.tasks.forecast.outliers import describe_first, find_outliers
from twogate.tasks.forecast.scoring import naive, scorable, score
from twogate.tasks.forecast.settings import MOST_STEPS, Settings
from twogate.tasks.forecast.split import Split, fitting_window, usual_horizon
from twogate.tasks.ranges import ValueRange
from twogate.training.options import check_count

_MOST_WEIGHTS = 50_000_000
_MOST_QUANTILES = 25
_FEW_TO_CALIBRATE = 100


@dataclass(frozen=True)
class Options(Sampling):
    """The task's own options, as `train` takes them."""

    target: Names = ()
    id: Names | None = None
    time: Names | None = None
    features: Names | None = None
    known: Names | None = None
    window: int | None = None
    horizon: int | None = None
    quantiles: Values | None = None
    missing: Values | None = None
    validation: Source | None = None


@dataclass(frozen=True)
class Plan:
    """A series and its parts, as masks of steps. Validation may be a series of its own."""

    settings: Settings
    series: Series
    training: Array
    test: Array
    validation_series: Series
    validation: Array
    outliers: Array  # (steps, numeric columns); a target so marked is scored but never learned
    notes: list[str]

    def adjusted(self, kind: Kind) -> Plan:
        settings = replace(self.settings, adjustment=kind)
        series = other = settings.adjusted(self.series)
        if self.validation_series is not self.series:
            other = settings.adjusted(self.validation_series)
        return replace(self, settings=settings, series=series, validation_series=other)


class Planner:
    """Reads and splits the table once. Whatever it learns comes from the training part.

    Given the settings of a model to go on from, it learns nothing and keeps those.
    """

    def __init__(self, data: Source, own: Options, init: Settings | None = None) -> None:
        for option, value in (("window", own.window), ("horizon", own.horizon)):
            if value is not None:
                check_count(option, value, 1, MOST_STEPS)
        sampling = Sampling(own.spacing, own.absent, own.resample)
        if init:
            init = replace(init, missing=tuple(as_list(own.missing)) or init.missing)
            self.reader, self.history = init.history(data)
            _check_kept(self.reader.table, own, init)
        else:
            self.quantiles = _quantiles(own.quantiles)
            table = read_table(data, expect=as_list(own.target) + as_list(own.id))
            missing = as_list(own.missing)
            self.reader = TableReader(drop_units(table, missing), missing)
            self.history = _history(
                self.reader, table.find_all(own.target), own.id, own.time, sampling
            )
        self.own, self.init, self.table = own, init, self.reader.table
        self.split = Split.of(self.history, validates=own.validation is None)
        if init:
            self.encoding, self.horizon = init.encoding, init.horizon
            self.quantiles = init.quantiles
            self.window = self._fitting(init.window, init.horizon)
        else:
            self._choose_inputs()

    def plan(self) -> Plan:
        table, history, split, window = self.table, self.history, self.split, self.window
        encoding, validation = self.encoding, self.own.validation
        _check_size(encoding, window, self.horizon, len(self.quantiles))
        series = encode(self.reader, history, encoding, window, self.horizon)
        outliers = find_outliers(series, encoding, split.test)
        if outliers.any():
            table.note(
                f"{describe_first(outliers, series, encoding)} is far outside the earlier values. "
                "Empty the cell if it is a mistake."
            )
        if history.ids and len(short := history.shorter_than(window + 1)):
            table.note(
                f"{len(short):,} series had no more rows than the window of {window:,}, and so "
                f"nothing to learn from: {history.ids.listed(short)}."
            )
        table.log_notes()
        middle = {"validation": split.middle} if validation is None else {}
        parts = {"training": split.training, **middle, "test": split.test}
        settings = self._settings(series, outliers)
        series = settings.adjusted(series)
        for name, part in parts.items():
            _check_part(f"The {name} part of {table.name}", series, part, window, self.horizon)

        domain = Domain.of(series, settings.extremes, encoding, settings.spacing)
        other, held_out = series, split.middle
        if validation is not None:
            other = settings.read(validation, window + 1)
            held_out = other.all_steps
            _check_part("The validation table", other, held_out, window, self.horizon)
            if settings.seen.steps_in(other)[other.timeline.age >= window].any():
                table.note("The validation rows overlap the table's, so errors may be too low.")
            values = ValueRange.of(other.inputs[:, : outliers.shape[1]])
            domain |= Domain.of(other, values, encoding, settings.spacing)
        if self.init:
            domain = domain | self.init.domain if self.init.domain else domain
            if (self.init.seen.steps_in(series) & split.test).any():
                table.note(
                    f"The model of {flag('init')} has seen test rows, so errors may be too low."
                )
        if self.quantiles and (spare := held_out.sum() + split.test.sum()) < _FEW_TO_CALIBRATE:
            table.note(
                f"The quantiles are rough, since only {spare} rows were held out to set them by."
            )
        table.log_notes()
        settings = replace(settings, domain=domain)
        return Plan(
            settings, series, split.training, split.test, other, held_out, outliers, table.notes
        )

    def over(self, season: int) -> Plan | None:
        """A plan whose window is a season, unless the window was given or that is too long."""
        if self.own.window is not None or season > MOST_STEPS:
            return None
        self.window = season
        self.encoding = self.encoding.knowing(self.encoding.known, season, self.horizon)
        try:
            plan = self.plan()
        except InputError:
            return None
        self.table.note(
            f"Lengthened the window to {season:,} steps, since repeating that season clearly beat "
            "a shorter one on the validation rows."
        )
        self.table.log_notes()
        return plan

    def _fitting(self, window: int | None, horizon: int) -> int:
        return fitting_window(self.table, self.history, self.split, window, horizon)

    def _choose_inputs(self) -> None:
        reader, table, history, own = self.reader, self.table, self.history, self.own
        self._fitting(own.window, own.horizon or usual_horizon(history, []))
        targets = table.find_all(own.target)
        chosen = None if own.features is None else table.find_all(own.features)
        named = None if own.known is None else table.find_all(own.known)
        taken = [*targets, *history.key_columns]
        if clash := [column for column in named or () if column in taken]:
            raise InputError(
                f"{flag('known')} takes features, and {clash[0]!r} is a target, id or time."
            )
        others = [c for c in (table.columns if chosen is None else chosen) if c not in taken]
        planned = filled_ahead(reader, history, others) if named is None else named
        encoding = select_features(
            reader, history[self.split.training], targets, chosen, named or (), planned
        )
        reaches = steps_known(reader, history, encoding, planned, doubting=named is None)
        self.horizon = int(own.horizon or usual_horizon(history, list(reaches.values())))
        self.window = self._fitting(own.window, self.horizon)
        self.encoding = choose_future_covariates(
            table, encoding, named, reaches, self.window, self.horizon
        )

    def _settings(self, series: Series, outliers: Array) -> Settings:
        history, seen = self.history, TrainingCoverage.of(series)
        extremes = ValueRange.of(np.where(outliers, np.nan, series.inputs[:, : outliers.shape[1]]))
        if init := self.init:
            extremes, seen = init.extremes | extremes, init.seen | seen
            return replace(init, extremes=extremes, seen=seen, domain=None)
        return Settings(
            encoding=self.encoding,
            ids=history.ids.columns if history.ids else (),
            time=history.columns,
            spacing=history.spacing,
            missing=tuple(as_list(self.own.missing)),
            decimal=self.reader.unusual_decimal,
            magnitudes=self.reader.with_magnitudes([c.name for c in self.encoding.numeric]),
            sheet=self.table.sheet,
            window=self.window,
            horizon=self.horizon,
            quantiles=self.quantiles,
            season=_season(series, self.window, self.horizon, ~self.split.test),
            extremes=extremes,
            seen=seen,
            date_format=self.table.reading.date_format or "",
            year=pd.Timestamp(history.times.max()).year if history.dated else 0,
        )


def _check_kept(table: Table, own: Options, init: Settings) -> None:
    """Refuse the options that would change what the model of `init` takes and gives."""
    features = [feature.name for feature in init.encoding.features]
    columns = {"target": init.targets, "id": init.ids, "time": init.time, "features": features}
    for option, kept in (columns | {"known": init.encoding.known}).items():
        given, spare = getattr(own, option), init.encoding.known * (option == "features")
        if given and {*map(fold, [*table.find_all(given), *spare])} != {*map(fold, kept)}:
            raise _not_kept(option, kept, given)
    spacing = init.spacing
    if own.spacing and Spacing.parse(own.spacing).size != spacing.size:
        raise _not_kept("spacing", str(spacing), own.spacing)
    for option in ("absent", "resample"):
        if getattr(own, option) not in (None, getattr(spacing, option)):
            raise _not_kept(option, getattr(spacing, option), getattr(own, option))
    if own.quantiles is not None and _quantiles(own.quantiles) != init.quantiles:
        raise _not_kept("quantiles", init.quantiles, own.quantiles)


def _not_kept(option: str, kept: object, given: object) -> InputError:
    kept, given = (",".join(as_list(values)) or "none" for values in (kept, given))
    return InputError(
        f"The model of {flag('init')} has {flag(option)} {kept}, which it keeps; got {given}. "
        f"Leave out {flag(option)}, or leave out {flag('init')} to train a new model."
    )


def _history(
    reader: TableReader,
    targets: list[str],
    id: Names | None,
    time: Names | None,
    sampling: Sampling,
) -> Timeline:
    table = reader.table
    if not targets:
        raise InputError(f"Name the column to forecast with {flag('target')}.")
    keys = table.find_all(id)
    ids = Ids.read(table, keys) if keys else None
    if time is None:
        columns = find_time_columns(reader, targets + keys, ids.of_row if ids else None)
    else:
        columns = table.find_all(time)
    roles = {"a target": targets, "the id": keys, "the time": columns}
    for column in targets + keys:
        if len(both := [role for role, names in roles.items() if column in names]) > 1:
            raise InputError(f"Column {column!r} cannot be both {both[0]} and {both[1]}.")
    history = read_history(reader, targets, columns, sampling, ids)
    if not columns and time is None:
        table.note(
            f"Found no dates, so the top row is taken as the oldest; {flag('time')} names a column."
        )
    return history


def _quantiles(given: Values | None) -> tuple[float, ...]:
    words = ",".join(as_list(given)).replace(",", " ").split()
    levels = np.unique(pd.to_numeric(words, errors="coerce").astype(float).round(4))
    if not ((levels > 0) & (levels < 1)).all() or len(levels) > _MOST_QUANTILES:
        raise InputError(
            f"{flag('quantiles')} takes up to {_MOST_QUANTILES} numbers from 0.0001 to 0.9999, "
            f"such as 0.1,0.9; got {','.join(words)[:80]}."
        )
    return tuple(levels.tolist())


def _check_size(encoding: FeatureEncoding, window: int, horizon: int, quantiles: int) -> None:
    inputs, outputs = len(encoding.names), horizon * len(encoding.targets)
    weights = outputs * window * inputs + (2 * (quantiles + 1) * outputs**2 if quantiles else 0)
    if outputs > MOST_STEPS or weights > _MOST_WEIGHTS:
        raise InputError(
            f"{window} steps of {inputs} inputs to {outputs} outputs is too large: it takes "
            f"{weights:,} weights, and the limits are {MOST_STEPS:,} outputs and "
            f"{_MOST_WEIGHTS:,} weights. Use fewer targets, features or quantiles, or a shorter "
            "window or horizon."
        )


def _check_part(name: str, series: Series, part: Array, window: int, horizon: int) -> None:
    windows = series.windows(window, horizon, part)
    if scorable(windows).normalised(series.norm):
        return
    span = f", from {' to '.join(series.timeline[part].span)}," if part.any() else ""
    if windows:
        raise InputError(f"{name}{span} has no series whose target has ever changed.")
    raise InputError(
        f"{name}{span} has no target values with a window of {window:,} rows before them. "
        f"Keep one unbroken stretch, or shorten {flag('window')}."
    )


def _season(series: Series, window: int, horizon: int, part: Array) -> int:
    """Choose the calendar's cycle that repeats best or, without one, any period up to a window."""
    timeline, targets = series.timeline, series.targets.shape[1]
    longest = timeline.age[part].max() + 1
    seasons = [season for season in timeline.spacing.seasons if season < longest]
    variance = (
        pd.DataFrame(series.inputs[part, :targets]).groupby(timeline.series[part]).var(ddof=0)
    )
    windows = scorable(series.windows(window, horizon, part))
    by_time = np.argsort(timeline.times[windows.positions], kind="stable")
    recent = windows[by_time[len(windows) // 2 :]].thinned(500)

    def error(season: int) -> float:
        squared = score(naive(series.inputs, season), recent).by_series[2, variance.index]
        return float((squared / np.maximum(variance.to_numpy(), 1e-60)).sum())

    if not windows:  # which the check of the parts refuses
        return 1
    return min(seasons or range(2, max(window, 2) + 1), key=error)
