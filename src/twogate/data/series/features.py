"""Feature encoding: what each column of a table becomes as a network's input."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from twogate.data.tables.calendars import Times

MOST_CATEGORIES = 32  # in a column of words that is an input
CYCLE_DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_EPOCH, _DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")


@dataclass(frozen=True)
class NumericColumn:
    """A numeric input. `fallback` stands in until the column's first value."""

    name: str
    fallback: float

    @property
    def names(self) -> list[str]:
        return [self.name]


@dataclass(frozen=True)
class CategoricalColumn:
    """A categorical input, one-hot over the `labels` of the training rows."""

    name: str
    labels: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={label}" for label in self.labels]


@dataclass(frozen=True)
class NumericFeature(NumericColumn):
    """A forecaster's numeric input."""

    events: bool = False  # whether an empty cell is 0, and not missing
    relative: bool = False  # whether each of many series has it on a scale of its own


@dataclass(frozen=True)
class CategoricalFeature(CategoricalColumn):
    """A forecaster's categorical input."""

    events: bool = False  # whether an empty cell is none of the labels, and not missing


Feature: TypeAlias = NumericFeature | CategoricalFeature


@dataclass(frozen=True)
class FourierTerm:
    """A sine and a cosine that go round `harmonic` times in a calendar cycle."""

    cycle: Literal["day", "week", "year"]
    harmonic: int


@dataclass(frozen=True)
class FeatureEncoding:
    """The inputs of a model, in order: targets, other measurements, categories, leads, calendar.

    A lead repeats the future covariates (`known`) from that many steps later, so that the end of a
    window holds their values over the horizon. One is enough unless the horizon exceeds the window.
    """

    targets: tuple[NumericFeature, ...]
    measurements: tuple[NumericFeature, ...]
    categories: tuple[CategoricalFeature, ...]
    calendar: tuple[FourierTerm, ...]
    known: tuple[str, ...] = ()
    leads: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.known_features) != len(self.known):
            raise ValueError("only a feature can be known in advance")

    def knowing(self, known: Collection[str], window: int, horizon: int) -> Self:
        """Mark features as known in advance. Only those may be events, so other events go."""
        encoding = replace(
            self,
            measurements=tuple(c for c in self.measurements if c.name in known or not c.events),
            categories=tuple(c for c in self.categories if c.name in known or not c.events),
        )
        names = tuple(c.name for c in encoding.features if c.name in known)
        return replace(encoding, known=names, leads=leads_for(window, horizon) if names else ())

    def calendar_at(self, times: Times) -> NDArray[np.float64]:
        """Each term's sine and cosine (steps, columns). Phase is counted from 1970-01-01 00:00."""
        columns = np.empty((len(times), self.calendar_width))
        if self.calendar:
            harmonics, cycles = self._periods
            angles = 2 * np.pi * (harmonics * ((times[:, None] - _EPOCH) / _DAY) / cycles % 1)
            columns[:, ::2], columns[:, 1::2] = np.sin(angles), np.cos(angles)
        return columns

    @cached_property
    def _periods(self) -> NDArray[np.float64]:
        return np.array([(term.harmonic, CYCLE_DAYS[term.cycle]) for term in self.calendar]).T

    @property
    def numeric(self) -> tuple[NumericFeature, ...]:
        """The targets and the other measurements."""
        return self.targets + self.measurements

    @property
    def features(self) -> tuple[Feature, ...]:
        return (*self.measurements, *self.categories)

    @property
    def known_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.name in self.known]

    @property
    def known_columns(self) -> NDArray[np.intp]:
        """The encoded columns that each lead repeats."""
        inputs = (*self.targets, *self.features)
        return np.flatnonzero([c.name in self.known for c in inputs for _ in c.names])

    @property
    def table_width(self) -> int:
        """The number of columns, at the start, that hold a row's own cells."""
        return len(self.targets) + sum(len(feature.names) for feature in self.features)

    @property
    def calendar_width(self) -> int:
        """The number of columns, at the end, that the calendar takes."""
        return 2 * len(self.calendar)

    @property
    def sources(self) -> NDArray[np.intp]:
        """For each encoded column, the one that it repeats if it is a lead, or else itself."""
        sources, leads = np.arange(len(self.names)), np.tile(self.known_columns, len(self.leads))
        sources[self.table_width : self.table_width + len(leads)] = leads
        return sources

    @property
    def measured(self) -> NDArray[np.bool_]:
        """Mark the encoded columns that hold a target or another measurement."""
        return self.sources < len(self.numeric)

    @property
    def relative(self) -> NDArray[np.bool_]:
        """Mark the encoded columns that each series has on a scale of its own."""
        return np.isin(self.sources, np.flatnonzero([c.relative for c in self.numeric]))

    @property
    def names(self) -> list[str]:
        """The name of each encoded column."""
        own = encoded_names(self.numeric, self.categories)
        return [
            *own,
            *(f"{own[column]}[t+{lead}]" for lead in self.leads for column in self.known_columns),
            *(f"{f}({t.cycle}*{t.harmonic})" for t in self.calendar for f in ("sin", "cos")),
        ]


def encoded_names(*groups: Iterable[NumericColumn | CategoricalColumn]) -> list[str]:
    return [name for group in groups for column in group for name in column.names]


def category_of(cell: str) -> str:
    """A forecaster's label for a cell, which ignores letter case and a closing full stop."""
    return cell.casefold().rstrip(".")


def leads_for(window: int, horizon: int) -> tuple[int, ...]:
    """The leads that bring every step of the horizon into a window."""
    return tuple(range(horizon, 0, -window))[::-1]
