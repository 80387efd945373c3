"""Run by a Python with tf-keras: writes real models' inputs and outputs into a folder."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import tf_keras as keras
from tf_keras import layers as L

folder, real = Path(sys.argv[1]), Path(sys.argv[2])
generator = np.random.default_rng(0)


def record(name, model, x):
    np.savez(folder / f"{name}.npz", x=x, y=model(x))


for name, file in (
    ("precise", "precise_keras2/hey-mycroft.net"),
    ("dsr", "dsr_bigru/bigru_model.h5"),
):
    with h5py.File(real / file) as stored:
        spec = json.loads(stored.attrs["model_config"])
    if name == "precise":  # Keras 2.0 had no reset_after, and tf-keras would assume True
        spec["config"][0]["config"]["reset_after"] = False
    model = keras.models.model_from_json(json.dumps(spec))
    model.load_weights(real / file)
    record(name, model, generator.normal(size=(8, *model.input_shape[1:])))
grus = [L.Bidirectional(L.GRU(128, return_sequences=True)) for _ in range(2)]
model = keras.Sequential([keras.Input((None, 10)), *grus, L.Dense(5, "softmax")])
model.load_weights(real / "medaka_cudnngru/r941_min_high_g344_model.hdf5")
record("medaka", model, generator.dirichlet(np.full(10, 0.3), (2, 50)))
clip = {"WeightClip": lambda **_: None}
model = keras.models.load_model(real / "rnnoise/weights.hdf5", clip, compile=False)
x = generator.normal(size=(2, 50, 42)).astype("f") / 2
np.savez(folder / "rnnoise.npz", x, *model(x))
for layer in model.layers:
    if isinstance(layer, L.GRU):
        record(
            layer.name,
            layer,
            generator.normal(size=(2, 15, layer.input_shape[-1])).astype("f") / 2,
        )
