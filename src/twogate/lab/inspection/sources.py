"""Turns chains, trained tasks and traces into stacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from twogate.core import arrays
from twogate.core.chain import Chain
from twogate.core.layers import build_layer
from twogate.core.trace import Trace
from twogate.data.batching import evenly_spread
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import named_layers
from twogate.lab.inspection.calls import joined
from twogate.lab.inspection.inputs import Annotations, Inputs
from twogate.lab.inspection.replay import ChainRerun, Replay
from twogate.lab.inspection.stacks import TracedStack
from twogate.tasks.base import Examples

MOST_UNIT_STEPS = 2**26  # traced at once, over all layers: 1 GiB for a GRU in float32


@dataclass
class TracedModel:
    stacks: list[TracedStack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # how the model was run
    thinned: list[str] = field(default_factory=list)  # what was left out
    sampled: dict[tuple[int, int], list[str]] = field(default_factory=dict)  # layers, by (run, of)

    def left_out(self) -> list[str]:
        samples = [
            f"The statistics of {' and '.join(names)} are from {run:,} of the data's "
            f"{available:,} sequences, spread evenly."
            for (run, available), names in self.sampled.items()
        ]
        return samples + self.thinned


def of_chain(
    chain: Chain,
    names: Sequence[str],
    x: ArrayLike,
    lengths: ArrayLike | None,
    mask: ArrayLike | None,
    annotations: Annotations,
    most: int | None,
) -> TracedModel:
    """`names` are those of its recurrent stages."""
    x = arrays.numbers(x, "The input")
    if chain.takes_tokens:
        if x.ndim not in (1, 2):
            raise InputError(f"Tokens must have shape (batch, time) or (time,), got {x.shape}.")
        x, batched = np.atleast_2d(x), x.ndim == 2
    else:
        x = x[:, None] if x.ndim == 1 and chain.input_size == 1 else x
        x, batched = arrays.sequences(x, chain.input_size, chain.dtype)
    counts = arrays.row_lengths(lengths, x.shape[:2], batched)
    real = arrays.step_flags(mask, "mask", x.shape[:2], batched)
    real = arrays.within_lengths(real, counts, x.shape[1])
    replay = Replay(chain, x, np.ones(x.shape[:2], bool) if real is None else real)
    found = TracedModel()
    _add_chain(found, replay, names, annotations.fit(x, replay.mask), "the model's output", most)
    return found


def of_task(
    chains: Mapping[str, Chain], examples: Mapping[str, Examples], annotations: Annotations
) -> TracedModel:
    found = TracedModel()
    for name, given in examples.items():
        chain, alone = chains[name], len(examples) == 1
        mask = np.arange(given.x.shape[1]) < given.lengths[:, None]
        state = (given.state,) if isinstance(given.state, np.ndarray) else given.state or ()
        annotations.tokens, annotations.signals = given.tokens, given.signals
        annotations.labels = given.step_labels or given.labels
        found.notes += given.notes
        names = list(named_layers(chain))
        if not alone:
            names = [name if len(names) == 1 else f"{name} {own}" for own in names]
        target = "the model's output" if alone else f"the output of {name}"
        inputs = annotations.fit(given.x if given.unscaled is None else given.unscaled, mask)
        inputs = replace(inputs, place=given.place)
        _add_chain(
            found, Replay(chain, given.x, mask, state), names, inputs, target, None, given.available
        )
    return found


def of_traces(traces: Mapping[str, Sequence[Trace]], annotations: Annotations) -> TracedModel:
    found = TracedModel()
    for name, calls in traces.items():
        if not calls:
            found.notes.append(f"{name} was never called, so it is left out.")
            continue
        trace, numbers = joined(calls)
        origin, rerun = trace._origin, None
        if origin.weights is None:
            found.notes.append(
                f"{name} ran with recurrent dropout, or its weights changed between calls, so it "
                "has no ablation, and only the direct path of the gradient. Record it in eval mode."
            )
        else:
            chain = Chain([build_layer(trace._cell, origin.weights)])
            replay = Replay(chain, origin.x, trace.mask, origin.state, origin.starts)
            rerun = ChainRerun(replay, 0, trace.mask, "the top layer's output")
        inputs = annotations.fit(origin.x, trace.mask, numbers)
        found.stacks.append(TracedStack(name, trace, inputs, rerun))
    return found


def _add_chain(
    found: TracedModel,
    replay: Replay,
    names: Sequence[str],
    inputs: Inputs,
    target: str,
    most: int | None,
    available: int = 0,
) -> None:
    layers = replay.chain.layers
    if not layers:
        raise InputError("This model has no recurrent layer, so it has no gates to look at.")
    units = sum(x.num_layers * (1 + x.bidirectional) * x.hidden_size for x in layers)
    batch, time = replay.mask.shape
    stop = min(time, MOST_UNIT_STEPS // units)
    rows = evenly_spread(batch, min(most or batch, MOST_UNIT_STEPS // max(1, units * stop)))
    if len(rows) < (available := max(batch, available)):
        found.sampled.setdefault((len(rows), available), []).extend(names)
    if stop < time:
        found.thinned.append(
            f"Only the first {stop:,} of {time:,} steps were run, to keep the traces within memory."
        )
    if (len(rows), stop) != (batch, time):
        replay, inputs = replay.part(rows, stop), inputs.part(rows, stop)
    for number, (trace, flipped) in enumerate(replay.traces()):
        rerun = ChainRerun(replay, number, trace.mask, target)
        found.stacks.append(TracedStack(names[number], trace, inputs, rerun, flipped))
