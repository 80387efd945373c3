"""Which series each row of a long table belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import quoted
from twogate.data.tables import Table, as_written

_MOST_PAIRED = 6  # columns that are tried two at a time as an id


@dataclass(frozen=True)
class Ids:
    """The series of a table, numbered in the natural order of their ids."""

    of_row: NDArray[np.intp]  # -1 for a row that lacks its id
    names: tuple[str, ...]
    cells: pd.DataFrame  # a row for each series, with its id as it was written

    @classmethod
    def read(cls, table: Table, columns: Sequence[str]) -> Ids:
        """Ids are compared as text, so 007 is not 7 and NA is not missing."""
        cells = table.cells[list(columns)]
        text = cells.apply(as_written)
        rows = np.flatnonzero((text != "").all(axis=1))
        found = text.iloc[rows].groupby(list(columns)).ngroup().to_numpy()
        firsts = rows[np.unique(found, return_index=True)[1]]
        keys = text.iloc[firsts].to_numpy().tolist()
        order = sorted(range(len(keys)), key=lambda n: [_natural(part) for part in keys[n]])
        of_row = np.full(len(cells), -1)
        of_row[rows] = np.argsort(order)[found]
        # The numbers of a dataframe stay numbers, so that forecasts can be joined to it.
        typed = {name: cells[name] for name in cells.select_dtypes("number")}
        written = pd.DataFrame(dict(text) | typed).iloc[firsts[order]].reset_index(drop=True)
        names = pd.Series([" / ".join(keys[n]) for n in order], dtype="str")
        if len(alike := names[names.str.casefold().duplicated(keep=False)]):
            table.note(f"Ids that differ only in case are separate series: {quoted([*alike])}.")
        return cls(of_row, tuple(names), written)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.cells.columns)

    def listed(self, series: NDArray[Any]) -> str:
        """Name some series for a message: ``store '007', '012'``."""
        return f"{' / '.join(self.columns)} {quoted([self.names[n] for n in series], limit=5)}"


def find_id_columns(
    table: Table, rows: NDArray[Any], keys: Sequence[NDArray[Any]], taken: Sequence[str]
) -> list[str]:
    """Return one column, or else two, that tell apart all those `rows` whose `keys` repeat."""
    keyed = pd.DataFrame(dict(enumerate(keys)))
    codes = {
        column: pd.factorize(table.cells[column].astype("str"))[0][rows]
        for column in table.columns
        if column not in taken
    }
    # A measurement tells rows apart too, but an id has few values, each on many rows.
    few = sorted((c for c in codes if codes[c].max() < len(rows) / 4), key=lambda c: codes[c].max())
    fullest = int(keyed.value_counts().max())
    for choice in [*combinations(few, 1), *combinations(few[:_MOST_PAIRED], 2)]:
        ids = pd.DataFrame({column: codes[column] for column in choice})
        if len(ids.drop_duplicates()) <= 4 * fullest and not keyed.join(ids).duplicated().any():
            return [column for column in table.columns if column in choice]
    return []


def _natural(text: str) -> tuple[str, str]:
    """A key by which "store 9" comes before "store 10"."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text.casefold()), text
