"""From the options of `train classify` to labelled cases, their labels and the labels' weights."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.messages import flag, quoted
from twogate.data.series.arrays import is_arrays
from twogate.data.tables import as_written
from twogate.errors import InputError
from twogate.tasks.classify.model import Labels
from twogate.tasks.supervised import plan
from twogate.tasks.supervised.cases import Cases
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts
from twogate.training.options import check_option

MOST_LABELS = 2_000
_MANY_FRACTIONS, _MANY_WHOLE_NUMBERS = 6, 15  # different ones, which suggest a quantity


@dataclass(frozen=True)
class Options(plan.Options):
    """The task's own options, as `train` takes them."""

    label: str | None = None
    class_weight: str | Mapping[Any, float] | None = None

    def read(self, data: Any) -> tuple[Texts | Signals, Labels, Cases]:
        inputs, wanted, cases = self.read_cases(data, self.label, numeric=False)
        cases = plan.for_training(cases)
        (column,) = wanted.names
        names, kind = _label_names(cases, column), cases.table.cells[column].dtype.kind
        whole = kind == "i" or (kind == "u" and max(map(int, names)) < 2**63)
        if whole and (is_arrays(data) or cases.per_step):  # so that class 10 is output 10
            names.sort(key=int)
        dtype: Any = "int64" if whole else "bool" if kind == "b" else "str"
        return inputs, Labels(column, tuple(names), dtype, cases.checksum()), cases

    def weights(self, labels: Labels, cases: Cases) -> Array:
        """What a mistake on each label costs. The mean over the cases is 1."""
        classes = labels.coded(cases)[cases.known, 0].astype(np.int64)
        counts = np.bincount(classes[classes >= 0], minlength=len(labels.names))
        if self.class_weight is None:
            return np.ones(len(counts))
        if isinstance(self.class_weight, str) and self.class_weight.lower() == "balanced":
            weights = 1 / np.maximum(counts, 1)
        else:
            given = _given_weights(self.class_weight, labels.names)
            weights = np.array([given.get(name, 1.0) for name in labels.names])
        total = float(weights @ counts)
        check_option("class_weight", self.class_weight, total > 0, "above 0 for a label")
        scaled: Array = weights * counts.sum() / total
        return scaled


def _given_weights(option: object, names: Sequence[str]) -> dict[str, float]:
    try:
        if isinstance(option, str):
            parts = re.findall(r"(.*?=[^,=]*|.+)(?:,|$)", option)  # a label may hold a comma
            pairs: Any = [part.rsplit("=", 1) for part in parts]
        else:
            pairs = option.items() if isinstance(option, Mapping) else []
        given = {as_written(pd.Series([label]))[0]: float(weight) for label, weight in pairs}
    except (ValueError, TypeError):
        given = {}
    valid = bool(given) and all(0 <= weight < 1e12 for weight in given.values())
    check_option("class_weight", option, valid, "balanced, or weights such as spam=3,ham=1")
    if unknown := sorted(given.keys() - set(names)):
        raise InputError(
            f"{flag('class_weight')} names {quoted(unknown)}, and the labels are {quoted(names)}. "
            "Spell them as in the data."
        )
    return given


def _label_names(cases: Cases, column: str) -> list[str]:
    table, counts = cases.table, Counter(cases.targets[cases.known].tolist())
    names, noun = sorted(counts), "steps" if cases.per_step else cases.noun
    if len(names) == 1:
        raise InputError(f"{table.name} has only the label {names[0]!r}. At least two are needed.")
    lone, hint = [name for name in names if counts[name] == 1], _other_meaning(names)
    if len(names) > MOST_LABELS or len(lone) > 0.9 * counts.total():
        raise InputError(
            f"{table.name} has {len(names):,} labels in column {column!r} for {counts.total():,} "
            f"{noun}, such as {quoted(names, 3)}. Expected at most {MOST_LABELS:,}, with "
            f"several examples of each. {hint or 'Is that the right column?'}"
        )
    if hint:
        table.note(hint)
    if lone:
        table.note(f"Labels with one example are learned, but not validated: {quoted(lone)}.")
    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        table.note(f"These labels differ only in letter case, and are kept apart: {quoted(alike)}.")
    return names


def _other_meaning(names: Sequence[str]) -> str:
    """A hint if the labels look like quantities, or like lists of labels."""
    bare = pd.Series(names, dtype="str").str.strip("$€£% ")
    numbers = pd.to_numeric(bare.str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True), "coerce")
    parts = [{part.strip(" []()'\"") for part in re.split(r"[,;|]", name)} for name in names]
    uses = Counter(part for each in parts for part in each)
    lists = [
        name
        for name, each in zip(names, parts, strict=True)
        if len(each) > 1 and all(uses[part] > 1 for part in each)
    ]
    if np.isfinite(numbers).all():
        codes = numbers.min() in (0, 1) and np.ptp(numbers) == len(names) - 1
        least = _MANY_WHOLE_NUMBERS if (numbers % 1 == 0).all() else _MANY_FRACTIONS
        if len(names) >= least and not codes:
            return (
                f"The labels look like quantities, from {numbers.min():g} to {numbers.max():g}, "
                "and classes have no order. To predict a number, use `train regress`."
            )
    if lists:
        return (
            f"Labels such as {quoted(lists, 2)} look like lists, and each whole list is one class. "
            "For several labels at once, train a model for each."
        )
    return ""
