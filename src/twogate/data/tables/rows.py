"""Read a table one row at a time, as a sensor or another program prints it."""

from __future__ import annotations

import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.files import decode
from twogate.data.messages import flag, quoted
from twogate.data.reading import Reading
from twogate.data.tables.calendars import Times
from twogate.data.tables.delimited import NOT_A_ROW, split_line
from twogate.data.tables.loading import JSON_OBJECT, json_cells
from twogate.data.tables.numbers import LARGEST_VALUE, looks_numeric, plain_number
from twogate.data.tables.reader import TableReader
from twogate.data.tables.schema import Schema, SchemaMismatchError, SchemaRow, Usual
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Dialect, Table, fold
from twogate.errors import FileError, InputError

SOURCE = "the input"  # in messages
LONGEST_LINE = 2**20  # characters; it bounds the memory that a line can take
NOT_TEXT = f"expected UTF-8 text, got NUL bytes. If it is UTF-16, add {flag('encoding')} utf-16."
ROWS_KEPT = 100  # to infer the schema from
_UNDECODED = re.compile("[\udc80-\udcff]")
_OPEN_QUOTE = re.compile(r'[,;|\t] *"[^",;|\t\r\n][^"]*$|^"[^",;|\t\r\n][^"]*$')


class Row(NamedTuple):
    """The cells of one line, without empty ones at its end."""

    cells: list[str]
    separator: str
    written: int = 0  # cells, with those empty ones
    names: tuple[str, ...] = ()  # of a JSON object's cells
    reading: Reading = Reading()

    @property
    def is_words(self) -> bool:
        """Whether it could be a header."""
        named = any(map(str.isalpha, "".join(self.cells)))
        return named and not any(map(looks_numeric, self.cells))

    def number(self, column: int) -> float:
        """Read a cell of a stream that has no schema."""
        cell = self.cells[column]
        if (
            value := plain_number(cell, self.separator == ";" or self.reading.decimal == ",")
        ) is None:
            raise InputError(f"expected a finite number in column {column + 1}, got {cell[:40]!r}.")
        return value


def lines_of(source: BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Each line as soon as it arrives. Of one that is too long, only enough to tell that it is."""
    buffer = source if isinstance(source, io.BufferedReader) else io.BufferedReader(source)  # type: ignore[type-var]
    marked = buffer.peek(1)[:1] in (b"\xff", b"\xfe")
    encoding = encoding or "utf-16" * marked
    file = io.TextIOWrapper(buffer, encoding or "utf-8", "surrogateescape")
    other = ""  # the encoding of the lines that are not UTF-8
    try:
        while line := file.readline(LONGEST_LINE + 1):
            rest = line
            while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
                rest = file.readline(LONGEST_LINE + 1)
            if _UNDECODED.search(line) and not encoding:
                content = line.encode("utf-8", "surrogateescape")
                with suppress(FileError):
                    other = other or decode(content, SOURCE).encoding
                line = content.decode(other or "utf-8", "replace")
            yield _UNDECODED.sub("\ufffd", line).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"Cannot decode {SOURCE}: {error}. Check {flag('encoding')}.") from error


def split(line: str, header: Row | None = None, reading: Reading = Reading()) -> Row:  # noqa: B008
    """Cut a line into cells, like any `header` if it can be. `[1, 2]` is read as `1, 2`."""
    if len(line) > LONGEST_LINE:
        raise InputError(f"a line may have {LONGEST_LINE:,} characters, and this one has more.")
    if "\0" in line:
        raise InputError(NOT_TEXT)
    text = line.strip(" \r\n")
    if NOT_A_ROW.match(text):
        return Row([], "")
    if JSON_OBJECT.match(text):
        return _of_json(text, header, reading)
    text = text[1:-1].strip() if text.startswith("[") and text.endswith("]") else text
    usual, width = (header.separator, len(header.cells)) if header else ("", 0)
    cells, separator = split_line(text, reading.separator or usual, width)
    if header and len(cells) == width + 1 and re.match(r'"\d+"', text):  # R's name of the row
        del cells[0]
    written = len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return Row(cells, separator, written, (), reading)


def _of_json(text: str, header: Row | None, reading: Reading) -> Row:
    try:
        found = json_cells(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"expected a JSON object ({error}).") from error
    cells = {fold(name): "" if cell is None else str(cell) for name, cell in found.items()}
    names = tuple(header.cells if header else found)
    reading = replace(reading, decimal=reading.decimal or ".")
    return Row([cells.get(fold(name), "") for name in names], ",", len(names), names, reading)


def whole_rows(lines: Iterable[str], width: Callable[[], int]) -> Iterator[tuple[int, str]]:
    """Number the lines, and join those of a cell in quotes, under a header of `width()` cells.

    A line that is a whole row by itself ends the wait, so a stray quote spoils only its own.
    """
    held: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        odd = line.count('"') % 2
        if held and odd and not _OPEN_QUOTE.search(line):
            yield number, "".join(text for _, text in held) + line
            held = []
            continue
        if held and (odd or len(held) > ROWS_KEPT or len(re.split("[,;|\t]", line)) >= width()):
            yield from held
            held = []
        if held or (width() and odd and _OPEN_QUOTE.search(line)):
            held.append((number, line))
        else:
            yield number, line
    yield from held


def row_notes(filled: Sequence[str], unseen: Sequence[str]) -> list[str]:
    """Say what a row lacked, and which of its columns had a category that is new to the model."""
    notes = [f"filled {' and '.join(filled)} from the past."] * bool(filled)
    return notes + [f"{quoted(unseen)} has a new category, which has no effect."] * bool(unseen)


@dataclass(frozen=True)
class Record:
    """A row, read."""

    line: int
    cells: dict[str, str]
    numbers: NDArray[np.float64]  # NaN where missing
    times: Times  # of the rows kept, and then its own; empty if no column gives the time
    schema: Schema
    reread: NDArray[np.float64] | None = None  # the latest earlier numbers, under a new schema

    def label(self, column: str) -> str:
        """A category, or "" if it is missing."""
        cell = self.cells[column]
        return "" if cell.lower() in self.schema.missing.markers else cell


class RowReader:
    """Reads the rows under a header, each as `TableReader` would at the end of their table.

    The schema is inferred from the first row and applied to the next. Only when a row does not
    fit it is it inferred again, from that row and those kept.
    """

    def __init__(
        self,
        header: Row,
        numeric: Sequence[str],
        categorical: Sequence[str],
        missing: Sequence[str],
        usual: Usual,
        time: Sequence[str] = (),
        spacing: Spacing | None = None,
    ) -> None:
        needed, found = [*time, *numeric, *categorical], [fold(cell) for cell in header.cells]
        if absent := [name for name in needed if found.count(fold(name)) != 1]:
            raise InputError(
                f"expected a header with each of {quoted(needed, limit=30)} once, "
                f"which is not so for {quoted(absent)}."
                + f" It is not UTF-8: name its {flag('encoding')}."
                * ("\ufffd" in "".join(found))
            )
        self._positions = {name: found.index(fold(name)) for name in needed}
        self._width, self._numeric, self._time, self._spacing = len(found), numeric, time, spacing
        self._missing, self._usual = missing, usual
        self._kept: deque[tuple[int, dict[str, str]]] = deque(maxlen=ROWS_KEPT)
        self._row: Row | None = None  # the latest that had the header's width
        self.last: Record | None = None  # the latest row that was kept

    def read(self, line: int, row: Row, alone: bool = False) -> Record:
        """Read a row, `alone` or after those kept. It counts once it is passed to `keep`."""
        # An unquoted "1,200" before an empty last cell shows only as one more separator.
        last = self._row or row
        shifted = row.written > last.written >= self._width == len(row.cells) > len(last.cells)
        if len(row.cells) > self._width or shifted:
            raise InputError(f"expected {self._width} cells, as in the header, got {row.written}.")
        self._row = row
        padded = row.cells + [""] * self._width
        cells = {name: normalize("NFKC", padded[n]).strip() for name, n in self._positions.items()}
        if self.last and not alone:
            with suppress(SchemaMismatchError):
                return self._applied(line, cells, self.last)
        rows = dict([*(() if alone else self._kept), (line, cells)])
        return self._inferred(rows, row, self.last.schema if self.last else None)

    def keep(self, record: Record) -> None:
        self._kept.append((record.line, record.cells))
        self.last = record

    def lines_with(self, record: Record) -> Table:
        """A table of no columns, whose rows are those of `record.times`. It is for messages."""
        lines = np.array([*(line for line, _ in self._kept), record.line])
        return Table(pd.DataFrame(np.empty((len(lines), 0)), lines), SOURCE, record.schema.dialect)

    def _applied(self, line: int, cells: dict[str, str], last: Record) -> Record:
        schema, times = last.schema, last.times
        row = SchemaRow(schema, cells)
        if schema.time:
            clock = schema.time.read(row)
            if clock.format != schema.time:
                raise SchemaMismatchError
            times = np.concatenate([times[-ROWS_KEPT:], clock.times])
        numbers = [row.number(name) for name in self._numeric]
        if any(abs(number) > LARGEST_VALUE for number in numbers):
            raise SchemaMismatchError
        return Record(line, cells, np.array(numbers), times, schema)

    def _inferred(
        self, rows: dict[int, dict[str, str]], latest: Row, earlier: Schema | None
    ) -> Record:
        *_, (line, cells) = rows.items()
        frame = pd.DataFrame(list(rows.values()), list(rows), dtype="str")
        table = Table(frame, SOURCE, Dialect(latest.separator), latest.reading)
        reader = TableReader(table, self._missing, self._usual)
        if earlier:  # the rows that settled a format may no longer be among those kept
            row = SchemaRow(earlier, cells)
            certain = (name for name, form in earlier.numbers.items() if form.certain)
            reader.number_formats = {
                n: earlier.numbers[n] for n in certain if not np.isinf(row.number(n))
            }
        times = reader.clock(self._time, self._spacing).times if self._time else np.empty(0)
        numbers = pd.DataFrame(
            {name: reader.measurements(name) for name in self._numeric}, frame.index
        )
        self._usual = replace(self._usual, magnitudes=reader.with_magnitudes(self._numeric))
        reread = numbers.shift().ffill().to_numpy(np.float64)[-1]
        return Record(line, cells, numbers.to_numpy(np.float64)[-1], times, reader.schema, reread)
