"""The row of units that loggers and laboratories write under a table's header."""

import re
from collections.abc import Sequence

from twogate.data.messages import quoted
from twogate.data.tables import Table, as_text
from twogate.data.tables.numbers import MissingValues

_MOST_ROWS = 2  # of units, and of how each column was sampled
_ROWS = 50  # that show what a column holds
_NUMBER = re.compile(r"\W{0,2}\d[\d\s.,'eE+-]*\W?")
# A number, a date, a time, or a number with its unit.
_READING = re.compile(rf"{_NUMBER.pattern}|.*(\d[-/:.,]\d|\d{{4}}).*|\W?\d+ ?[^\W\d]+")


def drop_units(table: Table, missing: Sequence[str] = ()) -> Table:
    """Leave out a top row that has words above numbers, and nothing that the rows below have."""
    blank = MissingValues.of(missing).words
    for _ in range(_MOST_ROWS):
        if any(map(_READING.fullmatch, as_text(table.cells.iloc[0]))):
            break
        columns = [as_text(cells).tolist() for _, cells in table.cells.iloc[:_ROWS].items()]
        named = [column for column in columns if column[0].lower() not in blank]
        if any(first in rest for first, *rest in named):
            break
        if not any(2 * sum(map(bool, map(_NUMBER.fullmatch, c))) >= len(c) for c in named):
            break
        units = quoted([column[0] for column in named], 4)
        table.note(f"{table.place(table.cells.index[0])} is taken as units, and left out: {units}.")
        table.cells = table.cells.iloc[1:].infer_objects()
    return table
