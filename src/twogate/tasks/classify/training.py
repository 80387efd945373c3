"""Train a classifier, score it on held-out cases, and then let it learn from those too."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, TypedDict

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import weight_count
from twogate.core.chain import Chain
from twogate.data.batching import evenly_spread
from twogate.data.tables import Source
from twogate.tasks import lifecycle
from twogate.tasks.base import Scores
from twogate.tasks.classify.cases import Cases
from twogate.tasks.classify.model import Classifier, probabilities_of
from twogate.tasks.classify.network import ClassifierNetwork, Labelling
from twogate.tasks.classify.plan import Options, split
from twogate.tasks.classify.texts import Texts
from twogate.training.job import Job
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe
from twogate.training.run import Run

_PATIENCE = 10
_TRAINING_SAMPLE = 2_000
_TINY = 1e-30


class Report(TypedDict):
    kind: str  # "texts" or "sequences"
    labels: list[str]
    inputs: list[str]
    time: list[str]  # the columns that order a sequence's steps
    rows: dict[str, int]  # the cases in each part
    notes: list[str]


class Task(lifecycle.Task[ClassifierNetwork]):
    """Learns the labels of texts, of the sequences in a long table, or of those in a .ts file."""

    own_options = Options
    recipe = Recipe(weight_decay=0.25, betas=(0.9, 0.99), warmup=0.05, decay=0.7)

    def __init__(self, data: Source, options: TrainingOptions, own: Options) -> None:
        unfitted, labels, cases = own.read(data)
        if own.validation is None:
            training, held_out = split(cases, options.seed)
        else:
            training = cases
            held_out = unfitted.read(own.validation, labels.column, cases.table.sheet)
            held_out = held_out.labelled()
            labels.check(held_out)
        for table in (cases.table, held_out.table):
            table.log_notes()

        self.options, self.bidirectional = options, own.bidirectional
        self.patience = max(_PATIENCE, options.epochs // 3)  # gains come late, as the rate falls
        self.unfitted, self.inputs, self.labels = unfitted, unfitted.fitted(training), labels
        self.cases, self.training, self.held_out = cases, training, held_out
        self._held_out_steps = self.inputs.encode(held_out)
        self._held_out_classes, self._inverse_temperature = labels.indices(held_out), 1.0

    def build(self, options: TrainingOptions) -> ClassifierNetwork:
        labels = len(self.labels.names)
        return ClassifierNetwork(self.inputs, self.training, labels, options, self.bidirectional)

    def loss(self) -> Labelling:
        return Labelling(self.inputs.encode(self.training), self.labels.indices(self.training))

    def error(self, network: ClassifierNetwork) -> float:
        return _error_rate(self._held_out_probabilities(network), self._held_out_classes)

    def score(self, network: ClassifierNetwork) -> Scores:
        chain = network.to_chain()
        sample = self.training[evenly_spread(len(self.training), _TRAINING_SAMPLE)]
        commonest = Counter(self.training.labels).most_common(1)[0][0]
        return Scores(
            metric="error rate",
            training=1 - self._accuracy(chain, sample),
            validation=1 - self._accuracy(chain, self.held_out),
            trivial=float((self.held_out.labels != commonest).mean()),
        )

    def calibrate(self, network: ClassifierNetwork, job: Job) -> None:
        probabilities = self._held_out_probabilities(network)
        self._inverse_temperature = _inverse_temperature(probabilities, self._held_out_classes)

    def metrics(self, network: ClassifierNetwork) -> dict[str, Any]:
        inputs, held_out = self.inputs, self.held_out
        report = Report(
            kind=inputs.kind,
            labels=list(self.labels.names),
            inputs=[inputs.column] if isinstance(inputs, Texts) else inputs.names,
            time=[] if isinstance(inputs, Texts) else list(inputs.time),
            rows={"training": len(self.training), "validation": len(held_out)},
            notes=list(dict.fromkeys(self.cases.table.notes + held_out.table.notes)),
        )
        return {**self.labels.metrics(held_out, self._held_out_probabilities(network)), **report}

    def prepare_refit(self, run: Run[ClassifierNetwork]) -> int:
        if not lifecycle.worth_refitting(len(self.training), len(self.cases)):
            return 0
        self.training, self.inputs = self.cases, self.unfitted.fitted(self.cases)
        return _epochs_to_repeat(run, len(set(self.held_out.fingerprints())))

    def finish(self, network: ClassifierNetwork) -> Classifier:
        chain = network.to_chain(self._inverse_temperature)
        # The words' vectors count, and not their pieces'.
        report: dict[str, Any] = {"parameters": weight_count(chain.stages)}
        return Classifier(chain, self.inputs, self.labels, self.cases.table.sheet, report)

    def held_out_metrics(self, model: Classifier) -> dict[str, Any]:
        return {"accuracy": self._accuracy(model.chain, self.held_out)}

    def _held_out_probabilities(self, network: ClassifierNetwork) -> Array:
        return probabilities_of(network.to_chain(), self._held_out_steps)

    def _accuracy(self, chain: Chain, cases: Cases) -> float:
        probabilities = probabilities_of(chain, self.inputs.encode(cases))
        return float(self.labels.metrics(cases, probabilities)["accuracy"])


def _error_rate(probabilities: Array, classes: Array) -> float:
    """A tie is an error. Less than a thousandth of an error is added, to rank equal rates."""
    own = np.where(classes >= 0, probabilities[np.arange(len(classes)), classes], 0)
    wrong = (probabilities >= own[:, None]).sum(axis=1) > 1
    return float(wrong.mean() + 1e-3 * (1 - own.mean(dtype=float)) / len(classes))


def _epochs_to_repeat(run: Run[ClassifierNetwork], cases: int) -> int:
    """The longest training whose validation error is within two standard errors of the best."""
    errors = np.array(run.history.errors[1:])
    best = min(errors.min(), 1.0)
    margin = 2 * math.sqrt((best * (1 - best) + 1 / cases) / cases)
    return int(np.flatnonzero(errors <= best + margin)[-1]) + 1


def _inverse_temperature(probabilities: Array, classes: Array) -> float:
    """Temperature scaling: the factor on the logits that fits the held-out labels best.

    One more case is imagined, with any label, so that a few right answers do not bring certainty.
    """
    logits = np.log(np.maximum(probabilities[classes >= 0], _TINY))
    own = logits[np.arange(len(logits)), classes[classes >= 0]]
    expected = own.sum() + logits.mean()

    def loss(factor: float) -> float:
        normalisers = np.log(np.exp(factor * logits).sum(axis=1))
        return float((len(logits) + 1) * normalisers.mean() - factor * expected)

    return float(min(np.geomspace(0.5, 3, 37), key=loss))
