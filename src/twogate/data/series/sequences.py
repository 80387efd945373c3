"""Numeric sequences of unequal length, from a long table: a row for each step of each id."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.messages import counted, flag, quoted
from twogate.data.series.features import MOST_CATEGORIES, CategoricalColumn, NumericColumn
from twogate.data.series.totals import refuse_total_ids, refuse_total_row
from twogate.data.tables import Table, TableReader, as_written, fold
from twogate.data.tables.time_columns import describes_time, find_time_columns
from twogate.errors import InputError

_STEP_NAME = re.compile(
    r"(time|timestamp|timepoint|(time)?step|frame|tick)(s|no|nr|num|number|id|idx|index)?"
    r"(\(.*\)|m?s|sec|seconds)?"
)
# These may also name a measurement, such as a temperature.
_DOUBTFUL_NAME = re.compile(
    r"t|ts|seq|sample|order|pos|position|cycle|visit|elapsed|ms|seconds?|minute|hour|day|week|month"
)
_CLOCK = r"\d+(:\d\d){1,2}(\.\d+)?"


@dataclass(frozen=True)
class Grouping:
    """Which sequence each row of a table belongs to, and the order of the steps."""

    ids: Array  # each sequence's id as written, in the order of their first rows
    owners: Array  # (rows,) each row's sequence
    times: Array  # (rows,)

    @classmethod
    def by(cls, table: Table, column: str) -> Grouping:
        """Group by an id column, with the rows in the table's order. Without one, all are one."""
        if not column:
            refuse_total_row(table)
            rows = np.arange(len(table.cells))
            return cls(np.array([""], object), np.zeros_like(rows), rows)
        cells = as_written(table.cells[column])
        if (cells == "").any():
            refuse_total_row(table)
            raise InputError(
                f"{table.place(cells.index[cells == ''][0])} has no id in column {column!r}. "
                "Give every row the id of its sequence."
            )
        owners, ids = pd.factorize(cells)
        refuse_total_ids(table, cells)
        return cls(ids.to_numpy(object), owners, np.arange(len(owners)))

    def timed(self, reader: TableReader, columns: Sequence[str]) -> Grouping:
        """Order each sequence's rows by the time in `columns`."""
        table = reader.table
        times = _times(reader, self, columns)
        if pd.isna(times).any():
            raise InputError(
                f"{table.place(table.cells.index[pd.isna(times)][0])} has no time in "
                f"{quoted(columns)}. Fill it in, or delete the row."
            )
        return Grouping(self.ids, self.owners, times)

    @cached_property
    def order(self) -> Array:
        """The table's rows, sequence by sequence and oldest first."""
        return np.lexsort((self.times, self.owners))

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.owners)

    def changes(self, values: Array) -> Array:
        """The differences between neighbouring steps of a sequence, for a column of numbers."""
        within: Array = np.diff(values[self.order])[np.diff(self.owners[self.order]) == 0]
        return within

    @property
    def repeats(self) -> int:
        """The number of rows with the same id and time as the one before."""
        return int((~self.changes(self.times).astype(bool)).sum())

    def firsts(self, cells: Array) -> Array:
        """Each sequence's first value in `cells`: labels (rows,) or numbers (rows, columns).

        A value that is missing is "" or NaN.
        """
        blank = np.nan if cells.ndim > 1 else ""
        firsts = np.full((len(self.ids), *cells.shape[1:]), blank, cells.dtype)
        rows, *columns = (index[::-1] for index in np.nonzero(_present(cells)))
        firsts[self.owners[rows], *columns] = cells[rows, *columns]
        return firsts

    def first_change(self, cells: Array) -> tuple[int, object, object] | None:
        """The first row whose value is not its sequence's first one, and those two values."""
        firsts = self.firsts(cells)[self.owners]
        if not (changed := _present(cells) & (cells != firsts)).any():
            return None
        here, earlier = (values[changed][:1].tolist()[0] for values in (cells, firsts))
        return int(np.nonzero(changed)[0][0]), here, earlier


def _present(cells: Array) -> Array:
    present: Array = ~np.isnan(cells) if cells.ndim > 1 else cells != ""
    return present


def find_order(reader: TableReader, groups: Grouping, taken: Sequence[str]) -> list[str]:
    """The column or columns that best order the steps within each sequence, if any do."""
    free = [column for column in reader.table.columns if column not in taken]
    candidates = [[column] for column in free if _tells_time(reader, groups, column)]
    dates = find_time_columns(reader, taken, groups.owners)
    if len(dates) > 1 or (dates and not _DOUBTFUL_NAME.fullmatch(fold(dates[0]))):
        candidates.append(dates)
    # Last, since a count of the table's rows says nothing of which way time runs.
    candidates += [[column] for column in free if _even_step(reader, groups, column) == 1]
    best, fewest = [], len(groups.owners) - len(groups.ids)
    for columns in candidates:
        if fewest and (repeats := groups.timed(reader, columns).repeats) < fewest:
            best, fewest = columns, repeats
    return best


def _tells_time(reader: TableReader, groups: Grouping, column: str) -> bool:
    name = fold(column)
    if not (_STEP_NAME.fullmatch(name) or _DOUBTFUL_NAME.fullmatch(name)):
        return False
    numbers = reader.attempt(column)
    if not numbers.plausible:
        return describes_time(reader, column)
    if _STEP_NAME.fullmatch(name):
        return bool(np.isfinite(numbers.values).any())
    changes = groups.changes(numbers.values)
    return bool((changes > 0).all() or (changes < 0).all() or _even_step(reader, groups, column))


def _even_step(reader: TableReader, groups: Grouping, column: str) -> float:
    """The gap between a sequence's values, once sorted, if it is always the same; or else 0."""
    values = reader.attempt(column).values
    gaps = Grouping(groups.ids, groups.owners, values).changes(values)
    return float(gaps[0]) if len(gaps) > 2 and np.allclose(gaps, gaps[0], 1e-3, 0) else 0.0


def _times(reader: TableReader, groups: Grouping, columns: Sequence[str]) -> Array:
    text = as_written(reader.table.cells[columns[0]])
    if len(columns) > 1 or not text.str.fullmatch(_CLOCK).all():
        return reader.clock(columns).times
    parts = text.str.split(":", expand=True).fillna("0").to_numpy(np.float64)
    hours: Array = parts @ 60.0 ** -np.arange(parts.shape[1])  # of the day, or of a stopwatch
    changes = groups.changes(hours)
    if hours.max() < 24 and (np.abs(changes) > 12).any():  # rows in order may pass midnight
        for direction in (1, -1):
            if (direction * changes % 24 < 12).all():
                return direction * np.arange(len(hours))
    return hours


def choose_channels(
    reader: TableReader,
    groups: Grouping,
    labels: Array | None,
    taken: Sequence[str],
    features: Sequence[str] | None,
) -> tuple[tuple[NumericColumn, ...], tuple[CategoricalColumn, ...]]:
    """Decide the inputs. Without `features`, take all that may help, in an order of their own.

    `labels` has one for each sequence or each row, if the targets are labels.
    """
    table = reader.table
    measurements, categories = [], []
    others = sorted((c for c in table.columns if c not in taken), key=_natural_order)
    for column in others if features is None else features:
        timely = features is None and _is_time(reader, column)
        numeric = not timely and reader.is_numeric(column)
        cells = pd.Series(reader.measurements(column)) if numeric else _categories(reader, column)
        kinds = cells.nunique()
        unfit = None
        if timely or column in taken:
            unfit = "it describes the time" if timely else "it is the id, a target or the time"
        elif not kinds:
            unfit = "it is empty"
        elif not numeric and kinds > MOST_CATEGORIES:
            unfit = f"it has {kinds:,} different texts, and {MOST_CATEGORIES} are allowed"
        elif features is None:
            unfit = _why_unhelpful(cells, numeric, groups, labels)
        if unfit and features is not None:
            raise InputError(f"{table.name}: column {column!r} cannot be a feature: {unfit}.")
        if unfit:
            table.note(f"Left out column {column!r}: {unfit}.")
        elif numeric:
            measurements.append(NumericColumn(column, float(np.nanmean(np.sort(cells)))))
        else:
            categories.append(
                CategoricalColumn(column, tuple(sorted(map(str, set(cells.dropna())))))
            )
    if not (measurements or categories):
        raise InputError(
            f"{table.name} has no column to learn from. {' '.join(table.notes)} "
            f"Name the measurements with {flag('features')}; for texts, use {flag('text')} "
            f"in place of {flag('id')}."
        )
    return tuple(measurements), tuple(categories)


def _natural_order(name: str) -> list[Any]:
    """Sorts x2 before x10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", fold(name)))]


def _is_time(reader: TableReader, column: str) -> bool:
    numeric = reader.attempt(column).plausible
    return bool(_STEP_NAME.fullmatch(fold(column))) or (
        describes_time(reader, column) and not (numeric and _DOUBTFUL_NAME.fullmatch(fold(column)))
    )


def _why_unhelpful(
    cells: pd.Series, numeric: bool, groups: Grouping, labels: Array | None
) -> str | None:
    if cells.nunique() == 1 and cells.notna().all():
        return "it never changes"
    if numeric:
        for gaps in (np.diff(cells), groups.changes(cells.to_numpy())):
            if len(gaps) > 2 and abs(gaps[0]) == 1 and (gaps == gaps[0]).all():
                return "it counts the rows"
    gives_away = f"it gives the label away ({flag('features')} takes it all the same)"
    if labels is not None and len(labels) == len(cells):
        pairs = pd.DataFrame({"cell": cells, "label": labels})[labels != ""].drop_duplicates()
        if len(pairs) and pairs["cell"].is_unique and pairs["label"].is_unique:
            return gives_away
        labels = None
    by_sequence = cells.groupby(groups.owners)
    if len(groups.ids) == 1 or by_sequence.nunique().max() > 1:
        return None
    own = (by_sequence.first() if labels is None else by_sequence.first()[labels != ""]).dropna()
    if len(own) == own.nunique():
        serial = numeric and (own % 1 == 0).all() and np.ptp(own) < 2 * len(own)
        return "it names the sequences" if serial or not numeric else None
    if labels is None:
        return None
    agrees = pd.Series(labels[own.index]).groupby(own.to_numpy()).nunique().max() == 1
    return gives_away if agrees and own.nunique() <= len(own) / 2 else None


def encode_rows(
    reader: TableReader,
    groups: Grouping,
    measurements: Sequence[NumericColumn],
    categories: Sequence[CategoricalColumn],
) -> Ragged:
    """The sequences as float32 steps: the measurements, then each category one-hot."""
    table, columns = reader.table, []
    for measurement in measurements:
        values = reader.measurements(table.find(measurement.name))[groups.order]
        columns.append(filled(table, values, groups.lengths, measurement))
    for category in categories:
        cells = _categories(reader, table.find(category.name))
        if unseen := sorted(set(cells.dropna().unique()) - set(category.labels)):
            table.note(
                f"Column {category.name!r} has categories that training did not meet, and are "
                f"given no effect: {quoted(unseen)}."
            )
        columns += [
            (cells == label).to_numpy(np.float32)[groups.order] for label in category.labels
        ]
    return Ragged.of_lengths(np.column_stack(columns), groups.lengths)


def filled(table: Table, values: Array, lengths: Array, measurement: NumericColumn) -> Array:
    """One channel in float32. A gap takes its own sequence's latest value, or else the fallback."""
    if gaps := int(np.isnan(values).sum()):
        table.note(
            f"Filled {counted(gaps, 'missing value')} of {measurement.name!r} with the "
            "latest one in the same sequence, or else with the training mean."
        )
        owners = np.repeat(np.arange(len(lengths)), lengths)
        values = pd.Series(values).groupby(owners).ffill().fillna(measurement.fallback).to_numpy()
    return values.astype(np.float32)


def _categories(reader: TableReader, column: str) -> pd.Series:
    return reader.labels(column).str.casefold().replace("", None).reset_index(drop=True)
