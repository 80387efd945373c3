"""Our layers against Keras's own, on the back end that this process has."""

import copy
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

import twogate as tg
import twogate.keras
from twogate.core import call
from twogate.errors import InputError
from twogate.keras import loop

BACKEND = keras.backend.backend()
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking", "ignore:__array__ implementation:DeprecationWarning"
)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, forward = [], call.forward
    monkeypatch.setattr(call, "forward", lambda *given: (calls.append(1), forward(*given))[1])
    return calls


def to_numpy(tree):
    return [np.asarray(ops.convert_to_numpy(a), "f8") for a in keras.tree.flatten(tree)]


def agree(found, expected, tolerance=2e-5):
    for ours, theirs in zip(to_numpy(found), to_numpy(expected), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(1, abs(theirs).max()))


def gradients(function, arrays):
    """Of a scalar function that also returns something to compare, by the back end's own means."""
    if BACKEND == "jax":
        import jax

        return jax.jit(jax.grad(function, has_aux=True))(arrays)
    if BACKEND == "torch":
        import torch

        leaves = [a if a.requires_grad else a.clone().requires_grad_() for a in arrays]
        loss, results = function(leaves)
        return torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True), results
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(arrays)
        loss, results = function(arrays)
    found = tape.gradient(loss, arrays, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found], results


def outcome(layer, x, state, mask, training, order=1):
    """Outputs, updated states and seeds, and the gradients of inputs and weights."""
    fixed = [ops.copy(variable.value) for variable in layer.non_trainable_variables]

    def loss(arrays):
        x, *given = arrays[: 1 + len(state)]
        outputs, updated = layer.stateless_call(
            arrays[1 + len(state) :], fixed, x, given or None, mask=mask, training=training
        )
        parts = [ops.sum(ops.sin(ops.cast(y, "float32"))) for y in keras.tree.flatten(outputs)]
        return sum(parts), (outputs, updated)

    def penalty(arrays):
        found, results = gradients(loss, arrays)
        return sum(ops.sum(gradient**2) for gradient in found), results

    arrays = [ops.convert_to_tensor(a) for a in (x, *state, *to_float32(layer.trainable_weights))]
    return gradients(loss if order == 1 else penalty, arrays)


def to_float32(arrays):
    return [array.astype("f4") for array in to_numpy(arrays)]


def compare(name, options, rng, wrap=None, masked=False, initial=False, tolerance=2e-5, **how):
    batch, time, inputs, units = map(int, rng.integers([2, 2, 1, 1], [5, 7, 5, 20]))
    x = rng.normal(size=(batch, time, inputs)).astype("f4")
    mask = rng.random((batch, time)) < 0.6
    mask[0], mask[1, 0] = False, False  # an empty row, and one that starts late
    count = initial * (1 + (name == "LSTM")) * (2 if wrap else 1)
    state = list(rng.normal(size=(count, batch, units)).astype("f4"))
    found, weights = [], None
    for library in (layers, twogate.keras):
        layer = getattr(library, name)(units, seed=7, **options)
        layer = layers.Bidirectional(layer, **wrap) if wrap else layer
        layer.build(x.shape)
        weights = weights or [rng.uniform(-0.4, 0.4, w.shape) for w in layer.weights]
        layer.set_weights(weights)
        given = ops.convert_to_tensor(mask) if masked else None
        found.append(outcome(layer, x, state, given, **{"training": True} | how))
    agree(found[1], found[0], tolerance)


def is_covered(options):
    return BACKEND != "jax" or not options.get("recurrent_dropout")


SEQUENCES = {"return_sequences": True, "return_state": True}
CHOSEN = {
    "holes": ("GRU", SEQUENCES | {"dropout": 0.3}, {"masked": True, "initial": True}),
    "per gate": (
        "GRU",
        {"reset_after": False, "dropout": 0.3, "recurrent_dropout": 0.4, "go_backwards": True},
        {},
    ),
    "both ways": ("LSTM", SEQUENCES, {"wrap": {"merge_mode": "sum"}, "masked": True}),
    "stateful": ("SimpleRNN", {"stateful": True, "recurrent_dropout": 0.4}, {"masked": True}),
}


@pytest.mark.parametrize("case", CHOSEN)
def test_outputs_and_gradients(case, kernel_calls):
    name, options, how = CHOSEN[case]
    compare(name, options, np.random.default_rng(0), **how)
    assert bool(kernel_calls) == is_covered(options)


@slow
@pytest.mark.parametrize("seed", range(24 if BACKEND == "jax" else 40))  # JAX compiles slowly
def test_generated_configurations(seed, kernel_calls):
    rng, name = np.random.default_rng(seed), ("GRU", "LSTM", "GRU", "SimpleRNN")[seed % 4]

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    flags = ("return_sequences", "return_state", "zero_output_for_mask")
    options = {flag: pick(True, False) for flag in flags}
    options |= {"use_bias": pick(True, True, False), "stateful": pick(True, False, False)}
    options |= {"dropout": pick(0, 0.3), "recurrent_dropout": pick(0, 0, 0.3)}
    options["activation"] = pick("tanh", "tanh", "relu", None)
    if name != "SimpleRNN":
        options["recurrent_activation"] = pick("sigmoid", "hard_sigmoid")
    if seed % 4 == 2:
        options["reset_after"] = False
    wrap = pick(None, {"merge_mode": pick("concat", "sum", "mul", "ave", None)})
    options["go_backwards"] = not wrap and pick(True, False)
    masked, initial, training = pick(True, True, False), pick(True, False), pick(True, True, False)
    compare(name, options, rng, wrap, masked, initial, training=training)
    assert bool(kernel_calls) == (is_covered(options) or not training)


@slow
@pytest.mark.parametrize("case", CHOSEN)
def test_second_derivatives(case):
    name, options, how = CHOSEN[case]
    compare(name, options, np.random.default_rng(1), order=2, **how)


@slow
@pytest.mark.parametrize(("policy", "step"), [("mixed_float16", 2**-10), ("mixed_bfloat16", 2**-7)])
def test_mixed_precision_is_closer_to_float32(policy, step, kernel_calls):
    x = np.random.default_rng(0).normal(size=(3, 20, 4)).astype("f4")
    exact = layers.GRU(8, seed=0, **SEQUENCES)
    ours = twogate.keras.GRU(8, seed=0, dtype=policy, **SEQUENCES)
    ours.build(x.shape), exact.build(x.shape)
    ours.set_weights(exact.get_weights())
    assert {keras.backend.standardize_dtype(y.dtype) for y in ours(x)} == {ours.compute_dtype}
    agree(*(outcome(layer, x, [], None, True) for layer in (ours, exact)), 2 * step)
    assert kernel_calls


@slow
def test_what_the_kernels_lack_runs_in_keras(kernel_calls):
    compare("GRU", {"activation": "elu"}, np.random.default_rng(0), tolerance=0)
    compare("LSTM", {"unroll": True}, np.random.default_rng(0), masked=True, tolerance=0)
    assert not kernel_calls


@pytest.mark.parametrize(
    "given", [{"initial_state": (1, 4)}, {"mask": (1, 5)}, {"initial_state": (2, 4)}], ids=str
)
def test_other_shapes_broadcast_or_fail_as_in_keras(given, kernel_calls):
    x, found = np.ones((3, 5, 2), "f4"), []
    arguments = {k: ops.ones(s, "bool" if k == "mask" else "float32") for k, s in given.items()}
    for library in (layers, twogate.keras):
        keras.utils.set_random_seed(0)
        try:
            found.append(to_numpy(library.GRU(4)(x, **arguments))[0].tolist())
        except Exception as error:  # each back end has its own
            found.append(type(error))
    assert found[0] == found[1]
    assert not kernel_calls


@pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow's own interface")
def test_forward_mode_in_tensorflow(kernel_calls):
    import tensorflow as tf

    x, found = keras.random.normal((3, 5, 2), seed=0), []
    for library in (layers, twogate.keras):
        keras.utils.set_random_seed(0)
        with tf.autodiff.ForwardAccumulator(x, tf.cos(x)) as accumulator:
            y = library.LSTM(4)(x)
        found.append(accumulator.jvp(y))
    agree(*found)
    assert kernel_calls


TOKENS = np.random.default_rng(0).integers(0, 5, (8, 6))
TARGETS = np.random.default_rng(1).normal(size=(8, 1)).astype("f4")


def nested(library):
    keras.utils.set_random_seed(0)
    both = layers.Bidirectional(library.GRU(4, return_sequences=True, dropout=0.2, seed=1))
    inner = keras.Sequential([keras.Input((None, 8)), library.LSTM(3), layers.Dense(1)])
    tokens = keras.Input((None,), dtype="int32")
    model = keras.Model(tokens, inner(both(layers.Embedding(5, 3, mask_zero=True)(tokens))))
    model.compile("adam", "mse")
    return model


def fit(model):
    model.fit(TOKENS, TARGETS, batch_size=4, shuffle=False, verbose=0)


@slow
def test_accelerating_a_trained_model_changes_only_its_speed(kernel_calls):
    plain, ours = nested(layers), nested(layers)
    for model in (plain, ours):
        fit(model), model.predict(TOKENS, verbose=0)
    assert twogate.keras.accelerate(ours) is ours
    fit(plain), fit(ours)
    agree(ours.weights, plain.weights)
    assert len(kernel_calls) == 6
    agree(ours.predict(TOKENS, verbose=0), plain.predict(TOKENS, verbose=0))
    assert len(kernel_calls) == 9


@slow
def test_fit_with_any_length_masks_and_recurrent_dropout(kernel_calls):
    found = []
    for library in (layers, twogate.keras):
        keras.utils.set_random_seed(0)
        layer = library.GRU(3, return_sequences=True, dropout=0.2, recurrent_dropout=0.3, seed=1)
        model = keras.Sequential([layers.Embedding(5, 2, mask_zero=True), layer])
        model.compile("sgd", "mse")
        batches = ((TOKENS[:n, :n], np.ones((n, n, 3), "f4")) for n in (6, 4))
        model.fit(batches, shuffle=False, steps_per_epoch=2, verbose=0)
        found.append(model.weights)
    agree(*found)
    assert len(kernel_calls) == (0 if BACKEND == "jax" else 6 + 4)


@slow
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize(("mode", "tolerance"), [("off", 1e-6), ("explicit_x64", 1e-12)])
def test_float64(mode, tolerance, kernel_calls, request):
    if BACKEND == "jax" and mode != "off":
        pytest.skip("Keras's own initialisers fail in this mode")
    if BACKEND == "torch":  # TensorFlow has only the second
        request.addfinalizer(lambda: keras.config.set_x64_mode("off"))
        keras.config.set_x64_mode(mode)
    x = np.random.default_rng(0).normal(size=(3, 6, 2))
    layer = twogate.keras.GRU(4, return_sequences=True, dtype="float64")
    layer.build(x.shape)
    layer.set_weights([weight / 3 + 0.1 for weight in layer.get_weights()])
    agree(layer(x), tg.from_keras(layer)(x)[0], tolerance)
    assert kernel_calls


@slow
@pytest.mark.filterwarnings("ignore")
def test_explicit_compilation():
    found = []
    for library in (layers, twogate.keras):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((6, 1)), library.GRU(1)])
        model.compile("sgd", "mse", jit_compile=True)
        model.fit(TOKENS[..., None], TARGETS, shuffle=False, verbose=0)
        found.append(model.weights)
    agree(*found)


def test_a_stateful_layer_trains_across_batches(kernel_calls):
    found = []
    for library in (layers, twogate.keras):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((6, 1), 4), library.GRU(1, stateful=True)])
        model.compile("sgd", "mse")
        model.fit(TOKENS[..., None].astype("f4"), TARGETS, batch_size=4, shuffle=False, verbose=0)
        found.append([model.weights, model.layers[0].states])
    agree(*found)
    assert len(kernel_calls) == 2


def test_what_is_saved_is_plain_keras(tmp_path, kernel_calls):
    model, plain = nested(twogate.keras), nested(layers)
    model.set_weights([2 * weight for weight in model.get_weights()])
    tokens = TOKENS.clip(1)  # Keras 3.16.0 drops the mask after a recurrent layer; we do not
    expected = model(tokens)
    assert len(kernel_calls) == 3
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        # Keras 3.10 does not find the operation that makes the mask in its own .h5 files.
        known = {"NotEqual": type(ops.not_equal(keras.Input((1,)), 0)._keras_history.operation)}
        loaded = keras.saving.load_model(tmp_path / name, known, compile=False)
        assert type(loaded.layers[2].backward_layer) is layers.GRU
        agree(loaded.weights, model.weights, 0)
        agree(tg.load(tmp_path / name)(tokens), expected)
    assert b"twogate" not in zipfile.ZipFile(tmp_path / "model.keras").read("config.json")
    with h5py.File(tmp_path / "model.h5") as file:
        assert "twogate" not in file.attrs["model_config"]
    model.optimizer = plain.optimizer = None
    model.save_weights(tmp_path / "model.weights.h5")
    plain.load_weights(tmp_path / "model.weights.h5")
    agree(plain(tokens), expected)
    agree(tg.from_keras(model)(tokens), expected)


def test_copies_and_subclasses():
    class Scaled(twogate.keras.GRU):
        pass

    layer = twogate.keras.SimpleRNN(2)
    layer.build((1, 1, 1))
    for copied in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert type(copied) is layers.SimpleRNN
    assert keras.saving.serialize_keras_object(Scaled(2))["module"] == __name__
    assert type(layers.Bidirectional(layer=layers.GRU(2)).forward_layer) is layers.GRU


def test_accelerate_says_what_it_leaves(kernel_calls):
    class Own(layers.GRU):
        pass

    for layer, message in [
        (layers.Dense(1), "found no GRU"),
        (layers.GRU(2, activation="elu"), "the kernels have the activations"),
        (layers.RNN([layers.GRUCell(2)]), "its cell is a StackedRNNCells"),
        (Own(2), "it is a subclass"),
    ]:
        with pytest.warns(UserWarning, match=message):
            twogate.keras.accelerate(layer)
    with pytest.raises(InputError, match="Expected a Keras model"):
        twogate.keras.accelerate("model.keras")
    layer, x = layers.RNN(layers.LSTMCell(2)), TARGETS[None]
    expected = layer(x)
    agree(twogate.keras.accelerate(layer)(x), expected)
    assert kernel_calls


@slow
@pytest.mark.filterwarnings("ignore")
def test_an_export_runs_without_twogate(tmp_path):
    model = keras.Sequential([keras.Input((6, 1)), twogate.keras.GRU(3)])
    x = TOKENS[..., None].astype("f4")
    expected = model.predict(x, verbose=0)
    if BACKEND == "torch":
        import onnxruntime

        model.export(tmp_path / "model.onnx", "onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        return agree(session.run(None, {session.get_inputs()[0].name: x}), expected)
    tf = pytest.importorskip("tensorflow")
    model.export(tmp_path / "saved")
    content = (tmp_path / "saved" / "saved_model.pb").read_bytes()
    assert b"PyFunc" not in content
    assert b"callback" not in content
    loaded = tf.saved_model.load(tmp_path / "saved")
    return agree(loaded.serve(x), expected)


@pytest.mark.parametrize("change", ["renamed", "another argument"])
@pytest.mark.parametrize("method", ["inner_loop", "get_dropout_mask", "get_recurrent_dropout_mask"])
def test_a_keras_with_other_internals_runs_its_own_loop(method, change, monkeypatch, kernel_calls):
    owner = layers.GRU if method == "inner_loop" else layers.GRUCell
    with monkeypatch.context() as patch:  # only while we look, since Keras needs the method
        patch.setattr(owner, method, None if change == "renamed" else lambda self, new: None)
        monkeypatch.setattr(loop, "_KNOWS_KERAS", loop._knows_keras())
    x, options = np.ones((2, 3, 2), "f4"), {"dropout": 0.5, "seed": 1}
    ours, theirs = twogate.keras.GRU(3, **options), layers.GRU(3, **options)
    ours.build(x.shape), theirs.build(x.shape), ours.set_weights(theirs.get_weights())
    agree(*(outcome(layer, ops.array(x), [], None, True) for layer in (ours, theirs)))
    assert not kernel_calls
    with pytest.warns(UserWarning, match="has changed the methods"):
        twogate.keras.accelerate(theirs)
