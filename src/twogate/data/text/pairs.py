"""Source and target texts: from a table, a pronunciation dictionary, or lines without a header."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Container
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd

from twogate.data.files import read_unless_binary
from twogate.data.messages import flag, quoted
from twogate.data.reading import reading_of
from twogate.data.tables import Source, Table, fold, read_table
from twogate.data.tables.loading import is_json, table_of_text
from twogate.data.text.pair_lines import GAP, SOURCE_NAMES, TARGET_NAMES, Lines, could_be_header
from twogate.errors import InputError

_EXPECTED = "a table with a header, lines of source<TAB>target, or a dictionary (WORD  W ER D)"


@dataclass(frozen=True)
class Layout:
    """How the training file was laid out, which guides the reading of later files."""

    source: str = ""  # both names are "" without a header
    target: str = ""
    sure: bool = False  # that those are names: a first line with a tab may have been a pair
    separator: str = ""  # of a file without a header
    sheet: str = ""


@dataclass(frozen=True)
class Pairs:
    """Texts in one Unicode form and with single spaces. None is empty."""

    sources: list[str]
    targets: list[str]
    layout: Layout
    table: Table  # for its name and notes


@dataclass(frozen=True)
class Sources:
    texts: list[str]  # as in `Pairs`, but one for every row
    written: list[str]
    table: Table


def read_pairs(
    data: Source,
    source: str | None = None,
    target: str | None = None,
    *,
    usual: Layout | None = None,
) -> Pairs:
    """Read training data, with the columns named or not; or data like that of `usual`."""
    lines = None if source or target else _lines_of(data)
    if lines is None or _has_header(lines, usual):
        table = _table_of(data, lines, usual or Layout(source or "", target or ""))
        names = _pair_of_columns(table, source, target, usual)
        sure = bool(source or target) or table.separator != "\t"
        layout = Layout(*names, sure=sure, sheet=table.sheet)
    elif lines.top:
        table, names = _without_header(lines.pairs(), usual), ("source", "target")
        layout = Layout(separator=lines.separator)
    else:
        raise InputError(f"{lines.name} has no pairs of source and target. Expected {_EXPECTED}.")
    sources, targets = ([_tidy(text) for text in _texts(table, name)] for name in names)
    whole = [bool(one and other) for one, other in zip(sources, targets, strict=True)]
    if not any(whole):
        raise InputError(f"{table.name} has no row with both {names[0]!r} and {names[1]!r} filled.")
    if not all(whole):
        table.note(
            f"Left out {whole.count(False):,} of {len(whole):,} rows, which lack a source or a "
            f"target. The first is {table.place(table.cells.index[whole.index(False)])}."
        )
    sources, targets = (
        [text for text, kept in zip(texts, whole, strict=True) if kept]
        for texts in (sources, targets)
    )
    return Pairs(sources, targets, layout, table)


def read_sources(
    data: Source | list[str],
    usual: Layout,
    *,
    is_target: Callable[[str], bool],
    inside: Container[str],
) -> Sources:
    """Read what is to be translated. Targets may be there too, and are passed over.

    `is_target`, and the characters known `inside` sources, tell a line with a pair from one source.
    """
    column = "source"
    if isinstance(data, list | tuple | pd.Series):
        table = Table(
            pd.DataFrame({column: list(data)}, range(1, len(data) + 1), dtype=object), "the list"
        )
    elif (lines := _lines_of(data)) is None or _has_header(lines, usual):
        table = _table_of(data, lines, usual)
        column = _source_column(table, usual)
    else:
        cut = lines.separator
        cuts = cut not in inside or (cut == usual.separator and cut != GAP)
        like_pairs = 2 * sum(is_target(cells[1]) for cells in lines.top) > len(lines.top)
        paired = (cut == "\t" and lines.top) or (cuts and like_pairs)
        table = _without_header(lines.pairs() if paired else lines.sources(), usual)
        if table.cells.empty:
            raise InputError(f"{table.name} is empty. Expected a source on each line, or a table.")
    written = _texts(table, column)
    return Sources([_tidy(text) for text in written], written, table)


def _lines_of(data: Source) -> Lines | None:
    """The text of a text file. All else is left to `read_table`, its refusals too."""
    (reading := reading_of(data)).refuse_for_text()
    if not isinstance(data, str | os.PathLike) or reading.sheet is not None:
        return None
    file = read_unless_binary(data, _EXPECTED)
    return Lines(file) if file else None


def _has_header(lines: Lines, usual: Layout | None) -> bool:
    if is_json(lines.file):
        return True
    if (header := lines.file.reading.header) is not None:
        return header > 0
    if usual and usual.source and lines.has_column(usual.source, usual.target):
        return True
    if lines.is_dictionary:
        return False
    suffix = Path(lines.file.path).suffix.lower()
    if lines.known_header or (
        usual and suffix in (".csv", ".tsv") and any(lines.has_column(n, "") for n in SOURCE_NAMES)
    ):
        return True
    expected = not usual or usual.sure or (suffix == ".csv" and usual.separator not in (",", ";"))
    return expected and bool(lines.top) and could_be_header(lines.top[0], lines.top[1:])


def _table_of(data: Source, lines: Lines | None, usual: Layout) -> Table:
    expect = list(filter(None, (usual.source, usual.target)))
    if lines:  # a pipe cannot be read twice
        return table_of_text(lines.file, expect + lines.known_header, texts=True)
    return read_table(data, expect=expect, usual_sheet=usual.sheet, texts=True)


def _without_header(table: Table, usual: Layout | None) -> Table:
    if usual and usual.sure:
        what = "a source and its target" if "target" in table.columns else "a source"
        table.note(f"{table.name} has no column {usual.source!r}, so each line is read as {what}.")
    return table


def _pair_of_columns(
    table: Table, source: str | None, target: str | None, usual: Layout | None
) -> tuple[str, str]:
    if usual and usual.source and (usual.sure or table.lookup(usual.source)):
        source, target = usual.source, usual.target
    named = bool(source and target)
    source, target = (table.find(name) if name else None for name in (source, target))
    if source and source == target:
        raise InputError(
            f"{flag('source')} and {flag('target')} are both {source!r}. Name two columns."
        )
    source = source or _column_among(table, SOURCE_NAMES, target)
    target = target or _column_among(table, TARGET_NAMES, source)
    others = (column for column in table.columns if column not in (source, target))
    if len(table.columns) == 2:
        source, target = source or next(others), target or next(others)
    if not (source and target):
        remedy = (
            "Call two of them source and target."
            if usual
            else f"Give {flag('source')} and {flag('target')}."
        )
        raise InputError(
            f"Expected a column of sources and one of targets, and {table.name} has "
            f"{quoted(table.columns, limit=30)}. {remedy}"
        )
    if not named and (fold(source), fold(target)) != ("source", "target"):
        choice = "" if usual else f"; {flag('source')} and {flag('target')} choose others"
        if table.separator and not usual:
            choice += f", and {flag('header')} none takes these names as a pair"
        table.note(f"Reading the column {source!r} as source and {target!r} as target{choice}.")
    return source, target


def _source_column(table: Table, usual: Layout) -> str:
    if usual.source and (usual.sure or table.lookup(usual.source)):
        return table.find(usual.source)
    if found := _column_among(table, SOURCE_NAMES, None):
        return found
    if len(table.columns) > 2:
        return table.find("source")
    table.note(f"Reading the column {table.columns[0]!r} as source.")
    return table.columns[0]


def _column_among(table: Table, names: tuple[str, ...], taken: str | None) -> str | None:
    return next((c for c in map(table.lookup, names) if c is not None and c != taken), None)


def _texts(table: Table, column: str) -> list[str]:
    cells = table.cells[column]
    return [_spelled(cell) for cell in cells.astype(object).where(cells.notna(), "")]


def _spelled(cell: object) -> str:
    """A typed cell of a workbook or dataframe, as a spreadsheet shows it."""
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _tidy(text: str) -> str:
    # Not NFKC, which would turn a phonetic superscript into a plain letter.
    return " ".join(unicodedata.normalize("NFC", text).split())
