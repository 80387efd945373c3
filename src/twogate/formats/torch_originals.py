"""PyTorch's modules and state dicts, run in PyTorch to check twogate's reading of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.core.layers import cell_of
from twogate.core.recurrent import Recurrent
from twogate.formats.originals import NotRunError, Original, runtime_name


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Evaluation mode without gradients, for a while. No overridden `train` is called."""
    torch = require("torch", "Reading a module")
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part in training:
            part.training = True


def of_module(module: Any, recurrent: bool) -> Original:
    """A module that is called on one batch, and is in evaluation mode."""
    torch = require("torch", "Running it")
    first = next(module.parameters(), torch.zeros(1))
    if first.device.type != "cpu" or first.element_size() < 4:
        raise NotRunError(f"it is {first.dtype} on {first.device}, which rounds in its own way")
    if getattr(module, "max_norm", None) is not None:
        raise NotRunError("a call would change the weights of its Embedding")

    def call(x: Any) -> Any:
        if not recurrent:
            return module(x)
        if hasattr(module, "batch_first"):
            order = 0 if module.batch_first else 1
            return module(x.transpose(0, order))[0].transpose(0, order)
        state, outputs = None, []
        for step in x.unbind(1):
            state = module(step, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs, 1)

    def run(inputs: list[Array]) -> list[Array]:
        x = torch.tensor(inputs[0])
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return [call(x.to(first.dtype) if x.is_floating_point() else x).numpy()]

    return Original(runtime_name(torch), run)


def of_state_dict(layer: Recurrent, arrays: Mapping[str, Array], options: Any) -> Original:
    """torch.nn's module, made with these `options`, holding the file's own arrays."""
    cell = cell_of(layer)
    activations = ("tanh", "relu") if cell.kind == "rnn" else ("tanh",)
    standard = cell.is_classic and cell.reset_after and not (cell.gate_slope or cell.reverse)
    if not standard or cell.activation not in activations:
        raise NotRunError("torch.nn has no such cell")
    torch = require("torch", "Running it")
    state = {name: torch.tensor(array.astype(layer.dtype)) for name, array in arrays.items()}
    with torch.random.fork_rng(devices=[]):
        sizes, dtype = (layer.input_size, layer.hidden_size), state["weight_ih_l0"].dtype
        module = getattr(torch.nn, type(layer).__name__)(*sizes, dtype=dtype, **options)
    module.load_state_dict(state)
    return of_module(module, recurrent=True)
