"""The tagger's chains in PyTorch, and their loss. Batches are packed, so nothing is padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Activation, Dense, Embedding
from twogate.core.time_stages import Pool
from twogate.data.batching import Ragged, training_batches
from twogate.data.text.vocabulary import UNKNOWN
from twogate.tasks.tag.chains import Chains
from twogate.tasks.tag.encoding import Encoded, Encoding
from twogate.torch.chain import TrainableChain
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions

_WORD_WIDTH, _CHARACTER_WIDTH, _SPELLING_UNITS = 64, 32, 64
_WORD_SPREAD = 0.05
_GAIN = 4.0  # on the mean of the features, so that each learns about as fast as a lone one
# At a dropout of 1, a feature met n times would pass for unseen with this chance: _ANY + _RARE / n.
_ANY, _RARE = 0.4, 1.3
_SMOOTHING = 0.05
_LEAST_UPDATES = 20  # about, in an epoch
NO_TAG = -1


class Packing(NamedTuple):
    """Some sequences of a Ragged in PyTorch's packed order: by time, then longest first."""

    order: Array  # of the rows that were asked for
    places: Array  # into the values
    batch_sizes: Tensor

    @classmethod
    def of(cls, ragged: Ragged, rows: Array) -> Packing:
        first = ragged.starts[rows]
        lengths = ragged.starts[rows + 1] - first
        order = np.argsort(-lengths, kind="stable")
        time = np.arange(lengths.max())[:, None]
        real = time < lengths[order]
        return cls(order, (first[order] + time)[real], torch.from_numpy(real.sum(axis=1)))


def _drawn(encoding: Encoding, tags: int, options: TrainingOptions) -> Chains:
    """Untrained chains, which hold every tag equally likely."""
    rng, single = np.random.default_rng(options.seed), replace(options, layers=1)
    small = replace(single, hidden=min(options.hidden, _SPELLING_UNITS))
    spelling = small.new_layer(_CHARACTER_WIDTH, rng, bidirectional=True)
    widths = [_WORD_WIDTH + spelling.output_size] + [2 * options.hidden] * options.layers
    stack = [single.new_layer(width, rng, bidirectional=True) for width in widths[:-1]]

    def table(rows: int, width: int, spread: float) -> Embedding:
        return Embedding(spread * rng.standard_normal((rows, width), np.float32))

    characters = table(len(encoding.characters), _CHARACTER_WIDTH, 1.0)
    features = table(len(encoding.features), _WORD_WIDTH, _GAIN * _WORD_SPREAD)
    head = Dense(np.zeros((tags, widths[-1]), np.float32), np.zeros(tags, np.float32))
    return Chains(
        Chain([*stack, head, Activation("log_softmax")]),
        Chain([characters, spelling], last_step=True),
        Chain([features, Pool("mean")]),
    )


class TaggerNetwork(nn.Module):
    def __init__(
        self, encoding: Encoding, tags: int, options: TrainingOptions, start: Chains | None = None
    ) -> None:
        super().__init__()
        chains = start or _drawn(encoding, tags, options)
        (*stack, head, _), (features, pool) = chains.sentence.stages, chains.word.stages
        self.spelling = TrainableChain(chains.spelling)
        self.word = TrainableChain(Chain([Embedding(next(features.arrays()) / _GAIN), pool]))
        rates = options.dropout, options.recurrent_dropout / 2
        self.sentence = TrainableChain(Chain([*stack, head]), *rates, _fast_dropout)
        self.saved_as = {
            "spelling.0.weight": "characters",
            "word.0.weight": "features",
            f"sentence.{len(stack)}.": "",
            "spelling.1.": "spelling.",
        }

    def forward(self, encoded: Encoded, packing: Packing, features: Array) -> Tensor:
        """The logits (words, tags) in packed order. `features` are those words' feature ids."""
        distinct, places = np.unique(encoded.sentences.values[packing.places], return_inverse=True)
        letters = Packing.of(encoded.characters, distinct)
        spelling = self._indices(encoded.characters.values[letters.places])
        spelled = self.spelling(PackedSequence(spelling, letters.batch_sizes))
        spelled = spelled.index_select(0, self._indices(np.argsort(letters.order)[places]))
        x = torch.cat([_GAIN * self.word(self._indices(features)), spelled], 1)
        logits: Tensor = self.sentence(
            PackedSequence(self.sentence.dropped(x), packing.batch_sizes)
        )
        return logits

    def _indices(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.word.get_parameter("0.weight").device, torch.int64)

    def to_chains(self) -> Chains:
        """Return the chains with copies of the current weights."""
        features, pool = self.word.to_chain().stages
        return Chains(
            Chain([self.sentence.to_chain(), Activation("log_softmax")]),
            self.spelling.to_chain(),
            Chain([Embedding(_GAIN * next(features.arrays())), pool]),
        )


def _fast_dropout(x: Tensor, rate: float, _training: bool) -> Tensor:
    """Dropout with four units to a random number. PyTorch's own took a fifth of a step."""
    bits = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: x.numel()].view_as(x).to(x.dtype)
    return x * draws.ge_((rate - 0.5) * 2**16).mul_(1 / (1 - rate))


class Tagging:
    """The objective: each word's cross-entropy. Rare features often pass for unseen ones."""

    def __init__(self, encoded: Encoded, tags: Array, dropout: float) -> None:
        self.encoded, self.tags = encoded, tags
        met = np.bincount(encoded.features[encoded.sentences.values].ravel())
        self._drop_rates = dropout * (_ANY + _RARE / np.maximum(met, 1))

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        """A small set is gone through several times an epoch, or it would see too few updates."""
        lengths = self.encoded.sentences.lengths
        passes = max(1, _LEAST_UPDATES // -(-len(lengths) // size))
        return [batch for _ in range(passes) for batch in training_batches(lengths, size, rng)]

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        packing = Packing.of(self.encoded.sentences, batch)
        pointers, tags = self.encoded.sentences.values[packing.places], self.tags[packing.places]
        features = self.encoded.features[pointers]
        hidden = torch.rand(features.shape).numpy() < self._drop_rates[features]
        total = nn.functional.cross_entropy(
            network(self.encoded, packing, np.where(hidden, UNKNOWN, features)),
            torch.from_numpy(tags).to(device),
            ignore_index=NO_TAG,
            reduction="sum",
            label_smoothing=_SMOOTHING,
        )
        return Loss(total, int((tags != NO_TAG).sum()))
