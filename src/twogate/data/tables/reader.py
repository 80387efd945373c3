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
from twogate.data.tables.schema import Schema, Usual
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Table, as_text, fold
from twogate.data.tables.time_format import Clock, TimeFormat, part_of
from twogate.errors import InputError

_KIND_ROWS, _MARK_ROWS = 500, 2000  # that show what a column holds, and the table's decimal mark


class TableReader:
    """Reads the columns of one table, on that table's own terms.

    `usual` is what a model remembers, and counts only where the table leaves a choice.
    """

    def __init__(
        self,
        table: Table,
        missing: Sequence[str] = (),
        usual: Usual | None = None,
    ):
        self.table, self._usual = table, usual or Usual()
        self.number_formats: dict[str, NumberFormat] = {}
        self.time_format: TimeFormat | None = None
        self._missing = MissingValues.of(missing)
        self._decimal = table.reading.decimal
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

    def with_magnitudes(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Those of the columns read so far in which K was a thousand."""
        return tuple(c for c in columns if self.number_formats.get(c, NumberFormat()).magnitudes)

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
                values = np.array(self._parsed(column, cells.mask(stored), missing))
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
            clock = self._near_training(form.read(self), form)
        self._refuse_swapped(clock)
        self.time_format = form = clock.format
        ends = pd.Series(clock.times).agg(["min", "max"])
        span = [str(end).removesuffix(".0") for end in ends.astype("str")]
        shown = f"{quoted(form.columns)}, from {span[0]} to {span[1]}{' UTC' * bool(form.shown_in)}"
        record(self.table.name, time=shown, date_format=form.name)
        if form.oldest and form.oldest < 2000 and not (form.century or self._usual.year):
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

    def _refuse_swapped(self, clock: Clock) -> None:
        """A spreadsheet in another locale swaps day and month wherever both are up to 12."""
        rows = np.flatnonzero(~pd.isna(clock.times))
        if clock.times.dtype.kind == "M" and (row := dates.swapped(clock.times[rows])) is not None:
            raise self.refusal(
                clock.format.columns[0],
                int(rows[row]),
                "{cell} in column {column} seems to have its day and month swapped, like all dates "
                "up to the 12th, as a spreadsheet in another locale leaves them. Export the dates "
                "again, as 2024-01-31. If they are right, sort the rows by them.",
            )

    def _near_training(self, clock: Clock, form: TimeFormat) -> Clock:
        """Move two-digit years to the century in which they end nearest to a model's own."""
        if form.century or not self._usual.year or clock.times.dtype.kind != "M":
            return clock
        years = pd.DatetimeIndex(clock.times).year.dropna()
        if len(years) and (centuries := round((self._usual.year - years.max()) / 100)):
            return replace(form, century=int(years.min() // 100 + centuries) * 100).read(self)
        return clock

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
        given, century = _named_formats(self.table.reading.date_format), self.table.reading.century
        if given is None and self._fits(first, usual := _named_formats(self._usual.date_format)):
            given = usual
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

    def fits_date_format(self, column: str) -> bool:
        """Whether the first cell is a date in the user's format."""
        return self._fits(column, _named_formats(self.table.reading.date_format), 1)

    def _fits(self, column: str, formats: Sequence[str] | None, most: int | None = None) -> bool:
        if not formats:
            return False
        texts = self.texts(column, most)
        if (form := formats[0]) in dates.NUMERIC_FORMATS:
            times = dates.parse_numeric_dates(self.attempt(column, False).values[:most], form)
        else:
            times = dates.parse_timestamps(texts, [form]).readings[form]
        return bool(any(texts) and (np.isnat(times) == [not text for text in texts]).all())

    def _parsed(self, column: str, cells: pd.Series, missing: MissingValues) -> list[float]:
        written = as_text(cells).tolist()
        texts = scaled = missing.blanked([text.lower() for text in written])
        if (respelled := with_exponents(written)) is not written:
            scaled = [text and cell.lower() for text, cell in zip(texts, respelled, strict=True)]
        form = self.number_formats.get(column)
        magnitudes = form.magnitudes if form else self._has_magnitudes(column, texts, scaled)
        texts = scaled if magnitudes else texts
        return self._number_format(column, texts, magnitudes).parse(texts)

    def _has_magnitudes(self, column: str, texts: list[str], scaled: list[str]) -> bool:
        """Whether K is a thousand. One letter on every cell may as well be kelvins or bytes."""
        given, option = self.table.reading.magnitudes, flag("magnitudes")
        named = self._usual.magnitudes if given is None else self.table.split_names([given])
        if fold(column) in map(fold, named):
            return True
        if scaled is texts or given is not None:
            return False
        top = list(filter(None, scaled))[:_KIND_ROWS]
        if not (top and (form := NumberFormat.infer(top)).reads_most(top)):
            return False
        if (unit := NumberFormat.infer(texts).suffix) and not self._as_in_training(
            column, form.parse(top)
        ):
            self.table.note(
                f"Took the {unit.upper()} on every cell of column {column!r} as its unit. If it "
                f"multiplies the number, name the column with {option}."
            )
            return False
        self.table.note(
            f"Took K, M and B in column {column!r} as thousands, millions and billions; "
            f"{option} none says otherwise."
        )
        return True

    def _as_in_training(self, column: str, values: list[float]) -> bool:
        """Whether a reading has the size of the model's mean, and is not off by a thousand."""
        mean = abs(self._usual.means.get(fold(column), 0))
        return bool(mean / 10 < np.median(np.abs(values)) < 10 * mean)

    def _number_format(self, column: str, cells: list[str], magnitudes: bool) -> NumberFormat:
        if column not in self.number_formats:
            form = replace(NumberFormat.infer(cells), magnitudes=magnitudes)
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
        if mark := self._usual.decimal:
            self.table.note(
                f"Took {mark!r} as the decimal mark, as in training; {option} names the other."
            )
            return mark
        # Prices seldom have three decimals, and 1.2 seldom follows 950, though 101.125 follows 100.
        value = form.parse(cells[row : row + 1])[0]
        whole = (abs(int(n)) for n in form.digits(cells) if re.fullmatch(r"-?\d{3}", n))
        hundreds = max(whole, default=0) > 30 * abs(value)
        grouped = "," not in cells[row] and (hundreds or (form.currency and not english))
        doubtful = grouped or self.table.separator == ";"
        if doubtful and not self._as_in_training(column, [value]):
            raise self.refusal(
                column,
                row,
                "{cell} in column {column} could have a decimal mark or a thousands mark. Name the "
                f"decimal mark with {option} . or {option} ,",
            )
        if doubtful or form.currency or form.prefix or form.suffix or "," in cells[row]:
            self.table.note(f"Took {cells[row]!r} as {value:g}; {option} , reads it the other way.")
        return "."

    @cached_property
    def _table_mark(self) -> str:
        top = self.table.cells.head(_MARK_ROWS)
        columns = (_lowered(top[c].mask(_stored_as_numbers(top[c]))) for c in top)
        marks = {NumberFormat.infer(self._missing.blanked(c)).decimal for c in columns} - {""}
        return marks.pop() if len(marks) == 1 else ""


def _named_formats(given: str | None) -> tuple[str, ...] | None:
    """The user's format of dates; none for plain numbers."""
    if not given or "%" in given:
        return (given,) if given else None
    known = {dates.format_name(f): (f,) for f in dates.FORMATS}
    name = re.sub(r"[\s/.,_-]+", "-", given.strip().lower()).replace("mmm", "mon")
    if name != "number" and name not in known:
        raise InputError(
            f"{flag('date_format')} takes a pattern of strptime's, number, or one of "
            f"{', '.join(known)}; got {given!r}."
        )
    return known.get(name, ())


def _stored_as_numbers(cells: pd.Series) -> NDArray[np.bool_]:
    """Mark the cells of a workbook or dataframe that need no parsing."""
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([isinstance(c, Number) and not isinstance(c, complex) for c in cells], bool)


def _lowered(cells: pd.Series) -> list[str]:
    return as_text(cells).str.lower().tolist()


def _mostly(pattern: str, texts: Sequence[str]) -> bool:
    return 2 * sum(map(bool, map(re.compile(pattern).fullmatch, texts))) > len(texts)
