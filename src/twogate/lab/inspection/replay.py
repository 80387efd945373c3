"""Runs a chain with its recurrent layers traced, or with one of them ablated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import walk
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Signal, Stage
from twogate.core.time_stages import Flip, Recurrence
from twogate.core.trace import Trace
from twogate.data.batching import evenly_spread
from twogate.lab.inspection.stacks import AblatedLayer

_WORK = 5 * 10**8  # steps times parameters in one run of an ablation...
_FEWEST_STEPS, _MOST_STEPS = 512, 8192  # ...within these bounds

# Runs the chain's recurrent stage of a number, told whether time is reversed there.
_Runner = Callable[[int, bool, Signal], Array]


@dataclass(frozen=True, eq=False)
class _Intercepted(Recurrence):
    run: Callable[[Signal], Array]

    def apply(self, signal: Signal) -> Signal:
        return Signal(self.run(signal), signal.mask)


@dataclass(frozen=True)
class Replay:
    """A chain and its checked input."""

    chain: Chain
    x: Array  # (batch, time, features), or tokens (batch, time)
    mask: Array  # (batch, time)
    state: tuple[Array, ...] = ()  # of the first recurrent stage, if not zeros
    starts: Array | None = None

    def part(self, rows: Array, stop: int) -> "Replay":
        starts = None if self.starts is None else self.starts[rows, :stop]
        state = tuple(part[:, rows] for part in self.state)
        return Replay(self.chain, self.x[rows, :stop], self.mask[rows, :stop], state, starts)

    def traces(self) -> list[tuple[Trace, bool]]:
        """For each recurrent stage, in the input's time, and whether it saw time reversed."""
        found, layers = [], self.chain.layers

        def run(number: int, flipped: bool, signal: Signal) -> Array:
            h0 = self.initial(number, slice(None))
            trace = layers[number].trace(signal.values, h0, mask=signal.mask, starts=self.starts)
            found.append((_flipped(trace) if flipped else trace, flipped))
            return np.concatenate(trace["state"][-trace._origin.directions :], axis=-1)

        self.run(run)
        return found

    def initial(self, number: int, layers: slice) -> Array | tuple[Array, ...] | None:
        stages = [stage for stage in walk(self.chain.stages) if isinstance(stage, Recurrence)]
        state = self.state if self.state and not number else stages[number].start(len(self.x))
        if not (parts := tuple(part[layers] for part in state)):
            return None
        return parts if len(parts) == 2 else parts[0]

    def run(self, runner: _Runner) -> Array:
        numbers = count()

        def intercepted(stages: Sequence[Stage], flipped: bool) -> list[Stage]:
            result = []
            for stage in stages:
                flipped ^= isinstance(stage, Flip)
                if isinstance(stage, Recurrence):
                    stage = _Intercepted(stage.layer, _bound(runner, next(numbers), flipped))
                elif branches := getattr(stage, "branches", None):
                    inner = {"branches": [intercepted(branch, flipped) for branch in branches]}
                    stage = replace(stage, **inner)
                result.append(stage)
            return result

        return Chain(intercepted(self.chain.stages, False))(self.x, mask=self.mask)


def _bound(runner: _Runner, number: int, flipped: bool) -> Callable[[Signal], Array]:
    return lambda signal: runner(number, flipped, signal)


def _flipped(trace: Trace) -> Trace:
    arrays = {name: array[:, :, ::-1] for name, array in trace.items()}
    return Trace(trace._cell, arrays, trace.mask[:, ::-1], trace._origin)


@dataclass(frozen=True)
class ChainRerun:
    """The `Rerun` of a chain's recurrent stage of one number."""

    replay: Replay
    number: int
    real: Array  # (batch, time), the steps that the stage did not skip
    target: str
    most_ablations: int = field(default=8, init=False)

    def ends_at(self, depth: int) -> bool:
        layers = self.replay.chain.layers
        last = isinstance(self.replay.chain.stages[-1], Recurrence)
        return last and (self.number, depth) == (len(layers) - 1, layers[-1].num_layers - 1)

    def output(self, steps: Array, ablated: AblatedLayer | None) -> Array:
        chain, rows = self.replay.chain, np.flatnonzero(steps.any(axis=1))
        size = sum(layer.parameter_count() for layer in chain.layers)
        most = min(max(_WORK // size, _FEWEST_STEPS), _MOST_STEPS)
        rows = rows[evenly_spread(len(rows), max(1, most * len(rows) // self.real[rows].sum()))]
        used = np.flatnonzero(steps[rows].any(axis=0))
        stop = chain.window or used[0] + max(most, _MOST_STEPS // 4)
        part = self.replay.part(rows, stop)

        def run(number: int, _: bool, signal: Signal) -> Array:
            y = signal.values
            for depth, layer in enumerate(self._single_layers[number]):
                chosen = (
                    ablated if ablated and (self.number, ablated.depth) == (number, depth) else None
                )
                width = 2 if layer.bidirectional else 1
                h0 = part.initial(number, slice(depth * width, (depth + 1) * width))
                y, _state = (chosen.layer if chosen else layer)(
                    y, h0, None, signal.mask, part.starts
                )
                if chosen:
                    y = y * chosen.factor.ravel() + chosen.offset.ravel()
                    y = y if signal.mask is None else y * signal.mask[..., None]
            return y

        y = part.run(run)
        if not chain.returns_sequences:
            return y
        real = steps[rows, :stop]
        flips = sum(isinstance(stage, Flip) for stage in chain.stages)
        return y[real[:, ::-1] if flips % 2 else real]

    @cached_property
    def _single_layers(self) -> list[list[Recurrent]]:
        return [
            [build_layer(cell_of(stack), [directions]) for directions in weights_of(stack)]
            for stack in self.replay.chain.layers
        ]
