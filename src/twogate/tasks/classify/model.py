"""A trained classifier: predicting, evaluating and storing it."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias, cast

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Embedding
from twogate.data.batching import Ragged, evenly_spread, prediction_batches
from twogate.data.messages import quoted
from twogate.data.reading import with_reading
from twogate.data.series.ts_files import is_ts_file
from twogate.data.tables import Source
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import ChainModel, Examples
from twogate.tasks.classify.cases import Cases
from twogate.tasks.classify.signals import Signals
from twogate.tasks.classify.texts import Texts
from twogate.tasks.labels import label_metrics
from twogate.tasks.settings import from_json, to_json

Data: TypeAlias = "Source | list[str] | pd.Series"

_INPUTS: dict[str, type[Texts] | type[Signals]] = {kind.kind: kind for kind in (Texts, Signals)}


@dataclass(frozen=True)
class Labels:
    column: str
    names: tuple[str, ...]  # in the order of the chain's outputs
    dtype: Literal["str", "int64", "bool"]  # as in the dataframe or Parquet file of training
    learned: int  # a checksum of the cases that training had

    def __post_init__(self) -> None:
        if len(set(self.names)) != len(self.names):
            raise ValueError("a label is repeated")
        self.values()

    def values(self) -> pd.Series:
        names = pd.Series(self.names, dtype="str")
        return names == "True" if self.dtype == "bool" else names.astype(self.dtype)

    def indices(self, cases: Cases) -> Array:
        """Each case's place in `names`; -1 for a label that is not there."""
        return pd.Index(self.names).get_indexer(pd.Index(cases.labels))

    def check(self, cases: Cases) -> None:
        """Say which labels no prediction can match."""
        unknown = sorted(set(cases.labels) - set(self.names))
        if len(unknown) == len(set(cases.labels)):
            raise InputError(
                f"{cases.table.name} has none of the model's labels: it has {quoted(unknown, 4)}, "
                f"and the model {quoted(self.names, 4)}. Spell them as in training."
            )
        if unknown:
            cases.table.note(
                f"Labels that training did not meet count as wrong: {quoted(unknown)}."
            )

    def metrics(self, cases: Cases, probabilities: Array) -> dict[str, Any]:
        predicted = np.array(self.names, object)[probabilities.argmax(axis=1)]
        return label_metrics(cases.labels, predicted)


def checksum_of(cases: Cases) -> int:
    return int(cases.fingerprints().sum() % 2**32)


def probabilities_of(chain: Chain, steps: Ragged) -> Array:
    """(sequences, labels), computed in batches of about equal lengths."""
    result = np.empty((len(steps), chain.output_size or 0), chain.dtype)
    for rows in prediction_batches(steps.lengths):
        result[rows] = chain(*steps.padded(rows))
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(ChainModel):
    """Gives each text or numeric sequence one of `labels`.

    Called on the arrays that `encode` makes, it returns probabilities (batch, labels).
    """

    task = "classify"
    chain: Chain
    _inputs: Texts | Signals
    _classes: Labels
    _sheet: str = ""  # of the workbook that it was trained on
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        chain, first = self.chain, self.chain.stages[0]
        if isinstance(self._inputs, Texts):
            tokens = len(self._inputs.vocabulary)
            fits = isinstance(first, Embedding) and first.weight.shape[0] == tokens
        else:
            fits = chain.input_size == len(self.input_names)
        if not fits or chain.returns_sequences or chain.output_size != len(self.labels):
            raise InputError(f"{chain!r} does not fit the inputs and the labels of {self!r}.")

    @property
    def labels(self) -> list[str]:
        """The labels, in the order of the probabilities."""
        return list(self._classes.names)

    @property
    def input_names(self) -> list[str]:
        return self._inputs.names

    @property
    def output_names(self) -> list[str]:
        return self.labels

    def encode(self, data: Data, **reading: Any) -> tuple[Array, Array]:
        """Return what `predict` gives to the chain: `x`, padded with zeros, and its `lengths`."""
        steps = self._inputs.encode(self._read(with_reading(data, **reading)))
        x, lengths = steps.padded(np.arange(len(steps)))
        return x.astype(np.int64) if self.chain.takes_tokens else x, lengths

    def predict(
        self,
        data: Data,
        *,
        plot: StrPath | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return a row for each text or sequence, in the data's order.

        Its columns are the text or id, `prediction`, that label's probability as `confidence`, and
        `p(LABEL)` for every label. Texts may also come as a list.
        """
        if plot is not None:
            raise InputError("--plot draws forecasts. For a classifier, use `twogate inspect`.")
        cases = self._read(with_reading(data, **reading))
        exact = self._probabilities(cases)
        rounded = exact.astype(np.float64).round(7)  # float32 has no more digits
        frame = pd.DataFrame(rounded, columns=[f"p({label})" for label in self.labels], copy=False)
        frame.insert(0, "confidence", rounded.max(axis=1))
        frame.insert(0, "prediction", self._classes.values().array.take(exact.argmax(axis=1)))
        name = str(cases.keys.name)
        frame.insert(0, f"{name}_" if name in frame else name, cases.keys.array)
        frame.index = cases.keys.index
        return frame

    def evaluate(self, data: Source, **reading: Any) -> dict[str, Any]:
        """Return `accuracy`, `macro_f1`, each label's figures and the commonest `confusions`."""
        cases = self._read(with_reading(data, **reading), labelled=True)
        metrics = self._classes.metrics(cases, self._probabilities(cases))
        return metrics | {"kind": self._inputs.kind}

    def _read(self, data: Data, labelled: bool = False) -> Cases:
        if isinstance(self._inputs, Texts) and is_ts_file(data):
            raise InputError(f"{data} holds numeric sequences, and this model classifies texts.")
        listed = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
        if isinstance(self._inputs, Texts) and listed:
            data = pd.Series(cast(Any, data), dtype=object).to_frame(self._inputs.column)
        label = self._classes.column if labelled else None
        cases = self._inputs.read(cast("Source", data), label, self._sheet)
        if labelled:
            cases = cases.labelled()
            self._classes.check(cases)
            if checksum_of(cases) == self._classes.learned:
                cases.table.note(
                    f"The model was trained on these {cases.noun}, so this score flatters it. Go "
                    "by the validation accuracy from training, or evaluate on new ones."
                )
        elif empty := int((cases.steps.lengths == 0).sum()):
            cases.table.note(f"Empty texts get a guess with little confidence: {empty:,} here.")
        cases.table.log_notes()
        return cases

    def _probabilities(self, cases: Cases) -> Array:
        probabilities = probabilities_of(self.chain, self._inputs.encode(cases))
        if not np.isfinite(probabilities).all():
            raise InputError(
                "The probabilities are not finite: the values are far beyond those of training, "
                "or the model's weights are damaged. Check the units, or train again."
            )
        return probabilities

    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        everything = self._read(data)
        filled = np.flatnonzero(everything.steps.lengths)
        if not len(filled):
            raise InputError(f"{everything.table.name}: every text is empty.")
        cases = everything[filled[evenly_spread(len(filled), most)]]
        x, lengths = self._inputs.encode(cases).padded(np.arange(len(cases)))
        labels = [self.labels[index] for index in self._probabilities(cases).argmax(axis=1)]
        if cases.spellings is None:
            shown = Examples(x, lengths, None, self.input_names, labels, available=len(filled))
        else:
            written = [cases.spellings[place] for place in cases.steps.values]
            tokens = [written[start:end] for start, end in pairwise(cases.steps.starts)]
            shown = Examples(x, lengths, tokens, None, labels, available=len(filled))
        return {"network": shown}

    def _to_stored(self) -> StoredTask:
        settings = {
            "kind": self._inputs.kind,
            "inputs": to_json(self._inputs),
            "labels": to_json(self._classes),
            "sheet": self._sheet,
            "report": self.report,
        }
        return StoredTask(self.task, {"network": self.chain}, settings)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        settings = stored.settings
        inputs: Any = from_json(_INPUTS[settings["kind"]], settings["inputs"])
        classes, report = from_json(Labels, settings["labels"]), dict(settings["report"])
        return cls(stored.chains["network"], inputs, classes, str(settings["sheet"]), report)

    def __repr__(self) -> str:
        return f"Classifier({self._inputs.kind}, {len(self.labels):,} labels)"


Model = Classifier
