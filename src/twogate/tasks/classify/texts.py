"""Texts as a classifier's input: a token for each word, whether training met it or not."""

from __future__ import annotations

import math
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.files import read_lines
from twogate.data.tables import Source, Table, as_written, fold, read_table
from twogate.data.tables.delimited import possible_names
from twogate.data.text.vocabulary import UNKNOWN, Vocabulary
from twogate.data.text.words import words
from twogate.tasks.classify.cases import Cases, folded

MOST_WORDS = 5_000  # read of one text
_MOST_TOKENS = 30_000
_LEAST_OF_A_KIND = 10  # distinct words behind a token such as "Xx -ing"
_LEAST_STEM, _STEM_SHARE = 4, 0.6  # what an unseen word must share with the one that stands for it
_LONGEST_STEMMED = 40


@dataclass(frozen=True)
class Texts:
    """The vocabulary has words in lower case, and kinds of word, which have a space in them."""

    kind: ClassVar[str] = "texts"
    column: str
    vocabulary: Vocabulary

    @property
    def names(self) -> list[str]:
        return ["token"]

    def read(self, data: Source, label: str | None, usual_sheet: str) -> Cases:
        table = None if label else _lines_of(data, self.column)
        if table is None:
            expect = [self.column, label] if label else [self.column]
            table = read_table(data, expect=expect, usual_sheet=usual_sheet, texts=True)
        cells = table.cells[table.find(self.column)]
        texts = as_written(cells).rename(self.column)
        texts.index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(texts))
        spellings, steps = _split(texts.tolist())
        if cut := int((steps.lengths == MOST_WORDS).sum()):
            table.note(f"Read only the first {MOST_WORDS:,} words of {cut:,} of the texts.")
        labels = as_written(table.cells[table.find(label)]) if label else [""] * len(texts)
        return Cases(table, texts, steps, np.array(labels, object), spellings)

    def fitted(self, cases: Cases) -> Texts:
        """Take the vocabulary from these texts."""
        counts, kinds = Counter[str](), Counter[str]()
        for spelling, count in spelling_counts(cases).items():
            counts[folded(spelling)] += count
            kinds.update(kinds_of(spelling))
        common = Vocabulary.of_counts(counts, most=_MOST_TOKENS).tokens
        others = Vocabulary.of_counts(kinds, _LEAST_OF_A_KIND, _MOST_TOKENS // 10).tokens
        return replace(self, vocabulary=Vocabulary(common + others))

    def encode(self, cases: Cases) -> Ragged:
        return Ragged(self.tokens(cases.spellings or ())[cases.steps.values], cases.steps.starts)

    def encode_text(self, text: str) -> Array:
        return self.tokens(_first_words(text))

    def tokens(self, spellings: Iterable[str]) -> Array:
        """Each word's own token; or else that of a word with its stem, or of its kind."""
        ids = self.vocabulary.ids
        return np.array(
            [ids.get(folded(s)) or self._relative(folded(s)) or self.kind_of(s) for s in spellings],
            np.int32,
        )

    def kind_of(self, spelling: str) -> int:
        ids = self.vocabulary.ids
        return next((ids[kind] for kind in kinds_of(spelling) if kind in ids), UNKNOWN)

    @cached_property
    def _alphabetical(self) -> list[str]:
        return sorted(token for token in self.vocabulary.tokens if " " not in token)

    def _relative(self, word: str) -> int | None:
        """The known word that shares the longest beginning with this one, if that is enough."""
        known = self._alphabetical
        shortest = max(_LEAST_STEM, math.ceil(_STEM_SHARE * len(word)))
        if not word.isalpha() or len(word) > _LONGEST_STEMMED:
            return None
        for size in range(len(word), shortest - 1, -1):
            at = bisect_left(known, word[:size])
            if at < len(known) and known[at].startswith(word[:size]):
                return self.vocabulary.ids[known[at]]
        return None


def kinds_of(spelling: str) -> list[str]:
    """What can be said of a word without knowing it, from the most exact: "Xx -ing", "Xx -"."""
    if any(map(str.isdigit, spelling)):
        return ["0 -"]
    if not spelling[0].isalpha():
        return [". -"]
    shape = "XX" if spelling[1:].isupper() else "Xx" if spelling[0].isupper() else "xx"
    word = folded(spelling)
    endings = [word[-size:] for size in (3, 2, 1) if len(word) > size + 1 and shape != "XX"]
    return [f"{shape} -{ending}" for ending in (*endings, "")]


def spelling_counts(cases: Cases) -> dict[str, int]:
    spellings = cases.spellings or ()
    counts = np.bincount(cases.steps.values, minlength=len(spellings)).tolist()
    return {spelling: count for spelling, count in zip(spellings, counts, strict=True) if count}


def _first_words(text: str) -> list[str]:
    return words(text[: 100 * MOST_WORDS])[:MOST_WORDS]


def _split(texts: Sequence[str]) -> tuple[tuple[str, ...], Ragged]:
    """Every distinct word, and each text as places in that list."""
    places: dict[str, int] = {}
    split = [[places.setdefault(w, len(places)) for w in _first_words(text)] for text in texts]
    return tuple(places), Ragged.of_tokens(split)


def _lines_of(data: Source, column: str) -> Table | None:
    """A .txt file as a text on each line, unless it has a header that names `column`."""
    if not isinstance(data, str | os.PathLike) or Path(data).suffix.lower() != ".txt":
        return None
    lines = "\n".join(read_lines(data)).rstrip().split("\n")
    if any(fold(column) in possible_names(line) for line in lines[:5]):
        return None
    return Table(pd.DataFrame({column: lines if any(lines) else []}, dtype="str"), str(data))
