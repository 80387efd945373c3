"""Read a table's columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.tables.numbers import (
    _EMPTY_WORDS,
    _PATTERNS,
    LARGEST_VALUE,
    Numbers,
    _bare,
    _convert,
    _evident_mark,
    _stored_as_numbers,
)
from twogate.data.tables.table import Table, as_text
from twogate.errors import InputError


class TableReader:
    """Reads the columns of one table, which share a decimal mark and markers of missing cells.

    `decimal` overrules the table. `usual_decimal` counts only where the table shows no mark.
    """

    def __init__(
        self,
        table: Table,
        missing: Sequence[str] = (),
        decimal: str | None = None,
        usual_decimal: str = "",
    ):
        if decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', got {decimal!r}.")
        self.table = table
        self._decimal, self._usual_decimal = decimal, usual_decimal
        self._marker_words = [marker.strip().lower() for marker in missing]
        markers = _bare(pd.Series(self._marker_words, dtype="str"))
        self._marker_values = np.fmax(_convert(markers, "."), _convert(markers, ","))
        self._read: dict[str, Numbers] = {}

    @property
    def unusual_decimal(self) -> str:
        """The mark that a later table of this kind may need to be told: "" for a plain point."""
        return self._decimal or ("," if self._table_mark == "," else "")

    def without_markers(self) -> TableReader:
        """Return a reader to which no number means missing."""
        return TableReader(self.table, (), self._decimal, self._usual_decimal)

    def attempt(self, column: str) -> Numbers:
        """Read a column, marking the cells that are not numbers."""
        if column not in self._read:
            self._read[column] = self._parse(column)
        return self._read[column]

    def read(self, column: str) -> NDArray[np.float64]:
        """Read a column, with NaN for its missing cells. Anything else is an error."""
        numbers = self.attempt(column)
        if numbers.unreadable.any():
            cells = self.table.cells[column][numbers.unreadable]
            others = f" (and {len(cells) - 1:,} more like it)" if len(cells) > 1 else ""
            raise InputError(
                f"{self.table.place(cells.index[0])}: expected a number in column {column!r}, "
                f"found {str(cells.iloc[0])[:60]!r}{others}. Correct the cell or empty it; "
                "if it marks a missing value, name it with --missing."
            )
        return numbers.values

    def measurements(self, column: str) -> NDArray[np.float64]:
        """Read a column whose values a network is to take."""
        values, table = self.read(column), self.table
        if (huge := np.abs(values) > LARGEST_VALUE).any():
            raise InputError(
                f"{table.place(table.cells.index[huge][0])}: {values[huge][0]:g} in column "
                f"{column!r} is beyond the limit of {LARGEST_VALUE:g}. Rescale the column, or use "
                "--missing."
            )
        return values

    def labels(self, column: str) -> pd.Series:
        """Read a column as categories, with "" for its missing cells."""
        text = as_text(self.table.cells[column])
        return text.mask(text.str.lower().isin(self._marker_words), "")

    def _parse(self, column: str) -> Numbers:
        cells = self.table.cells[column]
        if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
            values = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
            unreadable = np.zeros(len(cells), bool)
        else:
            stored = _stored_as_numbers(cells)
            text = self._text(cells.mask(stored))
            values = _convert(text, self._decimal_mark(column, text))
            unreadable = np.isnan(values) & (text != "").to_numpy()
            values[stored] = cells[stored].to_numpy(np.float64)
        unreadable |= np.isinf(values)
        values[unreadable | np.isin(values, self._marker_values)] = np.nan
        return Numbers(values, unreadable)

    def _text(self, cells: pd.Series) -> pd.Series:
        text = as_text(cells).str.lower()
        return _bare(text.mask(text.isin([*_EMPTY_WORDS, *self._marker_words]), ""))

    def _decimal_mark(self, column: str, text: pd.Series) -> str:
        """Choose between 1,200.5 and 1.200,5 from the column, or failing that from the table."""
        mark = self._decimal or _evident_mark(text)
        if mark:
            return mark
        doubtful = text.str.contains(r"\d[.,]\d") & text.str.fullmatch(_PATTERNS["."])
        if not doubtful.any():
            return "."
        cell = self.table.cells[column][doubtful]
        mark = "." if re.search("[$£]", str(cell.iloc[0])) else self._table_mark
        if mark is None and self._usual_decimal:
            mark = self._usual_decimal
            self.table.note(
                f"Took {mark!r} as the decimal mark, as in training; --decimal names the other."
            )
        if mark is None and self.table.separator == ";":
            raise InputError(
                f"{self.table.place(cell.index[0])}: {cell.iloc[0]!r} in column {column!r} could "
                "have a decimal mark or a thousands mark. Name the decimal mark with "
                "--decimal . or --decimal ,"
            )
        return mark or "."

    @cached_property
    def _table_mark(self) -> str | None:
        top = self.table.cells.head(2000)
        marks = {_evident_mark(self._text(top[c].mask(_stored_as_numbers(top[c])))) for c in top}
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None
