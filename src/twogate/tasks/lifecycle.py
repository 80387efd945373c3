"""The life cycle of a task (prepare, build, loss, score), and the one driver that runs it."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypedDict

from twogate._memory import is_out_of_memory
from twogate.core.layers import cell_of
from twogate.data.messages import flag, note
from twogate.data.reading import recording
from twogate.data.tables import Source
from twogate.errors import InputError
from twogate.tasks.base import Scores, TaskModel
from twogate.tasks.precision import keep_record
from twogate.training.callbacks import Callback
from twogate.training.job import Job
from twogate.training.loop import Objective, Validation, count_parameters, fit
from twogate.training.options import CELLS, TrainingOptions
from twogate.training.recipe import Recipe
from twogate.training.run import NetworkT, Run

_WORTH_REFITTING = 0.05  # the share of the data that was held out


class Report(TypedDict):
    """What every task reports, beside its own metrics."""

    reading: dict[str, str]  # how the data was read, under the options that would change it
    standing: Scores
    cell: str
    epochs: int
    best_epoch: int
    refit_epochs: int  # of the network that was then trained on all data; 0 if there was none
    parameters: int
    seconds: float


class Task(ABC, Generic[NetworkT]):
    """One training of a task on one data set.

    A resumed run goes through all steps again, so they must depend on the data and options alone.
    """

    own_options: ClassVar[type[Any]]  # a dataclass, whose fields `train` takes as keywords
    # Raise it with any change to the weights that a seed gives: a resumed run then says so.
    method: ClassVar[int] = 1
    older_methods: ClassVar[tuple[int, ...]] = ()  # those that `go_back_to` still follows
    recipe: ClassVar[Recipe] = Recipe()
    options: TrainingOptions  # as given, or fitted to the data
    patience: float = math.inf  # epochs without a lower validation error, until training stops
    init: Any = None  # the model that it goes on from
    initial_error: float | None = None  # that model's, if preparing has already improved on it
    keeps_init = False  # whether no epoch beat it; known after the first fit

    @abstractmethod
    def __init__(self, data: Source, options: TrainingOptions, own: Any, init: Any = None) -> None:
        """Prepare: read and split the data, and fit the preprocessing or take that of `init`."""

    @classmethod
    def tabulated(cls, data: Any, options: dict[str, Any], init: Any) -> tuple[Any, dict[str, Any]]:
        """Turn other forms of data into a table, and add the options that name its columns."""
        return data, options

    @classmethod
    def fixed_by(cls, init: Any) -> dict[str, Any]:
        """The options that going on from this model settles. Other values are refused."""
        layers = next(iter(init._to_stored().chains.values())).layers
        cells = [name for name, cell in CELLS.items() if cell == cell_of(layers[0])]
        sizes = {"hidden": layers[0].hidden_size, "layers": sum(x.num_layers for x in layers)}
        return sizes | ({"cell": cells[0]} if cells else {})

    def go_back_to(self, method: int) -> None:
        """Prepare for an earlier method's checkpoint. Of `older_methods`, it ends as it would."""

    @abstractmethod
    def build(self, options: TrainingOptions) -> NetworkT:
        """Draw an untrained network. A race asks for several sizes, so this changes nothing."""

    def build_from(self, init: Any, options: TrainingOptions) -> NetworkT:
        """The network with this model's weights: the reverse of `finish`."""
        raise NotImplementedError

    @abstractmethod
    def loss(self) -> Objective:
        """The training data's batches, and the loss on one of them."""

    @abstractmethod
    def error(self, network: NetworkT) -> float:
        """The validation error that chooses the best epoch."""

    @abstractmethod
    def score(self, network: NetworkT) -> Scores:
        """That error for the best network, beside its training error and a trivial answer's."""

    def calibrate(self, network: NetworkT, job: Job) -> None:
        """Fit what needs the network's errors on held-out data, such as a temperature."""

    @abstractmethod
    def metrics(self, network: NetworkT) -> Mapping[str, object]:
        """The task's own part of the report, measured before any refit.

        That is the figures that its model's `evaluate` gives, and a TypedDict of the rest.
        """

    def prepare_refit(self, run: Run[NetworkT]) -> int:
        """Take all data as training data, and return the epochs for a new network; 0 for none."""
        return 0

    @abstractmethod
    def finish(self, network: NetworkT) -> TaskModel:
        """Make the model. What its report already holds is kept over the driver's entries."""

    @abstractmethod
    def held_out_metrics(self, model: Any) -> dict[str, Any]:
        """The finished model's main metrics, cheaply. It is called again for each precision."""

    def fit(
        self,
        options: TrainingOptions,
        job: Job,
        validation: Validation[NetworkT] | None,
        phase: str = "Training",
        callbacks: Sequence[Callback] = (),
    ) -> Run[NetworkT]:
        """Build a network, and train it on the loss."""
        try:
            init = self.init
            network = self.build(options) if init is None else self.build_from(init, options)
            loss = self.loss()
            return fit(network, loss, options, job, validation, self.recipe, phase, callbacks)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            smaller = f"{flag('hidden')}, {flag('layers')} or {flag('batch_size')}"
            raise InputError(f"Memory ran out in training. Lower {smaller}.") from error


def train(prepare: Callable[[], Task[NetworkT]], job: Job, refit: bool = True) -> TaskModel:
    """Prepare a task, fit it, score it, refit it on all data, and report."""
    started = time.perf_counter()
    with recording() as reading:
        task = prepare()
    if job.start.histories and job.start.method < task.method:
        task.go_back_to(job.start.method)
    run = task.fit(task.options, job, Validation(task.error, task.patience))
    network = run.best
    task.keeps_init = task.init is not None and not run.best_epoch and task.initial_error is None
    task.calibrate(network, job)
    scores, metrics = task.score(network), task.metrics(network)
    if task.keeps_init:
        refit = False
        note(
            f"No epoch did better on the validation data than the model of {flag('init')}, so its "
            f"weights are kept. If it has learned from those data, give others as "
            f"{flag('validation')}; otherwise try a lower {flag('lr')} or more {flag('epochs')}."
        )
    if refit_epochs := task.prepare_refit(run) if refit else 0:
        network = task.fit(replace(task.options, epochs=refit_epochs), job, None, "Refitting").best
    model = task.finish(network)
    keep_record(model, task.held_out_metrics)
    report = Report(
        reading=reading,
        standing=scores,
        cell=task.options.cell,
        epochs=run.epochs,
        best_epoch=run.best_epoch,
        refit_epochs=refit_epochs,
        parameters=count_parameters(network),
        seconds=round(time.perf_counter() - started, 1),
    )
    if task.init is not None:
        model.report["initial_error"] = task.initial_error or run.history.errors[0]
    model.report.update({**metrics, **report, **model.report})
    return model


def worth_refitting(training: int, everything: int) -> bool:
    """Whether enough of the examples were held out to train again for their sake."""
    return training <= (1 - _WORTH_REFITTING) * everything
