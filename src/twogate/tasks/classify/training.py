"""Training a classifier: its loss, its error rate and the temperature of its probabilities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.stages import Activation, Stage
from twogate.core.time_stages import Pool
from twogate.data.batching import evenly_spread
from twogate.data.messages import flag, quoted
from twogate.errors import InputError
from twogate.tasks.base import Scores
from twogate.tasks.classify.model import Classifier, Labels
from twogate.tasks.classify.plan import Options
from twogate.tasks.supervised.cases import Cases
from twogate.tasks.supervised.network import Network, zero_dense
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts
from twogate.tasks.supervised.training import SupervisedTask
from twogate.training.job import Job
from twogate.training.loop import Loss
from twogate.training.recipe import Recipe

_SMOOTHING = 0.1
_STEPS_ALIKE = 20  # neighbours, which say as much about an error rate as one case does
_CALIBRATION_ROWS = 20_000
_TINY = 1e-30


class Task(SupervisedTask[Labels]):
    own_options, model_class, main_metrics = Options, Classifier, ("accuracy", "macro_f1")
    method = 2
    recipe = Recipe(weight_decay=0.25, betas=(0.9, 0.99), warmup=0.05, decay=0.7)

    def read(self, data: Any, own: Options) -> tuple[Texts | Signals, Labels, Cases]:
        inputs, labels, cases = own.read(data)
        self._weights = own.weights(labels, cases)
        return inputs, labels, cases

    def read_as_init(self, data: Any, own: Options) -> tuple[Texts | Signals, Labels, Cases]:
        labels, init = self.init._targets, self.init
        inputs, wanted, cases = own.read_as(
            data, init._inputs, labels.columns(init.per_step), own.label
        )
        if new := sorted(set(cases.targets[cases.known]) - set(labels.names)):
            raise InputError(
                f"{cases.table.name} has the labels {quoted(new)}, and the model of {flag('init')} "
                f"can give only {quoted(labels.names)}. Spell them as it does, or "
                "train a new model."
            )
        self._weights = own.weights(labels, cases)
        return inputs, replace(labels, column=wanted.names[0], learned=cases.checksum()), cases

    def last_stage(self) -> Stage:
        return Activation("softmax")

    def head(self, width: int) -> Sequence[Stage]:
        return Pool("max"), zero_dense(width, len(self.targets.names))

    def criterion(self, outputs: Tensor, targets: Tensor, smoothing: float = _SMOOTHING) -> Loss:
        """Cross-entropy, with smoothed labels."""
        classes = targets.nan_to_num(-1).long().ravel()
        each = nn.functional.cross_entropy(
            outputs.flatten(0, -2),
            classes,
            reduction="none",
            ignore_index=-1,
            label_smoothing=smoothing,
        )
        weights = torch.from_numpy(self._weights).to(each)[classes]
        return Loss((each * weights).sum(), int((classes >= 0).sum()))

    def baseline_criterion(self, outputs: Tensor, targets: Tensor) -> Loss:
        return self.criterion(outputs, targets, smoothing=0)

    def losses(self, outputs: Array, truth: Array) -> Array:
        """A tie is an error."""
        wrong = (outputs >= _own(outputs, truth)[:, None]).sum(axis=1) > 1
        classes = truth[:, 0].astype(np.int64)
        weights = np.where(classes >= 0, self._weights[classes], 1)
        costs: Array = wrong * weights / max(weights.mean(), _TINY)
        return costs

    def error_of(self, outputs: Array, truth: Array) -> float:
        """Less than a thousandth of an error is added to the rate, to rank equal ones."""
        doubt = 1 - _own(outputs, truth).mean(dtype=float)
        return float(self.losses(outputs, truth).mean() + 1e-3 * doubt / len(truth))

    def tolerance(self, error: float) -> float:
        """Two standard errors."""
        held_out, error = self.held_out, min(error, 1.0)
        cases = (
            len(self.truth) / _STEPS_ALIKE if held_out.per_step else len({*held_out.fingerprints()})
        )
        return 2 * math.sqrt((error * (1 - error) + 1 / cases) / cases)

    def score(self, network: Network) -> Scores:
        training, validation = (
            1 - float((outputs.argmax(axis=1) == truth[:, 0]).mean())
            for outputs, truth in (self.training_sample(network), self.validation(network))
        )
        classes = self.targets.coded(self.training)[self.training.known, 0].astype(np.int64)
        trivial = float((self.truth != np.bincount(classes[classes >= 0]).argmax()).mean())
        return Scores(
            metric="error rate", training=training, validation=validation, trivial=trivial
        )

    def calibrate(self, network: Network, job: Job) -> None:
        if self.keeps_init:
            return
        probabilities, truth = self.validation(network)
        rows = np.flatnonzero(truth >= 0)
        rows = rows[evenly_spread(len(rows), _CALIBRATION_ROWS)]
        self.gain = _inverse_temperature(probabilities[rows], truth[rows], self._weights)

    def metrics(self, network: Network) -> dict[str, Any]:
        return super().metrics(network) | {"labels": list(self.targets.names)}


def _own(probabilities: Array, truth: Array) -> Array:
    """The probability of each true label; 0 for one that the model lacks."""
    classes = truth[:, 0].astype(np.int64)
    return np.where(classes >= 0, probabilities[np.arange(len(classes)), classes], 0)


def _inverse_temperature(probabilities: Array, truth: Array, weights: Array) -> float:
    """Temperature scaling: the factor on the logits that fits the held-out labels best.

    One more case is imagined, with any label, so that a few right answers do not bring certainty.
    """
    logits, shares = np.log(np.maximum(probabilities, _TINY)), weights[truth[:, 0].astype(np.int64)]
    expected = shares @ _own(logits, truth) + logits.mean()

    def loss(factor: float) -> float:
        normalisers = np.log(np.exp(factor * logits).sum(axis=1))
        return float(shares @ normalisers + normalisers.mean() - factor * expected)

    return float(min(np.geomspace(0.5, 3, 37), key=loss))
