"""A convention, the layer that it makes of raw arrays, and the frameworks that use it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import ACTIVATIONS, DEFAULT_SLOPE, Cell
from twogate.core.weights import Weights
from twogate.formats.gates import OUR_ORDER, reorder
from twogate.formats.identify.layouts import Biases, Matrices


class Gates(NamedTuple):
    order: str  # of the blocks as they are stored
    twist: bool  # a GRU's z means "write"; an LSTM adds 1 to its forget gate as it runs


def gate_choices(kind: str) -> Iterator[Gates]:
    for twist in (False, True)[: 1 + (kind != "rnn")]:
        for order in itertools.permutations(OUR_ORDER[kind]):
            yield Gates("".join(order), twist)


def cell_choices(kind: str) -> Iterator[Cell]:
    slopes = (None,) if kind == "rnn" else (None, 0.2, DEFAULT_SLOPE)
    resets = (True, False) if kind == "gru" else (True,)
    for activation, slope, reset_after in itertools.product(ACTIVATIONS, slopes, resets):
        yield Cell(kind, reset_after, activation, "hard_sigmoid" if slope else "sigmoid", slope)


def _ours(kind: str, gates: Gates, array: Array) -> Array:
    array = reorder(array, gates.order, OUR_ORDER[kind])
    if gates.twist and kind == "gru":
        np.split(array, 3)[1] *= -1
    return array


def our_matrices(matrices: Matrices, gates: Gates) -> Weights:
    return Weights(
        *(_ours(matrices.kind, gates, m) for m in (matrices.weight_ih, matrices.weight_hh))
    )


def with_biases(kind: str, weights: Weights, biases: Biases, gates: Gates) -> Weights:
    ih, hh = (_ours(kind, gates, b).astype(weights.weight_ih.dtype) for b in (biases.ih, biases.hh))
    if biases.inside is not None:
        hh[-len(biases.inside) :] = biases.inside
    if gates.twist and kind == "lstm":
        np.split(ih, 4)[1] += 1
    return weights._replace(bias_ih=ih, bias_hh=hh)


class _Framework(NamedTuple):
    name: str
    gates: Gates
    reset_after: bool
    layout: str
    biases: str


def _table(*rows: tuple[str, str, str, str, str]) -> list[_Framework]:
    return [
        _Framework(name, Gates(order, "twist" in flags), "before" not in flags, layout, biases)
        for name, order, flags, layout, biases in rows
    ]


_FRAMEWORKS = _table(
    ("PyTorch", "rzn", "", "rows", "two"),
    ("Equinox", "rzn", "", "rows", "b_hn"),
    ("Flax linen", "rzn", "", "columns", "b_hn"),
    ("Flax nnx", "rzn", "", "columns", "one"),
    ("TensorFlow 1 GRUCell", "rzn", "before", "joint", "one"),
    ("Keras (reset_after=True)", "zrn", "", "columns", "two"),
    ("RTNeural", "zrn", "", "columns", "two"),
    ("Keras CuDNNGRU", "zrn", "", "cudnn", "two"),
    ("ONNX (linear_before_reset=1)", "zrn", "", "rows", "two"),
    ("WebNN", "zrn", "", "rows", "two"),
    ("Keras (reset_after=False, the default up to 2.3)", "zrn", "before", "columns", "one"),
    ("ONNX (linear_before_reset=0, the default)", "zrn", "before", "rows", "two"),
    ("Haiku", "zrn", "before twist", "columns", "one"),
    ("PyTorch", "ifgo", "", "rows", "two"),
    ("Equinox", "ifgo", "", "rows", "one"),
    ("Keras", "ifgo", "", "columns", "one"),
    ("Flax", "ifgo", "", "columns", "one"),
    ("RTNeural", "ifgo", "", "columns", "one"),
    ("Keras CuDNNLSTM", "ifgo", "", "cudnn", "two"),
    ("ONNX", "iofg", "", "rows", "two"),
    ("WebNN", "iofg", "", "rows", "two"),
    ("Haiku", "igfo", "twist", "joint", "one"),
    ("TensorFlow 1 LSTMCell", "igfo", "twist", "joint", "one"),
    ("PyTorch", "n", "", "rows", "two"),
    ("ONNX", "n", "", "rows", "two"),
    ("Keras", "n", "", "columns", "one"),
    ("Flax", "n", "", "columns", "one"),
    ("Haiku", "n", "", "columns", "two"),
)
_TANH_AND_SIGMOID_ONLY = ("PyTorch", "RTNeural", "Keras CuDNN")


@dataclass(frozen=True)
class Convention:
    cell: Cell
    gates: Gates
    matrices: Matrices
    biases: Biases
    time: str  # in words, how the input and output are laid out in time

    def weights(self) -> Weights:
        kind = self.cell.kind
        return with_biases(kind, our_matrices(self.matrices, self.gates), self.biases, self.gates)

    def function(self) -> tuple[object, ...]:
        """Equal for conventions that differ in words alone, such as the order of summed biases."""
        w_ih, w_hh, b_ih, b_hh = self.weights()[:4]
        assert b_ih is not None
        assert b_hh is not None
        apart = self.cell.kind == "gru" and self.cell.reset_after
        inside = b_hh[2 * w_hh.shape[1] :] if apart else b_hh[:0]
        arrays = (w_ih, w_hh, b_ih + b_hh, inside)
        return self.cell, self.time, *((array + 0.0).tobytes() for array in arrays)

    def frameworks(self) -> list[str]:
        """Those with these equations and this order; if any stores its arrays so too, those."""
        matches = [
            f
            for f in _FRAMEWORKS
            if (f.gates, f.reset_after) == (self.gates, self.cell.reset_after)
        ]
        if self.cell.kind != "rnn" and (self.cell.activation != "tanh" or self.cell.gate_slope):
            matches = [f for f in matches if not f.name.startswith(_TANH_AND_SIGMOID_ONLY)]
        matches = [f for f in matches if f.layout == self.matrices.layout] or matches
        matches = [f for f in matches if f.biases == self.biases.form] or matches
        return [framework.name for framework in matches]

    def facts(self) -> dict[str, Any]:
        cell = self.cell
        facts: dict[str, Any] = {"cell": cell.kind.upper()}
        if cell.kind != "rnn":
            facts["gate_order"] = " ".join(self.gates.order)
        if cell.kind == "gru":
            facts["reset"] = "after" if cell.reset_after else "before"
            facts["update"] = "write" if self.gates.twist else "keep"
        if cell.kind == "lstm":
            facts["forget_bias"] = "1 is added at run time" if self.gates.twist else "as stored"
        facts |= {"weights": self.matrices.words, "bias": self.biases.words}
        facts["activation"] = cell.activation
        if cell.kind != "rnn":
            hard = {0.2: "hard_sigmoid, slope 0.2 (Keras 2, ONNX)", None: "sigmoid"}
            facts["gate_activation"] = hard.get(
                cell.gate_slope, "hard_sigmoid, slope 1/6 (Keras 3)"
            )
        return facts | {"time": self.time}
