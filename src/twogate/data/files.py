"""Files as bytes, and bytes as text."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import NamedTuple

import chardet

from twogate._files import StrPath
from twogate.data.messages import flag, note
from twogate.data.reading import Reading, reading_of, record
from twogate.errors import FileError

XLSX, OLD_EXCEL, PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"  # how such files begin
_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz, zstd
# With any further candidate, short files in Windows-1252 are mistaken for it.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class TextFile(NamedTuple):
    path: str
    name: str  # for messages; it tells the encoding too, unless that is Unicode
    text: str  # without a byte-order mark, and with its line ends as they are
    reading: Reading
    encoding: str

    @property
    def lines(self) -> list[str]:
        """Without their ends."""
        return re.split(r"\r\n?|\n", self.text)


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error


def decode(content: bytes, path: StrPath, expected: str = "a text file") -> TextFile:
    """Apply the encoding that the user named, or else Unicode or Windows-1252."""
    reading, name, option = reading_of(path), str(path), flag("encoding")
    found = (
        reading.encoding
        or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)[
            "encoding"
        ]
    )
    encoding = codecs.lookup(found or "utf-8").name
    if content.startswith(_COMPRESSED):
        raise FileError(f"{path} is compressed. Expected {expected}, so unpack it first.")
    refusal = f"{path} is not text in {encoding}. Expected {expected}; {option} names its encoding."
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise FileError(refusal) from error
    unprintable = sum(not (c.isprintable() or c.isspace()) for c in text[:1000])
    # Almost any bytes decode as UTF-16, but then to one long line without a space.
    unbroken = len(text) > 100 and not (reading.encoding or re.search(r"[ ,\t\r\n]", text))
    if b"\0" in content and (unprintable > 10 or unbroken):
        raise FileError(refusal)
    if (nul := text.rstrip("\0").find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise FileError(f"{refusal} Or else delete the NUL character in line {line:,}.")
    if not encoding.startswith("utf") and (odd := re.search(r"[^\0-\x7f]+\w*", text)):
        before = re.split(r"\W", text[max(odd.start() - 20, 0) : odd.start()])[-1]
        how = f"read as {encoding}, which gives {(before + odd[0])[:40]!r}; {option} names another"
        note(f"{path} is {how}.")
        name = f"{path} ({how})"
    record(name, file=str(path), encoding=encoding)
    return TextFile(str(path), name, text, reading, encoding)


def read_lines(path: StrPath) -> list[str]:
    return decode(read_bytes(path), path).lines


def read_unless_binary(path: StrPath, expected: str) -> TextFile | None:
    """A file as text, or None if it is a workbook or Parquet."""
    content = read_bytes(path)
    return (
        None if content.startswith((XLSX, OLD_EXCEL, PARQUET)) else decode(content, path, expected)
    )
