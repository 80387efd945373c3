"""The classifier's chain in training, and its loss.

embedding or standardising ─ recurrent ─ pool ─ dense ─ softmax
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Activation, Dense
from twogate.core.time_stages import Pool
from twogate.data.batching import Ragged, training_batches, within_steps
from twogate.tasks.classify.cases import Cases
from twogate.tasks.classify.input_layers import NoisyStandardiser, SubwordEmbedding
from twogate.tasks.classify.signals import Signals
from twogate.tasks.classify.texts import Texts
from twogate.torch.chain import TrainableChain
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions

_SMOOTHING = 0.1
# A small set is gone through several times an epoch, or it would see too few updates.
_ENOUGH_BATCHES, _ENOUGH_CASES, _ENOUGH_STEPS = 32, 2_048, 500_000
_MOST_BATCH_STEPS = 65_536  # with padding; it bounds the memory


class ClassifierNetwork(nn.Module):
    """From encoded batches to logits. Untrained, it holds every label equally likely."""

    def __init__(
        self,
        inputs: Texts | Signals,
        cases: Cases,
        labels: int,
        options: TrainingOptions,
        bidirectional: bool,
    ) -> None:
        super().__init__()
        rng = np.random.default_rng(options.seed)
        self.saved_as = {"input_layer.": "front."}
        self.input_layer: SubwordEmbedding | NoisyStandardiser
        if isinstance(inputs, Texts):
            self.input_layer = SubwordEmbedding(inputs, cases, options.dropout, rng)
        else:
            self.input_layer = NoisyStandardiser(inputs, cases, options.dropout)
        layer = options.new_layer(self.input_layer.width, rng, bidirectional=bidirectional)
        head = Dense(np.zeros((labels, layer.output_size), "f4"), np.zeros(labels, "f4"))
        # Texts gain nothing from dropout of the state.
        of_state = options.recurrent_dropout if isinstance(inputs, Signals) else 0.0
        self.body = TrainableChain(Chain([layer, Pool("max"), head]), options.dropout, of_state)

    def forward(self, x: Array, lengths: Array) -> Tensor:
        logits: Tensor = self.body(self.input_layer(x), torch.from_numpy(lengths))
        return logits

    def to_chain(self, inverse_temperature: float = 1.0) -> Chain:
        """The whole chain, to probabilities, with the logits scaled by the temperature."""
        *middle, head = self.body.to_chain().stages
        assert isinstance(head, Dense)
        scaled = Dense(*(array * np.float32(inverse_temperature) for array in head.arrays()))
        return Chain([self.input_layer.to_stage(), *middle, scaled, Activation("softmax")])


class Labelling:
    """The objective: cross-entropy with smoothed labels."""

    def __init__(self, steps: Ragged, classes: Array) -> None:
        self.steps, self.classes = steps, classes

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        lengths = self.steps.lengths
        cases = min(_ENOUGH_BATCHES * size, _ENOUGH_CASES)
        passes = min(cases // len(lengths), _ENOUGH_STEPS // max(len(self.steps.values), 1))
        batches = training_batches(np.tile(lengths, max(passes, 1)), size, rng)
        return within_steps((rows % len(lengths) for rows in batches), lengths, _MOST_BATCH_STEPS)

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        logits = network(*self.steps.padded(batch))
        truth = torch.from_numpy(self.classes[batch]).to(device)
        total = nn.functional.cross_entropy(
            logits, truth, reduction="sum", label_smoothing=_SMOOTHING
        )
        return Loss(total, len(batch))
