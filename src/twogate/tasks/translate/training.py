"""Train a translator, and report how it does on the sources that were held out."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from twogate.data.batching import evenly_spread
from twogate.data.tables import Source
from twogate.tasks import lifecycle
from twogate.tasks.base import Scores
from twogate.tasks.translate import BEAM
from twogate.tasks.translate.model import Translator
from twogate.tasks.translate.network import EncoderDecoder
from twogate.tasks.translate.plan import Options, flattened, make_plan
from twogate.tasks.translate.scoring import References, errors
from twogate.tasks.translate.shampoo import OneSidedShampoo
from twogate.tasks.translate.trainable import TeacherForcing, TrainableEncoderDecoder
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

_MOST_SCORED = 2000  # sources, after each epoch
_MOST_RECORDED = 500  # sources, for each precision: together, one epoch's scoring
_WEIGHT_DECAY = 0.1
_TIE_BREAK = 1e-7  # of the loss: far less than one wrong token


class Report(TypedDict):
    beam: int
    greedy: dict[str, float]  # the errors with a beam of 1
    baselines: dict[str, dict[str, float]]
    source: dict[str, object]  # its unit, and its number of symbols
    target: dict[str, object]
    attention: bool
    pairs: int  # in training
    sources: dict[str, int]  # the distinct ones in each part
    notes: list[str]
    batch_size: int


def inner_matrices(parameters: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Those, and the others. AdamW suits the rare rows of tables with a row for each symbol."""
    inner = {n: p for n, p in parameters.items() if "weight" in n and not n.startswith("output")}
    return list(inner.values()), [p for name, p in parameters.items() if name not in inner]


def _optimiser(parameters: dict[str, Tensor], lr: float) -> torch.optim.Optimizer:
    return OneSidedShampoo(*inner_matrices(parameters), lr, _WEIGHT_DECAY)


class Task(lifecycle.Task[TrainableEncoderDecoder]):
    """Keeps the epoch whose greedy translations of the validation sources have the fewest edits."""

    own_options = Options
    recipe = Recipe(warmup=0.03, decay=0.8, optimiser=_optimiser)

    def __init__(
        self, data: Source, options: TrainingOptions, own: Options, init: Translator | None = None
    ) -> None:
        plan = make_plan(data, own, options.seed, init._settings if init else None)
        self.init = init
        self.plan, self.settings, self.options = plan, plan.settings, plan.scaled(options)
        self.scored = _sample(plan.validation, _MOST_SCORED)
        self._few = self._objective({s: own[:1] for s, own in _sample(self.scored, 32).items()})

    @classmethod
    def fixed_by(cls, init: Translator) -> dict[str, Any]:
        settings = init._settings
        units = {"source_unit": settings.source.unit, "target_unit": settings.target.unit}
        return super().fixed_by(init) | units | {"attention": settings.attention}

    def build(self, options: TrainingOptions) -> TrainableEncoderDecoder:
        sizes = len(self.settings.source.vocabulary), len(self.settings.target.vocabulary)
        network = EncoderDecoder.draw(*sizes, options, self.settings.attention)
        return TrainableEncoderDecoder(network, options.dropout)

    def build_from(self, init: Translator, options: TrainingOptions) -> TrainableEncoderDecoder:
        return TrainableEncoderDecoder(init._network, options.dropout)

    def loss(self) -> TeacherForcing:
        return self._objective(self.plan.training)

    def error(self, network: TrainableEncoderDecoder) -> float:
        rows, device = np.arange(len(self._few.sources)), next(network.parameters()).device
        total, terms = self._few.loss(network, rows, device)
        if not math.isfinite(loss := total.item() / terms):
            return loss
        # Small validation sets often tie, and then the surer network is the better one.
        return self._errors(network, self.scored)["token_error"] + _TIE_BREAK * loss

    def score(self, network: TrainableEncoderDecoder) -> Scores:
        sample = _sample(self.plan.training, len(self.scored))
        return Scores(
            metric="token error",
            training=self._errors(network, sample)["token_error"],
            validation=self._errors(network, self.scored)["token_error"],
            trivial=min(baseline["token_error"] for baseline in self._baselines().values()),
        )

    def metrics(self, network: TrainableEncoderDecoder) -> dict[str, Any]:
        plan, source, target = self.plan, self.settings.source, self.settings.target
        parts = {"training": plan.training, "validation": plan.validation, "scored": self.scored}
        report = Report(
            beam=BEAM,
            greedy=self._errors(network, self.scored),
            baselines=self._baselines(),
            source={"unit": source.unit, "symbols": len(source.vocabulary.tokens)},
            target={"unit": target.unit, "symbols": len(target.vocabulary.tokens)},
            attention=self.settings.attention,
            pairs=sum(map(len, plan.training.values())),
            sources={name: len(part) for name, part in parts.items()},
            notes=plan.notes,
            batch_size=self.options.batch_size,
        )
        return {**self._errors(network, self.scored, BEAM), **report}

    def finish(self, network: TrainableEncoderDecoder) -> Translator:
        return Translator(network.to_network(), self.settings)

    def held_out_metrics(self, model: Translator) -> dict[str, Any]:
        return self._errors_of(model, _sample(self.scored, _MOST_RECORDED), beam=1)

    def _objective(self, references: References) -> TeacherForcing:
        settings, (sources, targets) = self.settings, flattened(references)
        return TeacherForcing(settings.source.encode(sources), settings.target.encode(targets))

    def _errors(
        self, network: TrainableEncoderDecoder, references: References, beam: int = 1
    ) -> dict[str, float]:
        return self._errors_of(self.finish(network), references, beam)

    def _errors_of(self, model: Translator, references: References, beam: int) -> dict[str, float]:
        predictions = model._translated(list(references), beam)
        return errors(predictions, references.values(), self.settings.target.unit)

    def _baselines(self) -> dict[str, dict[str, float]]:
        commonest = Counter(flattened(self.plan.training)[1]).most_common(1)[0][0]
        trivial = {"copy": list(self.scored), "commonest": [commonest] * len(self.scored)}
        return {
            name: errors(answers, self.scored.values(), self.settings.target.unit)
            for name, answers in trivial.items()
        }


def _sample(references: References, most: int) -> References:
    sources = list(references)
    return {sources[i]: references[sources[i]] for i in evenly_spread(len(sources), most)}
