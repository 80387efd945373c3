"""RTNeural's and GuitarML's JSON, against PyTorch and the layout that RTNeural's loader reads."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, close, dense, normal, scale
from twogate.core.stages import Activation
from twogate.errors import ConversionError, FileError

X = normal(7, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def run_as_rtneural(tree, x):
    """Its GRU has the order z, r, n and two rows of bias; its LSTM i, f, g, o and one."""
    functions = {
        "": np.positive,
        "tanh": np.tanh,
        "sigmoid": (sigmoid := lambda v: 1 / (1 + np.exp(-v))),
        "elu": lambda v: np.where(v > 0, v, np.expm1(v)),
    }
    for layer in tree["layers"]:
        weights = list(map(np.array, layer["weights"]))
        if layer["type"] in ("dense", "activation"):
            x = functions[layer["activation"]](x @ weights[0] + weights[1] if weights else x)
            continue
        (w, u, b), h, c, outputs = weights, np.zeros(layer["shape"][-1]), 0, []
        for step in x:
            if layer["type"] == "gru":
                (xz, xr, xn), (hz, hr, hn) = np.split(step @ w + b[0], 3), np.split(h @ u + b[1], 3)
                z = sigmoid(xz + hz)
                h = z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn)
            else:
                i, f, g, o = np.split(step @ w + h @ u + b, 4)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                h = sigmoid(o) * np.tanh(c)
            outputs.append(h)
        x = np.array(outputs)
    return x


def test_a_chain_is_written_as_rtneural_runs_it_and_loads_back(path):
    layers = [tg.GRU(3, 4, num_layers=2), Activation("elu"), tg.LSTM(4, 5, proj_size=2)]
    chain = tg.Chain([scale(3), *layers, tg.GRU(2, 4, bias=False), dense(4, 1), Activation("tanh")])
    tg.save(chain, path)
    tree = json.loads(path.read_text())
    assert tree["in_shape"] == [None, None, 3]
    close(run_as_rtneural(tree, X), chain(X))
    close(tg.load(path)(X), chain(X))


def test_a_model_of_the_last_step_is_rtneurals_last_output(path, caplog):
    chain = tg.Chain([LAYERS["gru"], dense(4, 2)], last_step=True)
    tg.save(chain, path)
    close(run_as_rtneural(json.loads(path.read_text()), X)[-1], chain(X))
    assert "the last of them" in caplog.text


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gru, before", "reset gate.*ONNX.*Keras"),
        ("gru, deep", "forward in time.*PyTorch"),
        ("gru, reverse", "forward in time"),
        ("rnn", "plain RNN"),
        ("skip", "skip"),
        ("tagger", "embedding"),
        ("activations", "silu"),
    ],
)
def test_what_rtneural_would_skip_or_misread_is_refused(name, reason, path):
    with pytest.raises(ConversionError, match=reason):
        tg.save((LAYERS | CHAINS)[name], path)


def edited(path, change):
    tg.save(tg.Chain([LAYERS["gru"], dense(4, 1)]), path)
    change(tree := json.loads(path.read_text()))
    path.write_text(json.dumps(tree))
    return path


def test_an_unknown_layer_is_named_not_skipped(path):
    edited(path, lambda tree: tree["layers"].append({"type": "conv1d", "weights": []}))
    with pytest.raises(ConversionError, match=r"conv1d.*read_layers"):
        tg.load(path)
    assert list(tg.read_layers(path)) == ["gru_0"]


def test_the_skip_of_aida_x(path):
    plain = tg.load(edited(path, lambda tree: None))
    close(tg.load(edited(path, lambda tree: tree.update(in_skip=1)))(X), plain(X) + X[:, :1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree["layers"][0]["weights"].__setitem__(2, [0] * 12), "reset-before"),
        (lambda tree: tree["layers"][0].update(type="lstm"), "recurrent kernel"),
        (lambda tree: tree["layers"][0]["weights"][1][0].pop(), "whole JSON file"),
        (lambda tree: tree.update(in_shape=[None, None, 2]), "in_shape"),
    ],
)
def test_a_mismatched_file(change, message, path):
    with pytest.raises(tg.TwogateError, match=message):
        tg.load(edited(path, change))


@pytest.mark.parametrize(("kind", "inputs", "skip"), [("LSTM", 1, 1), ("GRU", 3, 1), ("GRU", 1, 0)])
def test_guitarml_adds_the_audio_but_not_the_knobs(kind, inputs, skip, path):
    model = nn.ModuleDict({"rec": getattr(nn, kind)(inputs, 4), "lin": nn.Linear(4, 1)})
    settings = {"model": "SimpleRNN", "unit_type": kind, "hidden_size": 4, "skip": skip}
    state = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
    path.write_text(json.dumps({"model_data": settings, "state_dict": state}))
    x = torch.from_numpy(normal(7, inputs))
    close(tg.load(path)(x.numpy()), (model.lin(model.rec(x)[0]) + skip * x[:, :1]).detach())
    path.write_text(json.dumps({"model_data": settings | {"hidden_size": 5}, "state_dict": state}))
    with pytest.raises(FileError, match="model_data says"):
        tg.load(path)


def run_as_aida_x(tree, x):
    """Its gains are decibels; the skip adds the audio after its gain, and the knobs get none."""
    x = x * [10 ** (tree.get("in_gain", 0) / 20), *[1] * (x.shape[1] - 1)]
    y = run_as_rtneural(tree, x) + tree.get("in_skip", 0) * x[:, :1]
    return y * 10 ** (tree.get("out_gain", 0) / 20)


@pytest.mark.parametrize("skip", [{}, {"in_skip": 1}])
def test_an_amplifier_keeps_its_gains_skip_and_metadata_through_our_format(skip, path, caplog):
    about = {"name": "Crunch", "samplerate": "44100"}
    extras = skip | {"in_gain": -4.5, "out_gain": 3, "metadata": about, "input_batch": [[0.5]]}
    tree = json.loads(edited(path, lambda tree: tree.update(extras)).read_text())
    close(tg.load(path)(X), run_as_aida_x(tree, X))
    assert "in_gain of -4.5 dB and out_gain of 3 dB" in caplog.text
    tg.save(tg.load(path), ours := path.with_suffix(".safetensors"))
    tg.save(tg.load(ours), again := path.with_suffix(".aidax"))
    assert json.loads(again.read_text()) == tree | {"samplerate": 44100}


def test_a_skip_is_left_to_the_host(path, caplog):
    chain = tg.Chain([tg.GRU(1, 4), dense(4, 1)], skip=True)
    tg.save(chain, path)
    tree = json.loads(path.read_text())
    assert [layer["type"] for layer in tree["layers"]] == ["gru", "dense"]
    close(run_as_aida_x(tree, X[:, :1]), chain(X[:, :1]))
    assert "AIDA-X applies its in_skip" in caplog.text


def test_a_gain_that_is_no_number_is_refused(path):
    with pytest.raises(ConversionError, match="out_gain is '3 dB'"):
        tg.load(edited(path, lambda tree: tree.update(out_gain="3 dB")))


def test_the_overflow_of_rtneurals_softmax_is_told(path, caplog):
    tg.save(tg.Chain([LAYERS["gru"], dense(4, 2), Activation("softmax")]), path)
    tg.load(path)
    assert caplog.text.count("about 89") == 2


@pytest.mark.parametrize("place", [0, 1])
def test_a_setting_that_rtneural_ignores_is_named(place, path, caplog):
    tg.load(edited(path, lambda tree: tree["layers"][place].update(go_backwards=True)))
    assert "as RTNeural runs it, without its go_backwards" in caplog.text
