"""From rows of cells to a table: find the header, if there is one, and fit the rows under it."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_high
from typing import Any

import pandas as pd

from twogate.data.messages import counted, flag, quoted
from twogate.data.reading import Reading, record
from twogate.data.tables.delimited import TOP_ROWS, Row
from twogate.data.tables.table import Dialect, Table, fold
from twogate.data.tables.wide import down_columns, times_among
from twogate.errors import InputError

_ANY_TABLE, _SPARSEST = 5_000_000, 50  # cells that need no check; cells for each that is there


class Wanted:
    """The columns that the caller will ask for."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.spelled = {part.strip() for name in names for part in (name, *name.split(","))}
        self.folded = set(map(fold, self.spelled))

    def count_in(self, cells: Sequence[Any]) -> int:
        """How many of them a row names. A number that could be a column's place does not count."""
        found = self.folded & {fold(str(cell)) for cell in cells if is_filled(cell)}
        return sum(not (name.isdecimal() and int(name[:9]) <= len(cells)) for name in found)

    def down_columns(self, table: Table) -> Table:
        """The table itself, unless it lacks one of them since its series run along its rows."""
        lacking = [name for name in table.split_names(self._names) if not table.lookup(name)]
        return checked(down_columns(table, lacking)) if lacking else table


@dataclass(frozen=True)
class Grid:
    """The rows of a text file or a sheet."""

    rows: list[Row]
    name: str
    dialect: Dialect
    reading: Reading
    quotes: bool = False  # whether rows begin with one
    numbers: Sequence[int] = ()  # of the columns, if empty ones are left out

    def table(self, wanted: Wanted, texts: bool) -> Table:
        filled = [row for row in self.rows if any(map(is_filled, row[1]))]
        if not filled:
            raise InputError(f"{self.name} is empty. Expected a header and rows of data.")
        (line, header), named = self._first_row(filled, wanted)
        table = Table(pd.DataFrame(), self.name, self.dialect, self.reading)
        table.dialect = replace(self.dialect, header=line * named)
        record(self.name, **table.dialect.facts)
        if len(header) == 1 and texts:
            filled = _with_gaps([row for row in self.rows if row[0] >= line + named])
        elif len(header) == 1 and table.separator:  # a row of "" is an empty cell
            filled = [row for row in self.rows if row[1]]
        body = [row for row in filled if row[0] >= line + named]
        if not named:
            header = [""] * max(len(cells) for _, cells in body[:TOP_ROWS])
        elif table.separator == " " and header[0] == "#":  # as NumPy writes it
            header = header[1:]
        if table.separator:
            header = self._with_row_names(table, header, body)
            _check_widths(table, header, body)
        widest = max((len(cells) for _, cells in body), default=0)
        width = max(_extent(header), min(widest, len(header)))
        check_density(self.name, len(body), width, sum(len(cells) for _, cells in body))
        frame = pd.DataFrame(
            [c if len(c) == width else c[:width] + [""] * (width - len(c)) for _, c in body],
            index=[number for number, _ in body],
            columns=column_names(zip(self.numbers or range(1, width + 1), header[:width])),  # noqa: B905
            dtype="str" if table.separator else object,
        )
        used = [is_filled(header[n]) or any(map(is_filled, frame.iloc[:, n])) for n in range(width)]
        table.cells = frame.loc[:, used]
        return wanted.down_columns(checked(table))

    def _first_row(self, filled: list[Row], wanted: Wanted) -> tuple[Row, bool]:
        """The row below any title, and whether it is a header."""
        if (line := self.reading.header) is not None:
            if line > filled[-1][0]:
                raise InputError(
                    f"{self.name} ends before line {line:,}. Correct {flag('header')}."
                )
            return next(row for row in filled if row[0] >= line), line > 0
        top = filled[:TOP_ROWS]
        usual = median_high(_extent(cells) for _, cells in top)
        wide = [row for row in top if 2 * _count(row[1]) > usual] or top
        names = any(wanted.count_in(c) and _words(c) == _count(c) > 1 for _, c in wide)
        if not names and times_among(wide[0][1]) and wanted.count_in(wide[0][1][-3:]) == 0:
            return wide[0], True

        def merit(row: Row) -> tuple[int, ...]:
            cells = row[1]
            exact = sum(str(cell).strip() in wanted.spelled for cell in cells)
            blanks = sum(not is_filled(cell) for cell in cells[: _extent(cells)])
            comment = str(cells[0]).startswith("# ")
            return wanted.count_in(cells), not comment, _words(cells) + blanks, exact

        if wanted.count_in((best := max(top, key=merit))[1]):
            return best, True
        by_place = any(re.fullmatch(r"(column)?\d+", name) for name in wanted.folded)
        best = wide[0] if by_place else max(wide, key=lambda row: _words(row[1]))
        below = [cells for number, cells in top if number > best[0]]
        if _is_header(best[1], below, unless_shown=not any("column" in n for n in wanted.folded)):
            return best, True
        return next(row for row in top if row in wide or _extent(row[1]) > 1), False

    def _with_row_names(self, table: Table, header: list[str], body: list[Row]) -> list[str]:
        """R names no column for its rows' names. They are dropped if they only count the rows."""
        width, rows = _extent(header), [cells for _, cells in body]
        if len(rows) < 2 or any(_extent(cells) != width + 1 for cells in rows[:TOP_ROWS]):
            return header
        if len({cells[0] for cells in rows}) < len(rows) or not table.dialect.header:
            return header
        counts = all(cells[0].isdecimal() for cells in rows)
        if table.separator == "," and not self.quotes:  # or was a cell cut at its own comma?
            pairs = (rf"(?:[^,]*,){{{n}}}[^,]*\d,\d+(\.\d+)?(,|$)" for n in range(1, width))
            lines = [",".join(cells) for cells in rows[:TOP_ROWS]]
            if not counts or any(all(re.match(pair, line) for line in lines) for pair in pairs):
                return header
        table.note(f"{self.name}: the header lacks one name, so each row's first cell is its name.")
        for cells in rows if counts else ():
            cells[0] = ""
        return ["", *header]


def _is_header(row: list[Any], below: list[list[Any]], unless_shown: bool) -> bool:
    """A word above numbers shows a header. A number above numbers, or a repeated cell, data."""
    if len(row) > 1 and [str(c) for c in row if is_filled(c)] == [*map(str, range(_count(row)))]:
        return True  # pandas's own names
    is_data = not _words(row)
    for place, cell in enumerate(row):
        column = [cells[place] for cells in below if place < len(cells) and is_filled(cells[place])]
        numeric = 2 * sum(map(_is_word, column)) < len(column)
        if numeric and _is_word(cell) and fold(cell) not in ("na", "nan", "null", "n/a"):
            return True
        is_data |= is_filled(cell) and (numeric or cell in column)
    return unless_shown and not is_data


def _check_widths(table: Table, header: list[str], body: list[Row]) -> None:
    """Refuse a row whose cells would slip under other names."""
    width, separator = len(header), table.separator
    if separator == " ":  # which leaves no trace of an empty cell
        extents = [_extent(cells) for _, cells in body]
        usual = median_high(extents or [0])
        for (line, _), extent in zip(body, extents, strict=True):
            if extent != usual or extent > width:
                raise InputError(
                    f"{table.place(line)} has {counted(extent, 'cell')} between spaces, and "
                    f"{min(usual, width)} were expected. Write NA in an empty cell, and quotes "
                    f"around one with a space; {flag('separator')} names another separator."
                )
        if body and (spare := header[usual : _extent(header)]):
            table.note(f"{table.name}: no row has cells for the last names, {quoted(spare)}.")
        return
    least = min((len(cells) for _, cells in body), default=0)
    short = [cells for _, cells in body[:10_000] if len(cells) == least]
    ends_empty = least == width and 2 * sum(is_filled(cells[-1]) for cells in short) < len(short)
    # Columns that the whole rows fill with hundreds, where "1,200" is one number.
    hundreds = {
        n
        for n, column in enumerate(zip(*short[:TOP_ROWS], strict=True))
        if all(re.fullmatch(r"\W?\d{3}(\.\d+)?", cell) for cell in column)
    }
    for line, cells in body:
        if len(cells) <= min(least, width):
            continue
        surplus = len(cells) > width and (
            any(map(is_filled, cells[width:])) or (ends_empty and is_filled(cells[width - 1]))
        )
        thousands = separator == "," and any(
            re.fullmatch(r"\W?[1-9]\d?,\d{3}(\.\d+)?", ",".join(cells[n : n + 2]))
            and (n in hundreds or cells[n + 1].startswith("0"))
            for n in range(len(cells) - 1)
        )
        if surplus or (thousands and not any("," in cell for cell in cells)):
            expected = width if surplus else min(width, least)
            raise InputError(
                f"{table.place(line)} has {len(cells)} cells where {expected} were expected. "
                f"Put quotes around a cell that contains {separator!r}"
                + ', such as "1,200"' * (separator == ",")
                + f"; {flag('separator')} and {flag('header')} change how the file is cut."
            )


def _with_gaps(rows: list[Row]) -> list[Row]:
    """The rows of a lone column, with the empty lines between them unless every row has one."""
    written = [index for index, (_, cells) in enumerate(rows) if cells]
    if len(written) > 2 and all(after > before + 1 for before, after in pairwise(written)):
        return [rows[index] for index in written]
    return rows[: written[-1] + 1] if written else []


def check_density(name: str, rows: int, columns: int, cells: int) -> None:
    if rows * columns > max(_ANY_TABLE, _SPARSEST * cells):
        raise InputError(
            f"{name} spreads {cells:,} cells over {rows:,} rows and {columns:,} columns, which is "
            "too sparse for a table. Delete the columns that are not part of it."
        )


def checked(table: Table) -> Table:
    if table.cells.empty:
        raise InputError(f"{table.name} has no rows of data.")
    repeated = [name for name, count in Counter(table.columns).items() if count > 1]
    if repeated:
        raise InputError(
            f"{table.name} has several columns called {quoted(repeated)}. Rename them."
        )
    return table


def column_names(header: Iterable[tuple[int, object]]) -> list[str]:
    return [unicodedata.normalize("NFC", str(cell)).strip() or f"column {n}" for n, cell in header]


def is_filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _count(cells: list[Any]) -> int:
    return sum(map(is_filled, cells))


def _extent(cells: list[Any]) -> int:
    """The number of cells up to the last filled one."""
    return next((n for n in range(len(cells), 0, -1) if is_filled(cells[n - 1])), 0)


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip()[:1].isalpha()


def _words(cells: list[Any]) -> int:
    return sum(isinstance(cell, str) and any(map(str.isalpha, cell)) for cell in cells)
