"""Finding the convention of raw weights."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate.core.arrays import Array, common_dtype, numbers
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, InputError
from twogate.formats import reading
from twogate.formats.checks import TOLERANCE
from twogate.formats.identify.search import Trial, search

_MOST_ARRAYS = 16  # an LSTM with a matrix and a bias for each gate and side
_SHOWN = 10


@dataclass(frozen=True)
class Match:
    """A convention, and how near its output comes."""

    convention: dict[str, str]
    frameworks: list[str]
    difference: float
    _trial: Trial

    @property
    def layer(self) -> Recurrent:
        return self._trial.layer()

    def __repr__(self) -> str:
        return f"Match({self.convention}, {self.frameworks}, difference={self.difference:.2g})"


@dataclass(frozen=True)
class Identification:
    """`matches` are the conventions that fit; `closest` is the best one tried, fitting or not."""

    matches: list[Match]
    closest: Match
    tried: int

    @property
    def layer(self) -> Recurrent:
        """The layer, if exactly one convention fits."""
        if len(self.matches) != 1:
            raise ConversionError(str(self))
        return self.matches[0].layer

    def to_json(self) -> dict[str, Any]:
        """As `twogate identify --json` prints it."""

        def plain(match: Match) -> dict[str, Any]:
            difference = match.difference if np.isfinite(match.difference) else None
            return match.convention | {"frameworks": match.frameworks, "difference": difference}

        matches = list(map(plain, self.matches))
        return {"matches": matches, "closest": plain(self.closest), "tried": self.tried}

    def __str__(self) -> str:
        count, closest = len(self.matches), self.closest
        facts = closest.convention
        if count > 1:
            open_ = [k for k in facts if len({m.convention.get(k) for m in self.matches}) > 1]
            lines = [f"Several conventions fit ({count}), so this example cannot tell them apart."]
            lines += _table({name: value for name, value in facts.items() if name not in open_})
            lines.append(f"They differ in {', '.join(open_).replace('_', ' ')}:")
            for match in self.matches[:_SHOWN]:
                users = f" ({', '.join(match.frameworks)})" if match.frameworks else ""
                lines.append(f"  {' | '.join(match.convention.get(k, '-') for k in open_)}{users}")
            lines += [f"  and {count - _SHOWN} more"] * (count > _SHOWN)
            lines.append("Give the output at every step of a longer input, of random values.")
            return "\n".join(lines)
        facts = facts | {"used_by": ", ".join(closest.frameworks) or "no known framework"}
        size = f"largest difference {closest.difference:.2g}"
        if count:
            return "\n".join([f"One convention fits, of {self.tried:,} ({size}):", *_table(facts)])
        lines = [f"None of {self.tried:,} conventions fits. The closest ({size}):", *_table(facts)]
        lines.append(
            "Check that the output is that of this one layer, without dropout, and from a zero "
            "state unless you gave one. For float16 or rounded numbers, raise the tolerance."
        )
        return "\n".join(lines)


def _table(facts: Mapping[str, str]) -> list[str]:
    return [f"  {name.replace('_', ' '):<16} {value}" for name, value in facts.items()]


def identify(
    weights: StrPath | Mapping[str, ArrayLike] | Sequence[ArrayLike],
    x: ArrayLike | StrPath,
    y: ArrayLike | StrPath,
    *,
    h0: ArrayLike | StrPath | None = None,
    tolerance: float = TOLERANCE,
) -> Identification:
    """Find the convention under which one layer's raw `weights` turn `x` into `y`.

    `weights` are arrays of any names and layout, or a file of them. `y` is the output at every
    step, or at the last. `h0` is the initial state if that is not zero, for an LSTM the pair
    (h, c). Each of the three may be a .npy file. Print the result, or take its `layer`.
    """
    if not 0 < tolerance < 1:
        raise InputError(f"The tolerance must be between 0 and 1, got {tolerance}.")
    arrays = _weights(weights)
    dtype = common_dtype(*arrays.values())
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    inputs, outputs = _array(x, "The input").astype(dtype), _array(y, "The output")
    if inputs.ndim == 1:
        inputs = inputs[:, None]
    if inputs.ndim == 3 and outputs.ndim == 4 and 1 in outputs.shape[1:3]:  # ONNX's direction
        outputs = outputs.squeeze(outputs.shape.index(1, 1))
    if (
        outputs.ndim == inputs.ndim
        and len(outputs) == 1
        and outputs.shape[:-1] != inputs.shape[:-1]
    ):
        outputs = outputs[0]  # a final state, with its axis for the layer
    state = None if h0 is None else _state(_array(h0, "h0").astype(dtype), inputs, outputs)
    fits, closest, tried = search(arrays, inputs, outputs, state, tolerance)
    if closest is None:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"No convention fits the shapes: {shapes} are not one GRU, LSTM or RNN from "
            f"{inputs.shape[-1]} inputs to {outputs.shape[-1]} outputs. Pass the arrays of one "
            "layer and one direction, and that layer's own input and output."
        )
    return Identification(list(map(_match, fits)), _match(closest), tried)


def _match(trial: Trial) -> Match:
    return Match(trial.convention.facts(), trial.convention.frameworks(), trial.difference, trial)


def _weights(weights: StrPath | Mapping[str, ArrayLike] | Sequence[ArrayLike]) -> dict[str, Array]:
    if isinstance(weights, str | os.PathLike):
        weights = reading.read_arrays(weights)
    if isinstance(weights, Sequence):
        weights = {f"array {index}": array for index, array in enumerate(weights)}
    if not isinstance(weights, Mapping) or not 0 < len(weights) <= _MOST_ARRAYS:
        got = len(weights) if isinstance(weights, Mapping) else type(weights).__name__
        raise InputError(
            f"Expected the 1 to {_MOST_ARRAYS} arrays of one layer, as a dictionary or a list, "
            f"got {got}. Leave the model's other weights out."
        )
    return {str(name): _array(array, str(name)) for name, array in weights.items()}


def _array(value: ArrayLike | StrPath, name: str) -> Array:
    if isinstance(value, str | os.PathLike):
        value = reading.read_npy(value)
    array = numbers(value, name)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Pass finite numbers.")
    return array


def _state(state: Array, x: Array, y: Array) -> list[Array]:
    """h, and c if there is one, each (batch, hidden)."""
    hidden = y.shape[-1]
    for batch in x.shape[:2] if x.ndim == 3 else (1,):
        fits = state.shape[-1:] == (hidden,) and (batch == 1 or state.shape[-2:-1] == (batch,))
        if fits and state.size in (batch * hidden, 2 * batch * hidden):
            return list(state.reshape(-1, batch, hidden))
    raise InputError(
        f"h0 must have shape (batch, {hidden}), or be an LSTM's pair of those, got {state.shape}."
    )
