"""Files as bytes, and bytes as text."""

from __future__ import annotations

import math
from pathlib import Path

import charset_normalizer

from twogate._files import StrPath
from twogate.errors import FileError

_NOISE = 0.2  # charset-normalizer's usual threshold


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, name: StrPath, expected: str = "a text file") -> str:
    """The text of the file `name`, without a byte-order mark. Windows-1252 wins a tie."""
    # With no threshold, valid UTF-8 is among the readings however odd its text, and it wins.
    readings = charset_normalizer.from_bytes(content, threshold=math.inf)
    best, plain = readings.best(), b"\0" not in content
    if best is None or (not plain and best.chaos >= _NOISE):
        raise FileError(f"{name} is not text. Expected {expected}.")

    def merit(reading: charset_normalizer.CharsetMatch) -> tuple[bool, bool]:
        names, tied = reading.could_be_from_charset, not best < reading
        return plain and "utf_8" in names, tied and "cp1252" in names

    return str(max(readings, key=merit))


def read_text(path: StrPath) -> str:
    """A file's text, with its line ends as they are."""
    return decode(read_bytes(path), path)
