# mypy: allow-subclassing-any
"""Keras's layers with another time loop, and the ways by which a model comes to have them."""

import functools
import inspect
import warnings
from typing import Any, TypeVar

import keras

from twogate.errors import InputError
from twogate.keras import loop

_Model = TypeVar("_Model")


class _OnKernels(keras.layers.RNN):
    """Keras's own `call` still keeps the states and draws the dropout masks."""

    def inner_loop(self, *arguments: Any, **options: Any) -> Any:
        found = None if loop.obstacle(self) else loop.run(self, *arguments, **options)
        return found or super().inner_loop(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras's own names a method of this class, which pickle would not find in keras.layers.
        method, *rest = super().__reduce__()
        return getattr(keras.Layer, method.__name__), *rest


# Keras saves a layer under its class's module and name. With Keras's own, a file never needs us.
class GRU(_OnKernels, keras.layers.GRU):
    """`keras.layers.GRU` on the kernels, with its arguments, weights and numbers."""

    __module__ = "keras.layers"


class LSTM(_OnKernels, keras.layers.LSTM):
    """`keras.layers.LSTM` on the kernels, with its arguments, weights and numbers."""

    __module__ = "keras.layers"


class SimpleRNN(_OnKernels, keras.layers.SimpleRNN):
    """`keras.layers.SimpleRNN` on the kernels, with its arguments, weights and numbers."""

    __module__ = "keras.layers"


class RNN(_OnKernels):
    """What `accelerate` makes of a `keras.layers.RNN` around one of Keras's cells."""

    __module__ = "keras.layers"


_REPLACEMENTS = {getattr(keras.layers, ours.__name__): ours for ours in (GRU, LSTM, SimpleRNN, RNN)}


def _replace(layer: Any) -> None:
    object.__setattr__(layer, "__class__", _REPLACEMENTS.get(type(layer), type(layer)))


def _layers_in(value: Any, seen: set[int]) -> list[Any]:
    """The layers that are `value` or among its attributes, at any depth."""
    if id(value) in seen or not isinstance(value, keras.Layer | dict | list | tuple | set):
        return []
    seen.add(id(value))
    if isinstance(value, keras.Layer):
        return [value, *_layers_in(vars(value), seen)]
    parts = value.values() if isinstance(value, dict) else value
    return [layer for part in parts for layer in _layers_in(part, seen)]


def accelerate(model: _Model) -> _Model:
    """Put every recurrent layer in a Keras model or layer on the kernels, and return `model`.

    Each layer stays the same object, so its weights and states, and the optimiser's, carry on.
    A warning names any layer that the kernels do not cover, or says that there is none at all.
    """
    if not isinstance(model, keras.Layer):
        raise InputError(f"Expected a Keras model or layer, got {type(model).__name__}.")
    layers = _layers_in(model, set())
    recurrent = [layer for layer in layers if isinstance(layer, keras.layers.RNN)]
    if not recurrent:
        warnings.warn(
            f"accelerate found no GRU, LSTM or SimpleRNN in {model.name}. If the model makes its "
            "layers when it is built, build it first.",
            stacklevel=2,
        )
    for layer in recurrent:
        obstacle = loop.obstacle(layer)
        if type(layer) not in _REPLACEMENTS and not isinstance(layer, _OnKernels):
            obstacle = obstacle or "it is a subclass; derive it from twogate.keras's class"
        if obstacle:
            warnings.warn(f"accelerate left {layer.name} alone: {obstacle}.", stacklevel=2)
        else:
            _replace(layer)
    for layer in layers:
        if isinstance(layer, keras.Model):  # what has been traced holds the old loop
            layer.train_function = layer.test_function = layer.predict_function = None
    result: _Model = model
    return result


_construct = keras.layers.Bidirectional.__init__


@functools.wraps(_construct)
def _construct_bidirectional(self: Any, layer: Any, *args: Any, **options: Any) -> None:
    """Bidirectional copies its layer by saving and loading it, which gives Keras's own class."""
    _construct(self, layer, *args, **options)
    if isinstance(layer, _OnKernels):
        _replace(self.forward_layer)
        _replace(self.backward_layer)


# Keras reads it with getfullargspec, which does not follow `wraps`.
_construct_bidirectional.__signature__ = inspect.signature(_construct)  # type: ignore[attr-defined]
keras.layers.Bidirectional.__init__ = _construct_bidirectional
