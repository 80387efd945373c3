"""Stages in a row, and rows of stages side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix
from twogate.core.stages import Embedding, Signal, SignalShape, Stage
from twogate.core.time_stages import TimeStage
from twogate.errors import InputError


def run_stages(stages: Sequence[Stage], signal: Signal) -> Signal:
    for stage in stages:
        signal = stage.apply(signal)
    return signal


def input_size_of(stages: Sequence[Stage]) -> int | None:
    return next((stage.input_size for stage in stages if stage.input_size is not None), None)


def output_shape_of(stages: Sequence[Stage], shape: SignalShape) -> SignalShape:
    """The shape that the stages make of `shape`, after checking that each fits the one before."""
    for stage in stages:
        if isinstance(stage, Embedding):
            raise InputError("An embedding takes tokens, so it must be a chain's first stage.")
        if isinstance(stage, TimeStage) and not shape.sequence:
            raise InputError(
                f"A {stage.kind} stage needs a sequence, but an earlier stage has already reduced "
                "it to one step. Check the order of the stages."
            )
        if None not in (shape.width, stage.input_size) and shape.width != stage.input_size:
            raise InputError(
                f"A {stage.kind} stage takes {stage.input_size} features, but the stage before it "
                f"gives {shape.width}. Check the order and sizes of the stages."
            )
        shape = stage.output_shape(shape._replace(width=shape.width or stage.input_size))
    return shape


def walk(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Every stage, those inside branches too."""
    for stage in stages:
        yield stage
        if isinstance(stage, Sum):
            for branch in stage.branches:
                yield from walk(branch)


def parameters_of(stages: Sequence[Stage]) -> Iterator[Array | NarrowMatrix]:
    return (parameter for stage in walk(stages) for parameter in stage.parameters())


def weight_count(stages: Sequence[Stage]) -> int:
    return sum(parameter.size for parameter in parameters_of(stages))


@dataclass(frozen=True, eq=False)
class Sum(Stage):
    """Feeds its input to each branch and adds the results. An empty branch is a plain skip."""

    kind = "sum"
    branches: tuple[tuple[Stage, ...], ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", tuple(map(tuple, self.branches)))
        if not self.branches:
            raise InputError("A sum needs at least one branch, got none.")

    @property
    def input_size(self) -> int | None:
        return next(filter(None, map(input_size_of, self.branches)), None)

    def output_shape(self, shape: SignalShape) -> SignalShape:
        shapes = [output_shape_of(branch, shape) for branch in self.branches]
        if len(set(shapes)) > 1:
            shown = (f"{f.width} features {'per step' if f.sequence else 'in all'}" for f in shapes)
            raise InputError(
                f"A skip adds results of one shape, got {' and '.join(shown)}. Check the sizes."
            )
        return shapes[0]

    def apply(self, signal: Signal) -> Signal:
        first, *others = (run_stages(branch, signal) for branch in self.branches)
        return Signal(sum((other.values for other in others), first.values), first.mask)
