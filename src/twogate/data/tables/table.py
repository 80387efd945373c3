"""A table, with every cell as it was written.

What a cell means (a number, a date, a label such as ``NA`` or ``007``) is for the task to say.
"""

from __future__ import annotations

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import flag, note, quoted
from twogate.data.reading import SEPARATOR_NAMES, Facts, Reading
from twogate.errors import InputError

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
Names: TypeAlias = str | Sequence[str]  # of columns
Values: TypeAlias = str | float | Sequence[str | float]


@dataclass(frozen=True)
class Dialect:
    """How a file becomes cells. A dataframe or a Parquet file needs none of this."""

    separator: str | None = None  # None unless the source is text
    sheet: str = ""  # its title, if the source is a workbook
    header: int = 0  # the number of the line with the columns' names, if there is one

    @property
    def numbered(self) -> bool:
        """Whether the columns have no names, and go by their numbers."""
        return not self.header and bool(self.sheet or self.separator not in (None, "\n"))

    @property
    def facts(self) -> Facts:
        """What to tell the user."""
        facts = {"sheet": repr(self.sheet)} if self.sheet else {}
        if self.separator and self.separator.isprintable() | (self.separator == "\t"):
            facts["separator"] = SEPARATOR_NAMES.get(self.separator, repr(self.separator))
        return facts | {"header": f"on line {self.header}" if self.header else "none"}


@dataclass
class Table:
    """Named columns of cells. The index of `cells` is each row's number in its source."""

    cells: pd.DataFrame
    name: str
    dialect: Dialect = field(default_factory=Dialect)
    reading: Reading = field(default_factory=Reading)
    notes: list[str] = field(default_factory=list)  # what was assumed or repaired, for the user
    _logged: int = 0
    row_ends: Sequence[int] = ()  # the last line of every row of a text file, empty ones too

    @property
    def separator(self) -> str | None:
        return self.dialect.separator

    @property
    def sheet(self) -> str:
        return self.dialect.sheet

    @property
    def columns(self) -> list[str]:
        """The column names, in the source's order."""
        return list(self.cells.columns)

    @property
    def sheet_rows(self) -> NDArray[np.int64]:
        """Each row's number in a spreadsheet, where a cell of several lines takes only one."""
        lines = self.cells.index.to_numpy(np.int64)
        return np.searchsorted(self.row_ends, lines) + 1 if len(self.row_ends) else lines

    def lookup(self, wanted: str) -> str | None:
        """Return the column called `wanted`, whatever its letter case and spacing, or None."""
        if wanted in self.columns:
            return wanted
        folded = {fold(wanted), fold(f"column {wanted}") if self.dialect.numbered else None}
        matches = [name for name in self.columns if fold(name) in folded]
        if len(matches) > 1:
            raise InputError(
                f"{self.name}: {wanted!r} could be any of the columns {quoted(matches)}. "
                "Spell it exactly."
            )
        return matches[0] if matches else None

    def find(self, wanted: str) -> str:
        """Return the column called `wanted`, or raise an error that lists the columns."""
        found = self.lookup(wanted)
        if found is None:
            close = difflib.get_close_matches(wanted, self.columns, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            if self.dialect.numbered:
                hint = f" It has no header, so give numbers; {flag('header')} names its line."
            elif self.dialect.header and not close:
                hint = f" {flag('header')} names another line of names, or none."
            raise InputError(
                f"{self.name} has no column {wanted!r}. Its columns are "
                f"{quoted(self.columns, limit=30)}.{hint}"
            )
        return found

    def split_names(self, names: Iterable[str]) -> list[str]:
        """Split comma-separated lists of columns, sparing a column with a comma in its name."""
        split = (
            part.strip()
            for name in names
            for part in ([name] if self.lookup(name) else name.split(","))
        )
        return list(dict.fromkeys(part for part in split if part))

    def find_all(self, given: Names | None) -> list[str]:
        """The columns that an option names. "none" is none, unless the table has such a column."""
        names = self.split_names(as_list(given))
        if [fold(name) for name in names] == ["none"] and not self.lookup("none"):
            return []
        return list(dict.fromkeys(map(self.find, names)))

    def note(self, text: str) -> None:
        """Record, once, something that was assumed or repaired."""
        if text not in self.notes:
            self.notes.append(text)

    def log_notes(self) -> None:
        """Pass new notes to the "twogate" logger, which by default prints to standard error."""
        for text in self.notes[self._logged :]:
            note(text)
        self._logged = len(self.notes)

    def place(self, *rows: Any) -> str:
        """Say where rows are, for a message: ``sales.csv, line 7``."""
        word = ("line" if self.separator else "row") + "s" * (len(rows) > 1)
        return f"{self.name}, {word} {' and '.join(map(str, rows))}"


def fold(name: str) -> str:
    """Reduce a name to what matters when matching: no case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def as_list(option: object) -> list[str]:
    """Return the texts of an option that takes any number of values."""
    if isinstance(option, Iterable) and not isinstance(option, str):
        return [str(item) for item in option]
    return [] if option is None else [str(option)]


def _spelled(cells: pd.Series) -> pd.Series:
    # Before pandas 3, a missing cell becomes the text "nan".
    return cells.astype("str").where(cells.notna().to_numpy(), "")


def as_text(cells: pd.Series) -> pd.Series:
    """Return cells as trimmed text in one Unicode form, with "" for an empty cell."""
    return _spelled(cells).str.normalize("NFKC").str.strip()


def as_written(cells: pd.Series) -> pd.Series:
    """Return labels, ids or texts as trimmed text, with "" for an empty cell."""
    if pd.api.types.is_float_dtype(cells):  # one empty cell turns a dataframe's 7 into 7.0
        return _spelled(cells).str.removesuffix(".0")
    return _spelled(cells).str.normalize("NFC").str.strip()
