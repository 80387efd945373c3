"""The `.ts` format of the UCR and UEA archives, sktime and aeon: a line for each sequence."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.files import read_lines
from twogate.data.messages import flag
from twogate.data.tables import TableReader, as_written, read_table
from twogate.data.tables.numbers import LARGEST_VALUE
from twogate.errors import FileError, InputError

_STAMPED = re.compile(r"\(([^()]*),([^(),]*)\)")  # (time,value)
_OUTER_COLON = re.compile(r":(?![^()]*\))")  # a time of day has colons too
_NUMBERS = re.compile(rb"\W*\w*([\t,; ]+[-+.]?\d[\d.eE+-]*){8}")


@dataclass(frozen=True)
class TsFile:
    steps: Ragged  # float64 (steps, channels), NaN where missing
    labels: list[str] | None  # None unless the file has class labels or target values


def is_ts_file(source: object, or_rows: bool = False) -> bool:
    """With `or_rows`, UCR's plain form counts too: no header, and a label and a series a row."""
    if not isinstance(source, str | os.PathLike):
        return False
    if (path := Path(source)).suffix.lower() == ".ts":
        return True
    if not (or_rows and path.is_file()):
        return False
    with path.open("rb") as file:
        return bool(_NUMBERS.match(file.read(1000).replace(b"\0", b"")))


def _read_rows(path: StrPath) -> TsFile:
    reader = TableReader(table := read_table(path, expect=["column 1"]))
    label, *steps = table.columns
    values = np.column_stack([reader.measurements(step) for step in steps])
    within = np.logical_or.accumulate(np.isfinite(values)[:, ::-1], axis=1)[:, ::-1]
    within[:, 0] = True  # the archive pads short series with NaN
    table.note(
        f"Took each row of {table.name} as a label and then a series. For a row at each step, name "
        f"the columns, as with {flag('id')}."
    )
    table.log_notes()
    starts = np.append(0, within.sum(axis=1).cumsum())
    return TsFile(Ragged(values[within][:, None], starts), as_written(table.cells[label]).tolist())


def read_ts(path: StrPath) -> TsFile:
    if not is_ts_file(path):
        return _read_rows(path)
    stripped = enumerate(map(str.strip, read_lines(path)), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        tag, *values = line.lower().split()
        if tag == "@data":
            break
        tags[tag] = values
    else:
        raise FileError(f"{path} has no @data line, so it is not in the .ts format.")
    stamped, classes, targets = (
        tags.get(tag, [])[:1] == ["true"] for tag in ("@timestamps", "@classlabel", "@targetlabel")
    )
    declared = set(tags["@classlabel"][1:]) if classes else set()
    cases: list[Array] = []
    labels = []
    for number, line in lines:
        fields = _OUTER_COLON.split(line) if stamped else line.split(":")
        if not (classes or targets) and len(fields) > 1 and not fields[-1]:
            fields.pop()  # a colon where a label would follow
        try:
            labels.append(fields.pop().strip() if classes or targets else "")
            if not fields or "," in labels[-1]:
                raise ValueError("expected a colon and a label at the end")
            if declared and labels[-1].lower() not in {*declared, "", "?"}:
                raise ValueError(f"the label {labels[-1][:40]!r} is not listed after @classLabel")
            cases.append(_case(fields, stamped))
            if len(fields) != cases[0].shape[1]:
                raise ValueError(
                    f"expected {cases[0].shape[1]} channels, as on the first line, found "
                    f"{len(fields)}"
                )
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Correct the line.") from error
    if not cases:
        raise InputError(f"{path} has no sequences after @data.")
    steps = Ragged.of_lengths(np.concatenate(cases), [len(case) for case in cases])
    known = [label if label != "?" or label in declared else "" for label in labels]
    return TsFile(steps, known if classes or targets else None)


def _case(fields: list[str], stamped: bool) -> Array:
    """One line's channels as (steps, channels), without the missing steps that pad its end."""
    if stamped:
        case = pd.concat(map(_stamped_channel, fields), axis=1).sort_index().to_numpy(np.float64)
    else:
        channels = [_numbers(field.rstrip(", ").split(",")) for field in fields]
        case = np.full((max(map(len, channels)), len(channels)), np.nan)
        for index, channel in enumerate(channels):
            case[: len(channel), index] = channel
    return case[: np.flatnonzero(~np.isnan(case).all(axis=1)).max(initial=0) + 1]


def _stamped_channel(field: str) -> pd.Series:
    pairs = _STAMPED.findall(field)
    if not pairs and field.strip():
        raise ValueError(f"expected pairs (time,value), found {field[:40]!r}")
    stamps = pd.Index([time.strip() for time, _ in pairs], dtype="str")
    times = pd.to_numeric(stamps, errors="coerce")
    index = pd.to_datetime(stamps, format="mixed") if pd.isna(times).any() else pd.Index(times)
    if index.has_duplicates:
        raise ValueError("a channel repeats a time")
    return pd.Series(_numbers([value for _, value in pairs]), index)


def _numbers(cells: list[str]) -> Array:
    values = np.array([np.nan if cell.strip() in ("?", "") else float(cell) for cell in cells])
    if (np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(f"a value is beyond the limit of {LARGEST_VALUE:g}")
    return values
