"""From a plain torch.nn layer's call straight to its operator's arguments.

torch.nn's `forward` and the dispatcher take as long as a small layer does on the kernels. So while
`enable` holds, the commonest calls skip both. Any other reaches the operator in the usual way.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled, nn
from torch.overrides import has_torch_function

from twogate.torch import private

# Takes an operator's name and arguments, with None for a state of zeros. None declines.
Attempt = Callable[[str, Sequence[Any]], Any]

_FORWARDS = {kind: kind.forward for kind in (nn.GRU, nn.LSTM, nn.RNN, nn.GRUCell, nn.LSTMCell)}


def install(attempt: Attempt) -> None:
    def run(module: Any, arguments: Sequence[Any]) -> Any:
        kind = type(module)
        if _FORWARDS.get(kind) is not kind.forward or not private.only_runs_forward(module):
            return None
        if not isinstance(module, nn.RNNBase):
            if is_grad_enabled() or private.may_be_transforming():
                return None
            with private.below_autograd():  # PyTorch's cell is faster here: pass our kernel by
                return module.forward(*arguments)
        x, hx = arguments[0], arguments[1] if len(arguments) == 2 else None
        paired = kind is nn.LSTM
        if hx is not None and (type(hx) is tuple) != paired:
            return None
        tensors = (x,) if hx is None else (x, *hx) if paired else (x, hx)
        if not all(isinstance(tensor, Tensor) and tensor.is_cpu for tensor in tensors):
            return None
        weights = private.own_weights(module)
        if weights is None or has_torch_function((*tensors, *weights)):
            return None
        layout = (module.bias, module.num_layers, module.dropout, module.training)
        found = attempt(
            module.mode.lower(), (x, hx, weights, *layout, module.bidirectional, module.batch_first)
        )
        return (found[0], found[1:]) if found and paired else found

    private.intercept_calls(_FORWARDS, private.never_compile(run))


def remove() -> None:
    private.stop_intercepting(_FORWARDS)
