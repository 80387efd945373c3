"""Keras's activations, by name and as layers."""

import math
from functools import wraps
from typing import Any

from twogate.errors import ConversionError
from twogate.formats.keras.calls import decoded
from twogate.formats.keras.cells import Version, function_name
from twogate.formats.keras.translation.values import LAYERS, Context, Function, Value, layer
from twogate.formats.keras.tree import is_kerass_object

VERY_NEGATIVE = -1e9  # what Keras gives a masked score


def _plain(operator: str, *constants: float) -> Function:
    return lambda t, x: x.then(t.op(operator, x.name, *constants))


def _on_floats(function: Function) -> Function:
    @wraps(function)
    def converting(t: Context, x: Value, *arguments: Any, **settings: Any) -> Any:
        return function(t, t.real(x), *arguments, **settings)

    return converting


def _times(factor: Function) -> Function:
    return lambda t, x: x.then(t.op("Mul", x.name, factor(t, x).name))


def relu(
    t: Context,
    x: Value,
    negative_slope: Any = 0.0,
    max_value: Any = None,
    threshold: Any = 0.0,
) -> Value:
    op, slope, least = t.op, float(negative_slope), float(threshold)
    y = op("Where", op("Greater", x.name, least), x.name, 0.0) if least else op("Relu", x.name)
    if max_value is not None:
        y = op("Clip", y, 0.0, float(max_value))
    if slope:
        y = op("Sub", y, op("Mul", op("Relu", op("Sub", least, x.name)), slope))
    return x.then(y)


def leaky_relu(t: Context, x: Value, negative_slope: Any = 0.2, alpha: Any = None) -> Value:
    slope = negative_slope if alpha is None else alpha  # Keras 2's name for it
    return x.then(t.op("LeakyRelu", x.name, alpha=float(slope)))


def elu(t: Context, x: Value, alpha: Any = 1.0) -> Value:
    return x.then(t.op("Elu", x.name, alpha=float(alpha)))


def celu(t: Context, x: Value, alpha: Any = 1.0) -> Value:
    return x.then(t.op("Celu", x.name, alpha=float(alpha)))


def gelu(t: Context, x: Value, approximate: bool = False) -> Value:
    op = t.op
    if approximate:
        cubic = op("Add", x.name, op("Mul", op("Pow", x.name, 3.0), 0.044715))
        signed = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        signed = op("Erf", op("Mul", x.name, math.sqrt(0.5)))
    return x.then(op("Mul", op("Mul", x.name, 0.5), op("Add", signed, 1.0)))


def hard_sigmoid(t: Context, x: Value) -> Value:
    return x.then(t.op("HardSigmoid", x.name, alpha=t.version.slope))


def softmax(t: Context, x: Value, axis: Any = -1) -> Value:
    axes = x.axes(-1 if axis is None else axis)
    if len(axes) == 1:
        return x.then(t.op("Softmax", x.name, axis=axes[0]))
    powers = x.then(t.op("Exp", t.op("Sub", x.name, t.reduced("Max", x, axes, True).name)))
    return x.then(t.op("Div", powers.name, t.reduced("Sum", powers, axes, True).name))


def log_softmax(t: Context, x: Value, axis: int | None = -1) -> Value:
    return x.then(t.op("LogSoftmax", x.name, axis=-1 if axis is None else axis))


def sparsemax(t: Context, x: Value) -> Value:
    """The threshold is the largest (sum of the top k - 1) / k, which needs no sorting."""
    op, row = t.op, t.expanded(x, -2)
    top = t.real(Value(op("GreaterOrEqual", row.name, t.expanded(x, -1).name), row.rank, "b"))
    total = t.reduced("Sum", row.then(op("Mul", top.name, row.name)), -1)
    levels = x.then(op("Div", op("Sub", total.name, 1.0), t.reduced("Sum", top, -1).name))
    return x.then(op("Relu", op("Sub", x.name, t.reduced("Max", levels, -1, True).name)))


def glu(t: Context, x: Value, axis: int = -1) -> Value:
    signal, gate = t.op.node("Split", [x.name], 2, axis=axis)
    return x.then(t.op("Mul", signal, t.op("Sigmoid", gate)))


def hard_shrink(t: Context, x: Value, threshold: float = 0.5) -> Value:
    return x.then(t.op("Shrink", x.name, lambd=float(threshold)))


def soft_shrink(t: Context, x: Value, threshold: float = 0.5) -> Value:
    return x.then(t.op("Shrink", x.name, lambd=float(threshold), bias=float(threshold)))


def threshold(t: Context, x: Value, threshold: float, default_value: float) -> Value:
    above = t.op("Greater", x.name, float(threshold))
    return x.then(t.op("Where", above, x.name, float(default_value)))


def sparse_plus(t: Context, x: Value) -> Value:
    rising = t.op("Pow", t.op("Relu", t.op("Mul", t.op("Add", x.name, 1.0), 0.5)), 2.0)
    return x.then(t.op("Where", t.op("Less", x.name, 1.0), rising, x.name))


def squareplus(t: Context, x: Value, b: float = 4) -> Value:
    root = t.op("Sqrt", t.op("Add", t.op("Mul", x.name, x.name), float(b)))
    return x.then(t.op("Mul", t.op("Add", x.name, root), 0.5))


_OPERATORS = ("Tanh", "Sigmoid", "Softplus", "Softsign", "Selu")
_FUNCTIONS: dict[str, Function] = {
    **{operator.lower(): _plain(operator) for operator in _OPERATORS},
    **{f.__name__: f for f in (relu, leaky_relu, elu, celu, gelu, glu, hard_sigmoid, threshold)},
    **{f.__name__: f for f in (softmax, log_softmax, sparsemax, sparse_plus, squareplus)},
    **{f.__name__: f for f in (hard_shrink, soft_shrink)},
    **dict.fromkeys(("silu", "swish"), _times(_plain("Sigmoid"))),
    **dict.fromkeys(("hard_silu", "hard_swish"), _plain("HardSwish")),
    "linear": lambda t, x: x,
    "softmax_v2": softmax,
    "exponential": _plain("Exp"),
    "relu6": _plain("Clip", 0.0, 6.0),
    "hard_tanh": _plain("Clip", -1.0, 1.0),
    "mish": _times(lambda t, x: x.then(t.op("Tanh", t.op("Softplus", x.name)))),
    "log_sigmoid": lambda t, x: x.then(t.op("Neg", t.op("Softplus", t.op("Neg", x.name)))),
    "tanh_shrink": lambda t, x: x.then(t.op("Sub", x.name, t.op("Tanh", x.name))),
    "sparse_sigmoid": lambda t, x: x.then(t.op("HardSigmoid", x.name, alpha=0.5)),
}
FUNCTIONS = {name: _on_floats(function) for name, function in _FUNCTIONS.items()}
# In a file from before Keras had it, a function of that name is the user's own.
_ADDED = {"gelu": (2, 4), "mish": (2, 12), "hard_swish": (3,), "hard_silu": (3,), "glu": (3,)}
_ADDED["sparsemax"] = (3, 16)  # or, for this one, not yet the published function
_LAYER_SETTINGS = ("negative_slope", "alpha", "max_value", "threshold", "axis")


def function_of(activation: Any, version: Version) -> Function:
    """The function of a layer's `activation` setting, which may itself be a layer."""
    kerass = isinstance(activation, dict) and is_kerass_object(activation)
    kind = activation.get("class_name") if kerass else None
    if kind in ("ReLU", "LeakyReLU", "ELU", "Softmax"):
        config = decoded(activation["config"])
        settings = {name: config[name] for name in _LAYER_SETTINGS if name in config}
        return lambda t, x: x.then(LAYERS[kind](t, x.bare(x.name), **settings).name)
    name = function_name(activation)
    if name not in FUNCTIONS or version.number < _ADDED.get(name, ()):
        raise ConversionError(f"the activation {name}")
    return FUNCTIONS[name]


@layer("Activation")
def activated(t: Context, x: Value, activation: Any) -> Value:
    y: Value = function_of(activation, t.version)(t, x)
    return y


LAYERS.update(ReLU=FUNCTIONS["relu"], LeakyReLU=FUNCTIONS["leaky_relu"], ELU=FUNCTIONS["elu"])


@layer("ThresholdedReLU")
@_on_floats
def thresholded_relu(t: Context, x: Value, theta: float) -> Value:
    return relu(t, x, threshold=theta)


@layer("PReLU")
@_on_floats
def prelu(t: Context, x: Value, shared_axes: Any = None) -> Value:
    (slopes,) = t.weights(x.rank - 1)  # of size 1 along the shared axes
    return x.then(t.op("PRelu", x.name, slopes))


@layer("Softmax")
@_on_floats
def masked_softmax(t: Context, x: Value, axis: Any = -1, robust_masking: bool = False) -> Value:
    if not x.mask:
        return softmax(t, x, axis)
    y = softmax(t, x.then(t.op("Where", x.mask.name, x.name, VERY_NEGATIVE)), axis)
    return y.then(t.op("Where", x.mask.name, y.name, 0.0)) if t.since(3, 10) else y
