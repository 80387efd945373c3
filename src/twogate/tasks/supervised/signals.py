"""Numeric sequences as a network's input, from a long table, a .ts file or arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.messages import counted, flag, quoted
from twogate.data.series.arrays import Sequences, by_name, columns_of, is_arrays, split_pair
from twogate.data.series.features import CategoricalColumn, NumericColumn, encoded_names
from twogate.data.series.sequences import (
    Grouping,
    choose_channels,
    encode_rows,
    filled,
    find_order,
)
from twogate.data.series.ts_files import is_ts_file, read_ts
from twogate.data.series.units_row import drop_units
from twogate.data.tables import Table, TableReader, as_written, fold, read_table
from twogate.data.tables.schema import Usual
from twogate.errors import InputError
from twogate.tasks.base import Place
from twogate.tasks.supervised.cases import Cases, TargetColumns


@dataclass(frozen=True)
class Signals:
    """Unnamed channels of arrays and .ts files are the columns dim_0, dim_1, … beside "id"."""

    kind: ClassVar[str] = "sequences"
    column: str  # of the ids; "" if the table of training was one record
    time: tuple[str, ...]
    finds_time: bool  # whether to look for the time in a table that lacks `time`
    measurements: tuple[NumericColumn, ...]
    categories: tuple[CategoricalColumn, ...]
    missing: tuple[str, ...]
    decimal: str  # for a table that does not show its mark
    magnitudes: tuple[str, ...] = field(default=(), metadata={"format_version": 2})  # as 57K

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise ValueError("a decimal mark is a point or a comma")

    @property
    def usual(self) -> Usual:
        means = {fold(column.name): column.fallback for column in self.measurements}
        return Usual(self.decimal, self.magnitudes, means)

    @property
    def input_columns(self) -> list[str]:
        return [each.name for each in self.measurements] + [each.name for each in self.categories]

    @property
    def names(self) -> list[str]:
        return encoded_names(self.measurements, self.categories)

    @property
    def is_unnamed(self) -> bool:
        return [fold(name) for name in self.names] == [f"dim{n}" for n in range(len(self.names))]

    @classmethod
    def of_channels(cls, data: Any, wanted: TargetColumns) -> tuple[Signals, Cases]:
        """For arrays or a .ts file."""
        cases = _unfilled_cases(data, wanted, [])
        values, longest = cases.steps.values, cases.steps.lengths.max()
        if is_arrays(data) and values.shape[1] > 4 * longest:
            cases.table.note(
                f"Took X as {counted(longest, 'step')} of {values.shape[1]:,} features. If it is "
                "(cases, channels, time), as in aeon and sktime, pass X.swapaxes(1, 2)."
            )
        means = pd.DataFrame(values).mean().fillna(0)
        names = columns_of(split_pair(data)[0]) if is_arrays(data) else []
        if not len(names) == len({*map(fold, names)} - {"id"}) == len(means):
            names = [f"dim_{n}" for n in range(len(means))]
        channels = tuple(map(NumericColumn, names, means.tolist()))
        signals = cls("id", (), True, channels, (), (), "")
        return signals, signals._filled(cases)

    @classmethod
    def of_table(
        cls,
        reader: TableReader,
        column: str,
        wanted: TargetColumns,
        time: Sequence[str] | None,
        features: Sequence[str] | None,
        missing: Sequence[str],
    ) -> tuple[Signals, Cases]:
        """Choose the time and the inputs, where they are None."""
        table, finds_time = reader.table, time is None
        groups, taken = Grouping.by(table, column), [column, *wanted.names]
        if column and len(groups.ids) == len(groups.owners):
            raise InputError(
                f"{table.name}: every row has its own id in column {column!r}. Expected a long "
                "table, with a row for each step of each sequence."
            )
        if time is None:
            time = find_order(reader, groups, [*taken, *(features or ())])
        groups = _in_order(reader, groups, time, column)
        by_row, labels = wanted.of_rows(reader), None
        if wanted.per_step is None:
            wanted = wanted._replace(per_step=groups.first_change(by_row) is not None)
            if wanted.per_step:
                table.note("The target changes within a sequence, so the model answers per step.")
        if not wanted.numeric:
            labels = by_row if wanted.per_step else _of_sequences(table, groups, by_row, wanted)
        channels = choose_channels(reader, groups, labels, [*taken, *time], features)
        magnitudes = reader.with_magnitudes([*(each.name for each in channels[0]), *wanted.names])
        usual = reader.unusual_decimal, magnitudes
        signals = cls(column, tuple(time), finds_time, *channels, tuple(missing), *usual)
        return signals, signals._table_cases(reader, groups, [column, *time], wanted)

    def read(self, data: Any, wanted: TargetColumns, usual_sheet: str) -> Cases:
        if is_arrays(data) or is_ts_file(data, or_rows=self.names == ["dim_0"]):
            cases = _unfilled_cases(data, wanted, self.names)
            width = cases.steps.values.shape[1]
            if width != len(self.names) or not (self.is_unnamed or is_arrays(data)):
                raise InputError(
                    f"{cases.table.name} has {width} unnamed channels, and the model takes "
                    f"{len(self.names)}: {quoted(self.names)}. Give data like that of training."
                )
            return self._filled(cases)
        needed = [*filter(None, [self.column]), *self.input_columns]
        table = read_table(data, expect=needed, usual_sheet=usual_sheet)
        reader = TableReader(drop_units(table, self.missing), self.missing, self.usual)
        if wanted.per_step and self.column and not table.lookup(self.column):
            table.note(f"Found no column {self.column!r}, so the rows are one sequence.")
            column = ""
        else:
            column = self.column and table.find(self.column)
        taken = [column, *map(table.find, self.input_columns), *map(table.find, wanted.names)]
        groups = Grouping.by(table, column)
        time = [found for name in self.time if (found := table.lookup(name))]
        if len(time) < len(self.time) or (self.finds_time and not time):
            time = find_order(reader, groups, taken)
            if self.time and not time:
                table.note(f"Found no {quoted(self.time)}, so each id's top row is its oldest.")
        groups = _in_order(reader, groups, time, column)
        cases = self._table_cases(reader, groups, [column, *time], wanted)
        if cases.step_keys is not None:  # so that a dataframe can take the predictions as a column
            is_frame, rows = isinstance(data, pd.DataFrame), len(table.cells)
            cases.step_keys.index = data.index[-rows:] if is_frame else pd.RangeIndex(rows)
        return cases

    def fitted(self, cases: Cases) -> Signals:
        return self

    def encode(self, cases: Cases) -> Ragged:
        return cases.steps

    def _table_cases(
        self, reader: TableReader, groups: Grouping, key_columns: list[str], wanted: TargetColumns
    ) -> Cases:
        table, by_row = reader.table, wanted.of_rows(reader)
        steps = encode_rows(reader, groups, self.measurements, self.categories)
        keys = pd.Series(groups.ids, name=self.column, dtype="str")
        if key_columns[0] and pd.api.types.is_integer_dtype(ids := table.cells[key_columns[0]]):
            keys = pd.Series(ids.unique(), name=self.column)  # so that predictions join to it
        place = partial(_place, table, groups, key_columns)
        if not wanted.per_step:
            targets = _of_sequences(table, groups, by_row, wanted)
            return Cases(table, keys, steps, targets, place=place)
        step_keys = table.cells[[*dict.fromkeys(filter(None, key_columns))]]
        return Cases(
            table, keys, steps, by_row[groups.order], None, True, step_keys, groups.order, place
        )

    def _filled(self, cases: Cases) -> Cases:
        values, lengths = cases.steps.values, cases.steps.lengths
        steps = np.nan_to_num(values.astype(np.float32), copy=False)  # no category, if one-hot
        for index in np.flatnonzero(np.isnan(values[:, : len(self.measurements)]).any(axis=0)):
            channel = values[:, index].astype(np.float64)
            steps[:, index] = filled(cases.table, channel, lengths, self.measurements[index])
        keys = cases.keys.rename(self.column or "id")
        return replace(cases, keys=keys, steps=Ragged(steps, cases.steps.starts))


def _unfilled_cases(data: Any, wanted: TargetColumns, names: list[str]) -> Cases:
    """Those of arrays or a .ts file, with NaN in their gaps. `names` are a trained model's."""
    if not is_arrays(data):
        return _ts_cases(data, wanted)
    x, y = split_pair(data)
    if wanted.per_step is None and getattr(x, "ndim", 0) == 1 and x.dtype != object:
        wanted = wanted._replace(per_step=True)  # one record of one channel
    single = bool(wanted.per_step) and _is_one_record(x, y)
    given, per_step = Sequences.of(by_name(x, names), len(names) or None, single), wanted.per_step
    table, count = Table(pd.DataFrame(), "X"), len(given.steps)
    targets = np.full(len(given.steps.values) if per_step else count, "", object)
    if wanted.names:
        rows, per_step = given.targets(y, per_step)
        table, targets = wanted.of_array(rows, "(X, y)")
    if not names and getattr(x, "ndim", 0) == 2 and not (single or per_step):
        table.note(
            f"Took X as {count:,} sequences of one feature. If it is one sequence's steps, with "
            "a value of y for each, pass per_step=True."
        )
    steps = given.steps if per_step else given.without_padding()
    return Cases(table, pd.Series(np.arange(count)), steps, targets, None, bool(per_step))


def _is_one_record(x: Any, y: Any) -> bool:
    """Per step, X of two axes is (cases, time) only if y is so too."""
    try:
        return np.ndim(x) == 1 or np.shape(x) != np.shape(y)[:2] or np.shape(x)[1] == 1
    except (ValueError, IndexError):  # ragged
        return False


def _ts_cases(path: Any, wanted: TargetColumns) -> Cases:
    if wanted.per_step and wanted.names:
        raise InputError(
            f"{path} has one {wanted.noun} for each sequence. To answer per step, give a table "
            "with a row for each step."
        )
    file, table = read_ts(path), Table(pd.DataFrame(), str(path))
    ids = pd.Series(np.arange(1, len(file.steps) + 1))
    targets = np.full(len(file.steps.values) if wanted.per_step else len(ids), "", object)
    if wanted.names and file.labels is not None:
        cells = pd.DataFrame({wanted.noun: file.labels}, ids, dtype="str")
        table = Table(cells, str(path))
        targets = wanted._replace(names=(wanted.noun,)).of_rows(TableReader(table))
    cases = Cases(table, ids, file.steps, targets, None, bool(wanted.per_step))
    return replace(cases, place=lambda case: Place(f"id {ids[case]}"))


def _place(table: Table, groups: Grouping, key_columns: list[str], case: int) -> Place:
    """`key_columns` are the id's, or "", and then the time's."""
    column, *time = key_columns
    rows = groups.order[groups.owners[groups.order] == case]
    times = [as_written(table.cells[name].iloc[rows]) for name in time]
    stamps = [" ".join(parts) for parts in zip(*times, strict=True)]
    if len(time) == 1 and stamps[0].replace(".", "").isdecimal():  # or it reads as a step's number
        stamps = [f"{time[0]} {stamp}" for stamp in stamps]
    return Place(f"{column} {groups.ids[case]}".strip(), table.sheet_rows[rows], stamps)


def _of_sequences(table: Table, groups: Grouping, by_row: Array, wanted: TargetColumns) -> Array:
    """Each sequence's targets, which one of its rows is enough to give."""
    if change := groups.first_change(by_row):
        row, here, earlier = change
        raise InputError(
            f"{table.place(table.cells.index[row])}: the sequence "
            f"{groups.ids[groups.owners[row]]!r} has the {wanted.noun} {here!r} here and "
            f"{earlier!r} earlier. A sequence has one {wanted.noun}: give each stretch an id of "
            f"its own, or train with {flag('per_step')}."
        )
    return groups.firsts(by_row)


def _in_order(reader: TableReader, groups: Grouping, time: Sequence[str], column: str) -> Grouping:
    if not time:
        return groups
    groups = groups.timed(reader, time)
    if not groups.repeats:
        return groups
    later, earlier = groups.times[1:], groups.times[:-1]
    restarts = (later > earlier).any() and (later < earlier).any()
    if not column and restarts and groups.repeats > len(groups.times) / 4:
        raise InputError(
            f"{reader.table.name}: {groups.repeats:,} rows repeat a time in {quoted(time)}, as if "
            f"there were several sequences. Train with their column as {flag('id')}; or, to keep "
            f"the table's order, with {flag('time')} none."
        )
    reader.table.note(
        f"{groups.repeats:,} rows repeat their sequence's time in {quoted(time)}, and keep "
        "the table's order. Check that no two sequences share an id."
    )
    return groups
