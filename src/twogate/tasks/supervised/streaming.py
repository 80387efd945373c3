"""A classifier or regressor fed the rows of its long table one at a time."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.chain_stream import ChainStream
from twogate.data.messages import quoted
from twogate.data.series.totals import names_a_total
from twogate.data.tables import fold
from twogate.data.tables.rows import Row, RowReader, row_notes
from twogate.errors import InputError
from twogate.tasks.supervised.signals import Signals

MOST_OPEN = 1_000  # sequences whose states are kept


class SequenceStreams:
    """Answers a row as `predict` would if its sequence ended there. Each id has its own state."""

    def __init__(
        self, chain: Chain, signals: Signals, header: Row, check: Callable[[Array], str | None]
    ) -> None:
        self._chain, self._signals, self._check = chain, signals, check
        self._numeric = [column.name for column in signals.measurements]
        categorical = [column.name for column in signals.categories]
        self._rows = RowReader(
            header,
            self._numeric,
            categorical,
            signals.missing,
            replace(signals.usual, decimal=signals.decimal or "."),
        )
        found = [fold(cell) for cell in header.cells]
        has_ids = signals.column and fold(signals.column) in found
        self._id = found.index(fold(signals.column)) if has_ids else None
        self._open: OrderedDict[str, tuple[ChainStream, Array]] = OrderedDict()

    def answer(self, line: int, row: Row) -> tuple[Array, str | None]:
        """The outputs after `row`, and what had to be assumed or filled in, if anything."""
        try:
            record, alone = self._rows.read(line, row), False
        except InputError:  # each sequence may come from a source of its own
            record, alone = self._rows.read(line, row, alone=True), True
        key = row.cells[self._id] if self._id is not None and self._id < len(row.cells) else ""
        first = key not in self._open
        stream, latest = self._open.get(key) or (
            self._chain.stream(),
            np.array([column.fallback for column in self._signals.measurements]),
        )
        gaps = np.isnan(record.numbers)
        values = np.where(gaps, latest, record.numbers)
        one_hot, unseen = [], []
        for column in self._signals.categories:
            label = record.label(column.name).casefold()
            one_hot += [label == known for known in column.labels]
            unseen += [column.name] * (label not in (*column.labels, ""))
        before = stream.state
        outputs = stream.step(np.concatenate([values, one_hot]))
        if not np.isfinite(outputs).all():
            stream.state = before
            raise InputError("the model's output is not finite. Check the units of this row.")
        if not alone:
            self._rows.keep(record)
        self._open[key] = stream, values
        self._open.move_to_end(key)
        empty = [self._numeric[index] for index in np.flatnonzero(gaps)]
        notes = ["its numbers are written unlike those of earlier rows."] * alone
        notes += row_notes([quoted(empty)] * bool(empty), unseen)
        notes += filter(None, [self._check(values[None])])
        if first and names_a_total(key):
            notes.append(f"took {key!r} as a sequence. Leave it out if it is a total.")
        if len(self._open) > MOST_OPEN:
            oldest = self._open.popitem(last=False)[0]
            notes.append(f"forgot {oldest[:60]!r}, the stalest of {MOST_OPEN:,} sequences.")
        return outputs, " ".join(notes) or None
