"""A spreadsheet's rows of totals, which are not observations."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.tables import Table, as_text
from twogate.errors import InputError

_SUMMARY = re.compile(r"(grand |sub-?)?totals?:?|sum:?|average:?", re.IGNORECASE)


def names_a_total(cell: str) -> bool:
    return bool(_SUMMARY.fullmatch(cell))


def refuse_total_row(table: Table) -> None:
    """Stop at a spreadsheet's closing Total or Average row, which is no observation."""
    last = as_text(table.cells.iloc[-1].astype(object))
    for column in (name for name in table.columns if names_a_total(last[name])):
        if (as_text(table.cells[column]) == last[column]).sum() == 1:  # else it is a category
            raise InputError(
                f"{table.place(table.cells.index[-1])} is the {last[column]!r} row, not an "
                "observation. Delete it."
            )


def refuse_total_ids(table: Table, ids: pd.Series) -> None:
    """Stop at a long table's lone row with an id such as Total, or "r1 Total" beside r1."""
    lone = ids[~ids.duplicated(keep=False)]
    subtotals = lone.str.extract(r"(?i)^(.+) (?:total|average)$", expand=False).isin(ids)
    if len(found := lone[subtotals | lone.str.fullmatch(_SUMMARY.pattern, case=False)]):
        raise InputError(
            f"{table.place(found.index[0])} is the {found.iloc[0]!r} row, not a sequence. Delete "
            "the rows of totals, or give it another id if it is one."
        )


def refuse_undated_totals(table: Table, values: NDArray[np.float64]) -> None:
    """Stop at the totals that no date gives away: by their label, or as the sum of `values`."""
    labels = as_text(table.cells.iloc[:, 0]).str.lower()
    totals = labels.str.contains(r"\b(?:sub)?totals?\b").to_numpy(copy=True) & np.isfinite(values)
    values = np.nan_to_num(values)
    top = int(abs(values).argmax())
    for others in values[:top], values[top + 1 :]:
        towers = len(others) > 0.8 * len(values) and abs(values[top]) > 4 * abs(others).max()
        totals[top] |= towers and np.isclose(values[top], others.sum(), rtol=1e-3, atol=0)
    if 0 < totals.mean() < 0.3:  # any more, and it is a category
        raise InputError(
            f"{table.place(table.cells.index[totals][0])} is a total, not an observation. "
            "Delete the rows of totals."
        )
