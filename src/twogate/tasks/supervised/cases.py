"""Texts or numeric sequences and their targets, as read from the user's data."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.series.arrays import as_numbers
from twogate.data.tables import Table, TableReader, as_written
from twogate.errors import InputError
from twogate.tasks.base import Place


class TargetColumns(NamedTuple):
    """Which targets to read. Without `names`, none; arrays and .ts files have their own."""

    names: tuple[str, ...]
    numeric: bool  # quantities, or else labels
    per_step: bool | None  # None leaves it to the data

    @property
    def noun(self) -> str:
        return "target" if self.numeric else "label"

    def of_rows(self, reader: TableReader) -> Array:
        """The targets in each row of a table."""
        table = reader.table
        columns = [table.find(name) for name in self.names]
        if not columns:
            return np.full(len(table.cells), "", object)
        if self.numeric:
            return np.column_stack([reader.measurements(column) for column in columns])
        return as_written(table.cells[columns[0]]).to_numpy(object)

    def of_array(self, y: Array, name: str) -> tuple[Table, Array]:
        """The targets in each row of `y`, and a table that has their names and types."""
        if self.numeric:
            y = as_numbers(y, "y")
            if not y.size:
                raise InputError(f"y has shape {y.shape}, which holds no targets.")
            names = ["y"] if y.ndim == 1 else [f"y_{n}" for n in range(y.shape[1])]
            return Table(pd.DataFrame(columns=names), name), y.reshape(len(y), -1)
        if y.size != len(y):
            raise InputError(
                f"Expected one label for each case or step, and y has {y.shape[1]}. If it is "
                "one-hot, pass y.argmax(axis=-1)."
            )
        cells = pd.Series(y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel())
        cells = cells.convert_dtypes()  # whole numbers stay so beside a missing one
        table = Table(cells[:0].to_frame("label"), name)
        return table, as_written(cells).to_numpy(object)


@dataclass(frozen=True)
class Cases:
    table: Table  # for its name, its notes and its columns' types
    keys: pd.Series  # each one's text or id, under its column's name
    steps: Ragged  # float32 (steps, features); for texts, places in `spellings`
    # A row for each case, or each step: a label or "", or float64 (targets,) with NaN for none.
    targets: Array
    spellings: tuple[str, ...] | None = None  # every distinct word, if these are texts
    per_step: bool = False
    step_keys: pd.DataFrame | None = None  # the id and time of a long table's rows, in its order
    rows: Array | None = None  # each step's place in `step_keys`
    place: Callable[[int], Place] | None = None  # of a case in its source, for inspecting

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def noun(self) -> str:
        return "sequences" if self.spellings is None else "texts"

    @property
    def known(self) -> Array:
        """Flag the rows of `targets` that have any."""
        targets = self.targets
        return np.asarray(targets != "" if targets.ndim == 1 else ~np.isnan(targets).all(axis=1))

    @property
    def owners(self) -> Array:
        """The case of each row of `targets`."""
        return np.repeat(np.arange(len(self)), self.steps.lengths if self.per_step else 1)

    def __getitem__(self, rows: Array) -> Cases:
        if self.per_step:
            targets = Ragged(self.targets, self.steps.starts).take(rows).values
        else:
            targets = self.targets[rows]
        keys, steps = self.keys.iloc[rows], self.steps.take(rows)
        return Cases(self.table, keys, steps, targets, self.spellings, self.per_step)

    def keeping(self, kept: Array) -> Cases:
        """The same steps, with only the `kept` rows of the targets."""
        targets = self.targets.copy()
        targets[~kept] = "" if targets.ndim == 1 else np.nan
        return replace(self, targets=targets)

    def with_targets(self) -> Cases:
        """Those that have a target."""
        known, noun = self.known, "label" if self.targets.ndim == 1 else "target"
        rows = np.unique(self.owners[known])
        if not len(rows):
            raise InputError(
                f"{self.table.name} has no {noun}s. Only `predict` works without them."
            )
        if len(rows) < len(self):
            self.table.note(f"Left out {len(self) - len(rows):,} of the {self.noun}: no {noun}.")
            return self[rows].with_targets()
        if lacking := int((~known).sum()):
            self.table.note(f"Steps without a {noun} are read, but not scored: {lacking:,} here.")
        return self

    def fingerprints(self) -> Array:
        """A number for each, which duplicates share. Case, spacing and typography do not count."""
        values = self.steps.values
        if self.spellings is not None:
            values = _hashed([folded(word).encode() for word in self.spellings])[values]
        return _hashed([values[start:end].tobytes() for start, end in pairwise(self.steps.starts)])

    def checksum(self) -> int:
        return int(self.fingerprints().sum() % 2**32)


def folded(spelling: str) -> str:
    plain = unicodedata.normalize("NFKC", spelling).casefold()
    return plain.replace("\u2019", "'").replace(" ", "") or spelling


def _hashed(contents: list[bytes]) -> Array:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")
