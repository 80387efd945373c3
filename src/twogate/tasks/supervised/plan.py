"""From the options of `train` to cases that have targets, split for training and validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.messages import counted, flag, quoted
from twogate.data.series.arrays import holds_texts, is_arrays, split_pair
from twogate.data.series.ts_files import is_ts_file
from twogate.data.series.units_row import drop_units
from twogate.data.tables import TableReader, fold, read_table
from twogate.data.tables.table import Names, Values, as_list
from twogate.data.text.vocabulary import Vocabulary
from twogate.errors import InputError
from twogate.tasks.supervised.cases import Cases, TargetColumns
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts

MOST_STEPS = 100_000  # in a training sequence that has one answer
_HELD_OUT_LABELS, _HELD_OUT, _MOST_HELD_OUT = 0.1, 0.15, 5_000
_LEAST_RECORDS, _LARGEST_SHARE = 5, 0.35  # to hold out whole records, and of their steps
_RUN, _LEAST_BITS = 8, 48  # steps that two sequences share; how unlikely those must be
_BLOCKS, _GAP, _LEAST_STEPS = 5, 0.015, 10


@dataclass(frozen=True)
class Options:
    """The options that both tasks take."""

    text: str | None = None
    id: str | None = None
    time: Names | None = None
    features: Names | None = None
    missing: Values | None = None
    per_step: bool | None = None
    bidirectional: bool = False
    validation: Any = None

    def __post_init__(self) -> None:
        for name in ("bidirectional", "per_step"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise InputError(f"{name} must be True or False; got {value!r}.")

    def read_cases(
        self, data: Any, targets: Names | None, numeric: bool
    ) -> tuple[Texts | Signals, TargetColumns, Cases]:
        """Choose the inputs, and read the cases. `targets` names the columns to learn."""
        wanted = TargetColumns(tuple(as_list(targets)), numeric, self.per_step)
        inputs: Texts | Signals
        names_columns = bool(wanted.names or self.id or self.text)
        if not (is_arrays(data) or is_ts_file(data, or_rows=not names_columns)):
            return self._read_table(data, wanted)
        other = "arrays have no columns" if is_arrays(data) else "a .ts file describes itself"
        options = [wanted.noun, "text", "id", "time", "features", "missing"]
        self._refuse(options, f"is for tables, and {other}")
        wanted = wanted._replace(names=(wanted.noun,))
        if is_arrays(data) and holds_texts(split_pair(data)[0]):
            inputs = self._texts("text")
            cases = inputs.read(data, wanted, "")
        else:
            inputs, cases = Signals.of_channels(data, wanted)
        return inputs, wanted._replace(names=tuple(cases.table.columns)), cases

    def read_as(
        self, data: Any, inputs: Texts | Signals, wanted: TargetColumns, targets: Names | None
    ) -> tuple[Texts | Signals, TargetColumns, Cases]:
        """Read cases for a trained model, whose inputs stay.

        The columns of its texts, ids and labels may have other names now.
        """
        kept = {"target": wanted.names}
        if isinstance(inputs, Texts):
            self._refuse(["id", "time", "features", "missing"], "is not for a model of texts")
        else:
            self._refuse(["text"], "is not for a model of numeric sequences")
            kept |= {"time": inputs.time, "features": tuple(inputs.input_columns)}
            if self.missing is not None:
                inputs = replace(inputs, missing=tuple(as_list(self.missing)))
        if (column := self.text or self.id) is not None:
            inputs = replace(inputs, column=str(column))
        if targets is not None and not wanted.numeric:
            wanted = wanted._replace(names=(str(targets),))
        cases = inputs.read(data, wanted, "")
        for option, names in kept.items():
            if (given := getattr(self, option, None)) is None:
                continue
            if sorted(map(fold, cases.table.find_all(given))) != sorted(map(fold, names)):
                raise InputError(
                    f"The model of {flag('init')} has {flag(option)} {quoted(names) or 'none'}, "
                    f"which it keeps; got {quoted(as_list(given))}. Leave out {flag(option)}, or "
                    f"leave out {flag('init')} to train a new model."
                )
        return inputs, wanted, for_training(cases)

    def _read_table(
        self, data: Any, wanted: TargetColumns
    ) -> tuple[Texts | Signals, TargetColumns, Cases]:
        noun, keys = wanted.noun, [str(name) for name in (self.text, self.id) if name is not None]
        if not keys and wanted.numeric and wanted.per_step is None:
            wanted = wanted._replace(per_step=True)
        elif not wanted.numeric:
            wanted = wanted._replace(per_step=bool(wanted.per_step))
        if not wanted.names or len(keys) > 1 or not (keys or wanted.per_step):
            raise InputError(
                f"Name the {noun}s' column with {flag(noun)}, and either the texts' with "
                f"{flag('text')} or, for numeric sequences with a row for each step, the ids' with "
                f"{flag('id')}. With {flag('per_step')}, one long record needs no ids."
            )
        if same := set(keys) & set(wanted.names):
            raise InputError(
                f"{flag(noun)} needs a column of its own, and {min(same)!r} is also the input."
            )
        table = read_table(data, expect=[*keys, *wanted.names], texts=self.text is not None)
        names = table.find_all(wanted.names) if wanted.numeric else [table.find(wanted.names[0])]
        if not names:
            raise InputError(f"{flag(noun)} names no column. Name at least one.")
        wanted, missing = wanted._replace(names=tuple(names)), as_list(self.missing)
        if self.text is not None:
            texts = self._texts(keys[0])
            return texts, wanted, texts.of_table(table, data, wanted)
        time, features = (n if n is None else table.find_all(n) for n in (self.time, self.features))
        column = table.find(keys[0]) if keys else ""
        reader = TableReader(drop_units(table, missing), missing)
        signals, cases = Signals.of_table(reader, column, wanted, time, features, missing)
        return signals, wanted, cases

    def _texts(self, column: str) -> Texts:
        self._refuse(["time", "features", "missing"], "is for numeric sequences, not texts")
        if self.per_step:
            raise InputError(
                f"{flag('per_step')} is for numeric sequences. To label each word, use `train tag`."
            )
        return Texts(column, Vocabulary(()))

    def _refuse(self, options: Sequence[str], reason: str) -> None:
        if given := [option for option in options if getattr(self, option) is not None]:
            raise InputError(f"{flag(given[0])} {reason}. Leave it out.")


def for_training(cases: Cases) -> Cases:
    """Those with targets, in an order that does not depend on that of the rows."""
    cases = cases.with_targets()
    name, longest = cases.table.name, cases.steps.lengths.max()
    if longest > MOST_STEPS and not cases.per_step:
        raise InputError(
            f"{name} has a sequence of {longest:,} steps, and training takes "
            f"{MOST_STEPS:,}. Cut it into several, or keep every tenth step."
        )
    if not longest:
        raise InputError(f"{name}: every text in column {cases.keys.name!r} is empty.")
    firsts = cases.targets[cases.steps.starts[:-1]] if cases.per_step else cases.targets
    ties = pd.factorize(firsts.reshape(len(cases), -1)[:, 0], sort=True)[0]
    return cases[np.lexsort((ties, cases.fingerprints()))]


def split(cases: Cases, seed: int) -> tuple[Cases, Cases]:
    """Hold out whole cases, with their duplicates; or, of a few records, blocks of steps."""
    groups = pd.factorize(cases.fingerprints())[0]
    by_label = cases.targets.ndim == 1 and not cases.per_step
    strata = cases.targets if by_label else np.zeros(len(cases))
    share = _HELD_OUT_LABELS if by_label else _HELD_OUT
    held = _held_out(groups, strata, share, seed)
    if cases.per_step:
        held = _dispensable(cases, groups, held)
        steps = held[cases.owners[cases.known]]
        if groups.max() + 1 < _LEAST_RECORDS or not 0 < steps.mean() <= _LARGEST_SHARE:
            return _split_in_blocks(cases)
    elif not held.any():
        each = "Each label has" if by_label else "There are"
        cases.table.note(f"{each} only copies of one example, so validation repeats them.")
        held = _held_out(np.arange(len(cases)), strata, share, seed)
    return cases[np.flatnonzero(~held)], cases[np.flatnonzero(held)]


def note_overlap(training: Cases, held_out: Cases) -> None:
    """Say if the held-out sequences share stretches with the others, as sliding windows do."""
    (known, _), (runs, owners) = _runs(training.steps), _runs(held_out.steps)
    if (shared := len(np.unique(owners[np.isin(runs, known)]))) > len(held_out) / 2:
        training.table.note(
            f"{shared:,} of the {len(held_out):,} validation sequences share steps with those of "
            "training, as overlapping windows of one record do, so the validation score may be too "
            f"good. Give a separate stretch as {flag('validation')}, or train on the record itself "
            f"with {flag('per_step')}."
        )


def _runs(steps: Ragged) -> tuple[Array, Array]:
    """A hash of each run of steps that is too varied to recur by chance, and its sequence."""
    each = pd.util.hash_pandas_object(pd.DataFrame(steps.values), index=False).to_numpy()
    owners = np.repeat(np.arange(len(steps)), steps.lengths)
    codes, kinds = pd.factorize(each)
    surprise = np.log2(len(each) / np.bincount(codes, minlength=len(kinds)))[codes]  # in bits
    surprise[1:][each[1:] == each[:-1]] = 0
    count = max(len(each) - _RUN + 1, 0)
    runs, bits = np.zeros(count, np.uint64), np.zeros(count)
    for lag in range(_RUN):
        runs = runs * np.uint64(1_000_003) + each[lag : lag + count]
        bits += surprise[lag : lag + count]
    kept = (owners[:count] == owners[_RUN - 1 :]) & (bits >= _LEAST_BITS)
    return runs[kept], owners[:count][kept]


def _held_out(groups: Array, strata: Array, share: float, seed: int) -> Array:
    """Flag a share of each stratum's groups, and leave one. A group's first row has its stratum."""
    classes = pd.factorize(strata[np.unique(groups, return_index=True)[1]], sort=True)[0]
    sizes = np.bincount(classes)
    quotas = np.clip(np.rint(min(share, _MOST_HELD_OUT / len(classes)) * sizes), 1, sizes - 1)
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.isin(groups, order[rank < np.repeat(quotas, sizes)])


def _dispensable(cases: Cases, groups: Array, held: Array) -> Array:
    """Of the `held` records, those without a label that the others lack."""
    if cases.targets.ndim > 1:
        return held
    owners, labels = cases.owners, pd.factorize(cases.targets)[0]
    lone = cases.known & ~np.isin(labels, labels[~held[owners]])
    dispensable: Array = held & ~np.isin(groups, groups[owners[lone]])
    return dispensable


def _split_in_blocks(cases: Cases) -> tuple[Cases, Cases]:
    """Both parts have all steps, and each its own targets. Neither has those in a gap between."""
    rows = np.flatnonzero(cases.known)
    if len(rows) < _LEAST_STEPS:
        raise InputError(
            f"{cases.table.name} has {counted(len(rows), 'step')} to learn from, and at least "
            f"{_LEAST_STEPS} are needed."
        )
    blocks = min(_BLOCKS, len(rows) // _LEAST_STEPS)
    phase = np.arange(len(rows)) * blocks / len(rows) % 1
    held, learned = np.zeros((2, len(cases.targets)), bool)
    held[rows] = phase >= 1 - _HELD_OUT
    learned[rows] = (phase >= _GAP) & (phase < 1 - _HELD_OUT - _GAP)
    return cases.keeping(learned), cases.keeping(held)
