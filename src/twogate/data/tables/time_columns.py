"""Find the columns that give a table's time."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.tables.dates import likely_formats
from twogate.data.tables.reader import TableReader
from twogate.data.tables.table import fold
from twogate.data.tables.time_format import PARTS, part_of

_TIME_NAME = re.compile(
    r"(.*date|time|timestamp|datetime|epoch|unixtime|ts|ds|t|fy|yr|wk|ym|yy[ymdhwq]+"
    r"|(fiscal|financial|calendar|iso|year)*(period|year|month|week|day))(\(.*\)|m?s|utc)?"
)


def find_time_columns(
    reader: TableReader, taken: Sequence[str], series: NDArray[np.intp] | None = None
) -> list[str]:
    """Return the columns that together give each row's time; none if the table has no time.

    `series` numbers each row's series, if there are several, which may then share their times.
    """
    table = reader.table
    free = [column for column in table.columns if column not in taken]
    parts = {part_of(column): column for column in free if part_of(column) in PARTS}
    parts |= {fold(column): column for column in free if fold(column) in PARTS}
    dated = [
        column for column in free if reader.holds_dates(column) or _is_short_date(reader, column)
    ]
    # Of several date columns, the series' own is the one that repeats least.
    dated.sort(key=lambda column: -table.cells[column].nunique())
    if not dated and "year" in parts:
        if "week" in parts and "day" not in parts:
            return [parts["year"], parts["week"]]
        if "month" in parts or "quarter" in parts:
            days = [parts[part] for part in PARTS[:5] if part in parts and part != "week"]
            return _with_clock(reader, days, parts, series)
    named = [column for column in free if _is_numeric_time(reader, column, series)]
    if reader.table.reading.date_format and not dated + named:
        dated = [column for column in free if reader.fits_date_format(column)]
    for column in dated + named:
        if not _repeats(table.cells[[column]], series):
            return [column]
        clocks = [c for c in free if c != column and reader.holds_times_of_day(c)]
        return [column, *clocks[:1]] if clocks else _with_clock(reader, [column], parts, series)
    return []


def describes_time(reader: TableReader, column: str) -> bool:
    """Whether a column holds dates, times of day or a part of a date, and so measures nothing."""
    named = fold(column) in (*PARTS, "date", "timestamp") or _is_numeric_time(reader, column)
    return named or reader.holds_dates(column) or reader.holds_times_of_day(column)


def _is_short_date(reader: TableReader, column: str) -> bool:
    if not _TIME_NAME.fullmatch(fold(column)) or reader.attempt(column).plausible:
        return False
    return len(likely_formats(reader.texts(column, 500))) == 1


def _with_clock(
    reader: TableReader, columns: list[str], parts: dict[str, str], series: NDArray[np.intp] | None
) -> list[str]:
    """Add the hour, minute and second. `hr` may be a heart rate, so it must fit and be needed."""
    for part, most in (("hour", 24), ("minute", 59), ("second", 59)):
        if (column := parts.get(part)) and fold(column) != part:
            fits = np.isin(reader.attempt(column, markers=False).values, range(most + 1)).all()
            if not (fits and _repeats(reader.table.cells[columns], series)):
                break
        elif not column:
            break
        columns = [*columns, column]
    return columns


def _repeats(cells: pd.DataFrame, series: NDArray[np.intp] | None) -> bool:
    return bool(cells.assign(**{" series": series}).duplicated().any())


def _is_numeric_time(
    reader: TableReader, column: str, series: NDArray[np.intp] | None = None
) -> bool:
    """Whether a column is named like a time and its numbers run one way, unlike T in °C."""
    if not _TIME_NAME.fullmatch(fold(column)):
        return False
    numbers = reader.attempt(column)
    if fold(column) in ("date", "datetime", "timestamp"):
        return bool(np.isfinite(numbers.values).any() or numbers.unreadable.any())
    filled = np.isfinite(numbers.values)
    values = pd.Series(numbers.values[filled])
    if series is None:
        gaps = np.diff(values)
    elif 0 < values.nunique() <= len(values) / 2 and not _repeats(
        values.to_frame(), series[filled]
    ):
        return numbers.plausible  # the series share its values, and each has them once
    else:
        gaps = values.groupby(series[filled]).diff().dropna().to_numpy()
    return len(gaps) > 0 and numbers.plausible and max((gaps > 0).mean(), (gaps < 0).mean()) > 0.97
