"""With tf-keras: Keras 2's layers, masks and operations, and its models in ONNX and RTNeural."""

import json

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
import tf_keras as keras
from recording import MASK, STEPS, TOKENS, folder_for, randomised, record
from tf_keras import layers as L
from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM

folder = folder_for(f"tf_keras_{keras.__version__}")


def made(name, x, *layers, functional=False):
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model = keras.Model(model.inputs, model.outputs) if functional else model
    randomised(model)
    for suffix in ("h5", "keras"):
        model.save(folder / f"{name}.{suffix}")
    if name in ("stacked", "pooled", "nested", "cells"):
        model.save_weights(folder / f"{name}.hdf5", save_format="h5")
    record(folder / name, x, model(x))


def gru(**options):
    return L.GRU(4, return_sequences=True, **options)


words = lambda: L.Embedding(9, 3, mask_zero=True)  # noqa: E731
made("stacked", TOKENS, words(), L.Bidirectional(gru()), gru(), L.LSTM(3), L.Dense(2, "softmax"))
made(
    "held",
    TOKENS,
    words(),
    gru(go_backwards=True),
    gru(),
    L.TimeDistributed(L.Dense(2)),
    functional=True,
)
made("pooled", STEPS * MASK[..., None], L.Masking(), gru(), L.GlobalAveragePooling1D())
made(
    "hard",
    STEPS,
    gru(recurrent_activation="hard_sigmoid", reset_after=False),
    L.Dense(2, "hard_sigmoid"),
)
made(
    "nested",
    STEPS,
    keras.Sequential([gru(trainable=False), L.BatchNormalization(), gru()]),
    L.SimpleRNN(2),
)
made(
    "scaled",
    STEPS * MASK[..., None],
    L.Masking(),
    L.Normalization(mean=[1, 2, 3], variance=[2, 3, 4]),
    L.GRU(4),
)
made("cells", STEPS, L.RNN([L.GRUCell(4), L.LSTMCell(3)]), L.LeakyReLU())


def wired(name, build, *inputs):
    """A functional model of several inputs and outputs."""
    symbols = [keras.Input((None, *x.shape[2:]) if x.ndim > 2 else x.shape[1:]) for x in inputs]
    model = keras.Model(symbols, tf.nest.flatten(build(*symbols)))
    randomised(model)
    for suffix in ("h5", "keras")[: 1 + (name != "operations")]:  # it cannot write an Ellipsis
        model.save(folder / f"{name}.{suffix}")
    inputs = [x.astype("f") for x in inputs]
    record(folder / name, inputs, model(inputs))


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


wired("layers", layers, STEPS, STEPS[:, 0])
wired("masks", masks, TOKENS, STEPS * np.roll(MASK, 1, axis=0)[..., None])
wired("operations", operations, STEPS)

# CuDNN's layers need a GPU to run. tf-keras converts their weights for ordinary ones.
for name, kinds in {"cudnn_gru": (CuDNNGRU, L.GRU), "cudnn_lstm": (CuDNNLSTM, L.LSTM)}.items():
    cudnn, twin = (
        keras.Sequential([keras.Input((6, 3)), L.Bidirectional(kind(4, return_sequences=True))])
        for kind in kinds
    )
    randomised(cudnn).save(folder / f"{name}.h5")
    cudnn.save_weights(folder / f"{name}.hdf5", save_format="h5")
    twin.load_weights(folder / f"{name}.h5")
    record(folder / name, STEPS, twin(STEPS))

# tf2onnx writes a recurrent node for a cell that it knows, and spells any other out in a Loop.
folder = folder_for(f"tf2onnx_{tf2onnx.__version__}")
for name, layer in {
    "node": L.Bidirectional(L.GRU(4)),
    "loop": L.GRU(4, "linear", "hard_sigmoid", reset_after=False),
}.items():
    model = randomised(keras.Sequential([keras.Input((6, 3)), layer, L.Dense(1, "sigmoid")]))
    signature = [tf.TensorSpec((None, 6, 3), name="x")]
    converted, _ = tf2onnx.convert.from_function(tf.function(model), signature, opset=18)
    onnx.save(converted, folder / f"{name}.onnx")
    record(folder / name, STEPS, model(STEPS))

# RTNeural's JSON holds a Keras model's own arrays, and RTNeural is to give that model's outputs.
folder = folder_for("rtneural")
parts = [L.Dense(4, "tanh"), gru(), L.LSTM(3, return_sequences=True), L.Dense(1)]
model = randomised(keras.Sequential([keras.Input((None, 1)), *parts]))
entries = [
    {
        "type": type(layer).__name__.lower(),
        "activation": layer.activation.__name__.replace("linear", ""),
        "shape": layer.output_shape,
        "weights": [array.tolist() for array in layer.get_weights()],
    }
    for layer in parts
]
tree, audio = {"in_shape": model.input_shape, "layers": entries}, STEPS.reshape(1, -1, 1)
(folder / "plain.json").write_text(json.dumps(tree))
record(folder / "plain", audio, model(audio))
(folder / "amplifier.aidax").write_text(json.dumps(tree | {"in_skip": 1, "out_gain": -20}))
record(folder / "amplifier", audio, (model(audio) + audio) / 10)
