"""How a task's network is optimised, beyond the options that the user sets."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Recipe:
    """The rate rises from zero over the first `warmup` of a run and falls over the last `decay`.

    `average_epochs` is the time constant of an exponential moving average (EMA) of the weights,
    which smooths the noise of single batches.
    """

    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    warmup: float = 0.0
    decay: float = 0.0
    average_epochs: float = 0.0
    # In place of AdamW, given the parameters by name and --lr. Its state must be tensors.
    optimiser: Callable[[dict[str, Tensor], float], torch.optim.Optimizer] | None = None

    def new_optimiser(self, parameters: dict[str, Tensor], lr: float) -> torch.optim.Optimizer:
        if self.optimiser:
            return self.optimiser(parameters, lr)
        return torch.optim.AdamW(
            parameters.values(), lr, self.betas, weight_decay=self.weight_decay, fused=True
        )

    def rate(self, done: float) -> float:
        """The share of the full learning rate, once `done` (0 to 1) of the run is behind."""
        rising = done / self.warmup if self.warmup else 1.0
        falling = (1 - done) / self.decay if self.decay else 1.0
        return min(1.0, rising, falling)
