"""What each stage of a chain computes in PyTorch, but for recurrent and dense stages and sums."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Embedding, Merge, Scale, Stage
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool, TimeStage
from twogate.errors import ConversionError


class Signal(NamedTuple):
    """What passes from one stage to the next."""

    values: Tensor  # (batch, time, features), or (steps, features) if packed
    mask: Tensor | None = None  # (batch, time); None if every step is real
    lengths: Tensor | None = None  # says the same as the mask, where that has no gaps
    batch_sizes: Tensor | None = None  # of packed values
    final: tuple[Recurrent, Tensor] | None = None  # the layer that gave the values, and its last h

    def with_values(self, values: Tensor) -> "Signal":
        return Signal(values, self.mask, self.lengths, self.batch_sizes)

    def masked(self, values: Tensor, real: Tensor) -> "Signal":
        return Signal(values, real if self.mask is None else real & self.mask)


def apply(stage: Stage, module: nn.Module, signal: Signal) -> Signal:
    """`module` holds the stage's arrays."""
    x, mask, buffer = signal.values, signal.mask, module.get_buffer
    match stage:
        case Last(backward) if signal.final and backward == Last.of(signal.final[0]).backward:
            # From the state, so that no gradient of all outputs is made, full of zeros.
            layer, h = signal.final
            return Signal(torch.cat([h[-2], h[-1]], dim=1) if layer.bidirectional else h[-1])
        case TimeStage() | Embedding(mask_zero=True) if signal.batch_sizes is not None:
            raise ConversionError(f"A {stage.kind} stage takes no packed sequences. Pad them.")
        case Embedding(_, mask_zero):
            return signal.masked(module(x), x != 0) if mask_zero else signal.with_values(module(x))
        case Activation("hard_sigmoid", float(slope)):
            return signal.with_values((slope * x + 0.5).clamp(0, 1))
        case Activation():
            return signal.with_values(module(x))
        case Scale():
            return signal.with_values((x - buffer("centre")) * buffer("factor") + buffer("offset"))
        case Merge(mode):
            ahead, behind = x.chunk(2, dim=-1)
            y = ahead * behind if mode == "product" else ahead + behind
            return signal.with_values(y / 2 if mode == "mean" else y)
        case Masking(value):
            signal = signal.masked(x, (x != value).any(dim=-1))
            return signal.with_values(zeroed(x, signal.mask))
        case Unmask():
            return Signal(x)
        case Flip(with_mask):
            return Signal(x.flip(1), mask.flip(1) if mask is not None and with_mask else mask)
        case Hold(backward):
            return signal.with_values(_spliced(_held(x, mask), _held_back(x, mask), backward))
        case Last(backward):
            return Signal(_spliced(_held(x, mask)[:, -1], _held_back(x, mask)[:, 0], backward))
        case Pool("mean"):
            return Signal(_mean(x, mask))
        case Pool() if mask is not None:
            return Signal(zeroed(x.where(mask[..., None], -torch.inf).amax(dim=1), mask.any(dim=1)))
        case Pool():
            return Signal(x.amax(dim=1))
        case Centre(_, level):
            own = _mean(x, mask) if level == "mean" else _held(x, mask)[:, -1]
            return signal.with_values(x - (own * buffer("weight"))[:, None])
        case Flatten():
            return Signal(zeroed(x, mask).flatten(1))
    raise ConversionError(f"PyTorch has no {stage.kind} stage.")


def zeroed(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x.where(mask[..., None], 0)


def _mean(x: Tensor, mask: Tensor | None) -> Tensor:
    count = x.shape[1] if mask is None else mask.sum(dim=1, keepdim=True).clamp(min=1)
    return zeroed(x, mask).sum(dim=1) / count


def _held(x: Tensor, mask: Tensor | None) -> Tensor:
    """At each step the latest real one; zeros before the first."""
    if mask is None:
        return x
    source = torch.arange(x.shape[1], device=x.device).where(mask, -1).cummax(dim=1).values
    return zeroed(x.take_along_dim(source.clamp(min=0)[..., None], dim=1), source >= 0)


def _held_back(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else _held(x.flip(1), mask.flip(1)).flip(1)


def _spliced(ahead: Tensor, behind: Tensor, backward: int) -> Tensor:
    split = ahead.shape[-1] - backward
    return torch.cat([ahead[..., :split], behind[..., split:]], dim=-1)
