"""The life cycle of classifying and regressing, less what depends on the kind of target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypedDict

import numpy as np
from torch import Tensor

from twogate.core.arrays import Array
from twogate.core.branches import Sum, weight_count
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Signal, Stage
from twogate.core.time_stages import Recurrence
from twogate.data.batching import evenly_spread
from twogate.tasks import lifecycle
from twogate.tasks.ranges import ValueRange
from twogate.tasks.supervised.baseline import (
    Baseline,
    Features,
    Standardised,
    WordCounts,
    fit_baseline,
    winner,
)
from twogate.tasks.supervised.cases import Cases
from twogate.tasks.supervised.input_layers import InputLayer, NoisyStandardiser, SubwordEmbedding
from twogate.tasks.supervised.model import SupervisedModel, TargetsT, outputs_of
from twogate.tasks.supervised.network import SHORT, Network, StepNetwork, with_memory, zero_dense
from twogate.tasks.supervised.objectives import Chunks, WholeCases
from twogate.tasks.supervised.plan import Options, note_overlap, split
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.small_sets import (
    MixedBatches,
    NormalisedNetwork,
    is_small,
    lowered_rate,
    varied,
)
from twogate.tasks.supervised.texts import Texts
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions
from twogate.training.run import Run

_PATIENCE = 10
_TRAINING_SAMPLE = 2_000
_ROUNDING = 1e-4  # of the outputs' range


class Report(TypedDict):
    kind: str  # what is answered and counted: "texts", "sequences" or "steps"
    inputs: list[str]
    time: list[str]  # the columns that order a sequence's steps
    rows: dict[str, int]  # the answers in each part
    validated_on: str  # "cases" or "blocks" that were held out, or the "given" data
    baseline: dict[str, Any]  # its "features", its main metrics, and the "winner"
    notes: list[str]


class SupervisedTask(lifecycle.Task[Network], Generic[TargetsT]):
    """Learns from texts or numeric sequences. Held-out cases score it, and are then learned too."""

    model_class: ClassVar[type[SupervisedModel[Any]]]
    main_metrics: ClassVar[tuple[str, ...]]
    targets: TargetsT
    gain = 1.0  # on the finished network's outputs

    def __init__(
        self,
        data: Any,
        options: TrainingOptions,
        own: Options,
        init: SupervisedModel[TargetsT] | None = None,
    ) -> None:
        self.init = init
        read = self.read if init is None else self.read_as_init
        self.unfitted, self.targets, cases = read(data, own)
        if own.validation is None:
            training, held_out = split(cases, options.seed)
            self._validated_on = "blocks" if held_out.steps is cases.steps else "cases"
        else:
            wanted = self.targets.columns(cases.per_step)
            held_out = self.unfitted.read(own.validation, wanted, cases.table.sheet)
            training, held_out, self._validated_on = cases, held_out.with_targets(), "given"
            self.targets.check(held_out)
        if held_out.spellings is None and held_out.steps is not cases.steps:
            note_overlap(training, held_out)
        for table in (cases.table, held_out.table):
            table.log_notes()

        self.options, self.bidirectional = options, own.bidirectional
        self.patience = max(_PATIENCE, options.epochs // 3)  # gains come late, as the rate falls
        self.cases, self.training, self.held_out = cases, training, held_out
        self.inputs = self._fitted(training)
        labelled_signals = cases.targets.ndim == 1 and cases.spellings is None
        self._small = (
            labelled_signals and not cases.per_step and is_small(cases.steps, options.batch_size)
        )
        self._given = options
        if self._small:
            self.options = replace(options, lr=lowered_rate(options))
        self._held_out_steps = self.inputs.encode(held_out)
        self._scored = np.flatnonzero(held_out.known)
        self.truth = self.targets.coded(held_out)[self._scored]

    @classmethod
    def fixed_by(cls, init: SupervisedModel[TargetsT]) -> dict[str, Any]:
        own = {"bidirectional": init.chain.layers[0].bidirectional, "per_step": init.per_step}
        return super().fixed_by(init) | own

    @abstractmethod
    def read(self, data: Any, own: Any) -> tuple[Texts | Signals, TargetsT, Cases]:
        """The preprocessing, and the cases to learn from."""

    @abstractmethod
    def read_as_init(self, data: Any, own: Any) -> tuple[Texts | Signals, TargetsT, Cases]:
        """The same, with the preprocessing of the model that training goes on from."""

    @abstractmethod
    def last_stage(self) -> Stage:
        """From the network's outputs to the model's."""

    @abstractmethod
    def head(self, width: int) -> Sequence[Stage]:
        """From `width` numbers at each step to one answer."""

    @abstractmethod
    def criterion(self, outputs: Tensor, targets: Tensor) -> Loss:
        """The loss of training, as `objectives.Criterion` describes it."""

    def baseline_criterion(self, outputs: Tensor, targets: Tensor) -> Loss:
        return self.criterion(outputs, targets)

    def training_targets(self) -> Array:
        """As the criterion takes them."""
        return self.targets.coded(self.training).astype(np.float32)

    @abstractmethod
    def losses(self, outputs: Array, truth: Array) -> Array:
        """What each of the model's answers costs, given coded targets."""

    @abstractmethod
    def error_of(self, outputs: Array, truth: Array) -> float:
        """The validation error of those answers."""

    @abstractmethod
    def tolerance(self, error: float) -> float:
        """How far above the lowest validation error another is as good."""

    def go_back_to(self, method: int) -> None:
        self._small, self.options = False, self._given  # it did not normalise its states

    def build(self, options: TrainingOptions) -> Network:
        rng, cases = np.random.default_rng(options.seed), self.training
        input_layer = self._input_layer(options, rng)
        layer = options.new_layer(input_layer.width, rng, bidirectional=self.bidirectional)
        objective, span = self.loss(), float(np.median(cases.steps.lengths))
        if isinstance(objective, Chunks):
            span = min(span, objective.chunk)
        if self._small:
            layer = varied(layer, objective.steps, input_layer.to_stage(), rng)
        elif span > SHORT and isinstance(input_layer, NoisyStandardiser):
            layer = with_memory(layer, span, rng)
        if isinstance(objective, WholeCases):
            return self._network(input_layer, [layer, *self.head(layer.output_size)], options)
        # Untrained, it is the baseline, and the recurrent branch learns what that lacks.
        assert isinstance(input_layer, NoisyStandardiser)
        branch = (Recurrence(layer), zero_dense(layer.output_size, len(self.targets.names)))
        both = Sum((branch, (self.baseline.after(input_layer.to_stage()),)))
        return self._network(input_layer, [both], options)

    def build_from(self, init: SupervisedModel[TargetsT], options: TrainingOptions) -> Network:
        first, *body, _ = init.chain.stages
        input_layer = self._input_layer(options, np.random.default_rng(options.seed))
        input_layer.go_on_from(first)
        return self._network(input_layer, body, options)

    def _network(
        self, input_layer: InputLayer, stages: Sequence[Stage | Recurrent], options: TrainingOptions
    ) -> Network:
        objective, body = self.loss(), Chain(stages)
        if isinstance(objective, MixedBatches):
            return NormalisedNetwork(input_layer, body, options, objective.steps)
        if isinstance(objective, WholeCases):
            return Network(input_layer, body, options)
        assert isinstance(input_layer, NoisyStandardiser)
        return StepNetwork(input_layer, body, options, objective.lanes(options.batch_size))

    def loss(self) -> WholeCases | Chunks:
        steps, targets = self.inputs.encode(self.training), self.training_targets()
        if self._small:
            return MixedBatches(steps, targets, self.criterion)
        if not self.training.per_step:
            return WholeCases(steps, targets, self.criterion)
        carries = not self.bidirectional
        chunk = Chunks.usual_chunk(steps.lengths, carries)
        return Chunks(steps, targets, self.criterion, chunk, carries=carries)

    def error(self, network: Network) -> float:
        return self.error_of(*self.validation(network))

    def metrics(self, network: Network) -> dict[str, Any]:
        inputs, held_out, outputs = self.inputs, self.held_out, self._held_out_outputs(network)
        linear = np.zeros_like(outputs)
        linear[self._scored] = self._outputs_of_baseline(self.baseline)
        own, other = (self.losses(each[self._scored], self.truth) for each in (outputs, linear))
        figures = self.targets.metrics(held_out, linear)
        verdict = winner(other - own, held_out.owners[self._scored], held_out.per_step)
        apart = np.abs(outputs - linear)[self._scored].max(axis=0)
        same = (apart <= _ROUNDING * np.ptp(linear[self._scored], axis=0)).all()
        baseline = {name: figures[name] for name in self.main_metrics} | {
            "features": self.baseline.features.name,
            "winner": "same" if same else verdict,
        }
        report = Report(
            kind="steps" if held_out.per_step else inputs.kind,
            inputs=[inputs.column] if isinstance(inputs, Texts) else inputs.names,
            time=[] if isinstance(inputs, Texts) else list(inputs.time),
            rows={"training": int(self.training.known.sum()), "validation": len(self._scored)},
            validated_on=self._validated_on,
            baseline=baseline,
            notes=list(dict.fromkeys(self.cases.table.notes + held_out.table.notes)),
        )
        return {**self.targets.metrics(held_out, outputs), **report}

    def prepare_refit(self, run: Run[Network]) -> int:
        """The longest training whose validation error is as good as the best."""
        if not lifecycle.worth_refitting(self.training.known.sum(), self.cases.known.sum()):
            return 0
        errors = np.array(run.history.errors)
        if not self.cases.per_step:  # where the untrained network is no baseline
            errors[0] = np.inf
        epochs = int(np.flatnonzero(errors <= errors.min() + self.tolerance(errors.min()))[-1])
        if epochs:
            self.training, self.inputs = self.cases, self._fitted(self.cases)
        return epochs

    def finish(self, network: Network) -> SupervisedModel[TargetsT]:
        chain = network.to_chain(self.last_stage(), self.gain)
        # The words' vectors count, and not their pieces'.
        report: dict[str, Any] = {"parameters": weight_count(chain.stages)}
        sheet = self.cases.table.sheet
        return self.model_class(chain, self.inputs, self.targets, sheet, report, self._ranges())

    def held_out_metrics(self, model: SupervisedModel[TargetsT]) -> dict[str, Any]:
        outputs = outputs_of(model.chain, self.inputs.encode(self.held_out))
        return self.targets.metrics(self.held_out, outputs)

    def validation(self, network: Network) -> tuple[Array, Array]:
        """The outputs for the held-out targets, and those targets, coded."""
        return self._held_out_outputs(network)[self._scored], self.truth

    def training_sample(self, network: Network) -> tuple[Array, Array]:
        """The outputs for some of the training data, and their coded targets."""
        sample = self.training[evenly_spread(len(self.training), _TRAINING_SAMPLE)]
        outputs = outputs_of(network.to_chain(self.last_stage()), self.inputs.encode(sample))
        return outputs[sample.known], self.targets.coded(sample)[sample.known]

    @cached_property
    def baseline(self) -> Baseline:
        """Fitted before any refit, to the training part."""
        cases, outputs = self.training, len(self.targets.names)
        steps, features = self.inputs.encode(cases), Features()
        if isinstance(self.inputs, Texts):
            features = WordCounts(steps, outputs)
        else:
            features = Standardised(steps, np.flatnonzero(cases.known), cases.per_step)

        def error(fit: Baseline) -> float:
            return self.error_of(self._outputs_of_baseline(fit), self.truth)

        targets = self.training_targets()
        return fit_baseline(features, steps, targets, outputs, self.baseline_criterion, error)

    def _fitted(self, cases: Cases) -> Texts | Signals:
        return self.unfitted.fitted(cases) if self.init is None else self.unfitted

    def _ranges(self) -> ValueRange | None:
        """Of each measurement, in all that the model was trained or scored on."""
        if isinstance(self.inputs, Texts):
            return None
        first, second = (
            ValueRange.of(each.steps.values[:, : len(self.inputs.measurements)])
            for each in (self.cases, self.held_out)
        )
        return first | second | ((self.init and self.init._ranges) or first)

    def _input_layer(self, options: TrainingOptions, rng: np.random.Generator) -> InputLayer:
        if isinstance(self.inputs, Texts):
            return SubwordEmbedding(self.inputs, self.training, options.dropout, rng)
        return NoisyStandardiser(self.inputs, self.training, options.dropout)

    def _held_out_outputs(self, network: Network) -> Array:
        return outputs_of(network.to_chain(self.last_stage()), self._held_out_steps)

    def _outputs_of_baseline(self, baseline: Baseline) -> Array:
        outputs = baseline.outputs(self._held_out_steps, self._scored)
        return self.last_stage().apply(Signal(outputs)).values
