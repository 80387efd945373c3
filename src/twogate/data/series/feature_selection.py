"""Feature selection: which columns of a table are a forecaster's inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.series.features import (
    CYCLE_DAYS,
    MOST_CATEGORIES,
    CategoricalFeature,
    Feature,
    FeatureEncoding,
    FourierTerm,
    NumericFeature,
    category_of,
)
from twogate.data.series.timeline import Timeline
from twogate.data.tables import TableReader, fold
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_columns import describes_time
from twogate.errors import InputError

_COUNTER_NAMES = ("no", "no.", "nr", "id", "index", "row", "#", "unnamed:0", "column1")


def select_features(
    reader: TableReader,
    training: Timeline,
    targets: Sequence[str],
    features: Sequence[str] | None,
    named: Sequence[str] = (),
    planned: Collection[str] = (),
) -> FeatureEncoding:
    """Decide the inputs from the `training` steps. Without `features`, take all that may help.

    `named` columns are taken in either case. `planned` ones may turn out to be known in advance,
    and such a column is often a list of events, with nothing written between them.
    """
    table, asked = reader.table, [*(features or ()), *named]
    others = dict.fromkeys([*(table.columns if features is None else ()), *asked])
    inputs: list[Feature] = []
    for column in (c for c in others if c not in (*targets, *training.key_columns)):
        events = column in planned and _lists_events(reader, training, column)
        unfit = None if column in asked else _why_no_measurement(reader, training, column, events)
        chosen = unfit or _input(reader, training, column, events)
        if not isinstance(chosen, str):
            inputs.append(chosen)
        elif column in asked:
            raise InputError(f"{table.name}: column {column!r} cannot be a feature: {chosen}.")
        else:
            table.note(f"Left out column {column!r}: {chosen}.")
    inputs.sort(key=lambda column: fold(column.name))  # the same model in any column order
    many = training.ids is not None
    return FeatureEncoding(
        tuple(replace(_measurement(reader, training, name), relative=many) for name in targets),
        tuple(column for column in inputs if isinstance(column, NumericFeature)),
        tuple(column for column in inputs if isinstance(column, CategoricalFeature)),
        _calendar(training.spacing, int(training.age.max()) + 1),
    )


def filled_cells(reader: TableReader, column: str) -> NDArray[np.bool_]:
    """Mark the table's rows that have a value in `column`."""
    if reader.is_numeric(column):
        return np.isfinite(reader.attempt(column).values)
    return np.asarray(reader.labels(column) != "")


def labels_of(reader: TableReader, timeline: Timeline, column: str) -> pd.Series:
    """A categorical column at each step, with None where it is missing."""
    labels = reader.labels(column).map(category_of).to_numpy(object)
    return pd.Series(timeline.gather(labels, ""), dtype="str").replace("", None)


def _cells(reader: TableReader, training: Timeline, column: str) -> pd.Series:
    if reader.is_numeric(column):
        return pd.Series(training.gather(reader.read(column)))
    return labels_of(reader, training, column)


def _lists_events(reader: TableReader, training: Timeline, column: str) -> bool:
    """Whether a column is mostly empty even after its first value, or is a mark or nothing."""
    if describes_time(reader, column):
        return False
    cells = _cells(reader, training, column)[training.rows >= 0]
    filled = cells.notna().to_numpy()
    sparse = filled[filled.argmax() :].mean() < 0.5
    return bool(filled.any() and (sparse or (cells.nunique() == 1 and filled.mean() < 0.9)))


def _measurement(reader: TableReader, training: Timeline, column: str) -> NumericFeature:
    values = training.gather(reader.read(column))
    if np.isnan(values).all():
        raise InputError(
            f"{reader.table.name}: column {column!r} has no values in the training part, up to "
            f"{training.span[1]}. Delete the rows before it begins."
        )
    return NumericFeature(column, float(np.nanmean(values)))


def _input(reader: TableReader, training: Timeline, column: str, events: bool) -> Feature | str:
    """Return a column as an input, or the reason why it cannot be one."""
    if reader.is_numeric(column):
        measurement = _measurement(reader, training, column)
        relative = not events and _differs_in_scale(_cells(reader, training, column), training)
        return replace(measurement, events=events, relative=relative)
    labels = sorted(set(labels_of(reader, training, column).dropna()))
    if not 0 < len(labels) <= MOST_CATEGORIES:
        return f"it has {len(labels):,} different labels, and 1 to {MOST_CATEGORIES} are allowed"
    return CategoricalFeature(column, tuple(labels), events)


def _differs_in_scale(values: pd.Series, training: Timeline) -> bool:
    """Whether series differ in a column's size, as in footfall and not in the weather."""
    if training.ids is None or values.nunique() <= 2:
        return False
    by_series = values.groupby(training.series)
    within = by_series.std()
    usual = within.median()
    return bool(usual > 0 and (by_series.mean().std() > usual or within.max() > 10 * usual))


def _why_no_measurement(
    reader: TableReader, training: Timeline, column: str, events: bool
) -> str | None:
    """Say why a column that nobody asked for would not help, or None if it may."""
    if describes_time(reader, column):
        return "it describes the time"
    if events:
        return None
    filled = _cells(reader, training, column).dropna()
    if len(filled) < 0.5 * (training.rows >= 0).sum():
        return "most of its cells are empty"
    if filled.nunique() == 1:
        return "it never changes"
    if not reader.is_numeric(column):
        return "it is free text" if filled.nunique() > 0.5 * len(filled) else None
    gaps = np.diff(filled)[np.diff(training.series[filled.index]) == 0]
    one_way = (gaps > 0).all() or (gaps < 0).all()
    even = len(gaps) > 2 and np.isclose(gaps, np.median(gaps), atol=0).mean() > 0.9
    if one_way and (even or fold(column) in _COUNTER_NAMES):
        return "it counts the rows"
    return None


def _calendar(spacing: Spacing, steps: int) -> tuple[FourierTerm, ...]:
    """Choose the cycles that the spacing can show and that the training steps go through."""
    step_days = spacing.seconds / 86400
    harmonics: dict[Literal["day", "week", "year"], int] = {
        "day": 2,
        "week": 3 if step_days >= 1 else 1,
        "year": 2,
    }
    return tuple(
        FourierTerm(cycle, harmonic)
        for cycle, count in harmonics.items()
        for harmonic in range(1, count + 1)
        if 2.1 * harmonic * step_days < CYCLE_DAYS[cycle] <= steps * step_days / 2
    )
