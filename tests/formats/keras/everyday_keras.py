"""Everyday Keras models, with random weights, biases and statistics, and inputs for them."""

import keras
import numpy as np
from keras import layers as L
from packaging.version import Version

IS_OLD_KERAS = Version(keras.__version__) < Version("3.16")
TIME, FEATURES = 12, 5


def randomised(model, seed=0):
    generator = np.random.default_rng(seed)
    for variable in model.weights:
        if "float" in variable.dtype:
            array = generator.normal(0, 0.4, variable.shape).astype(np.float32)
            variable.assign(np.abs(array) + 0.2 if "variance" in variable.name else array)
    for layer in model._flatten_layers():
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    return model


def inputs_for(model, batch=1, time=TIME, seed=0):
    """Noise in the order of `model.inputs`. `time` is any size that the model leaves free."""
    generator = np.random.default_rng(seed)
    shapes = ([batch, *(size or time for size in x.shape[1:])] for x in model.inputs)
    return tuple(generator.normal(size=shape).astype(np.float32) for shape in shapes)


def expected(model, *inputs):
    """Keras's own outputs, as a list of arrays."""
    outputs = model(keras.tree.pack_sequence_as(model.input, inputs) if inputs[1:] else inputs[0])
    return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(outputs)]


def _sequential(*layers, shape=(TIME, FEATURES)):
    return keras.Sequential([keras.Input(shape, name="x"), *layers])


def _state_inputs():
    x, h = keras.Input((1, FEATURES), name="x"), keras.Input((8,), name="h")
    y, state = L.GRU(8, return_state=True, name="gru")(x, initial_state=h)
    return keras.Model([x, h], [L.Dense(2, name="y")(y), state])


def _two_heads():
    x = keras.Input((TIME, FEATURES), name="x")
    y = L.GRU(8)(x)
    return keras.Model(x, [L.Dense(3, "softmax", name="label")(y), L.Dense(1, name="level")(y)])


def _sequences(units=8):
    return L.GRU(units, return_sequences=True)


_MODELS = {
    "state inputs": _state_inputs,
    "Conv1D": lambda: _sequential(L.Conv1D(6, 3, activation="relu"), L.GRU(8), L.Dense(2)),
    "Conv1D and pooling": lambda: _sequential(
        L.Conv1D(6, 3, padding="same", activation="relu"),
        L.BatchNormalization(),
        L.MaxPooling1D(2),
        L.LSTM(8),
        L.Dense(2, "softmax"),
    ),
    "LayerNormalization": lambda: _sequential(
        _sequences(), L.LayerNormalization(), L.GRU(6), L.Dense(2)
    ),
    "RepeatVector": lambda: _sequential(
        L.LSTM(8), L.RepeatVector(4), _sequences(6), L.TimeDistributed(L.Dense(2))
    ),
    "Reshape first": lambda: _sequential(
        L.Reshape((TIME, FEATURES)), L.GRU(8), L.Dense(2), shape=(TIME * FEATURES,)
    ),
    "Reshape last": lambda: _sequential(L.GRU(8), L.Dense(6), L.Reshape((3, 2))),
    "Rescaling": lambda: _sequential(L.Rescaling(0.5, -0.25), L.GRU(8), L.Dense(2)),
    "GELU": lambda: _sequential(L.GRU(8), L.Dense(6, "gelu"), L.Dense(2)),
    "two heads": _two_heads,
    "Bidirectional": lambda: _sequential(L.Bidirectional(L.GRU(8)), L.Dense(2)),
}


def _builder(make):
    def build():
        model = randomised(make())
        return model, inputs_for(model)

    return build


# Each gives a model, and a tuple of its inputs for a batch of one.
EVERYDAY = {name: _builder(make) for name, make in _MODELS.items()}
