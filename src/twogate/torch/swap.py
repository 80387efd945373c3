"""Moves an existing model's recurrent layers onto the native kernels."""

import functools
import warnings
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from twogate.errors import InputError
from twogate.torch.base import Recurrent, cell_of
from twogate.torch.cells import GRUCell, LSTMCell, RNNCell
from twogate.torch.layers import GRU, LSTM, RNN

_Model = TypeVar("_Model", bound=nn.Module)

_REPLACEMENTS: dict[type, type[Recurrent]] = {
    nn.GRU: GRU,
    nn.LSTM: LSTM,
    nn.RNN: RNN,
    nn.GRUCell: GRUCell,
    nn.LSTMCell: LSTMCell,
    nn.RNNCell: RNNCell,
}

# A module that has its own version of one of these cannot be converted.
_DECISIVE = {
    # torch.nn's forward uses these, and ours does not.
    *("forward", "check_forward_args", "check_input", "check_hidden_size", "permute_hidden"),
    *("get_expected_hidden_size", "get_expected_cell_size"),
    *("_init_flat_weights", "_update_flat_weights", "_weights_have_changed"),
    # These would notice the class that is made for a subclass.
    *("__init_subclass__", "__reduce__", "__reduce_ex__"),
}


def named_recurrent(model: object) -> list[tuple[str, nn.Module]]:
    """Every recurrent layer and cell in a model, ours and torch.nn's."""
    if not isinstance(model, nn.Module):
        raise InputError(f"Expected a torch.nn.Module, got {type(model).__name__}.")
    kinds = (nn.RNNBase, nn.RNNCellBase)
    return [(name, module) for name, module in model.named_modules() if isinstance(module, kinds)]


def accelerate(model: _Model) -> _Model:
    """Turn every torch.nn recurrent layer and cell in `model` into ours, and return `model`.

    Each module stays the same object, so its parameters, hooks and parametrisations, and any
    optimiser, carry on. An instance of a subclass keeps all that the subclass adds. A module whose
    behaviour could change, such as one with its own `forward`, is left alone with a warning.
    """
    for name, module in named_recurrent(model):
        if isinstance(module, Recurrent):
            continue
        original = parametrize.type_before_parametrizations(module)
        if obstacles := _obstacles(module, original):
            warnings.warn(
                f"accelerate left {name or 'the model'} ({original.__name__}) alone, because it "
                f"has its own {', '.join(sorted(obstacles))}. To speed it up, derive it from "
                "twogate.torch's class.",
                stacklevel=2,
            )
            continue
        replacement = _replacement(original)
        if type(module) is not original:
            # A parametrised module has a class of its own, which holds the weights' properties.
            replacement = type(type(module).__name__, (replacement,), dict(vars(type(module))))
        cell = cell_of(module)
        module.__class__ = replacement
        Recurrent._set_cell(module, cell)  # type: ignore[arg-type]
    return model


def _torch_class(kind: type) -> type | None:
    return next((base for base in kind.__mro__ if base in _REPLACEMENTS), None)


def _obstacles(module: nn.Module, original: type) -> set[str]:
    """The names that a subclass or the instance defines, and that ours would skip or hide."""
    base = _torch_class(original)
    if base is None:  # derived straight from nn.RNNBase or nn.RNNCellBase
        return {"forward"}
    classes = [kind for kind in original.__mro__ if kind not in base.__mro__]
    own = set(dir(module)) - set(dir(base)) | set(vars(module)).union(*map(vars, classes))
    added = set(dir(_REPLACEMENTS[base])) - set(dir(base)) | {"_cell", "_weight_names"}
    return own & (_DECISIVE | added)


@functools.cache
def _replacement(original: Any) -> type[Recurrent]:
    """Our class for torch.nn's, or one that puts ours ahead of a subclass."""
    if original in _REPLACEMENTS:
        return _REPLACEMENTS[original]

    def construct(self: Recurrent, *args: object, **options: object) -> None:
        self.__class__ = original
        original.__init__(self, *args, **options)
        accelerate(self)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _blank, (original,), self.__getstate__()  # pickle cannot find this class by name

    bases = (_replacement(_torch_class(original)), original)
    return type(original.__name__, bases, {"__init__": construct, "__reduce_ex__": reduce})


def _blank(original: type) -> Recurrent:
    """Pickles name this function, so it must keep its name and its place."""
    return object.__new__(_replacement(original))
