"""A Keras layer's time loop as a call of the kernels, by Keras's rules for masks and dropout."""

import functools
import importlib
import inspect
import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import activations, layers, ops

from twogate.core.cell import ACTIVATIONS, GATE_ACTIVATIONS, Cell
from twogate.core.host import Signature
from twogate.formats import gates

Tensor = Any  # the back end's

_BACKEND = keras.backend.backend()
# Each has `can_run(x, training)`, and `run(signature, operands, training)`.
_adapter = (
    importlib.import_module(f"twogate.keras.on_{_BACKEND}")
    if _BACKEND in ("jax", "tensorflow", "torch")
    else None
)

_KINDS = {layers.GRUCell: "gru", layers.LSTMCell: "lstm", layers.SimpleRNNCell: "rnn"}
_NAMES = {id(getattr(activations, name)): name for name in (*ACTIVATIONS, *GATE_ACTIVATIONS)}
_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _cell(cell: Any) -> Cell | None:
    activation = _NAMES.get(id(cell.activation), "")
    gate = _NAMES.get(id(getattr(cell, "recurrent_activation", activations.sigmoid)), "")
    if activation not in ACTIVATIONS or gate not in GATE_ACTIVATIONS:
        return None
    return Cell(_KINDS[type(cell)], bool(getattr(cell, "reset_after", True)), activation, gate)


def _knows_keras() -> bool:
    """Whether the methods that we replace or call, which Keras does not document, are unchanged."""

    def takes(kind: type, method: str, *names: str) -> bool:
        found = getattr(kind, method, None)
        return callable(found) and [*inspect.signature(found).parameters][1:] == [*names]

    owners = (layers.RNN, layers.GRU, layers.LSTM, layers.SimpleRNN)
    masks = itertools.product(_KINDS, ("get_dropout_mask", "get_recurrent_dropout_mask"))
    return all(
        takes(owner, "inner_loop", "sequences", "initial_state", "mask", "training")
        for owner in owners
    ) and all(takes(kind, method, "step_input") for kind, method in masks)


_KNOWS_KERAS = _knows_keras()


def obstacle(layer: Any) -> str | None:
    """Why no call of this layer can run on the kernels."""
    if not _KNOWS_KERAS:
        return f"Keras {keras.__version__} has changed the methods behind its time loop"
    if _adapter is None:
        return f"the kernels serve PyTorch, JAX and TensorFlow, and the back end is {_BACKEND}"
    if type(layer.cell) not in _KINDS:
        return f"its cell is a {type(layer.cell).__name__}"
    if _cell(layer.cell) is None:
        return (
            f"the kernels have the activations {', '.join(ACTIVATIONS)}, "
            f"and the gates {' and '.join(GATE_ACTIVATIONS)}"
        )
    if 1 in (layer.cell.dropout, layer.cell.recurrent_dropout):
        return "it drops everything out"
    return "it has use_cudnn=True" if getattr(layer, "use_cudnn", None) is True else None


@functools.cache
def _gate_order(kind: str) -> tuple[int, ...]:
    """Keras's number for each of our gates."""
    ours = gates.OUR_ORDER[kind]
    return tuple(gates.reorder(np.arange(len(ours)), gates.KERAS_ORDER[kind], ours).tolist())


def _in_our_order(kind: str, array: Tensor) -> Tensor:
    """Along the first axis."""
    order = _gate_order(kind)
    if order == tuple(sorted(order)):
        return array
    blocks = ops.split(array, len(order))
    return ops.concatenate([blocks[gate] for gate in order])


def _weights(cell: Any, kind: str, dtype: str) -> list[Tensor]:
    """Under mixed precision, Keras's variables read as rounded, here as in its own loop."""
    own = [
        ops.cast(v.value, dtype)
        for v in (cell.kernel, cell.recurrent_kernel, cell.bias)
        if v is not None
    ]
    arrays = [ops.transpose(matrix) for matrix in own[:2]]
    for bias in own[2:]:
        arrays += ops.unstack(bias) if len(bias.shape) == 2 else [bias, ops.zeros_like(bias)]
    return [_in_our_order(kind, array) for array in arrays]


def _per_row(kind: str, weight: Tensor, masks: Any) -> Tensor:
    """(batch, gates * hidden, width): each gate's weights, without the columns that a row drops."""
    order = _gate_order(kind)
    masks = [masks[gate] for gate in order] if isinstance(masks, list) else [masks] * len(order)
    rows, width = weight.shape
    scales = ops.cast(ops.stack(masks, 1), weight.dtype)[:, :, None]
    return ops.reshape(ops.reshape(weight, (len(order), -1, width)) * scales, (-1, rows, width))


def _per_row_is_faster(cell: Any, x: Tensor, dropped: list[Any]) -> bool:
    """A row's weights must stay in the cache, and a row costs about a third of a step of Keras's.

    Its compiled loop on JAX is faster in any case.
    """
    matrices = itertools.compress(
        (cell.kernel, cell.recurrent_kernel), [m is not None for m in dropped]
    )
    batch, time, _ = x.shape
    few_rows = batch is None or time is None or batch <= 3 * time
    return _BACKEND != "jax" and few_rows and sum(math.prod(m.shape) for m in matrices) <= 2**18


def _held(y: Tensor, mask: Tensor, before: Tensor) -> Tensor:
    """y with each masked step repeating the last real one, or `before` if there is none yet."""
    batch, time, size = ops.shape(y)
    real = ops.cast(mask, "int32")
    # Steps count from 1, and 0 is `before`. Sorted, the real ones come first.
    steps = ops.sort(ops.where(mask, ops.arange(1, time + 1, dtype="int32"), time + 1), 1)
    latest = ops.take_along_axis(ops.pad(steps, [(0, 0), (1, 0)]), ops.cumsum(real, 1), 1)
    rows = ops.reshape(ops.concatenate([before[:, None], y], 1), (-1, size))
    return ops.take(rows, latest + ops.arange(batch, dtype="int32")[:, None] * (time + 1), 0)


def _shapes_fit(own: Any, cell: Cell, x: Tensor, state: list[Tensor], mask: Any) -> bool:
    """Keras broadcasts a state or a mask of one row, and has its own errors for other shapes."""
    batch, time, _ = x.shape

    def fits(array: Tensor, *expected: int | None) -> bool:
        if len(array.shape) != len(expected):
            return False
        pairs = zip(array.shape, expected, strict=True)  # TensorFlow may leave a size as None
        return all(size in (want, None) or (want is None and size != 1) for size, want in pairs)

    return (
        fits(x, batch, time, own.kernel.shape[0])
        and len(state) == cell.state_count
        and all(fits(part, batch, own.units) for part in state)
        and (mask is None or fits(mask, batch, time))
    )


def run(
    layer: Any, sequences: Tensor, initial_state: Any, mask: Any, training: Any = False
) -> tuple[Any, ...] | None:
    """What `inner_loop` returns: the last output, all outputs, and the final state.

    The layer has no `obstacle`. None leaves the call to Keras's own code.
    """
    x, training = sequences, bool(training)
    if len(x.shape) != 3 or 0 in tuple(x.shape):
        return None
    assert _adapter is not None
    own, cell = layer.cell, _cell(layer.cell)
    assert cell is not None
    mask, initial = next(iter(keras.tree.flatten(mask))), keras.tree.flatten(initial_state)
    if mask is not None and layer.unroll:  # the back ends then disagree on masked steps
        return None
    if not (_shapes_fit(own, cell, x, initial, mask) and _adapter.can_run(x, training)):
        return None
    dropped = [None, None]
    if training and (own.dropout or own.recurrent_dropout):
        dropped = [own.get_dropout_mask(x[:, 0]), own.get_recurrent_dropout_mask(initial[0])]
    if mask is not None:
        mask = ops.cast(mask, "bool")
    if layer.go_backwards:  # Keras's outputs are in the order of the steps taken
        x, mask = ops.flip(x, 1), None if mask is None else ops.flip(mask, 1)
    results = _call(own, cell, x, initial, mask, dropped, training)
    if results is None:
        return None
    y, *final = results
    last = final[0]
    if mask is not None and layer.zero_output_for_mask:
        last = ops.where(mask[:, -1:], last, 0)
    elif mask is not None:
        before = ops.cast(initial[0], y.dtype) if _BACKEND == "jax" else ops.zeros_like(last)
        last = ops.where(ops.any(mask, 1, keepdims=True), last, before)
        y = _held(y, mask, before) if layer.return_sequences else y
    return last, y if layer.return_sequences else last[:, None], final


def _call(
    own: Any, cell: Cell, x: Tensor, state: Any, mask: Any, dropped: list[Any], training: bool
) -> list[Tensor] | None:
    """y and the final state (batch, hidden). Half precision runs in float32."""
    assert _adapter is not None
    per_gate = any(isinstance(masks, list) for masks in dropped)
    per_row = per_gate or dropped[1] is not None
    if per_row and not _per_row_is_faster(own, x, dropped):
        return None
    x = ops.convert_to_tensor(x)  # which, like all of Keras's operations, may narrow float64
    dtype = "float64" if keras.backend.standardize_dtype(x.dtype) == "float64" else "float32"
    x, state = ops.cast(x, dtype), [ops.cast(part, dtype) for part in state]
    weights, flags = _weights(own, cell.kind, dtype), [] if mask is None else [mask]
    signature = Signature(cell, _PARAMETERS[: len(weights)], 1, ("mask",) * len(flags))
    if dropped[0] is not None and not per_gate:
        x, dropped = x * ops.cast(dropped[0], dtype)[:, None], [None, dropped[1]]
    if not per_row:
        operands = [x, *(part[None] for part in state), *weights, *flags]
        y, *final = _adapter.run(signature, operands, training)
        return [y, *(part[0] for part in final)]
    pairs = zip(weights, [*dropped, None, None], strict=False)
    weights = [w[None] if masks is None else _per_row(cell.kind, w, masks) for w, masks in pairs]
    operands = [x[:, None], *(part[:, None, None] for part in state), *weights]
    operands += [flag[:, None] for flag in flags]
    y, *final = _adapter.run(signature._replace(depth=1), operands, training)
    return [y[:, 0], *(part[:, 0, 0] for part in final)]
