"""All that changes while one network trains, and the same as tensors and JSON for a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

NetworkT = TypeVar("NetworkT", bound=nn.Module)

_COPIES = ("network", "averaged", "best")


@dataclass
class History:
    """How far a run has come. With the seed, it fixes every batch and all noise that follow."""

    losses: list[float] = field(default_factory=list)  # one for each finished epoch
    errors: list[float] = field(default_factory=list)  # on validation; the first is before training
    first_loss: float | None = None
    steps: int = 0  # updates in all
    batch: int = 0  # updates in the unfinished epoch
    loss_sum: float = 0.0  # of those
    lr: float = 0.0  # of the last update
    seconds: float = 0.0
    finished: bool = False


@dataclass
class Run(Generic[NetworkT]):
    phase: str  # such as "Training" or "Refitting"
    planned_epochs: int
    network: NetworkT
    averaged: NetworkT  # the EMA of `network`; if the recipe has one, it is validated and kept
    best: NetworkT
    optimiser: torch.optim.Optimizer
    history: History = field(default_factory=History)
    stopped: bool = False  # by a callback

    @property
    def epochs(self) -> int:
        return len(self.history.losses)

    @property
    def best_epoch(self) -> int:
        """The number of epochs behind `best`."""
        errors = self.history.errors
        return int(np.argmin(errors)) if errors else self.epochs

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = {
            f"{copy}.{name}": tensor
            for copy in (("best",) if self.history.finished else _COPIES)
            for name, tensor in named_tensors(getattr(self, copy)).items()
        }
        if not self.history.finished:
            for index, state in self.optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
        return asdict(self.history), tensors

    def restore(self, history: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self.history = History(**history)
        for copy in ("best",) if self.history.finished else _COPIES:
            network, stored = getattr(self, copy), under(f"{copy}.", tensors)
            own = _own_names(network)
            network.load_state_dict({own[name]: tensor for name, tensor in stored.items()})
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in under("optimiser.", tensors).items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def named_tensors(network: nn.Module) -> dict[str, Tensor]:
    """The network's parameters and buffers, with the names and the order of its checkpoints."""
    tensors = network.state_dict(keep_vars=True)
    return {name: tensors[own] for name, own in _own_names(network).items()}


def _own_names(network: nn.Module) -> dict[str, str]:
    """Each tensor's name in the module, by its name in checkpoints.

    Released checkpoints fix both those names and their order, by which the optimiser's state is
    stored. So a network that is laid out anew has `saved_as`, from its prefixes to the stored ones.
    """
    own_names, names = list(network.state_dict()), dict[str, str]()
    for prefix, saved in [*getattr(network, "saved_as", {}).items(), ("", "")]:
        for own in own_names:
            if own.startswith(prefix) and own not in names.values():
                names[saved + own.removeprefix(prefix)] = own
    return names


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
