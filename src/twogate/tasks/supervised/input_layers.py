"""The input layer in training: word vectors or scaled channels, with augmentation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.stages import Embedding, Scale, Stage
from twogate.data.batching import Ragged
from twogate.data.text.vocabulary import FIRST, UNKNOWN, Vocabulary
from twogate.tasks.supervised.cases import Cases, folded
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts, kinds_of, spelling_counts

_WIDTH, _INITIAL_SPREAD = 96, 0.1  # of a word's vector
_RUN_SIZES, _LETTERS = (3, 4, 5), 20  # character n-grams, and how far into a word they go
_LEAST_SHARING, _MOST_PIECES = 3, 30_000  # the second bounds the optimiser's work at each step
_WORD_DROP = 0.1  # times the dropout, for even the commonest word
_OFFSET = 2.5  # times the dropout and the usual difference between sequences of one label
_ROUGHNESS = 2.0  # times the usual change in one step; it bounds the jitter of a smooth signal
_STRETCH = 128  # steps of one label, which stand for a sequence where each step has a label


class SubwordEmbedding(nn.Module):
    """A word's vector is a sum of pieces, as in fastText: its own, its kind's, and its n-grams'.

    So related words learn from each other. The sums become the rows of a plain embedding.
    """

    width = _WIDTH

    def __init__(self, texts: Texts, cases: Cases, dropout: float, rng: np.random.Generator):
        super().__init__()
        tokens, self.dropout = texts.vocabulary.tokens, dropout
        counts, usual = Counter[str](), {}
        for spelling, count in sorted(spelling_counts(cases).items(), key=lambda item: item[::-1]):
            counts[word := folded(spelling)] += count
            usual[word] = spelling
        self._pieces, size = _pieces_of(tokens, usual, counts)
        # Word dropout: a word is passed off as unseen, the more often the rarer it is.
        self._kinds = np.full(FIRST + len(tokens), UNKNOWN)
        self._drop_rates = np.zeros(FIRST + len(tokens))
        for number, token in enumerate(tokens, FIRST):
            if token in usual:
                self._kinds[number] = texts.kind_of(usual[token])
                self._drop_rates[number] = dropout * (_WORD_DROP + 1 / counts[token])
        initial = _INITIAL_SPREAD * rng.standard_normal((size, _WIDTH), np.float32)
        self.weight = nn.Parameter(torch.from_numpy(initial))

    def go_on_from(self, stage: Stage) -> None:
        """Start from a trained embedding. The pieces then hold what training adds to its rows."""
        assert isinstance(stage, Embedding)
        self.register_buffer("start", torch.tensor(stage.weight), persistent=False)
        nn.init.zeros_(self.weight)

    def forward(self, tokens: Array) -> Tensor:
        noisy = self.training and self.dropout
        if noisy:
            hidden = torch.rand(tokens.shape).numpy() < self._drop_rates[tokens]
            tokens = np.where(hidden, self._kinds[tokens], tokens)
        distinct, places = np.unique(tokens, return_inverse=True)
        index = torch.from_numpy(places.reshape(tokens.shape)).to(self.weight.device)
        x = nn.functional.embedding(index, self._vectors(distinct))
        # Uniform numbers are drawn faster than the Bernoulli ones of torch.dropout.
        return x * torch.rand_like(x).ge_(self.dropout).div_(1 - self.dropout) if noisy else x

    def _vectors(self, tokens: Array) -> Tensor:
        bags = self._pieces.take(tokens)
        shares = np.repeat(bags.lengths**-0.5, bags.lengths).astype(np.float32)
        pieces, starts, weights = (
            torch.from_numpy(array).to(self.weight.device)
            for array in (bags.values.astype(np.int64), bags.starts[:-1], shares)
        )
        sums = nn.functional.embedding_bag(
            pieces, self.weight, starts, mode="sum", per_sample_weights=weights
        )
        start = getattr(self, "start", None)
        return sums if start is None else sums + start[tokens.astype(np.int64)]

    def to_stage(self) -> Stage:
        vectors = self._vectors(np.arange(len(self._pieces)))
        return Embedding(vectors.numpy(force=True), mask_zero=True)


def _pieces_of(
    tokens: Sequence[str], usual: dict[str, str], counts: Counter[str]
) -> tuple[Ragged, int]:
    """The pieces of each id, and their number. `usual` has each word's commonest spelling."""
    bags, worth = [], Counter[str]()
    for token in tokens:
        own = f"= {token}" if token in usual else token
        if token in usual:
            marked = f"<{token[:_LETTERS]}>"
            shared = [marked[i : i + n] for n in _RUN_SIZES for i in range(len(marked) - n + 1)]
            shared.append(kinds_of(usual[token])[-1])
        else:  # a kind, such as "Xx -ing", shares "Xx -"
            shared = [token.partition("-")[0] + "-"]
        bags.append(list(dict.fromkeys([*shared, own])))
        worth.update(bags[-1])
        if counts[token] != 1:  # a word met once would only learn its own text's label
            worth[own] += _LEAST_SHARING * max(counts[token], 1)
    pieces = Vocabulary.of_counts(worth, _LEAST_SHARING, _MOST_PIECES)
    known = pieces.ids
    ids = [[known[piece] for piece in bag if piece in known] or [UNKNOWN] for bag in bags]
    return Ragged.of_tokens([[UNKNOWN]] * FIRST + ids), len(pieces)


class NoisyStandardiser(nn.Module):
    """Standardises the measurements. In training it jitters each step and shifts each sequence.

    Both are in proportion to what varies anyway: within a sequence, and between the sequences of
    one label. So a faint wave, or a small but steady difference of level, is not drowned. A
    quantity may follow the level itself, so only for labels is there a shift.
    """

    jitter: Tensor
    shift: Tensor

    def __init__(self, signals: Signals, cases: Cases, dropout: float) -> None:
        super().__init__()
        self.width, self.dropout = len(signals.names), dropout
        centre, factor, jitter, shift = np.zeros((4, self.width), np.float32)
        factor[len(signals.measurements) :] = 1  # a measurement that never changes has no effect
        starts, labels = _stretches(cases)
        lengths = np.diff(starts, append=len(cases.steps.values))
        for index in range(len(signals.measurements)):
            values = cases.steps.values[:, index].astype(np.float64)
            centre[index], spread = values.mean(), values.std()
            if spread <= 1e-9 * abs(centre[index]) + 1e-30:
                continue
            levels = np.add.reduceat(values, starts) / lengths
            changes = np.diff(values, prepend=0)
            changes[starts] = 0
            within, rough = (
                np.sqrt(np.median(np.add.reduceat(each**2, starts) / lengths))
                for each in (values - np.repeat(levels, lengths), changes)
            )
            factor[index], jitter[index] = 1 / spread, min(within, _ROUGHNESS * rough) / spread
            if labels is not None:
                usual = pd.Series(levels).groupby(labels).transform("median")
                apart = np.abs(levels - usual)[labels != ""]
                shift[index] = 1.5 * np.median(apart) / spread  # as if a std
        self._scale = Scale(centre, factor, np.zeros_like(centre))
        self.register_buffer("jitter", torch.from_numpy(dropout * jitter), persistent=False)
        self.register_buffer("shift", torch.from_numpy(_OFFSET * dropout * shift), persistent=False)

    def go_on_from(self, stage: Stage) -> None:
        """Scale as a trained model does. The noise keeps its size in the data's own units."""
        assert isinstance(stage, Scale)
        own = self._scale.factor
        change = torch.from_numpy(stage.factor / np.where(own, own, np.inf)).float()
        self._scale, self.jitter, self.shift = stage, change * self.jitter, change * self.shift

    def forward(self, steps: Array, shifts: Tensor | None = None) -> Tensor:
        """`shifts` (batch, features) are standard normal; by default they are drawn."""
        x = torch.from_numpy((steps - self._scale.centre) * self._scale.factor)
        x = x.to(self.jitter.device)
        if self.training and self.dropout:
            noise = self.jitter * torch.randn_like(x)
            shifts = torch.randn_like(x[:, :1]) if shifts is None else shifts[:, None]
            x += noise + self.shift * shifts
        return x

    def to_stage(self) -> Scale:
        return self._scale


InputLayer: TypeAlias = SubwordEmbedding | NoisyStandardiser


def _stretches(cases: Cases) -> tuple[Array, Array | None]:
    """Where each sequence or each stretch of one label starts, and any labels."""
    starts, targets = cases.steps.starts[:-1], cases.targets
    if targets.ndim > 1:
        return starts, None
    if not cases.per_step:
        return starts, targets
    changes = np.flatnonzero(targets[1:] != targets[:-1]) + 1
    starts = np.unique(np.concatenate([starts, changes, np.arange(0, len(targets), _STRETCH)]))
    return starts, targets[starts]
