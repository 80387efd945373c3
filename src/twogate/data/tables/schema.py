"""A table's schema: all that was inferred of how its file is read, as one value."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from twogate.data.tables.numbers import NO_MARKERS, MissingValues, NumberFormat, with_exponents
from twogate.data.tables.table import Dialect
from twogate.data.tables.time_format import TimeFormat
from twogate.errors import InputError


@dataclass(frozen=True)
class Schema:
    """`TableReader` infers it, and `SchemaRow` applies it to a row that arrives later."""

    dialect: Dialect
    missing: MissingValues
    numbers: Mapping[str, NumberFormat]  # of the columns that have been read as numbers
    time: TimeFormat | None


@dataclass(frozen=True)
class Usual:
    """What a model remembers of how its table was read."""

    decimal: str = ""
    magnitudes: tuple[str, ...] = ()  # the columns in which K is a thousand
    means: Mapping[str, float] = field(default_factory=dict)  # of columns, by their folded names
    date_format: str = ""  # the user's
    year: int = 0  # the latest


class SchemaMismatchError(InputError):
    """A row does not fit the schema, or settles something that the schema had left open."""


@dataclass(frozen=True)
class SchemaRow:
    """Reads one row as `TableReader` reads a table, but infers nothing and needs no pandas."""

    schema: Schema
    cells: Mapping[str, str]  # trimmed, and in Unicode's form NFKC

    def texts(self, column: str) -> Sequence[str]:
        return [self.cells[column].lower()]

    def number(self, column: str, markers: bool = True) -> float:
        """The cell's value: NaN if it is missing, and infinite if it does not fit the schema."""
        missing = self.schema.missing if markers else NO_MARKERS
        form, cell = self.schema.numbers[column], self.cells[column]
        cell = (with_exponents([cell])[0] if form.magnitudes else cell).lower()
        value = form.parse_next("" if cell in missing.words else cell)
        return math.nan if math.isfinite(value) and value in missing.values else value

    def read(self, column: str, markers: bool = True) -> NDArray[np.float64]:
        if math.isinf(value := self.number(column, markers)):
            raise SchemaMismatchError(column)
        return np.array([value])

    def refusal(self, column: str, row: int, problem: str) -> InputError:
        return SchemaMismatchError(column)
