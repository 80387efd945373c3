"""Keras's files and objects, against Keras 3 itself."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L

import twogate as tg
from tests.formats.helpers import LAYERS, MASK, MODELS, TIME, close, input_for, normal, same_weights
from twogate.errors import ConversionError, FileError, InputError

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking",  # Keras 3.16.0, at every recurrent layer
    "ignore:__array__ implementation:DeprecationWarning",
)
TOKENS = np.random.default_rng(0).integers(1, 9, MASK.shape) * MASK
X = normal(*MASK.shape, 3) * MASK[..., None]


def sequential(*layers, shape=None):
    shape = shape or ((TIME,) if isinstance(layers[0], L.Embedding) else (TIME, 3))
    return randomised(keras.Sequential([keras.Input(shape), *layers]))


def randomised(model):
    for seed, variable in enumerate(model.weights):
        array = normal(*variable.shape, seed=seed) / 2
        variable.assign(np.abs(array) if "variance" in variable.name else array)
    return model


def functional(build):
    x = keras.Input((TIME, 3))
    return randomised(keras.Model(x, build(x)))


def words():
    return L.Embedding(9, 3, mask_zero=True)


def sequences(kind=L.GRU, units=4, **options):
    return kind(units, return_sequences=True, **options)


def text_model():
    tokens = keras.Input((None,), dtype="int32")
    x = L.SpatialDropout1D(0.5)(words()(tokens))
    return randomised(keras.Model(tokens, L.Dense(2)(L.Bidirectional(L.LSTM(4), "ave")(x))))


def residual(x):
    x = L.Dense(4)(x)
    return L.Dense(2)(L.Add()([L.Dense(4)(sequences()(x)), x, L.Dense(4, "swish")(x)]))


BUILDERS = {
    "everyday": lambda: sequential(words(), L.GRU(4), L.Dropout(0.5), L.Dense(3, "softmax")),
    "functional": text_model,
    "tagger": lambda: sequential(words(), sequences(), L.TimeDistributed(L.Dense(2, "softmax"))),
    "both ways": lambda: sequential(L.Masking(), L.Bidirectional(sequences(), "mul"), L.Dense(2)),
    "backwards": lambda: sequential(L.Masking(), sequences(L.LSTM, go_backwards=True)),
    "zeros": lambda: sequential(L.Masking(), L.SimpleRNN(4, "relu", zero_output_for_mask=True)),
    "unmasked": lambda: sequential(words(), sequences(use_bias=False), L.Flatten(), L.Dense(2)),
    "max": lambda: sequential(words(), L.Bidirectional(sequences(), "sum"), L.GlobalMaxPooling1D()),
    "stack": lambda: sequential(
        L.Normalization(mean=[1, 2, 3], variance=[4, 5, 6]),
        sequences(reset_after=False, recurrent_activation="hard_sigmoid", go_backwards=True),
        L.BatchNormalization(),
        keras.Sequential([sequences(), L.LeakyReLU(0.1), L.Dense(3, "hard_sigmoid")]),
        sequences(activation="linear"),
        L.GlobalAveragePooling1D(),
        L.Activation("elu"),
    ),
    "cells": lambda: sequential(L.RNN([L.GRUCell(4), L.LSTMCell(2), L.GRUCell(3)]), L.Softmax()),
    "residual": lambda: functional(residual),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_model_live_and_in_both_files_gives_kerass_numbers_at_every_step(name, tmp_path):
    model = BUILDERS[name]()
    chains = [tg.from_keras(model)]
    for suffix in ("keras", "h5"):
        model.save(path := tmp_path / f"model.{suffix}")
        chains.append(tg.load(path.rename(tmp_path / "model")))
    x = TOKENS if chains[0].takes_tokens else X
    expected = model(x)
    for chain in chains:
        close(chain(x), expected)


def test_stacked_layers_skip_padding_as_documented_whatever_keras_does(tmp_path, caplog):
    model = sequential(words(), L.Bidirectional(sequences()), L.GRU(4), shape=(None,))
    model.save(path := tmp_path / "model.keras")
    embedding, first, second = model.layers
    expected = second(first(embedding(TOKENS), mask=MASK), mask=MASK)
    close(tg.load(path)(TOKENS), expected)
    assert ("drops the mask" in caplog.text) == (keras.__version__ == "3.16.0")


@pytest.mark.parametrize(
    "layer", [sequences(), L.LSTM(4), L.Bidirectional(sequences(L.SimpleRNN))], ids=type
)
def test_a_live_layer_is_a_layer(layer):
    layer.build(X.shape)
    expected = randomised(layer)(X)
    y, _ = tg.from_keras(layer)(X)
    close(y if layer.return_sequences else y[:, -1], expected)


def test_go_backwards_is_reverse_and_says_so(caplog):
    (layer,) = sequential(sequences(go_backwards=True)).layers
    close(tg.from_keras(layer)(X)[0][:, ::-1], layer(X))
    assert "y[:, ::-1]" in caplog.text


def test_weights_alone_are_read_with_stated_assumptions_that_can_be_overridden(
    tmp_path, caplog, cli
):
    first = sequences(reset_after=False, activation="relu", name="first")
    model = sequential(first, L.Bidirectional(L.LSTM(4), name="second"), L.Dense(1))
    model.save_weights(path := tmp_path / "model.weights.h5")
    layers = tg.read_layers(path)
    assert (
        "first: assumed activation='tanh', gate_activation='sigmoid', reverse=False" in caplog.text
    )
    assert "assumed activation='tanh'" in cli("show", path).stdout
    same_weights(layers["second"], tg.from_keras(model.layers[1]))
    same_weights(tg.load(path, layer="first", activation="relu"), tg.from_keras(first))
    assert "relu" in cli("show", path, "--activation", "relu").stdout
    with pytest.raises(InputError, match="records reset_after=False"):
        tg.read_layers(path, reset_after=True)
    with pytest.raises(ConversionError, match=r"weights alone.*read_layers"):
        tg.load(path)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.step = L.LSTM(4, name="encoder"), L.GRUCell(2, name="step")

    def build(self, shape):
        self.encoder.build(shape)
        self.step.build((None, 4))


def test_the_layers_of_a_subclassed_model_are_found_by_their_weights(tmp_path):
    (model := Subclassed()).build(X.shape)
    randomised(model).save(path := tmp_path / "model.keras")
    layers = tg.read_layers(path)
    same_weights(layers["encoder"], tg.from_keras(model.encoder))
    same_weights(layers["step"], tg.from_keras(model.step))
    for load in (lambda: tg.load(path), lambda: tg.from_keras(model)):
        with pytest.raises(ConversionError, match="Subclassed"):
            load()


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_stateful_model_with_dropout_is_a_stream(suffix, tmp_path, caplog):
    gru = sequences(stateful=True, dropout=0.5)
    model = randomised(keras.Sequential([keras.Input((3, 3), batch_size=len(X)), gru]))
    model.save(path := tmp_path / f"model.{suffix}")
    gru.reset_state()
    stream = tg.load(path).stream(len(X))
    for chunk in np.split(X, 2, axis=1):
        close(stream.process(chunk), model(chunk))
    assert "stream()" in caplog.text


def legacy_file(path, arrays, version="2.2.4", config=None):
    """A GRU's file as Keras 2 wrote it, with its list of layers in two parts."""
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if config else file
        file.attrs["keras_version"] = version
        if config:
            file.attrs["model_config"] = json.dumps(
                {"class_name": "Sequential", "config": [config]}
            )
        root.attrs.update(layer_names0=[b"input"], layer_names1=[b"net"])
        root.create_group("input")
        names = [f"net/{name}:0" for name in ("kernel", "recurrent_kernel", "bias")]
        root.create_group("net").attrs["weight_names"] = names
        for name, array in zip(names, arrays, strict=True):
            root["net"][name] = array
    return path


@pytest.mark.parametrize(
    ("shape", "convention"),
    [
        ((2, 72), "Keras 2, reset after"),
        ((72,), "Keras 2, reset before"),
        ((144,), "CuDNN, reset after"),
    ],
)
def test_the_shape_of_the_bias_shows_the_convention(shape, convention, tmp_path, cli):
    path = legacy_file(tmp_path / "w.h5", [normal(3, 72), normal(24, 72), normal(*shape)])
    assert convention in cli("show", path).stdout


def test_a_cudnn_layer_holds_each_gates_rows_in_a_block_of_columns(tmp_path):
    state = LAYERS["gru"].state_dict()
    zrn = np.r_[4:8, 0:4, 8:12]
    kernels = [
        np.hstack([block.reshape(-1, 4) for block in np.split(state[name][zrn], 3)])
        for name in ("weight_ih_l0", "weight_hh_l0")
    ]
    bias = np.concatenate([state["bias_ih_l0"][zrn], state["bias_hh_l0"][zrn]])
    path = legacy_file(tmp_path / "w.h5", [*kernels, bias])
    same_weights(tg.read_layers(path)["net"], LAYERS["gru"])


@pytest.mark.parametrize(("version", "expected"), [("2.2.4", 0.7), ("3.10.0", 2 / 3)])
def test_hard_sigmoid_at_one_depends_on_the_version_that_wrote_the_file(
    version, expected, tmp_path
):
    config = {
        "name": "net",
        "units": 1,
        "activation": "tanh",
        "recurrent_activation": "hard_sigmoid",
    }
    arrays = [np.ones((1, 3)), np.ones((1, 3)), np.zeros(3)]
    path = legacy_file(tmp_path / "m.h5", arrays, version, {"class_name": "GRU", "config": config})
    close(tg.read_layers(path)["net"].trace([[1.0]])["update"].item(), expected)


class Scaled(L.GRU):
    def call(self, sequences, initial_state=None):
        return 2 * super().call(sequences, initial_state)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.GRU(3)(x, initial_state=L.GRU(3)(x)),
        lambda x: L.GRU(3, return_state=True)(x)[1],
        lambda x: L.GRU(3)(x, mask=keras.ops.any(keras.ops.not_equal(x, 0), -1)),
        lambda x: L.Softmax(axis=1)(sequences()(x)),
        lambda x: L.Bidirectional(L.GRU(3), backward_layer=L.LSTM(2, go_backwards=True))(x),
        lambda x: (gru := sequences(units=3))(gru(x)),
    ],
)
def test_what_is_nearly_a_chain_is_a_graph(build):
    graph = tg.from_keras(model := functional(build))
    assert isinstance(graph, tg.Graph)
    close(graph(X), model(X))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: L.GRU(3)(L.Dropout(0.5)(x, training=True)), "training=True"),
        (lambda x: Scaled(3)(x), "Scaled"),
    ],
)
def test_what_stands_in_the_way_is_named_and_the_layers_can_still_be_had(build, message, tmp_path):
    functional(build).save(path := tmp_path / "model.keras")
    with pytest.raises(ConversionError, match=f"{message}.*read_layers"):
        tg.load(path)
    assert tg.read_layers(path)


def test_a_cell_with_an_activation_that_we_lack_is_never_dropped(tmp_path):
    sequential(sequences(), L.GRU(4, "softsign", name="odd")).save(path := tmp_path / "m.keras")
    with pytest.raises(ConversionError, match=r"odd.*softsign"):
        tg.read_layers(path)


def test_weights_that_belong_to_another_model_are_refused(tmp_path):
    tg.save(tg.GRU(3, 4), first := tmp_path / "first.keras")
    tg.save(tg.GRU(3, 5), second := tmp_path / "second.keras")
    with zipfile.ZipFile(path := tmp_path / "mixed.keras", "w") as mixed:
        for name, source in (
            ("config.json", first),
            ("metadata.json", first),
            ("model.weights.h5", second),
        ):
            mixed.writestr(name, zipfile.Path(source, name).read_bytes())
    with pytest.raises(FileError, match="do not fit"):
        tg.load(path)


@pytest.mark.parametrize("way", ["link", "storage", "virtual", "huge"])
def test_hdf5_cannot_lead_outside_or_declare_a_huge_array(way, tmp_path):
    arrays = [normal(3, 12), normal(4, 12), normal(12)]
    other, path = (legacy_file(tmp_path / name, arrays) for name in ("other.h5", "model.h5"))
    name = "net/net/kernel:0"
    with h5py.File(path, "a") as file:
        del file[name]
        if way == "link":
            file[name] = h5py.ExternalLink(other, name)
        elif way == "storage":
            file.create_dataset(name, (3, 12), "f4", external=[(other, 0, 144)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((3, 12), "f4")
            layout[:] = h5py.VirtualSource(other, name, (3, 12))
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, (10**10, 12), "f4", chunks=(8, 12))
    with pytest.raises(FileError, match="over the limit" if way == "huge" else "another file"):
        tg.read_layers(path)


@pytest.mark.parametrize("name", [n for n in MODELS if n != "flipped"])
def test_keras_runs_what_we_write(name, tmp_path):
    chain = MODELS[name]
    tg.save(chain, path := tmp_path / "model.keras")
    x = input_for(chain)
    x = x[:-1] if name == "merged" else x  # Keras's mean over no steps is NaN
    close(keras.saving.load_model(path)(x), chain(x))
    if name != "forecaster":
        close(tg.load(path)(x), chain(x))


def test_to_keras_gives_a_layer_where_one_will_do():
    live = tg.to_keras(LAYERS["gru"])
    assert type(live) is L.GRU
    same_weights(tg.from_keras(live), LAYERS["gru"])
    close(tg.to_keras(LAYERS["gru, reverse"])(X), LAYERS["gru, reverse"](X)[0])


def test_a_stage_that_keras_lacks_is_refused():
    with pytest.raises(ConversionError, match=r"flip stage under a mask.*ONNX"):
        tg.to_keras(MODELS["flipped"])


def test_files_are_read_and_written_without_keras(tmp_path, python):
    script = f"""
import sys, twogate as tg
tg.save(tg.GRU(3, 4), {str(tmp_path / "m.keras")!r})
print(tg.load({str(tmp_path / "m.keras")!r}), {{"keras", "torch", "jax"}} & set(sys.modules))
"""
    assert python(script).strip() == "Chain([GRU(3, 4)]) set()"


def test_a_model_of_half_precision_says_that_it_will_differ(caplog):
    tg.from_keras(sequential(L.GRU(4, dtype="mixed_float16")))
    assert "16 bits" in caplog.text
