"""Text files that may lack a header: pronunciation dictionaries, and a pair or source per line."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import pandas as pd

from twogate.data.files import TextFile
from twogate.data.reading import record
from twogate.data.tables import Table, fold
from twogate.data.tables.delimited import Row, common_separator, possible_names, split_rows
from twogate.data.tables.table import Dialect
from twogate.errors import FileError

WIDE_GAP, GAP = "  ", " "  # the separators of dictionaries
SOURCE_NAMES = ("source", "src", "input", "word", "grapheme", "graphemes", "spelling")
TARGET_NAMES = ("target", "tgt", "output", "pronunciation", "phonemes", "phones", "translation")
_TOP = 200  # lines that decide the layout
_NOT_AN_ENTRY = re.compile(r"\s*(;;;|#+(\s|$)|```|sep=.$)")  # but #SHARP-SIGN is an entry
_REMARK = re.compile(r"\s+#(\s.*)?$")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_NAME = re.compile(r"[^\W\d][\w-]*( \(?\w+\)?)?")


@dataclass(frozen=True)
class Lines:
    """A text file, and what its first lines show of its layout."""

    file: TextFile

    @property
    def name(self) -> str:
        return self.file.name

    @cached_property
    def separator(self) -> str:
        """What cuts most lines into cells, or "" if nothing does."""
        if given := self.file.reading.separator:
            return given
        top = [line for _, line in islice(self._entries(), _TOP)]
        if found := common_separator(top) or common_separator([*map(str.strip, top)], [WIDE_GAP]):
            return found
        rests = [" ".join(_REMARK.sub("", line).split()[1:]) for line in top]
        return GAP if _are_pronunciations(rests) else ""

    @cached_property
    def top(self) -> list[list[str]]:
        """The filled cells of the first lines that have two or more."""
        lines = [line[:10_000] for _, line in islice(self._entries(), _TOP)]
        if self.is_dictionary:
            rows = [self._entry(line) for line in lines]
        elif self.separator:  # each line alone, so that a stray quote spoils no other
            rows = [next(csv.reader([line], delimiter=self.separator)) for line in lines]
        else:
            return []
        filled = ([cell.strip() for cell in cells if cell.strip()] for cells in rows)
        return [cells for cells in filled if len(cells) > 1]

    @property
    def is_dictionary(self) -> bool:
        return self.separator in (GAP, WIDE_GAP)

    @cached_property
    def known_header(self) -> list[str]:
        """A line's cells, if they are the usual names for a source and a target."""
        for cells in self.top[:10]:
            names = {*map(fold, cells)}
            if names & {*SOURCE_NAMES} and names & {*TARGET_NAMES}:
                return cells
        return []

    def has_column(self, source: str, target: str) -> bool:
        """Whether a header names `source`. A list of words may hold that word further down."""
        lines = self.file.lines[:_TOP]
        rows = list(map(possible_names, lines))
        starts = [row for above, row in zip([set(), *rows], rows, strict=False) if not above]
        likely = [*list(filter(None, starts))[:2], *[row for row in rows if len(row) > 1][:1]]
        return (
            any(fold(source) in row for row in likely)
            or any(len(row) > 1 and {fold(source), fold(target)} <= row for row in rows)
            or (len(rows) > 1 and lines[0].startswith("```") and fold(source) in rows[1])
        )

    def pairs(self) -> Table:
        """The first two cells of each line, as the columns "source" and "target"."""
        rows, titles = self._rows(), 0
        first, columns = 0, [""]
        for first, columns in rows:  # noqa: B007
            if sum(map(bool, columns)) > 1 and not self._is_heading(columns):
                break
            titles += 1
        filled = [index for index, cell in enumerate(columns) if cell]
        if len(filled) < 2:
            raise FileError(f"{self.name} has no line with both a source and a target.")
        variants = self.is_dictionary or _are_pronunciations([cells[1] for cells in self.top])
        numbers, sources, targets = [], [], []
        for line, cells in chain([(first, columns)], rows):
            source, target = (cells[index] if index < len(cells) else "" for index in filled[:2])
            if self.separator in ";|," and any(cells[len(columns) :]):
                raise FileError(
                    f"{self.name}, line {line} has {len(cells)} cells and line {first} has "
                    f"{len(columns)}. Put quotes around a cell that contains {self.separator!r}."
                )
            numbers.append(line)
            sources.append(_VARIANT.sub("", source) if variants else source)
            targets.append(target)
        table = self._table(numbers, source=sources, target=targets)
        if titles:
            table.note(f"{self.name}: left out the title above line {first}.")
        if len(filled) > 2:
            table.note(f"{self.name} has no header, so its first two columns are read.")
        return table

    def sources(self) -> Table:
        """Each whole line. An empty one counts too, so that predictions line up with the file."""
        lines = [line.strip() for line in self.file.lines]
        while lines and not lines[-1]:
            lines.pop()
        return self._table(range(1, len(lines) + 1), source=lines)

    def _is_heading(self, cells: list[str]) -> bool:
        """A header, or a dictionary's title, whose words are longer than phonemes."""
        if cells == self.known_header:
            return True
        wordy = any(len(token) > 4 for token in cells[1].split())
        return self.is_dictionary and wordy and _are_pronunciations([c[1] for c in self.top])

    def _table(self, numbers: list[int] | range, **columns: list[str]) -> Table:
        dialect = Dialect(self.separator or "\n")
        record(self.name, **dialect.facts)
        return Table(pd.DataFrame(columns, numbers, dtype="str"), self.name, dialect)

    def _entries(self) -> Iterator[tuple[int, str]]:
        lines = enumerate(self.file.lines, 1)
        return (row for row in lines if row[1].strip() and not _NOT_AN_ENTRY.match(row[1]))

    def _rows(self) -> Iterator[Row]:
        rows: Iterable[Row]
        if self.is_dictionary:
            rows = ((number, self._entry(line)) for number, line in self._entries())
        else:
            rows = split_rows(self.file.text, self.separator, self.name)
        for number, cells in rows:
            filled = [cell for cell in cells if cell.strip()]
            if len(filled) > 1 or (filled and not _NOT_AN_ENTRY.match(filled[0])):
                yield number, [cell.strip() for cell in cells]

    def _entry(self, line: str) -> list[str]:
        entry = _REMARK.sub("", line).strip()
        return entry.split(
            WIDE_GAP if self.separator == WIDE_GAP and WIDE_GAP in entry else None, 1
        )


def could_be_header(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the cells are like names, the second of them unlike the targets below it."""
    if not all(_NAME.fullmatch(cell) for cell in first[:2]):
        return False
    targets = [cells[1] for cells in below]
    if _are_pronunciations(targets):
        return len(first[1].split()[0]) > 3 or first[1].lower() in ("ipa", "tgt", "trg")
    return True


def _are_pronunciations(texts: Sequence[str]) -> bool:
    """Whether most texts are several short tokens from a small set."""
    tokens = Counter(token for text in texts for token in text.split())
    short = sum(count for token, count in tokens.items() if len(token) <= 3)
    several = 2 * sum(" " in text for text in texts) > len(texts)
    return several and len(tokens) <= 200 and short >= 0.8 * tokens.total()
