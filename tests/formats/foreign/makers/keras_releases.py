"""Everyday models, as whichever Keras is installed saves and runs them.

Arguments: the folder of all files, and the package (keras or tensorflow.keras).
"""

import importlib
import sys

import numpy as np
from recording import STEPS, TOKENS, folder_for, randomised, record

keras = importlib.import_module(sys.argv[2])
L, modern = keras.layers, keras.__version__.startswith("3")
tensorflow = importlib.import_module("tensorflow") if "." in sys.argv[2] else None
folder = folder_for(
    f"tensorflow_{tensorflow.__version__}" if tensorflow else f"keras_{keras.__version__}"
)


def saved(name, model, *inputs):
    """After a step of training, so that the file has an optimiser's state."""
    inputs = list(inputs) if len(inputs) > 1 else inputs[0]
    model.compile("sgd", ["mse"] * len(model.outputs))
    model.train_on_batch(inputs, randomised(model).predict_on_batch(inputs))
    model.save(str(folder / f"{name}.{'keras' if modern else 'h5'}"))
    record(folder / name, inputs, model.predict_on_batch(inputs))
    return model


class Clip(keras.constraints.Constraint):
    """A class of the user's own that matters only in training."""

    def __call__(self, weight):
        return weight

    def get_config(self):
        return {}


linear = L.GRU(4, activation="linear", input_shape=(6, 3))
saved("wake_word", keras.models.Sequential([linear, L.Dense(1, activation="sigmoid")]), STEPS)

tokens = L.Input((6,), dtype="int32")
y = L.Bidirectional(L.LSTM(3, return_sequences=True))(L.Embedding(9, 3, mask_zero=True)(tokens))
saved("text", keras.models.Model(tokens, L.Dense(2, activation="softmax")(L.GRU(4)(y))), TOKENS)

x = L.Input((None, 3))
first = L.GRU(4, return_sequences=True, kernel_constraint=Clip())(L.Dense(3, activation="tanh")(x))
second = L.GRU(5, activation="relu", return_sequences=True)(L.concatenate([first, x]))
heads = [L.Dense(2, activation="sigmoid")(second), L.Dense(1, activation="sigmoid")(first)]
saved("denoiser", keras.models.Model(x, heads), STEPS)

for kind in ("GRU", "LSTM"):  # weights alone, with all of the release's defaults
    model = keras.models.Model(x, getattr(L, kind)(4, return_sequences=True, name="net")(x))
    randomised(model).save_weights(str(folder / f"{kind.lower()}.weights.h5"))
    record(folder / kind.lower(), STEPS, model.predict_on_batch(STEPS))

if modern:
    source, target = L.Input((None,), name="source"), L.Input((None,), name="target")
    encoded = L.Bidirectional(L.GRU(3, return_sequences=True))(L.Embedding(9, 3)(source))
    encoded = L.TimeDistributed(L.Dense(4))(encoded)
    y, _ = L.GRU(4, return_sequences=True, return_state=True)(L.Embedding(9, 3)(target))
    y = L.Dense(9, "softmax")(L.concatenate([y, L.AdditiveAttention()([y, encoded])]))
    saved("translator", keras.Model([source, target], y), TOKENS, np.flip(TOKENS[:, :4]).copy())
