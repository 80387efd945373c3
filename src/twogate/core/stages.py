"""The stages of a chain that treat each step alone, and what every stage has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from twogate.core.arrays import Array, frozen, positive
from twogate.core.narrow import NarrowMatrix
from twogate.core.narrow_table import NarrowTable
from twogate.errors import InputError


class Signal(NamedTuple):
    """What flows between stages."""

    values: Array  # (batch, time, features), or (batch, features) once time is summarised
    mask: Array | None = None  # (batch, time), true at real steps; None if all are real


class SignalShape(NamedTuple):
    """What is known of a signal before any data flows."""

    width: int | None  # features; None until a stage fixes it
    sequence: bool = True  # whether it still has a time axis


STAGE_CLASSES: dict[str, type["Stage"]] = {}


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """A stage is its fields: the file format, the trainer and the exporters all read those."""

    kind: ClassVar[str]  # its name in files and messages

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            STAGE_CLASSES[cls.kind] = cls

    @abstractmethod
    def apply(self, signal: Signal) -> Signal: ...

    @property
    def input_size(self) -> int | None:
        """The features that it needs, or None if it takes any number and keeps that number."""
        return None

    def output_shape(self, shape: SignalShape) -> SignalShape:
        """The shape that it makes of `shape`, whose width already matches `input_size`."""
        return shape

    def parameters(self) -> Iterator[Array | NarrowMatrix]:
        """Its weights as it holds them."""
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray | NarrowMatrix):
                yield value

    def arrays(self) -> Iterator[Array]:
        """Its weights, with narrow matrices widened."""
        return map(np.asarray, self.parameters())

    def _own(self, name: str, axes: tuple[int | str, ...]) -> None:
        """Replace a field by a read-only copy. An axis is a required size, or a free one's name."""
        value = getattr(self, name)
        array = value if isinstance(value, NarrowMatrix) else frozen(value, name)
        fits = array.ndim == len(axes) and array.size > 0
        if not fits or any(
            a != n for a, n in zip(axes, array.shape, strict=True) if type(a) is int
        ):
            raise InputError(
                f"The {name} of a {self.kind} stage must have shape "
                f"({', '.join(map(str, axes))}), got {array.shape}."
            )
        object.__setattr__(self, name, array)

    def _own_number(self, name: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(
                f"The {name} of the {self.kind} stage must be a finite number, got {value!r}."
            )
        object.__setattr__(self, name, float(value))


@dataclass(frozen=True, eq=False)
class Embedding(Stage):
    """Looks tokens (batch, time) up in a table. With `mask_zero`, token 0 marks a skipped step."""

    kind = "embedding"
    weight: Array | Any  # or a NarrowMatrix
    mask_zero: bool = False

    def __post_init__(self) -> None:
        self._own("weight", ("tokens", "features"))
        if type(table := self.weight) is NarrowMatrix:
            object.__setattr__(self, "weight", NarrowTable(table.precision, *table.stored()))

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return SignalShape(self.weight.shape[1])

    def apply(self, signal: Signal) -> Signal:
        tokens, mask = signal
        count = self.weight.shape[0]
        known = (tokens >= 0) & (tokens < count) & (tokens == np.floor(tokens))
        if not known.all():
            raise InputError(
                f"Tokens must be whole numbers from 0 to {count - 1}, "
                f"got {tokens[~known][0]}. Check the vocabulary."
            )
        if self.mask_zero:
            mask = tokens != 0 if mask is None else mask & (tokens != 0)
        table, index = self.weight, tokens.astype(np.intp)
        return Signal(table.take(index) if isinstance(table, NarrowTable) else table[index], mask)


@dataclass(frozen=True, eq=False)
class Dense(Stage):
    """x @ weight.T + bias."""

    kind = "dense"
    weight: Array | Any  # or a NarrowMatrix
    bias: Array | None = None

    def __post_init__(self) -> None:
        self._own("weight", ("outputs", "inputs"))
        if self.bias is not None:
            self._own("bias", self.weight.shape[:1])

    @property
    def input_size(self) -> int:
        return int(self.weight.shape[1])

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return shape._replace(width=self.weight.shape[0])

    def apply(self, signal: Signal) -> Signal:
        x, weight = signal.values, self.weight
        if isinstance(weight, NarrowMatrix):
            y = weight.product(x)
        else:
            y = (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], len(weight))
        return Signal(y if self.bias is None else y + self.bias, signal.mask)


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def _sigmoid(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
}
SLOPED_FUNCTIONS: dict[str, Callable[[Array, float], Array]] = {
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "hard_sigmoid": lambda x, slope: np.clip(slope * x + 0.5, 0, 1),
}


@dataclass(frozen=True, eq=False)
class Activation(Stage):
    """One of `FUNCTIONS`, or of `SLOPED_FUNCTIONS` with a slope. Softmaxes act across features."""

    kind = "activation"
    function: str
    slope: float | None = None

    def __post_init__(self) -> None:
        if self.function in SLOPED_FUNCTIONS:
            self._own_number("slope")
        elif self.function not in FUNCTIONS:
            raise InputError(
                f"An activation must be one of {', '.join([*FUNCTIONS, *SLOPED_FUNCTIONS])}, "
                f"got {self.function!r}."
            )
        elif self.slope is not None:
            raise InputError(f"{self.function} has no slope. Leave it out.")

    def of(self, x: Array) -> Array:
        if self.slope is None:
            return FUNCTIONS[self.function](x)
        return SLOPED_FUNCTIONS[self.function](x, self.slope)

    def apply(self, signal: Signal) -> Signal:
        return Signal(self.of(signal.values), signal.mask)


@dataclass(frozen=True, eq=False)
class Scale(Stage):
    """(x - centre) * factor + offset, feature by feature.

    Standardising sets `centre`, and undoing it sets `offset`: folding one into the other would
    lose the digits of a series whose level is far above its spread.
    """

    kind = "scale"
    centre: Array
    factor: Array
    offset: Array

    def __post_init__(self) -> None:
        self._own("factor", ("features",))
        self._own("centre", self.factor.shape)
        self._own("offset", self.factor.shape)

    @property
    def input_size(self) -> int:
        return len(self.factor)

    def apply(self, signal: Signal) -> Signal:
        return Signal((signal.values - self.centre) * self.factor + self.offset, signal.mask)


@dataclass(frozen=True, eq=False)
class Merge(Stage):
    """Joins the two directions of `size` features each by "sum", "product" or "mean"."""

    kind = "merge"
    mode: str
    size: int

    def __post_init__(self) -> None:
        if self.mode not in ("sum", "product", "mean"):
            raise InputError(f"A merge must be sum, product or mean, got {self.mode!r}.")
        positive(self.size, "size")

    @property
    def input_size(self) -> int:
        return 2 * self.size

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return shape._replace(width=self.size)

    def apply(self, signal: Signal) -> Signal:
        forward, backward = np.split(signal.values, 2, axis=-1)
        y = forward * backward if self.mode == "product" else forward + backward
        return Signal(y / 2 if self.mode == "mean" else y, signal.mask)
