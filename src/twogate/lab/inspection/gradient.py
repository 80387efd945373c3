"""Gradient flow: back-propagation through a trace, in NumPy, beside the direct path's share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.weights import Weights
from twogate.lab.inspection.autodiff import NO_WEIGHTS, TracedStep
from twogate.lab.inspection.stacks import Sublayer, significant

FARTHEST = 1000  # steps back
_WORK = 10**9  # multiplications for one direction, beyond which the norm is estimated
_FEWEST_PROBES = 4

_Step = dict[str, Array]  # each plane at one step, (rows, 1, units)


class Flow(NamedTuple):
    """Norms (rows, steps back) as shares of that at the last step; NaN before a sequence began."""

    times: Array  # the step that each entry belongs to
    total: Array | None  # None without weights
    direct: Array | None  # None for a plain RNN
    exact: bool


def flow(sublayer: Sublayer, rows: Array) -> Flow:
    """The Frobenius norm of d(last output) / d(earlier state), which for an LSTM is its cell.

    The last output is that of the direction's own last step. Where the whole Jacobian would take
    too long, random sign vectors stand for its rows, which estimates the squared norm without bias.
    """
    ways = [_way_back(sublayer, row) for row in rows]
    lengths = np.array([len(way) for way in ways])
    times = np.array([np.pad(way, (0, lengths.max() - len(way)), "edge") for way in ways])
    beyond = np.arange(lengths.max()) >= lengths[:, None]

    def step(back: int) -> _Step:
        at = rows, times[:, back]
        return {
            name: plane[at][:, None].astype(np.float64) for name, plane in sublayer.planes.items()
        }

    size, weights = sublayer.planes["state"].shape[-1], sublayer.weights
    count = size if weights is None else _WORK // (times.size * len(weights.weight_ih) * size)
    count = max(count, _FEWEST_PROBES)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(rows), min(count, size), size))
    probes = signs if count < size else np.tile(np.eye(size), (len(rows), 1, 1))
    if weights is not None:
        weights = Weights(
            **{n: a.astype(float) for n, a in weights._asdict().items() if a is not None}
        )
    elif size != sublayer.units or (sublayer.cell.layer_norm and sublayer.cell.state_count > 1):
        # A projection or a gain that is not known lies between the cell and the output.
        return Flow(times, None, None, True)

    def shares(logs: list[Array]) -> Array:
        relative = np.stack(logs, axis=1) - np.where(np.isfinite(logs[0]), logs[0], 0)[:, None]
        return np.where(beyond, np.nan, np.exp(np.minimum(relative, 690)))

    with np.errstate(divide="ignore", under="ignore"):
        total = direct = None
        if weights is not None:
            total = shares(_total(sublayer.cell, weights, probes, step, times.shape[1]))
        if keep_gate := sublayer.cell.spec.keep_gate:
            with TracedStep(sublayer.cell, weights or NO_WEIGHTS, step(0), step(0)) as last:
                last.backward([probes], until=last.after[-1])
                first, gate = last.after[-1].gradient, sublayer.planes[keep_gate]
            direct = shares(_direct(first, gate[rows[:, None], times[:, :-1]]))
    return Flow(times, total, direct, count >= size)


def _way_back(sublayer: Sublayer, row: int) -> Array:
    """The real steps from the direction's last one, as far as the start of that episode."""
    times = np.flatnonzero(sublayer.mask[row])[:: 1 if sublayer.backward else -1][: FARTHEST + 1]
    if (starts := sublayer.stack.trace._origin.starts) is not None:
        episodes = np.cumsum(starts[row])[times]
        times = times[episodes == episodes[0]]
    return times


def _direct(first: Array, kept: Array) -> list[Array]:
    """Log norms along the products of `kept` (rows, steps back, units) alone."""
    logs = np.log(np.square(first).sum(axis=1))
    norms = [np.logaddexp.reduce(logs, axis=1) / 2]
    for back in range(kept.shape[1]):
        logs = logs + 2 * np.log(kept[:, back], dtype=np.float64)
        top = np.nan_to_num(logs.max(axis=1), neginf=0)
        norms.append((top + np.log(np.exp(logs - top[:, None]).sum(axis=1))) / 2)
    return norms


def _total(
    cell: Cell, weights: Weights, probes: Array, step: Callable[[int], _Step], count: int
) -> list[Array]:
    """Log norms. The gradient is rescaled at each step, so that it never under- or overflows."""
    gradients, norms, scale, now = [probes], [], np.zeros(len(probes)), step(0)
    for back in range(1, count + 1):
        before = step(min(back, count - 1))  # the last one's is not needed
        with TracedStep(cell, weights, now, before) as traced:
            traced.backward(gradients)
            norm = np.sqrt(np.square(traced.after[-1].gradient).sum(axis=(1, 2)))
            norms.append(scale + np.log(norm))
            norm = np.where(norm > 0, norm, 1)
            gradients = [part.gradient / norm[:, None, None] for part in traced.before]
        scale, now = scale + np.log(norm), before
    return norms


def summary(found: Flow) -> dict[str, Any] | None:
    """Medians over the sequences that reach each number of steps back."""
    known = found.direct if found.total is None else found.total
    if known is None:
        return None
    medians = {
        name: None if values is None else significant(np.nanmedian(values, axis=0))
        for name, values in (("total", found.total), ("direct", found.direct))
    }
    return medians | {"sequences": (~np.isnan(known)).sum(axis=0).tolist(), "exact": found.exact}
