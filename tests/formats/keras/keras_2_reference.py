"""Run by an interpreter that has tf-keras: writes models, inputs and outputs into a folder."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers as L

folder, real = Path(sys.argv[1]), Path(sys.argv[2])
generator = np.random.default_rng(0)
mask = np.array([list(map(int, row)) for row in ("111111", "111000", "001111", "010101")])
tokens, steps = generator.integers(1, 9, mask.shape) * mask, generator.normal(size=(4, 6, 3))


def record(name, model, x):
    np.savez(folder / f"{name}.npz", x=x, y=model(x))


def made(name, x, *layers, functional=False):
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model = keras.Model(model.inputs, model.outputs) if functional else model
    model.set_weights(
        [generator.uniform(0.1, 1, w.shape) - 0.5 * (w.ndim > 1) for w in model.get_weights()]
    )
    for suffix in ("h5", "keras"):
        model.save(folder / f"{name}.{suffix}")
    model.save_weights(folder / f"{name}.hdf5", save_format="h5")
    record(name, model, x)


def gru(**options):
    return L.GRU(4, return_sequences=True, **options)


words = lambda: L.Embedding(9, 3, mask_zero=True)  # noqa: E731
made("stacked", tokens, words(), L.Bidirectional(gru()), gru(), L.LSTM(3), L.Dense(2, "softmax"))
made(
    "held",
    tokens,
    words(),
    gru(go_backwards=True),
    gru(),
    L.TimeDistributed(L.Dense(2)),
    functional=True,
)
made("pooled", steps * mask[..., None], L.Masking(), gru(), L.GlobalAveragePooling1D())
made(
    "hard",
    steps,
    gru(recurrent_activation="hard_sigmoid", reset_after=False),
    L.Dense(2, "hard_sigmoid"),
)
made(
    "nested",
    steps,
    keras.Sequential([gru(trainable=False), L.BatchNormalization(), gru()]),
    L.SimpleRNN(2),
)
made(
    "scaled",
    steps * mask[..., None],
    L.Masking(),
    L.Normalization(mean=[1, 2, 3], variance=[2, 3, 4]),
    L.GRU(4),
)
made("cells", steps, L.RNN([L.GRUCell(4), L.LSTMCell(3)]), L.LeakyReLU())


def wired(name, build, *inputs):
    """A functional model of several inputs and outputs."""
    symbols = [keras.Input((None, *x.shape[2:]) if x.ndim > 2 else x.shape[1:]) for x in inputs]
    model = keras.Model(symbols, tf.nest.flatten(build(*symbols)))
    model.set_weights(
        [generator.uniform(0.1, 1, w.shape) - 0.5 * (w.ndim > 1) for w in model.get_weights()]
    )
    for suffix in ("h5", "keras")[: 1 + (name != "operations")]:  # it cannot write an Ellipsis
        model.save(folder / f"{name}.{suffix}")
    inputs = [x.astype("f") for x in inputs]
    np.savez(folder / f"{name}.npz", *inputs, *model(inputs))


def layers(x, h):
    y, *state = L.LSTM(3, return_sequences=True, return_state=True)(x, initial_state=[h, h])
    inner, given = keras.Sequential([L.Dense(3)]), keras.Input((None, 3))
    nested = keras.Model(given, [L.Conv1D(3, 2, padding="causal")(given), L.ELU()(given)])
    return [
        L.Bidirectional(L.GRU(3, return_state=True), None)(y, initial_state=state),
        nested(nested(inner(inner(y)))[0]),
        L.Conv1DTranspose(2, 4, 3, "same", output_padding=1, activation="hard_sigmoid")(y),
        L.SeparableConv1D(2, 3, 2, "same", activation="gelu")(L.BatchNormalization()(y)),
        L.AveragePooling1D(3, 2, "same")(L.LayerNormalization()(L.ThresholdedReLU(0.1)(y))),
        L.UnitNormalization()(L.GroupNormalization(3)(L.LeakyReLU(0.3)(L.ReLU(1.0)(y)))),
        L.TimeDistributed(L.Dense(2))(L.UpSampling1D()(L.SpatialDropout1D(0.5)(y))),
        L.MultiHeadAttention(2, 2)(y, x, use_causal_mask=True),
        L.Attention(use_scale=True)([y, x]),
        L.Dot(-1, normalize=True)([y, h]),
    ]


def masks(tokens, x):
    y, z = words()(tokens), L.Masking()(x)
    joined = [kind()([y, v]) for kind in (L.Add, L.Multiply, L.Concatenate) for v in (z, x)]
    return [
        [gru()(v) for v in joined],
        gru(go_backwards=True)(gru()(y), initial_state=L.GRU(4)(z)),
        L.GRU(2)(L.Bidirectional(gru())(L.TimeDistributed(L.Dense(2))(y))),
        L.GRU(2)(L.Rescaling(2.0)(z)),
        L.GRU(2)(y * 2),
        L.AdditiveAttention()([y, z]),
        L.GRU(2)(L.Add()([y, L.MultiHeadAttention(2, 2)(y, z)])),
    ]


def operations(x):
    a, b = tf.split(y := gru()(x), [1, -1], axis=-1)
    return [
        [y + 100.0, 1.0 - y, y * np.arange(4, dtype="f"), -y, y**2, y / (b[..., :1] + 2)],
        [y[:, -1], y[:, ::-2, None, ...], y @ tf.ones((4, 2)), tf.concat([y, a], -1)],
        [tf.reduce_mean(y, 1), keras.backend.sum(y, 1, True), tf.math.reduce_std(y, -1)],
        [tf.expand_dims(y, 1), tf.squeeze(a, -1), tf.transpose(y, (0, 2, 1)), tf.stack([y, y], 1)],
        [tf.reshape(y, (tf.shape(y)[0], -1)), tf.tile(y, [1, 1, 2]), tf.reverse(y, [1])],
        [tf.nn.gelu(y), tf.nn.softmax(y), tf.nn.silu(y), tf.tanh(y), tf.math.log(tf.abs(y) + 1)],
        [tf.clip_by_value(y, 0, 0.1), tf.where(y > 0, y, 0.5), tf.cast(y * 9, tf.int32)],
        [tf.pad(y, [[0, 0], [1, 0], [0, 2]]), L.GRU(3)(y, initial_state=tf.ones((4, 3)))],
    ]


wired("layers", layers, steps, steps[:, 0])
wired("masks", masks, tokens, steps * np.roll(mask, 1, axis=0)[..., None])
wired("operations", operations, steps)

# CuDNN's layers need a GPU. tf-keras converts their weights as it loads them into ordinary ones.
for name, kind, gates in (("cudnn_gru", L.GRU, 3), ("cudnn_lstm", L.LSTM, 4)):
    model = keras.Sequential([keras.Input((6, 3)), kind(4, return_sequences=True, name="net")])
    model.save_weights(path := folder / f"{name}.hdf5", save_format="h5")
    with h5py.File(path, "a") as file:
        bias = file["net"].attrs["weight_names"][-1]
        del file["net"][bias]
        file["net"][bias] = generator.normal(size=8 * gates).astype(np.float32)
    model.load_weights(path)
    record(name, model, steps)

if real.is_dir():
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
