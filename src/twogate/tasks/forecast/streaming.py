"""A forecaster fed the rows of its table one at a time."""

from __future__ import annotations

from collections.abc import Callable
from math import isnan

import numpy as np

from twogate.core.arrays import Array
from twogate.data.messages import quoted
from twogate.data.series.features import category_of
from twogate.data.series.time_grid import on_grid
from twogate.data.tables.rows import Record, Row, RowReader, row_notes
from twogate.data.tables.time_format import Clock
from twogate.errors import InputError
from twogate.tasks.forecast.settings import Settings


class ForecastStream:
    """Encodes each new row as `predict` would encode it at the end of the table.

    `run` feeds steps (time, features) to the network and gives its latest output, or refuses them.
    """

    def __init__(self, settings: Settings, header: Row, run: Callable[[Array], Array]) -> None:
        self._run, self._spacing, self._domain = run, settings.spacing, settings.domain
        encoding = self._encoding = settings.encoding
        if encoding.known:
            raise InputError(
                f"this model needs {quoted(encoding.known)} in advance, which a row cannot give. "
                f"Use `twogate predict`, or send its encoded inputs: {','.join(encoding.names)}."
            )
        numeric = [column.name for column in encoding.numeric]
        categorical = [column.name for column in encoding.categories]
        self._rows = RowReader(
            header,
            numeric,
            categorical,
            settings.missing,
            settings.usual,
            settings.time,
            settings.spacing,
        )
        # The latest value in each of the encoded columns that come from a row's own cells.
        self._latest = np.zeros(encoding.table_width)
        self._latest[: len(numeric)] = [column.fallback for column in encoding.numeric]

    def answer(self, line: int, row: Row) -> tuple[Array, str | None]:
        """The forecast after `row`, and what had to be filled in, if anything."""
        record, encoding = self._rows.read(line, row), self._encoding
        times = self._new_times(record)
        values, unseen = record.numbers.tolist(), []
        empty = [c.name for c, value in zip(encoding.numeric, values, strict=True) if isnan(value)]
        for column in encoding.categories:
            label = category_of(record.label(column.name))
            values += [label == known if label else np.nan for known in column.labels]
            empty += [column.name] * (not label)
            unseen += [column.name] * (label not in (*column.labels, ""))
        earlier = self._latest.copy()
        if (reread := record.reread) is not None:
            np.copyto(earlier[: len(reread)], reread, where=np.isfinite(reread))
        latest = np.where(np.isnan(given := np.array(values)), earlier, given)
        if self._spacing.absent == "zero":
            earlier[: len(encoding.targets)] = 0
            latest = np.where(np.isnan(given) & (len(times) > 1), earlier, latest)
        own = [*[earlier] * (len(times) - 1), latest]
        output = self._run(np.concatenate([own, encoding.calendar_at(times)], axis=1))
        self._rows.keep(record)
        self._latest = latest
        filled = [f"{len(times) - 1:,} absent step(s)"] * (len(times) > 1)
        filled += [quoted(empty)] * bool(empty)
        notes = [*row_notes(filled, unseen)]
        if self._domain and (new := self._domain.new_position(times[-1:], self._spacing)):
            notes.append(f"this row {new[1]}")
        return output, " ".join(notes) or None

    def _new_times(self, record: Record) -> Array:
        """The times of any absent steps since the last row, and then the record's own."""
        times, last = record.times, self._rows.last
        if not record.schema.time:
            return np.zeros(1)
        if last and last.schema is record.schema and self._spacing.is_next(times[-2:]):
            return times[-1:]
        table, clock = self._rows.lines_with(record), Clock(times, record.schema.time)
        timeline = on_grid(table, clock, np.ones(len(times), bool))
        if timeline.rows[-1] != len(times) - 1:
            raise InputError(f"expected a time after {timeline.label(-1)}. Send the oldest first.")
        return timeline.times[np.flatnonzero(timeline.rows >= 0)[-2] + 1 if last else 0 :]
