"""Races on the synthetic problems, in which every batch is new."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from twogate.lab import problems
from twogate.lab.race.supervised import Batch, Shape, Supervised, SupervisedNetwork, scored_steps
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

_TRAINING, _VALIDATION = 1, 2  # separate streams of random numbers
_DRAWN_TOGETHER = 100_000  # steps of sequences: a small batch costs more in calls than in work


@dataclass(frozen=True, kw_only=True)
class Synthetic(Supervised):
    length: int

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Batch: ...

    def batches(self, options: TrainingOptions) -> Iterator[Batch]:
        rng, size = np.random.default_rng([_TRAINING, options.seed]), options.batch_size
        together = max(1, _DRAWN_TOGETHER // (size * self.length))
        while True:
            x, y, lengths = self.draw(together * size, rng)
            for start in range(0, len(x), size):
                rows = slice(start, start + size)
                yield Batch(x[rows], y[rows], None if lengths is None else lengths[rows])

    def validation(self) -> Sequence[Batch]:
        rng = np.random.default_rng([_VALIDATION])
        return [self.draw(64, rng) for _ in range(8)]


class Adding(Synthetic):
    shape = Shape(2, 1)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        return Batch(*problems.adding(size, self.length, rng))

    def trivial(self) -> float:
        return float(np.mean([np.square(batch.y - 1) for batch in self.validation()]))


class Copy(Synthetic):
    shape = Shape(problems.COPY_ALPHABET + 2, problems.COPY_ALPHABET, classes=True, each_step=True)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        return Batch(*problems.copy(size, self.length, rng))

    def trivial(self) -> float:
        return 1 - 1 / problems.COPY_ALPHABET


class Counting(Synthetic):
    """Trained on n up to `length`, and validated on the n from there to twice that."""

    shape = Shape(2, 2, classes=True, each_step=True)
    metric = "share of strings wrong"
    # An exact count needs the weights to settle.
    recipe = Recipe(decay=0.5, betas=(0.9, 0.99))

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        return Batch(*problems.counting(rng.integers(1, self.length + 1, size)))

    def validation(self) -> Sequence[Batch]:
        longer = np.arange(self.length + 1, 2 * self.length + 1)
        return [Batch(*problems.counting(n)) for n in np.array_split(longer, -(-len(longer) // 64))]

    def trivial(self) -> float:
        return 1.0

    def error(self, network: SupervisedNetwork, batches: Sequence[Batch]) -> float:
        return float(np.concatenate([wrong_strings(network, batch) for batch in batches]).mean())


@torch.no_grad()
def wrong_strings(network: SupervisedNetwork, batch: Batch) -> np.ndarray:
    """For each row, whether any of its steps is answered wrongly."""
    output, y = network(batch)
    rows = np.nonzero(scored_steps(batch).T)[1]
    return np.isin(np.arange(len(batch.x)), rows[(output.argmax(dim=1) != y).numpy(force=True)])


BENCHMARKS: dict[str, type[Synthetic]] = {"adding": Adding, "copy": Copy, "counting": Counting}
