"""The examples that the page draws, thinned to fit its size."""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.data.batching import evenly_spread
from twogate.data.messages import flag
from twogate.lab.inspection.conditions import Condition
from twogate.lab.inspection.gradient import Flow
from twogate.lab.inspection.inputs import StepTexts
from twogate.lab.inspection.stacks import GATES, TracedStack
from twogate.lab.inspection.units import Moments
from twogate.tasks.base import Place

MOST_BYTES = 8_000_000  # of all the examples, before base64 adds a third
_MOST_EXAMPLES, _FEWEST_EXAMPLES = 24, 4
_MOST_SIGNALS = 64
_LONGEST_TOKEN = 40
_PLACE_BYTES = 28  # of a step's row and date
_EXCERPT = 8  # one part in this many of a thinned example's columns goes to steps in full


class MeasuredStack(NamedTuple):
    """A stack, with what has been measured of each of its sublayers."""

    stack: TracedStack
    rows: Array  # the examples, the most wanted first
    conditions: Sequence[Condition]
    moments: Sequence[dict[str, Moments]]
    flows: Sequence[Flow]  # of those rows


def example_rows(stack: TracedStack, conditions: Sequence[Condition]) -> Array:
    """One with each condition, and then others, in an order whose every start is well spread."""
    filled = np.flatnonzero(stack.trace.mask.any(axis=1))
    rows = [int(condition.flags.any(axis=1).argmax()) for condition in conditions]
    for count in (3, 6, 12, _MOST_EXAMPLES):
        rows += filled[evenly_spread(len(filled), count)].tolist()
    return np.array(list(dict.fromkeys(rows))[:_MOST_EXAMPLES])


def plan(shown: Sequence[MeasuredStack]) -> tuple[int, int]:
    """The examples of each stack, and the columns of each example, that fit the page."""

    def size(examples: int, columns: float) -> float:
        return sum(
            _column_bytes(own) * np.minimum(_lengths(own)[:examples], columns).sum()
            for own in shown
        )

    counts = range(_MOST_EXAMPLES, _FEWEST_EXAMPLES, -1)
    examples = next((n for n in counts if size(n, math.inf) <= MOST_BYTES), _FEWEST_EXAMPLES)
    columns = max(int(_lengths(own).max()) for own in shown)
    while columns > 2 * _EXCERPT and size(examples, columns) > MOST_BYTES:
        columns = int(columns * 0.95)
    return examples, columns


def _lengths(shown: MeasuredStack) -> Array:
    lengths: Array = shown.stack.trace.mask[shown.rows].sum(axis=1)
    return lengths


def _column_bytes(shown: MeasuredStack) -> int:
    inputs, sublayers = shown.stack.inputs, shown.stack.sublayers
    planes = sum(
        8 + sum(plane.shape[-1] for plane in sublayer.planes.values()) for sublayer in sublayers
    )
    texts = sum(_text_bytes(coded) for coded in (inputs.tokens, inputs.labels) if coded)
    signals = 4 * min(len(inputs.signal_names), _MOST_SIGNALS)
    texts += _PLACE_BYTES * bool(inputs.place)
    return planes + texts + signals + len(shown.conditions) + 4


def _text_bytes(coded: StepTexts) -> int:
    """At most, as JSON, which may spend 12 bytes on one character."""
    longest = max(map(len, coded.names), default=0)
    plain = all(name.isascii() and name.isalnum() for name in coded.names)
    return 3 + min(longest, _LONGEST_TOKEN) * (1 if plain else 9)


def thinning(shown: Sequence[MeasuredStack], examples: int, columns: int, detail: int) -> list[str]:
    """What the page leaves out, in words."""
    said = []
    filled = max(int(own.stack.trace.mask.any(axis=1).sum()) for own in shown)
    if filled > examples:
        said.append(f"The heat maps show {examples} of {filled:,} sequences.")
    longest = max(int(_lengths(own)[:examples].max()) for own in shown)
    if longest > columns:
        said.append(
            f"In the heat maps, a column is the mean of up to {_stride(longest, columns):,} steps. "
            f"An excerpt shows {columns // _EXCERPT:,} steps in full, from step {detail:,}; "
            f"{flag('detail')} moves it."
        )
    if (widest := max(len(own.stack.inputs.signal_names) for own in shown)) > _MOST_SIGNALS:
        said.append(f"The heat maps show the first {_MOST_SIGNALS} of {widest:,} input features.")
    return said


def _stride(steps: int, columns: int) -> int:
    return 1 if steps <= columns else math.ceil(steps / (columns - columns // _EXCERPT))


def views(shown: MeasuredStack, examples: int, columns: int, detail: int) -> dict[str, Any]:
    stack = shown.stack
    limits = [
        {name: _limit(name, moments[name]) for name in sublayer.planes}
        for sublayer, moments in zip(stack.sublayers, shown.moments, strict=True)
    ]
    found = []
    for place in np.argsort(shown.rows[:examples]):
        times = np.flatnonzero(stack.trace.mask[shown.rows[place]])
        stride = _stride(len(times), columns)
        found.append(_view(shown, limits, place, times, stride))
        if stride > 1:
            start = min(int(np.searchsorted(times, detail)), len(times) - columns // _EXCERPT)
            excerpt = times[start : start + columns // _EXCERPT]
            found.append(_view(shown, limits, place, excerpt, 1) | {"excerpt": True})
    return {
        "signals": stack.inputs.signal_names[:_MOST_SIGNALS],
        "limits": limits,
        "examples": found,
    }


def _limit(name: str, moments: Moments) -> float:
    return 1.0 if name in GATES else float(max(-moments.least.min(), moments.most.max())) or 1.0


def _view(
    shown: MeasuredStack, limits: list[dict[str, float]], place: int, times: Array, stride: int
) -> dict[str, Any]:
    """Arrays are (columns, features), where a column is the mean of `stride` real steps."""
    inputs, row = shown.stack.inputs, shown.rows[place]
    edges = np.arange(0, len(times), stride)

    def means(array: Array) -> Array:
        if stride == 1:
            return np.asarray(array[row, times])
        whole = len(times) // stride * stride
        values = array[row, times].reshape(len(times), -1)
        parts = [values[:whole].reshape(-1, stride, values.shape[1]).mean(axis=1)]
        if whole < len(times):
            parts.append(values[whole:].mean(axis=0, keepdims=True))
        return np.concatenate(parts)

    def texts(coded: StepTexts | None) -> list[str] | None:
        if coded is None or stride > 1:
            return None
        return [_short(coded.names[i]) if i >= 0 else "" for i in coded.ids[row, times]]

    def along(flow: Flow, shares: Array | None) -> str | None:
        if shares is None:
            return None
        logs, known = np.full(shown.stack.trace.mask.shape[1], np.nan), ~np.isnan(shares[place])
        logs[flow.times[place, known]] = np.log10(np.maximum(shares[place, known], 1e-300))
        return _packed(np.fmax.reduceat(logs[times], edges), "<f4")

    labels, signals = inputs.labels, inputs.signals
    whole_label = labels and not inputs.labels_vary and _short(labels.names[labels.ids[row, 0]])
    return {
        **(_located(inputs.place(int(inputs.rows[row])), times[edges]) if inputs.place else {}),
        "row": int(inputs.rows[row]),
        "label": whole_label or None,
        "stride": stride,
        "last": int(times[-1]),
        "times": _packed(times[edges], "<i4"),
        "tokens": texts(inputs.tokens),
        "labels": texts(labels) if inputs.labels_vary else None,
        "signals": None if signals is None else _packed(means(signals[..., :_MOST_SIGNALS]), "<f4"),
        "conditions": {
            name: _packed(np.ceil(means(flags) * 254.0), "u1")
            for name, flags, _ in shown.conditions
        },
        "sublayers": [
            {
                "planes": {n: _codes(n, means(p), own[n]) for n, p in sublayer.planes.items()},
                "total": along(flow, flow.total),
                "direct": along(flow, flow.direct),
            }
            for sublayer, own, flow in zip(shown.stack.sublayers, limits, shown.flows, strict=True)
        ],
    }


def _located(place: Place, steps: Array) -> dict[str, Any]:
    """An example's name, and the row and the date of each of `steps`, if they have their own."""
    rows, dates = np.asarray(place.rows, np.int64), list(place.times)
    if dates and all(re.fullmatch(r".*\d\d:\d\d:00", date) for date in dates):
        dates = [date.removesuffix(":00") for date in dates]
    parts = [_short(place.name)]
    if len(known := np.unique(rows[rows > 0])):
        parts.append(f"rows {known[0]} to {known[-1]}" if len(known) > 1 else f"row {known[0]}")
    if dates:
        parts.append(" to ".join(map(_short, dict.fromkeys([dates[0], dates[-1]]))))
    by_step = len(known) > 1 or bool(len(known) and dates)
    return {
        "name": ", ".join(filter(None, parts)) or None,
        "rows": _packed(rows[steps], "<i4") if by_step else None,
        "dates": [_short(dates[step]) for step in steps] if dates else None,
    }


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TOKEN else text[: _LONGEST_TOKEN - 1] + "…"


def _codes(name: str, values: Array, limit: float) -> str:
    """A byte each, 0 to 254. With a limit over 1 it is a square root, to keep small values."""
    if name not in GATES:
        values = values / limit
        values = (np.sign(values) * np.sqrt(np.abs(values)) if limit > 1 else values) / 2 + 0.5
    return _packed(np.rint(values * 254), "u1")


def _packed(array: Array, dtype: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(array.astype(dtype).tobytes()).decode()
