"""The stacks of a whole network, from the inputs that its recurrent nodes really get."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.core.trace import Trace
from twogate.errors import InputError
from twogate.formats.watching import Sample, Watched
from twogate.lab.inspection.calls import joined
from twogate.lab.inspection.inputs import Annotations
from twogate.lab.inspection.sources import MOST_UNIT_STEPS, TracedModel
from twogate.lab.inspection.stacks import AblatedLayer, TracedStack

_ABLATION_CALLS, _ABLATION_STEPS = 100, 4096


@dataclass(frozen=True)
class _NodeRerun:
    model: Watched
    node: str
    node_steps: int
    target: str
    most_ablations: int = field(default=2, init=False)

    def ends_at(self, depth: int) -> bool:
        return False

    @cached_property
    def _sample(self) -> Sample:
        return self.model.sample(_ABLATION_CALLS, _ABLATION_STEPS / self.node_steps)

    def output(self, steps: Array, ablated: AblatedLayer | None) -> Array:
        change = ablated and (self.node, ablated.layer, ablated.factor, ablated.offset)
        outputs = self.model.outputs(self._sample, change)
        steps = steps[tuple(slice(self._sample.cut.get(size)) for size in steps.shape)]
        steps = steps if steps.any() else ~steps
        if len(outputs) == 1:
            y = outputs[0]
            # Batch first, time first, or a recurrent node's own layout.
            axes = [(0, 1), (1, 0), (2, 0)][: 0 if y.ndim < 2 else 3 if y.ndim == 4 else 2]
            laid = (np.moveaxis(y, pair, (0, 1)) for pair in axes)
            outputs = [next((own[steps] for own in laid if own.shape[:2] == steps.shape), y)]
        return np.concatenate([output.reshape(-1, 1) for output in outputs])


def of_network(
    model: Watched, known: Collection[str], lengths: ArrayLike | None, annotations: Annotations
) -> TracedModel:
    """`known` are the names of the recurrent nodes that its file has, whether they run or not."""
    found = TracedModel()
    traces: dict[str, list[Trace]] = {}
    owners: dict[str, list[int]] = {}  # the model's call for each trace; a loop makes several
    unit_steps = 0
    for number, seen in enumerate(model.node_inputs()):
        if unit_steps > MOST_UNIT_STEPS:
            found.thinned.append(
                f"Only the first {number:,} calls were run, to keep the traces within memory."
            )
            break
        for name, layer, arguments in seen:
            traces.setdefault(name, []).append(layer.trace(**arguments))
            owners.setdefault(name, []).append(number)
            unit_steps += traces[name][-1]["state"].size
    found.notes += model.notes
    if not traces:
        raise InputError(
            "No GRU, LSTM or RNN node of this model runs on this input, so it has no gates to look "
            "at. A cell that is spelled out in operators cannot be inspected."
        )
    if (idle := len(known) - len(traces)) > 0:
        found.notes.append(
            f"{idle} of its {len(known)} recurrent nodes are in branches that this input does not "
            "take, and are left out."
        )
    for name, calls in traces.items():
        trace, numbers = joined(calls)
        if numbers is not None:
            numbers = np.array(owners[name])[numbers]
        if lengths is not None:
            trace = _within(trace, lengths, name)
        inputs = annotations.fit(trace._origin.x, trace.mask, numbers if model.streams else None)
        rerun = _NodeRerun(model, name, trace.mask.size, f"the output “{model.main_output}”")
        found.stacks.append(TracedStack(name, trace, inputs, rerun))
    return found


def _within(trace: Trace, lengths: ArrayLike, name: str) -> Trace:
    """The model ran through the padding, which can only be kept out of the statistics."""
    try:
        counts = arrays.row_lengths(
            lengths, trace.mask.shape, batched=len(trace.mask) > 1 or np.ndim(lengths) > 0
        )
    except InputError as error:
        raise InputError(f"At the node {name}, {error}") from error
    real = arrays.within_lengths(trace.mask, counts, trace.mask.shape[1])
    assert real is not None
    return Trace(trace._cell, trace, real, trace._origin)
