"""Tables with a series along each row, under a header of years or dates."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from twogate.data.messages import flag, quoted
from twogate.data.tables.dates import MONTHS, are_days
from twogate.data.tables.table import Table, as_written, fold

_FEWEST_TIMES = 6
_YEAR = re.compile(r"(?i)(?:x|f?y|yr)?((?:1[5-9]|2[01])\d\d)(?: \[.*\])?")


def times_among(header: Sequence[object]) -> list[int]:
    """The places of a header's times: many dates, evenly spaced years, or the twelve months."""
    names = [str(cell).strip().lower() for cell in header]
    months = [n for n, name in enumerate(names) if name[:3] in MONTHS and name.isalpha()]
    if len({names[n][:3] for n in months}) == len(months) == 12:
        return months
    years = {n: int(year[1]) for n, year in enumerate(map(_YEAR.fullmatch, names)) if year}
    if len(years) >= _FEWEST_TIMES:
        steps = np.unique(np.diff([*years.values()]))
        return [*years] if len(steps) == 1 and steps[0] else []
    maybe = [n for n, name in enumerate(names) if re.search(r"\d\W+\w|\w\W+\d|\d[qmw]\d", name)]
    if len(maybe) < _FEWEST_TIMES:
        return []
    days = np.array(maybe)[are_days([names[n] for n in maybe])].tolist()
    return days if len(days) >= max(_FEWEST_TIMES, len(names) / 2) else []


def down_columns(table: Table, lacking: Sequence[str]) -> Table:
    """Turn such a table so that it has the `lacking` columns, if that can be done.

    If they name rows, each row becomes a column. One other name is given to all values.
    """
    if not (places := times_among(table.columns)):
        return table
    times, keys = [table.columns[n] for n in places], table.columns[: places[0]]
    time = "year" if _YEAR.fullmatch(times[0]) else "month" if times[0].isalpha() else "date"
    cells = [_YEAR.sub(r"\1", name) for name in times] if time == "year" else times
    values, along = table.cells[times], f"{table.name} has a series along each row"
    names = (as_written(table.cells[key]) for key in keys)
    if (key := next((n for n in names if {*map(fold, lacking)} <= {*map(fold, n)}), None)) is None:
        if len(lacking) > 1:
            return table
        frame = table.cells[keys].loc[values.index.repeat(len(times))]
        frame[time], frame[lacking[0]] = cells * len(values), values.to_numpy().ravel()
        how = f", whose values are called {lacking[0]!r}"
        if keys and len(values) > 1 and time != "month":
            how += f"; {flag('id')} tells them apart, or {flag('target')} names one row"
        table.note(f"{along}{how}.")
    else:
        named = (key != "").to_numpy()
        frame = pd.DataFrame(
            values.to_numpy()[named].T, [table.dialect.header] * len(times), key[named].tolist()
        )
        frame.insert(0, time, cells, allow_duplicates=True)
        table.note(f"{along}, so each is read as a column.")
    if others := [name for name in table.columns[places[0] :] if name not in times]:
        table.note(f"Left out {quoted(others)}, which is no {time}.")
    return replace(table, cells=frame)
