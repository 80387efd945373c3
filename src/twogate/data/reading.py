"""How a user's file is read: the options that overrule each guess, and a record of the guesses.

The options travel with the data, so only the entry points name them.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from twogate.core.notes import LOGGER, printable
from twogate.data.messages import flag
from twogate.errors import InputError

Data = TypeVar("Data")
Facts = dict[str, str]

SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_ATTRIBUTE = "twogate.reading"  # in a dataframe's attrs
_RECORD: ContextVar[dict[str, Facts] | None] = ContextVar("record", default=None)


@dataclass(frozen=True)
class Reading:
    """The options. One that is None is inferred from the file."""

    encoding: str | None = None
    separator: str | None = None
    header: int | None = None  # its line, counted from 1; 0 if there is none
    sheet: str | None = None
    decimal: str | None = None
    magnitudes: str | None = None  # the columns in which K is a thousand, with commas between
    date_format: str | None = None
    century: int | None = None  # of the oldest two-digit year

    @classmethod
    def of(cls, **given: Any) -> Reading:
        """Check the options, as a user spells them."""
        cls(**given)  # an unknown name is a TypeError
        return cls(**{n: _checked(n, value) for n, value in given.items() if value is not None})

    def refuse_for_text(self) -> None:
        for name in ("decimal", "magnitudes", "date_format", "century"):
            if getattr(self, name) is not None:
                raise InputError(
                    f"{flag(name)} is for numbers and dates, and this model reads text. "
                    "Leave it out."
                )


OPTIONS = tuple(field.name for field in fields(Reading))


@dataclass(frozen=True)
class _File:
    path: str
    reading: Reading

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


def with_reading(data: Data, **options: Any) -> Data:
    """A path or dataframe that carries the options to its reader. Other data needs none."""
    reading = Reading.of(**options)
    if reading == Reading():
        return data
    if isinstance(data, str | os.PathLike):
        return cast(Data, _File(os.fsdecode(cast(Any, data)), reading))
    if hasattr(data, "columns") and hasattr(data, "attrs"):
        frame = cast(Any, data).copy(deep=False)
        frame.attrs = {_ATTRIBUTE: reading}
        return cast(Data, frame)
    return data


def reading_of(data: object) -> Reading:
    """The options that `with_reading` gave to `data`."""
    if isinstance(data, _File):
        return data.reading
    return cast(Reading, getattr(data, "attrs", {}).get(_ATTRIBUTE, Reading()))


def record(name: str, **facts: str) -> None:
    """Keep how the file `name` was read, if `recording` asks."""
    if (files := _RECORD.get()) is not None:
        files.setdefault(name, {}).update(facts)


@contextmanager
def recording() -> Iterator[Facts]:
    """Log how each file in the block was read, and fill the result with the first one's facts."""
    files: dict[str, Facts] = {}
    first: Facts = {}
    token = _RECORD.set(files)
    try:
        yield first
    finally:
        _RECORD.reset(token)
    for name, facts in files.items():
        path = facts.pop("file", name)
        if said := "; ".join(f"{option.replace('_', ' ')} {v}" for option, v in facts.items()):
            LOGGER.info(
                "%s", printable(f"Read {path}: {said}. Options of these names overrule it.")
            )
    first.update(next(iter(files.values()), {}))


def _checked(name: str, value: object) -> Any:
    text = str(value)
    if name == "encoding":
        try:
            io.TextIOWrapper(io.BytesIO(), text)
        except (LookupError, ValueError):
            raise _refusal(name, "a name such as utf-8, cp1252 or shift_jis", value) from None
    elif name == "separator":
        text = {"\\t": "\t", **{n: s for s, n in SEPARATOR_NAMES.items()}}.get(text.lower(), text)
        if len(text) != 1 or text in '"\r\n':
            raise _refusal(name, "one character, or tab or space", value)
    elif name == "header":
        if text.lower() != "none" and not (text.isdecimal() and int(text[:12])):
            raise _refusal(name, "the number of its line, counted from 1, or none", value)
        return int(text[:12]) if text.isdecimal() else 0
    elif name == "magnitudes" and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    elif name == "century":
        if not (len(text) == 4 and text.isdecimal() and text.endswith("00") and int(text)):
            raise _refusal(name, "a year such as 1900", value)
        return int(text)
    elif name == "decimal" and text not in (".", ","):
        raise _refusal(name, "'.' or ','", value)
    return text


def _refusal(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{flag(name)} must be {expected}, got {value!r}.")
