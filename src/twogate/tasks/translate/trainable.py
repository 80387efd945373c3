"""The encoder-decoder in PyTorch, with teacher forcing. `network.py` describes it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.data.batching import Ragged, training_batches, within_steps
from twogate.tasks.translate.network import Decoding, EncoderDecoder, decoder_name
from twogate.tasks.translate.search import BOUNDARY
from twogate.torch.chain import TrainableChain, to_chains
from twogate.training.loop import Loss

_MOST_STEPS = 8192  # padded, on the longer side of a batch
_MOST_LOGITS = 2**25
_SMOOTHING = 0.1


class TrainableEncoderDecoder(nn.Module):
    """An EncoderDecoder's chains as modules, with the same members for `Decoding`."""

    xp = torch

    def __init__(self, network: EncoderDecoder, dropout: float = 0.0) -> None:
        super().__init__()
        self.attention, self.state_count = network.attention, network.state_count
        self.dropout, self._depth = dropout, len(network.decoder)
        self.chains = nn.ModuleDict()
        for name, chain in network.chains.items():
            rate = dropout if name == "encoder" else 0.0  # `Decoding` drops the others' inputs
            self.chains[name] = TrainableChain(chain, rate, drop=_variational_dropout)
        saved_as = {
            "encoder.0.weight": "source",
            "embedding.0.weight": "target",
            "encoder.1.": "encoder.",
            **{f"{decoder_name(i)}.0.": f"decoder.{i}." for i in range(self._depth)},
            "memory.0.": "memory.",
            "start.0.": "start.",
            "output.0.": "mix.",
            "output.2.": "output.",
        }
        self.saved_as = {f"chains.{own}": saved for own, saved in saved_as.items()}

    @property
    def decoder(self) -> list[nn.Module]:
        return [self.chains.get_submodule(f"{decoder_name(i)}.0") for i in range(self._depth)]

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(dim=-1)

    def dropped(self, x: Tensor) -> Tensor:
        return _variational_dropout(x, self.dropout, True) if self.training and self.dropout else x

    def forward(self, sources: Tensor, lengths: Tensor, previous: Tensor, steps: Tensor) -> Tensor:
        """The logits (real steps, ids) of the token after each of `previous` (batch, time)."""
        *_, x = Decoding(self, sources, lengths).inputs(previous, steps)
        real = (torch.arange(previous.shape[1]) < steps[:, None]).flatten().nonzero()[:, 0]
        logits: Tensor = self.chains["output"](x.flatten(0, 1).index_select(0, real.to(x.device)))
        return logits

    def to_network(self) -> EncoderDecoder:
        """Return the network with copies of the current weights."""
        return EncoderDecoder(to_chains(self.chains), self.attention)


def _variational_dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """One mask for all of a row's steps: drawing each step's took a tenth of the time."""
    return x * torch.dropout(x.new_ones(len(x), 1, x.shape[2]), rate, training)


@dataclass(frozen=True)
class TeacherForcing:
    """The cross-entropy of each target token and of the end, given the true tokens before it."""

    sources: Ragged
    targets: Ragged

    def batches(self, size: int, rng: np.random.Generator) -> list[Array]:
        sources, targets = self.sources.lengths, self.targets.lengths
        most_steps = min(_MOST_STEPS, _MOST_LOGITS // int(self.targets.values.max()))
        batches = training_batches(sources * (targets.max() + 1) + targets, size, rng)
        return within_steps(batches, np.maximum(sources, targets), most_steps)

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        sources, lengths = self.sources.padded(batch)
        targets, counts = self.targets.padded(batch)
        framed = np.pad(targets, ((0, 0), (1, 1)), constant_values=BOUNDARY)
        following = framed[:, 1:][np.arange(framed.shape[1] - 1) <= counts[:, None]]
        logits = network(
            torch.from_numpy(sources).to(device),
            torch.from_numpy(lengths),
            torch.from_numpy(framed[:, :-1]).to(device),
            torch.from_numpy(counts + 1),
        )
        truth = torch.from_numpy(following).to(device, torch.int64)
        total = nn.functional.cross_entropy(
            logits, truth, reduction="sum", label_smoothing=_SMOOTHING
        )
        return Loss(total, len(truth))
