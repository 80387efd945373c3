"""A whole network, described once as a list of stages."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.core.branches import (
    Sum,
    input_size_of,
    output_shape_of,
    parameters_of,
    run_stages,
    walk,
)
from twogate.core.chain_stream import ChainStream
from twogate.core.narrow import NarrowMatrix
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Embedding, Signal, SignalShape, Stage
from twogate.core.time_stages import Flatten, Last, Recurrence
from twogate.errors import InputError


class Stateful(NamedTuple):
    """What a source such as Keras carries from one call to the next."""

    batch: int
    layers: tuple[int, ...]  # places in the chain's `layers`


class Chain:
    """A model that runs its stages in order: twogate layers and chains, or PyTorch modules.

    With `last_step`, only the last recurrent layer's final output goes on to the stages after it
    (each direction's own). With `skip`, the input is added to the output.
    """

    _adapt: Callable[[object], list[Stage]]  # turns a foreign module into stages
    _steps: int | None = None  # the sequence length that its file records, or that `shapes` gave
    _metadata: Mapping[str, Any] = {}  # what an amplifier's file says beside its network
    _stateful: Stateful | None = None  # as its file records; a call here always starts from zero

    def __init__(
        self, stages: Iterable[object], skip: bool = False, last_step: bool = False
    ) -> None:
        if not isinstance(stages, Iterable):
            raise InputError(f"A chain takes a list of stages, got {type(stages).__name__}.")
        items = list(stages)
        flat = [stage for item in items for stage in self._stages_of(item)]
        if not flat:
            raise InputError("A chain needs at least one stage, got none.")
        self._steps = next((item._steps for item in items if isinstance(item, Chain)), None)
        if last_step:
            flat = _with_last_step(flat)
        if skip:
            flat = [Sum((tuple(flat), (Last(),) if last_step else ()))]
        self.stages: tuple[Stage, ...] = tuple(flat)
        first = self.stages[0]
        if isinstance(first, Embedding):
            self._output_shape = output_shape_of(
                self.stages[1:], first.output_shape(SignalShape(None))
            )
        else:
            self._output_shape = output_shape_of(self.stages, SignalShape(self.input_size))
        wide = (p for p in parameters_of(self.stages) if isinstance(p, np.ndarray))
        self._dtype = arrays.common_dtype(*wide)

    @classmethod
    def _stages_of(cls, item: object) -> Iterable[Stage]:
        if isinstance(item, Stage):
            return [item]
        if isinstance(item, Recurrent):
            return [Recurrence(item)]
        return item.stages if isinstance(item, Chain) else cls._adapt(item)

    @property
    def takes_tokens(self) -> bool:
        return isinstance(self.stages[0], Embedding)

    @property
    def input_size(self) -> int | None:
        """Features per step; None for a chain that takes tokens."""
        return None if self.takes_tokens else input_size_of(self.stages)

    @property
    def output_size(self) -> int | None:
        return self._output_shape.width

    @property
    def returns_sequences(self) -> bool:
        """Whether there is an output for each step, or one for the whole sequence."""
        return self._output_shape.sequence

    @property
    def window(self) -> int | None:
        """The number of steps that it needs, or None if any number will do."""
        return next((s.steps for s in walk(self.stages) if isinstance(s, Flatten)), None)

    @property
    def layers(self) -> list[Recurrent]:
        """Its recurrent layers, in order."""
        return [stage.layer for stage in walk(self.stages) if isinstance(stage, Recurrence)]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def __call__(
        self, x: ArrayLike, lengths: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Array:
        """Run `x` (batch, time, features), or tokens (batch, time); return the last stage's output.

        For one sequence, leave out the batch axis. `lengths` and `mask` are as for a layer.
        """
        if self.takes_tokens:
            x = arrays.numbers(x, "x")
            if x.ndim not in (1, 2):
                raise InputError(f"Tokens must have shape (batch, time) or (time,), got {x.shape}.")
            x, batched = np.atleast_2d(x), x.ndim == 2
        else:
            x, batched = arrays.sequences(x, self.input_size, self.dtype)
        real = arrays.step_flags(mask, "mask", x.shape[:2], batched)
        counts = arrays.row_lengths(lengths, x.shape[:2], batched)
        real = arrays.within_lengths(real, counts, x.shape[1])
        if real is not None:
            x = np.where(real if self.takes_tokens else real[..., None], x, 0)
        with np.errstate(all="ignore"):  # as in the kernels, a NaN propagates quietly
            y = run_stages(self.stages, Signal(x, real)).values
        y = y.astype(self.dtype, copy=False)
        return y if batched else y[0]

    def stream(self, batch: int | None = None) -> ChainStream:
        """Start a stream that takes one step, or a chunk, at a time; or `batch` streams at once."""
        return ChainStream(self, batch)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # All else follows from the stages, whatever an older pickle called it.
        Chain.__init__(self, state["stages"])
        vars(self).update({name: value for name, value in state.items() if name != "_form"})

    def __repr__(self) -> str:
        return f"Chain({_outline(self.stages)})"


def _with_last_step(stages: list[Stage]) -> list[Stage]:
    for index, stage in reversed(list(enumerate(stages, start=1))):
        if isinstance(stage, Recurrence):
            return [*stages[:index], Last.of(stage.layer), *stages[index:]]
    return [*stages, Last()]


def _outline(stages: Iterable[Stage]) -> str:
    def name(stage: Stage) -> str:
        if isinstance(stage, Sum):
            return " + ".join(map(_outline, stage.branches))
        if isinstance(stage, Activation):
            return stage.function
        if isinstance(stage, Recurrence):
            return repr(stage.layer)
        narrow = (p.precision for p in stage.parameters() if isinstance(p, NarrowMatrix))
        return " ".join([*narrow, stage.kind])

    return f"[{', '.join(map(name, stages))}]"
