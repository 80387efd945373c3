"""Arithmetic, logic, activations and casts."""

import math
from functools import partial, reduce
from typing import Literal

import numpy as np
from onnx import helper

from twogate.errors import ConversionError
from twogate.formats.onnx.operators.registry import (
    HALVES,
    dtype_of,
    known,
    operator,
    operators,
)
from twogate.graph import nn, ops
from twogate.graph.ops import add, divide, less, multiply, pointwise, subtract, where
from twogate.graph.tensor import Operand, Tensor, compact, constant

absolute, negative, floor, sqrt, exp, expm1, log, log1p, sin, cos, atan, tanh = (
    partial(pointwise, name)
    for name in (
        *("abs", "negative", "floor", "sqrt", "exp", "expm1"),
        *("log", "log1p", "sin", "cos", "atan", "tanh"),
    )
)


def _signed(size: Tensor, x: Tensor) -> Tensor:
    return where(less(x, 0), negative(size), size)


def _other_side(x: Tensor) -> Tensor:
    """sqrt(1 - x * x), in a form that keeps its digits near 1."""
    return sqrt(multiply(subtract(1, x), add(1, x)))


def _half_exp(x: Tensor) -> Tensor:
    return multiply(exp(x), 0.5)


operators(
    Add=add,
    Sub=subtract,
    Mul=multiply,
    Div=divide,
    Neg=negative,
    Abs=absolute,
    Reciprocal=lambda x: divide(1, x),
    Sum=lambda *xs: reduce(add, xs),
    Mean=lambda *xs: divide(reduce(add, xs), len(xs)),
    Max=lambda *xs: reduce(ops.maximum, xs),
    Min=lambda *xs: reduce(ops.minimum, xs),
    Floor=floor,
    Ceil=lambda x: negative(floor(negative(x))),
    Round=partial(pointwise, "round"),
    Sign=lambda x: where(less(0, x), constant(1, x.dtype), where(less(x, 0), _minus_one(x), x)),
    Sqrt=sqrt,
    Exp=exp,
    Expm1=expm1,
    Log=log,
    Log1p=log1p,
    Erf=partial(pointwise, "erf"),
    Erfc=lambda x: subtract(1, pointwise("erf", x)),  # not ONNX's, but tf2onnx writes it for GELU
    Sin=sin,
    Cos=cos,
    Tan=lambda x: divide(sin(x), cos(x)),
    Atan=atan,
    Asin=lambda x: atan(divide(x, _other_side(x))),
    Acos=lambda x: multiply(atan(sqrt(divide(subtract(1, x), add(1, x)))), 2),
    Sinh=lambda x: multiply(subtract(expm1(x), expm1(negative(x))), 0.5),
    Cosh=lambda x: add(_half_exp(x), _half_exp(negative(x))),
    Atanh=lambda x: multiply(subtract(log1p(x), log1p(negative(x))), 0.5),
    Equal=ops.equal,
    Less=less,
    Greater=lambda a, b: less(b, a),
    LessOrEqual=partial(pointwise, "less_equal"),
    GreaterOrEqual=lambda a, b: pointwise("less_equal", b, a),
    And=ops.minimum,
    Or=ops.maximum,
    Xor=lambda a, b: ops.logical_not(ops.equal(a, b)),
    Not=ops.logical_not,
    IsNaN=lambda x: ops.logical_not(ops.equal(x, x)),
    Where=where,
    Relu=nn.relu,
    PRelu=nn.leaky_relu,
    LeakyRelu=lambda x, alpha=0.01: nn.leaky_relu(x, alpha),
    ThresholdedRelu=lambda x, alpha=1.0: where(less(alpha, x), x, 0),
    Sigmoid=partial(pointwise, "sigmoid"),
    Tanh=tanh,
    HardSigmoid=lambda x, alpha=0.2, beta=0.5: nn.hard_sigmoid(x, alpha, beta),
    HardSwish=lambda x: multiply(x, nn.hard_sigmoid(x, 1 / 6)),
    Swish=lambda x, alpha=1.0: multiply(x, pointwise("sigmoid", scaled(x, alpha))),
    Softplus=nn.softplus,
    Softsign=lambda x: divide(x, add(absolute(x), 1)),
    Mish=lambda x: multiply(x, tanh(nn.softplus(x))),
    Celu=lambda x, alpha=1.0: where(less(0, x), x, scaled(expm1(divide(x, alpha)), alpha)),
    Identity=lambda x: x,
)


def _minus_one(x: Tensor) -> Tensor:
    return constant(np.array(-1).astype(x.dtype))


def scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    real = x if x.dtype.kind == "f" else ops.cast(x, np.float64)
    return ops.cast(multiply(real, factor), x.dtype)


@operator("Elu")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(less(0, x), x, scaled(expm1(x), alpha))


@operator("Selu")
def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return scaled(elu(x, alpha), gamma)


@operator("Gelu")
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "none":
        curve = pointwise("erf", multiply(x, math.sqrt(0.5)))
    else:
        cubic = multiply(x, add(multiply(multiply(x, x), 0.044715), 1))
        curve = tanh(multiply(cubic, math.sqrt(2 / math.pi)))
    return multiply(multiply(x, 0.5), add(curve, 1))


@operator("Shrink")
def shrink(x: Tensor, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if x.dtype.kind == "f" else ops.cast(x, np.float32)
    above = where(less(lambd, real), subtract(real, bias), 0)
    return ops.cast(where(less(real, -lambd), add(real, bias), above), x.dtype)


@operator("Asinh")
def asinh(x: Tensor) -> Tensor:
    size = absolute(x)
    inverse = divide(1, size)  # so that nothing large is squared
    excess = divide(size, add(inverse, sqrt(add(multiply(inverse, inverse), 1))))
    return _signed(log1p(add(size, excess)), x)


@operator("Acosh")
def acosh(x: Tensor) -> Tensor:
    excess = subtract(x, 1)
    return log1p(add(excess, multiply(sqrt(excess), sqrt(add(x, 1)))))


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return ops.power(x, ops.cast(exponent, x.dtype))
    if (
        exponent.dtype.kind != "f"
        and exponent.value is not None
        and compact(exponent.value).min(initial=0) >= 0
    ):
        return ops.power(x, ops.cast(exponent, x.dtype))
    return ops.cast(ops.power(ops.cast(x, np.float64), ops.cast(exponent, np.float64)), x.dtype)


@operator("Mod")
def mod(a: Tensor, b: Tensor, fmod: Literal[0, 1] = 0) -> Tensor:
    real = a.dtype.kind == "f"
    rest = _real_remainder(a, b) if real else subtract(a, multiply(divide(a, b), b))  # a's sign
    if fmod:
        return rest
    opposed = where(less(b, 0), less(0, rest), less(rest, 0))
    return where(opposed, add(rest, b), rest)


def _real_remainder(a: Tensor, b: Tensor) -> Tensor:
    """fmod. The quotient and the divisor are split in halves, whose products are exact."""
    size, step = absolute(a), absolute(b)
    times = floor(divide(size, step))
    rest, bits = size, (np.finfo(a.dtype).nmant + 2) // 2

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        spread = add(multiply(x, 2.0**bits), x)
        high = subtract(spread, subtract(spread, x))
        return high, subtract(x, high)

    for part in halves(times):
        for other in halves(step):
            rest = subtract(rest, multiply(part, other))
    rest = where(less(rest, 0), add(rest, step), rest)  # the quotient was rounded up
    return where(less(size, step), a, _signed(rest, a))


@operator("Clip")
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@operator("IsInf")
def is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    below = ops.minimum(ops.equal(x, -math.inf), bool(detect_negative))
    return ops.maximum(below, ops.minimum(ops.equal(x, math.inf), bool(detect_positive)))


@operator("Cast")
def cast(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only casts to types of 8 bits, which are refused."""
    if to in HALVES and x.value is not None:
        x = ops.cast(x, helper.tensor_dtype_to_np_dtype(to))
    return ops.cast(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, helper.np_dtype_to_tensor_dtype(like.dtype))


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training: Tensor | None = None, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training and known(training).any() and (ratio is None or known(ratio).any()):
        raise ConversionError("it is in training mode, and drops at random")
    return x, constant(np.broadcast_to(True, x.shape))
