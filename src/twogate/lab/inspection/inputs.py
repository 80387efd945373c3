"""What a reader knows of the sequences that a layer ran on: signals, tokens, labels and marks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twogate.core.arrays import Array, numbers, step_flags
from twogate.errors import InputError
from twogate.tasks.base import Place

Marks = ArrayLike | str | Mapping[str, ArrayLike]


class StepTexts(NamedTuple):
    """A text for each step."""

    ids: Array  # (batch, time), into `names`; -1 where there is none
    names: list[str]


@dataclass(frozen=True)
class Inputs:
    rows: Array  # (batch,), each sequence's number in the user's data
    signals: Array | None = None  # (batch, time, features)
    signal_names: list[str] = field(default_factory=list)
    tokens: StepTexts | None = None
    labels: StepTexts | None = None
    labels_vary: bool = False  # whether they belong to steps, and not to whole sequences
    marks: dict[str, Array] = field(default_factory=dict)  # each (batch, time)
    place: Callable[[int], Place] | None = None  # takes one of `rows`

    def part(self, rows: Array, stop: int) -> "Inputs":
        def cut(coded: StepTexts | None) -> StepTexts | None:
            return coded and coded._replace(ids=coded.ids[rows, :stop])

        return replace(
            self,
            rows=self.rows[rows],
            signals=None if self.signals is None else self.signals[rows, :stop],
            tokens=cut(self.tokens),
            labels=cut(self.labels),
            marks={name: flags[rows, :stop] for name, flags in self.marks.items()},
        )


@dataclass
class Annotations:
    """What the caller said of the data. Each part goes to the layers whose steps it fits."""

    marks: Marks | None = None
    tokens: Sequence[Any] | None = None
    labels: Sequence[Any] | None = None
    signals: Sequence[str] | None = None
    _fitted: set[str] = field(default_factory=set)
    _shapes: dict[str, None] = field(default_factory=dict)
    _names: dict[str, None] = field(default_factory=dict)

    def fit(self, x: Array, mask: Array, calls: Array | None = None) -> Inputs:
        """For `x` (batch, time, features), or token ids (batch, time).

        `calls` (batch, time) numbers the call of each step, where there were several.
        """
        self._shapes[f"{len(mask):,} x {mask.shape[1]:,}"] = None
        tokens = None if self.tokens is None else _per_step(self.tokens, "tokens", mask, calls)
        labels, vary = self._labels(mask, calls)
        named = x.ndim == 3 and self.signals is not None and len(self.signals) == x.shape[2]
        found = {"tokens": tokens, "labels": labels, "signals": named}
        self._fitted |= {name for name, value in found.items() if value}
        inputs = Inputs(np.arange(len(mask)), tokens=tokens, labels=labels, labels_vary=vary)
        if x.ndim == 2 and not tokens:
            ids, inverse = np.unique(np.where(mask, x, 0).astype(np.int64), return_inverse=True)
            inverse = inverse.reshape(x.shape)  # NumPy 1 flattens it
            inputs = replace(inputs, tokens=StepTexts(inverse, list(map(str, ids))))
        names = [f"input {index}" for index in range(x.shape[2])] if x.ndim == 3 else []
        names = list(map(str, self.signals)) if named and self.signals is not None else names
        if names and (named or not tokens):
            inputs = replace(inputs, signals=x, signal_names=names)
        return replace(inputs, marks=self._marks(x, names, mask, calls))

    def check_fitted(self) -> None:
        """Refuse whatever no layer could use."""
        if isinstance(self.marks, str) and self.marks not in self._fitted:
            raise InputError(
                f"marks names the input {self.marks!r}, and the inputs are "
                f"{', '.join(list(self._names)[:12]) or 'tokens'}. Name one, or give flags."
            )
        if self.signals is not None and "signals" not in self._fitted:
            raise InputError(f"signals needs a name for each feature, got {len(self.signals)}.")
        texts = {"tokens": self.tokens, "labels": self.labels}
        for name, value in (texts | self._flags()).items():
            if value is not None and name not in self._fitted:
                also = ", or one per sequence" if name == "labels" else ""
                raise InputError(
                    f"Expected {name} with one entry per step{also}. The sequences x steps are "
                    f"{' and '.join(self._shapes)}, and what was given has {_outline(value)}."
                )

    def _labels(self, mask: Array, calls: Array | None) -> tuple[StepTexts | None, bool]:
        if self.labels is None:
            return None, False
        labels = _listed(self.labels, "labels")
        by_call = calls is not None and len(labels) == calls.max() + 1 and calls[0].any()
        if len(labels) == len(mask) and not by_call and not any(map(_is_row, labels)):
            codes: dict[str, int] = {}
            ids = np.array([codes.setdefault(str(label), len(codes)) for label in labels])
            return StepTexts(np.broadcast_to(ids[:, None], mask.shape), list(codes)), False
        return _per_step(labels, "labels", mask, calls), True

    def _flags(self) -> dict[str, Any]:
        if isinstance(self.marks, Mapping):
            return {f"marks {name!r}": flags for name, flags in self.marks.items()}
        return {} if self.marks is None or isinstance(self.marks, str) else {"marks": self.marks}

    def _marks(
        self, x: Array, names: list[str], mask: Array, calls: Array | None
    ) -> dict[str, Array]:
        self._names |= dict.fromkeys(names)
        if isinstance(self.marks, str):
            for index, name in enumerate(names):
                if self.marks.casefold() in (name.casefold(), str(index)):
                    self._fitted.add(self.marks)
                    return {f"steps where {name} is not 0": x[..., index] != 0}
        found = {}
        kinds = list(self.marks) if isinstance(self.marks, Mapping) else ["marked"]
        for kind, (name, value) in zip(kinds, self._flags().items(), strict=False):
            flags = step_flags(value, name, numbers(value, name).shape, batched=True)
            assert flags is not None
            if calls is not None and flags.shape == (calls.max() + 1,):
                flags = flags[calls]
            if flags.shape in (mask.shape, mask.shape[1:]):
                self._fitted.add(name)
                found[f"{kind} steps"] = np.broadcast_to(flags, mask.shape)
        return found


def _is_row(value: object) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def _listed(values: Any, name: str) -> list[Any]:
    try:
        return list(values.tolist() if hasattr(values, "tolist") else values)
    except TypeError as error:
        raise InputError(f"{name} must be a list, got {type(values).__name__}.") from error


def _per_step(values: Any, name: str, mask: Array, calls: Array | None) -> StepTexts | None:
    """Rows of texts, each for all of a sequence's steps or for its real ones. None if no fit."""
    rows = _listed(values, name)
    codes: dict[str, int] = {}

    def code(row: Any) -> Array:
        return np.array([codes.setdefault(str(t), len(codes)) for t in _listed(row, name)], int)

    if not any(map(_is_row, rows)):
        if calls is not None and len(rows) == calls.max() + 1:
            return StepTexts(code(rows)[calls], list(codes))
        if len(mask) == 1 and (len(rows) != 1 or mask.size == 1):  # or else rows of characters
            rows = [rows]
    if len(rows) != len(mask):
        return None
    ids = np.full(mask.shape, -1)
    for target, real, row in zip(ids, mask, map(code, rows), strict=True):
        if len(row) == len(real):
            target[:] = row
        elif len(row) == real.sum():
            target[real] = row
        else:
            return None
    return StepTexts(ids, list(codes))


def _outline(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"shape {tuple(value.shape)}"
    sizes = sorted({len(row) for row in value if _is_row(row)}) if _is_row(value) else []
    count = len(value) if hasattr(value, "__len__") else 1
    return f"{count:,} rows of {sizes[0]:,} to {sizes[-1]:,}" if sizes else f"{count:,} entries"
