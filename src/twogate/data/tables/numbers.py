"""Turn cells into numbers: ``$1,200``, ``(35)``, ``1.234,5``, ``12 kg``, ``n/a``."""

from __future__ import annotations

import re
from dataclasses import dataclass
from numbers import Number

import numpy as np
import pandas as pd
from numpy.typing import NDArray

LARGEST_VALUE = 1e30  # leaves room for sums in float32
MOST_CATEGORIES = 32  # in a column of words that is an input
_EMPTY_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_TRUTH_VALUES = {"true": "1", "false": "0"}
_CURRENCY = "[$€£¥₹₩₽₺₪฿]"
_UNIT = r"(?:%|(?!e[+-]?\d)(?:°|[^\W\d_])\S{0,9})"
_CURRENCY_CODE = r"[a-z]{3} "


def _pattern(decimal: str) -> str:
    point, group = re.escape(decimal), "[ '\u2019" + ("," if decimal == "." else ".") + "]"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+{lakhs})"
    return rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


@dataclass(frozen=True)
class Numbers:
    """One column read as numbers."""

    values: NDArray[np.float64]  # NaN where a cell is empty or unreadable
    unreadable: NDArray[np.bool_]

    @property
    def plausible(self) -> bool:
        """Whether the column is meant to hold numbers: most of its filled cells do."""
        return bool(np.isfinite(self.values).sum() >= self.unreadable.sum())


def _stored_as_numbers(cells: pd.Series) -> NDArray[np.bool_]:
    """Mark the cells of a workbook or dataframe that need no parsing."""
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([isinstance(c, Number) and not isinstance(c, complex) for c in cells], bool)


def _bare(text: pd.Series) -> pd.Series:
    """Strip a column's currency or unit, and put minus signs in front."""
    if text.str.fullmatch(r"[\d.,+-]*\d|").all():
        return text
    text = text.replace(_TRUTH_VALUES).str.replace("[\u2212\u2013]", "-", regex=True)
    filled = text[text != ""]
    symbol = re.search(_CURRENCY, "".join(filled[filled.str.contains(_CURRENCY)].head(1)))
    if symbol:  # only the first: a cell in another currency stays unreadable
        text = text.str.replace(rf"\s*{re.escape(symbol[0])}\s*", "", regex=True)
        text = text.replace("-", "0")  # the accounting format writes zero as "$ -"
    elif len(filled):  # a unit counts only if every cell has it, as "12k" among 900s is not 12
        unit = re.fullmatch(rf"({_CURRENCY_CODE})?[\d\s.,()+-]+?({_UNIT})?", filled.iloc[0])
        before, after = (part or "" for part in unit.groups()) if unit else ("", "")
        if (filled.str.startswith(before) & filled.str.endswith(after)).all():
            text = text.str.removeprefix(before).str.removesuffix(after).str.strip()
    text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    return text.str.replace(r"^(.+)-$", r"-\1", regex=True).replace("-", "")


def _evident_mark(text: pd.Series) -> str | None:
    point, comma = (int(text.str.fullmatch(_PATTERNS[mark]).sum()) for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def _convert(text: pd.Series, decimal: str) -> NDArray[np.float64]:
    digits = text.str.replace(rf"[^\de+{decimal}-]", "", regex=True).str.replace(",", ".")
    valid = text.str.fullmatch(_PATTERNS[decimal])
    return digits.where(valid, "nan").to_numpy(object).astype(np.float64)
