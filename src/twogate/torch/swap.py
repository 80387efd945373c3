"""Moves an existing model's recurrent layers onto the native kernels, and back."""

import functools
import inspect
import warnings
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from twogate.errors import InputError
from twogate.torch import plain
from twogate.torch.base import Recurrent, cell_of
from twogate.torch.cells import GRUCell, LSTMCell, RNNCell
from twogate.torch.layers import GRU, LSTM, RNN

_Model = TypeVar("_Model", bound=nn.Module)

REPLACEMENTS: dict[type, type[Recurrent]] = {
    kind._replaces: kind for kind in (GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell)
}

# A module that has its own version of one of these cannot be converted.
_DECISIVE = {
    # torch.nn's forward uses these, and ours does not.
    *("check_forward_args", "check_input", "check_hidden_size", "permute_hidden"),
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
    found = [(name, module) for name, module in model.named_modules() if isinstance(module, kinds)]
    for _, module in found:
        plain.UntilCalled.end(module)
    return list(found)


def accelerate(model: _Model) -> _Model:
    """Turn every torch.nn recurrent layer and cell in `model` into ours, and return `model`.

    Each module stays the same object, so its parameters, hooks and parametrisations, and any
    optimiser, carry on. An instance of a subclass keeps all that the subclass adds, and its
    `super().forward` becomes ours. A module whose behaviour could change is left alone with a
    warning. It also warns if there is no recurrent module. `restore` undoes it.
    """
    modules = named_recurrent(model)
    if not modules:
        warnings.warn(
            f"accelerate found no torch.nn recurrent layer or cell in this {type(model).__name__}. "
            "If they are scripted, or built later, call twogate.torch.enable() instead.",
            stacklevel=2,
        )
    for name, module in modules:
        if isinstance(module, Recurrent):
            continue
        original = parametrize.type_before_parametrizations(module)
        if obstacles := _obstacles(module, original):
            warnings.warn(
                f"accelerate left {name or 'the model'} ({original.__name__}) alone, because it "
                f"has its own {', '.join(sorted(obstacles))}. To speed it up, call "
                "twogate.torch.enable().",
                stacklevel=2,
            )
            continue
        cell = cell_of(module)
        plain.set_class(module, _replacement(original))
        Recurrent._set_cell(module, cell)  # type: ignore[arg-type]
    return model


def restore(model: _Model) -> _Model:
    """Turn every layer and cell of ours in `model` into torch.nn's, and return `model`.

    This undoes `accelerate`, in place, so that the model can be saved whole and loaded without
    twogate. A module that torch.nn cannot match is left alone with a warning.
    """
    for name, module in named_recurrent(model):
        if not isinstance(module, Recurrent):
            continue
        if reason := plain.obstacle(module):
            warnings.warn(
                f"restore left {name or 'the model'} ({type(module).__name__}) alone, because "
                f"{reason}.",
                stacklevel=2,
            )
        else:
            plain.convert(module)
    return model


def _obstacles(module: nn.Module, original: type) -> set[str]:
    """The names that a subclass or the instance defines, and that would clash with ours."""
    base = plain.torch_class(original)
    if base is None:  # derived straight from nn.RNNBase or nn.RNNCellBase
        return {"forward"}
    classes = [kind for kind in original.__mro__ if kind not in base.__mro__]
    own = set(dir(module)) - set(dir(base)) | set(vars(module)).union(*map(vars, classes))
    added = set(dir(REPLACEMENTS[base])) - set(dir(base)) | {"_cell", "_weight_names"}
    ahead = original.__mro__[: original.__mro__.index(base)]
    forwards = [vars(kind)["forward"] for kind in ahead if "forward" in vars(kind)]
    reaches_ours = "forward" not in vars(module) and all(map(_calls_super, forwards))
    return own & (_DECISIVE | added) | (set() if reaches_ours else {"forward"})


def _calls_super(function: Any) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and {"super", "forward"} <= {*code.co_names}


@functools.cache
def _replacement(original: Any) -> type[Recurrent]:
    """Our class for torch.nn's, or one that puts ours between a subclass and torch.nn's."""
    if original in REPLACEMENTS:
        return REPLACEMENTS[original]

    def construct(self: Recurrent, *args: object, **options: object) -> None:
        self.__class__ = original
        original.__init__(self, *args, **options)
        accelerate(self)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        return _blank, (original,), self.__getstate__()  # pickle cannot find this class by name

    members = {"__init__": construct, "__reduce_ex__": reduce, "_replaces": original}
    members["__module__"] = original.__module__  # readers must not take it for one of ours
    return type(original.__name__, (original, REPLACEMENTS[plain.torch_class(original)]), members)


def _blank(original: type) -> Recurrent:
    """Pickles name this function, so it must keep its name and its place."""
    return object.__new__(_replacement(original))
