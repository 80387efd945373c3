"""GRU, LSTM and RNN nodes, which stay whole."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.onnx import cells
from twogate.formats.onnx.operators.registry import known, operator, positions
from twogate.graph import moves, ops
from twogate.graph.tensor import Tensor, charge

if TYPE_CHECKING:
    from twogate.formats.onnx.blocks import Step


@operator(*cells.OPERATORS)
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    layout: Literal[0, 1] = 0,
    step: "Step",
    **read_as_a_cell: Any,
) -> tuple[Tensor, ...]:
    if p and (p.value is None or p.value.any()):
        raise ConversionError(cells.PEEPHOLES)
    layer = _layer(step, [w, r, b] if b else [w, r])
    order = (1, 0, 2) if layout else (0, 1, 2)
    x, state = moves.transpose(x, order), [s and moves.transpose(s, order) for s in (h, c)]
    time, batch, _ = x.shape
    mask = lengths and ops.less(positions(time, 1), lengths)
    y, *finals = ops.recur(layer, x, state, mask, step.name)
    if lengths and (h or c):  # as in ONNX Runtime, an empty sequence ends in zeros
        finals = [ops.where(ops.less(0, moves.index(lengths, ..., None)), s, 0) for s in finals]
    y = moves.reshape(y, (time, batch, w.shape[0], layer.hidden_size))
    y = moves.transpose(y, (1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return y, *(moves.transpose(final, order) for final in finals)


def _layer(step: "Step", weights: list[Tensor]) -> Recurrent:
    """Built once, unless the weights depend on a constant that differs between traces."""
    if any(weight.value is None for weight in weights):
        raise ConversionError("its weights are not stored, but depend on the model's inputs")
    arrays = [known(weight) for weight in weights]
    before, layer = step.memo.get("layer", ((), None))
    same = (a is b or np.array_equal(a, b) for a, b in zip(arrays, before, strict=True))
    if layer is None or not all(same):
        for weight in weights:
            charge(weight.shape, weight.dtype.itemsize)
        layer = cells.layer_of(step.node, arrays)
        step.memo["layer"] = arrays, layer
    assert isinstance(layer, Recurrent)
    return layer
