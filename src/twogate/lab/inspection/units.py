"""Statistics of each unit, over the real steps alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import InputError
from twogate.lab.inspection.autodiff import NO_WEIGHTS, TracedStep
from twogate.lab.inspection.conditions import Condition
from twogate.lab.inspection.stacks import GATES, Sublayer, significant

SATURATED = 0.9  # a gate above this or below 1 minus this; a tanh beyond plus or minus this
STILL = 0.01  # the range of a state that counts as no change
_CHUNK = 2**17  # values at a time, which stay in cache


class Moments(NamedTuple):
    """Of one plane. Each is (units,), apart from the last two."""

    mean: Array
    std: Array
    least: Array
    most: Array
    low: Array  # the shares of steps that are saturated
    high: Array
    inside: Array  # (conditions, units), the means where each holds
    outside: Array


def measure(sublayer: Sublayer, conditions: Sequence[Condition]) -> dict[str, Moments]:
    """For each plane, and for what the units pass on, under "unit"."""
    found = {name: _moments(sublayer, name, conditions) for name in sublayer.planes}
    projected = sublayer.planes["state"].shape[-1] != sublayer.units or (
        sublayer.weights is not None and sublayer.weights.weight_hr is not None
    )
    return found | {"unit": _moments(sublayer, "unit", conditions) if projected else found["state"]}


def _chunks(sublayer: Sublayer, name: str) -> Iterator[tuple[tuple[Array, Array], Array]]:
    rows, times = np.nonzero(sublayer.mask)
    size = max(1, _CHUNK // sublayer.units)
    for start in range(0, len(rows), size):
        at = rows[start : start + size], times[start : start + size]
        if name == "unit":  # an LSTM's output before its projection
            now = {name: plane[at] for name, plane in sublayer.planes.items() if name != "state"}
            weights = (sublayer.weights or NO_WEIGHTS)._replace(weight_hr=None)
            # Without its gains, a normalised cell is measured as a plain one.
            cell = sublayer.cell if sublayer.weights else replace(sublayer.cell, layer_norm=False)
            with TracedStep(cell, weights, now, {**now, "state": now["cell"]}) as step:
                yield at, step.results["state"].value
        else:
            yield at, sublayer.planes[name][at]


def _moments(sublayer: Sublayer, name: str, conditions: Sequence[Condition]) -> Moments:
    width = sublayer.units if name == "unit" else sublayer.planes[name].shape[-1]
    sums, squares = np.zeros((1 + len(conditions), width)), np.zeros(width)
    least, most = np.full(width, np.inf), np.full(width, -np.inf)
    low, high = np.zeros(width), np.zeros(width)
    floor = 1 - SATURATED if name in GATES else -SATURATED
    sets = [sublayer.mask, *(condition.flags for condition in conditions)]
    shift = None  # sums are taken around the first step, so that a constant has no spread
    for at, chunk in _chunks(sublayer, name):
        least, most = np.minimum(least, chunk.min(axis=0)), np.maximum(most, chunk.max(axis=0))
        if not (np.isfinite(least).all() and np.isfinite(most).all()):
            _refuse(sublayer, at, chunk)
        low += (chunk < floor).sum(axis=0)
        high += (chunk > SATURATED).sum(axis=0)
        shift = chunk[0].astype(np.float64) if shift is None else shift
        centred = chunk - shift
        sums += np.array([flags[at] for flags in sets], np.float64) @ centred
        squares += np.einsum("ij,ij->j", centred, centred)
    counts = np.array([flags.sum() for flags in sets])[:, None]
    steps, means = counts[0], sums / counts
    std = np.sqrt(np.maximum(squares / steps - means[0] ** 2, 0))
    outside = (sums[0] - sums[1:]) / (steps - counts[1:]) + shift
    means += shift
    return Moments(means[0], std, least, most, low / steps, high / steps, means[1:], outside)


def _refuse(sublayer: Sublayer, at: tuple[Array, Array], chunk: Array) -> None:
    first = np.flatnonzero(~np.isfinite(chunk).all(axis=1))[0]
    raise InputError(
        f"{sublayer.name} holds NaN or infinity at step {at[1][first]} of sequence "
        f"{sublayer.stack.inputs.rows[at[0][first]]}. Check the input and the weights, and give "
        "lengths or a mask if that step is padding."
    )


def still_units(moments: dict[str, Moments]) -> tuple[Array, Array]:
    """Flags (units,) of the dead, which stay at 0, and the frozen, which stay anywhere else."""
    unit = moments["unit"]
    ranges = unit.most - unit.least
    tolerance = STILL * min(1.0, ranges.max())  # a quiet input moves every unit only a little
    still = ranges <= tolerance
    dead = still & (np.abs(unit.mean) <= STILL)
    return dead, still & ~dead


def half_lives(sublayer: Sublayer, moments: dict[str, Moments]) -> Array | None:
    """The steps (units,) after which a gate that stayed at its mean would have kept one half."""
    if not (keep_gate := sublayer.cell.spec.keep_gate):
        return None
    kept = np.clip(moments[keep_gate].mean, 0, 1)
    with np.errstate(divide="ignore"):
        lives: Array = np.log(2) / np.abs(np.log(kept))
    return lives


def summary(sublayer: Sublayer, moments: dict[str, Moments]) -> dict[str, Any]:
    dead, frozen = still_units(moments)
    lives = half_lives(sublayer, moments)
    return {
        "dead": np.flatnonzero(dead).tolist(),
        "frozen": np.flatnonzero(frozen).tolist(),
        "half_life": None
        if lives is None
        else [life if life < np.inf else None for life in significant(lives)],
        "gates": {name: _plane(sublayer, name, moments[name]) for name in sublayer.planes},
    }


def _plane(sublayer: Sublayer, name: str, own: Moments) -> dict[str, Any]:
    columns = {"mean": own.mean, "std": own.std, "min": own.least, "max": own.most}
    whole = {"mean": own.mean.mean()}
    projection = name == "state" and len(own.mean) != sublayer.units
    if name in GATES or (sublayer.cell.activation == "tanh" and name != "cell" and not projection):
        columns |= {"low": own.low, "high": own.high}
        whole |= {"low": own.low.mean(), "high": own.high.mean()}
    return {key: significant(value)[0] for key, value in whole.items()} | {
        "by_unit": {key: significant(values) for key, values in columns.items()}
    }
