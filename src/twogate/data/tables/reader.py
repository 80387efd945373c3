"""Infer a table's schema, each part when it is first needed, and read its columns by that."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Number
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import flag, quoted
from twogate.data.reading import record
from twogate.data.tables import dates
from twogate.data.tables.numbers import (
    LARGEST_VALUE,
    NO_MARKERS,
    MissingValues,
    NumberFormat,
    Numbers,
    with_exponents,
)
from twogate.data.tables.schema import Schema
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Table, as_text, fold
from twogate.data.tables.time_format import Clock, TimeFormat, part_of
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
        self._read: dict[tuple[str, bool], Numbers] = {}
        self._marks: set[str] = set()
        self._pool: tuple[NDArray[Any], NDArray[Any], Mapping[str, str]] | None = None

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
        if (column, markers) not in self._read:
            cells = self.table.cells[column]
            if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
                values = cells.to_numpy(np.float64, na_value=np.nan)
            else:
                stored = _stored_as_numbers(cells)
                texts = missing.blanked(self._spelled_out(column, cells.mask(stored)))
                values = np.array(self._number_format(column, texts).parse(texts))
                values[stored] = cells[stored].to_numpy(np.float64)
            numbers = missing.numbers(values)
            if markers and self._pool:
                rows, steps, methods = self._pool
                by_step = pd.Series(numbers.values[rows]).groupby(steps)
                pooled = by_step.transform(cast(Any, methods.get(column, "mean")))
                numbers.values[rows] = pooled.where(by_step.transform("count") > 0)
            self._read[column, markers] = numbers
        return self._read[column, markers]

    def pool(self, rows: NDArray[Any], steps: NDArray[Any], methods: Mapping[str, str]) -> None:
        """From now on, give `rows` the mean of their step's numbers, or that column's method."""
        self._pool, self._read = (rows, steps, methods), {}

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
        self.time_format = form = clock.format
        ends = pd.Series(clock.times).agg(["min", "max"])
        span = [str(end).removesuffix(".0") for end in ends.astype("str")]
        shown = f"{quoted(form.columns)}, from {span[0]} to {span[1]}{' UTC' * bool(form.shown_in)}"
        record(self.table.name, time=shown, date_format=form.name)
        if form.oldest and form.oldest < 2000 and not form.century:
            self.table.note(
                f"Took the two-digit years to start in {form.oldest}; {flag('century')} says "
                "otherwise."
            )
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
        texts = self.texts(column, _KIND_ROWS)
        named = fold(column) in ("time", "hhmm", "hhmmss") and _mostly(r"\d{4}|\d{6}", texts)
        spelled = dates.with_colons(texts, True) if named or not _mostly(r"\d*", texts) else texts
        return _mostly(doubtful + dates.CLOCK.pattern, spelled)

    def _time_format(self, columns: tuple[str, ...], spacing: Spacing | None) -> TimeFormat:
        first, *others = columns
        if others and part_of(first) == "year":
            named = (column for column in others if part_of(column) in ("quarter", "month"))
            worded = tuple(c for c in named if not self.attempt(c, markers=False).plausible)
            return TimeFormat(columns, "parts", (), worded, spacing)
        worded = tuple(filter(self.holds_times_of_day, others))
        dtype = self.table.cells[first].dtype
        if isinstance(dtype, pd.PeriodDtype) or pd.api.types.is_datetime64_any_dtype(dtype):
            return TimeFormat(columns, "stored", (), worded, spacing)
        given, century = self._given_formats, self.table.reading.century
        if given is not None:
            numeric = not given or given[0] in dates.NUMERIC_FORMATS
            kind: Literal["numbers", "text"] = "numbers" if numeric else "text"
            return TimeFormat(columns, kind, given, worded, spacing, century=century)
        if self.holds_dates(first) or not self.attempt(first, markers=False).plausible:
            return TimeFormat(columns, "text", dates.DAY_FORMATS, worded, spacing, century=century)
        if spacing and spacing.unit == "number":
            return TimeFormat(columns, "numbers", (), worded, spacing)
        in_days = re.search("date|time|month|day|week|ds", fold(first))
        doubtful: tuple[str, ...] = () if in_days else (dates.SPREADSHEET_DAYS, "yyyyddd")
        doubtful += () if re.search("date|quarter|qtr|period", fold(first)) else ("yyyyq",)
        digits = len(self.texts(first, 1)[0]) if re.search("date|yy", fold(first)) else 0
        doubtful += tuple(form for form in dates.PACKED_RARELY if len(form) > digits + 1)
        formats = tuple(form for form in dates.NUMERIC_FORMATS if form not in doubtful)
        return TimeFormat(columns, "numbers", formats, worded, spacing, century=century)

    @cached_property
    def _given_formats(self) -> tuple[str, ...] | None:
        """The user's format of dates; none for plain numbers."""
        if (given := self.table.reading.date_format) is None or "%" in given:
            return None if given is None else (given,)
        known = {dates.format_name(f): (f,) for f in dates.FORMATS}
        name = re.sub(r"[\s/.,_-]+", "-", given.strip().lower()).replace("mmm", "mon")
        if name != "number" and name not in known:
            raise InputError(
                f"{flag('date_format')} takes a pattern of strptime's, number, or one of "
                f"{', '.join(known)}; got {given!r}."
            )
        return known.get(name, ())

    def fits_date_format(self, column: str) -> bool:
        """Whether the first cell is a date in the user's format."""
        (form, *_), top = self._given_formats or ("",), self.texts(column, 1)
        if form in dates.NUMERIC_FORMATS:
            return not np.isnat(dates.parse_numeric_dates(self.attempt(column).values[:1], form))
        return bool(form) and not np.isnat(dates.parse_timestamps(top, [form]).readings[form])

    def _spelled_out(self, column: str, cells: pd.Series) -> list[str]:
        written = as_text(cells).tolist()
        texts = with_exponents(written, column)
        lowered = [text.lower() for text in texts[:_KIND_ROWS]]
        if texts is not written and NumberFormat.infer(lowered).reads_most(lowered):
            self.table.note(
                f"Took K, M and B in column {column!r} as thousands, millions and billions. A unit "
                "needs a space before it."
            )
        return [text.lower() for text in texts]

    def _number_format(self, column: str, cells: list[str]) -> NumberFormat:
        if column not in self.number_formats:
            form = NumberFormat.infer(cells)
            if self._decimal:
                form = replace(form, decimal=self._decimal, certain=True)
            elif (row := form.ambiguous(cells)) is not None:
                form = replace(form, decimal=self._likely_mark(column, row, form, cells))
            self.number_formats[column] = form
            if form.decimal and form.reads_most(cells[:_KIND_ROWS]):
                self._marks.add(form.decimal)
                record(self.table.name, decimal=" and ".join(map(repr, sorted(self._marks))))
        return self.number_formats[column]

    def _likely_mark(self, column: str, row: int, form: NumberFormat, cells: list[str]) -> str:
        """Read 1.200 by the table's other columns, or as in training, or else with a point."""
        english, option = form.currency in ("$", "£", "us$"), flag("decimal")
        if mark := "." if english and "," in cells[row] else self._table_mark:
            return mark
        if mark := self._usual_decimal:
            self.table.note(
                f"Took {mark!r} as the decimal mark, as in training; {option} names the other."
            )
            return mark
        # Prices seldom have three decimals, and 1.200 seldom follows 950.
        hundreds = any(re.fullmatch(r"-?\d{3}", digits) for digits in form.digits(cells))
        grouped = "." in cells[row] and (hundreds or (form.currency and not english))
        if grouped or self.table.separator == ";":
            raise self.refusal(
                column,
                row,
                "{cell} in column {column} could have a decimal mark or a thousands mark. Name the "
                f"decimal mark with {option} . or {option} ,",
            )
        if form.currency or form.prefix or form.suffix or "," in cells[row]:
            value = form.parse(cells[row : row + 1])[0]
            self.table.note(f"Took {cells[row]!r} as {value:g}; {option} , reads it the other way.")
        return "."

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
