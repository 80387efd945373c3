"""Write predictions as a table in which no text can run as a spreadsheet formula."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from twogate._files import StrPath, atomic_path, check_writable, is_stream
from twogate.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last four are their wide forms
_HARMLESS = re.compile(r"[+-]([0-9]+([.,][0-9]+)?)?")  # labels such as -1 and +
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1


def to_text(frame: pd.DataFrame, separator: str = ",") -> str:
    """Return the table as CSV, with an apostrophe before text that could be a formula."""
    inert = _with_texts(frame, lambda text: f"'{text}" if _is_risky(text) else text)
    # A cell is quoted if it has a character of the line's end, so that must have both.
    parts = inert.to_csv(index=False, sep=separator, lineterminator="\r\n").split('"')
    parts[::2] = [outside.replace("\r\n", "\n") for outside in parts[::2]]
    return '"'.join(parts)


def to_records(frame: pd.DataFrame) -> list[dict[Hashable, Any]]:
    """Return the rows as JSON values, with times spelled as in CSV."""
    times = frame.select_dtypes(["datetime", "datetimetz"])
    return frame.astype(dict.fromkeys(times, "str")).to_dict("records")


def check_table_path(path: StrPath) -> None:
    """Fail now if `write_table` could not write to `path`."""
    if Path(path).suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"The output's name must end in {', '.join(_SUFFIXES)}; got {path}.")
    check_writable(path)


def write_table(frame: pd.DataFrame, path: StrPath) -> None:
    """Write the table atomically, in the format that its suffix names; a pipe's default is CSV."""
    check_table_path(path)
    suffix = Path(path).suffix.lower()
    with atomic_path(path) as draft:
        if suffix == ".parquet":
            frame.to_parquet(draft, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, draft)
        else:
            draft.write_bytes(to_text(frame, "\t" if suffix == ".tsv" else ",").encode())


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    """A workbook's cells have types, so text is stored as it is, and marked as text."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} cells, and the table has "
            f"{len(frame):,} of {frame.shape[1]:,}. Write .csv or .parquet."
        )
    zoned = frame.select_dtypes("datetimetz")  # a workbook has no time zones
    storable = _with_texts(
        frame.astype(dict.fromkeys(zoned, "str")),
        lambda text: ILLEGAL_CHARACTERS_RE.sub("\ufffd", text[:_CELL_CHARACTERS]),
    )
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        storable.to_excel(book, sheet_name="Sheet1", index=False)
        for cell in chain.from_iterable(book.sheets["Sheet1"].iter_rows()):
            if isinstance(cell.value, str) and (cell.data_type != "s" or _is_risky(cell.value)):
                cell.data_type, cell.quotePrefix = "s", True  # text even after it is edited


def _is_risky(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text)


def _with_texts(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def changed(cell: object) -> object:
        return change(cell) if isinstance(cell, str) else cell

    frame = frame.copy(deep=False)
    for column in frame.columns[[dtype.kind in "OU" for dtype in frame.dtypes]]:
        frame[column] = frame[column].map(changed)
    return frame.rename(columns=changed)
