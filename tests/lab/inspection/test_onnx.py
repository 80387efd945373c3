"""Whole ONNX models: what is traced must be what ONNX Runtime computes."""

import json
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.lab.inspection.built import layers_of, normal
from twogate.core.stages import Activation, Dense
from twogate.errors import ConversionError, InputError
from twogate.formats.reading import read
from twogate.formats.watching import WatchedGraph
from twogate.lab.inspection.graphs import of_network
from twogate.lab.inspection.inputs import Annotations

helper, FLOAT = onnx.helper, onnx.TensorProto.FLOAT


def network(layer):
    first, head = (Dense(normal(*shape).astype("f4")) for shape in ((4, 3), (2, layer.output_size)))
    return tg.Chain([first, Activation("tanh"), layer, head])


def subjects_of(path, data):
    graph = tg.Graph(read(path).source())
    found = of_network(WatchedGraph(graph, data), (), None, Annotations())
    return {own.name: own for own in found.stacks}


def assert_same_report(found, expected):
    for own, other in zip(found, expected, strict=True):
        assert (own["steps"], own["direction"]) == (other["steps"], other["direction"])
        assert_allclose(own["gradient"]["total"], other["gradient"]["total"], rtol=1e-3)
        for name, plane in own["gates"].items():
            assert_allclose(
                plane["by_unit"]["mean"], other["gates"][name]["by_unit"]["mean"], atol=1e-5
            )
        ours, theirs = (layer["contrasts"][0]["ablation"] for layer in (own, other))
        assert ours["units"] == theirs["units"]
        assert_allclose(*([a["change"], *a["controls"]] for a in (ours, theirs)), rtol=1e-3)


@pytest.mark.parametrize(
    "layer",
    [
        tg.GRU(4, 8, bidirectional=True),
        tg.GRU(4, 8, reset_after=False, bias=False),
        tg.LSTM(4, 8, bidirectional=True),
        tg.RNN(4, 8),
    ],
    ids=repr,
)
def test_a_file_gives_the_statistics_and_ablation_of_its_chain(layer, tmp_path):
    chain, x = network(layer), normal(3, 9, 3)
    tg.save(chain, tmp_path / "m.onnx", lengths=True)
    options = {"marks": x[..., 0] > 0, "lengths": [9, 2, 6]}
    assert_same_report(*(layers_of(m, x, **options) for m in (tmp_path / "m.onnx", chain)))
    with pytest.raises(InputError, match="also needs its input lengths"):
        tg.inspect(tmp_path / "m.onnx", x)


def test_padding_that_the_model_runs_through_stays_out_of_the_statistics(tmp_path):
    chain, x = network(tg.GRU(4, 8)), normal(3, 9, 3)
    tg.save(chain, tmp_path / "m.onnx")
    options = {"marks": x[..., 0] > 0, "lengths": [9, 2, 6]}
    assert_same_report(*(layers_of(m, x, **options) for m in (tmp_path / "m.onnx", chain)))


@pytest.mark.parametrize("rigid", [False, True])
def test_an_ablation_reruns_the_start_of_a_long_input_if_it_can(rigid, tmp_path, monkeypatch):
    chain, x, path = network(tg.GRU(4, 8)), normal(1, 40, 3), tmp_path / "m.onnx"
    tg.save(chain, path)
    if rigid:  # it declares any length, and takes only one
        model = onnx.load(path)
        model.graph.input[0].name = "given"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(x.shape), "fixed"))
        model.graph.node.insert(0, helper.make_node("Reshape", ["given", "fixed"], ["x"]))
        onnx.save(model, path)
    monkeypatch.setattr("twogate.lab.inspection.graphs._ABLATION_STEPS", 10)
    (stack,) = subjects_of(path, x).values()
    found = stack.rerun.output(stack.trace.mask, None)
    assert_allclose(found.ravel(), chain(x)[0, : 40 if rigid else 10].ravel(), atol=1e-5)


def test_chunks_with_carried_states_equal_the_whole(tmp_path):
    chain, x, path = network(tg.LSTM(4, 8)), normal(2, 12, 3), tmp_path / "m.onnx"
    tg.save(chain, path, stateful=True)
    marks = x[..., 0] > 0
    found = tg.inspect(path, np.stack(np.split(x, 4, axis=1)), marks=marks).to_json()
    assert found["notes"][0] == "x is fed in 4 calls, along its axis 0."
    assert_same_report(found["layers"], layers_of(chain, x, marks=marks))

    h, c = (port.name for port in onnx.load(path).graph.input[1:])
    state = normal(2, 1, 2, 8)
    data = {"x": np.stack(np.split(x, 4, axis=1)), h: state[0], c: state[1]}
    (stack,) = subjects_of(path, data).values()
    expected = chain.layers[0].trace(tg.Chain(chain.stages[:2])(x), tuple(state))
    assert_allclose(stack.trace["cell"], expected["cell"], atol=1e-5)


def test_a_graph_needs_no_onnx_runtime(tmp_path, monkeypatch):
    chain, x, path = network(tg.LSTM(4, 8)), normal(2, 12, 3), tmp_path / "m.onnx"
    tg.save(chain, path, stateful=True)
    graph = tg.load(path, states={"h0": "hn", "c0": "cn"})
    tg.save(graph, tmp_path / "m.safetensors")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    chunks, marks = np.stack(np.split(x, 4, axis=1)), x[..., 0] > 0
    for model in (graph, path, tmp_path / "m.safetensors"):
        assert_same_report(layers_of(model, chunks, marks=marks), layers_of(chain, x, marks=marks))


def test_onnx_runtime_stands_in_where_an_operator_is_lacking(tmp_path):
    chain, x, path = network(tg.LSTM(4, 8)), normal(2, 12, 3), tmp_path / "m.onnx"
    tg.save(chain, path, stateful=True)
    model = onnx.load(path)
    model.graph.node.append(helper.make_node("NonZero", ["y"], ["places"]))
    model.graph.output.append(onnx.ValueInfoProto(name="places"))
    onnx.save(model, path)
    with pytest.raises(ConversionError, match="NonZero"):
        tg.load(path)
    chunks, marks = np.stack(np.split(x, 4, axis=1)), x[..., 0] > 0
    assert_same_report(layers_of(path, chunks, marks=marks), layers_of(chain, x, marks=marks))


def test_a_node_in_a_loop_is_followed_from_turn_to_turn(tmp_path):
    weights = {"W": normal(1, 12, 2, seed=1), "R": normal(1, 12, 4, seed=2)}
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[5, 1, 1, 2] x, float[1, 1, 4] h0) => (float[5, 1, 1, 1, 4] y, float[1, 1, 4] hn) {
            hn, y = Scan <num_scan_inputs = 1, body = b (h, row) => (next, out) {
                out, next = GRU <hidden_size = 4> (row, W, R, , , h)
            }> (h0, x)
        }""")
    stored = (onnx.numpy_helper.from_array(w.astype("f4"), name) for name, w in weights.items())
    model.graph.initializer.extend(stored)
    onnx.save(model, tmp_path / "m.onnx")
    data = {"x": normal(5, 1, 1, 2).astype("f4"), "h0": np.zeros((1, 1, 4), "f4")}
    y, _ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, data)
    (stack,) = subjects_of(tmp_path / "m.onnx", data).values()
    assert_allclose(stack.trace["state"][0, 0], y.reshape(5, 4), atol=1e-5)


@pytest.fixture
def branching(tmp_path):
    """Runs one of two GRUs on `a + b`, as `which` says."""

    def value(name, *shape, kind=FLOAT):
        return helper.make_tensor_value_info(name, kind, shape)

    def branch(name, seed):
        weights = {"W": normal(1, 12, 2, seed=seed), "R": normal(1, 12, 4, seed=seed)}
        stored = [
            onnx.numpy_helper.from_array(w.astype("f4"), name + n) for n, w in weights.items()
        ]
        node = helper.make_node("GRU", ["x", name + "W", name + "R"], [name], name, hidden_size=4)
        return helper.make_graph([node], name, [], [value(name, "time", 1, 1, 4)], stored)

    nodes = [
        helper.make_node("Add", ["a", "b"], ["x"]),
        helper.make_node(
            "If", ["which"], ["y"], then_branch=branch("p", 1), else_branch=branch("q", 2)
        ),
    ]
    inputs = [
        value("a", "time", 1, 2),
        value("b", "time", 1, 2),
        value("which", kind=onnx.TensorProto.BOOL),
    ]
    graph = helper.make_graph(nodes, "g", inputs, [value("y", "time", 1, 1, 4)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("which", "name"), [(True, "p"), (False, "q")])
def test_several_inputs_and_the_branch_that_is_taken(branching, which, name, cli, tmp_path):
    a, b = normal(2, 7, 1, 2).astype("f4")
    data = {"a": a, "b": b, "which": np.array(which)}
    (y,) = onnxruntime.InferenceSession(branching).run(None, data)
    assert_allclose(subjects_of(branching, data)[name].trace["state"][0, 0], y[:, 0, 0], atol=1e-5)
    np.savez(tmp_path / "x.npz", **data, marks=np.arange(7) < 3)
    found = json.loads(cli("inspect", branching, tmp_path / "x.npz", "--json").stdout)
    assert [layer["name"] for layer in found["layers"]] == [name]
    assert found["layers"][0]["contrasts"][0]["ablation"]["change"] > 0
    assert "1 of its 2 recurrent nodes are in branches" in found["notes"][0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": np.ones((7, 1, 2)), "which": True}, r"also needs its input b \(time, 1, 2\)"),
        ({"a": np.ones((7, 1, 2)), "c": 1}, "named after the model's inputs"),
        (np.ones((7, 1, 5)), r"input is a \(time, 1, 2\), got shape \(7, 1, 5\)"),
        ({"a": np.ones((7, 1, 2)), "b": np.ones((6, 1, 2)), "which": True}, "cannot run"),
        ({"a": np.ones((3, 7, 1, 2)), "b": np.ones((2, 7, 1, 2))}, "same number of calls"),
    ],
)
def test_inputs_that_do_not_fit_are_explained(branching, data, message):
    with pytest.raises(InputError, match=message):
        tg.inspect(branching, data)


def test_gtcrn_streams_with_its_caches(shared, cli, tmp_path):
    path, mix = shared / "models/gtcrn/gtcrn.onnx", normal(1, 257, 6, 2).astype("f4")
    model = onnx.load(path)
    nodes = {node.name: node.output[0] for node in model.graph.node if node.op_type == "GRU"}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in nodes.values())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed, seen = {port.name: np.zeros(port.shape, "f4") for port in session.get_inputs()}, []
    for frame in np.split(mix, 6, axis=2):
        outputs = session.run(None, feed | {"mix": frame})
        feed = dict(zip(feed, outputs, strict=False))
        seen.append(outputs[4:])
    stacks = subjects_of(path, mix)
    assert list(stacks) == list(nodes)
    for stack, frames in zip(stacks.values(), zip(*seen, strict=True), strict=True):
        across_bands = stack.trace._origin.directions == 2  # then each frame is a sequence
        expected = np.concatenate(frames, axis=2 if across_bands else 0).transpose(1, 2, 0, 3)
        assert_allclose(stack.trace["state"], expected, atol=1e-4)

    np.save(tmp_path / "mix.npy", mix)
    result = cli("inspect", path, tmp_path / "mix.npy", "--json", "-o", tmp_path / "r.html")
    assert sum(layer["units"] for layer in json.loads(result.stdout)["layers"]) == 160


def test_silero_carries_its_state_through_nested_branches(shared):
    path = shared / "models/silero_vad_5/silero_vad.onnx"
    chunks, state = 0.1 * normal(5, 2, 576).astype("f4"), np.zeros((2, 2, 128), "f4")
    session = onnxruntime.InferenceSession(path)
    for chunk in chunks:
        _, state = session.run(None, {"input": chunk, "state": state, "sr": np.array(16000)})
    (stack,) = subjects_of(path, {"input": chunks, "sr": np.array(16000)}).values()
    assert stack.trace.mask.shape == (2, 5)
    assert_allclose([stack.trace[name][0, :, -1] for name in ("state", "cell")], state, atol=1e-4)
