"""Read a table as people save it, leaving every cell as it was written."""

from __future__ import annotations

import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from twogate.data.files import OLD_EXCEL, PARQUET, XLSX, TextFile, decode, read_bytes
from twogate.data.messages import flag, note, quoted
from twogate.data.reading import Reading, reading_of, record
from twogate.data.tables.delimited import TOP_ROWS, Row, find_separator, split_rows
from twogate.data.tables.header import Grid, Wanted, check_density, checked, column_names, is_filled
from twogate.data.tables.table import Dialect, Source, Table, fold
from twogate.errors import FileError, InputError

JSON_OBJECT = re.compile(r'\s*\{\s*"(\\.|[^"\\])*"\s*:')
_NOT_JSON = re.compile(r"(?m)^(#|//|```).*")  # a comment; a pasted code fence


def read_table(
    source: Source, *, expect: Sequence[str] = (), usual_sheet: str = "", texts: bool = False
) -> Table:
    """Read CSV and its relatives, JSON Lines, Parquet, xlsx or a dataframe.

    `expect` names columns that the caller will ask for. They point out the header below title
    rows, and the sheet among others. `usual_sheet` is preferred if it is such a sheet.
    With `texts`, a lone column may have commas without quotes, and its gaps are empty texts.
    """
    reading, wanted = reading_of(source), Wanted(expect)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the dataframe", wanted, reading)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a file's path or a dataframe, got {type(source).__name__}.")
    name, content = str(source), read_bytes(source)
    if content.startswith(XLSX):
        return _read_workbook(content, name, wanted, reading, usual_sheet, texts)
    if content.startswith(OLD_EXCEL):
        raise FileError(f"{name} is an old or encrypted Excel workbook. Save it as .xlsx or CSV.")
    if reading.sheet is not None:
        raise InputError(f"{flag('sheet')} is for xlsx workbooks, and {name} is not one.")
    if content.startswith(PARQUET):
        from pyarrow import parquet

        try:
            frame = pd.read_parquet(io.BytesIO(content))
            # pandas takes on trust that the texts are UTF-8.
            parquet.ParquetFile(io.BytesIO(content)).read().validate(full=True)
        except Exception as error:  # a damaged file fails in many ways
            raise FileError(f"Cannot read {name} as Parquet: {error}") from error
        return _from_frame(frame, name, wanted, reading)
    file = decode(content, source, "CSV, TSV, JSON Lines, Parquet or xlsx")
    return table_of_text(file, expect, texts)


def table_of_text(file: TextFile, expect: Sequence[str], texts: bool) -> Table:
    """Do as `read_table` does with a text file that is read already."""
    wanted, text = Wanted(expect), file.text
    if is_json(file):
        return _read_json(file, wanted)
    separator = file.reading.separator or find_separator(text, wanted.count_in, texts)
    rows = split_rows(text, separator, file.name)
    quotes = '\n"' in text[:10_000]
    table = Grid(rows, file.name, Dialect(separator), file.reading, quotes).table(wanted, texts)
    table.row_ends = [line for line, _ in rows]
    return table


def is_json(file: TextFile) -> bool:
    start = _NOT_JSON.sub("", file.text[:10_000]).lstrip().removeprefix("[")
    return not file.reading.separator and bool(JSON_OBJECT.match(start))


def json_cells(value: object) -> dict[str, Any]:
    """An object's cells."""
    if not isinstance(value, dict):
        raise ValueError("expected an object")
    return {name: _json_cell(cell) for name, cell in value.items()}


class _List(tuple[Any, ...]):
    def __str__(self) -> str:
        return json.dumps(self, ensure_ascii=False)


def _json_cell(cell: Any) -> Any:
    """A list of words stays a sequence, as in Parquet. Anything else that is nested stays JSON."""
    if isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell):
        return _List(cell)
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell


def _json_rows(document: Any, wanted: Wanted) -> list[Any]:
    """The objects in an array, in an object's one array of them, or across its columns."""
    if isinstance(document, list):
        return document
    parts = document.values()
    if wanted.count_in([n for n, part in document.items() if not isinstance(part, list | dict)]):
        return [document]
    if len(arrays := [p for p in parts if isinstance(p, list) and p and type(p[0]) is dict]) == 1:
        return arrays[0]
    if not all(isinstance(part, list | dict) for part in parts):
        return [document]
    rows: dict[object, dict[str, Any]] = {}
    for name, column in document.items():
        for row, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(row, {})[name] = cell
    return list(rows.values())


def _read_json(file: TextFile, wanted: Wanted) -> Table:
    """An object on each line, or one document."""
    lines = [_NOT_JSON.sub("", line) for line in file.lines]
    filled, rows, line = [n for n, text in enumerate(lines, 1) if text.strip()], {}, 0
    whole = len(filled) == 1 or not re.fullmatch(r"\s*\{.*\}\s*", lines[filled[0] - 1])
    try:
        if whole:
            objects = _json_rows(json.loads("\n".join(lines)), wanted)
            rows = dict(enumerate(map(json_cells, objects), 1))
        for line in () if whole else filled:
            rows[line] = json_cells(json.loads(lines[line - 1]))
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{file.name}{f', line {line}' * bool(line)}: {error}. Expected a JSON object for each "
            "row, on a line of its own or in one array."
        ) from error
    names = list(dict.fromkeys(name for cells in rows.values() for name in cells))
    check_density(file.name, len(rows), len(names), sum(map(len, rows.values())))
    record(file.name, separator="none, as it is JSON")
    cells = [[row.get(name) for name in names] for row in rows.values()]
    frame = pd.DataFrame(cells, list(rows), column_names(enumerate(names, 1)), dtype=object)
    return checked(Table(frame, file.name, Dialect(None if whole else "\n"), file.reading))


def _read_workbook(
    content: bytes, name: str, wanted: Wanted, reading: Reading, usual_sheet: str, texts: bool
) -> Table:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = load_workbook(io.BytesIO(content), True, data_only=True, keep_links=False)
            sheets = {sheet.title: dict(_filled_cells(sheet)) for sheet in book.worksheets}
            uncalculated = _has_uncalculated_formulas(zipfile.ZipFile(io.BytesIO(content)))
    except Exception as error:  # a damaged archive fails in many ways
        raise FileError(
            f"Cannot read {name} as an xlsx workbook: {error}. Unpack a zip file, and save another "
            "kind of workbook as .xlsx or CSV."
        ) from error
    if uncalculated:
        note(
            f"{name} has formulas that were never calculated, which read as empty or 0. Open and "
            "save it in a spreadsheet program."
        )
    if (sheet := reading.sheet) is not None:
        titles = [title for title in sheets if fold(title) == fold(sheet)]
        if not titles:
            raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are {quoted([*sheets])}.")
    else:
        titles = [
            title
            for title, rows in sheets.items()
            if any(wanted.count_in([*cells.values()]) for cells in [*rows.values()][:TOP_ROWS])
        ]
    merits = {
        t: (t == usual_sheet, book[t].sheet_state == "visible", len(sheets[t])) for t in sheets
    }
    title = max(titles or sheets, key=merits.__getitem__, default="")
    rows, columns = _without_empty_columns(sheets.get(title, {}), name, texts)
    table = Grid(rows, name, Dialect(sheet=title), reading, numbers=columns).table(wanted, texts)
    if len(titles) > 1:
        which = "the sheet of training" if title == usual_sheet else "the longest sheet"
        table.note(f"Read {which}, {title!r}; {flag('sheet')} chooses another.")
    return table


def _has_uncalculated_formulas(book: zipfile.ZipFile) -> bool:
    """A library that writes formulas asks for them to be calculated when the file is opened."""
    parts = [part for part in book.namelist() if part.startswith("xl/work")]
    asks = "xl/workbook.xml" in parts and b'fullCalcOnLoad="1"' in book.read("xl/workbook.xml")
    return asks and any(b"</f>" in book.read(part) for part in parts)


def _filled_cells(sheet: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    """Each row that has any, by their numbers. What lies between far cells is not looked at."""
    from openpyxl.cell.cell import ERROR_CODES

    sheet.reset_dimensions()  # or every row is as wide as the widest
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        blocks = ((start, row[start : start + 256]) for start in range(0, len(row), 256))
        cells = row and {
            column: int(cell) if isinstance(cell, float) and cell.is_integer() else cell
            for start, block in blocks
            if block.count(None) < len(block)
            for column, cell in enumerate(block, start + 1)
            if cell is not None and is_filled(cell)
        }
        if cells:
            yield number, {n: float("nan") if c in ERROR_CODES else c for n, c in cells.items()}


def _without_empty_columns(
    sheet: Mapping[int, Mapping[int, Any]], name: str, texts: bool
) -> tuple[list[Row], list[int]]:
    columns = sorted({column for cells in sheet.values() for column in cells})
    check_density(name, len(sheet), len(columns), sum(map(len, sheet.values())))
    numbers = range(1, max(sheet) + 1) if texts and len(columns) == 1 else sheet
    return [(n, [sheet.get(n, {}).get(column, "") for column in columns]) for n in numbers], columns


def _from_frame(frame: pd.DataFrame, name: str, wanted: Wanted, reading: Reading) -> Table:
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated and frame.index.name is None and "time" not in frame.columns:
        frame = frame.rename_axis("time")
    levels = frame.index.names
    frame = frame.reset_index(drop=any(n is None or n in frame.columns for n in levels))
    frame.index, frame.attrs = pd.RangeIndex(1, len(frame) + 1), {}
    frame = frame.set_axis(column_names(enumerate(frame.columns, 1)), axis=1)
    table = checked(Table(frame, name, reading=reading))
    for column, cells in table.cells.items():
        if cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes":
            table.cells[column] = cells.str.decode("utf-8", "replace")
    return wanted.down_columns(table)
