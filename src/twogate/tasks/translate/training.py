"""Train a translator, and report how it does on the sources that were held out."""

from __future__ import annotations

import math
import time
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import nn

from twogate.data.batching import evenly_spread
from twogate.data.tables import Source
from twogate.data.text.pairs import read_pairs
from twogate.errors import InputError
from twogate.tasks.base import Standing
from twogate.tasks.translate import BEAM
from twogate.tasks.translate.model import Settings, Translator, errors_of
from twogate.tasks.translate.network import Network
from twogate.tasks.translate.optimiser import Whitening
from twogate.tasks.translate.plan import Plan, flattened, make_plan
from twogate.tasks.translate.scoring import References, errors
from twogate.tasks.translate.trainable import TeacherForcing, TrainableNetwork
from twogate.training.job import Job
from twogate.training.loop import Validation, fit
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

_MOST_SCORED = 2000  # sources, after each epoch
_WEIGHT_DECAY = 0.1
_TIE_BREAK = 1e-7  # of the loss: far less than one wrong token


def train(
    data: Source,
    options: TrainingOptions,
    job: Job,
    *,
    source: str | None = None,
    target: str | None = None,
    source_unit: str | None = None,
    target_unit: str | None = None,
    attention: bool = True,
    validation: Source | None = None,
    sheet: str | None = None,
) -> Translator:
    """Keep the epoch whose greedy translations of the validation sources have the fewest edits."""
    started = time.perf_counter()
    if not isinstance(attention, bool):
        raise InputError(f"attention must be True or False; got {attention!r}.")
    plan = make_plan(
        read_pairs(data, source, target, sheet=sheet),
        validation,
        (source_unit, target_unit),
        attention,
        options.seed,
    )
    settings, options = plan.settings, plan.scaled(options)
    sizes = len(settings.source.vocabulary), len(settings.target.vocabulary)
    network = TrainableNetwork(Network.draw(*sizes, options, attention), options.dropout)
    scored = _sample(plan.validation, _MOST_SCORED)
    few = _objective(settings, {text: own[:1] for text, own in _sample(scored, 32).items()})

    def error(trained: TrainableNetwork) -> float:
        total, terms = few.loss(trained, np.arange(len(few.sources)), trained.source.device)
        if not math.isfinite(loss := total.item() / terms):
            return loss
        edits = errors_of(Translator(trained.to_network(), settings), scored, beam=1)["token_error"]
        # Small validation sets often tie, and then the surer network is the better one.
        return edits + _TIE_BREAK * loss

    recipe = Recipe(warmup=0.03, decay=0.8, optimiser=_optimiser)
    run = fit(network, _objective(settings, plan.training), options, job, Validation(error), recipe)
    model = Translator(run.best.to_network(), settings)
    model.report.update(
        _report(model, plan, scored),
        cell=options.cell,
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        batch_size=options.batch_size,
        epochs=run.epochs,
        best_epoch=run.best_epoch,
        seconds=round(time.perf_counter() - started, 1),
    )
    return model


def _objective(settings: Settings, references: References) -> TeacherForcing:
    sources, targets = flattened(references)
    return TeacherForcing(settings.source.encode(sources), settings.target.encode(targets))


def _optimiser(network: nn.Module, lr: float) -> torch.optim.Optimizer:
    named = dict(network.named_parameters())
    # Tables with a row for each symbol are left to AdamW, which suits their rare rows.
    inner = [name for name in named if "weight" in name and not name.startswith("output")]
    matrices = [named.pop(name) for name in inner]
    return Whitening(matrices, named.values(), lr, _WEIGHT_DECAY)


def _sample(references: References, most: int) -> References:
    sources = list(references)
    return {sources[i]: references[sources[i]] for i in evenly_spread(len(sources), most)}


def _report(model: Translator, plan: Plan, scored: References) -> dict[str, Any]:
    settings, greedy = plan.settings, errors_of(model, scored, beam=1)
    commonest = Counter(flattened(plan.training)[1]).most_common(1)[0][0]
    trivial = {"copy": list(scored), "commonest": [commonest] * len(scored)}
    baselines = {
        name: errors(answers, scored.values(), settings.target.unit)
        for name, answers in trivial.items()
    }
    standing = Standing(
        metric="token error",
        training=errors_of(model, _sample(plan.training, len(scored)), beam=1)["token_error"],
        validation=greedy["token_error"],
        trivial=min(baseline["token_error"] for baseline in baselines.values()),
    )
    sides = {"source": settings.source, "target": settings.target}
    return {
        **errors_of(model, scored, BEAM),
        "beam": BEAM,
        "greedy": greedy,
        "baselines": baselines,
        "standing": standing,
        **{
            name: {"unit": side.unit, "symbols": len(side.vocabulary.tokens)}
            for name, side in sides.items()
        },
        "attention": settings.attention,
        "pairs": sum(map(len, plan.training.values())),
        "sources": {
            "training": len(plan.training),
            "validation": len(plan.validation),
            "scored": len(scored),
        },
        "notes": plan.notes,
    }
