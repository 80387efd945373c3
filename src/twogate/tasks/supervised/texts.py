"""Texts as a network's input: a token for each word, whether training met it or not."""

from __future__ import annotations

import math
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.files import read_lines
from twogate.data.series.arrays import case_targets, holds_texts, is_arrays, split_pair
from twogate.data.tables import Source, Table, TableReader, as_written, fold, read_table
from twogate.data.tables.delimited import possible_names
from twogate.data.text.vocabulary import PADDING, UNKNOWN, Vocabulary
from twogate.data.text.words import word_pattern, words
from twogate.errors import InputError
from twogate.tasks.base import Place
from twogate.tasks.supervised.cases import Cases, TargetColumns, folded

MOST_WORDS = 5_000  # read of one text
_MOST_TOKENS = 30_000
_LEAST_OF_A_KIND = 10  # distinct words behind a token such as "Xx -ing"
_LEAST_STEM, _STEM_SHARE = 4, 0.6  # what an unseen word must share with the one that stands for it
_LONGEST_STEMMED = 40
_RULES = [
    f"The words are the first {MOST_WORDS} matches of `pattern`, in the syntax of Python's re, in "
    f"the first {100 * MOST_WORDS} characters. Each takes the first id that these steps find.",
    "Fold the word: normalise it as NFKC, casefold it, replace U+2019 by an apostrophe, and remove "
    "spaces. If nothing is left, keep the word. Look the folded word up in `ids`.",
    f"If the folded word has only letters, and at most {_LONGEST_STEMMED}: try its beginnings, "
    f"from all of it down to {_STEM_SHARE:.0%} of its length (rounded up) and at least "
    f"{_LEAST_STEM} letters. Take the first key of `ids`, in code point order, that has no space "
    "and begins so.",
    "If the word has a digit, look up '0 -'; or else, if it begins with no letter, '. -'.",
    "Other words have a shape: XX if what follows the first character is in upper case, or else Xx "
    "if the first is, or else xx. Unless it is XX, look up 'SHAPE -ENDING' for the folded word's "
    "last 3, 2 and 1 characters, where at least two more precede them. Then look up 'SHAPE -'.",
    "Otherwise the id is `unknown`. Fill the shorter texts of a batch with `padding`.",
]


@dataclass(frozen=True)
class Texts:
    """The vocabulary has words in lower case, and kinds of word, which have a space in them."""

    kind: ClassVar[str] = "texts"
    column: str
    vocabulary: Vocabulary

    @property
    def names(self) -> list[str]:
        return ["token"]

    def read(self, data: Any, wanted: TargetColumns, usual_sheet: str) -> Cases:
        if is_arrays(data):
            return self._of_list(*split_pair(data), wanted)
        table = None if wanted.names else _lines_of(data, self.column)
        if table is None:
            expect = [self.column, *wanted.names]
            table = read_table(data, expect=expect, usual_sheet=usual_sheet, texts=True)
        return self.of_table(table, data, wanted)

    def of_table(self, table: Table, source: object, wanted: TargetColumns) -> Cases:
        texts = as_written(table.cells[table.find(self.column)]).rename(self.column)
        texts.index = (
            source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(len(texts))
        )
        spellings, steps = _split(texts.tolist())
        if cut := int((steps.lengths == MOST_WORDS).sum()):
            table.note(f"Read only the first {MOST_WORDS:,} words of {cut:,} of the texts.")
        cases = Cases(table, texts, steps, wanted.of_rows(TableReader(table)), spellings)
        return replace(cases, place=lambda case: Place(rows=[table.sheet_rows[case]]))

    def _of_list(self, x: Any, y: Any, wanted: TargetColumns) -> Cases:
        if not (holds_texts(x) or all(map(pd.api.types.is_scalar, x))):
            raise InputError("This model reads texts, and X holds sequences. Give a list of texts.")
        frame = pd.Series(x, dtype=object).to_frame(self.column)
        cases = self.read(frame, wanted._replace(names=()), "")
        if not wanted.names:
            return cases
        if (rows := case_targets(y, len(cases))) is None or rows.ndim > 2:
            raise InputError("Expected y with a value for each text, got sequences of values.")
        table, targets = wanted.of_array(rows, "(X, y)")
        table.notes += cases.table.notes
        return replace(cases, table=table, targets=targets)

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

    def rules(self) -> dict[str, object]:
        """How a text becomes tokens, as JSON values, for a program that has only an export."""
        examples = ["Don't pay 1,200.50 twice!", "The Unknowable ÉCLAIRS were reconsidering"]
        return {
            "steps": _RULES,
            "pattern": word_pattern().pattern,
            "padding": PADDING,
            "unknown": UNKNOWN,
            "examples": {text: self.encode_text(text).tolist() for text in examples},
            "ids": self.vocabulary.ids,
        }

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
    lines = lines if any(lines) else []
    return Table(pd.DataFrame({column: lines}, range(1, len(lines) + 1), dtype="str"), str(data))
