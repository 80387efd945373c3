"""One side of a translation: text as characters or tokens, and those as numbers."""

from __future__ import annotations

import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Literal

import numpy as np

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.text.vocabulary import Vocabulary

Unit = Literal["characters", "tokens"]
Case = Literal["upper", "lower", "mixed"]

MOST_SYMBOLS = 1000  # in one text: attention's work grows with the product of the two lengths
_MOST_KINDS = 20_000  # in a vocabulary
_CASES: tuple[Case, ...] = ("upper", "lower")


def split(text: str, unit: Unit) -> Sequence[str]:
    return text.split() if unit == "tokens" else text


def find_unit(texts: Sequence[str]) -> Unit:
    """Tokens for a closed set such as phonemes, and for sentences whose words recur.

    Names, dates and codes may have spaces too, but their parts are new too often.
    """
    if 2 * sum(" " in text for text in texts) < len(texts):
        return "characters"
    counts = Counter(chain.from_iterable(map(str.split, texts)))
    novel = sum(count == 1 for count in counts.values()) / counts.total()
    tokens_each = counts.total() / len(texts)
    closed = novel < (0.1 if len(counts) <= 200 else 0.02)
    return "tokens" if closed or (tokens_each >= 4.5 and novel < 0.3) else "characters"


@dataclass(frozen=True)
class Symbols:
    unit: Unit
    case: Case  # that of every training text, to which other input is brought
    vocabulary: Vocabulary

    @classmethod
    def of_texts(cls, texts: Sequence[str], unit: Unit, rare_as_unknown: bool = False) -> Symbols:
        """With `rare_as_unknown`, a large vocabulary's rarest symbols teach the unknown one."""
        counts = Counter(chain.from_iterable(split(text, unit) for text in texts))
        least = 2 if rare_as_unknown and sum(n > 1 for n in counts.values()) > 1000 else 1
        cases = [case for case in _CASES if all(getattr(t, case)() == t for t in texts)]
        vocabulary = Vocabulary.of_counts(counts, least, _MOST_KINDS)
        return cls(unit, cases[0] if cases else "mixed", vocabulary)

    def split(self, text: str) -> Sequence[str]:
        return split(text, self.unit)

    def lengths(self, texts: Sequence[str]) -> Array:
        return np.fromiter((len(self.split(text)) for text in texts), np.int64, len(texts))

    def recase(self, text: str) -> str:
        return text if self.case == "mixed" else str(getattr(text, self.case)())

    def nearest(self, symbol: str) -> str:
        """The symbol, or else a known one that differs in case, accents or end punctuation."""
        if symbol in self.vocabulary:
            return symbol
        decomposed = unicodedata.normalize("NFKD", symbol.replace("\u2019", "'"))
        plain = "".join(c for c in decomposed if not unicodedata.combining(c))
        forms = (symbol, symbol.strip(string.punctuation), plain, plain.strip(string.punctuation))
        spellings = (s for f in forms for s in (f, f.lower(), f.upper(), f.capitalize()))
        return next(filter(self.vocabulary.__contains__, spellings), symbol)

    def encode(self, texts: Sequence[str]) -> Ragged:
        """The ids of each text's first `MOST_SYMBOLS`."""

        def pieces() -> Iterable[Sequence[str]]:  # made twice, which spares a string per symbol
            return (self.split(self.recase(text))[:MOST_SYMBOLS] for text in texts)

        ids = self.vocabulary.lookup(map(cache(self.nearest), chain.from_iterable(pieces())))
        return Ragged.of_lengths(ids, np.fromiter(map(len, pieces()), np.int64))

    def decode(self, ids: Iterable[int]) -> str:
        return (" " if self.unit == "tokens" else "").join(self.vocabulary.decode(ids))

    def covers(self, text: str) -> bool:
        """Whether most of the text's symbols are known."""
        known = [symbol in self.vocabulary for symbol in self.split(text)]
        return 2 * sum(known) > len(known)
