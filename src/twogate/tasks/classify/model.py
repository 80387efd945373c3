"""A trained classifier, and its labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.messages import quoted
from twogate.errors import InputError
from twogate.tasks.labels import label_metrics
from twogate.tasks.supervised.cases import Cases, TargetColumns
from twogate.tasks.supervised.model import SupervisedModel


@dataclass(frozen=True)
class Labels:
    column: str
    names: tuple[str, ...]  # in the order of the chain's outputs
    dtype: Literal["str", "int64", "bool"]  # as in the dataframe, Parquet file or y of training
    learned: int  # a checksum of the cases that training had

    def __post_init__(self) -> None:
        if len(set(self.names)) != len(self.names):
            raise ValueError("a label is repeated")
        self.values()

    def values(self) -> pd.Series:
        names = pd.Series(self.names, dtype="str")
        return names == "True" if self.dtype == "bool" else names.astype(self.dtype)

    def columns(self, per_step: bool) -> TargetColumns:
        return TargetColumns((self.column,), False, per_step)

    def coded(self, cases: Cases) -> Array:
        """Each label's place in `names`; -1 for one that is not there."""
        places = pd.Index(self.names).get_indexer(pd.Index(cases.targets))
        return np.where(cases.known, places, np.nan)[:, None]

    def check(self, cases: Cases) -> None:
        """Say which labels no prediction can match."""
        found = set(cases.targets) - {""}
        unknown = sorted(found - set(self.names))
        if len(unknown) == len(found):
            raise InputError(
                f"{cases.table.name} has none of the model's labels: it has {quoted(unknown, 4)}, "
                f"and the model {quoted(self.names, 4)}. Spell them as in training."
            )
        if unknown:
            cases.table.note(
                f"Labels that training did not meet count as wrong: {quoted(unknown)}."
            )

    def likeliest(self, probabilities: Array) -> Array:
        return np.asarray(np.array(self.names, object)[probabilities.argmax(axis=1)])

    def metrics(self, cases: Cases, outputs: Array) -> dict[str, Any]:
        known = cases.known
        return label_metrics(cases.targets[known], self.likeliest(outputs)[known])

    def frame(self, outputs: Array) -> pd.DataFrame:
        rounded = outputs.astype(np.float64).round(7)  # float32 has no more digits
        frame = pd.DataFrame(rounded, columns=[f"p({label})" for label in self.names], copy=False)
        frame.insert(0, "confidence", rounded.max(axis=1))
        frame.insert(0, "prediction", self.values().array.take(outputs.argmax(axis=1)))
        return frame


class Classifier(SupervisedModel[Labels]):
    """Gives each text, numeric sequence or step one of `labels`.

    Called on arrays or texts, it returns probabilities (batch, labels) or (batch, time, labels).
    """

    task = "classify"
    _stored_targets = "labels", Labels

    @property
    def labels(self) -> list[str]:
        """The labels, in the order of the probabilities."""
        return self.output_names

    def _predicted_labels(self, cases: Cases) -> list[str]:
        return list(self._targets.likeliest(self._outputs(cases)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_classes": "_targets"}  # in released pickles
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def __repr__(self) -> str:
        kind = "steps" if self.per_step else self._inputs.kind
        return f"Classifier({kind}, {len(self.labels):,} labels)"


Model = Classifier
