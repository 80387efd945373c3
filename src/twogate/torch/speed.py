"""Whether the kernels beat PyTorch's own code at a call.

The limits are where the two were measured to break even; docs/pytorch.md lists them.
"""

from typing import Any

import torch

from twogate.core.call import Call
from twogate.torch.call import needs_grad

_ROWS_PER_THREAD = 4  # the kernels split a batch's rows, and PyTorch each product

# How many of one direction's weights that PyTorch's further threads must take over for it to win,
# without and with gradients. Its loop of operators has more to make up than oneDNN or one step.
_SPARED_BY_LOOP = (800_000, 4_000_000)
_SPARED_BY_FUSED = (260_000, 800_000)

# A plain RNN's step is so quick in PyTorch that it takes this many to repay a call, likewise.
_RNN_STEPS = (4, 2)

# A single step does not repay packing large weights, which the kernels do for a larger batch.
_STEP_WEIGHTS, _STEP_ROWS = 2**17, 8


def may_gain(operator: str, with_autograd: bool) -> bool:
    """Whether any call of an operator, such as "gru_cell", repays the detour through Python."""
    return not operator.endswith("_cell") or (with_autograd and not operator.startswith("rnn"))


def gains(call: Call) -> bool:
    x, kind = call.x, call.cell.kind
    if not (x.numel() and call.weights[0].numel()):
        return False
    training, weights = needs_grad(call), call.weights[0].numel() + call.weights[1].numel()
    if x.ndim == 2:
        if not training or (weights > _STEP_WEIGHTS and call.batch > _STEP_ROWS):
            return False
    elif kind == "rnn":
        timeline: Any = call.steps.batch_sizes if call.steps else x
        if len(timeline) < _RNN_STEPS[training]:
            return False
    if weights <= _SPARED_BY_FUSED[0]:
        return True
    one_dnn = kind == "lstm" and x.dtype == torch.float32 and not call.steps
    fused = x.ndim == 2 or (one_dnn and "weight_hr" not in call.names)
    used = -(-call.batch // _ROWS_PER_THREAD) * call.directions
    spared: float = weights * (1 - used / torch.get_num_threads())
    return spared <= (_SPARED_BY_FUSED if fused else _SPARED_BY_LOOP)[training]
