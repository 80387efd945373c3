"""Read rows of numbers one line at a time, as a sensor or another program prints them."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from twogate.errors import InputError

SOURCE = "the input"  # in messages
LONGEST_LINE = 2**20  # characters; it bounds the memory that a line can take
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


class Row(NamedTuple):
    """The cells of one line."""

    cells: list[str]
    separator: str

    @property
    def is_words(self) -> bool:
        """Whether it could be a header."""
        named = (c for c in self.cells if any(map(str.isalpha, c)))
        return any(named) and not any(
            _NUMBER.fullmatch(cell) or _NOT_FINITE.fullmatch(cell) for cell in self.cells
        )

    def number(self, column: int) -> float:
        cell = self.cells[column].replace("\u2212", "-")
        if not _NUMBER.fullmatch(cell):
            raise InputError(f"expected a finite number in column {column + 1}, got {cell[:40]!r}.")
        if self.separator != ";" and _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            raise InputError(
                f"{cell!r} could have a decimal comma or a thousands mark. "
                "Write a decimal point, and no thousands mark."
            )
        return float(cell.replace(",", "."))


def lines_of(file: TextIO) -> Iterator[str]:
    """Each line as soon as it arrives. Of one that is too long, only enough to tell that it is."""
    while line := file.readline(LONGEST_LINE + 1):
        rest = line
        while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
            rest = file.readline(LONGEST_LINE + 1)
        yield line


def split(line: str) -> Row:
    """Cut at semicolons, or else at tabs, bars, commas or spaces. `[1, 2]` is read as `1, 2`."""
    if len(line) > LONGEST_LINE:
        raise InputError(f"a line may have {LONGEST_LINE:,} characters, and this one has more.")
    if "\0" in line:
        raise InputError("expected UTF-8 text, got NUL bytes. Is it UTF-16, or a binary file?")
    text = line.strip(" \r\n")
    text = text[1:-1].strip() if text.startswith("[") and text.endswith("]") else text
    separator = next((mark for mark in ";\t|," if mark in text), " ")
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"cannot cut this line into cells ({error}).") from error
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return Row(cells, separator)
