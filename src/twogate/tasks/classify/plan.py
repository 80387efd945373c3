"""From the options of `train classify` to labelled cases, split for training and validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import cast

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.data.messages import flag, quoted
from twogate.data.series.ts_files import is_ts_file
from twogate.data.tables import Source, TableReader, read_table
from twogate.data.tables.table import Names, Values, as_list
from twogate.data.text.vocabulary import Vocabulary
from twogate.errors import InputError
from twogate.tasks.classify.cases import Cases
from twogate.tasks.classify.model import Labels, checksum_of
from twogate.tasks.classify.signals import Signals
from twogate.tasks.classify.texts import Texts

MOST_LABELS = 2_000
MOST_STEPS = 100_000  # in one training sequence
_HELD_OUT, _MOST_HELD_OUT = 0.1, 5_000


@dataclass(frozen=True)
class Columns:
    """The options that say where things are in the data."""

    label: str | None = None
    text: str | None = None
    id: str | None = None
    time: Names | None = None
    features: Names | None = None
    missing: Values | None = None

    def read(self, data: Source) -> tuple[Texts | Signals, Labels, Cases]:
        """Read the labelled cases, in an order that does not depend on that of the rows."""
        inputs, cases = self._read(data)
        cases = cases.labelled()
        cases = cases[np.lexsort((pd.factorize(cases.labels, sort=True)[0], cases.fingerprints()))]
        table = cases.table
        if (longest := cases.steps.lengths.max()) > MOST_STEPS:
            raise InputError(
                f"{table.name} has a sequence of {longest:,} steps, and training takes "
                f"{MOST_STEPS:,}. Cut it into several, or keep every tenth step."
            )
        if not longest:
            raise InputError(f"{table.name}: every text in column {inputs.column!r} is empty.")
        column = table.find(str(self.label)) if self.label is not None else "label"
        dtype = table.cells[column].dtype.kind if self.label is not None else "O"
        labels = Labels(
            column,
            _label_names(cases, column),
            "int64" if dtype == "i" else "bool" if dtype == "b" else "str",
            checksum_of(cases),
        )
        return inputs, labels, cases

    def _read(self, data: Source) -> tuple[Texts | Signals, Cases]:
        if is_ts_file(data, or_rows=not (self.label or self.id or self.text)):
            names = [field.name for field in fields(Columns)]
            self._refuse(names, "is for tables, and a .ts file describes itself")
            return Signals.of_ts_file(cast("StrPath", data))
        if self.label is None or (self.text is None) == (self.id is None):
            raise InputError(
                f"Name the labels' column with {flag('label')}, and either the texts' with "
                f"{flag('text')} or, for numeric sequences with a row for each step, the ids' with "
                f"{flag('id')}."
            )
        label, column = str(self.label), str(self.id if self.text is None else self.text)
        if label == column:
            raise InputError(
                f"{flag('label')} needs a column of its own, and {label!r} is also the input."
            )
        if self.text is not None:
            self._refuse(["time", "features", "missing"], "is for numeric sequences, not texts")
            texts = Texts(column, Vocabulary(()))
            return texts, texts.read(data, label, "")
        table = read_table(data, expect=[column, label])
        missing = as_list(self.missing)
        time, features = (n if n is None else table.find_all(n) for n in (self.time, self.features))
        reader = TableReader(table, missing)
        return Signals.of_table(
            reader, table.find(column), table.find(label), time, features, missing
        )

    def _refuse(self, options: Sequence[str], reason: str) -> None:
        if given := [option for option in options if getattr(self, option) is not None]:
            raise InputError(f"{flag(given[0])} {reason}. Leave it out.")


@dataclass(frozen=True)
class Options(Columns):
    """The task's own options, as `train` takes them."""

    bidirectional: bool = False
    validation: Source | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.bidirectional, bool):
            raise InputError(f"bidirectional must be True or False; got {self.bidirectional!r}.")


def _label_names(cases: Cases, column: str) -> tuple[str, ...]:
    table, counts = cases.table, Counter(cases.labels.tolist())
    names = sorted(counts)
    if len(names) == 1:
        raise InputError(f"{table.name} has only the label {names[0]!r}. At least two are needed.")
    lone = [name for name in names if counts[name] == 1]
    if len(names) > MOST_LABELS or len(lone) > 0.9 * len(cases):
        raise InputError(
            f"{table.name} has {len(names):,} labels in column {column!r} for {len(cases):,} "
            f"{cases.noun}, such as {quoted(names, 3)}. Expected at most {MOST_LABELS:,}, with "
            "several examples of each. Is that the right column?"
        )
    if lone:
        table.note(f"Labels with one example are learned, but not validated: {quoted(lone)}.")
    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        table.note(f"These labels differ only in letter case, and are kept apart: {quoted(alike)}.")
    return tuple(names)


def split(cases: Cases, seed: int) -> tuple[Cases, Cases]:
    """Hold out a tenth of each label, and leave at least one. Duplicates stay on one side."""
    groups = pd.factorize(cases.fingerprints())[0]
    held = _held_out(groups, cases.labels, seed)
    if not held.any():
        cases.table.note("Each label has only copies of one example, so validation repeats them.")
        held = _held_out(np.arange(len(cases)), cases.labels, seed)
    return cases[np.flatnonzero(~held)], cases[np.flatnonzero(held)]


def _held_out(groups: Array, labels: Array, seed: int) -> Array:
    """Flag the rows of some groups. A group counts under the label of its first row."""
    classes = pd.factorize(labels[np.unique(groups, return_index=True)[1]], sort=True)[0]
    sizes = np.bincount(classes)
    share = min(_HELD_OUT, _MOST_HELD_OUT / len(classes))
    quotas = np.clip(np.rint(share * sizes), 1, sizes - 1)
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.isin(groups, order[rank < np.repeat(quotas, sizes)])
