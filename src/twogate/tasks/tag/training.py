"""Train a tagger, and score it on held-out sentences."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from twogate.data.batching import evenly_spread
from twogate.data.messages import quoted
from twogate.data.tables import Source
from twogate.data.text.sentences import Sentences
from twogate.errors import InputError
from twogate.tasks.base import Standing
from twogate.tasks.tag.model import Settings, Tagger, metrics_of
from twogate.tasks.tag.network import Network, Tagging
from twogate.tasks.tag.reading import Columns
from twogate.training.job import Job
from twogate.training.loop import Validation, fit
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe
from twogate.training.run import Run

_RECIPE = Recipe(weight_decay=0.15, betas=(0.9, 0.98), warmup=0.03, decay=0.8)
_LONGEST = 250  # words that are learned in one piece
_MOST_TAGS = 5_000
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 400  # sentences
_WORTH_REFITTING = 0.05  # the share that was held out
_TRAINING_SAMPLE = 1_000


def train(
    data: Source,
    options: TrainingOptions,
    job: Job,
    *,
    tag: str | int | None = None,
    word: str | None = None,
    sentence: str | None = None,
    validation: Source | None = None,
    sheet: str | None = None,
) -> Tagger:
    """Learn the tags of the words in CoNLL-U, in plain columns or in a table."""
    started = time.perf_counter()
    columns = Columns(*("" if name is None else str(name) for name in (word, tag, sentence)))
    everything = _learnable(columns.for_training(data, sheet))
    if validation is None:
        training, held_out = _split(everything, options.seed)
    else:
        training, held_out = everything, columns.for_scoring(validation, None)
    settings = Settings.fit(columns, training)
    if validation is not None:
        settings.check_tags(held_out)

    run = _fit(settings, training, held_out, options, job)
    chains = run.best.to_chains()
    report: dict[str, Any] = metrics_of(chains, settings, held_out)
    sample = training[evenly_spread(len(training), _TRAINING_SAMPLE)]
    standing = Standing(
        metric="error rate",
        training=1 - metrics_of(chains, settings, sample)["accuracy"],
        validation=1 - report["accuracy"],
        trivial=1 - report["baseline"]["accuracy"],
    )

    refit = len(training) <= (1 - _WORTH_REFITTING) * len(everything) and not job.fixed_budget
    network = run.best
    if refit:
        settings = Settings.fit(columns, everything)
        network = _fit(settings, everything, None, replace(options, epochs=run.epochs), job).best
    report |= {
        "tags": list(settings.lexicon.tags),
        "rows": {"training": len(training), "validation": len(held_out)},
        "words": len(training.words),
        "standing": standing,
        "cell": options.cell,
        "epochs": run.epochs,
        "best_epoch": run.best_epoch,
        "refit_epochs": run.epochs if refit else 0,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "seconds": round(time.perf_counter() - started, 1),
    }
    return Tagger(network.to_chains(), settings, report)


def _learnable(sentences: Sentences) -> Sentences:
    """Those that have a tag, in pieces of a bounded length."""
    tags = sorted(set(sentences.tags) - {""})
    swapped = len(tags) > max(100, 3 * len(set(sentences.words)))
    if len(tags) < 2 or len(tags) > _MOST_TAGS or swapped:
        raise InputError(
            f"{sentences.name} has {len(tags):,} different tags ({quoted(tags)}). Expected from 2 "
            f"to {_MOST_TAGS:,}, and fewer than there are words. Name their column with --tag."
        )
    pieces = sentences.cut_to(_LONGEST)
    return pieces[np.flatnonzero(np.logical_or.reduceat(pieces.tagged, pieces.starts[:-1]))]


def _split(sentences: Sentences, seed: int) -> tuple[Sentences, Sentences]:
    if len(sentences) < 2:
        raise InputError(
            f"{sentences.name} has one tagged sentence, and training needs at least two. Put an "
            "empty line after each sentence."
        )
    count = min(max(1, round(_HELD_OUT_SHARE * len(sentences))), _MOST_HELD_OUT)
    order = np.random.default_rng(seed).permutation(len(sentences))
    return sentences[np.sort(order[count:])], sentences[np.sort(order[:count])]


def _fit(
    settings: Settings,
    sentences: Sentences,
    held_out: Sentences | None,
    options: TrainingOptions,
    job: Job,
) -> Run[Network]:
    encoding, lexicon = settings.encoding, settings.lexicon
    network = Network(encoding, len(lexicon.tags), options)
    tags = lexicon.indices(sentences.tags)
    objective = Tagging(encoding.encode(sentences), tags, options.dropout)
    if held_out is None:
        return fit(network, objective, options, job, None, _RECIPE, "Refitting")
    encoded, tagged = encoding.encode(held_out.cut_to(_LONGEST)), held_out.tagged
    true = lexicon.indices(held_out.tags)[tagged]

    def error(network: Network) -> float:
        """Less than a thousandth of an error is added for doubt, to rank equal rates."""
        found, chances = network.to_chains().tag(encoded, settings.allowed)
        right = found[tagged] == true
        return float(1 - right.mean() + 1e-3 * (1 - (right * chances[tagged]).mean()) / len(true))

    return fit(network, objective, options, job, Validation(error), _RECIPE)
