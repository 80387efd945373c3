"""A trained classifier or regressor: reading cases, answering them, and storing itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Embedding
from twogate.data.batching import Ragged, evenly_spread, prediction_batches
from twogate.data.reading import with_reading
from twogate.data.series.arrays import Sequences, by_name, holds_texts, is_arrays
from twogate.data.series.ts_files import is_ts_file
from twogate.data.tables import Source
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import ChainModel, Examples, Place
from twogate.tasks.ranges import ValueRange, first_beyond
from twogate.tasks.settings import from_json, to_json
from twogate.tasks.supervised.cases import Cases, TargetColumns
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts

Data: TypeAlias = "Source | ArrayLike | tuple[ArrayLike, ArrayLike]"

_INPUTS: dict[str, type[Texts] | type[Signals]] = {kind.kind: kind for kind in (Texts, Signals)}
_STEPS_AT_ONCE = 16_384


class Targets(Protocol):
    """What a model answers: labels, or quantities."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the chain's outputs."""

    @property
    def learned(self) -> int:
        """A checksum of the cases that training had."""

    def columns(self, per_step: bool) -> TargetColumns: ...

    def check(self, cases: Cases) -> None:
        """Refuse targets that cannot be scored."""

    def coded(self, cases: Cases) -> Array:
        """The targets as float64 (rows, targets), with NaN where there is none."""

    def metrics(self, cases: Cases, outputs: Array) -> dict[str, Any]: ...

    def frame(self, outputs: Array) -> pd.DataFrame:
        """The columns that `predict` gives."""


TargetsT = TypeVar("TargetsT", bound=Targets)


def outputs_of(chain: Chain, steps: Ragged) -> Array:
    """A row for each sequence, or for each step. Batches hold sequences of about equal lengths."""
    per_step = chain.returns_sequences
    result = np.empty(
        (len(steps.values if per_step else steps), chain.output_size or 0), chain.dtype
    )
    causal = not any(layer.bidirectional for layer in chain.layers)
    for rows in prediction_batches(steps.lengths, _STEPS_AT_ONCE):
        x, lengths = steps.padded(rows)
        if not per_step:
            result[rows] = chain(x, lengths)
        elif causal and x.shape[1] > _STEPS_AT_ONCE:  # one record, whose states need not be kept
            stream, own = chain.stream(), result[steps.starts[rows[0]] :]
            for start in range(0, x.shape[1], _STEPS_AT_ONCE):
                y = stream.process(x[0, start : start + _STEPS_AT_ONCE])
                own[start : start + len(y)] = y
        else:
            real = np.arange(x.shape[1]) < lengths[:, None]
            places = steps.starts[rows, None] + np.arange(x.shape[1])
            result[places[real]] = chain(x, lengths)[real]
    return result


@dataclass(frozen=True, eq=False, repr=False)
class SupervisedModel(ChainModel, Generic[TargetsT]):
    """One chain, from a text's tokens or a sequence's unscaled steps to its answers."""

    _stored_targets: ClassVar[tuple[str, type[Any]]]  # their key in a file's settings, and class
    chain: Chain
    _inputs: Texts | Signals
    _targets: TargetsT
    _sheet: str = ""  # of the workbook that it was trained on
    report: dict[str, Any] = field(default_factory=dict)
    _ranges: ValueRange | None = None  # of the measurements; older files lack them

    def __post_init__(self) -> None:
        chain, first = self.chain, self.chain.stages[0]
        if isinstance(self._inputs, Texts):
            tokens = len(self._inputs.vocabulary)
            fits = isinstance(first, Embedding) and first.weight.shape[0] == tokens
            fits = fits and not self.per_step
        else:
            fits = chain.input_size == len(self.input_names)
            if ranges := self._ranges:
                fits &= len(ranges.low) == len(ranges.high) == len(self._inputs.measurements)
        if not fits or chain.output_size != len(self.output_names):
            raise InputError(f"{chain!r} does not fit the inputs and the outputs of {self!r}.")

    @property
    def per_step(self) -> bool:
        """Whether it answers each step, or each sequence as a whole."""
        return self.chain.returns_sequences

    @property
    def input_names(self) -> list[str]:
        return self._inputs.names

    @property
    def output_names(self) -> list[str]:
        return list(self._targets.names)

    def __call__(
        self, x: ArrayLike, lengths: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Any:
        """Run the chain on what `encode` makes, or on X as `train` takes it: also texts or a list.

        Per step, a list of unequal sequences gives a list.
        """
        if isinstance(x, pd.DataFrame) and isinstance(self._inputs, Signals):
            x = by_name(x, self.input_names).to_numpy()
        plain = lengths is not None or mask is not None or not is_arrays(x)
        if not plain and isinstance(self._inputs, Texts) and holds_texts(x):
            return self._like_y(self._outputs(self._read((x, None))))
        if plain or isinstance(self._inputs, Texts) or self._is_encoded(x):
            return self._like_y(super().__call__(x, lengths, mask))
        cases = self._read((x, None), called=True)
        self._note_once(cases.steps.values)
        outputs = self._like_y(self._outputs(cases))
        return Sequences.of(x, len(self.input_names)).like_x(outputs, self.per_step)

    def encode(self, data: Data, **reading: Any) -> tuple[Array, Array]:
        """Return what `predict` gives to the chain: `x`, padded with zeros, and its `lengths`."""
        steps = self._inputs.encode(self._read(with_reading(data, **reading)))
        x, lengths = steps.padded(np.arange(len(steps)))
        return x.astype(np.int64) if self.chain.takes_tokens else x, lengths

    def predict(self, data: Data, *, plot: StrPath | None = None, **reading: Any) -> pd.DataFrame:
        """Return a row for each text, sequence or step of a table or of X, in the data's order.

        After the text, or the id and any time, comes the `prediction`. A classifier adds that
        label's probability as `confidence`, and `p(LABEL)` for every label. Several targets each
        have a `prediction(TARGET)`.
        """
        if plot is not None:
            raise InputError("--plot draws forecasts. For this model, use `twogate inspect`.")
        cases = self._read(with_reading(data, **reading))
        outputs, keys = self._outputs(cases), cases.keys.to_frame()
        if cases.step_keys is not None and cases.rows is not None:
            outputs, keys = outputs[np.argsort(cases.rows)], cases.step_keys
        elif cases.per_step:
            keys = keys.iloc[cases.owners].reset_index(drop=True)
            keys["step"] = np.arange(len(keys)) - cases.steps.starts[cases.owners]
        frame = self._targets.frame(outputs)
        for place, (name, cells) in enumerate(keys.items()):
            frame.insert(place, f"{name}_" if name in frame else str(name), cells.array)
        frame.index = keys.index
        return frame

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Score the model on a table or on (X, y).

        A classifier gives `accuracy`, `macro_f1`, each label's figures and the commonest
        `confusions`; a regressor `rmse`, `mae` and `r2`, in all and for each of its `targets`.
        """
        cases = self._read(with_reading(data, **reading), scored=True)
        metrics = self._targets.metrics(cases, self._outputs(cases))
        return metrics | {"kind": "steps" if self.per_step else self._inputs.kind}

    def _like_y(self, outputs: Array) -> Array:
        return outputs

    def _is_encoded(self, x: Any) -> bool:
        """Whether the chain can take `x` as it is. Only unnamed channels have their gaps filled."""
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "fiub" or x.ndim < 2:
            return False
        assert isinstance(self._inputs, Signals)
        if x.ndim == 2 and len(self.input_names) == 1 < x.shape[1]:
            return False
        return not (self._inputs.is_unnamed and np.isnan(x).any())

    def _read(self, data: Any, scored: bool = False, called: bool = False) -> Cases:
        if isinstance(self._inputs, Texts) and is_ts_file(data):
            raise InputError(f"{data} holds numeric sequences, and this model reads texts.")
        wanted = self._targets.columns(self.per_step)
        cases = self._inputs.read(
            data, wanted if scored else wanted._replace(names=()), self._sheet
        )
        if scored:
            cases = cases.with_targets()
            self._targets.check(cases)
            if cases.checksum() == self._targets.learned:
                cases.table.note(
                    f"The model was trained on these {cases.noun}, so this score flatters it. Go "
                    "by the validation score from training, or evaluate on new ones."
                )
        elif empty := int((cases.steps.lengths == 0).sum()):
            cases.table.note(f"Empty texts get a guess with little confidence: {empty:,} here.")
        if not called and (far := self._far_outside(cases.steps.values)):
            cases.table.note(far)
        cases.table.log_notes()
        return cases

    def _far_outside(self, steps: Array) -> str | None:
        if not (ranges := self._ranges) or isinstance(self._inputs, Texts):
            return None
        names = [column.name for column in self._inputs.measurements]
        found = first_beyond(steps[:, : len(names)], *ranges.widened(), names)
        return found and ranges.describe(*found, "answers")

    def _outputs(self, cases: Cases) -> Array:
        outputs = outputs_of(self.chain, self._inputs.encode(cases))
        if not np.isfinite(outputs).all():
            raise InputError(
                "The outputs are not finite: the values are far beyond those of training, "
                "or the model's weights are damaged. Check the units, or train again."
            )
        return outputs

    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        everything = self._read(data)
        filled = np.flatnonzero(everything.steps.lengths)
        if not len(filled):
            raise InputError(f"{everything.table.name}: every text is empty.")
        chosen = filled[evenly_spread(len(filled), most)]
        cases, place = everything[chosen], everything.place or (lambda n: Place(f"sequence {n}"))
        x, lengths = self._inputs.encode(cases).padded(np.arange(len(cases)))

        def by_case(texts: list[str]) -> list[list[str]]:
            return [texts[start:end] for start, end in pairwise(cases.steps.starts)]

        shown: dict[str, Any] = {"signals": self.input_names}
        if cases.spellings is not None:
            shown = {"tokens": by_case([cases.spellings[place] for place in cases.steps.values])}
        if labels := self._predicted_labels(cases):
            shown |= {"step_labels": by_case(labels)} if self.per_step else {"labels": labels}
            shown["notes"] = ["The labels are the model's own predictions."]
        shown["place"] = lambda number: place(int(chosen[number]))
        return {"network": Examples(x, lengths, **shown, available=len(filled))}

    @abstractmethod
    def _predicted_labels(self, cases: Cases) -> list[str]:
        """What to call each case or step when it is inspected; nothing if it has no label."""

    def _to_stored(self) -> StoredTask:
        settings = {
            "kind": self._inputs.kind,
            "inputs": to_json(self._inputs),
            self._stored_targets[0]: to_json(self._targets),
            "sheet": self._sheet,
            "report": self.report,
        }
        hints = {"ranges": to_json(self._ranges)} if self._ranges else {}
        version = 2 if getattr(self._inputs, "magnitudes", ()) else 1
        return StoredTask(self.task, {"network": self.chain}, settings, version, hints)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        settings: Mapping[str, Any] = stored.settings
        inputs: Any = from_json(_INPUTS[settings["kind"]], settings["inputs"])
        key, kind = cls._stored_targets
        targets, report = from_json(kind, settings[key]), dict(settings["report"])
        ranges = from_json(ValueRange, hint) if (hint := stored.hints.get("ranges")) else None
        return cls(
            stored.chains["network"], inputs, targets, str(settings["sheet"]), report, ranges
        )
