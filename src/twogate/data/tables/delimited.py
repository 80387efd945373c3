"""Separators: finding them, and cutting CSV and its relatives into rows of cells."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

from twogate.data.tables.numbers import looks_numeric
from twogate.data.tables.table import fold
from twogate.errors import FileError, InputError

Row: TypeAlias = tuple[int, list[Any]]  # the number of its last line, and its cells

TOP_ROWS = 100  # searched for the separator and the header
_WHOLE_LINES = "\x1f"  # a separator that no text has
_SEPARATORS = "\t;|,"  # a comma may be a decimal mark, so it loses ties
_LONGEST_CELL = 2**24  # characters
NOT_A_ROW = re.compile(r"(sep=.|```\w*)\s*$")  # Excel's separator hint; a pasted code fence


def find_separator(text: str, known_names: Callable[[list[str]], int], texts: bool) -> str:
    """The one that uncovers the most column names, or else cuts the top rows most evenly.

    Spaces come last. With `texts`, a header of one name means that each line is one cell.
    """
    tops = {
        separator: [cells for _, cells in islice(_rows(text[:100_000], separator), TOP_ROWS)]
        for separator in _SEPARATORS + " "
    }

    def merit(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in tops[separator] if cells)
        width, count = max(widths.items(), key=lambda item: item[1], default=(1, 0))
        names = max(map(known_names, tops[separator]), default=0)
        return names, count if width > 1 else int(separator == ",")

    best, spaced = max(_SEPARATORS, key=merit), tops.pop(" ")
    if not texts and any(len(list(filter(None, cells))) > 1 for cells in spaced[:1] + spaced[-1:]):
        header = max(spaced, key=known_names)
        if (len(header) > 1 and known_names(header) > merit(best)[0]) or merit(best) == (0, 1):
            return " "
    headers = [cells for top in tops.values() for cells in top if known_names(cells)]
    return _WHOLE_LINES if texts and {len(cells) for cells in headers} == {1} else best


def common_separator(lines: Sequence[str], among: Sequence[str] = _SEPARATORS) -> str:
    """For lines that may have no header: the first separator that most of them have, or ""."""
    return next((s for s in among if 2 * sum(s in line for line in lines) > len(lines)), "")


def possible_names(line: str) -> set[str]:
    """The folded cells that a line would have as a header, whatever its separator."""
    return {fold(cell) for cell in re.split(f'[{_SEPARATORS}"]', line)} - {""}


def split_line(line: str, usual: str = "", width: int = 0) -> tuple[list[str], str]:
    """One line's trimmed cells, and their separator: a space if it has no other.

    The `usual` separator is taken unless the line's own gives `width` cells with more numbers.
    """

    def cut(separator: str) -> list[str]:
        rows = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
        return [cell.strip() for cell in next(rows)]

    bare = re.sub('"[^"]*"', "", line)
    own = common_separator([bare], ";\t|,") or " "
    fitting = []
    for separator in dict.fromkeys((usual, own) if usual else ()):
        with suppress(csv.Error):
            if len(cells := cut(separator)) == width:
                fitting.append((cells, separator))
    if len(fitting) > 1:
        fitting.sort(key=lambda found: -sum(map(looks_numeric, found[0])))
    if fitting:
        return fitting[0]
    own = usual if usual and usual in bare and usual != " " else own
    try:
        return cut(own), own
    except csv.Error as error:
        raise InputError(f"cannot cut this line into cells ({error}).") from error


def split_rows(text: str, separator: str, name: str) -> list[Row]:
    """All rows of the file `name`. An empty line has no cells."""
    text = text.replace("\t", " ") if separator == " " else text
    try:
        rows = list(_rows(text, separator, strict=True))
    except csv.Error:
        rows = _despite_stray_quotes(text, separator, name)
    filled = [index for index, (_, cells) in enumerate(rows) if cells]
    for index in filled[:1] + filled[-1:]:
        if NOT_A_ROW.match(separator.join(rows[index][1])):
            rows[index] = rows[index][0], []
    return rows


def _despite_stray_quotes(text: str, separator: str, name: str) -> list[Row]:
    """Read a quote that is not CSV's as plain text, but never let one swallow the next rows."""
    if separator in ("\t", _WHOLE_LINES):  # such files are often written without any quoting
        with suppress(csv.Error):
            rows = list(_rows(text, separator, quoting=csv.QUOTE_NONE))
            if len({len(cells) for _, cells in rows if len(cells) > 1}) <= 1:
                return rows
    lines, rows, first = io.StringIO(text + "\n\n", newline="").readlines(), [], 1
    try:
        for last, cells in _rows(text + "\n\n", separator):
            if last > first:
                list(_rows("".join(lines[first - 1 : last]), separator, strict=True))
            rows.append((last, cells))
            first = last + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise FileError(
                f"{name}, line {first} starts a cell of over {_LONGEST_CELL:,} characters. "
                "Shorten it, or close its quote."
            ) from error
        raise FileError(
            f"{name}, line {first} opens a quote that is not closed at the end of a cell. "
            "Remove it, or write a quote within quotes twice."
        ) from error
    return rows


def _rows(text: str, separator: str, **dialect: Any) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    for cells in reader:
        while len(cells) > 512 and not any(cells[-256:]):  # a sheet saved up to its far edge
            del cells[-256:]
        yield reader.line_num, cells
