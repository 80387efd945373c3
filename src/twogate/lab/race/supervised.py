"""A race on arrays: recurrent layers and a linear head, trained for a fixed number of steps."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Dense, Embedding
from twogate.lab.problems import UNSCORED
from twogate.lab.race.benchmark import Json, ProgressCallback, Result
from twogate.lab.race.curves import CurveRecorder
from twogate.tasks.base import Scores
from twogate.torch.chain import TrainableChain
from twogate.training.job import Job
from twogate.training.loop import DivergedError, Loss, Validation, count_parameters, fit
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

_VALIDATIONS = 20  # in a run
_EMBEDDING = 32


class Batch(NamedTuple):
    """`y` has a row for each sequence, or (batch, time) of them: float32 vectors, or classes."""

    x: Array  # float32 (batch, time, features), or int64 tokens (batch, time)
    y: Array  # at a step beyond a row's length, a class is UNSCORED and a vector is ignored
    lengths: Array | None = None


@dataclass(frozen=True)
class Shape:
    inputs: int  # features, or different tokens
    outputs: int
    tokens: bool = False
    classes: bool = False
    each_step: bool = False


class SupervisedNetwork(nn.Module):
    """An embedding if there are tokens, the recurrent layers, and a linear head."""

    def __init__(self, shape: Shape, options: TrainingOptions, keep_bias: float | None) -> None:
        super().__init__()
        rng, self.each_step = np.random.default_rng(options.seed), shape.each_step
        self.embedding: nn.Module = nn.Identity()
        if shape.tokens:  # drawn first, so that all cells start from the same one
            table = rng.normal(size=(shape.inputs, _EMBEDDING)).astype(np.float32)
            self.embedding = TrainableChain(Chain([Embedding(table)]))
        layer = options.new_layer(_EMBEDDING if shape.tokens else shape.inputs, rng)
        drawn = rng.uniform(-1, 1, (shape.outputs, options.hidden + 1)) / math.sqrt(options.hidden)
        head = Dense(drawn[:, 1:].astype(np.float32), drawn[:, 0].astype(np.float32))
        self.head = TrainableChain(Chain([head]), options.dropout)
        body = Chain([_with_keep_bias(layer, keep_bias)], last_step=not shape.each_step)
        self.body = TrainableChain(body, options.dropout)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The outputs that are scored, and their targets, each with a row for every answer."""
        device, y = self.head.get_parameter("0.weight").device, batch.y
        lengths = None if batch.lengths is None else torch.from_numpy(batch.lengths)
        states = self.body(self.embedding(torch.from_numpy(batch.x).to(device)), lengths)
        if self.each_step:  # time first, as the states lie in memory
            scored = np.flatnonzero(scored_steps(batch).T)
            y = y.swapaxes(0, 1).reshape(-1, *y.shape[2:])[scored]
            states = states.transpose(0, 1).flatten(0, 1)
            states = states.index_select(0, torch.from_numpy(scored).to(device))
        return self.head(self.head.dropped(states)), torch.from_numpy(y).to(device)


def _with_keep_bias(layer: Recurrent, keep_bias: float | None) -> Recurrent:
    """Set the bias of the update or forget gate. By default a forget gate's is 1, as is usual."""
    cell, weights = cell_of(layer), layer.state_dict()
    for index, gate in enumerate(cell.gates):
        rows = slice(index * layer.hidden_size, (index + 1) * layer.hidden_size)
        for name, bias in weights.items():
            on_input, on_state = name.startswith("bias_ih"), name.startswith("bias_hh")
            if keep_bias is not None and gate == cell.spec.keep_gate and (on_input or on_state):
                bias[rows] = keep_bias if on_input else 0
            elif gate == "forget" and on_input:
                bias[rows] = 1
    weights.pop(DESCRIPTION_KEY, None)
    return build_layer(cell, weights)


def scored_steps(batch: Batch) -> Array:
    """(batch, time), for a batch with a target at each step."""
    if batch.y.ndim == 2:
        return np.asarray(batch.y != UNSCORED)
    lengths = np.full(len(batch.y), batch.y.shape[1]) if batch.lengths is None else batch.lengths
    return np.arange(batch.y.shape[1]) < lengths[:, None]


@dataclass(frozen=True, kw_only=True)
class Supervised(ABC):
    """A benchmark whose batch at each step depends on the seed alone."""

    steps: int
    goal: float | None = None
    stop_early: bool = False  # at the goal
    keep_bias: float | None = None  # the initial bias of the gate that keeps the state
    recipe: ClassVar[Recipe] = Recipe()
    keeps_best: ClassVar[bool] = False  # the weights that validated best, in place of the last

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def batches(self, options: TrainingOptions) -> Iterator[Batch]:
        """One for each step, without end."""

    @abstractmethod
    def validation(self) -> Sequence[Batch]: ...

    @abstractmethod
    def trivial(self) -> float:
        """The validation error of the best answer that does not look at the input."""

    @property
    def metric(self) -> str:
        return "error rate" if self.shape.classes else "mean squared error"

    def identity(self, options: TrainingOptions) -> Json:
        return {"contest": type(self).__name__} | vars(self) | asdict(options)  # as in cached runs

    def network(self, options: TrainingOptions) -> SupervisedNetwork:
        return SupervisedNetwork(self.shape, options, self.keep_bias)

    def parameters(self, options: TrainingOptions) -> int:
        return count_parameters(self.network(options))

    def run(self, options: TrainingOptions, on_progress: ProgressCallback) -> Result:
        return self.train(options, on_progress)[0]

    def train(
        self, options: TrainingOptions, on_progress: ProgressCallback
    ) -> tuple[Result, SupervisedNetwork]:
        options = replace(options, epochs=min(_VALIDATIONS, self.steps))
        network, held_out = self.network(options), self.validation()
        curves = CurveRecorder(options, on_progress, self.goal, self.stop_early)
        steps = _Steps(self.batches(options), self.steps, options.epochs, max(8, len(held_out)))
        validation = Validation[SupervisedNetwork](lambda network: self.error(network, held_out))
        try:
            run = fit(network, steps, options, Job(), validation, self.recipe, callbacks=[curves])
        except DivergedError:
            return curves.result(None), network
        network = run.best if self.keeps_best else network
        scores = Scores(
            metric=self.metric,
            training=self.error(network.eval(), steps.latest),
            validation=self.error(network, held_out),
            trivial=self.trivial(),
        )
        finite = math.isfinite(scores["training"] + scores["validation"])
        return curves.result(scores if finite else None), network

    @torch.no_grad()
    def error(self, network: SupervisedNetwork, batches: Sequence[Batch]) -> float:
        total, terms = 0.0, 0
        for batch in batches:
            output, y = network(batch)
            wrong = output.argmax(dim=1) != y if self.shape.classes else (output - y).square()
            total, terms = total + wrong.sum().item(), terms + y.numel()
        return total / max(terms, 1)


class _Steps:
    """The loop's objective. An epoch is the steps between two validations, drawn one by one."""

    def __init__(self, batches: Iterator[Batch], steps: int, epochs: int, remembered: int) -> None:
        self._batches, self._size = batches, 0
        self._epoch_sizes = iter(np.diff(np.arange(epochs + 1) * steps // epochs).tolist())
        self.latest: deque[Batch] = deque(maxlen=remembered)

    def batches(self, size: int, rng: np.random.Generator) -> "_Steps":
        self._size = next(self._epoch_sizes)
        return self

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Batch]:
        return islice(self._batches, self._size)

    def loss(self, network: nn.Module, batch: Batch, device: torch.device) -> Loss:
        self.latest.append(batch)
        output, y = network(batch)
        measure = nn.functional.mse_loss if y.is_floating_point() else nn.functional.cross_entropy
        return Loss(measure(output, y, reduction="sum"), y.numel())
