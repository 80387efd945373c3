"""Each kind of cell, described once: its parameters, its states, what is traced, and its step.

A step is written over an array namespace, `Ops`. The NumPy reference, the portable PyTorch path,
gradient flow and the graph, and so the C, each supply one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

Value = Any  # an array of the namespace, (..., units), with a + b, a * b, 1 - a and a < 0
Results = dict[str, Value]  # under the names of a trace


class Ops(Protocol):
    """What a step needs beyond the operators. All act on the last axis."""

    def linear(self, x: Value, weight: Any, bias: Any = None, rows: slice | None = None) -> Value:
        """x W' + b, or the part of it that `rows` of W and b give."""

    def split(self, x: Value, sizes: Sequence[int]) -> Sequence[Value]: ...
    def where(self, condition: Value, then: Value, otherwise: Value) -> Value: ...
    def sigmoid(self, x: Value) -> Value: ...
    def hard_sigmoid(self, x: Value, slope: float) -> Value: ...
    def tanh(self, x: Value) -> Value: ...
    def relu(self, x: Value) -> Value: ...
    def standardise(self, x: Value, epsilon: float) -> Value:
        """(x - mean) / sqrt(variance + epsilon)."""


def _normalised(xp: Ops, x: Value, gain: Any, bias: Any) -> Value:
    y = xp.standardise(x, 1e-5) * gain
    return y if bias is None else y + bias


@dataclass(frozen=True)
class Options:
    """What a step may depend on. `Cell` checks these, and documents them."""

    kind: str
    reset_after: bool = True
    activation: str = "default"  # the first of its spec's
    gate_activation: str = "sigmoid"
    gate_slope: float | None = None
    reverse: bool = False
    layer_norm: bool = False

    def gate(self, xp: Ops, x: Value) -> Value:
        return xp.sigmoid(x) if self.gate_slope is None else xp.hard_sigmoid(x, self.gate_slope)

    def activate(self, xp: Ops, x: Value) -> Value:
        return x if self.activation == "linear" else getattr(xp, self.activation)(x)

    def from_input(self, xp: Ops, w: Any, x: Value) -> Value:
        """The input's share of the gates. It needs no state, so it can precede the loop."""
        return self._affine(xp, x, w.weight_ih, w.gain_ih, w.bias_ih)

    def from_state(self, xp: Ops, w: Any, h: Value) -> Value:
        return self._affine(xp, h, w.weight_hh, w.gain_hh, w.bias_hh)

    def _affine(self, xp: Ops, x: Value, weight: Any, gain: Any, bias: Any) -> Value:
        if self.layer_norm:
            return _normalised(xp, xp.linear(x, weight), gain, bias)
        return xp.linear(x, weight, bias)


class Parameter(NamedTuple):
    # Of "rows" (gates * hidden), "input", "hidden" and "output" (hidden, unless projected).
    axes: tuple[str, ...]
    needs: tuple[str, ...] = ()  # the arguments of a layer without which it is absent
    initial: float | None = None  # None is drawn at random


PARAMETERS = {
    "weight_ih": Parameter(("rows", "input")),
    "weight_hh": Parameter(("rows", "output")),
    "bias_ih": Parameter(("rows",), ("bias",)),
    "bias_hh": Parameter(("rows",), ("bias",)),
    "weight_hr": Parameter(("output", "hidden"), ("proj_size",)),
    "gain_ih": Parameter(("rows",), ("layer_norm",), 1.0),
    "gain_hh": Parameter(("rows",), ("layer_norm",), 1.0),
    "gain_c": Parameter(("hidden",), ("layer_norm",), 1.0),
    "bias_c": Parameter(("hidden",), ("layer_norm", "bias"), 0.0),
}
STATES = {"h": "state", "c": "cell"}  # each part's name in a trace

# Takes the namespace, the options, one direction's `Weights`, the result of `from_input`, the
# state, and h as it enters the recurrent product, which is after any recurrent dropout.
Step = Callable[[Ops, Options, Any, Value, Sequence[Value], Value], Results]


def _usual_kernel(cell: Options) -> tuple[str, str]:
    variant = "_reset_before" * (not cell.reset_after) + "_layer_norm" * cell.layer_norm
    return cell.kind + variant, cell.activation


@dataclass(frozen=True)
class Spec:
    name: str  # of its class, in NumPy and in PyTorch
    step: Step
    gates: tuple[str, ...]  # the blocks of rows in its weights
    parameters: tuple[str, ...]  # weight_ih first
    variants: Mapping[str, Mapping[str, Any]]  # the options that each name for --cell stands for
    states: tuple[str, ...] = ("h",)
    options: tuple[str, ...] = ()  # those that it takes, beyond `activation` and `reverse`
    activations: tuple[str, ...] = ("tanh", "relu", "linear")
    keep_gate: str | None = None  # the share of the last of its states that a step keeps
    write_gates: tuple[str, ...] = ()  # those that decide what a step stores
    kernel: Callable[[Options], tuple[str, str]] = _usual_kernel  # its name, and its activation

    @property
    def traced(self) -> tuple[str, ...]:
        """What its kernel records at each step, in order. A trace adds "state"."""
        return (*self.gates, *(STATES[part] for part in self.states[1:]))


def _gru(
    xp: Ops, cell: Options, w: Any, from_x: Value, state: Sequence[Value], fed: Value
) -> Results:
    (h,) = state
    size = h.shape[-1]
    x_gates, x_candidate = xp.split(from_x, [2 * size, size])
    if cell.reset_after:
        h_gates, h_candidate = xp.split(cell.from_state(xp, w, fed), [2 * size, size])
    else:
        h_gates = xp.linear(fed, w.weight_hh, w.bias_hh, slice(2 * size))
    r, z = xp.split(cell.gate(xp, h_gates + x_gates), [size, size])
    if cell.reset_after:
        carried = r * h_candidate
    else:
        carried = xp.linear(r * fed, w.weight_hh, w.bias_hh, slice(2 * size, None))
    n = cell.activate(xp, carried + x_candidate)
    return {"reset": r, "update": z, "candidate": n, "state": (1 - z) * n + z * h}


def _lstm(
    xp: Ops, cell: Options, w: Any, from_x: Value, state: Sequence[Value], fed: Value
) -> Results:
    _, c = state
    i, f, g, o = xp.split(cell.from_state(xp, w, fed) + from_x, [c.shape[-1]] * 4)
    f, i, g = cell.gate(xp, f), cell.gate(xp, i), cell.activate(xp, g)
    c = f * c + i * g
    o = cell.gate(xp, o)
    h = o * cell.activate(xp, _normalised(xp, c, w.gain_c, w.bias_c) if cell.layer_norm else c)
    h = h if w.weight_hr is None else xp.linear(h, w.weight_hr)
    return {"input": i, "forget": f, "candidate": g, "output": o, "cell": c, "state": h}


def _rnn(
    xp: Ops, cell: Options, w: Any, from_x: Value, state: Sequence[Value], fed: Value
) -> Results:
    n = cell.activate(xp, cell.from_state(xp, w, fed) + from_x)
    return {"candidate": n, "state": n}


def _min_gru(
    xp: Ops, cell: Options, w: Any, from_x: Value, state: Sequence[Value], fed: Value
) -> Results:
    (h,) = state
    z, n = xp.split(from_x, [h.shape[-1]] * 2)
    z = xp.sigmoid(z)
    if cell.activation == "positive":
        n = xp.where(n < 0, xp.sigmoid(n), n + 0.5)
    return {"update": z, "candidate": n, "state": (1 - z) * n + z * h}


_AFFINE = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

SPECS = {
    "gru": Spec(
        "GRU",
        _gru,
        gates=("reset", "update", "candidate"),
        parameters=(*_AFFINE, "gain_ih", "gain_hh"),
        variants={"gru": {}, "gru-before": {"reset_after": False}, "gru-ln": {"layer_norm": True}},
        options=("reset_after", "gate_activation", "layer_norm"),
        keep_gate="update",
        write_gates=("update",),
    ),
    "lstm": Spec(
        "LSTM",
        _lstm,
        gates=("input", "forget", "candidate", "output"),
        parameters=(*_AFFINE, "weight_hr", "gain_ih", "gain_hh", "gain_c", "bias_c"),
        variants={"lstm": {}, "lstm-ln": {"layer_norm": True}},
        states=("h", "c"),
        options=("gate_activation", "layer_norm"),
        keep_gate="forget",
        write_gates=("forget", "input"),
    ),
    "rnn": Spec("RNN", _rnn, gates=("candidate",), parameters=_AFFINE, variants={"rnn": {}}),
    "mingru": Spec(
        "MinGRU",
        _min_gru,
        gates=("update", "candidate"),
        parameters=("weight_ih", "bias_ih"),
        variants={"mingru": {}, "mingru-positive": {"activation": "positive"}},
        activations=("linear", "positive"),
        keep_gate="update",
        write_gates=("update",),
        kernel=lambda cell: (f"mingru_{cell.activation}", "linear"),
    ),
}
