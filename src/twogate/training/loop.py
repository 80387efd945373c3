"""The one training loop: clipping, a schedule, an EMA, early stopping and resuming."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.training.callbacks import Callback
from twogate.training.distributed import ProcessGroup
from twogate.training.job import Job
from twogate.training.options import TrainingOptions
from twogate.training.progress import Progress
from twogate.training.recipe import Recipe
from twogate.training.run import NetworkT, Run, named_tensors

_EXPLOSION = 1000.0  # times the first losses; nothing recovers from an epoch that averages more
_CLIP_EPSILON = 1e-6  # which PyTorch adds to a norm before it divides by it
_PLAIN = Recipe()


class DivergedError(InputError):
    """The loss has exploded, or is no longer a number."""


class Loss(NamedTuple):
    """A sum and its number of terms, so that the shares of several ranks add up to the batch's."""

    total: Tensor
    terms: int


class Batches(Protocol):
    """An epoch: a list, or anything with a length that draws its batches as they are needed."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...


class Objective(Protocol):
    """The data and the loss of one run."""

    def batches(self, size: int, rng: np.random.Generator) -> Batches:
        """Draw one epoch. For several ranks, a batch is an array with an example in each row."""

    def loss(self, network: nn.Module, batch: Any, device: torch.device) -> Loss:
        """Score some rows of a batch. Any noise must come from PyTorch's global generator."""


@dataclass(frozen=True)
class Validation(Generic[NetworkT]):
    """When to stop: after `patience` epochs in which `error` has found no new low."""

    error: Callable[[NetworkT], float]
    patience: float = math.inf


def fit(
    network: NetworkT,
    objective: Objective,
    options: TrainingOptions,
    job: Job,
    validation: Validation[NetworkT] | None = None,
    recipe: Recipe = _PLAIN,
    phase: str = "Training",
    callbacks: Sequence[Callback] = (),
) -> Run[NetworkT]:
    """Train `network` for at most `options.epochs`; the result's `best` has the weights to keep.

    Without `validation`, the last epoch is the best. A task may fit several networks in turn. To
    resume, the task runs again from its start, so all that it does around this call must depend on
    the data and the options alone.
    """
    device = find_device(job.group.own_device(options.device))
    network.to(device).train()
    job.group.broadcast(network.state_dict().values())
    averaged, best = (copy.deepcopy(network).eval() for _ in range(2))
    named = {name: t for name, t in named_tensors(network).items() if t.requires_grad}
    optimiser = recipe.new_optimiser(named, options.lr)
    run = Run(phase, options.epochs, network, averaged, best, optimiser)
    accelerators = [] if device.type == "cpu" else [device]
    with (
        job.running(run),
        Progress(job.shown) as progress,
        torch.random.fork_rng(accelerators, device_type=device.type),
    ):
        everyone = [progress, *callbacks, job]
        _Loop(run, objective, options, job.group, everyone, validation, recipe, device).train()
    return run


def count_parameters(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


def find_device(name: str) -> torch.device:
    """Return the device called `name`, after trying it."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(
            f"Cannot train on {flag('device')} {name} ({reason}). Use {flag('device')} cpu."
        ) from error
    return device


@dataclass
class _Loop(Generic[NetworkT]):
    run: Run[NetworkT]
    objective: Objective
    options: TrainingOptions
    group: ProcessGroup
    callbacks: Sequence[Callback]
    validation: Validation[NetworkT] | None
    recipe: Recipe
    device: torch.device

    def __post_init__(self) -> None:
        self._parameters, self._means = (
            [t for t in named_tensors(network).values() if isinstance(t, nn.Parameter)]
            for network in (self.run.network, self.run.averaged)
        )
        self._full_rates = [group["lr"] for group in self.run.optimiser.param_groups]
        self._clock = time.perf_counter()

    def train(self) -> None:
        run, history = self.run, self.run.history
        for callback in self.callbacks:
            callback.begin_run(run)
        if self.validation and not history.errors:
            history.errors.append(self._validation_error())
        while not (history.finished or run.stopped):
            if (loss := self._epoch()) is None:
                return
            error = self._validation_error() if self.validation else None
            # Only now is the epoch over: a checkpoint from before this line repeats the validation.
            history.losses.append(loss)
            history.errors += [] if error is None else [error]
            history.batch, history.loss_sum = 0, 0.0
            if run.best_epoch == run.epochs:
                run.best.load_state_dict(self._kept.state_dict())
            stale = self.validation and run.epochs - run.best_epoch >= self.validation.patience
            history.finished = run.epochs == self.options.epochs or bool(stale)
            self._count_time()
            for callback in self.callbacks:
                callback.end_epoch(run)

    @property
    def _kept(self) -> NetworkT:
        return self.run.averaged if self.recipe.average_epochs else self.run.network

    def _epoch(self) -> float | None:
        """Return its mean loss, unless a callback stops it."""
        history, options, epoch = self.run.history, self.options, self.run.epochs + 1
        rng = np.random.default_rng([options.seed, epoch])
        batches = self.objective.batches(options.batch_size, rng)
        # A seed for each step and rank, so that a checkpoint needs no generator's state.
        seeds = rng.integers(2**62, size=len(batches)) + self.group.rank
        seed = (
            torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        )
        share = 1 / max(1.0, self.recipe.average_epochs * len(batches))
        for callback in self.callbacks:
            callback.begin_epoch(self.run, len(batches))
        for index, batch in islice(enumerate(batches), history.batch, None):
            seed(int(seeds[index]))
            loss = self._gradients(batch)
            self._update((epoch - 1 + (index + 0.5) / len(batches)) / options.epochs, share)
            history.first_loss = loss if history.first_loss is None else history.first_loss
            history.loss_sum += loss
            history.batch += 1
            history.steps += 1
            self._count_time()
            for callback in self.callbacks:
                callback.end_step(self.run, loss)
            if self.run.stopped:
                return None
        mean = history.loss_sum / len(batches)
        if mean > _EXPLOSION * max(history.first_loss or 0.0, 1.0):
            raise self._diverged(mean)
        return mean

    def _gradients(self, batch: object) -> float:
        """Leave the gradients of the batch's mean loss on the parameters, and return that loss."""
        for parameter in self._parameters:
            parameter.grad = None
        total, terms = 0.0, 0
        if (rows := self.group.shard(batch)) is not None:
            loss = self.objective.loss(self.run.network, rows, self.device)
            total, terms = loss.total.item(), loss.terms
            torch.autograd.backward(loss.total / max(terms, 1))
        total, terms = self.group.average_gradients(self._parameters, total, terms)
        # What each row of a batch carries to the next, such as its state, goes into checkpoints.
        if (carried := getattr(self.run.network, "carried", None)) is not None:
            self.group.merge_rows(carried)
        if not math.isfinite(total):
            raise self._diverged(total)
        return total / max(terms, 1)

    @torch.no_grad()
    def _update(self, done: float, share: float) -> None:
        optimiser = self.run.optimiser
        for group, rate in zip(optimiser.param_groups, self._full_rates, strict=True):
            group["lr"] = rate * self.recipe.rate(done)
        self.run.history.lr = optimiser.param_groups[0]["lr"]
        if self.options.clip:
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            norm = nn.utils.get_total_norm(gradients, foreach=True)
            if norm.item() > self.options.clip:
                exact = norm.double() - _CLIP_EPSILON
                nn.utils.clip_grads_with_norm_(self._parameters, self.options.clip, exact, True)
        optimiser.step()
        if self.recipe.average_epochs:
            for mean, parameter in zip(self._means, self._parameters, strict=True):
                mean.lerp_(parameter, share)

    def _validation_error(self) -> float:
        assert self.validation
        error = 0.0
        if self.group.is_main:
            with torch.no_grad():
                error = float(self.validation.error(self._kept.eval()))
            self.run.network.train()
        error = self.group.broadcast_number(error)
        if not math.isfinite(error):
            raise self._diverged(error)
        return error

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self.run.history.seconds += self._clock - before

    def _diverged(self, loss: float) -> DivergedError:
        return DivergedError(
            f"Training diverged in epoch {self.run.epochs + 1}: the loss reached {loss:.3g}. "
            f"Lower {flag('lr')} (it is {self.options.lr:g}), and keep {flag('clip')} above 0."
        )
