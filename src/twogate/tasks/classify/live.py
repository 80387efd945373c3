"""A classifier fed the rows of its long table one at a time."""

from __future__ import annotations

import re
from collections import OrderedDict
from unicodedata import normalize

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.chain_stream import ChainStream
from twogate.data.messages import quoted
from twogate.data.tables import Table, TableReader, fold
from twogate.data.tables.numbers import LARGEST_VALUE
from twogate.data.tables.rows import SOURCE, Row
from twogate.errors import InputError
from twogate.tasks.classify.signals import Signals

MOST_OPEN = 1_000  # sequences whose states are kept
_PLAIN = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


class LiveSequences:
    """Answers a row as `predict` would if its sequence ended there. Each id has its own state."""

    def __init__(self, chain: Chain, signals: Signals, header: Row) -> None:
        self._chain, self._signals, self._width = chain, signals, len(header.cells)
        needed = signals.input_columns
        found = [fold(cell) for cell in header.cells]
        if absent := [name for name in needed if found.count(fold(name)) != 1]:
            raise InputError(
                f"expected a header with each of {quoted(needed, limit=30)} once, "
                f"which is not so for {quoted(absent)}."
            )
        self._columns = {name: found.index(fold(name)) for name in needed}
        self._id = found.index(fold(signals.column)) if fold(signals.column) in found else None
        self._open: OrderedDict[str, tuple[ChainStream, Array]] = OrderedDict()
        self._markers = {float(marker) for marker in signals.missing if _PLAIN.fullmatch(marker)}

    def advance(self, line: int, row: Row) -> tuple[Array, str | None]:
        """The probabilities after `row`, and what had to be filled in, if anything."""
        if len(row.cells) > self._width:
            raise InputError(
                f"expected {self._width} cells, as in the header, got {len(row.cells)}."
            )
        row = Row(row.cells + [""] * self._width, row.separator)
        signals, key = self._signals, "" if self._id is None else row.cells[self._id]
        values = np.array([self._number(line, row, each.name) for each in signals.measurements])
        if (np.abs(values) > LARGEST_VALUE).any():
            raise InputError(f"a value is beyond the limit of {LARGEST_VALUE:g}.")
        stream, latest = self._open.get(key) or (
            self._chain.stream(),
            np.array([each.fallback for each in signals.measurements]),
        )
        empty = [signals.measurements[index].name for index in np.flatnonzero(np.isnan(values))]
        values = np.where(np.isnan(values), latest, values)
        flags = [
            normalize("NFKC", row.cells[self._columns[each.name]]).casefold() == label
            for each in signals.categories
            for label in each.labels
        ]
        before = stream.state
        probabilities = stream.step(np.concatenate([values, flags]))
        if not np.isfinite(probabilities).all():
            stream.state = before
            raise InputError("the model's output is not finite. Check the units of this row.")
        self._open[key] = stream, values
        self._open.move_to_end(key)
        notes = [f"filled {quoted(empty)} from the past."] * bool(empty)
        if len(self._open) > MOST_OPEN:
            oldest = self._open.popitem(last=False)[0]
            notes.append(f"forgot {oldest[:60]!r}, the stalest of {MOST_OPEN:,} sequences.")
        return probabilities, " ".join(notes) or None

    def _number(self, line: int, row: Row, name: str) -> float:
        """A plain number is read at once, and any other cell as a table's would be."""
        signals, cell = self._signals, row.cells[self._columns[name]]
        if _PLAIN.fullmatch(cell) and signals.decimal != ",":
            return np.nan if float(cell) in self._markers else float(cell)
        table = Table(
            pd.DataFrame({name: [cell]}, index=[line], dtype="str"), SOURCE, row.separator
        )
        reader = TableReader(table, signals.missing, usual_decimal=signals.decimal or ".")
        return float(reader.read(name)[0])
