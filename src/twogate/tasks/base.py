"""What every trained task offers: networks, and the preprocessing around them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypedDict
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate._pickles import load_model
from twogate.core.arrays import Array, row_lengths, step_flags, within_lengths
from twogate.core.chain import Chain
from twogate.core.chain_stream import ChainStream
from twogate.data.messages import note
from twogate.formats.safetensors.model_file import StoredTask, to_bytes

if TYPE_CHECKING:
    import pandas as pd

    from twogate.data.tables import Source


class Scores(TypedDict):
    """A report's "standing": the error that training stops by, for comparing runs of one task."""

    metric: str  # its name, such as "error rate"; lower is better
    training: float  # on a sample of the training data, without dropout
    validation: float
    trivial: float  # on validation, of an answer that takes no network


class Place(NamedTuple):
    """Where a sequence is in the user's data."""

    name: str = ""  # its id, such as "engine 7"
    rows: ArrayLike = ()  # as a spreadsheet numbers them: one, or each step's, with 0 for none
    times: Sequence[str] = ()  # each step's own date or time


@dataclass(frozen=True)
class Examples:
    """The user's data as it enters one of a task's chains, with what a reader calls each part."""

    x: Array  # (batch, time, features), or tokens (batch, time); padded at the end
    lengths: Array  # (batch,)
    tokens: list[list[str]] | None = None  # each real step's text, as the user wrote it
    signals: list[str] | None = None  # the features' names, if they are the user's own columns
    labels: list[str] | None = None  # one for each sequence
    step_labels: list[list[str]] | None = None  # one for each real step
    state: Array | tuple[Array, Array] | None = None  # of the chain's first layer, if not zeros
    available: int = 0  # the sequences that the data holds, of which these may be a sample
    place: Callable[[int], Place] | None = None  # of a sequence; asked only of those that are drawn
    unscaled: Array | None = None  # `x` in the user's units, if those differ
    notes: Sequence[str] = ()  # what a reader of the report must know


class TaskModel(ABC):
    """A trained model that reads the user's own kind of data. Using it needs no PyTorch.

    `task` is its task's name, and `report` what training measured.
    """

    # Members with an underscore are for the rest of the package, and no promise to users.
    task: ClassVar[str]  # its name in commands and files
    _why_no_chain: ClassVar[str] = ""  # for refusing to export it, if the usual reason is not so
    report: dict[str, Any]  # what training measured, as JSON values

    @abstractmethod
    def evaluate(self, data: Source, **reading: Any) -> dict[str, Any]:
        """Score the model on a file or dataframe, and return the metrics."""

    @abstractmethod
    def predict(
        self,
        data: Source,
        *,
        plot: StrPath | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return the predictions for a file or dataframe; with `plot`, draw them to that file.

        Here and in `evaluate`, `reading` takes the options that say how a table is read, such as
        `encoding`, `sheet` and `decimal`.
        """

    @abstractmethod
    def _examples(self, data: Source, *, most: int) -> dict[str, Examples]:
        """Encode at most `most` sequences, spread evenly over the data, which needs no labels.

        The keys name those of `_to_stored().chains` that are recurrent, the main one first.
        """

    @abstractmethod
    def _to_stored(self) -> StoredTask:
        """Return all that a model file holds."""

    @classmethod
    @abstractmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        """Undo `_to_stored`. Damaged settings raise ValueError, TypeError or LookupError."""

    def _with_each_chain(self, change: Callable[[Chain], Chain]) -> Self:
        """Return a model with the same preprocessing and other weights."""
        stored = self._to_stored()
        chains = {name: change(chain) for name, chain in stored.chains.items()}
        return self._from_stored(replace(stored, chains=chains))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a model file, whose format is stable. Users may add anything to a report."""
        stored = self._to_stored()
        content = to_bytes(replace(stored, settings=stored.settings | {"report": {}}))
        own = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return load_model, (content,), {name: own[name] for name in own.keys() - {"chain"}}


class ChainModel(TaskModel):
    """A task whose whole network is one chain, so that it runs on arrays, streams and exports."""

    chain: Chain  # from encoded, unscaled inputs to outputs in the data's own units

    @property
    @abstractmethod
    def input_names(self) -> list[str]:
        """The encoded columns that the chain takes, in order."""

    @property
    @abstractmethod
    def output_names(self) -> list[str]:
        """The chain's outputs, in order."""

    def __call__(
        self, x: ArrayLike, lengths: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Array:
        """Run the chain on encoded arrays.

        The first call with an input far outside those of training gives a note.
        """
        y = self.chain(x, lengths, mask)
        if self not in _NOTED and not self.chain.takes_tokens:
            self._note_once(_real_steps(np.asarray(x), lengths, mask))
        return y

    def stream(self, batch: int | None = None) -> ChainStream:
        """Start a stream of encoded rows through the chain."""
        return self.chain.stream(batch)

    def _far_outside(self, steps: Array) -> str | None:
        """The note on encoded steps (steps, features) that are unlike those of training."""
        return None

    def _note_once(self, steps: Array) -> None:
        if self not in _NOTED and steps.size and (text := self._far_outside(steps)):
            _NOTED.add(self)
            note(text)


_NOTED: WeakSet[ChainModel] = WeakSet()  # a loop of calls would repeat the note


def _real_steps(x: Array, lengths: ArrayLike | None, mask: ArrayLike | None) -> Array:
    """The steps (steps, features) that a chain's call with these arguments does not skip."""
    batched = x.ndim == 3
    x = x if batched else x[None]
    flags = step_flags(mask, "mask", x.shape[:2], batched)
    real = within_lengths(flags, row_lengths(lengths, x.shape[:2], batched), x.shape[1])
    return x.reshape(-1, x.shape[-1]) if real is None else x[real]
