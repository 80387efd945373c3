"""Read a table as people save it, leaving every cell as it was written."""

from __future__ import annotations

import io
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from twogate.data.files import OLD_EXCEL, PARQUET, XLSX, TextFile, decode, read_bytes
from twogate.data.messages import flag, quoted
from twogate.data.reading import reading_of, record
from twogate.data.tables.delimited import TOP_ROWS, Row, find_separator, split_rows
from twogate.data.tables.table import Dialect, Source, Table, fold
from twogate.errors import FileError, InputError


def read_table(
    source: Source,
    *,
    expect: Sequence[str] = (),
    usual_sheet: str = "",
    texts: bool = False,
) -> Table:
    """Read CSV, TSV, Parquet, xlsx or a dataframe.

    `expect` names columns that the caller will ask for. They point out the header below title
    rows, and the sheet among others. `usual_sheet` is preferred if it is such a sheet.
    With `texts`, a lone column may have commas without quotes, and its gaps are empty texts.
    """
    table = _read(source, expect, reading_of(source).sheet, usual_sheet, texts)
    table.reading = reading_of(source)
    return table


def _read(
    source: Source, expect: Sequence[str], sheet: str | None, usual_sheet: str, texts: bool
) -> Table:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the dataframe")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a file's path or a dataframe, got {type(source).__name__}.")
    path, content = Path(source), read_bytes(source)
    if content.startswith(XLSX):
        return _read_workbook(content, str(path), _folded(expect), sheet, usual_sheet, texts)
    if content.startswith(OLD_EXCEL):
        raise FileError(f"{path} is an old or encrypted Excel workbook. Save it as .xlsx or CSV.")
    if sheet is not None:
        raise InputError(f"{flag('sheet')} is for xlsx workbooks, and {path} is not one.")
    if content.startswith(PARQUET):
        return _read_parquet(content, str(path))
    return table_of_text(decode(content, source, "CSV, TSV, Parquet or xlsx"), expect, texts)


def table_of_text(file: TextFile, expect: Sequence[str], texts: bool) -> Table:
    """Do as `read_table` does with a text file that is read already."""
    wanted = _folded(expect)
    separator = find_separator(file.text, lambda cells: _matches(cells, wanted), texts)
    rows = split_rows(file.text, separator, file.name)
    return _from_rows(rows, file.name, wanted, Dialect(separator), texts)


def _folded(names: Sequence[str]) -> set[str]:
    return {fold(part) for name in names for part in (name, *name.split(","))}


def _read_workbook(
    content: bytes, name: str, wanted: set[str], sheet: str | None, usual_sheet: str, texts: bool
) -> Table:
    try:
        frames = pd.read_excel(
            io.BytesIO(content),
            sheet_name=None,
            header=None,
            dtype=object,
            na_filter=False,
            engine="openpyxl",
        )
    except Exception as error:  # a damaged archive fails in many ways
        raise FileError(f"Cannot read {name} as an xlsx workbook: {error}") from error
    sheets = {
        title: list(enumerate(frame.to_numpy().tolist(), 1)) for title, frame in frames.items()
    }
    if sheet is not None:
        titles = [title for title in sheets if fold(title) == fold(str(sheet))]
        if not titles:
            raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are {quoted([*sheets])}.")
    else:
        titles = [
            title
            for title, rows in sheets.items()
            if any(_matches(cells, wanted) for _, cells in rows[:TOP_ROWS])
        ]
    title = max(titles or sheets, key=lambda title: (title == usual_sheet, len(sheets[title])))
    table = _from_rows(sheets[title], name, wanted, Dialect(sheet=title), texts)
    if len(titles) > 1:
        which = "the sheet of training" if title == usual_sheet else "the longest sheet"
        table.note(f"Read {which}, {title!r}; {flag('sheet')} chooses another.")
    return table


def _read_parquet(content: bytes, name: str) -> Table:
    try:
        frame = pd.read_parquet(io.BytesIO(content))
    except Exception as error:  # a damaged file fails in many ways
        raise FileError(f"Cannot read {name} as Parquet: {error}") from error
    return _from_frame(frame, name)


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated and frame.index.name is None and "time" not in frame.columns:
        frame = frame.rename_axis("time")
    levels = frame.index.names
    frame = frame.reset_index(drop=any(n is None or n in frame.columns for n in levels))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    table = _checked(Table(frame.set_axis(_names(frame.columns), axis=1), name))
    for column, cells in table.cells.items():
        if cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes":
            table.cells[column] = cells.str.decode("utf-8", "replace")
    return table


def _from_rows(
    rows: list[Row], name: str, wanted: set[str], dialect: Dialect, texts: bool
) -> Table:
    filled = [row for row in rows if any(map(_filled, row[1]))]
    if not filled:
        raise InputError(f"{name} is empty. Expected a header and rows of data.")
    header_line, header = max(
        filled[:TOP_ROWS], key=lambda row: (_matches(row[1], wanted), _words(row[1]))
    )
    width, separator = len(header), dialect.separator
    if width == 1 and texts:
        filled = _with_gaps([row for row in rows if row[0] > header_line])
    elif width == 1 and separator:  # here a row of "" is an empty cell, and not an empty line
        filled = [row for row in rows if row[1]]
    body = [row for row in filled if row[0] > header_line]
    table = Table(pd.DataFrame(), name, replace(dialect, header=header_line))
    record(name, **table.dialect.facts)
    if not _words(header):
        raise InputError(
            f"{table.place(header_line)}: expected column names, found {quoted(header)}. "
            "Add a header row."
        )
    above = [cells for line, cells in filled if line < header_line]
    if width > 8 and _words(header) == 1 and any(all(map(_filled, c[1:])) for c in above if c[8:]):
        raise InputError(
            f"{table.place(header_line)}: the values of {header[0]!r} run along a row. Transpose "
            "the table, so that each series is a column."
        )
    for line, cells in body:
        if len(cells) != width:
            if any(map(_filled, cells[width:])):
                raise InputError(
                    f"{table.place(line)} has {len(cells)} cells and the header has {width}. "
                    f"Put quotes around a cell that contains {separator!r}."
                )
            cells[:] = cells[:width] + [""] * (width - len(cells))
    frame = pd.DataFrame(
        [cells for _, cells in body],
        index=[line for line, _ in body],
        columns=_names(header),
        dtype="str" if separator else object,
    )
    used = [
        _filled(cell) or any(_filled(row[1][i]) for row in body) for i, cell in enumerate(header)
    ]
    table.cells = frame.loc[:, used]
    return _checked(table)


def _with_gaps(rows: list[Row]) -> list[Row]:
    """The rows of a lone column, with the empty lines between them unless every row has one."""
    written = [index for index, (_, cells) in enumerate(rows) if cells]
    if len(written) > 2 and all(after > before + 1 for before, after in pairwise(written)):
        return [rows[index] for index in written]
    return rows[: written[-1] + 1] if written else []


def _checked(table: Table) -> Table:
    if table.cells.empty:
        raise InputError(f"{table.name} has no rows of data.")
    repeated = [name for name, count in Counter(table.columns).items() if count > 1]
    if repeated:
        raise InputError(
            f"{table.name} has several columns called {quoted(repeated)}. Rename them."
        )
    return table


def _names(header: Iterable[object]) -> list[str]:
    return [
        unicodedata.normalize("NFC", str(cell)).strip() or f"column {number}"
        for number, cell in enumerate(header, 1)
    ]


def _filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _matches(cells: list[Any], wanted: set[str]) -> int:
    return len(wanted & {fold(str(cell)) for cell in cells if _filled(cell)})


def _words(cells: list[Any]) -> int:
    return sum(isinstance(cell, str) and any(map(str.isalpha, cell)) for cell in cells)
