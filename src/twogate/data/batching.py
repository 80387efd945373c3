"""Sequences of unequal length: kept end to end, and batched with others of about their length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from twogate.core.arrays import Array

_POOL = 32  # batches sorted together: more would pad less, and mix the data less


@dataclass(frozen=True)
class Ragged:
    """Sequence i is `values[starts[i]:starts[i + 1]]`, so memory follows the real steps alone."""

    values: Array  # (steps, ...)
    starts: Array  # (sequences + 1,)

    @classmethod
    def of_lengths(cls, values: Array, lengths: Sequence[int] | Array) -> Ragged:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def of_tokens(cls, sequences: Sequence[Sequence[int]]) -> Ragged:
        values = np.fromiter(chain.from_iterable(sequences), np.int32)
        return cls.of_lengths(values, [len(sequence) for sequence in sequences])

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def take(self, rows: Array) -> Ragged:
        """These sequences, in this order."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        shift = np.repeat(self.starts[rows] - (np.cumsum(lengths) - lengths), lengths)
        return Ragged.of_lengths(self.values[shift + np.arange(len(shift))], lengths)

    def padded(self, rows: Array) -> tuple[Array, Array]:
        """These sequences as (batch, time, ...) with zeros after their ends, and their lengths.

        There is at least one step, even if all are empty.
        """
        first = self.starts[rows]
        lengths = self.starts[rows + 1] - first
        steps = np.arange(lengths.max(initial=1))
        real = steps < lengths[:, None]
        batch = np.zeros((*real.shape, *self.values.shape[1:]), self.values.dtype)
        batch[real] = self.values[(first[:, None] + steps)[real]]
        return batch, lengths


def training_batches(lengths: Array, size: int, rng: np.random.Generator) -> list[Array]:
    """One shuffled epoch of indices into `lengths`, in batches of about equal lengths."""
    order = rng.permutation(len(lengths))
    pools = np.arange(len(order)) // (size * _POOL)
    order = order[np.lexsort((lengths[order], pools))]
    batches = np.split(order, np.arange(size, len(order), size))
    return [batches[index] for index in rng.permutation(len(batches))]


def within_steps(batches: Iterable[Array], lengths: Array, most: int) -> list[Array]:
    """Cut each batch that has over `most` steps, with its padding, into equal parts."""
    parts = ((rows, -(-len(rows) * int(lengths[rows].max(initial=1)) // most)) for rows in batches)
    return [part for rows, count in parts for part in np.array_split(rows, min(count, len(rows)))]


def prediction_batches(lengths: Array, most_steps: int = 16_384) -> list[Array]:
    """Indices into `lengths`, longest first. A padded batch has one row, or `most_steps`."""
    order, batches = np.argsort(-lengths, kind="stable"), []
    while len(order):
        rows = max(1, most_steps // max(1, int(lengths[order[0]])))
        batches.append(order[:rows])
        order = order[rows:]
    return batches


def evenly_spread(count: int, most: int) -> Array:
    """At most `most` indices below `count`, in order."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)
