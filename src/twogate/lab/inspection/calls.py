"""Makes one trace of a layer's many calls, such as a cell's steps or a stream's chunks."""

from collections.abc import Sequence

import numpy as np

from twogate.core.arrays import Array
from twogate.core.specs import STATES
from twogate.core.trace import Trace, TracedCall
from twogate.errors import InputError

_TOLERANCE = 1e-3  # between a traced state and the one that the model's own runtime passed on


def batched(trace: Trace) -> Trace:
    if trace.mask.ndim == 2:
        return trace
    arrays = {name: array[:, None] for name, array in trace.items()}
    return Trace(trace._cell, arrays, trace.mask[None], trace._origin)


def joined(traces: Sequence[Trace]) -> tuple[Trace, Array | None]:
    """A call that starts from the last one's final state goes on in time; any other adds rows.

    Also returns the number of each step's call (batch, time), if there is more than one.
    """
    traces = [batched(trace) for trace in traces]
    first = traces[0]
    if len(traces) == 1:
        return first, None
    if len({_form(trace) for trace in traces}) > 1:
        raise InputError(
            "A list of traces must come from one layer, and these differ in cell or size. "
            "Pass a dict from each layer's name to its traces."
        )
    places, restarts, heads = [], [], []
    row = time = rows = 0
    for before, trace in zip([None, *traces], traces, strict=False):
        restart = None if before is None else _restarted_rows(before, trace)
        if restart is None:
            row, time, rows = rows, 0, rows + len(trace.mask)
            heads.append(trace._origin.state)
        stop = time + trace.mask.shape[1]
        places.append((slice(row, rows), slice(time, stop)))
        restarts.append(restart)
        time = stop
    shape = (rows, max(times.stop for _, times in places))
    arrays = {n: np.zeros((len(a), *shape, a.shape[-1]), a.dtype) for n, a in first.items()}
    x = np.zeros((*shape, first._origin.x.shape[-1]), first._origin.x.dtype)
    mask, starts, calls = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape, int)
    for number, (trace, place, restart) in enumerate(zip(traces, places, restarts, strict=True)):
        for name, array in trace.items():
            arrays[name][:, *place] = array
        x[place], mask[place], calls[place] = trace._origin.x, trace.mask, number
        if trace._origin.starts is not None:
            starts[place] = trace._origin.starts
        if restart is not None:
            starts[place][:, 0] |= restart
    same = all(trace._origin.weights is first._origin.weights for trace in traces)
    state = tuple(np.concatenate(parts, axis=1) for parts in zip(*heads, strict=True))
    weights = first._origin.weights if same else None
    origin = TracedCall(
        weights, first._origin.directions, x, state, starts if starts.any() else None
    )
    return Trace(first._cell, arrays, mask, origin), calls


def _form(trace: Trace) -> tuple[object, ...]:
    sizes = [(len(array), array.shape[-1]) for array in trace.values()]
    return trace._cell, trace._origin.directions, trace._origin.x.shape[-1], *sizes


def _restarted_rows(before: Trace, trace: Trace) -> Array | None:
    """If `trace` goes on from `before`: the rows (batch,) that were set to zero in between."""
    forward = trace._origin.directions == 1 and not trace._cell.reverse
    if not (forward and len(before.mask) == len(trace.mask) and before.mask.size * trace.mask.size):
        return None
    rows = np.arange(len(before.mask))
    last = before.mask.shape[1] - 1 - before.mask[:, ::-1].argmax(axis=1)
    ran = before.mask.any(axis=1, keepdims=True)
    carried, zero = np.ones(len(rows), bool), np.ones(len(rows), bool)
    parts = zip(STATES.values(), before._origin.state, trace._origin.state, strict=False)
    for name, earlier, initial in parts:
        final = np.where(ran, before[name][:, rows, last], earlier)
        carried &= (np.abs(final - initial) <= _TOLERANCE * (1 + np.abs(final))).all(axis=(0, 2))
        zero &= ~initial.any(axis=(0, 2))
    return zero if (carried | zero).all() and not zero.all() else None
