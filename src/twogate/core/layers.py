"""The kinds of layer, on NumPy arrays."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from twogate.core.arrays import Array, common_dtype, numbers, positive
from twogate.core.cell import Cell, check_choice
from twogate.core.narrow import NarrowMatrix, Precision
from twogate.core.recurrent import LAYER_CLASSES, Recurrent
from twogate.core.weights import Sizes, Stack, matrix_precision, named_arrays
from twogate.errors import InputError


def _sizes(
    inputs: int, hidden: int, layers: int, bidirectional: bool, bias: bool, projected: int = 0
) -> Sizes:
    check_choice("bidirectional", bidirectional, (True, False))
    check_choice("bias", bias, (True, False))
    return Sizes(
        positive(inputs, "input_size"),
        positive(hidden, "hidden_size"),
        positive(layers, "num_layers"),
        2 if bidirectional else 1,
        bool(bias),
        positive(projected, "proj_size", least=0),
    )


class _Gated(Recurrent):
    @property
    def gate_activation(self) -> str:
        return self._cell.gate_activation

    @property
    def gate_slope(self) -> float | None:
        """The slope of a hard sigmoid; None for the true sigmoid."""
        return self._cell.gate_slope

    @property
    def layer_norm(self) -> bool:
        return self._cell.layer_norm


class GRU(_Gated):
    """The gated recurrent unit, in which the update gate z is the share of the state kept.

        r  = gate(W_ir x + b_ir + W_hr h + b_hr), and z likewise
        n  = activation(W_in x + b_in + r * (W_hn h + b_hn))     with reset_after
        n  = activation(W_in x + b_in + W_hn (r * h) + b_hn)     without
        h' = z * h + (1 - z) * n

    `activation` is "tanh", "relu" or "linear". `gate_activation` is "sigmoid" or "hard_sigmoid",
    which is clip(gate_slope * x + 0.5, 0, 1) with a slope of 1/6 unless given. `reverse` runs from
    the last step to the first, with outputs aligned to the input. Weights start uniform in
    ±1/√hidden_size, drawn from `seed`.

    With `layer_norm`, W_ih x + b_ih becomes LN(W_ih x) * gain_ih + b_ih, and W_hh h likewise. LN
    standardises all gates together, with an epsilon of 1e-5. The gains start at 1.
    """

    _kind = "gru"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        reset_after: bool = True,
        reverse: bool = False,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        seed: int | None = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        cell = Cell(
            "gru", reset_after, activation, gate_activation, gate_slope, reverse, layer_norm
        )
        sizes = _sizes(input_size, hidden_size, num_layers, bidirectional, bias)
        self._create(cell, sizes, seed, dtype)

    @property
    def reset_after(self) -> bool:
        return self._cell.reset_after

    @classmethod
    def from_textbook(
        cls,
        W_z: ArrayLike,
        W_r: ArrayLike,
        W_h: ArrayLike,
        update: str = "keep",
        *,
        b_z: ArrayLike | None = None,
        b_r: ArrayLike | None = None,
        b_h: ArrayLike | None = None,
    ) -> Self:
        """Build a reset-before GRU from matrices (hidden, hidden + input) that act on [h, x].

        With `update="keep"`, h' = z * h + (1 - z) * n, as in Cho et al. 2014. With "write", z and
        1 - z change places, as in Chung et al. 2014. The layer, and so its trace, always uses
        "keep". A bias left out is zero.
        """
        if update not in ("keep", "write"):
            raise InputError(f"update must be 'keep' or 'write', got {update!r}.")
        given = {"W_r": W_r, "W_z": W_z, "W_h": W_h, "b_r": b_r, "b_z": b_z, "b_h": b_h}
        parts = {name: numbers(value, name) for name, value in given.items() if value is not None}
        shape = numbers(W_z, "W_z").shape
        if len(shape) != 2 or not 0 < shape[0] < shape[1]:
            raise InputError(f"W_z must have shape (hidden, hidden + input), got {shape}.")
        hidden, dtype = shape[0], common_dtype(*parts.values())

        def stacked(prefix: str, expected: tuple[int, ...]) -> Array:
            blocks = []
            for gate in "rzh":
                block = parts.get(prefix + gate, np.zeros(hidden)).astype(dtype)
                if block.shape != expected:
                    raise InputError(
                        f"{prefix}{gate} must have shape {expected} to fit W_z, got {block.shape}."
                    )
                blocks.append(-block if gate == "z" and update == "write" else block)
            return np.concatenate(blocks)

        weight = stacked("W_", shape)
        named = {"weight_ih_l0": weight[:, hidden:], "weight_hh_l0": weight[:, :hidden]}
        if len(parts) > 3:
            bias = stacked("b_", (hidden,))
            named |= {"bias_ih_l0": bias, "bias_hh_l0": np.zeros_like(bias)}
        return cls._from_arrays(Cell("gru", reset_after=False), named)


class LSTM(_Gated):
    """Long short-term memory. Its state is a pair (h, c), and its options are the GRU's.

    i, f, o = gate(W x + b + U h + b'),  g = activation(W x + b + U h + b')
    c' = f * c + i * g
    h' = o * activation(c'), multiplied by W_hr if there is a `proj_size`

    With `layer_norm`, also h' = o * activation(LN(c') * gain_c + bias_c).
    """

    _kind = "lstm"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        proj_size: int = 0,
        reverse: bool = False,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        seed: int | None = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        cell = Cell("lstm", True, activation, gate_activation, gate_slope, reverse, layer_norm)
        sizes = _sizes(input_size, hidden_size, num_layers, bidirectional, bias, proj_size)
        self._create(cell, sizes, seed, dtype)

    @property
    def proj_size(self) -> int:
        return self._sizes.proj_size


class RNN(Recurrent):
    """The plain recurrent layer: h' = activation(W x + b + U h + b'). Options are the GRU's."""

    _kind = "rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        reverse: bool = False,
        activation: str = "tanh",
        seed: int | None = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        cell = Cell("rnn", activation=activation, reverse=reverse)
        sizes = _sizes(input_size, hidden_size, num_layers, bidirectional, bias)
        self._create(cell, sizes, seed, dtype)


class MinGRU(Recurrent):
    """The minimal GRU of Feng et al. 2024, whose gate and candidate do not see the state.

        z, n = split(W_ih x + b_ih)
        h'   = sigmoid(z) * h + (1 - sigmoid(z)) * activation(n)

    `activation` is "linear" or "positive", which is n + 0.5 from zero up and sigmoid(n) below. The
    paper's gate is the share written, so its rows of W_ih and b_ih are ours negated.
    """

    _kind = "mingru"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        reverse: bool = False,
        activation: str = "linear",
        seed: int | None = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        cell = Cell("mingru", activation=activation, reverse=reverse)
        sizes = _sizes(input_size, hidden_size, num_layers, bidirectional, bias)
        self._create(cell, sizes, seed, dtype)


def build_layer(cell: Cell, weights: Stack | Mapping[str, ArrayLike]) -> Recurrent:
    """The layer for any cell, from weights as [layer][direction] or under PyTorch's names."""
    named = weights if isinstance(weights, Mapping) else named_arrays(weights)
    return LAYER_CLASSES[cell.kind]._from_arrays(cell, named)


def cell_of(layer: Recurrent) -> Cell:
    return layer._cell


def weights_of(layer: Recurrent) -> Stack:
    """The layer's own read-only arrays, as [layer][direction]."""
    return layer._weights


def precision_of(layer: Recurrent) -> Precision | None:
    return matrix_precision(layer._weights[0][0].weight_ih)


def narrowed(layer: Recurrent, precision: Precision | None) -> Recurrent:
    """The layer with its matrices rounded to `precision`; for None, with them as plain arrays."""
    if precision == precision_of(layer):
        return layer
    named: dict[str, Any] = {k: np.asarray(a) for k, a in named_arrays(layer._weights).items()}
    if precision:
        named |= {k: NarrowMatrix.rounded(a, precision) for k, a in named.items() if a.ndim == 2}
    return type(layer)._from_arrays(layer._cell, named)
