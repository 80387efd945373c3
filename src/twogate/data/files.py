"""Files as bytes, and bytes as text."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from twogate._files import StrPath
from twogate.data.reading import Reading, reading_of, record
from twogate.errors import FileError

_NOISE = 0.2  # charset-normalizer's usual threshold


XLSX, OLD_EXCEL, PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"  # how such files begin


class TextFile(NamedTuple):
    path: str
    name: str  # for messages
    text: str  # without a byte-order mark, and with its line ends as they are
    reading: Reading


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, name: StrPath, expected: str = "a text file") -> TextFile:
    """Detect the encoding of the file `name`, and apply it. Windows-1252 wins a tie."""
    reading = reading_of(name)
    if reading.encoding:
        return TextFile(str(name), str(name), content.decode(reading.encoding), reading)
    # With no threshold, valid UTF-8 is among the readings however odd its text, and it wins.
    readings = charset_normalizer.from_bytes(content, threshold=math.inf)
    best, plain = readings.best(), b"\0" not in content
    if best is None or (not plain and best.chaos >= _NOISE):
        raise FileError(f"{name} is not text. Expected {expected}.")

    def merit(reading: charset_normalizer.CharsetMatch) -> tuple[bool, bool]:
        names, tied = reading.could_be_from_charset, not best < reading
        return plain and "utf_8" in names, tied and "cp1252" in names

    chosen = max(readings, key=merit)
    record(str(name), encoding=chosen.encoding)
    return TextFile(str(name), str(name), str(chosen), reading)


def read_lines(path: StrPath) -> list[str]:
    """A text file's lines, without their ends."""
    return re.split(r"\r\n?|\n", decode(read_bytes(path), path).text)


def read_unless_binary(path: StrPath, expected: str) -> TextFile | None:
    """A file as text, or None if it is a workbook or Parquet."""
    content = read_bytes(path)
    return (
        None if content.startswith((XLSX, OLD_EXCEL, PARQUET)) else decode(content, path, expected)
    )
