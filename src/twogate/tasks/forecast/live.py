"""A forecaster fed the rows of its table one at a time."""

from __future__ import annotations

from collections import deque

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.messages import quoted
from twogate.data.series.history import encode
from twogate.data.series.time_grid import arrange
from twogate.data.tables import Table, TableReader, fold
from twogate.data.tables.rows import SOURCE, Row
from twogate.errors import InputError
from twogate.tasks.forecast.settings import Settings

_ROWS_KEPT = 100  # they settle how dates and numbers are spelled, and how long a gap may be
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?"


class TableRows:
    """Encodes each new row as `predict` would encode it at the end of the table."""

    def __init__(self, settings: Settings, header: Row) -> None:
        self._settings = settings
        self._width = len(header.cells)
        encoding = settings.encoding
        if encoding.known:
            raise InputError(
                f"this model needs {quoted(encoding.known)} in advance, which a row cannot give. "
                f"Use `twogate predict`, or send its encoded inputs: {','.join(encoding.names)}."
            )
        self._numeric = [column.name for column in encoding.numeric]
        self._categories = [column.name for column in encoding.categories]
        needed = [*settings.time, *self._numeric, *self._categories]
        found = [fold(cell) for cell in header.cells]
        if absent := [name for name in needed if found.count(fold(name)) != 1]:
            raise InputError(
                f"expected a header with each of {quoted(needed, limit=30)} once, "
                f"which is not so for {quoted(absent)}."
            )
        self._columns = {name: found.index(fold(name)) for name in needed}
        self._kept: deque[tuple[int, dict[str, str]]] = deque(maxlen=_ROWS_KEPT)

    def advance(self, line: int, row: Row) -> tuple[Array, str | None]:
        """The steps (time, features) that `row` adds, and what had to be filled in, if anything."""
        if len(row.cells) > self._width:
            raise InputError(
                f"expected {self._width} cells, as in the header, got {len(row.cells)}."
            )
        padded = row.cells + [""] * self._width
        cells = {name: padded[column] for name, column in self._columns.items()}
        rows = dict([*self._kept, (line, cells)])
        frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype="str")
        settings = self._settings
        if settings.time and frame[day := settings.time[0]].str.fullmatch(_ISO_DATE).all():
            # Most of a row's time would go on trying every other spelling.
            dates = pd.to_datetime(frame[day], format="ISO8601", errors="coerce")
            frame[day] = dates if dates.notna().all() else frame[day]
        table = Table(frame, SOURCE, row.separator)
        reader = TableReader(table, settings.missing, usual_decimal=settings.decimal)
        timeline = arrange(reader, settings.time, np.ones(len(frame), bool), settings.spacing)
        if timeline.rows[-1] != len(frame) - 1:
            raise InputError(f"expected a time after {timeline.label(-1)}. Send the oldest first.")
        inputs = encode(reader, timeline, settings.encoding).inputs
        first = int(np.flatnonzero(timeline.rows == len(frame) - 2)[0]) + 1 if self._kept else 0
        empty = [name for name in self._numeric if np.isnan(reader.read(name)[-1])]
        empty += [name for name in self._categories if not reader.labels(name).iloc[-1]]
        if self._kept:  # so that a value outlives the rows kept, however long it stays missing
            cells |= {name: self._kept[-1][1][name] for name in empty}
        self._kept.append((line, cells))
        filled = [f"{len(inputs) - first - 1:,} absent step(s)"] * (len(inputs) - first > 1)
        filled += [quoted(empty)] * bool(empty)
        return inputs[first:], f"filled {' and '.join(filled)} from the past." if filled else None

    def undo(self) -> None:
        """Forget the latest row."""
        self._kept.pop()
