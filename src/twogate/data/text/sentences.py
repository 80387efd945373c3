"""Sentences of words, with or without their tags."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from twogate.core.arrays import Array
from twogate.data.batching import Ragged

# A word, its tag or "", what its sentence is called, and its row in the source. A change of the
# third starts a new sentence.
Row = tuple[str, str, object, int]


@dataclass(frozen=True)
class Sentences:
    """Sentence i is `words[starts[i]:starts[i + 1]]`, and none is empty."""

    name: str  # of the source, for messages
    words: Array  # of str objects, as written
    tags: Array  # likewise, with "" for a word that has none
    starts: Array  # (sentences + 1,)
    ids: Array  # what the user calls each sentence; the parts of one that was cut share it
    rows: Array  # each word's, as a spreadsheet numbers them

    @classmethod
    def of_rows(cls, name: str, rows: Iterable[Row]) -> Self:
        words: list[str] = []
        tags: list[str] = []
        starts: list[int] = []
        ids: list[object] = []
        numbers: list[int] = []
        for word, tag, sentence, number in rows:
            if not ids or sentence != ids[-1]:
                starts.append(len(words))
                ids.append(sentence)
            words.append(sys.intern(word))  # a repeated word then costs only a pointer
            tags.append(sys.intern(tag))
            numbers.append(number)
        return cls(
            name,
            np.array(words, object),
            np.array(tags, object),
            np.array([*starts, len(words)]),
            np.fromiter(ids, object, len(ids)),
            np.array(numbers, np.int32),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array) -> Self:
        columns = self.words, self.tags, self.rows
        words, tags, numbers = (Ragged(each, self.starts).take(rows) for each in columns)
        ids = self.ids[rows]
        return type(self)(self.name, words.values, tags.values, words.starts, ids, numbers.values)

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def tagged(self) -> Array:
        """Whether each word has a tag."""
        return self.tags.astype(bool)

    def split(self, values: Array) -> list[list[str]]:
        """Each sentence's share of `values`, which has one for each word."""
        return [values[start:end].tolist() for start, end in pairwise(self.starts)]

    def cut_before(self, places: Array) -> Self:
        """Start further sentences at these words."""
        starts = np.union1d(self.starts, places)
        return replace(
            self,
            starts=starts,
            ids=self.ids[np.searchsorted(self.starts, starts[:-1], "right") - 1],
        )

    def cut_to(self, most: int) -> Self:
        """Cut each sentence of more than `most` words into equal parts."""
        lengths, places = self.lengths, [self.starts]
        for row in np.flatnonzero(lengths > most):
            parts = -(-lengths[row] // most)
            places.append(self.starts[row] + np.arange(parts) * lengths[row] // parts)
        return self.cut_before(np.concatenate(places))
