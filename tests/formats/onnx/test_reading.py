"""ONNX files against ONNX Runtime, and against ONNX's own node tests."""

import importlib
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import twogate as tg
from tests.formats.helpers import close, normal, same_weights
from twogate.errors import ConversionError, FileError

X = normal(6, 2, 3)  # time first
GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bin"


def value(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def graph_of(nodes, arrays=None, inputs=("X",), outputs=("Y",)):
    tensors = [numpy_helper.from_array(np.asarray(a), n) for n, a in (arrays or {}).items()]
    return helper.make_graph(nodes, "g", [*map(value, inputs)], [*map(value, outputs)], tensors)


def write(graph, path, **options):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    model = helper.make_model(graph, ir_version=8, opset_imports=opsets, **options)
    path.write_bytes(model.SerializeToString())


def recurrent(operator="GRU", extra=(), **attributes):
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[operator] * 4
    arrays = {
        "W": normal(count, rows, 3),
        "R": normal(count, rows, 4) / 3,
        "B": normal(count, 2 * rows),
    }
    inputs = ["X", *arrays, *extra]
    return helper.make_node(operator, inputs, ["Y"], "cell", hidden_size=4, **attributes), arrays


def agrees(path):
    (layer,) = tg.read_layers(path).values()
    (y,) = onnxruntime.InferenceSession(str(path)).run(None, {"X": X})
    close(layer(X.swapaxes(0, 1))[0], y.transpose(2, 0, 1, 3).reshape(2, 6, -1), 2e-5)


def node_tests():
    cases = importlib.import_module("onnx.backend.test.case.node")
    for name in ("gru", "lstm", "rnn"):
        importlib.import_module(f"{cases.__name__}.{name}")
    return [case for case in cases._NodeTestCases if case.model.graph.node[0].op_type in GATES]


def test_onnxs_own_node_tests(path):
    cases = node_tests()
    assert len(cases) >= 12
    for case in cases:
        graph, ((inputs, outputs),) = case.model.graph, case.data_sets
        (node,) = graph.node
        given = {v.name: array for v, array in zip(graph.input, inputs, strict=True)}
        stored = {name: array for name, array in given.items() if name != "X"}
        write(graph_of([node], stored, outputs=filter(None, node.output)), path)
        if "peepholes" in case.name:
            with pytest.raises(ConversionError, match="peepholes"):
                tg.read_layers(path)
            continue
        (layer,) = tg.read_layers(path).values()
        batch_first = any(a.name == "layout" and a.i for a in node.attribute)
        y, state = layer(given["X"] if batch_first else given["X"].swapaxes(0, 1))
        y = y.reshape(*y.shape[:2], -1, layer.hidden_size)
        states = state if isinstance(state, tuple) else (state,)
        if batch_first:
            ours = [y, *(part.swapaxes(0, 1) for part in states)]
        else:
            ours = [y.transpose(1, 2, 0, 3), *states]
        wanted = [array for name, array in zip(node.output, ours, strict=False) if name]
        for actual, expected in zip(wanted, outputs, strict=True):
            np.testing.assert_allclose(actual, expected, case.rtol, case.atol, err_msg=case.name)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"activations": ["HardSigmoid", "Relu"]}),
        (
            "GRU",
            {
                "activations": ["Sigmoid", "Affine"],
                "activation_alpha": [1.0],
                "activation_beta": [0.0],
            },
        ),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "Relu", "Relu"]}),
        ("RNN", {}),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_random_weights_against_onnx_runtime(operator, attributes, direction, path):
    count = 1 + (direction == "bidirectional")
    attributes = {k: v * count if isinstance(v, list) else v for k, v in attributes.items()}
    node, arrays = recurrent(operator, direction=direction, **attributes)
    write(graph_of([node], arrays), path)
    agrees(path)


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("GRU", {"clip": 3.0}, "clip"),
        ("GRU", {"activations": ["Sigmoid", "Softsign"]}, "Softsign"),
        ("GRU", {"activations": ["Tanh", "Tanh"]}, "Tanh, Tanh"),
        ("GRU", {"activations": ["Sigmoid", "Affine"]}, "Affine"),
        ("LSTM", {"activations": ["Sigmoid", "Tanh", "Relu"]}, "Tanh, Relu"),
        ("RNN", {"activations": ["Tanh", "Relu"], "direction": "bidirectional"}, "both directions"),
        ("GRU", {"domain": "local"}, "not ONNX's own"),
    ],
)
def test_what_we_lack_is_refused_by_name_and_the_rest_can_be_had(
    operator, attributes, message, path, cli
):
    node, arrays = recurrent(operator, **attributes)
    other = helper.make_node("RNN", ["X", "W2", "R2"], ["Z"], "plain", hidden_size=4)
    write(graph_of([node, other], arrays | {"W2": normal(1, 4, 3), "R2": normal(1, 4, 4)}), path)
    with pytest.raises(ConversionError, match=f"cell.*{message}.*plain"):
        tg.read_layers(path)
    assert tg.load(path, layer="plain").hidden_size == 4
    assert message in cli("show", path).stdout


def test_weights_behind_constant_expressions_two_subgraphs_deep(path):
    node, arrays = recurrent()
    make = helper.make_node
    outer = [
        make(
            "Constant",
            [],
            ["stored"],
            value=numpy_helper.from_array(arrays["W"][0].T.astype(np.float16)),
        ),
        make("Cast", ["stored"], ["wide"], to=TensorProto.FLOAT),
        make("Constant", [], ["axes"], value_ints=[0]),
        make("Split", ["R0"], ["R1", "R2"], axis=1),
    ]
    inner = [
        make("Transpose", ["wide"], ["turned"]),
        make("Unsqueeze", ["turned", "axes"], ["W"]),
        make("Concat", ["R2", "R1"], ["R"], axis=1),
        make("DequantizeLinear", ["B0", "step"], ["B"]),
        node,
    ]
    for result in ("Y1", "Y2"):
        taken = graph_of(inner, inputs=(), outputs=inner[-1].output)
        other = graph_of(
            [make("Identity", ["X"], [f"no{result}"])], inputs=(), outputs=[f"no{result}"]
        )
        inner = [make("If", ["yes"], [result], then_branch=taken, else_branch=other)]
    stored = {"R0": arrays["R"], "B0": (arrays["B"] * 30).astype(np.int8), "step": np.float32(0.03)}
    write(graph_of(outer + inner, stored | {"yes": True}, outputs=["Y2"]), path)
    agrees(path)


def test_a_node_inside_a_function(path):
    node, arrays = recurrent()
    function = helper.make_function(
        "local", "Block", node.input, ["Y"], [node], [helper.make_opsetid("", 17)]
    )
    call = helper.make_node("Block", node.input, ["Y"], domain="local")
    write(graph_of([call], arrays), path, functions=[function])
    agrees(path)


def test_weights_that_are_inputs_or_of_the_wrong_size(path):
    node, arrays = recurrent()
    write(graph_of([node], inputs=node.input), path)
    with pytest.raises(ConversionError, match="the graph's input W"):
        tg.read_layers(path)
    write(graph_of([node], arrays | {"B": normal(1, 12)}), path)
    with pytest.raises(FileError, match=r"4 units.*\(1, 12\)"):
        tg.read_layers(path)


def assert_loads_as_its_graph(path, x):
    graph = tg.load(path)
    assert isinstance(graph, tg.Graph)
    close(graph(x), *onnxruntime.InferenceSession(path).run(None, {"X": x}))


def test_a_learned_initial_state_is_mentioned_and_makes_a_graph(path, caplog):
    node, arrays = recurrent(extra=["", "h"])
    write(graph_of([node], arrays | {"h": normal(1, 2, 4)}), path)
    tg.read_layers(path)
    assert "fixed state" in caplog.text
    caplog.clear()
    assert_loads_as_its_graph(path, normal(5, 2, 3))
    assert "fixed state" not in caplog.text


def test_a_state_taken_from_the_input_makes_a_graph(path):
    node, arrays = recurrent(extra=["", "h"])
    first = helper.make_node("Slice", ["X", "zero", "one"], ["row"])
    wider = helper.make_node("Pad", ["row", "pads"], ["h"])
    fixed = {"zero": [0], "one": [1], "pads": [0, 0, 0, 0, 0, 1]}
    write(graph_of([first, wider, node], arrays | fixed), path)
    assert_loads_as_its_graph(path, normal(5, 2, 3))


@pytest.fixture
def external(tmp_path):
    node, arrays = recurrent()
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    write(graph_of([node], arrays), path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_external_data(external):
    agrees(external)
    data = external.with_name("data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(FileError, match="too short"):
        tg.read_layers(external)
    data.unlink()
    with pytest.raises(FileError, match="missing"):
        tg.read_layers(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(way, external, tmp_path):
    outside = external.with_name("data").rename(tmp_path / "data")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        (location,) = (entry for entry in tensor.external_data if entry.key == "location")
        location.value = {"relative": "../data", "absolute": str(outside), "link": "link"}[way]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(FileError, match="outside its own folder"):
        tg.read_layers(external)


def test_a_huge_constant_is_refused_before_it_is_made(path):
    node, arrays = recurrent()
    arrays["shape"] = np.array([1, 12, 10**12])
    del arrays["W"]
    write(graph_of([helper.make_node("ConstantOfShape", ["shape"], ["W"]), node], arrays), path)
    with pytest.raises(FileError, match="over the limit"):
        tg.read_layers(path)


class Classifier(torch.nn.Module):
    def __init__(self, between):
        super().__init__()
        self.words, self.between = torch.nn.Embedding(9, 3), between
        self.gru = torch.nn.GRU(3, 4, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(8, 2)

    def forward(self, tokens):
        return self.head(self.between(self.gru(self.words(tokens))[0][:, -1])).softmax(-1)


def test_pytorchs_own_export_loads_as_a_chain_or_else_as_a_graph(path):
    tokens = torch.tensor([[1, 5, 2, 8], [3, 3, 0, 7]])

    def export(model):
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model, (tokens,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]}
            )

    export(model := Classifier(torch.nn.ReLU()))
    close(tg.load(path)(tokens.numpy()), model(tokens).detach())
    export(model := Classifier(torch.nn.LayerNorm(8)))
    graph = tg.load(path)
    assert isinstance(graph, tg.Graph)
    close(graph(tokens.numpy()), model(tokens).detach())
    first = {k: v for k, v in model.gru.state_dict().items() if "_l0" in k}
    same_weights(next(iter(tg.read_layers(path).values())), tg.GRU.from_state_dict(first))
