"""The options of a training run. Checking them needs no PyTorch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from twogate._memory import memory_limit
from twogate.core.cell import Cell
from twogate.core.recurrent import LAYER_CLASSES, Recurrent
from twogate.core.specs import SPECS
from twogate.data.messages import flag
from twogate.errors import InputError

_COPIES = 6  # of each weight: itself, its gradient, Adam's two moments, the average and the best

CELLS = {
    name: Cell(kind, **options)
    for kind, spec in SPECS.items()
    for name, options in spec.variants.items()
}


@dataclass(frozen=True)
class TrainingOptions:
    """The size of the network and how it is fitted. Each task has its own defaults."""

    cell: str = "gru"
    hidden: int = 64
    layers: int = 1
    epochs: int = 40
    lr: float = 0.002
    batch_size: int = 64
    clip: float = 1.0  # the largest norm of a gradient; 0 for no clipping
    dropout: float = 0.0  # a task scales all of its noise by this, so 0 leaves none
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        known = isinstance(self.cell, str) and self.cell in CELLS
        check_option("cell", self.cell, known, f"one of {', '.join(CELLS)}")
        check_count("hidden", self.hidden, 1, 4096)
        check_count("layers", self.layers, 1, 16)
        check_count("epochs", self.epochs, 1, 1_000_000)
        check_count("batch_size", self.batch_size, 1, 1_000_000)
        check_count("seed", self.seed, 0, 2**63 - 1)
        lr, clip, dropout = map(as_real, (self.lr, self.clip, self.dropout))
        check_option("lr", self.lr, lr > 0, "a number above 0, such as 0.002")
        check_option("clip", self.clip, clip >= 0, "a number above 0, or 0 for none")
        check_option("dropout", self.dropout, 0 <= dropout <= 0.9, "a number from 0 to 0.9")

    @property
    def recurrent_dropout(self) -> float:
        """The dropout, if the cell has a recurrent product for it to act on."""
        return self.dropout if "weight_hh" in CELLS[self.cell].spec.parameters else 0.0

    def new_layer(
        self, input_size: int, rng: np.random.Generator, *, bidirectional: bool = False
    ) -> Recurrent:
        """Draw the initial weights of the recurrent stack that these options describe."""
        cell = CELLS[self.cell]
        self._check_memory(input_size, 1 + bidirectional)
        sizes = {"num_layers": self.layers, "bidirectional": bidirectional}
        make: Any = LAYER_CLASSES[cell.kind]
        seed = int(rng.integers(2**63))
        layer: Recurrent = make(input_size, self.hidden, **sizes, **cell.options(), seed=seed)
        return layer

    def _check_memory(self, input_size: int, directions: int) -> None:
        """Refuse at once what cannot fit, since the system may kill the process without a word."""
        spec, hidden = CELLS[self.cell].spec, int(self.hidden)
        columns = input_size + (self.layers - 1) * directions * hidden
        columns += self.layers * hidden * ("weight_hh" in spec.parameters)
        weights = directions * len(spec.gates) * hidden * int(columns)
        copies = _COPIES if self.device.startswith("cpu") else 1
        if (needed := 4 * copies * weights) > (limit := memory_limit()):
            raise InputError(
                f"Training {weights:,} weights takes over {needed / 1e9:.1f} GB of memory, and "
                f"there are {limit / 1e9:.1f}. Lower {flag('hidden')} or {flag('layers')}."
            )


def check_option(option: str, value: object, valid: bool, expected: str) -> None:
    if not valid:
        raise InputError(f"{flag(option)} must be {expected}; got {value!r}.")


def check_count(option: str, value: object, least: int, most: int) -> None:
    """Refuse an option that is not a whole number within its limits."""
    valid = type(value) is not bool and isinstance(value, Integral) and least <= int(value) <= most
    check_option(option, value, valid, f"a whole number from {least:,} to {most:,}")


def as_real(value: object) -> float:
    """A finite number as a float, and anything else as NaN, which fails every comparison."""
    number: Any = value if isinstance(value, Real) else math.nan
    return float(number) if abs(number) < math.inf else math.nan
