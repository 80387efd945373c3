"""The batches of an epoch: whole cases, or chunks of records whose state is carried on."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.data.batching import Ragged, training_batches, within_steps
from twogate.tasks.supervised.network import StepNetwork
from twogate.training.loop import Loss

# Takes outputs (..., outputs) and float32 targets (..., targets), which are NaN where unknown.
Criterion = Callable[[Tensor, Tensor], Loss]

# A small set is gone through several times an epoch, or it would see too few updates.
_ENOUGH_BATCHES, _ENOUGH_CASES, _ENOUGH_STEPS = 32, 2_048, 500_000
_ENOUGH_CHUNKED_STEPS = 65_536
MOST_BATCH_STEPS = 65_536  # with padding; it bounds the memory
_WHOLE, _CHUNK, _WARM_UP = 512, 128, 32  # in steps


@dataclass(frozen=True)
class WholeCases:
    """One answer for each case."""

    steps: Ragged
    targets: Array  # (cases, targets)
    criterion: Criterion

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        lengths = self.steps.lengths
        cases = min(_ENOUGH_BATCHES * size, _ENOUGH_CASES)
        passes = min(cases // len(lengths), _ENOUGH_STEPS // max(len(self.steps.values), 1))
        batches = training_batches(np.tile(lengths, max(passes, 1)), size, rng)
        return within_steps((rows % len(lengths) for rows in batches), lengths, MOST_BATCH_STEPS)

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        outputs = network(*self.steps.padded(batch))
        return self.criterion(outputs, torch.from_numpy(self.targets[batch]).to(device))


@dataclass(frozen=True)
class Chunks:
    """An answer for each step, by truncated backpropagation through time.

    Row i of every batch is lane i, which goes through one piece of a record after another, a chunk
    at a time. A piece is a whole record, unless that is longer than a lane's share of the epoch.
    One that begins inside a record has `warm_up` earlier steps, which are not scored.
    """

    steps: Ragged
    targets: Array  # (steps, targets)
    criterion: Criterion
    chunk: int  # the steps that a gradient flows back through
    warm_up: int = _WARM_UP
    carries: bool = True  # or else each chunk is a piece, as a backward direction needs

    @staticmethod
    def usual_chunk(lengths: Array, carries: bool) -> int:
        """Short records are taken whole."""
        whole = not carries or np.average(lengths <= _WHOLE, weights=lengths) > 0.5
        return min(int(lengths.max()), _WHOLE) if whole else _CHUNK

    def lanes(self, size: int) -> int:
        """At most `size`, and fewer if an epoch would otherwise have few batches."""
        usual = np.minimum(self.steps.lengths, self.chunk).mean()
        enough = self._passes(size) * len(self.targets) / usual / _ENOUGH_BATCHES
        return max(1, min(size, round(enough), MOST_BATCH_STEPS // self.chunk))

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """Each row holds its lane, first step and length, its unscored steps, and 1 if fresh."""
        lanes, passes = self.lanes(size), self._passes(size)
        share = max(passes * len(self.targets) // lanes // 2, self.chunk)
        pieces = [p for _ in range(passes) for p in self._pieces(share, rng)]
        known = np.concatenate([[0], np.cumsum(~np.isnan(self.targets).all(axis=1))])
        rows, free = [], [(0, lane) for lane in range(lanes)]  # each lane's next idle batch
        for index in rng.permutation(len(pieces)):
            first, scored, end = pieces[index]
            if known[end] == known[scored]:
                continue
            batch, lane = heapq.heappop(free)
            for start in range(first, end, self.chunk):
                length, unscored = min(self.chunk, end - start), max(scored - start, 0)
                rows.append((batch, lane, start, length, unscored, start == first))
                batch += 1
            heapq.heappush(free, (batch, lane))
        table = np.array(rows, np.int64)
        batches = np.zeros((table[:, 0].max() + 1, lanes, 5), np.int64)
        batches[:, :, 0] = np.arange(lanes)
        batches[table[:, 0], table[:, 1]] = table[:, 1:]
        return list(batches)

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        assert isinstance(network, StepNetwork)
        lanes, starts, lengths, unscored, fresh = np.ascontiguousarray(batch.T)
        time = np.arange(lengths.max(initial=1))
        places = np.minimum(starts[:, None] + time, len(self.targets) - 1)
        targets = self.targets[places]
        targets[(time < unscored[:, None]) | (time >= lengths[:, None])] = np.nan
        outputs = network.chunk(self.steps.values[places], lengths, lanes, fresh > 0)
        return self.criterion(outputs, torch.from_numpy(targets).to(device))

    def _passes(self, size: int) -> int:
        usual = int(np.minimum(self.steps.lengths, self.chunk).mean())
        enough = min(_ENOUGH_CHUNKED_STEPS, _ENOUGH_BATCHES * size * usual)
        return max(1, enough // len(self.targets))

    def _pieces(self, longest: int, rng: np.random.Generator) -> Iterator[tuple[int, int, int]]:
        """The first step of each, its first scored step, and its end. The cuts move at random."""
        longest = longest if self.carries else max(self.chunk - self.warm_up, 1)
        for first, end in pairwise(self.steps.starts.tolist()):
            cuts = [first]
            if end - first > max(2 * longest if self.carries else 0, self.chunk):
                cuts += range(first + 1 + int(rng.integers(longest)), end, longest)
            for cut, stop in zip(cuts, [*cuts[1:], end], strict=True):
                yield max(cut - self.warm_up, first), cut, stop
