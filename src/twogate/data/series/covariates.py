"""Future covariates, such as promotions: features that the rows of the future give in advance."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from twogate.data.messages import counted, flag, quoted
from twogate.data.series.feature_selection import filled_cells
from twogate.data.series.features import Feature, FeatureEncoding
from twogate.data.series.timeline import Timeline
from twogate.data.tables import Table, TableReader
from twogate.errors import InputError

_FURTHEST = 2000  # steps of the future that are looked at


def filled_ahead(reader: TableReader, history: Timeline, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that have a value in some row of the future."""
    if not history.later:
        return []
    rows = history.later.rows[history.later.rows >= 0]
    return [c for c in columns if len(rows) and filled_cells(reader, c)[rows].any()]


def steps_known(
    reader: TableReader,
    history: Timeline,
    encoding: FeatureEncoding,
    planned: Collection[str],
    doubting: bool,
) -> dict[str, int]:
    """For each `planned` feature, the steps ahead that most current series give it for.

    With `doubting`, a feature is left out if its cells in the future do not look like a plan.
    """
    if not history.later:
        return {}
    most, current = min(int(history.later.age.max()) + 1, _FURTHEST), ~history.discontinued
    return {
        f.name: int(
            np.quantile(_steps_given(reader, history, f, most)[current], 0.5, method="higher")
        )
        for f in encoding.features
        if f.name in planned and (not doubting or _is_plan(reader, history, f))
    }


def choose_future_covariates(
    table: Table,
    encoding: FeatureEncoding,
    named: Sequence[str] | None,
    reaches: Mapping[str, int],
    window: int,
    horizon: int,
) -> FeatureEncoding:
    """Take as known the `named` features or, with None, those given for the whole horizon."""
    known = [name for name in reaches if reaches[name] >= horizon] if named is None else named
    if named is None and known:
        table.note(
            f"Took {quoted(known)} as known in advance, since the rows of the future give the "
            "values. If they are only measured afterwards, the test error is too low: add "
            f"{flag('known')} none."
        )
    if short := [name for name in reaches if name not in known]:
        table.note(
            f"The rows of the future give {quoted(short)} for only "
            f"{min(reaches[name] for name in short):,} of the {horizon:,} steps, so those values "
            f"are not used. To use them, fill in more rows or shorten {flag('horizon')}."
        )
    for name in (feature.name for feature in encoding.features if feature.events):
        table.note(
            f"Took the empty cells of column {name!r} to mean that nothing happens."
            if name in known
            else f"Left out column {name!r}: many of its cells are empty."
        )
    return encoding.knowing(known, window, horizon)


def steps_to_forecast(
    reader: TableReader, history: Timeline, known: Sequence[Feature], horizon: int
) -> NDArray[np.int64]:
    """Count the steps of each series' horizon for which the table gives all `known` features."""
    table, ids = reader.table, history.ids
    given = {feature.name: _steps_given(reader, history, feature, horizon) for feature in known}
    steps: NDArray[np.int64] = np.min([np.full(len(history.lasts), horizon), *given.values()], 0)
    lacking = quoted([name for name in given if given[name].min() < horizon])
    if not steps.any():
        raise InputError(
            f"The model needs {lacking} in advance, and {table.name} does not give the values for "
            f"the step after {history.where(-1)}. Add the next {counted(horizon, 'row')}"
            f"{' of each series' * bool(ids)}, with those cells filled in and the target empty; "
            f"or train with {flag('known')} none."
        )
    series, partial = history.series[history.lasts], (steps > 0) & (steps < horizon)
    if ids and not steps.all():
        table.note(
            f"Left out {(steps == 0).sum():,} series with no future rows that give {lacking}: "
            f"{ids.listed(series[steps == 0])}."
        )
    if partial.any():
        table.note(
            f"The forecast{f' of {ids.listed(series[partial])}' if ids else ''} stops where the "
            f"values of {lacking} do, after {steps[partial].min():,} of its {horizon:,} steps."
        )
    return steps


def _steps_given(
    reader: TableReader, history: Timeline, feature: Feature, most: int
) -> NDArray[np.int64]:
    """Count, for each series, the steps after its history that give `feature` without a gap."""
    rows, column = history.rows_ahead(most), reader.table.find(feature.name)
    given = rows >= 0
    if not feature.events:
        given &= filled_cells(reader, column)[rows]
    return np.asarray(np.logical_and.accumulate(given, axis=1).sum(axis=1))


def _is_plan(reader: TableReader, history: Timeline, feature: Feature) -> bool:
    """Tell a plan from a series' attribute, such as its region, and from a filled-down formula."""
    assert history.later
    if feature.events:
        return True
    codes = history.gather(reader.table.cells[feature.name].factorize()[0], -1)
    changes = (np.diff(codes[codes >= 0]) != 0)[np.diff(history.series[codes >= 0]) == 0]
    if not (changes.any() and reader.is_numeric(feature.name)):
        return bool(changes.any())
    numbers = reader.read(feature.name)
    past, rows = history.gather(numbers), history.rows_ahead(2)
    future = np.where(rows >= 0, numbers[rows], np.nan)
    zero = not np.nan_to_num(history.later.gather(numbers)).any() and (past == 0).mean() < 0.25
    stuck = (future == past[history.lasts, None])[np.isfinite(future)]
    if zero or (changes.mean() > 0.9 and len(stuck) and stuck.all()):
        reader.table.note(
            f"Column {feature.name!r} {'is 0' if zero else 'stands still'} in the rows of the "
            "future, as a formula of the target would, so it is not taken as known in advance. "
            f"{flag('known')} would name it."
        )
        return False
    return True
