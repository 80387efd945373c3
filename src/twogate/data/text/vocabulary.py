"""Numbers for tokens."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from twogate.core.arrays import Array
from twogate.data.batching import Ragged

PADDING, UNKNOWN = 0, 1
FIRST = 2  # the id of tokens[0]


@dataclass(frozen=True)
class Vocabulary:
    """Token i has the id `FIRST + i`, and any other is `UNKNOWN`. Its length counts all ids."""

    tokens: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.tokens):
            raise ValueError("a vocabulary repeats a token")

    @classmethod
    def of_counts(
        cls, counts: Mapping[str, int], least: int = 1, most: int | None = None
    ) -> Vocabulary:
        """The `most` commonest of the tokens met `least` times. Ties go by spelling."""
        kept = sorted(token for token, count in counts.items() if count >= least)
        kept.sort(key=counts.__getitem__, reverse=True)
        return cls(tuple(kept[:most]))

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens, FIRST)}

    def __len__(self) -> int:
        return FIRST + len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self.ids

    def lookup(self, tokens: Iterable[str]) -> Array:
        """The int32 id of each token."""
        return np.fromiter(map(self.ids.get, tokens, repeat(UNKNOWN)), np.int32)

    def encode(self, sequences: Sequence[Sequence[str]]) -> Ragged:
        """The ids of each sequence. A string is a sequence of its characters."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return Ragged.of_lengths(self.lookup(chain.from_iterable(sequences)), lengths)

    def decode(self, ids: Iterable[int], unknown: str = "<unk>") -> list[str]:
        """The tokens for `ids`, leaving out padding."""
        return [self.tokens[i - FIRST] if i >= FIRST else unknown for i in ids if i != PADDING]
