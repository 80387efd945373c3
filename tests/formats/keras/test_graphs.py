"""Keras models that are not chains, against Keras itself."""

import json

import h5py
import keras
import numpy as np
import onnxruntime
import pytest
from keras import layers as L
from keras import ops

import twogate as tg
from tests.formats.helpers import MASK, close, normal
from tests.formats.keras.everyday_keras import (
    EVERYDAY,
    IS_OLD_KERAS,
    expected,
    inputs_for,
    randomised,
)
from twogate.errors import ConversionError

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking",  # Keras 3.16.0, at every recurrent layer
    "ignore:__array__ implementation:DeprecationWarning",
)
FIRST = {"data_format": "channels_first"}


def model_of(build, *shapes, **options):
    inputs = [keras.Input(shape, **options) for shape in shapes or [(None, 4)]]
    outputs = keras.tree.flatten(build(*inputs))
    return randomised(keras.Model(inputs if inputs[1:] else inputs[0], outputs))


def sequences(kind=L.GRU, units=4, **options):
    return kind(units, return_sequences=True, **options)


def every_way(model, folder):
    yield tg.from_keras(model)
    for suffix in ("keras", "h5"):
        model.save(path := folder / f"model.{suffix}")
        yield tg.load(path)


def same(actual, wanted, tolerance=2e-5):
    actual = actual if isinstance(actual, tuple | list) else [actual]
    for a, b in zip(actual, wanted, strict=True):
        close(a, b, tolerance)


def agrees(model, folder, *inputs):
    inputs = inputs or inputs_for(model, batch=3, time=7)
    wanted = expected(model, *inputs)
    for graph in every_way(model, folder):
        assert isinstance(graph, tg.Graph)
        same(graph(*inputs), wanted)
    return graph


@pytest.mark.parametrize("name", EVERYDAY)
def test_everyday_models(name, tmp_path):
    model, inputs = EVERYDAY[name]()
    for loaded in every_way(model, tmp_path):
        same(loaded(*inputs), expected(model, *inputs))


def recurrent_layers(x, h):
    two = L.Dense(4)(h)
    stack = L.RNN([L.GRUCell(4), L.LSTMCell(4)], return_sequences=True, return_state=True)
    other = sequences(L.LSTM, 3, go_backwards=True, return_state=True)
    return [
        sequences(reset_after=False, return_state=True)(x, h),
        L.LSTM(4, "relu", return_state=True, go_backwards=True)(x, initial_state=[h, two]),
        sequences(L.SimpleRNN, go_backwards=True)(x, initial_state=h),
        L.GRU(4, recurrent_activation="hard_sigmoid", use_bias=False)(x),
        L.LSTMCell(4)(x[:, 0], [h, two]),
        stack(x, initial_state=[h, [two, h]]),
        L.Bidirectional(sequences(L.LSTM, return_state=True), "sum")(x, [h, two, -h, -two]),
        L.Bidirectional(L.GRU(4, return_state=True), None)(x, initial_state=[h, two]),
        L.Bidirectional(sequences(return_state=True), backward_layer=other)(x),
        [L.Bidirectional(sequences(), mode)(x) for mode in ("concat", "mul", "ave", None)],
    ]


def shared_and_nested(x):
    gru, dense = sequences(), L.Dense(4, "tanh")
    row = keras.Sequential([keras.Input((None, 4)), L.Conv1D(4, 2, padding="same"), sequences()])
    a, b = keras.Input((None, 4)), keras.Input((None, 4))
    pair = keras.Model([a, b], [L.LayerNormalization()(a) - b, dense(b)])
    first = pair([gru(gru(x)), row(row(x))])
    return [pair(first[::-1]), first[0], L.TimeDistributed(dense)(x)]


def convolutions_1d(x):
    return [
        L.Conv1D(6, 3, padding="causal", dilation_rate=2, groups=2, activation="softmax")(x),
        L.Conv1D(3, 4, padding="same", use_bias=False)(x),
        [L.Conv1D(3, k, 3, padding)(x) for k in (1, 4) for padding in ("same", "valid", "causal")],
        L.Conv1D(3, 2, padding="same", dilation_rate=3, **FIRST)(L.Permute((2, 1))(x)),
        L.DepthwiseConv1D(3, 2, "same", depth_multiplier=2)(x),
        L.SeparableConv1D(5, 3, dilation_rate=2, depth_multiplier=2, activation="relu")(x),
        [L.Conv1DTranspose(3, k, 3, p)(x) for k in (2, 4, 5) for p in ("same", "valid")],
        [L.Conv1DTranspose(3, 3, 2, p, output_padding=1)(x) for p in ("same", "valid")],
        L.Conv1DTranspose(3, 3, dilation_rate=2, padding="same")(x),
    ]


def images(x):
    return [
        L.Conv2D(4, (3, 2), (2, 1), "same", groups=2)(x),
        L.Conv2D(3, 2, activation="softmax", **FIRST)(x),
        L.DepthwiseConv2D((2, 3), depth_multiplier=2)(x),
        L.SeparableConv2D(3, 2, 2, "same", **FIRST)(x),
        L.Conv2DTranspose(2, (3, 2), (2, 1), "same")(x),
        L.MaxPooling2D((2, 3), 2, "same")(x),
        L.AveragePooling2D(2, **FIRST)(x),
        L.GlobalMaxPooling2D(keepdims=True)(x),
        L.GlobalAveragePooling2D(**FIRST)(x),
        L.Cropping2D(((1, 0), (2, 1)))(x),
        L.ZeroPadding2D(((1, 0), (2, 3)), **FIRST)(x),
        L.UpSampling2D((2, 3))(x),
        L.UpSampling2D((2, 3), interpolation="bilinear", **FIRST)(x),
        L.Flatten(**FIRST)(x),
        L.TimeDistributed(L.Conv1D(2, 3))(x),
        L.TimeDistributed(keras.Sequential([L.GRU(3), L.Dense(2)]))(x),
        L.PReLU(shared_axes=[1])(x),
        L.Softmax((1, 3))(x),
    ]


def pooling_and_reshaping(x):
    kinds = (L.MaxPooling1D, L.AveragePooling1D)
    adaptive = hasattr(L, "AdaptiveMaxPooling1D")  # not in Keras 3.10
    return [
        [kind(3, 2, padding)(x) for kind in kinds for padding in ("same", "valid")],
        L.MaxPooling1D(2, 1, "same")(x),
        L.GlobalAveragePooling1D(keepdims=True)(x),
        L.GlobalMaxPooling1D(**FIRST)(x),
        [L.AdaptiveAveragePooling1D(3)(x), L.AdaptiveMaxPooling1D(4)(x)] if adaptive else [],
        L.Reshape((-1, 2, 2))(x),
        L.UpSampling1D(3)(L.Cropping1D((2, 0))(L.ZeroPadding1D((1, 2))(x))),
        L.GaussianNoise(1.0)(L.SpatialDropout1D(0.5)(L.Identity()(x))),
    ]


def norms(x):
    return [
        L.BatchNormalization(axis=1, center=False)(x),
        L.LayerNormalization(axis=(1, 2), epsilon=0.1)(x),
        L.LayerNormalization(axis=1, scale=False)(x),
        L.GroupNormalization(2)(x),
        L.GroupNormalization(3, axis=1)(x),
        L.GroupNormalization(-1)(x),
        L.UnitNormalization(axis=1)(x),
        L.RMSNormalization()(x),
        L.Normalization(axis=1)(x),
        L.Normalization(axis=None, mean=2.0, variance=3.0, invert=True)(x),
        L.Rescaling([1.0, 2, 3, 4], 0.5)(x),
        L.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", bias_axes="d")(x),
        L.EinsumDense("...c,cd->...d", 3, bias_axes="d")(x),
    ]


def merges(x, h):
    y = L.Dense(4)(x)
    kinds = (L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum)
    return [
        [kind()([x, h, y]) for kind in kinds],
        L.Subtract()([h, x]),
        L.Concatenate(axis=1)([x, y]),
        L.Dot(1)([x, y]),
        L.Dot((2, 1), normalize=True)([x, h]),
        L.Dot(-1)([h, h]),
    ]


def activations(x):
    names = [name for name in dir(keras.activations) if name[0] != "_"]
    if IS_OLD_KERAS:  # whose sparsemax is another function, and is refused
        names.remove("sparsemax")
    x = x * 3
    return [
        [L.Activation(n)(x) for n in names if n not in ("get", "threshold") and "serial" not in n],
        L.ReLU(1.5, 0.1, 0.5)(x),
        L.ELU(0.5)(x),
        L.LeakyReLU()(x),
    ]


def attention(x, memory):
    return [
        L.Attention(use_scale=True)([x, memory], return_attention_scores=True),
        L.Attention(True, "concat")([x, memory, -memory], use_causal_mask=True),
        L.AdditiveAttention()([x, memory]),
        L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        L.MultiHeadAttention(2, 3, 5, use_bias=False, output_shape=(2, 3))(
            x, memory, -memory, return_attention_scores=True
        ),
        L.MultiHeadAttention(1, 2)(
            x, memory, attention_mask=ops.ones_like(x @ np.ones((4, 5), "f"))
        ),
    ]


def operations(x):
    row = np.arange(4, dtype=np.float32)
    return [
        [x + 100.0, 2 - x, x * row, 1.5 / (x**2 + 1), -x, abs(x), x @ normal(4, 2), x > 0],
        [x[:, -1], x[..., 1::2], x[:, None, 1:-1, 0], ops.take(x, 2, axis=1), ops.flip(x, 1)],
        [f(x, axis=1) for f in (ops.mean, ops.sum, ops.max, ops.min, ops.std, ops.var, ops.argmax)],
        [f(x) for f in (ops.gelu, ops.tanh, ops.exp, ops.erf, ops.square, ops.round, ops.silu)],
        ops.concatenate([x, x + 1], axis=-1),
        ops.stack([x, -x], axis=2),
        ops.split(x, [1, 3], axis=-1),
        ops.squeeze(ops.expand_dims(x, -1), 3),
        [ops.transpose(x, (0, 2, 1)), ops.swapaxes(x, 1, 2), ops.moveaxis(x, 0, -1)],
        [ops.reshape(x, (-1, 2)), ops.tile(x, (1, 2, 1)), ops.repeat(x, 2, axis=1)],
        ops.pad(x, ((0, 0), (2, 0), (1, 1)), constant_values=3),
        ops.where(ops.logical_and(x < 1, x >= 0), x, 0.5),
        [ops.clip(x, -0.5, 1), ops.maximum(x, 0.1), ops.cast(x * 3, "int32"), ops.cumsum(x, 1)],
        [ops.softmax(x, axis=1), ops.normalize(x), ops.einsum("btf,bsf->bts", x, x)],
        [keras.activations.relu(x, 0.1), ops.leaky_relu(x, 0.4)],
    ]


FAMILIES = {
    recurrent_layers: [(None, 3), (4,)],
    shared_and_nested: [],
    convolutions_1d: [],
    images: [(5, 6, 4)],
    pooling_and_reshaping: [(7, 4)],
    norms: [(6, 4)],
    merges: [(None, 4), (4,)],
    activations: [],
    attention: [(None, 4), (5, 4)],
    operations: [],
}


@pytest.mark.parametrize("build", FAMILIES, ids=lambda build: build.__name__)
def test_each_layer_gives_kerass_numbers_here_and_in_onnx_runtime(build, tmp_path):
    if IS_OLD_KERAS and build in (convolutions_1d, images):
        pytest.skip("on PyTorch, older releases of Keras pad transposed convolutions otherwise")
    model = model_of(build, *FAMILIES[build])
    tg.save(agrees(model, tmp_path), path := tmp_path / "model.onnx", check=False)
    session, inputs = onnxruntime.InferenceSession(path), inputs_for(model, batch=2, time=8)
    feeds = {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)}
    same(session.run(None, feeds), expected(model, *inputs))


def masked(tokens, x):
    words, steps, plain = L.Embedding(9, 4, mask_zero=True)(tokens), L.Masking()(x), x + 1
    own, h = ops.not_equal(tokens, 3), L.Dense(4)(x[:, 0] + 1)
    kinds = (L.Add, L.Multiply, L.Maximum, L.Concatenate)
    joined = [kind()([words, other]) for kind in kinds for other in (steps, plain)]
    stack = L.RNN([L.LSTMCell(3), L.GRUCell(2)], return_state=True)
    return [
        sequences(L.LSTM, return_state=True)(L.LayerNormalization()(L.Dense(3)(words))),
        sequences(go_backwards=True)(steps),
        L.GRU(3, zero_output_for_mask=True)(L.Dropout(0.5)(words)),
        L.Bidirectional(sequences(L.LSTM, return_state=True))(words),
        L.Bidirectional(L.GRU(3), "mul")(steps),
        L.GRU(3)(L.TimeDistributed(L.Dense(2))(sequences()(words))),
        L.GRU(4)(words, initial_state=h),
        sequences(return_state=True)(plain, initial_state=h, mask=own),
        stack(words)[0],
        L.GRU(2)(L.Conv1D(2, 1)(words)),
        L.GRU(2)(keras.Sequential([keras.Input((None, 4)), L.Dense(2)])(words)),
        joined,
        [L.SimpleRNN(2)(y) for y in [*joined, L.Concatenate(axis=1)([words, plain])]],
        L.GlobalAveragePooling1D()(plain, mask=own),
        L.GlobalMaxPooling1D()(words),
        L.Softmax()(x[..., 0], mask=own),
        L.AdditiveAttention()([words, steps], use_causal_mask=True),
        L.MultiHeadAttention(2, 2, dropout=0.1)(L.Dense(4)(words), L.Dense(4)(steps)),
        L.GRU(2)((y := L.Dense(4)(words)) + L.MultiHeadAttention(2, 2)(y, y)),
        L.GRU(2)(L.Add()([y := L.Dense(4)(words), L.MultiHeadAttention(2, 2)(y, y)])),
    ]


@pytest.mark.skipif(IS_OLD_KERAS, reason="Keras 3.10 itself fails on this model")
def test_masks_go_where_keras_takes_them(tmp_path):
    tokens = np.random.default_rng(0).integers(1, 9, MASK.shape) * MASK
    x = normal(*MASK.shape, 4) * np.roll(MASK, 1, axis=0)[..., None]
    model = model_of(masked, (None,), (None, 4))
    tg.save(agrees(model, tmp_path, tokens, x), path := tmp_path / "model.onnx", check=False)
    session, inputs = onnxruntime.InferenceSession(path), (tokens.astype(np.float32), x)
    feeds = {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)}
    same(session.run(None, feeds), expected(model, *inputs))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.Dense(1)(L.GRU(3)(x)) + 100.0,
        lambda x: L.GRU(3)(x, ops.convert_to_tensor(normal(3, 3))),
        lambda x: L.Add()([L.GRU(3)(x), ops.convert_to_tensor(normal(3, 3))]),
    ],
)
def test_a_constant_is_never_dropped(build, tmp_path):
    model = model_of(build, batch_size=3)
    inputs = inputs_for(model, batch=3)
    model.save(path := tmp_path / "model.keras")
    for graph in (tg.from_keras(model), tg.load(path)):
        same(graph(*inputs), expected(model, *inputs))


def test_names_order_and_states_are_kerass(tmp_path):
    graph = tg.from_keras(EVERYDAY["state inputs"]()[0])
    assert graph.inputs == {"x": (1, 1, 5), "h": (1, 8)}
    assert (list(graph.outputs), graph.states) == (["y", "gru"], {"h": "gru"})
    inputs = {name: keras.Input((None, 4), name=name) for name in ("words", "constant")}
    y = L.GRU(2)(inputs["words"] - inputs["constant"])
    graph = agrees(randomised(keras.Model(inputs, {"z": y, "add": y + 1})), tmp_path)
    assert (list(graph.inputs), list(graph.outputs)) == (["constant", "words"], ["add", "z"])


def test_a_chain_keeps_the_length_of_its_input():
    assert tg.from_keras(EVERYDAY["Bidirectional"]()[0])._steps == 12


class Dense(L.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


def test_one_refusal_lists_all_that_is_in_the_way(tmp_path):
    def build(x):
        x = L.Lambda(lambda x: x * 2, name="twice")(Dense(4, name="own")(x))
        x = L.Dropout(0.5, name="always")(L.GRU(4, "softsign", name="odd")(x), training=True)
        return L.Dense(2, name="narrow")(ops.sort(x))

    model = model_of(build)
    model.get_layer("narrow").quantize("int8")
    model.save(path := tmp_path / "model.keras")
    for load in (lambda: tg.load(path), lambda: tg.from_keras(model)):
        with pytest.raises(ConversionError) as refusal:
            load()
        for words in ("custom Dense layer own", "Lambda layer twice", "always with training=True"):
            assert words in str(refusal.value)
        for words in ("Sort operation", "narrow with quantised", "odd, since", "softsign"):
            assert words in str(refusal.value)


def test_a_setting_that_is_not_read_is_refused(tmp_path):
    model_of(lambda x: L.GRU(2)(L.Conv1D(2, 2, name="conv")(x))).save(path := tmp_path / "m.h5")
    with h5py.File(path, "a") as file:
        spec = json.loads(file.attrs["model_config"])
        spec["config"]["layers"][1]["config"]["flipped"] = False
        file.attrs["model_config"] = json.dumps(spec)
    with pytest.raises(ConversionError, match="Conv1D layer conv with flipped=False"):
        tg.load(path)


def relu(x):
    return ops.relu(x) + 1


@pytest.mark.parametrize("function", [relu, ops.gelu])
def test_a_function_does_not_pass_for_the_activation_of_its_name(function):
    with pytest.raises(ConversionError, match=rf"the activation \S+\.{function.__name__}"):
        tg.from_keras(model_of(lambda x: L.Dense(2, function)(L.GRU(3)(x))))


def keras_2_file(path, layers, inputs, outputs):
    """`layers` has the class, the name, the settings, the calls and the weights of each."""
    specs = [
        {"class_name": kind, "name": name, "config": {"name": name, **more}, "inbound_nodes": calls}
        for kind, name, more, calls, _ in layers
    ]
    config = {"layers": specs, "input_layers": inputs, "output_layers": outputs}
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.8.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [name for _, name, *_ in layers]
        for _, name, _, _, weights in layers:
            root.create_group(name).attrs["weight_names"] = list(weights)
            root[name].update(weights)
    return path


def test_keras_2s_connections_operations_and_hard_sigmoid(tmp_path):
    x, h, kernel = normal(2, 5, 3), normal(2, 4), normal(4, 4)
    (gru := sequences(return_state=True)).build(x.shape)
    arrays = {f"gru/{at}": array for at, array in enumerate(randomised(gru).get_weights())}
    cell = {key: gru.get_config()[key] for key in ("units", "activation", "recurrent_activation")}
    cell |= {"reset_after": True, "return_sequences": True, "return_state": True}
    dense = {"name": "dense", "units": 4, "activation": "hard_sigmoid", "use_bias": False}
    head = {"layers": [{"class_name": "Dense", "config": dense}]}
    last = {"slice_spec": [{"start": None, "stop": None, "step": None}, -1]}
    layers = [
        ("InputLayer", "x", {"batch_input_shape": [None, None, 3]}, [], {}),
        ("InputLayer", "h", {"batch_input_shape": [None, 4]}, [], {}),
        ("GRU", "gru", cell, [[["x", 0, 0, {}], ["h", 0, 0, {}]]], arrays),
        (
            "SlicingOpLambda",
            "last",
            {"function": "__operators__.getitem"},
            [["gru", 0, 0, last]],
            {},
        ),
        (
            "Sequential",
            "head",
            head,
            [[["last", 0, 0, {}]], [["head", 1, 0, {}]]],
            {"dense/k": kernel},
        ),
        (
            "TFOpLambda",
            "y",
            {"function": "math.subtract"},
            [["_CONSTANT_VALUE", -1, 9.0, {"y": ["head", 2, 0]}]],
            {},
        ),
    ]
    ends = [["x", 0, 0], ["h", 0, 0]], [["y", 0, 0], ["gru", 0, 1]]
    y = state = ops.convert_to_numpy(gru(x, initial_state=ops.convert_to_tensor(h))[1])
    for _ in range(2):
        y = np.clip(0.2 * (y @ kernel) + 0.5, 0, 1)
    same(tg.load(keras_2_file(tmp_path / "model.h5", layers, *ends))(x, h), [9 - y, state])


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Attention", {"step_dim": 5}, "Attention layer own with step_dim=5"),
        ("Attention", {}, "Attention layer own with settings or weights that are not"),
        ("Activation", {"activation": "mish"}, "the activation mish"),  # added in Keras 2.12
        ("TFOpLambda", {"function": "signal.rfft"}, "signal.rfft operation own"),
    ],
)
def test_a_users_own_is_refused_in_a_file_that_names_no_modules(kind, settings, message, tmp_path):
    layers = [
        ("InputLayer", "x", {"batch_input_shape": [None, 5, 3]}, [], {}),
        (kind, "own", settings, [[["x", 0, 0, {}]]], {}),
    ]
    with pytest.raises(ConversionError, match=message):
        tg.load(keras_2_file(tmp_path / "model.h5", layers, [["x", 0, 0]], [["own", 0, 0]]))


def test_lora_is_exact_or_refused(tmp_path):
    model = model_of(lambda x: L.Dense(3, lora_rank=2)(L.GRU(3)(L.Conv1D(2, 2, lora_rank=1)(x))))
    inputs, ways = inputs_for(model), every_way(model, tmp_path)
    for graph in (next(ways), next(ways)):
        same(graph(*inputs), expected(model, *inputs))
    with pytest.raises(ConversionError, match="do not fit"):
        next(ways)


def test_loading_imports_no_keras(tmp_path, python):
    EVERYDAY["two heads"]()[0].save(path := tmp_path / "model.keras")
    script = f"""
import sys, twogate as tg
print(type(tg.load({str(path)!r})).__name__, {{"keras", "torch", "jax"}} & set(sys.modules))
"""
    assert python(script).strip() == "Graph set()"
