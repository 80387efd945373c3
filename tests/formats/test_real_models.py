"""Other people's models, each against a reference that does not use twogate. See also foreign/."""

import json

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from onnx import helper

import twogate as tg
from tests.formats.helpers import close, normal, same_weights
from twogate.errors import ConversionError


@pytest.fixture
def models(shared):
    return shared / "models"


def agrees_with_torch(layer, state, prefix, kind="GRU"):
    own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    sizes = own["weight_ih_l0"].shape[1], own["weight_hh_l0"].shape[1]
    module = getattr(torch.nn, kind)(*sizes, bidirectional="weight_ih_l0_reverse" in own)
    module.load_state_dict(own)
    x = normal(40, sizes[0])
    close(layer(x)[0], module(torch.from_numpy(x))[0].detach(), 1e-4)


@pytest.mark.parametrize(
    ("name", "count"), [("gtcrn/model_trained_on_dns3.tar", 14), ("gpvad/model.pth", 1)]
)
def test_checkpoints(name, count, models):
    state = torch.load(models / name, "cpu", weights_only=True)
    layers = tg.read_layers(models / name)
    assert len(layers) == count
    for prefix, layer in layers.items():
        agrees_with_torch(layer, state.get("model", state), f"{prefix}.")


def test_gtcrns_checkpoint_and_onnx_file_give_equal_layers(models):
    files = (models / "gtcrn" / name for name in ("model_trained_on_dns3.tar", "gtcrn.onnx"))
    for pair in zip(*(tg.read_layers(file).values() for file in files), strict=True):
        same_weights(*pair)


def test_silero_6(models):
    path = models / "silero_vad_6/silero_vad_16k.safetensors"
    state = {f"{name}_l0": tensor for name, tensor in safetensors.torch.load_file(path).items()}
    agrees_with_torch(tg.read_layers(path)["lstm_cell"], state, "lstm_cell.", "LSTM")


def test_g2p_en_pronounces_the_word_of_its_readme(models):
    path = models / "g2p_en/checkpoint20.npz"
    layers, arrays = tg.read_layers(path), np.load(path)
    for name, layer in layers.items():
        ends = {
            f"{role}_{side}_l0": f"{name}_{role[0]}_{side}"
            for role in ("weight", "bias")
            for side in ("ih", "hh")
        }
        agrees_with_torch(layer, {k: torch.from_numpy(arrays[v]) for k, v in ends.items()}, "")
    _, h = layers["enc"](arrays["enc_emb"][[*(ord(c) - ord("a") + 3 for c in "activationist"), 2]])
    phones = [2]
    while phones[-1] != 3 and len(phones) < 20:
        y, h = layers["dec"](arrays["dec_emb"][phones[-1:]], h)
        phones.append((arrays["fc_w"] @ y[0] + arrays["fc_b"]).argmax())
    pattern = "AE2 K T IH0 V EY1 SH AH0 N IH0 S T".split()  # noqa: SIM905
    assert [phones[1:-1].index(p) for p in phones[1:-1]] == [pattern.index(p) for p in pattern]


def standalone(graph, outer=()):
    """Each recurrent node, with the nodes and initialisers that compute its weights."""
    scope = [*outer, graph]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from standalone(attribute.g, scope)
        if node.op_type in ("GRU", "LSTM"):
            needed, nodes = set(node.input[1:4]), []
            for other in reversed([n for g in scope for n in g.node]):
                if needed & set(other.output):
                    needed |= set(other.input)
                    nodes.insert(0, other)
            yield node, nodes, [t for g in scope for t in g.initializer if t.name in needed]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("nsnet2_plc/nsnetv2_converted.onnx", 2),
        ("gtcrn/gtcrn.onnx", 14),
        ("silero_vad_5/silero_vad.onnx", 4),
    ],
)
def test_onnx_files(name, count, models):
    model, layers = onnx.load(models / name), tg.read_layers(models / name)
    found = list(standalone(model.graph))
    assert len(found) == len(layers) == count
    for node, nodes, tensors in found:
        alone = helper.make_node(node.op_type, ["X", *node.input[1:4]], ["Y"])
        alone.attribute.extend(node.attribute)
        ends = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None)] for n in "XY"]
        graph = helper.make_graph([*nodes, alone], "alone", *ends, tensors)
        file = helper.make_model(graph, ir_version=8, opset_imports=model.opset_import)
        x = normal(40, 1, layers[node.name].input_size)
        (y,) = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"X": x})
        close(layers[node.name](x[:, 0])[0], y.reshape(40, -1), 1e-4)
    assert isinstance(tg.load(models / name), tg.Graph)


def test_a_cell_spelled_out_in_a_loop_is_no_layer_and_loads_whole(models):
    path = models / "precise_tf2onnx/hey_mycroft_mk1.onnx"
    with pytest.raises(ConversionError, match=r"spelled out.*Loop"):
        tg.read_layers(path)
    x = normal(3, 29, 13)
    close(tg.load(path)(x), *onnxruntime.InferenceSession(path).run(None, {"net_input:0": x}), 1e-4)


def test_guitarml(models):
    path = models / "guitarml_ts9/gru8_ts9_pytorch.json"
    model = torch.nn.ModuleDict({"rec": torch.nn.GRU(1, 8), "lin": torch.nn.Linear(8, 1)})
    state = json.loads(path.read_text())["state_dict"]
    model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    x = torch.from_numpy(normal(500, 1) / 4)
    close(tg.load(path)(x.numpy()), (model.lin(model.rec(x)[0]) + x).detach(), 1e-4)


def test_rtneurals_shipped_outputs(models):
    x, y = (np.loadtxt(models / f"rtneural_gru/gru_{end}_python.csv")[:, None] for end in "xy")
    close(tg.load(models / "rtneural_gru/gru.json")(x), y, 1e-5)


# Keras 3 cannot open the four files from Keras 2, so it is given their layers and their arrays.
# test_keras_2.py compares them with tf-keras, where that is at hand.


def in_keras_3(layers, path, names, x, convert=list):
    import keras

    model = keras.Sequential([keras.Input(x.shape[1:]), *layers(keras.layers, keras.ops)])
    with h5py.File(path) as file:
        groups = [file["model_weights"][name] for name in names]
        model.set_weights(
            convert([g[name][()] for g in groups for name in g.attrs["weight_names"]])
        )
    return model(x)


def test_precise(models):
    def layers(L, ops):
        hard = {"recurrent_activation": lambda v: ops.clip(0.2 * v + 0.5, 0, 1)}
        return [L.GRU(20, "linear", reset_after=False, **hard), L.Dense(1, "sigmoid")]

    path, x = models / "precise_keras2/hey-mycroft.net", normal(8, 29, 13)
    close(tg.load(path)(x), in_keras_3(layers, path, ["net", "dense_1"], x), 1e-4)
    state = in_keras_3(lambda *modules: layers(*modules)[:1], path, ["net"], x)
    close(tg.read_layers(path)["net"](x)[1][0], state, 1e-4)


@pytest.mark.parametrize(
    ("name", "inputs", "units", "activation"),
    [("vad_gru", 24, 24, "tanh"), ("noise_gru", 90, 48, "relu"), ("denoise_gru", 114, 96, "tanh")],
)
def test_rnnoise(name, inputs, units, activation, models):
    def layers(L, _):
        return [L.GRU(units, activation, reset_after=False, return_sequences=True)]

    path, x = models / "rnnoise/weights.hdf5", normal(2, 15, inputs) / 2
    close(tg.read_layers(path)[name](x)[0], in_keras_3(layers, path, [name], x), 1e-4)


def test_dsr_on_its_own_data(models):
    def layers(L, _):
        gru = L.Bidirectional(L.GRU(32, return_sequences=True))
        return [gru, L.Dense(25, "relu"), L.Dense(5, "relu"), L.Dense(1)]

    path = models / "dsr_bigru/bigru_model.h5"
    x = np.load(path.with_name("bigru_data.npz"))["arr_0"][:20].astype(np.float32)
    names = ["bidirectional", "dense_9", "dense_10", "dense_11"]
    close(tg.load(path)(x), in_keras_3(layers, path, names, x), 1e-4)


def test_medaka_calls_the_base_that_every_read_has(models):
    """Its inputs are the shares of a, c, g, t, A, C, G, T, d and D; its outputs *, A, C, G, T."""
    bases = np.random.default_rng(0).integers(4, size=200)
    x = np.zeros((200, 10))
    x[np.arange(200), bases] = x[np.arange(200), bases + 4] = 0.5
    y = tg.load(models / "medaka_cudnngru/r941_min_high_g344_model.hdf5")(x)
    assert (y.argmax(axis=1) == bases + 1).mean() > 0.98


def test_khmer(models):
    import keras

    path = models / "khmer_translit/bi_gru_attention_khmer_transliterator.keras"
    model, layers, x = (
        keras.saving.load_model(path, compile=False),
        tg.read_layers(path),
        normal(2, 9, 32),
    )
    close(layers["bidirectional_3"](x)[0], model.get_layer("bidirectional_3")(x), 1e-4)
    close(layers["gru_7"](x)[0], model.get_layer("gru_7")(x)[0], 1e-4)
    assert isinstance(tg.load(path), tg.Graph)
