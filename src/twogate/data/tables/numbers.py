"""Number formats: ``$1,200``, ``(35)``, ``1.234,5``, ``12 kg``, ``57.3K``, ``n/a``.

Cells arrive here trimmed, in lower case and in Unicode's form NFKC.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twogate.errors import InputError

LARGEST_VALUE = 1e30  # leaves room for sums in float32
_EMPTY_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_TRUTH_VALUES = {"true": "1", "false": "0"}
_SYMBOL = "[$£¥฿\u20a0-\u20c0]"  # the last are Unicode's block of currency symbols
_CURRENCY = re.compile(rf"(?:\b[a-z]{{1,2}}(?=\$))?{_SYMBOL}|^(?:fr|kr|r[mps])(?:\. ?| )(?=\d)")
# A currency's code before the number, and a unit after it.
_AFFIXES = re.compile(r"([a-z]{3} )?[\d\s.,'\u2019()+-]+?(%|(?!e[+-]?\d)(?:°|[^\W\d_])\S{0,9})?")
_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "bn": "e9"}
_MAGNITUDE = re.compile(rf"(?m)(?<=\d) ?([kKMB]|bn)(?=\)?(?: ?{_SYMBOL})?$)")
_ADORNMENT = re.compile(r"[^0-9.,e+-]")
_SHAPE = str.maketrans("23456789", "1" * 8)  # a grammar tells only 0 from the other digits
_MARKED = re.compile(r"\d[.,]\d")
_UNGROUPED = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


def _grammar(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), "[ '\u2019" + ("," if decimal == "." else ".") + "]"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+{lakhs})"
    return re.compile(rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?")


_GRAMMARS = {decimal: _grammar(decimal) for decimal in ".,"}
_SIMPLE = {mark: re.compile(r"-?\d+" + rf"(\{mark}\d+)?" * bool(mark)) for mark in ("", ".", ",")}
_TO_PYTHON = {".": str.maketrans("", "", " '\u2019,"), ",": str.maketrans(",", ".", " '\u2019.")}


@dataclass(frozen=True)
class Numbers:
    """One column read as numbers."""

    values: NDArray[np.float64]  # NaN where a cell is empty or unreadable
    unreadable: NDArray[np.bool_]

    @property
    def plausible(self) -> bool:
        """Whether the column is meant to hold numbers: most of its filled cells do."""
        return bool(np.isfinite(self.values).sum() >= self.unreadable.sum())


@dataclass(frozen=True)
class MissingValues:
    """The user's markers of missing cells. One matches by its text, or by its value."""

    markers: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Sequence[str]) -> MissingValues:
        """From markers as the user typed them."""
        return cls(tuple(marker.strip().lower() for marker in given))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset([*_EMPTY_WORDS, *self.markers])

    @cached_property
    def values(self) -> list[float]:
        digits = NumberFormat.infer(self.markers).digits(self.markers)
        return list(np.fmax(_floats(digits, "."), _floats(digits, ",")))

    def blanked(self, cells: Sequence[str]) -> list[str]:
        words = self.words
        return ["" if cell in words else cell for cell in cells]

    def numbers(self, values: NDArray[np.float64]) -> Numbers:
        """Sort out `values`, in which an unreadable cell is infinite."""
        unreadable = np.isinf(values)
        marked = np.isin(values, self.values)
        return Numbers(np.where(unreadable | marked, np.nan, values), unreadable)


NO_MARKERS = MissingValues()


@dataclass(frozen=True)
class NumberFormat:
    """How one column writes its numbers. Its methods take "" for a missing cell."""

    decimal: str = ""  # the decimal mark, or "" while no cell has had one
    certain: bool = False  # whether the user or the column itself has ruled out the other mark
    currency: str = ""  # a symbol that any cell may have
    prefix: str = ""  # every cell has these two
    suffix: str = ""
    magnitudes: bool = False  # whether cells first go through `with_exponents`

    @classmethod
    def infer(cls, cells: Sequence[str]) -> NumberFormat:
        """What the column shows by itself. `ambiguous` finds what that leaves open."""
        form, filled = cls(), list(filter(None, cells))
        if not _are_bare(filled):
            filled = list(map(_respelled, filled))
            if symbol := next(filter(None, map(_CURRENCY.search, filled)), None):
                form = cls(currency=symbol[0])  # a cell in another currency stays unreadable
            elif affixes := _AFFIXES.fullmatch(filled[0]):
                # A unit counts only if every cell has it, as "12 km" among 900s is not 12.
                prefix, suffix = affixes.groups("")
                if all(cell.startswith(prefix) and cell.endswith(suffix) for cell in filled):
                    form = cls(prefix=prefix, suffix=suffix)
            filled = list(form.digits(filled))
        mark = _evident_mark(filled)
        return replace(form, decimal=mark, certain=bool(mark))

    def ambiguous(self, cells: Sequence[str]) -> int | None:
        """The first cell, such as 1.200, whose value depends on a mark that is not chosen yet."""
        for index, digits in enumerate(() if self.decimal else self.digits(cells)):
            if _MARKED.search(digits) and _GRAMMARS["."].fullmatch(digits):
                return index
        return None

    def parse_next(self, cell: str) -> float:
        """A further cell's value. It is infinite too if it shows the mark, or first needs one."""
        simple = _SIMPLE[self.decimal * self.certain].fullmatch(cell)
        if simple and not (self.prefix or self.suffix):
            return float(cell.replace(",", "."))
        if not self.certain and (_evident_mark(self.digits([cell])) or self.ambiguous([cell]) == 0):
            return math.inf
        return self.parse([cell])[0]

    def parse(self, cells: Sequence[str]) -> list[float]:
        """The values, with NaN for a missing cell and infinity for one in another format."""
        return _floats(self.digits(cells), self.decimal or ".", unreadable=math.inf)

    def reads_most(self, cells: Sequence[str]) -> bool:
        return NO_MARKERS.numbers(np.array(self.parse(cells))).plausible

    def digits(self, cells: Sequence[str]) -> Sequence[str]:
        """The cells without their currency or unit, and with any minus sign in front."""
        if not (self.prefix or self.suffix) and _are_bare(cells):
            return cells
        return [cell and self._stripped(_respelled(cell)) for cell in cells]

    def _stripped(self, cell: str) -> str:
        if self.currency:
            cell = "".join(part.strip() for part in cell.split(self.currency))
            cell = "0" if cell == "-" else cell  # the accounting format writes zero as "$ -"
        elif cell.startswith(self.prefix) and cell.endswith(self.suffix):
            cell = cell.removeprefix(self.prefix).removesuffix(self.suffix).strip()
        else:
            return "?"
        if len(cell) > 2 and cell[0] + cell[-1] == "()":
            cell = "-" + cell[1:-1]
        if cell == "-":
            return ""
        if cell.endswith((",-", ".-", ",--", ".--")):  # a price without cents, and no minus sign
            return cell.rstrip("-") + "0"
        return "-" + cell[:-1] if cell.endswith("-") else cell


def with_exponents(cells: list[str]) -> list[str]:
    """Respell 57.32K as 57.32e3. These cells keep their case, since 5m is metres or minutes."""
    if not _MAGNITUDE.search("\n".join(cells)):
        return cells
    return [_MAGNITUDE.sub(lambda match: _EXPONENTS[match[1]], cell) for cell in cells]


def looks_numeric(cell: str) -> bool:
    """Whether a lone cell, in any letter case, is a plain number, NaN or infinity."""
    return bool(_UNGROUPED.fullmatch(cell) or _NOT_FINITE.fullmatch(cell))


def plain_number(cell: str, decimal_comma: bool) -> float | None:
    """Read a cell that has no column to go by, and so may have no thousands mark.

    Unless a `decimal_comma` is to be expected, 1,200 is refused.
    """
    cell = cell.replace("\u2212", "-")
    if not _UNGROUPED.fullmatch(cell):
        return None
    if not decimal_comma and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(
            f"{cell!r} could have a decimal comma or a thousands mark. "
            "Write a decimal point, and no thousands mark."
        )
    return float(cell.replace(",", "."))


def _respelled(cell: str) -> str:
    return _TRUTH_VALUES.get(cell, cell).replace("\u2212", "-").replace("\u2013", "-")


def _are_bare(cells: Sequence[str]) -> bool:
    """Whether no cell has a currency, a unit or a closing sign. One search serves a column."""
    text = " ".join([*cells, ""])
    return not (_ADORNMENT.search("".join(cells)) or any(f"{end} " in text for end in ".,e+-"))


def _evident_mark(digits: Sequence[str]) -> str:
    """The decimal mark that reads more of the cells, or "" for a tie."""
    shapes = Counter("\0".join(digits).translate(_SHAPE).split("\0")).items()
    point, comma = (sum(n for shape, n in shapes if _GRAMMARS[m].fullmatch(shape)) for m in ".,")
    return "" if point == comma else "." if point > comma else ","


def _floats(digits: Sequence[str], decimal: str, unreadable: float = math.nan) -> list[float]:
    text = "".join(digits)
    if not (_ADORNMENT.search(text) or ("," if decimal == "." else ".") in text):
        with suppress(ValueError):  # with no thousands marks, Python's grammar is the same as ours
            return [float(cell.replace(",", ".") or "nan") for cell in digits]
    valid, table = _GRAMMARS[decimal].fullmatch, _TO_PYTHON[decimal]
    return [
        float(c.translate(table)) if valid(c) else unreadable if c else math.nan for c in digits
    ]
