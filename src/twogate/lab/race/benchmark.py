"""What is raced on, and what one run of it leaves. Neither needs PyTorch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from twogate.core.notes import LOGGER
from twogate.training.options import TrainingOptions

Json = dict[str, Any]
ProgressCallback = Callable[[float], None]  # takes the share of a run that is done

WINDOW = 100  # steps, over which the training loss is averaged


@dataclass(frozen=True)
class Point:
    step: int
    seconds: float
    value: float


@dataclass(frozen=True)
class Result:
    """One cell on one seed. Errors are in the benchmark's metric, and lower is better."""

    parameters: int
    steps: int
    seconds: float
    losses: tuple[Point, ...]  # the mean of the last WINDOW training losses, thinned
    errors: tuple[Point, ...]  # on validation, from step 0
    arrival: tuple[Point, ...]  # where that mean first fell under the benchmark's goal, if it did
    diverged: bool = False  # if so, the rest is unknown
    metric: str = ""
    training: float = 0.0
    validation: float = 0.0
    trivial: float = 0.0


class Benchmark(Protocol):
    """It is pickled for other processes."""

    @property
    def goal(self) -> float | None:
        """A threshold on the training loss, where every batch is new. Else validation is used."""

    def identity(self, options: TrainingOptions) -> Json:
        """All that decides a run's result, with data by its content."""

    def parameters(self, options: TrainingOptions) -> int:
        """The number of weights that a run would train."""

    def run(self, options: TrainingOptions, on_progress: ProgressCallback) -> Result:
        """Train one cell on the batches of `options.seed`."""


@contextmanager
def without_notes() -> Iterator[None]:
    """For each further time that a benchmark reads its data, whose notes have been shown."""
    level = LOGGER.level
    LOGGER.setLevel(logging.ERROR)
    try:
        yield
    finally:
        LOGGER.setLevel(level)
