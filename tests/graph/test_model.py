"""A graph's calls, streams and files, against ONNX Runtime."""

import copy
import json
import pickle
import zlib

import numpy as np
import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.graph import networks
from tests.graph.networks import in_runtime, normal, written
from twogate.errors import ConversionError, FileError, InputError


@pytest.fixture
def denoiser(tmp_path):
    return networks.denoiser(tmp_path / "denoiser.onnx")


@pytest.fixture
def detector(tmp_path):
    return networks.detector(tmp_path / "detector.onnx")


def inputs(time=5, batch=2):
    return normal(time, batch, 3), normal(2, batch, 3, seed=1), normal(1, batch, 4)


def same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, atol=1e-5)


def test_it_describes_itself(denoiser, caplog):
    graph = tg.load(denoiser, shapes={"x": (4, 3, 3)})
    assert graph.inputs == {"x": (4, 3, 3), "cache": (2, 3, 3), "h": (1, 3, 4)}
    assert graph.outputs == {"y": (4, 3, 3), "cache_out": (2, 3, 3), "hn": (1, 3, 4)}
    assert graph.states == {"cache": "cache_out", "h": "hn"}
    assert repr(graph) == "Graph(x (4, 3, 3) -> y (4, 3, 3); states cache, h)"
    assert list(map(repr, graph.layers)) == ["GRU(5, 4)"]
    assert "cache <- cache_out, h <- hn" in caplog.text


def test_a_call_may_have_any_free_size(denoiser):
    graph = tg.load(denoiser, shapes={"x": (1, 1, 3)})
    for time in [*range(1, 12), 1]:  # more than it keeps programs for
        given = inputs(time, 1 + time % 3)
        same(graph(*(x.astype("f8").tolist() for x in given)), in_runtime(denoiser, *given))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (inputs()[:1], r"takes 3 inputs.*x \(time, batch, 3\).*got 1.*stream\(\)"),
        ((normal(5, 2, 4), *inputs()[1:]), r"x must have shape \(time, batch, 3\), got \(5, 2, 4"),
        ((normal(5, 3, 3), *inputs()[1:]), r"cannot run on x \(5, 3, 3\), cache \(2, 2, 3\)"),
        (("words", *inputs()[1:]), "x must hold real numbers"),
    ],
)
def test_wrong_inputs_are_explained(denoiser, given, message):
    with pytest.raises(InputError, match=message):
        tg.load(denoiser)(*given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1,)}}, "no input 'z'.*x, cache, h"),
        ({"shapes": {"x": (1, 1, 4)}}, "must have shape"),
        ({"shapes": {"x": (0, 1, 3)}}, "at least 1"),
        ({"shapes": {"x": 3}}, "must be a tuple"),
        ({"shapes": (1, 1, 3)}, "must be a dict"),
        ({"constants": {"h": [1, 2]}}, "must have shape"),
        ({"states": {"h": "h1"}}, "no output 'h1'.*y, cache_out, hn"),
        ({"states": {"h": "cache_out"}}, "cannot take the output"),
        ({"states": {"h": "hn", "cache": "hn"}}, "two states"),
        ({"states": {}, "layer": "gru"}, "Leave out the layer"),
    ],
)
def test_wrong_options_are_explained(denoiser, options, message):
    with pytest.raises(InputError, match=message):
        tg.load(denoiser, **options)


def test_outputs_share_no_memory(tmp_path):
    text = """(float[2] x, float[2] state) => (float[2] y, float[2] w, float[2] state_out) {
        y = Identity(state) w = Identity(W) state_out = Identity(x) }"""
    graph, x = tg.load(written(text, tmp_path / "m.onnx", W=(2,))), np.ones(2, "f4")
    expected, stream = graph(x, x)[1].copy(), graph.stream()
    for output in (*graph(x, x), *stream.step(x), stream.state["state"]):
        output[:] = 7
    assert x.tolist() == [1, 1]
    x[:] = 9
    same(stream.step(x), [np.ones(2, "f4"), expected])


def test_steps_equal_the_whole(denoiser, caplog):
    x, stream = normal(9, 1, 3), tg.load(denoiser).stream()
    assert "sizes free, so it takes x (1, 1, 3)" in caplog.text
    y, *state = in_runtime(denoiser, x, np.zeros((2, 1, 3), "f4"), np.zeros((1, 1, 4), "f4"))
    for _ in range(2):
        assert stream.process(x[:0, None]).shape == (0, 1, 1, 3)
        found = np.vstack([stream.step(x[:1]), *stream.process(x[1:, None])])
        same([found, *stream.state.values()], [y, *state])
        stream.reset()


def test_a_stream_is_copied_stored_and_restored(denoiser, tmp_path):
    x, stream = normal(4, 1, 1, 3), tg.load(denoiser).stream()
    stream.process(x)
    np.savez(tmp_path / "state.npz", **stream.state)
    others = [copy.copy(stream), copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))]
    expected = stream.process(x)
    with np.load(tmp_path / "state.npz") as stored:
        stream.state = stored
    for state in ({"h": stream.state["h"]}, stream.state | {"h": np.ones(4)}, None):
        with pytest.raises(InputError, match=r"cache \(2, 1, 3\), h \(1, 1, 4\)"):
            stream.state = state
    for refused, given in ((stream.step, [x]), (stream.step, inputs()), (stream.process, [x[0]])):
        with pytest.raises(InputError):
            refused(*given)
    for each in (stream, *others):
        assert_array_equal(each.process(x), expected)


def test_an_input_that_chooses_a_branch(detector):
    graph, audio, state = tg.load(detector), normal(3, 1, 20), normal(3, 2)
    assert graph.inputs == {"audio": (1, 1, None), "state": (1, 2), "rate": ()}
    assert graph.states == {"state": "stateN"}
    for rate in (16000, 8000, 16000):
        same(graph(audio, state, rate), in_runtime(detector, audio, state, rate))
    with pytest.raises(InputError, match="rate takes whole numbers"):
        graph(audio, state, 0.5)
    with pytest.raises(ConversionError, match="--shape audio=1,1,N"):
        graph.stream()
    with pytest.raises(ConversionError, match="--constant rate=VALUE"):
        graph._fixed({"audio": audio.shape})
    expected, _ = in_runtime(detector, audio, 0 * state, 16000)
    sized = {"shapes": {"audio": audio.shape}}  # and the state's unnamed batch follows
    same([tg.load(detector, **sized).stream().step(audio, 16000)], [expected])
    fixed = tg.load(detector, **sized, constants={"rate": 16000})
    same([fixed.stream().step(audio), fixed(audio, 0 * state)[0]], [expected] * 2)


def test_a_bare_cell_gives_its_state_as_its_result(tmp_path):
    text = """(float[1, 1, 3] x, float[1, 1, 4] h) => (float[1, 1, 4] out) {
        all, out = GRU <hidden_size = 4> (x, W, R, , , h) }"""
    path = written(text, tmp_path / "m.onnx", W=(1, 12, 3), R=(1, 12, 4))
    stream, h = tg.load(path, states={"h": "out"}).stream(), np.zeros((1, 1, 4), "f4")
    for x in normal(3, 1, 1, 3):
        (h,) = in_runtime(path, x, h)
        same([stream.step(x)], [h])


def test_every_operator_in_the_way_is_named(tmp_path):
    text = "(float[2, 2] x) => (y) { a = Det(x) b = RandomNormalLike(x) y = Add(a, b) }"
    with pytest.raises(ConversionError, match=r"Det.*RandomNormalLike"):
        tg.load(written(text, tmp_path / "m.onnx"))


def test_a_chain_stays_one_unless_states_are_given(tmp_path):
    path, x = tmp_path / "m.onnx", normal(1, 6, 3)
    tg.save(gru := tg.GRU(3, 4), path, stateful=True)
    assert isinstance(tg.load(path, constants={}), tg.Chain)
    assert isinstance(tg.load(path, states={}), tg.Graph)
    stream = tg.load(path, states={"h0": "hn"}).stream()
    same([np.hstack([stream.step(x[:, [t]]) for t in range(6)])], [gru(x)[0]])
    tg.save(gru, tmp_path / "m.safetensors")
    with pytest.raises(InputError, match="ONNX or Keras"):
        tg.load(tmp_path / "m.safetensors", states={})


def test_a_chain_keeps_its_length(tmp_path):
    text = """(float[7, batch, 3] x) => (y) {
        all = GRU <hidden_size = 4> (x, W, R) y = Squeeze(all, one) }"""
    path = written(text, tmp_path / "m.onnx", W=(1, 12, 3), R=(1, 12, 4), one=[1])
    assert tg.load(path)._steps == 7
    tg.save(chain := tg.load(path, shapes={"x": (9, 1, 3)}), ours := tmp_path / "m.safetensors")
    copies = tg.load(ours), tg.Chain([chain]), pickle.loads(pickle.dumps(chain))
    assert [each._steps for each in copies] == [9, 9, 9]
    assert description(ours)["format_version"] == 1
    assert tg.load(ours, shapes={"x": (1, 5, 3)})._steps == 5
    with pytest.raises(InputError, match=r"\(time, batch, 3\), got \(9, 3\)"):
        tg.load(path, shapes={"x": (9, 3)})


def description(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["twogate"])


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_a_saved_graph_keeps_its_options(detector, suffix, tmp_path):
    options = {"shapes": {"audio": (3, 1, 20)}, "constants": {"rate": 16000}}
    graph, path = tg.load(detector, **options), tmp_path / f"saved{suffix}"
    assert tg.save(graph, path, check=True).to_json()["difference"] < 1e-5
    given = normal(3, 1, 20), normal(3, 2)
    for again in (tg.load(path), pickle.loads(pickle.dumps(graph))):
        assert (again.inputs, again.states) == (graph.inputs, graph.states)
        same(again(*given), in_runtime(detector, *given, 16000))
    if suffix == ".onnx":
        onnx.checker.check_model(path)


def test_our_file_names_its_weights_and_leaves_sizes_free(denoiser, tmp_path):
    path = tmp_path / "m.safetensors"
    tg.save(tg.load(denoiser, shapes={"x": (1, 1, 3)}, states={"h": "hn"}), path)
    assert safetensors.numpy.load_file(path).keys() == {"K", "W", "R", "B", "D", "operators"}
    assert description(path)["format_version"] == 2
    assert tg.load(path).states == {"h": "hn"}
    assert tg.load(path, shapes={"x": (4, 1, 3)}).outputs["y"] == (4, 1, 3)
    assert list(tg.read_layers(path)) == list(tg.read_layers(denoiser))
    same(tg.load(path)(*inputs()), in_runtime(denoiser, *inputs()))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text, tensors: tensors.update(operators=tensors["operators"][:-9]),
        lambda text, tensors: text.pop("states"),
        lambda text, tensors: tensors.pop("B"),
        lambda text, tensors: tensors.update(D=-tensors["D"]),
    ],
)
def test_a_damaged_file_is_refused(denoiser, damage, tmp_path):
    tg.save(tg.load(denoiser), path := tmp_path / "m.safetensors")
    damage(text := description(path), tensors := safetensors.numpy.load_file(path))
    safetensors.numpy.save_file(tensors, path, {"twogate": json.dumps(text)})
    with pytest.raises(FileError, match="not a whole twogate model"):
        tg.load(path)


@pytest.mark.parametrize("packed", [b"text", zlib.compress(b"text"), zlib.compress(b"a")[:-1]])
def test_unreadable_operators_are_one_message(denoiser, packed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zlib, "compress", lambda _: packed)
        tg.save(tg.load(denoiser), path := tmp_path / "m.safetensors")
    with pytest.raises(FileError, match="whole twogate"):
        tg.load(path)


def test_other_targets_say_what_would_work(denoiser, tmp_path):
    for suffix in (".keras", ".pt", ".json"):
        with pytest.raises(ConversionError, match=r"\.safetensors.*\.onnx.*\.c"):
            tg.save(tg.load(denoiser), tmp_path / f"out{suffix}")
    with pytest.raises(InputError, match=r"shapes is an option of \.c files"):
        tg.save(tg.load(denoiser), tmp_path / "out.onnx", shapes={"x": (1, 1, 3)})
    text = "(double[2] x) => (double[2] y) { y = Mul(x, W) }"
    wide = tg.load(written(text, tmp_path / "m.onnx", W=[0.1, 0.2]))
    with pytest.raises(ConversionError, match="--float32"):
        tg.save(wide, tmp_path / "out.c")
    assert not list(tmp_path.glob("out.*"))


def test_misleading_labels_do_not_let_a_wrong_batch_through(shared):
    """Its states are labelled (batch_size, 1, hidden), and its last nodes mix a batch's rows."""
    path = shared / "models/nsnet2_plc/nsnetv2_converted.onnx"
    given = normal(5, 1, 805), normal(1, 1, 134), normal(1, 1, 100)
    for ours, theirs in zip(tg.load(path)(*given), in_runtime(path, *given), strict=True):
        assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="h01 must have shape"):
        tg.load(path)(normal(5, 2, 805), normal(1, 2, 134), normal(1, 2, 100))
