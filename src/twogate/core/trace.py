"""The gates and states of one call."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.weights import Stack


class TracedCall(NamedTuple):
    """The call that a trace came from, as copies that always have a batch axis."""

    weights: Stack | None  # None if they alone would not repeat it, as under recurrent dropout
    directions: int
    x: Array  # (batch, time, features)
    state: tuple[Array, ...]  # the initial h, and c for an LSTM: (layers * directions, batch, size)
    starts: Array | None  # (batch, time)

    def rows(self, index: Array | list[int]) -> "TracedCall":
        return self._replace(
            x=self.x[index],
            state=tuple(part[:, index] for part in self.state),
            starts=None if self.starts is None else self.starts[index],
        )


class Trace(Mapping[str, Array]):
    """Maps a gate's name, or "state", to an array (layers * directions, batch, time, hidden).

    A GRU has "reset", "update", "candidate" and "state"; an LSTM "input", "forget", "candidate",
    "output", "cell" and "state"; a plain RNN "candidate" and "state", which are equal. One
    sequence has no batch axis. Both directions are aligned with the input's time. Skipped steps
    hold zeros, and `mask` (batch, time) is true at the real ones.
    """

    def __init__(
        self, cell: Cell, arrays: Mapping[str, Array], mask: Array, origin: TracedCall
    ) -> None:
        self._cell = cell
        self.mask = mask
        self._origin = origin
        self._arrays = dict(arrays)

    @classmethod
    def _from_record(
        cls, cell: Cell, hidden: int, record: Array, state: Array, mask: Array, origin: TracedCall
    ) -> "Trace":
        """Views of a kernel's `record`, whose last axis holds the traced values side by side."""
        planes = {
            name: record[..., index * hidden : (index + 1) * hidden]
            for index, name in enumerate(cell.spec.traced)
        }
        return cls(cell, {**planes, "state": state}, mask, origin)

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            raise KeyError(f"This trace has {', '.join(self._arrays)}; it has no {name!r}.")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Trace({', '.join(self._arrays)}; shape {self['state'].shape})"
