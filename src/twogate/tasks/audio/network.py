"""The usual model of an amplifier, its scaled form in training, and its batches.

gain ─┬─ recurrent ─ dense ─┬─ sum ─ gain
      └──────── skip ───────┘
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Dense, Scale, Signal, Stage
from twogate.core.time_stages import Recurrence
from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.formats.rewrites import as_layer
from twogate.tasks.supervised.objectives import Chunks
from twogate.training.loop import Loss

_RUN = 64  # chunks, after which a lane moves elsewhere
_LEAST_BATCHES = 50  # in an epoch


@dataclass(frozen=True)
class Amplifier:
    """A chain in the shape that AIDA-X runs. Only `layer` and `head` are trained."""

    layer: Recurrent
    head: Dense
    skip: bool
    before: tuple[Scale, ...] = ()  # the gains of a model that came from a file
    after: tuple[Scale, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, chain: Chain) -> Amplifier:
        """Without any learned initial state, which training's warm-up does without."""
        stages = list(chain.stages)
        before, after = (_popped_scale(stages, end) for end in (0, -1))
        skip = False
        if len(stages) == 1 and isinstance(both := stages[0], Sum) and both.branches[1:] == ((),):
            stages, skip = list(both.branches[0]), True
        *stack, head = stages
        if stack and isinstance(head, Dense) and all(isinstance(s, Recurrence) for s in stack):
            layer = as_layer(Chain([each.layer for each in stack if isinstance(each, Recurrence)]))
            if isinstance(layer, Recurrent) and layer.output_size == layer.hidden_size:
                return cls(layer, head, skip, before, after, chain._metadata)
        raise InputError(
            f"{flag('init')} takes an amplifier of one recurrent stack and one dense layer, with "
            f"or without a skip; got {chain!r}. Train a new model."
        )

    def to_chain(self) -> Chain:
        chain = Chain([*self.before, Chain([self.layer, self.head], self.skip), *self.after])
        chain._metadata = self.metadata
        return chain

    def for_inner(self, x: Array, y: Array) -> tuple[Array, Array]:
        """What `layer` takes and what `head` must give, for the chain to turn `x` into `y`."""
        for gain in self.before:
            x = gain.apply(Signal(x)).values
        for gain in self.after:
            y = (y - gain.offset) / gain.factor + gain.centre
        return x, y - x if self.skip else y

    def scaled(self, inputs: float, outputs: float) -> Amplifier:
        """With these factors folded into the first and the last weights."""
        (first,), *others = weights_of(self.layer)
        first = first._replace(weight_ih=first.weight_ih * inputs)
        head = Dense(*(array * outputs for array in self.head.arrays()))
        return replace(self, layer=build_layer(cell_of(self.layer), [[first], *others]), head=head)


def _popped_scale(stages: list[Stage], end: int) -> tuple[Scale, ...]:
    if len(stages) < 2 or not isinstance(stage := stages[end], Scale):
        return ()
    del stages[end]
    return (stage,)


class Samples(nn.Module):
    """An input layer for samples that are scaled already."""

    width = 1
    place: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("place", torch.zeros(0), persistent=False)  # follows the device

    def forward(self, steps: Array, _shifts: Tensor) -> Tensor:
        return torch.from_numpy(steps).to(self.place.device)


class EvenChunks(Chunks):
    """Chunks of one long record. No lane is ever idle, which is the kernels' fastest case.

    Each lane plays a run of chunks from a random place, and the lanes move at different times.
    """

    def lanes(self, size: int) -> int:
        return size

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        samples, chunk, lanes = len(self.targets), self.chunk, np.arange(size)
        count, run = (
            max(samples // (size * chunk), _LEAST_BATCHES),
            min(_RUN, samples // chunk // 2),
        )
        # Each is (batches, lanes).
        number, place = np.divmod(np.arange(count)[:, None] + lanes * run // size, run)
        played = np.minimum(place, np.arange(count)[:, None])
        # Runs that would overhang an end are moved inside, so that the ends get their share.
        firsts = rng.integers(
            -run * chunk // 2, samples - run * chunk // 2, (number.max() + 1, size)
        )
        starts = firsts.clip(0, samples - run * chunk)[number, lanes] + place * chunk
        unscored = np.maximum(self.warm_up - played * chunk, 0)
        return list(np.stack(np.broadcast_arrays(lanes, starts, chunk, unscored, played == 0), -1))


def squared_error(outputs: Tensor, targets: Tensor) -> Loss:
    known = ~targets.isnan()
    return Loss((outputs - targets).where(known, 0).square().sum(), int(known.sum()))
