"""Sequences and their targets as Python users hold them: `(X, y)`, in arrays or ragged lists."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.messages import counted
from twogate.data.tables.numbers import LARGEST_VALUE
from twogate.errors import InputError

_FORMS = "(cases, time, features), (cases, time), or a list of (time, features)"


def is_arrays(data: object) -> bool:
    """Whether `data` is X or (X, y), and not a table or a file."""
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        return False
    return isinstance(data, list | tuple) or hasattr(data, "__array__")


def split_pair(data: Any) -> tuple[Any, Any]:
    """X and y, which is None unless `data` is a tuple of two. Two texts are no such pair."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and _is_sized(data[0])
    return data if is_pair else (data, None)


def holds_texts(x: Any) -> bool:
    return _is_sized(x) and getattr(x, "ndim", 1) == 1 and any(isinstance(n, str) for n in x)


def columns_of(x: Any) -> list[str]:
    """The columns' names, if X or its first case is a dataframe that has any."""
    frame = next(iter(x), None) if _lists_cases(x) else x
    columns = list(frame.columns) if isinstance(frame, pd.DataFrame) else []
    named = all(isinstance(name, str) for name in columns) and len({*columns}) == len(columns)
    return columns if named else []


def by_name(x: Any, names: list[str]) -> Any:
    """X, with the dataframes that have just these columns put in their order."""
    if _lists_cases(x) and columns_of(x):
        return [by_name(case, names) for case in x]
    return x[names] if names and sorted(columns_of(x)) == sorted(names) else x


@dataclass(frozen=True)
class Sequences:
    steps: Ragged  # (steps, features), NaN where missing
    layout: Literal["batch", "list", "single"]  # of X: one array, unequal ones, or one sequence

    @classmethod
    def of(cls, x: Any, features: int | None = None, single: bool = False) -> Sequences:
        """With two axes, X has a row for each case, unless it is a `single` sequence's steps.

        A model's number of `features` settles which.
        """
        if not _is_sized(x) or not len(x):
            raise InputError(f"X must be {_FORMS}, with at least one case; got {x!r:.60}.")
        if (whole := _regular(x := by_name(x, columns_of(x)))) is None:
            parts = [_numbers(part, f"X[{n}]") for n, part in enumerate(x)]
            parts = [part[:, None] if part.ndim == 1 else part for part in parts]
            for n, part in enumerate(parts):
                if part.ndim != 2 or not part.size or part.shape[1] != parts[0].shape[1]:
                    raise InputError(
                        f"X[{n}] has shape {np.shape(list(x)[n])}. Each case must be (time, "
                        "features), with at least one step, and the same features as the first."
                    )
            return cls(Ragged.of_lengths(np.concatenate(parts), [*map(len, parts)]), "list")
        array = _numbers(whole, "X")
        if array.ndim > 3 or not array.size or (array.ndim == 1 and not (single or features == 1)):
            raise InputError(f"X must be {_FORMS}; got shape {array.shape}.")
        if features is not None and array.ndim == 2:
            single = features > 1 or array.shape[1] == 1
        if array.ndim == 1 or (single and array.ndim == 2):
            return cls(Ragged.of_lengths(array.reshape(len(array), -1), [len(array)]), "single")
        cases, time = array.shape[:2]
        return cls(Ragged.of_lengths(array.reshape(cases * time, -1), [time] * cases), "batch")

    def without_padding(self) -> Ragged:
        """Less the steps of nothing but NaN at each sequence's end."""
        values, starts = self.steps.values, self.steps.starts
        places = np.arange(len(values)) - np.repeat(starts[:-1], self.steps.lengths)
        real = ~np.isnan(values).all(axis=1)
        if real.all():
            return self.steps
        lengths = np.maximum.reduceat(places * real, starts[:-1]) + 1
        return Ragged.of_lengths(values[places < np.repeat(lengths, self.steps.lengths)], lengths)

    def targets(self, y: Any, per_step: bool | None) -> tuple[Array, bool]:
        """A row of y for each case or each step, and which. If `per_step` is None, y's shape says.

        The result has one axis, or two if y has a last axis of several targets.
        """
        lengths = self.steps.lengths
        if self.layout == "single":
            y = [y] if per_step or np.size(y) > 1 else np.ravel(y)
        whole = case_targets(y, len(lengths))
        fits = whole is not None and whole.ndim > 1 and (lengths == whole.shape[1]).all()
        if per_step is None:
            per_step = whole is None or whole.ndim > 2 or bool(fits and lengths[0] > 1)
        if not per_step:
            if whole is None or whole.ndim > 2:
                raise InputError(
                    "Expected y with a value for each case, as (cases,) or (cases, targets); got "
                    "one for each step. Only a model that is trained per step takes that."
                )
            return whole, False
        parts = [np.asarray(part, object if isinstance(part, list) else None) for part in y]
        for n, (part, length) in enumerate(zip(parts, lengths, strict=True)):
            if part.shape != (length, *parts[0].shape[1:2]):
                raise InputError(
                    f"X has {counted(length, 'step')} in case {n}, and y has shape {part.shape} "
                    "there. Per step, each case needs y as (time,) or (time, targets)."
                )
        return np.concatenate(parts), True

    def like_x(self, rows: Array, per_step: bool) -> Any:
        """Give a row for each case, or for each step, the layout of X."""
        if not per_step:
            return rows[0] if self.layout == "single" else rows
        if self.layout == "list":
            return np.split(rows, self.steps.starts[1:-1])
        return (
            rows if self.layout == "single" else rows.reshape(len(self.steps), -1, *rows.shape[1:])
        )


def case_targets(y: Any, cases: int) -> Array | None:
    """y as one array with a row for each case; None if its rows have unequal lengths."""
    if y is None:
        raise InputError("Expected a tuple (X, y), got X alone. Only `predict` works without y.")
    if not _is_sized(y) or len(y) != cases:
        found = f"{len(y):,}" if _is_sized(y) else f"{y!r:.60}"
        raise InputError(
            f"X has {counted(cases, 'case')}, and y has {found}. Give y a value, or a sequence "
            "of them, for each case."
        )
    return _regular(y)


def as_numbers(values: Any, name: str) -> Array:
    """In float64, with NaN for None."""
    return _numbers(values, name).astype(np.float64)


def _lists_cases(x: Any) -> bool:
    return isinstance(x, list | tuple | pd.Series)


def _is_sized(value: Any) -> bool:
    listed = isinstance(value, list | tuple | range)
    return listed or (hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0)


def _regular(values: Any) -> Array | None:
    """As one array; None if the items are sequences of unequal shapes."""
    if getattr(values, "dtype", object) != object or isinstance(values, pd.DataFrame):  # noqa: E721
        return np.asarray(values)
    items = list(values)
    if not any(map(_is_sized, items)):
        return pd.Series(items).to_numpy()  # NumPy would spell a NaN among texts as "nan"
    try:
        array = np.asarray(items)
    except ValueError:
        return None
    return np.asarray(items, object) if array.dtype.kind == "U" else array


def _numbers(values: Any, name: str) -> Array:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"found {array.dtype}, such as {array.ravel()[:1].tolist()!r:.60}")
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array)
        if array.dtype != np.float32:
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} must hold numbers, with NaN where one is missing ({error})."
        ) from error
    if (huge := np.abs(array) > LARGEST_VALUE).any():
        place = ", ".join(map(str, np.argwhere(huge)[0]))
        raise InputError(
            f"{name}[{place}] is {array[huge][0]:g}, beyond the limit of {LARGEST_VALUE:g}. "
            "Rescale it, or mark it as missing with NaN."
        )
    return array
