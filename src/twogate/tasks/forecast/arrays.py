"""Series that come without a table: a pandas Series, an array, or a list or dict of those."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.tables import Source
from twogate.errors import InputError

Data: TypeAlias = "Source | pd.Series | Array | Sequence[Any] | Mapping[Any, Any]"


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike | pd.DataFrame)


def as_table(
    data: Any, targets: Sequence[str] = (), ids: Sequence[str] = ()
) -> tuple[pd.DataFrame, str, list[str]]:
    """Return a long table, its target and its id columns, under any names that are given."""
    if len(targets) > 1:
        raise InputError(
            f"A series or an array holds one target, and there are {len(targets)}. "
            "Give a dataframe with a column for each."
        )
    members = _members(data)
    series = _series(data) if members is None else pd.concat(members, names=["series"])
    target = targets[0] if targets else "value" if series.name is None else str(series.name)
    index = series.index
    *keys, time = (index.get_level_values(level) for level in range(index.nlevels))
    names = [*ids] or [str(key.name or f"series{n or ''}") for n, key in enumerate(keys)]
    if not keys:  # one series, for a model of many
        keys = [pd.Index([0]).repeat(len(series))] * len(names)
    if len(keys) != len(names):
        raise InputError(f"Expected a level of the index for each of {names}, and then the time.")
    columns: dict[str, Any] = dict(zip(names, keys, strict=True))
    if time.name is not None or not pd.api.types.is_numeric_dtype(time):
        columns["time" if time.name is None else str(time.name)] = time
    if target in columns:
        raise InputError(f"The series and its index are both called {target!r}. Rename one.")
    return pd.DataFrame(columns | {target: series.array}), target, names


def _members(data: Any) -> dict[Any, pd.Series] | None:
    """The series of a collection, by id; None if `data` is a single one."""
    if isinstance(data, Mapping):
        items = dict(data)
    elif isinstance(data, list | tuple) or getattr(data, "dtype", None) == np.dtype(object):
        items = dict(data.items() if isinstance(data, pd.Series) else enumerate(data))
        if all(map(pd.api.types.is_scalar, items.values())):
            return None
    else:
        return None
    members = {key: _series(item) for key, item in items.items()}
    if not members or any(member.empty for member in members.values()):
        raise InputError("Expected series of numbers, and got an empty one. Leave it out.")
    if len({pd.api.types.is_numeric_dtype(member.index) for member in members.values()}) > 1:
        raise InputError("Some of the series have dates and others none. Give all the same kind.")
    return members


def _series(data: Any) -> pd.Series:
    if isinstance(data, pd.Series):
        return data
    try:
        values = np.asarray(data)
    except ValueError:  # ragged
        values = np.empty(())
    if values.ndim != 1 and values.shape[1:] != (1,):
        found = f"an array of shape {values.shape}" if values.ndim else type(data).__name__
        raise InputError(
            f"Expected a file's path, a dataframe, a series of numbers or a list of series; got "
            f"{found}." + " If its rows are series, give list(x); if its rows are steps, give "
            "pandas.DataFrame(x) and name the target." * (values.ndim == 2)
        )
    return pd.Series(values.ravel())
