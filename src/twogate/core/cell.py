"""The description of a cell: all that decides its numbers, apart from the weights."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twogate.core.arrays import Array, numbers
from twogate.core.specs import PARAMETERS, SPECS, STATES, Ops, Options, Results, Spec, Value
from twogate.errors import InputError

ACTIVATIONS = SPECS["gru"].activations
GATE_ACTIVATIONS = ("sigmoid", "hard_sigmoid")
DEFAULT_SLOPE = 1 / 6  # PyTorch's and Keras 3's; Keras 2 and ONNX use 0.2

# The state-dict entry that keeps a non-default cell from loading silently into torch.nn.
DESCRIPTION_KEY = "cell_description"


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not isinstance(value, str | int | np.bool_) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


@dataclass(frozen=True)
class Cell(Options):
    """`activation` acts on the candidate, and on an LSTM's cell state too.

    A hard sigmoid is clip(gate_slope * x + 0.5, 0, 1). `reverse` runs a lone direction from the
    last step to the first, with its outputs aligned to the input's time. `layer_norm` normalises
    each of the two products over all gates together, and an LSTM's cell state on its way to h.
    """

    def __post_init__(self) -> None:
        check_choice("The cell", self.kind, tuple(SPECS))
        if isinstance(self.activation, str) and self.activation == Options.activation:
            object.__setattr__(self, "activation", self.spec.activations[0])
        check_choice("activation", self.activation, self.spec.activations)
        check_choice("gate_activation", self.gate_activation, GATE_ACTIVATIONS)
        for flag in ("reset_after", "reverse", "layer_norm"):
            check_choice(flag, getattr(self, flag), (True, False))
            object.__setattr__(self, flag, bool(getattr(self, flag)))
        for name in ("reset_after", "gate_activation", "layer_norm"):
            if name not in self.spec.options and getattr(self, name) != getattr(Options, name):
                raise InputError(f"The {self.spec.name} has no choice of {name}. Leave it out.")
        if self.layer_norm and not self.reset_after:
            raise InputError(
                "layer_norm normalises all gates together, and with reset_after=False the "
                "candidate's product comes after the others. Pass only one of them."
            )
        slope: object = self.gate_slope
        if self.gate_activation == "hard_sigmoid":
            slope = DEFAULT_SLOPE if slope is None else slope
            if slope is True or not isinstance(slope, Real) or not 1e-30 < float(slope) < 1e30:
                raise InputError(f"gate_slope must be a positive number like 0.2, got {slope!r}.")
            object.__setattr__(self, "gate_slope", float(slope))
        elif slope is not None:
            raise InputError(
                'gate_slope needs gate_activation="hard_sigmoid". Pass both or neither.'
            )

    @property
    def spec(self) -> Spec:
        return SPECS[self.kind]

    @property
    def gates(self) -> tuple[str, ...]:
        return SPECS[self.kind].gates

    @property
    def state_count(self) -> int:
        return len(SPECS[self.kind].states)

    @property
    def is_classic(self) -> bool:
        """Whether it has the equations of a GRU, LSTM or plain RNN, which other libraries share."""
        return self.kind in ("gru", "lstm", "rnn") and not self.layer_norm

    @property
    def kernel(self) -> tuple[str, str, float, bool]:
        """The first arguments of `_native.Layer`."""
        return *SPECS[self.kind].kernel(self), self.gate_slope or 0.0, self.reverse

    def parameter_names(self, bias: bool, projected: bool) -> tuple[str, ...]:
        """Of one direction of one layer, in PyTorch's order."""
        given = {"bias": bias, "proj_size": projected, "layer_norm": self.layer_norm}
        return tuple(n for n in self.spec.parameters if all(given[k] for k in PARAMETERS[n].needs))

    def state_sizes(self, hidden: int, output: int) -> tuple[int, ...]:
        """Of each part of the state. Only h can be projected."""
        return (output, *[hidden] * (self.state_count - 1))

    def step(
        self, xp: Ops, weights: Any, from_x: Value, state: Sequence[Value], dropout: Value = None
    ) -> Results:
        """One step, from the result of `from_input`. `dropout` scales h in the products."""
        fed = state[0] if dropout is None else state[0] * dropout
        return self.spec.step(xp, self, weights, from_x, state, fed)

    def state_of(self, results: Results) -> list[Value]:
        return [results[STATES[part]] for part in self.spec.states]

    def options(self) -> dict[str, object]:
        """The settings that differ from the defaults of this kind, which are torch.nn's."""
        default = asdict(Cell(self.kind))
        return {name: value for name, value in asdict(self).items() if value != default[name]}

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options().items())
        return f"{self.spec.name}({options})"

    def to_array(self) -> Array:
        """JSON as uint8, which casting a model to another float type leaves alone."""
        text = json.dumps({"kind": self.kind, **self.options()})
        return np.frombuffer(text.encode(), dtype=np.uint8).copy()

    @classmethod
    def from_array(cls, array: ArrayLike) -> "Cell":
        try:
            return cls(**json.loads(numbers(array, DESCRIPTION_KEY).astype(np.uint8).tobytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{DESCRIPTION_KEY} does not describe a cell ({error}). "
                "Pass that entry exactly as state_dict() gave it."
            ) from error
