"""Infer a table's schema, each part when it is first needed, and read its columns by that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Number

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import flag
from twogate.data.tables import dates
from twogate.data.tables.numbers import (
    LARGEST_VALUE,
    NO_MARKERS,
    MissingValues,
    NumberFormat,
    Numbers,
)
from twogate.data.tables.schema import Schema
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Table, as_text, fold
from twogate.data.tables.time_format import Clock, TimeFormat
from twogate.errors import InputError

_KIND_ROWS, _MARK_ROWS = 500, 2000  # that show what a column holds, and the table's decimal mark


class TableReader:
    """Reads the columns of one table, on that table's own terms.

    `usual_decimal` is what a model remembers, and counts only where the table leaves the mark open.
    """

    def __init__(
        self,
        table: Table,
        missing: Sequence[str] = (),
        usual_decimal: str = "",
    ):
        self.table = table
        self.number_formats: dict[str, NumberFormat] = {}
        self.time_format: TimeFormat | None = None
        self._missing = MissingValues(tuple(marker.strip().lower() for marker in missing))
        self._decimal, self._usual_decimal = table.reading.decimal, usual_decimal
        self._read: dict[tuple[str, MissingValues], Numbers] = {}

    @property
    def schema(self) -> Schema:
        """What has been inferred so far."""
        return Schema(self.table.dialect, self._missing, {**self.number_formats}, self.time_format)

    @property
    def unusual_decimal(self) -> str:
        """The mark that a later table of this kind may need to be told: "" for a plain point."""
        return self._decimal or ("," if self._table_mark == "," else "")

    def texts(self, column: str, most: int | None = None) -> list[str]:
        """The first `most` cells, trimmed and in lower case."""
        return _lowered(self.table.cells[column].iloc[:most])

    def labels(self, column: str) -> pd.Series:
        """Read a column as categories, with "" for its missing cells."""
        text = as_text(self.table.cells[column])
        return text.mask(text.str.lower().isin(self._missing.markers), "")

    def attempt(self, column: str, markers: bool = True) -> Numbers:
        """Read a column, marking the cells that are not numbers. `markers` are the user's."""
        missing = self._missing if markers else NO_MARKERS
        if (column, missing) not in self._read:
            cells = self.table.cells[column]
            if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
                values = cells.to_numpy(np.float64, na_value=np.nan)
            else:
                stored = _stored_as_numbers(cells)
                texts = missing.blanked(_lowered(cells.mask(stored)))
                values = np.array(self._number_format(column, texts).parse(texts))
                values[stored] = cells[stored].to_numpy(np.float64)
            self._read[column, missing] = missing.numbers(values)
        return self._read[column, missing]

    def read(self, column: str, markers: bool = True) -> NDArray[np.float64]:
        """Read a column, with NaN for its missing cells. Anything else is an error."""
        numbers = self.attempt(column, markers)
        if count := numbers.unreadable.sum():
            others = f" (and {count - 1:,} more like it)" if count > 1 else ""
            raise self.refusal(
                column,
                int(numbers.unreadable.argmax()),
                f"expected a number in column {{column}}, found {{cell}}{others}. Correct the cell "
                f"or empty it; if it marks a missing value, name it with {flag('missing')}.",
            )
        return numbers.values

    def measurements(self, column: str) -> NDArray[np.float64]:
        """Read a column whose values a network is to take."""
        values = self.read(column)
        if (huge := np.abs(values) > LARGEST_VALUE).any():
            raise self.refusal(
                column,
                int(huge.argmax()),
                f"{values[huge][0]:g} in column {{column}} is beyond the limit of "
                f"{LARGEST_VALUE:g}. Rescale the column, or use {flag('missing')}.",
            )
        return values

    def clock(self, columns: Sequence[str], spacing: Spacing | None = None) -> Clock:
        """Read the time of every row. `spacing` is the one that a model remembers."""
        form, cells = self._time_format(tuple(columns), spacing), self.table.cells[columns[0]]
        if form.kind == "stored":
            cells = cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells
            local = cells.dt.tz_localize(None).to_numpy(dates.STAMP)
            utc = cells.dt.tz_convert(None).to_numpy(dates.STAMP) if cells.dt.tz else local
            offsets = (local - utc) / np.timedelta64(1, "s")
            clock = form.completed(self, {"": local}, offsets, cells.dt.tz)
        else:
            clock = form.read(self)
        self.time_format = clock.format
        return clock

    def refusal(self, column: str, row: int, problem: str) -> InputError:
        """An error about the cell at `row`. `problem` has the fields {cell} and {column}."""
        cells = self.table.cells[column]
        problem = problem.format(cell=repr(str(cells.iloc[row])[:60]), column=repr(column))
        return InputError(f"{self.table.place(cells.index[row])}: {problem}")

    def is_numeric(self, column: str) -> bool:
        declared = isinstance(self.table.cells[column].dtype, pd.CategoricalDtype)
        return not declared and self.attempt(column).plausible

    def holds_dates(self, column: str) -> bool:
        """Whether most of a column's cells are dates, and not written as numbers."""
        if pd.api.types.is_numeric_dtype(self.table.cells[column]):
            return False
        texts = list(filter(None, self.texts(column, _KIND_ROWS)))
        if not texts or _mostly(r"[+-]?\d*[.,]?\d*", texts):
            return False
        return bool(dates.are_days(texts).mean() > 0.5)

    def holds_times_of_day(self, column: str) -> bool:
        # 12.30 is more often a measurement.
        doubtful = "" if fold(column) == "time" else r"(?!\d+\.\d+$)"
        return _mostly(doubtful + dates.CLOCK.pattern, self.texts(column, _KIND_ROWS))

    def _time_format(self, columns: tuple[str, ...], spacing: Spacing | None) -> TimeFormat:
        first, *others = columns
        if others and fold(first) == "year":
            named = (column for column in others if fold(column) in ("quarter", "month"))
            worded = tuple(c for c in named if not self.attempt(c, markers=False).plausible)
            return TimeFormat(columns, "parts", (), worded, spacing)
        worded = tuple(filter(self.holds_times_of_day, others))
        dtype = self.table.cells[first].dtype
        if isinstance(dtype, pd.PeriodDtype) or pd.api.types.is_datetime64_any_dtype(dtype):
            return TimeFormat(columns, "stored", (), worded, spacing)
        if self.holds_dates(first) or not self.attempt(first, markers=False).plausible:
            return TimeFormat(columns, "text", dates.DAY_FORMATS, worded, spacing)
        in_days = re.search("date|time|month|day|week|ds", fold(first))
        formats = tuple(f for f in dates.NUMERIC_FORMATS if in_days or f != dates.SPREADSHEET_DAYS)
        return TimeFormat(columns, "numbers", formats, worded, spacing)

    def _number_format(self, column: str, cells: list[str]) -> NumberFormat:
        if column not in self.number_formats:
            form = NumberFormat.infer(cells)
            if self._decimal:
                form = replace(form, decimal=self._decimal, certain=True)
            elif (row := form.ambiguous(cells)) is not None:
                form = replace(form, decimal=self._likely_mark(column, row, cells[row]))
            self.number_formats[column] = form
        return self.number_formats[column]

    def _likely_mark(self, column: str, row: int, cell: str) -> str:
        """Read 1.200 by its currency, or else by the table's other columns, or as in training."""
        if mark := "." if re.search("[$£]", cell) else self._table_mark:
            return mark
        option = flag("decimal")
        if mark := self._usual_decimal:
            self.table.note(
                f"Took {mark!r} as the decimal mark, as in training; {option} names the other."
            )
        elif self.table.separator == ";":
            raise self.refusal(
                column,
                row,
                "{cell} in column {column} could have a decimal mark or a thousands mark. Name the "
                f"decimal mark with {option} . or {option} ,",
            )
        return mark or "."

    @cached_property
    def _table_mark(self) -> str:
        top = self.table.cells.head(_MARK_ROWS)
        columns = (_lowered(top[c].mask(_stored_as_numbers(top[c]))) for c in top)
        marks = {NumberFormat.infer(self._missing.blanked(c)).decimal for c in columns} - {""}
        return marks.pop() if len(marks) == 1 else ""


def _stored_as_numbers(cells: pd.Series) -> NDArray[np.bool_]:
    """Mark the cells of a workbook or dataframe that need no parsing."""
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([isinstance(c, Number) and not isinstance(c, complex) for c in cells], bool)


def _lowered(cells: pd.Series) -> list[str]:
    return as_text(cells).str.lower().tolist()


def _mostly(pattern: str, texts: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(re.compile(pattern).fullmatch, texts))) > len(texts)
