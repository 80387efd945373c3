"""Numeric sequences as a classifier's input, from a long table or a .ts file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.data.batching import Ragged
from twogate.data.messages import quoted
from twogate.data.series.features import CategoricalColumn, NumericColumn, encoded_names
from twogate.data.series.sequences import (
    Grouping,
    choose_channels,
    encode_rows,
    filled,
    find_order,
)
from twogate.data.series.ts_files import TsFile, is_ts_file, read_ts
from twogate.data.tables import Source, Table, TableReader, fold, read_table
from twogate.errors import InputError
from twogate.tasks.classify.cases import Cases


@dataclass(frozen=True)
class Signals:
    """The channels of a .ts file count as the columns dim_0, dim_1 and so on, beside "id"."""

    kind: ClassVar[str] = "sequences"
    column: str  # of the ids
    time: tuple[str, ...]
    finds_time: bool  # whether to look for the time in a table that lacks `time`
    measurements: tuple[NumericColumn, ...]
    categories: tuple[CategoricalColumn, ...]
    missing: tuple[str, ...]
    decimal: str  # for a table that does not show its mark

    def __post_init__(self) -> None:
        if self.decimal not in ("", ".", ","):
            raise ValueError("a decimal mark is a point or a comma")

    @property
    def input_columns(self) -> list[str]:
        return [each.name for each in self.measurements] + [each.name for each in self.categories]

    @property
    def names(self) -> list[str]:
        return encoded_names(self.measurements, self.categories)

    @classmethod
    def of_ts_file(cls, path: StrPath) -> tuple[Signals, Cases]:
        file = read_ts(path)
        means = pd.DataFrame(file.steps.values).mean().fillna(0)
        channels = tuple(NumericColumn(f"dim_{n}", float(mean)) for n, mean in enumerate(means))
        signals = cls("id", (), True, channels, (), (), "")
        return signals, signals._ts_cases(file, str(path))

    @classmethod
    def of_table(
        cls,
        reader: TableReader,
        column: str,
        label: str,
        time: Sequence[str] | None,
        features: Sequence[str] | None,
        missing: Sequence[str],
    ) -> tuple[Signals, Cases]:
        """Choose the time and the inputs, where they are None."""
        table, finds_time = reader.table, time is None
        groups = Grouping.by(table, column)
        if len(groups.ids) == len(groups.owners):
            raise InputError(
                f"{table.name}: every row has its own id in column {column!r}. Expected a long "
                "table, with a row for each step of each sequence."
            )
        if time is None:
            time = find_order(reader, groups, [column, label, *(features or ())])
        groups = _in_order(reader, groups, time)
        labels = groups.labels(table, label)
        channels = choose_channels(reader, groups, labels, [column, label, *time], features)
        signals = cls(
            column, tuple(time), finds_time, *channels, tuple(missing), reader.unusual_decimal
        )
        return signals, signals._table_cases(reader, groups, label)

    def read(self, data: Source, label: str | None, usual_sheet: str) -> Cases:
        if is_ts_file(data, or_rows=self.names == ["dim_0"]):
            return self._ts_cases(read_ts(cast("StrPath", data)), str(data))
        inputs = self.input_columns
        table = read_table(data, expect=[self.column, *inputs], usual_sheet=usual_sheet)
        reader = TableReader(table, self.missing, self.decimal)
        taken = [table.find(name) for name in (self.column, *inputs)]
        groups = Grouping.by(table, taken[0])
        time = [found for name in self.time if (found := table.lookup(name))]
        if len(time) < len(self.time) or (self.finds_time and not time):
            time = find_order(reader, groups, taken)
            if self.time and not time:
                table.note(f"Found no {quoted(self.time)}, so each id's top row is its oldest.")
        label = label and table.find(label)
        return self._table_cases(reader, _in_order(reader, groups, time), label)

    def fitted(self, cases: Cases) -> Signals:
        return self

    def encode(self, cases: Cases) -> Ragged:
        return cases.steps

    def _table_cases(self, reader: TableReader, groups: Grouping, label: str | None) -> Cases:
        table = reader.table
        labels = groups.labels(table, label) if label else np.full(len(groups.ids), "", object)
        steps = encode_rows(reader, groups, self.measurements, self.categories)
        cells = table.cells[table.find(self.column)]
        if pd.api.types.is_integer_dtype(cells):  # so that the predictions can be joined to it
            return Cases(table, pd.Series(cells.unique(), name=self.column), steps, labels)
        return Cases(table, pd.Series(groups.ids, name=self.column, dtype="str"), steps, labels)

    def _ts_cases(self, file: TsFile, name: str) -> Cases:
        values, lengths = file.steps.values, file.steps.lengths
        if [fold(name) for name in self.names] != [f"dim{n}" for n in range(values.shape[1])]:
            raise InputError(
                f"{name} has {values.shape[1]} unnamed channels, and the model takes "
                f"{len(self.names)}: {quoted(self.names)}. Give data like that of training."
            )
        table = Table(pd.DataFrame(), name)
        channels = zip(values.T, self.measurements, strict=True)
        columns = [filled(table, channel, lengths, each) for channel, each in channels]
        ids = pd.Series(np.arange(1, len(lengths) + 1), name=self.column)
        labels = np.array(file.labels or [""] * len(ids), object)
        return Cases(table, ids, Ragged(np.column_stack(columns), file.steps.starts), labels)


def _in_order(reader: TableReader, groups: Grouping, time: Sequence[str]) -> Grouping:
    if not time:
        return groups
    groups = groups.timed(reader, time)
    if groups.repeats:
        reader.table.note(
            f"{groups.repeats:,} rows repeat their sequence's time in {quoted(time)}, and keep "
            "the table's order. Check that no two sequences share an id."
        )
    return groups
