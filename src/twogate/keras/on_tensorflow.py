# mypy: allow-untyped-decorators
"""The kernels under Keras's TensorFlow back end, as Python functions in its graphs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from twogate.core import host
from twogate.core.arrays import Array
from twogate.core.call import Shape
from twogate.core.host import Signature
from twogate.core.weights import Weights
from twogate.keras.callers import called_from, is_exporting, is_in_a_loop_of_keras

Tensor = Any
_ALIGNMENT = 64  # TensorFlow copies a result that has less

try:  # all that is private to TensorFlow
    from tensorflow.python.eager.forwardprop_util import push_forwardprop_state

    _xla_context = tf.__internal__.get_enclosing_xla_context
    with push_forwardprop_state():
        _xla_context()
    _HAS_INTERNALS = True
except (ImportError, AttributeError, TypeError):
    _HAS_INTERNALS = False


def can_run(x: Tensor, training: bool) -> bool:
    """A graph that calls Python can be neither compiled by XLA nor used in another process.

    Nothing says whether a graph will be saved. Those for training and for Keras's own loops are
    taken to stay here, and all others to leave.
    """
    if not _HAS_INTERNALS or tf.config.list_logical_devices("GPU") or tf.distribute.has_strategy():
        return False
    if tf.executing_eagerly():
        return True
    if _xla_context() is not None or is_exporting():
        return False
    if called_from("tensorflow.python.saved_model") or called_from("tensorflow.lite"):
        return False
    return training or is_in_a_loop_of_keras()


def _empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _forward(signature: Signature, taped: bool, *operands: Array) -> list[Array]:
    lead, dtype = signature.lead(operands), operands[0].dtype
    results = [_empty((*lead, *shape), dtype) for shape in signature.result_shapes(operands, taped)]
    host.forward(signature, operands, results)
    return results


def _backward(signature: Signature, *arrays: Array) -> list[Array]:
    """Of the operands, the results' gradients, and the tape if one was kept."""
    count = signature.input_count + len(signature.flags)
    end = count + 1 + signature.cell.state_count
    operands, lead = arrays[:count], signature.lead(arrays)
    tape = arrays[end] if arrays[end:] else _forward(signature, True, *operands)[-1]
    inputs = operands[: signature.input_count]
    gradients = [_empty((*lead, *a.shape[signature.depth :]), a.dtype) for a in inputs]
    host.backward(signature, operands, tape, arrays[count:end], gradients)
    pairs = zip(gradients, inputs, strict=True)
    return [g if g.shape == a.shape else g.sum(0, keepdims=True) for g, a in pairs]


def _call(function: Callable[..., Any], operands: Sequence[Tensor], shapes: Sequence[Any]) -> Any:
    types = [operands[0].dtype] * len(shapes)
    results = tf.numpy_function(function, operands, types, stateful=False)
    for result, shape in zip(results, shapes, strict=True):
        result.set_shape(shape)
    return results


def run(signature: Signature, operands: Sequence[Tensor], training: bool) -> list[Tensor]:
    """Outside training no tape is kept, and a gradient runs the layer again."""
    count = signature.input_count
    flags = operands[count:]
    x, *state = operands[: 1 + signature.cell.state_count]
    shapes = [(*x.shape[:-1], state[0].shape[-1]), *(part.shape for part in state)]

    @tf.custom_gradient
    def layer(*inputs: Tensor) -> Any:
        forward = functools.partial(_forward, signature, training)
        results = _call(forward, [*inputs, *flags], [*shapes, *[None] * training])
        tape = results[len(shapes) :]

        @tf.custom_gradient
        def gradients(*given: Tensor) -> Any:
            arrays = [*given[:count], *flags, *given[count:], *tape]
            found = _call(
                functools.partial(_backward, signature), arrays, [a.shape for a in inputs]
            )
            return found, functools.partial(_second_order, signature, flags, given)

        def pull_back(*upstream: Tensor) -> Any:
            return gradients(*inputs, *map(tf.convert_to_tensor, upstream))

        return results[: len(shapes)], pull_back

    return list(layer(*operands[:count]))


class _TensorFlowOps:
    """The weights may have the same further axes as the state."""

    sigmoid, tanh, relu = map(staticmethod, (tf.sigmoid, tf.tanh, tf.nn.relu))

    def linear(self, x: Tensor, weight: Tensor, bias: Any = None, rows: Any = slice(None)) -> Any:
        y = tf.matmul(x, weight[..., rows, :], transpose_b=True)
        return y if bias is None else y + bias[..., None, rows]

    def split(self, x: Tensor, sizes: Sequence[int]) -> Any:
        return tf.split(x, sizes, -1)

    def hard_sigmoid(self, x: Tensor, slope: float) -> Tensor:
        return tf.clip_by_value(slope * x + 0.5, 0, 1)


def _scan(signature: Signature, inputs: Sequence[Tensor], flags: Sequence[Tensor]) -> list[Tensor]:
    """The layer in TensorFlow's own operations."""
    cell, split = signature.cell, 1 + signature.cell.state_count
    weights = Weights(**dict(zip(signature.names, inputs[split:], strict=True)))
    xp: Any = _TensorFlowOps()
    move = tf.experimental.numpy.moveaxis
    x = move(inputs[0], -2, 0)
    real = move(flags[0], -1, 0)[..., None] if flags else tf.ones_like(x[..., :1], tf.bool)

    def step(state: list[Tensor], given: tuple[Tensor, Tensor]) -> list[Tensor]:
        from_x = cell.from_input(xp, weights, tf.where(given[1], given[0], 0))
        after = cell.state_of(cell.step(xp, weights, from_x, state))
        pairs = zip(after, state, strict=True)
        return [tf.ensure_shape(tf.where(given[1], new, old), old.shape) for new, old in pairs]

    states = tf.scan(step, (x, real), [part[..., 0, :, :] for part in inputs[1:split]])
    return [move(tf.where(real, states[0], 0), 0, -2), *(s[-1, ..., None, :, :] for s in states)]


def _second_order(
    signature: Signature, flags: Sequence[Tensor], given: Sequence[Tensor], *vectors: Tensor
) -> Any:
    """The gradient of the backward pass, whose arguments are the inputs and then the upstream."""
    # Forward mode calls this too, and would keep new tapes from recording.
    with push_forwardprop_state():
        given = [tf.identity(tensor) for tensor in given]  # apart, even if one was passed twice
        inputs, upstream = given[: signature.input_count], given[signature.input_count :]
        with tf.GradientTape() as outer:
            outer.watch(given)
            with tf.GradientTape() as inner:
                inner.watch(inputs)
                results = _scan(signature, inputs, flags)
            gradients = inner.gradient(results, inputs, upstream)
        return outer.gradient(gradients, given, list(vectors), tf.UnconnectedGradients.ZERO)
