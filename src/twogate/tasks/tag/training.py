"""Train a tagger, and score it on held-out sentences."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from twogate.data.batching import evenly_spread
from twogate.data.messages import flag, quoted
from twogate.data.tables import Source
from twogate.data.text.sentences import Sentences
from twogate.errors import InputError
from twogate.tasks import lifecycle
from twogate.tasks.base import Scores
from twogate.tasks.tag.model import Settings, Tagger, metrics_of
from twogate.tasks.tag.network import TaggerNetwork, Tagging
from twogate.tasks.tag.reading import Columns
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe
from twogate.training.run import Run

_LONGEST = 250  # words that are learned in one piece
_MOST_TAGS = 5_000
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 400  # sentences
_TRAINING_SAMPLE = 1_000


@dataclass(frozen=True)
class Options:
    """The task's own options, as `train` takes them."""

    tag: str | int | None = None
    word: str | None = None
    sentence: str | None = None
    validation: Source | None = None


class Report(TypedDict):
    rows: dict[str, int]  # the sentences in each part
    words: int  # in training


class Task(lifecycle.Task[TaggerNetwork]):
    """Learns the tags of the words in CoNLL-U, in plain columns or in a table."""

    own_options = Options
    recipe = Recipe(weight_decay=0.15, betas=(0.9, 0.98), warmup=0.03, decay=0.8)

    def __init__(
        self, data: Source, options: TrainingOptions, own: Options, init: Tagger | None = None
    ) -> None:
        named = ["" if name is None else str(name) for name in (own.word, own.tag, own.sentence)]
        columns = Columns(*named)
        if init and not any(named):
            columns = init._settings.columns
            sentences = columns.for_scoring(data)
        else:
            sentences = columns.for_training(data)
        everything = _learnable(sentences, init.tags if init else [])
        if own.validation is None:
            training, held_out = _split(everything, options.seed)
        else:
            training, held_out = everything, columns.for_scoring(own.validation)
        settings = (
            replace(init._settings, columns=columns) if init else Settings.fit(columns, training)
        )
        if own.validation is not None:
            settings.check_tags(held_out)

        self.options, self.settings, self.init = options, settings, init
        self.everything, self.training, self.held_out = everything, training, held_out
        self._encoded_held_out = settings.encoding.encode(held_out.cut_to(_LONGEST))

    def build(self, options: TrainingOptions) -> TaggerNetwork:
        return TaggerNetwork(self.settings.encoding, len(self.settings.lexicon.tags), options)

    def build_from(self, init: Tagger, options: TrainingOptions) -> TaggerNetwork:
        return TaggerNetwork(self.settings.encoding, len(init.tags), options, init._chains)

    def loss(self) -> Tagging:
        tags = self.settings.lexicon.indices(self.training.tags)
        return Tagging(self.settings.encoding.encode(self.training), tags, self.options.dropout)

    def error(self, network: TaggerNetwork) -> float:
        """Less than a thousandth of an error is added for doubt, to rank equal rates."""
        found, chances = network.to_chains().tag(self._encoded_held_out, self.settings.allowed)
        tagged = self.held_out.tagged
        right = (found == self.settings.lexicon.indices(self.held_out.tags))[tagged]
        return float(1 - right.mean() + 1e-3 * (1 - (right * chances[tagged]).mean()) / len(right))

    def score(self, network: TaggerNetwork) -> Scores:
        chains = network.to_chains()
        sample = self.training[evenly_spread(len(self.training), _TRAINING_SAMPLE)]
        held_out = metrics_of(chains, self.settings, self.held_out)
        return Scores(
            metric="error rate",
            training=1 - metrics_of(chains, self.settings, sample)["accuracy"],
            validation=1 - held_out["accuracy"],
            trivial=1 - held_out["baseline"]["accuracy"],
        )

    def metrics(self, network: TaggerNetwork) -> dict[str, Any]:
        rows = {"training": len(self.training), "validation": len(self.held_out)}
        report = Report(rows=rows, words=len(self.training.words))
        return {**metrics_of(network.to_chains(), self.settings, self.held_out), **report}

    def prepare_refit(self, run: Run[TaggerNetwork]) -> int:
        if not lifecycle.worth_refitting(len(self.training), len(self.everything)):
            return 0
        self.training = self.everything
        if self.init is None:
            self.settings = Settings.fit(self.settings.columns, self.everything)
        return run.epochs

    def finish(self, network: TaggerNetwork) -> Tagger:
        report = {"tags": list(self.settings.lexicon.tags)}
        return Tagger(network.to_chains(), self.settings, report)

    def held_out_metrics(self, model: Tagger) -> dict[str, Any]:
        sample = self.held_out[evenly_spread(len(self.held_out), _TRAINING_SAMPLE)]
        return metrics_of(model._chains, self.settings, sample)


def _learnable(sentences: Sentences, known: list[str]) -> Sentences:
    """Those that have a tag, in pieces of a bounded length. No tag may be new to `known` ones."""
    tags = sorted(set(sentences.tags) - {""})
    if known and (new := sorted(set(tags) - set(known))):
        raise InputError(
            f"{sentences.name} has the tags {quoted(new)}, and the model of {flag('init')} can "
            f"give only {quoted(known)}. Spell them as it does, or train a new model."
        )
    swapped = len(tags) > max(100, 3 * len(set(sentences.words)))
    if len(tags) < (1 if known else 2) or len(tags) > _MOST_TAGS or swapped:
        raise InputError(
            f"{sentences.name} has {len(tags):,} different tags ({quoted(tags)}). Expected from 2 "
            f"to {_MOST_TAGS:,}, and fewer than there are words. Name their column with "
            f"{flag('tag')}."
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
