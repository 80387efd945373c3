"""What is classified: texts or numeric sequences, as read from the user's data."""

from __future__ import annotations

import hashlib
import unicodedata
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.tables import Table
from twogate.errors import InputError


@dataclass(frozen=True)
class Cases:
    table: Table  # for its name and its notes
    keys: pd.Series  # each one's text or id, under its column's name
    steps: Ragged  # float32 (steps, features); for texts, places in `spellings`
    labels: Array  # "" where there is none
    spellings: tuple[str, ...] | None = None  # every distinct word, if these are texts

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def noun(self) -> str:
        return "sequences" if self.spellings is None else "texts"

    def __getitem__(self, rows: Array) -> Cases:
        steps = self.steps.take(rows)
        return replace(self, keys=self.keys.iloc[rows], steps=steps, labels=self.labels[rows])

    def labelled(self) -> Cases:
        """Those that have a label."""
        rows = np.flatnonzero(self.labels != "")
        if not len(rows):
            raise InputError(f"{self.table.name} has no labels. Only `predict` works without them.")
        if len(rows) == len(self):
            return self
        self.table.note(f"Left out {len(self) - len(rows):,} of the {self.noun}: no label.")
        return self[rows]

    def fingerprints(self) -> Array:
        """A number for each, which duplicates share. Case, spacing and typography do not count."""
        values = self.steps.values
        if self.spellings is not None:
            values = _hashed([folded(word).encode() for word in self.spellings])[values]
        return _hashed([values[start:end].tobytes() for start, end in pairwise(self.steps.starts)])


def folded(spelling: str) -> str:
    plain = unicodedata.normalize("NFKC", spelling).casefold()
    return plain.replace("\u2019", "'").replace(" ", "") or spelling


def _hashed(contents: list[bytes]) -> Array:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")
